//! Records from lines and records to a printer: the logic of `stave produce` and `stave consume`.
//!
//! Both take over SIGINT, SIGTERM and SIGHUP, and ride out a change of leader.

mod consume;
mod json;
mod lines;
mod partitioner;
mod printer;
mod produce;
mod queue;

pub(crate) use consume::{Reading, Start, consume};
pub(crate) use printer::Sink;
pub(crate) use produce::{Writing, produce};
use stave_client::admin::Topic;

/// `topic`, which must list all its partitions, as a client names it.
fn client_topic(topic: &Topic, committed_only: bool) -> stave_client::Topic {
    stave_client::Topic {
        name: kafka_protocol::messages::TopicName(topic.name.clone().into()),
        partitions: topic.partitions.len(),
        is_transactional: committed_only,
    }
}
