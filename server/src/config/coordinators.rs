//! The settings of groups, and of the topics in which coordinators keep their state.

use std::collections::BTreeMap;
use std::time::Duration;

use stave_protocol::{BrokerId, Problem};

use super::broker::BrokerSettings;
use super::group;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InternalTopic {
    pub(crate) partitions: i32,
    pub(crate) replication_factor: Option<i16>,
    pub(crate) settings: BTreeMap<String, String>,
}

pub(super) fn internal_topics(
    settings: &BrokerSettings<'_>,
) -> BTreeMap<&'static str, InternalTopic> {
    let topic = |family: &str, more: &[(&str, Option<String>)]| {
        let shared = [
            ("cleanup.policy", Some("compact".to_owned())),
            ("segment.bytes", settings.optional(&format!("{family}.segment.bytes"))),
        ];
        let given = |(name, value): &(&str, Option<String>)| Some(((*name).into(), value.clone()?));
        InternalTopic {
            partitions: settings.value(&format!("{family}.num.partitions")),
            replication_factor: settings.optional(&format!("{family}.replication.factor")),
            settings: shared.iter().chain(more).filter_map(given).collect(),
        }
    };
    let for_transactions = [
        ("min.insync.replicas", settings.optional("transaction.state.log.min.isr")),
        ("unclean.leader.election.enable", Some("false".to_owned())),
    ];
    BTreeMap::from([
        (OFFSETS_TOPIC, topic("offsets.topic", &[])),
        (TRANSACTIONS_TOPIC, topic("transaction.state.log", &for_transactions)),
    ])
}

pub(super) fn groups(settings: &BrokerSettings<'_>) -> Result<GroupConfig, Problem> {
    let milliseconds = |name| Duration::from_millis(settings.value(name));
    let ordered = |less, more| match (milliseconds(less), milliseconds(more)) {
        (low, high) if low <= high => Ok((low, high)),
        (_, high) => Err(settings.refuse(
            less,
            format!("it is above {more}={}", high.as_millis()),
            "lower the one or raise the other",
        )),
    };
    let (session_timeout_min, session_timeout_max) =
        ordered("group.min.session.timeout.ms", "group.max.session.timeout.ms")?;
    let (consumer_heartbeat_interval, consumer_session_timeout) =
        ordered("group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms")?;
    Ok(GroupConfig {
        broker: super::node_id(settings)?,
        initial_rebalance_delay: milliseconds("group.initial.rebalance.delay.ms"),
        session_timeout_min,
        session_timeout_max,
        classic_members_max: settings.value("group.max.size"),
        consumer_heartbeat_interval,
        consumer_session_timeout,
        consumer_assignment_interval: milliseconds("group.consumer.assignment.interval.ms"),
        consumer_bounds: group::bounds(settings),
        consumer_members_max: settings.value("group.consumer.max.size"),
        migration_policy: migration_policy(settings)?,
        offset_metadata_max_bytes: settings.value("offset.metadata.max.bytes"),
        retention: Duration::from_secs(60 * settings.value::<u64>("offsets.retention.minutes")),
        retention_check_interval: milliseconds("offsets.retention.check.interval.ms"),
    })
}

/// As in Kafka, the value may be in any case.
fn migration_policy(settings: &BrokerSettings<'_>) -> Result<MigrationPolicy, Problem> {
    let name = "group.consumer.migration.policy";
    match &*settings.optional::<String>(name).unwrap_or_default().to_ascii_lowercase() {
        "bidirectional" => Ok(MigrationPolicy::Bidirectional),
        "upgrade" => Ok(MigrationPolicy::Upgrade),
        "downgrade" => Ok(MigrationPolicy::Downgrade),
        "disabled" => Ok(MigrationPolicy::Disabled),
        _ => Err(settings.refuse(
            name,
            "there is no such policy",
            "use bidirectional, upgrade, downgrade or disabled",
        )),
    }
}

/// The directions in which a group that has members may change its type. An upgrade is from
/// `classic` to `consumer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MigrationPolicy {
    Bidirectional,
    Upgrade,
    Downgrade,
    Disabled,
}

impl MigrationPolicy {
    pub(crate) fn allows_upgrade(self) -> bool {
        matches!(self, Self::Bidirectional | Self::Upgrade)
    }

    pub(crate) fn allows_downgrade(self) -> bool {
        matches!(self, Self::Bidirectional | Self::Downgrade)
    }
}

/// The `group.*` and `offsets.*` settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupConfig {
    /// The broker whose dynamic settings apply.
    pub(crate) broker: BrokerId,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) session_timeout_min: Duration,
    pub(crate) session_timeout_max: Duration,
    pub(crate) classic_members_max: usize,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) consumer_assignment_interval: Duration,
    pub(crate) consumer_bounds: group::Bounds,
    pub(crate) consumer_members_max: usize,
    pub(crate) migration_policy: MigrationPolicy,
    pub(crate) offset_metadata_max_bytes: usize,
    pub(crate) retention: Duration,
    pub(crate) retention_check_interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TransactionConfig {
    /// `transaction.max.timeout.ms`.
    pub(crate) timeout_max_ms: i32,
    /// `transactional.id.expiration.ms`.
    pub(crate) id_expiration_ms: i32,
}
