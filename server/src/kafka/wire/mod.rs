//! The bytes of requests and responses, where the `kafka-protocol` crate cannot be left to itself.

mod response;
pub(super) mod shape;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
pub(super) use response::{Response, WhenSent, put_varint};

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// A request's count of milliseconds, where less than none means none.
pub(super) fn duration(milliseconds: i32) -> std::time::Duration {
    std::time::Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}
