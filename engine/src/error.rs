//! Why a shard rejects a client's request. Each case maps to a Kafka error code.

use std::ops::Range;

use stave_protocol::batch::BatchError;
use stave_protocol::{BrokerId, Offset};

/// Why a read or a write was not served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PartitionError {
    /// NOT_LEADER_OR_FOLLOWER. A write that was already appended may survive.
    #[error("this broker does not lead the partition")]
    NotLeader,
    /// NOT_LEADER_OR_FOLLOWER, for a consumer that cannot be sent to `leader` in another way.
    #[error("this follower is not in sync with broker {leader}, which leads the partition")]
    OutOfSync {
        /// The leader, as far as this broker knows.
        leader: BrokerId,
    },
    /// FENCED_LEADER_EPOCH.
    #[error("the request's leader epoch is older than the broker's")]
    FencedLeaderEpoch,
    /// UNKNOWN_LEADER_EPOCH.
    #[error("the request's leader epoch is newer than the broker's")]
    UnknownLeaderEpoch,
    /// NOT_ENOUGH_REPLICAS. Nothing was appended.
    #[error("fewer replicas are in sync than min.insync.replicas")]
    NotEnoughReplicas,
    /// NOT_ENOUGH_REPLICAS_AFTER_APPEND.
    #[error("the batch was appended, but fewer replicas are now in sync than min.insync.replicas")]
    NotEnoughReplicasAfterAppend,
    /// OFFSET_OUT_OF_RANGE.
    #[error("the offset is outside the log")]
    OffsetOutOfRange,
    /// OFFSET_NOT_AVAILABLE.
    #[error("this replica's high watermark may be behind one that clients have seen")]
    OffsetNotAvailable,
    /// OUT_OF_ORDER_SEQUENCE_NUMBER.
    #[error("the batch starts at sequence {found}, and {expected} is next")]
    OutOfOrderSequence {
        /// The next sequence number.
        expected: i32,
        /// The batch's first sequence number.
        found: i32,
    },
    /// INVALID_PRODUCER_EPOCH.
    #[error("the producer has written with a newer epoch")]
    InvalidProducerEpoch,
    /// INVALID_TXN_STATE.
    #[error("the batch belongs to no open transaction")]
    NoOpenTransaction,
    /// INVALID_TXN_STATE.
    #[error("the producer has a transaction open, and the batch is not part of it")]
    TransactionIsOpen,
    /// TRANSACTION_COORDINATOR_FENCED.
    #[error("a newer coordinator has written a marker for this producer")]
    CoordinatorFenced,
    /// The batch itself is unacceptable.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// KAFKA_STORAGE_ERROR.
    #[error("the broker's disk is full, stalled or failing")]
    Storage,
    /// KAFKA_STORAGE_ERROR.
    #[error("the stored records at offset {} are damaged", offsets.start)]
    Damaged {
        /// What cannot be read, from the first offset that the read needed.
        offsets: Range<Offset>,
        /// Whether no replica has an intact copy of these offsets. Otherwise a retry may succeed.
        is_lost: bool,
    },
}
