//! What Stave's commands ask of a broker through tagged fields of a Metadata request.

use crate::{BrokerId, Offset, PartitionId};

/// A tagged field that asks a broker, in a Metadata request, for a [`Snapshot`](crate::stages::Snapshot) of all its cores.
/// The response has it under the same tag, in postcard. Other brokers ignore the tag.
pub const SNAPSHOT_TAG: i32 = 10_000;

/// The same for a [`Confirmation`]. The broker first catches up with the controller, for 3 s at most.
pub const CONFIRMATION_TAG: i32 = 10_003;

/// `None` if no controller with a majority has confirmed the metadata. Otherwise, for each partition
/// of the named topics that has no leader: the eligible replicas that it waits for, and the
/// replica that an unclean election would take.
pub type Confirmation = Option<Vec<(PartitionId, Vec<BrokerId>, Option<BrokerId>)>>;

/// The same for a `Vec<(PartitionId, Position)>` of its replicas of the topics that are named.
pub const POSITIONS_TAG: i32 = 10_001;

/// The same for a `bool`: whether ACLs hide any topic from this client.
pub const HIDDEN_TOPICS_TAG: i32 = 10_002;

/// The same for a `Vec<String>`: the committed records that its logs have lost, in words.
pub const LOSSES_TAG: i32 = 10_010;

/// The marks of one replica's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The first offset.
    pub start: Offset,
    /// As far as this replica knows.
    pub high_watermark: Offset,
    /// The end of what would survive a power cut.
    pub durable_end: Offset,
    /// LEO.
    pub end: Offset,
}

mod format_1 {
    use super::*;

    crate::schema! {
        struct Position {
            start: Offset,
            high_watermark: Offset,
            durable_end: Offset,
            end: Offset,
        }
    }
}
