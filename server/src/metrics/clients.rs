//! What `/metrics` says of connections, refusals and throttling.

use std::time::Duration;

use super::page::{Labels, Page};
use crate::admission::CloseReason;
use crate::admission::quotas::Flow;
use crate::shard::Shard;

/// The whole broker's figures, which any shard can read.
pub(super) struct Clients {
    connections: Vec<(Labels, u64)>,
    throttled: [(Flow, (u64, Duration)); Flow::ALL.len()],
}

impl Clients {
    pub(super) fn of(shard: &Shard) -> Self {
        let connections = shard.config.listeners.iter().map(|listener| {
            let count = shard.shared.connections.on_listener(&listener.name);
            (vec![("listener", listener.name.clone())], count as u64)
        });
        let throttled = Flow::ALL.map(|flow| (flow, shard.shared.ledger.throttled(flow)));
        Self { connections: connections.collect(), throttled }
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        page.gauges("stave_connections", "Clients' open connections.", self.connections.clone());
        let series = |value: fn((u64, Duration)) -> f64| {
            self.throttled.map(|(flow, all)| (vec![("quota", flow.key().to_owned())], value(all)))
        };
        let (requests, seconds) = (series(|all| all.0 as f64), series(|all| all.1.as_secs_f64()));
        page.counters("stave_throttled_requests_total", "A request passed a quota.", requests);
        page.counters("stave_throttle_seconds_total", "What those were told to wait.", seconds);
    }
}

pub(super) fn add_refusals(page: &mut Page) {
    let counts =
        CloseReason::ALL.map(|why| (vec![("reason", why.label().into())], why.count() as f64));
    page.counters("stave_refusals_total", "The broker closed a connection.", counts);
}
