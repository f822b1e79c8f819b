//! Reads Kafka's settings for throttled replication, which have been checked.
//!
//! A broker has a rate for each side, and a topic lists the replicas that those rates apply to.

use std::collections::{BTreeMap, BTreeSet};

use stave_protocol::BrokerId;

use super::dynamic::{self, Values};
use super::kind;

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Leader,
    Follower,
}

/// A broker's limit in bytes a second: its own, or else the cluster's.
pub(crate) fn rate(
    settings: &BTreeMap<Option<BrokerId>, Values>,
    broker: BrokerId,
    side: Side,
) -> Option<u64> {
    let name = match side {
        Side::Leader => "leader.replication.throttled.rate",
        Side::Follower => "follower.replication.throttled.rate",
    };
    dynamic::value(settings, broker, name)?.trim().parse().ok()
}

pub(crate) enum Replicas {
    All,
    Listed(BTreeSet<(i32, BrokerId)>),
}

impl Replicas {
    pub(crate) fn of(topic: &Values, side: Side) -> Self {
        let name = match side {
            Side::Leader => "leader.replication.throttled.replicas",
            Side::Follower => "follower.replication.throttled.replicas",
        };
        let replica = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, BrokerId(broker.parse().ok()?)))
        };
        match topic.get(name).map_or("", |value| value.trim()) {
            "*" => Self::All,
            list => Self::Listed(kind::list(list).filter_map(replica).collect()),
        }
    }

    pub(crate) fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, broker)),
        }
    }
}
