//! The total size of a shard's cached tails, and the order in which their batches are evicted.

use std::collections::BTreeMap;

use stave_protocol::PartitionId;

use super::tail::Tail;

#[derive(Debug, Default)]
pub(super) struct Cache {
    pub(super) bytes: usize,
    pub(super) pinned_bytes: usize,
    /// Each tail whose first batch can be evicted, keyed by that batch's serial.
    evictable: BTreeMap<u64, PartitionId>,
}

impl Cache {
    /// Every change to a tail's batches goes through here, which keeps the sums true.
    pub(super) fn edit<T>(
        &mut self,
        partition: PartitionId,
        tail: &mut Tail,
        edit: impl FnOnce(&mut Tail) -> T,
    ) -> T {
        let before = tail.usage();
        let result = edit(tail);
        let after = tail.usage();
        self.bytes = self.bytes + after.bytes - before.bytes;
        self.pinned_bytes = self.pinned_bytes + after.pinned_bytes - before.pinned_bytes;
        if before.evictable != after.evictable {
            if let Some(serial) = before.evictable {
                self.evictable.remove(&serial);
            }
            self.evictable.extend(after.evictable.map(|serial| (serial, partition)));
        }
        result
    }

    /// The partition with the oldest batch that can be evicted.
    pub(super) fn oldest(&self) -> Option<PartitionId> {
        self.evictable.values().next().copied()
    }
}
