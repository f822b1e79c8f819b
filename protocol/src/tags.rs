//! What Stave's commands ask of a broker through tagged fields of a Metadata request.

use crate::{BrokerId, Offset, PartitionId};

/// Asks for a [`Snapshot`](crate::stages::Snapshot) of all the broker's shards. Like every answer
/// here, it comes back under the same tag, in postcard. Other brokers ignore these tags.
///
/// An answer whose layout changes gets a new tag. 10,000 is retired.
pub const SNAPSHOT_TAG: i32 = 10_004;

/// Asks for the broker's [`Usage`](crate::usage::Usage).
pub const USAGE_TAG: i32 = 10_005;

/// Asks for a `Vec<`[`GroupLag`](crate::usage::GroupLag)`>` of the groups that the broker coordinates.
pub const LAGS_TAG: i32 = 10_006;

/// Holds a probe's [`Request`](crate::probe::Request), and asks for its
/// [`Answer`](crate::probe::Answer).
pub const PROBE_TAG: i32 = 10_007;

/// Asks for nothing, and gives a request the size of a record when a command times its own link.
pub const PADDING_TAG: i32 = 10_008;

/// Asks for a [`Confirmation`]. The broker first catches up with the controller, for 3 s at most.
pub const CONFIRMATION_TAG: i32 = 10_003;

/// `None` if no controller with a majority has confirmed the metadata. Otherwise, for each partition
/// of the named topics that has no leader: the eligible replicas that it waits for, and the
/// replica that an unclean election would take.
pub type Confirmation = Option<Vec<(PartitionId, Vec<BrokerId>, Option<BrokerId>)>>;

/// Asks for a `Vec<(PartitionId, Position)>` of the broker's replicas of the named topics.
pub const POSITIONS_TAG: i32 = 10_001;

/// Asks for a `bool`: whether ACLs hide any topic from this client.
pub const HIDDEN_TOPICS_TAG: i32 = 10_002;

/// Asks for a `Vec<String>` that describes the committed records which the broker's logs have lost.
pub const LOSSES_TAG: i32 = 10_010;

/// The offsets of one replica's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The first offset.
    pub start: Offset,
    /// HW, as far as this replica knows.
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
