//! Records from lines and records to a printer: the bench's producer and reader, on a user's topic.
//!
//! Both take over SIGINT, SIGTERM and SIGHUP, and ride out a change of leader.

mod consume;
mod lines;
mod partitioner;
mod printer;
mod produce;
mod queue;

pub use consume::{Reading, Start, consume};
pub use printer::Sink;
pub use produce::{Produced, Writing, produce};
pub use stave_protocol::batch::Record;

use crate::admin::Topic;
use crate::client;

/// `topic`, which must list all its partitions, as a client names it.
fn client_topic(topic: &Topic, committed_only: bool) -> client::Topic {
    client::Topic {
        name: kafka_protocol::messages::TopicName(topic.name.clone().into()),
        partitions: topic.partitions.len(),
        is_transactional: committed_only,
    }
}
