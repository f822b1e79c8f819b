//! Applies admin requests, each at most once.
//!
//! A request that changed anything leaves a [`Receipt`] in the metadata. A retry is answered from
//! the receipt, so it gives no false error and cannot undo a later change.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::brokers::Sessions;
use super::draft::Draft;
use super::{Admin, ApiError, acls, configs, leaders, quotas, reassignment, topics, users};
use crate::metadata::{MetadataRecord, Receipt};

/// Beyond either limit the oldest receipts are dropped, but never the latest.
pub(super) const RECEIPTS_MAX: usize = 256;
const RECEIPT_ITEMS_MAX: usize = 200_000;

pub(super) fn administer(
    draft: &mut Draft,
    sessions: &mut Sessions,
    request: Uuid,
    change: &Admin,
) -> Vec<Result<(), ApiError>> {
    if let Some(receipt) = draft.image().receipts.iter().find(|one| one.request == request) {
        return receipt.codes.iter().map(|&code| replayed_result(code)).collect();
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

fn replayed_result(code: i16) -> Result<(), ApiError> {
    let message = "the controller's first answer was lost; ask again to hear why it refused this";
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(ApiError::new(error, message)))
}
