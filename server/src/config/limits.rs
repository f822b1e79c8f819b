//! The limits on clients' connections.

use std::collections::BTreeMap;
use std::net::IpAddr;

use stave_protocol::Problem;

use super::broker::{self, BrokerSettings};
use super::{Listener, protection};
use crate::admission::ConnectionLimits;
use crate::admission::memory::Budget;
use crate::net::{self, Address};

const TOTAL: &str = "max.connections";
const PER_ADDRESS: &str = "max.connections.per.ip";
const OVERRIDES: &str = "max.connections.per.ip.overrides";

pub(super) fn connections(
    settings: &BrokerSettings<'_>,
    listeners: &[Listener],
    memory: Budget,
) -> Result<ConnectionLimits, Problem> {
    for name in settings.given().keys() {
        if let Some((owner, TOTAL)) = broker::split_listener(name) {
            protection::refuse_unknown_listener(settings, name, owner)?;
        }
    }
    let own_limit = |listener: &Listener| {
        let name = settings.on_listener(&listener.name, TOTAL);
        (name != TOTAL).then(|| (listener.name.clone(), settings.value(name)))
    };
    let is_total_set = settings.given().contains_key(TOTAL);
    let limits = ConnectionLimits {
        total: settings.value(TOTAL),
        memory_bytes: if is_total_set { usize::MAX } else { memory.connection_bytes },
        by_listener: listeners.iter().filter_map(own_limit).collect(),
        per_address: settings.value(PER_ADDRESS),
        by_address: overrides(settings)?,
    };
    if limits.per_address == 0 && limits.by_address.is_empty() {
        let fix = format!("raise it, or name the addresses that may in {OVERRIDES}");
        return Err(settings.refuse(PER_ADDRESS, "no client could connect", fix));
    }
    Ok(limits)
}

/// A host's name stands for all the addresses that it has now.
fn overrides(settings: &BrokerSettings<'_>) -> Result<BTreeMap<IpAddr, usize>, Problem> {
    let mut by_address = BTreeMap::new();
    for item in settings.list(OVERRIDES) {
        let parts = item.rsplit_once(':').and_then(|(host, count)| {
            Some((host.trim().trim_matches(['[', ']']), count.trim().parse().ok()?))
        });
        let (host, count) = parts.filter(|(host, _)| !host.is_empty()).ok_or_else(|| {
            let why = format!("{item:?} is not HOST:COUNT");
            settings.refuse(OVERRIDES, why, "write it like 127.0.0.1:200,[::1]:200")
        })?;
        let found = net::look_up(&Address { host: host.to_owned(), port: 0 }).map_err(|error| {
            let why = format!("the host {host:?} cannot be resolved: {error}");
            settings.refuse(OVERRIDES, why, "correct the name, or give an IP address")
        })?;
        by_address.extend(found.iter().map(|address| (address.ip().to_canonical(), count)));
    }
    Ok(by_address)
}
