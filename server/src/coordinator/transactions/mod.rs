//! Transactions: the coordinator of transactional ids, and its dealings with partition leaders.
//!
//! | module | job |
//! |---|---|
//! | `record` | what is known of one transactional id, and its bytes in `__transaction_state` |
//! | `machine` | the state machine of one partition of that topic |
//! | `rules` | its answers to producers |
//! | `requests` | the waits around those: for markers, for a producer id and for HW |
//! | `confirm` | a leader's question whether a write belongs to a transaction (KIP-890) |
//! | `markers` | takes each decision to the transaction's partitions |
//! | `schema` | the bytes of the calls between brokers |
//!
//! All of it reaches the world through a [`Host`], so the simulator runs it as it is.

mod confirm;
mod machine;
mod markers;
mod record;
mod requests;
mod rules;
mod schema;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use stave_engine::{Disk, Engine};
use stave_protocol::{BrokerId, LeaderEpoch, PartitionId, ShardId};

pub(crate) use self::confirm::{Claim, commit_offsets, confirm, confirmations_max};
pub(crate) use self::machine::{Ending, TransactionSetup, Transactions};
pub(crate) use self::markers::send_markers;
pub(crate) use self::record::{Producer, State, TransactionRecord};
use self::requests::home;
pub(crate) use self::requests::{describe, end, enrol, init};
use crate::coordinator::Coordinators;
use crate::metadata::Image;

/// A request or a call is answered within this time, though what it wrote may commit later.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(3);

/// One core, and its way to the others.
pub(crate) trait Host {
    type Disk: Disk;

    fn engine(&self) -> &Engine<Self::Disk>;
    fn coordinators(&self) -> &Coordinators<Self::Disk>;
    /// Has `target` [`answer`] a call. After `None` it may have done so, or may do so yet.
    async fn call(&self, target: Target, call: Call) -> Option<Reply>;
    /// An id that no producer has had.
    async fn producer_id(&self) -> Option<i64>;
    fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + Unpin;

    /// The metadata that the core has acted on.
    fn image(&self) -> Arc<Image> {
        self.coordinators().transactions.image()
    }
}

/// A core of any broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) broker: BrokerId,
    pub(crate) shard: ShardId,
}

/// What one core asks of another.
#[derive(Debug)]
pub(crate) enum Call {
    Confirm(confirm::Question),
    Mark(markers::Order),
}

#[derive(Debug)]
pub(crate) enum Reply {
    Confirmed(confirm::Confirmation),
    /// With Kafka's code.
    Refused(i16),
    /// The partitions that need the marker no more.
    Marked(Vec<PartitionId>),
}

/// Does what another core asks, within [`ANSWER_LIMIT`].
pub(crate) async fn answer(host: &impl Host, call: Call) -> Reply {
    match call {
        Call::Confirm(question) => confirm::answer(host, question)
            .await
            .map_or_else(|code| Reply::Refused(code.code()), Reply::Confirmed),
        Call::Mark(order) => Reply::Marked(markers::write(host, order).await),
    }
}

fn leader(image: &Image, partition: PartitionId) -> Option<(Target, LeaderEpoch)> {
    let state = &image.partition(partition)?.1.state;
    let broker = state.leader?;
    let shard = partition.shard(image.brokers.get(&broker)?.shards);
    Some((Target { broker, shard }, state.leader_epoch))
}

/// The output of `work`, unless `expiry` comes first.
async fn before<T>(expiry: impl Future + Unpin, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), expiry).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
