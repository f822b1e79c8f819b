//! Waiting for a change in any of many partitions, at a cost that follows the changes.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use stave_protocol::PartitionId;

use super::Engine;
use crate::Disk;
use crate::replicas::Wake;

/// A set of partitions, each with a value of the caller's, that knows which of them have news.
///
/// News means that a partition's bounds or leader *may* have changed.
pub struct Watch<D, T> {
    engine: Rc<Engine<D>>,
    id: u64,
    partitions: HashMap<PartitionId, T>,
}

impl<D: Disk> Engine<D> {
    /// An empty watch.
    pub fn watch<T>(self: &Rc<Self>) -> Watch<D, T> {
        Watch { engine: self.clone(), id: self.waiters.new_watch(), partitions: HashMap::new() }
    }
}

impl<D: Disk, T> Watch<D, T> {
    /// Adds a partition, or replaces its value.
    pub fn insert(&mut self, partition: PartitionId, value: T) {
        if self.partitions.insert(partition, value).is_none() {
            self.engine.waiters.watch(partition, self.id);
        }
    }

    /// Stops watching a partition.
    pub fn remove(&mut self, partition: PartitionId) {
        if self.partitions.remove(&partition).is_some() {
            self.engine.waiters.unwatch(partition, self.id);
            self.partitions.shrink_to(2 * self.partitions.len());
        }
    }

    /// A watched partition's value.
    pub fn get_mut(&mut self, partition: PartitionId) -> Option<&mut T> {
        self.partitions.get_mut(&partition)
    }

    /// How many partitions are watched.
    pub fn count(&self) -> usize {
        self.partitions.len()
    }

    /// The partitions that have had news since the last call.
    pub fn take_news(&mut self) -> BTreeSet<PartitionId> {
        self.engine.waiters.take_news(self.id)
    }

    /// Waits until [`Self::take_news`] has something. Cancel-safe.
    pub async fn until_news(&self) {
        let has_news = || self.engine.waiters.has_news(self.id).then_some(());
        self.engine.until(Wake::Watch(self.id), has_news).await;
    }
}

impl<D, T> Drop for Watch<D, T> {
    fn drop(&mut self) {
        self.engine.waiters.take_news(self.id);
        self.partitions
            .keys()
            .for_each(|&partition| self.engine.waiters.unwatch(partition, self.id));
    }
}
