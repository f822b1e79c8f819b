//! Sets and lifts the limit on how fast replicas move, with the settings that Kafka's own tool uses.

use std::num::NonZeroU64;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use crate::admin::settings::{TOPIC_RESOURCE, altered_resource};
use crate::admin::{Admin, CALL_TIMEOUT, Move, Topic, by_topic, failed};
use crate::error::{ClientError, Error};

const BROKER_RESOURCE: i8 = 4;
const TOPICS_PER_REQUEST: usize = 500;
/// A longer list of replicas might not fit in a setting, so the whole topic is throttled instead.
const LIST_MAX_BYTES: usize = 16 << 10;

/// The leaders' and the followers' value of one setting. `None` deletes both.
type Sides = Option<[String; 2]>;

impl Admin {
    /// Each broker is to send no more than `rate` for `moves`, and to receive no more.
    pub(super) fn throttle(&mut self, moves: &[Move], rate: NonZeroU64) -> Result<(), Error> {
        let copying = moves.iter().filter(|one| one.adding().next().is_some());
        let topics = by_topic(copying.map(|one| (one.topic.clone(), one))).map(|(name, moves)| {
            // A new replica may come to lead while another is still catching up.
            let senders =
                list(&moves, |one| one.from.iter().copied().chain(one.adding()).collect());
            (name.to_string(), Some([senders, list(&moves, |one| one.adding().collect())]))
        });
        let rates = Some([rate.to_string(), rate.to_string()]);
        let outcome = self.set_rates(&rates).and_then(|()| self.set_lists(topics.collect()));
        outcome.map_err(|error| failed("cannot set the throttle", &error))
    }

    /// A broker that is down keeps its rates, which do nothing while no topic lists a replica.
    pub(super) fn lift_throttles(&mut self, topics: &[Topic]) -> Result<(), Error> {
        let topics = topics.iter().map(|topic| (topic.name.clone(), None));
        let outcome = self.set_lists(topics.collect()).and_then(|()| self.set_rates(&None));
        outcome.map_err(|error| failed("cannot lift the throttle", &error))
    }

    fn set_rates(&self, rates: &Sides) -> Result<(), ClientError> {
        let requests = self.addresses.keys().map(|&id| {
            (id, request(vec![resource(BROKER_RESOURCE, id.to_string(), "rate", rates)]))
        });
        self.ask_each(requests, CALL_TIMEOUT).into_values().try_for_each(|answer| check(answer?))
    }

    fn set_lists(&mut self, topics: Vec<(String, Sides)>) -> Result<(), ClientError> {
        topics.chunks(TOPICS_PER_REQUEST).try_for_each(|some| {
            let resources = (some.iter())
                .map(|(name, lists)| resource(TOPIC_RESOURCE, name.clone(), "replicas", lists));
            self.ask(&request(resources.collect()), check)
        })
    }
}

fn list(moves: &[&Move], brokers: impl Fn(&Move) -> Vec<stave_protocol::BrokerId>) -> String {
    let replicas = moves.iter().flat_map(|one| {
        brokers(one).into_iter().map(|broker| format!("{}:{broker}", one.partition))
    });
    let list = Vec::from_iter(replicas).join(",");
    if list.len() > LIST_MAX_BYTES { "*".to_owned() } else { list }
}

fn resource(kind: i8, name: String, setting: &str, values: &Sides) -> AlterConfigsResource {
    let changes = ["leader", "follower"].into_iter().enumerate().map(|(index, side)| {
        let value = values.as_ref().map(|values| values[index].clone());
        (format!("{side}.replication.throttled.{setting}"), value)
    });
    altered_resource(kind, name, changes)
}

fn request(resources: Vec<AlterConfigsResource>) -> IncrementalAlterConfigsRequest {
    IncrementalAlterConfigsRequest::default().with_resources(resources)
}

/// A topic that has been deleted meanwhile needs nothing.
fn check(response: IncrementalAlterConfigsResponse) -> Result<(), ClientError> {
    let results = response.responses.iter();
    let mut results = results.filter(|one| one.error_code != Code::UnknownTopicOrPartition.code());
    results.try_for_each(|one| ClientError::check(one.error_code, one.error_message.as_deref()))
}
