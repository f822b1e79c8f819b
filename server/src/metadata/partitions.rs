//! A topic's partitions, in chunks that successive images share.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Partition;

/// A change copies this many partitions, and a pointer to each other chunk.
const CHUNK: usize = 64;

/// Every chunk but the last is full.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Partitions(Vec<Arc<Vec<Partition>>>);

impl Partitions {
    pub(crate) fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    pub(crate) fn get(&self, index: usize) -> Option<&Partition> {
        self.0.get(index / CHUNK)?.get(index % CHUNK)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Partition> + Clone {
        self.0.iter().flat_map(|chunk| chunk.iter())
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.0.iter_mut().flat_map(|chunk| Arc::make_mut(chunk).iter_mut())
    }

    /// The index of each partition that `old` lacks, or has in another state.
    pub(crate) fn changed_since(&self, old: &Self) -> impl Iterator<Item = usize> {
        let is_shared = |at| old.0.get(at).is_some_and(|chunk| Arc::ptr_eq(chunk, &self.0[at]));
        let chunks = (0..self.0.len()).filter(move |&at| !is_shared(at));
        let indexes = chunks.flat_map(|at| at * CHUNK..at * CHUNK + self.0[at].len());
        indexes.filter(|&index| self.get(index) != old.get(index))
    }
}

impl Index<usize> for Partitions {
    type Output = Partition;

    fn index(&self, index: usize) -> &Partition {
        &self.0[index / CHUNK][index % CHUNK]
    }
}

impl IndexMut<usize> for Partitions {
    fn index_mut(&mut self, index: usize) -> &mut Partition {
        &mut Arc::make_mut(&mut self.0[index / CHUNK])[index % CHUNK]
    }
}

impl Extend<Partition> for Partitions {
    fn extend<I: IntoIterator<Item = Partition>>(&mut self, partitions: I) {
        for partition in partitions {
            match self.0.last_mut().filter(|last| last.len() < CHUNK) {
                Some(last) => Arc::make_mut(last).push(partition),
                None => self.0.push(Arc::new(vec![partition])),
            }
        }
    }
}

impl FromIterator<Partition> for Partitions {
    fn from_iter<I: IntoIterator<Item = Partition>>(partitions: I) -> Self {
        let mut all = Self::default();
        all.extend(partitions);
        all
    }
}

/// They are stored as one list.
impl Serialize for Partitions {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(self.iter()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Partitions {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Vec::deserialize(from).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use stave_engine::PartitionState;
    use stave_protocol::{PartitionEpoch, TopicId};

    use super::*;
    use crate::metadata::{Image, Topic};

    fn partition(epoch: i32) -> Partition {
        let state = PartitionState { partition_epoch: PartitionEpoch(epoch), ..Default::default() };
        Partition::new(state)
    }

    #[test]
    fn exactly_the_changed_topics_are_found_among_many() {
        let (mut rng, mut image) = (fastrand::Rng::with_seed(1), Image::default());
        for version in 0..300 {
            let old = image.clone();
            for _ in 0..rng.choice([1, 3, 300]).unwrap() {
                let id = TopicId(uuid::Uuid::from_u128(rng.u128(..3000)));
                let (name, settings, min_insync_replicas, commit_quorum) = Default::default();
                let partitions = Partitions::from_iter([partition(version)]);
                let topic =
                    Topic { id, name, settings, min_insync_replicas, commit_quorum, partitions };
                match rng.u8(..3) {
                    0 => image.topics.remove(&id),
                    _ => image.topics.insert(id, topic.into()),
                };
            }
            let changed = image.topics.values().filter(|new| old.topics.get(&new.id) != Some(new));
            let changed = changed.map(|new| (old.topics.get(&new.id).map(Arc::as_ref), &**new));
            assert!(image.changed_topics(&old).eq(changed));
        }
    }

    #[test]
    fn a_change_copies_one_chunk_and_is_found_again() {
        let old = Partitions::from_iter((0..1000).map(partition));
        let mut new = old.clone();
        new[500] = partition(-1);
        let shared = old.0.iter().zip(&new.0).filter(|(old, new)| Arc::ptr_eq(old, new));
        assert_eq!(shared.count(), old.0.len() - 1);
        new.extend((0..30).map(partition));
        assert!(new.changed_since(&old).eq([500].into_iter().chain(1000..1030)));
        assert_eq!((new.len(), new.iter().count(), new.get(1030)), (1030, 1030, None));
    }
}
