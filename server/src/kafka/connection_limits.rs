//! The limits on connections that are in force for one listener's next client.
//!
//! They are brought up to date as each client arrives. So a change holds from the moment that it is
//! answered, and after a restart from the first client on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::admission::ConnectionLimits;
use crate::config::dynamic::{self, Values};
use crate::config::limits;
use crate::net;
use crate::shard::Shard;

/// The listener's new clients wait for a name server, so it gets no longer than this.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOK_UP_RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct CurrentLimits {
    limits: ConnectionLimits,
    /// The dynamic settings from which `limits` came.
    settings: Values,
    /// Set while a host in the overrides has no known address.
    retry_at: Option<Instant>,
}

impl CurrentLimits {
    pub(super) fn new(shard: &Shard) -> Self {
        Self { limits: shard.config.connections.clone(), settings: Values::new(), retry_at: None }
    }

    pub(super) async fn get(&mut self, shard: &Shard) -> &ConnectionLimits {
        let settings = {
            let image = shard.control.views().borrow().image.clone();
            limits::among(dynamic::in_force(&image, shard.config.node_id))
        };
        if settings != self.settings || self.retry_at.is_some_and(|at| at <= Instant::now()) {
            (self.limits, self.retry_at) = (shard.config.connections.overlaid(&settings), None);
            if let Some(hosts) = limits::dynamic_overrides(&settings) {
                self.override_for(hosts).await;
            }
            self.settings = settings;
        }
        &self.limits
    }

    async fn override_for(&mut self, hosts: Vec<(net::Address, usize)>) {
        let look_ups =
            hosts.iter().map(|(host, _)| net::timeout(LOOK_UP_TIMEOUT, net::resolve(host)));
        let mut by_address = BTreeMap::new();
        for (found, (host, count)) in join_all(look_ups).await.into_iter().zip(&hosts) {
            if let Some(Ok(found)) = found {
                by_address.extend(found.iter().map(|one| (one.ip().to_canonical(), *count)));
            } else {
                let host = &host.host;
                tracing::warn!(
                    "{host:?} in max.connections.per.ip.overrides cannot be resolved yet"
                );
                self.retry_at = Some(Instant::now() + LOOK_UP_RETRY_INTERVAL);
            }
        }
        self.limits.by_address = by_address;
    }
}
