//! What `/metrics` says of clients' requests, their records and their groups' lag.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_protocol::TopicId;
use stave_protocol::stages::Distribution;
use stave_protocol::usage::{GroupLag, Traffic};

use super::page::Page;
use crate::metadata::Image;
use crate::shard::Shard;

/// One shard's counts, or the sum of several.
#[derive(Default)]
pub(super) struct Requests {
    requests: BTreeMap<i16, u64>,
    errors: BTreeMap<(i16, i16), u64>,
    traffic: BTreeMap<TopicId, Traffic>,
    prompt_fetches: Distribution,
    long_polls: Distribution,
}

impl Requests {
    pub(super) fn of(shard: &Shard) -> Self {
        let counts = shard.requests.borrow();
        Self {
            requests: counts.requests.clone(),
            errors: counts.errors.clone(),
            traffic: counts.traffic_by_topic.clone(),
            prompt_fetches: counts.prompt_fetches.distribution(),
            long_polls: counts.long_polls.distribution(),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        add_by_key(&mut self.requests, &other.requests);
        add_by_key(&mut self.errors, &other.errors);
        add_by_key(&mut self.traffic, &other.traffic);
        self.prompt_fetches.add(&other.prompt_fetches);
        self.long_polls.add(&other.long_polls);
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        let api = |key: i16| {
            ("api", ApiKey::try_from(key).map_or(key.to_string(), |api| format!("{api:?}")))
        };
        let requests = self.requests.iter().map(|(&key, &count)| (vec![api(key)], count as f64));
        page.counters("stave_requests_total", "A request was received.", requests);
        let errors = self.errors.iter().map(|(&(key, code), &count)| {
            let name =
                Code::try_from_code(code).map_or(code.to_string(), |code| format!("{code:?}"));
            (vec![api(key), ("error", name)], count as f64)
        });
        page.counters("stave_request_errors_total", "A response had this error code.", errors);
        let fetches = [("none", &self.prompt_fetches), ("long_poll", &self.long_polls)];
        let fetches = fetches.map(|(wait, times)| (vec![("wait", wait.to_owned())], times));
        page.histograms("stave_fetch_seconds", "A Fetch, until its response is ready.", fetches);
    }

    pub(super) fn add_traffic_to(&self, page: &mut Page, image: &Image) {
        let mut counter = |name: &str, help: &str, count: fn(&Traffic) -> u64| {
            let series = self.traffic.iter().filter_map(|(id, traffic)| {
                let topic = image.topics.get(id)?.name.to_string();
                Some((vec![("topic", topic)], count(traffic) as f64))
            });
            page.counters(name, help, series);
        };
        counter("stave_records_in_total", "Records from producers.", |all| all.records_in);
        counter("stave_bytes_in_total", "Bytes of batches from producers.", |all| all.bytes_in);
        counter("stave_records_out_total", "Records to consumers.", |all| all.records_out);
        counter("stave_bytes_out_total", "Bytes of batches to consumers.", |all| all.bytes_out);
    }
}

fn add_by_key<K: Ord + Copy, V: Default + Copy + std::ops::AddAssign>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
) {
    more.iter().for_each(|(&key, &value)| *sums.entry(key).or_default() += value);
}

pub(super) fn add_lags(page: &mut Page, lags: Vec<GroupLag>) {
    let unknown = lags.iter().filter(|lag| lag.records.is_none()).count() as u64;
    page.gauge("stave_unknown_consumer_lags", "Lags for which a leader does not answer.", unknown);
    let series = lags.into_iter().filter_map(|GroupLag { group, topic, records }| {
        Some((vec![("group", group), ("topic", topic)], records?))
    });
    page.gauges("stave_consumer_lag_records", "HW less a group's committed offsets.", series);
}
