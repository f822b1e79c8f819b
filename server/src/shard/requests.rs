//! Counts what clients ask of a shard: requests, their errors, and the records that they carry.

use std::collections::BTreeMap;
use std::time::Duration;

use stave_protocol::TopicId;
use stave_protocol::stages::Times;
use stave_protocol::usage::Traffic;

use crate::metadata::Image;

#[derive(Default)]
pub(crate) struct RequestCounts {
    /// By API key.
    pub(crate) requests: BTreeMap<i16, u64>,
    /// By API key and error code. Each code in a response counts, as in Kafka.
    pub(crate) errors: BTreeMap<(i16, i16), u64>,
    /// Of all topics, the deleted ones included.
    pub(crate) traffic: Traffic,
    pub(crate) traffic_by_topic: BTreeMap<TopicId, Traffic>,
    /// The times of fetches that were answered with what was there.
    pub(crate) prompt_fetches: Times,
    /// The times of fetches that waited for records.
    pub(crate) long_polls: Times,
}

impl RequestCounts {
    pub(crate) fn count_request(&mut self, api: i16) {
        *self.requests.entry(api).or_default() += 1;
    }

    pub(crate) fn count_error(&mut self, api: i16, code: i16) {
        *self.errors.entry((api, code)).or_default() += 1;
    }

    pub(crate) fn count_traffic(&mut self, topic: TopicId, traffic: Traffic) {
        self.traffic += traffic;
        *self.traffic_by_topic.entry(topic).or_default() += traffic;
    }

    pub(crate) fn count_fetch(&mut self, time: Duration, has_waited: bool) {
        if has_waited { &mut self.long_polls } else { &mut self.prompt_fetches }.record(time);
    }

    pub(crate) fn forget_deleted_topics(&mut self, old: &Image, new: &Image) {
        if !std::sync::Arc::ptr_eq(&old.deleted_topics, &new.deleted_topics) {
            self.traffic_by_topic.retain(|topic, _| new.topics.contains_key(topic));
        }
    }
}
