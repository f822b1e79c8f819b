//! Operators' changes.
//!
//! A request that changed anything leaves a receipt in the metadata. A second copy is answered from
//! that, so it gives no false error and cannot undo what has been changed since.

use kafka_protocol::ResponseError;
use stave_protocol::BrokerId;
use uuid::Uuid;

use super::brokers::Sessions;
use super::draft::Draft;
use super::quotas::{self, QuotaChange};
use super::{ApiError, Move, UserChange, acls, configs, leaders, reassignment, topics, users};
use crate::config::dynamic::Edits;
use crate::metadata::{MetadataRecord, Receipt};
use crate::security::acl::Acl;
use crate::security::sasl::Secret;

/// Past either of these the oldest receipts go, but never the latest.
pub(super) const RECEIPTS_MAX: usize = 256;
const RECEIPT_ITEMS_MAX: usize = 200_000;

/// A change that an operator asks for. Each of its items has a result of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Admin {
    AlterConfigs {
        resources: Vec<(Resource, Edits)>,
        validate_only: bool,
    },
    AlterQuotas {
        changes: Vec<QuotaChange>,
        validate_only: bool,
    },
    CreatePartitions {
        topics: Vec<MorePartitions>,
        validate_only: bool,
    },
    ElectLeaders {
        election: Election,
        /// Topics' names, each with some of its partitions, which are the items.
        topics: Vec<(String, Vec<i32>)>,
    },
    UnregisterBroker(BrokerId),
    Reassign {
        /// Topics' names, each with some of its partitions, which are the items.
        topics: Vec<(String, Vec<Move>)>,
        allow_replication_factor_change: bool,
    },
    AlterUsers {
        changes: Vec<UserChange>,
        /// Random, for a cluster that has none yet: the controller draws no numbers.
        salt_key: Secret<[u8; 32]>,
    },
    CreateAcls(Vec<Acl>),
    /// These are one item together.
    DeleteAcls(Vec<Acl>),
}

/// What has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Topic(String),
    /// `None` is the default for every broker.
    Broker(Option<BrokerId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MorePartitions {
    pub(crate) topic: String,
    /// How many the topic is to have in all.
    pub(crate) count: i32,
    /// Each new partition's replicas, or `None` to let the controller place them.
    pub(crate) assignments: Option<Vec<Vec<BrokerId>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Election {
    /// Of the first replica in the assignment, if it is in the ISR.
    Preferred,
    /// Of the active replica with the longest log, in a partition that has no leader.
    Unclean,
}

impl Admin {
    /// How many results it has.
    pub(crate) fn items(&self) -> usize {
        match self {
            Self::AlterConfigs { resources, .. } => resources.len(),
            Self::AlterQuotas { changes, .. } => changes.len(),
            Self::CreatePartitions { topics, .. } => topics.len(),
            Self::ElectLeaders { topics, .. } => topics.iter().map(|(_, some)| some.len()).sum(),
            Self::AlterUsers { changes, .. } => changes.len(),
            Self::UnregisterBroker(_) | Self::DeleteAcls(_) => 1,
            Self::CreateAcls(acls) => acls.len(),
            Self::Reassign { topics, .. } => topics.iter().map(|(_, some)| some.len()).sum(),
        }
    }
}

pub(super) fn administer(
    draft: &mut Draft,
    sessions: &mut Sessions,
    request: Uuid,
    change: &Admin,
) -> Vec<Result<(), ApiError>> {
    if let Some(receipt) = draft.image().receipts.iter().find(|one| one.request == request) {
        return receipt.codes.iter().map(|&code| remembered(code)).collect();
    }
    let records_before = draft.unsent_records();
    let results = match change {
        Admin::AlterConfigs { resources, validate_only } => {
            configs::alter(draft, resources, *validate_only)
        }
        Admin::AlterQuotas { changes, validate_only } => {
            quotas::alter(draft, changes, *validate_only)
        }
        Admin::CreatePartitions { topics, validate_only } => {
            topics::grow(draft, topics, *validate_only)
        }
        Admin::ElectLeaders { election, topics } => leaders::elect(draft, *election, topics),
        Admin::AlterUsers { changes, salt_key } => users::alter(draft, changes, salt_key),
        Admin::CreateAcls(new) => acls::create(draft, new),
        Admin::DeleteAcls(old) => {
            acls::delete(draft, old);
            vec![Ok(())]
        }
        Admin::UnregisterBroker(id) => vec![sessions.unregister(draft, *id)],
        Admin::Reassign { topics, allow_replication_factor_change } => {
            reassignment::alter(draft, topics, *allow_replication_factor_change)
        }
    };
    if draft.unsent_records() > records_before {
        keep_receipt(draft, request, &results);
    }
    results
}

fn keep_receipt(draft: &mut Draft, request: Uuid, results: &[Result<(), ApiError>]) {
    let codes = results.iter().map(|result| result.as_ref().err().map_or(0, |error| error.code));
    draft.push(MetadataRecord::Receipt(Receipt { request, codes: codes.collect() }));
    loop {
        let receipts = &draft.image().receipts;
        let older_items: usize = receipts.iter().rev().skip(1).map(|one| one.codes.len()).sum();
        if receipts.len() <= RECEIPTS_MAX && older_items <= RECEIPT_ITEMS_MAX {
            return;
        }
        draft.push(MetadataRecord::ForgetOldestReceipt);
    }
}

fn remembered(code: i16) -> Result<(), ApiError> {
    let message = "the controller's first answer was lost; ask again to hear why it refused this";
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(ApiError::new(error, message)))
}
