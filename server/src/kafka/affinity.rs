//! Notices a connection that writes only to another shard's partitions.
//!
//! Each such write wakes two shards twice. At a low rate that is a third of its cost, so the
//! connection moves to the shard that does its work.

use std::cell::Cell;

use stave_protocol::ShardId;

/// A client that takes turns among the shards never gets this far.
const STREAK_WRITES: u32 = 32;

#[derive(Default)]
pub(super) struct Affinity(Cell<(ShardId, u32)>);

impl Affinity {
    /// Takes the owner of each batch that the connection writes.
    pub(super) fn note(&self, owner: ShardId) {
        let (last, writes) = self.0.get();
        self.0.set((owner, if owner == last { writes.saturating_add(1) } else { 1 }));
    }

    pub(super) fn favourite(&self) -> Option<ShardId> {
        let (owner, writes) = self.0.get();
        (writes >= STREAK_WRITES).then_some(owner)
    }
}
