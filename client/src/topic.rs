//! A topic as producers and consumers name it.

use std::collections::BTreeMap;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use stave_protocol::Offset;

/// The next offset to read in each of some partitions.
pub type Positions = BTreeMap<usize, Offset>;

/// A topic to write to or to read.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Its name.
    pub name: TopicName,
    /// How many partitions it has.
    pub partitions: usize,
    /// Whether it is read with `read_committed`.
    pub is_transactional: bool,
}

impl Topic {
    /// The start of every partition.
    pub fn beginning(&self) -> Positions {
        (0..self.partitions).map(|partition| (partition, Offset(0))).collect()
    }

    /// A transactional id or a member id, made of the topic's name and `index`.
    pub(crate) fn name_for(&self, index: usize) -> StrBytes {
        format!("{}-{index}", self.name.as_str()).into()
    }
}
