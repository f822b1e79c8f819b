//! Names and counters. Each is a type of its own, so that one cannot stand in for another.

use std::fmt;

use uuid::Uuid;

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

identifier! {
    /// A record's place in its partition. Ends such as LEO and HW are exclusive.
    Offset(i64)
}
identifier! {
    /// Rises whenever a partition's leader changes or restarts.
    LeaderEpoch(i32)
}
identifier! {
    /// Rises with every change to a partition's state: the token that an ISR change must match.
    PartitionEpoch(i32)
}
identifier! {
    /// Kafka's `node.id`.
    BrokerId(i32)
}
identifier! {
    /// Rises each time that a broker's process registers.
    BrokerEpoch(i64)
}
identifier! {
    /// One of a broker's shards, counted from zero.
    ShardId(u16)
}
identifier! {
    /// Kafka's topic id (KIP-516). A topic that is created again under the same name gets a new one.
    TopicId(Uuid)
}

/// A partition, named by its topic's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    /// The topic.
    pub topic: TopicId,
    /// The partition's number in it.
    pub index: i32,
}

impl PartitionId {
    /// The shard that owns this partition on a broker with `shards` shards.
    ///
    /// Followers connect by this function, so it is part of the peer protocol. Each block of
    /// `shards` consecutive partitions covers every shard once. Each block starts at another shard,
    /// because leaders are also assigned round-robin, and a broker's would otherwise all land on one
    /// shard.
    pub fn shard(self, shards: u16) -> ShardId {
        let (index, shards) = (u64::from(self.index.cast_unsigned()), u64::from(shards));
        let block = self.topic.0.as_u64_pair().1.wrapping_add(index / shards);
        let start = block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        ShardId(((start + index) % shards) as u16)
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic.0.simple(), self.index)
    }
}

/// Far beyond any real offset, position or id, and far enough from overflow for any sum of them.
pub const NUMBER_MAX: u64 = 1 << 60;

mod format_1 {
    use super::*;

    crate::schema! {
        struct Offset(i64);
        struct LeaderEpoch(i32);
        struct PartitionEpoch(i32);
        struct BrokerId(i32);
        struct BrokerEpoch(i64);
        struct ShardId(u16);
        struct TopicId(Uuid);

        struct PartitionId {
            topic: TopicId,
            index: i32,
        }
    }
}
