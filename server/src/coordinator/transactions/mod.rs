//! Transactions: the coordinator of transactional ids, and its dealings with partition leaders.
//!
//! | module | job |
//! |---|---|
//! | `record` | the state of one transactional id, and its bytes in `__transaction_state` |
//! | `machine` | the state machine of one partition of that topic |
//! | `rules` | its state transitions |
//! | `requests` | the waits in a request: for markers, for a producer id and for the HW |
//! | `verify` | a partition leader's check that a write belongs to a transaction (KIP-890) |
//! | `markers` | writes each decision's markers to the transaction's partitions |
//! | `abort` | an operator's abort of the transaction that is open in a partition |
//! | `schema` | the bytes of the calls between brokers |
//!
//! All IO goes through a [`Host`], so the simulator runs this code unchanged.

mod abort;
mod machine;
mod markers;
mod record;
mod requests;
mod rules;
mod schema;
#[cfg(test)]
mod tests;
mod verify;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use stave_engine::{Disk, Engine};
use stave_protocol::{BrokerId, LeaderEpoch, PartitionId, ShardId};

pub(crate) use self::abort::abort;
pub(crate) use self::machine::{Decision, TransactionSetup, Transactions};
pub(crate) use self::markers::send_markers;
pub(crate) use self::record::{Producer, State, TransactionRecord};
use self::requests::state_partition;
pub(crate) use self::requests::{add_partitions, describe, end, init};
pub(crate) use self::verify::{TxnIdentity, commit_offsets, verifications_max, verify};
use crate::coordinator::Coordinators;
use crate::metadata::Image;

/// A request or a call is answered within this time, though what it wrote may commit later.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// One shard, and its means of calling other shards.
pub(crate) trait Host {
    type Disk: Disk;

    fn engine(&self) -> &Engine<Self::Disk>;
    fn coordinators(&self) -> &Coordinators<Self::Disk>;
    /// Has `target` [`answer`] a call. After `None` the call may have run, or may still run.
    async fn call(&self, target: Target, call: Call) -> Option<Reply>;
    /// An id that no producer has had.
    async fn producer_id(&self) -> Option<i64>;
    fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + Unpin;

    /// The latest image that the shard has applied.
    fn image(&self) -> Arc<Image> {
        self.coordinators().transactions.image()
    }
}

/// A shard of any broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) broker: BrokerId,
    pub(crate) shard: ShardId,
}

/// What one shard asks of another.
#[derive(Debug)]
pub(crate) enum Call {
    Verify(verify::VerifyRequest),
    WriteMarkers(markers::MarkerRequest),
    /// From format 2.
    Abort(abort::AbortRequest),
}

#[derive(Debug)]
pub(crate) enum Reply {
    Verified(verify::Verification),
    /// A Kafka error code.
    Refused(i16),
    /// The partitions that no longer need the marker.
    MarkersWritten(Vec<PartitionId>),
    /// Whether the coordinator has the transaction that it was asked to abort.
    IsAborting(bool),
}

/// Serves another shard's call, within [`ANSWER_TIMEOUT`].
pub(crate) async fn answer(host: &impl Host, call: Call) -> Reply {
    match call {
        Call::Verify(request) => verify::answer(host, request)
            .await
            .map_or_else(|code| Reply::Refused(code.code()), Reply::Verified),
        Call::WriteMarkers(request) => Reply::MarkersWritten(markers::write(host, request).await),
        Call::Abort(request) => abort::answer(host, request)
            .await
            .map_or_else(|code| Reply::Refused(code.code()), Reply::IsAborting),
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
