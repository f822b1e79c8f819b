//! The limits on clients' connections, as they are at the start and as they change.

use std::collections::BTreeMap;
use std::net::IpAddr;

use stave_protocol::{BrokerId, Problem};

use super::broker::{self, BrokerSettings};
use super::dynamic::{self, Edits, Values};
use super::topic::excerpt;
use super::{Config, Listener, kind, protection};
use crate::admission::ConnectionLimits;
use crate::admission::memory::Budget;
use crate::metadata::Image;
use crate::net::{self, Address};

pub(super) const RATE: &str = "max.connection.creation.rate";
pub(super) const TOTAL: &str = "max.connections";
pub(super) const PER_ADDRESS: &str = "max.connections.per.ip";
pub(super) const OVERRIDES: &str = "max.connections.per.ip.overrides";
const OVERRIDES_FIX: &str = "write it like 127.0.0.1:200,[::1]:200";

pub(super) fn connections(
    settings: &BrokerSettings<'_>,
    listeners: &[Listener],
    memory: Budget,
) -> Result<ConnectionLimits, Problem> {
    for name in settings.given().keys() {
        if let Some((owner, TOTAL | RATE)) = broker::split_listener(name) {
            protection::refuse_unknown_listener(settings, name, owner)?;
        }
    }
    let by_listener = |setting| {
        let own_limit = |listener: &Listener| {
            let name = settings.on_listener(&listener.name, setting);
            (name != setting).then(|| (listener.name.clone(), settings.value(name)))
        };
        listeners.iter().filter_map(own_limit).collect()
    };
    let is_total_set = settings.given().contains_key(TOTAL);
    let limits = ConnectionLimits {
        total: settings.value(TOTAL),
        memory_bytes: if is_total_set { usize::MAX } else { memory.connection_bytes },
        by_listener: by_listener(TOTAL),
        per_address: settings.value(PER_ADDRESS),
        by_address: overrides(settings)?,
        rate: settings.value(RATE),
        rate_by_listener: by_listener(RATE),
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
        let (address, count) =
            parse_override(item).map_err(|why| settings.refuse(OVERRIDES, why, OVERRIDES_FIX))?;
        let host = &address.host;
        let found = net::look_up(&address).map_err(|error| {
            let why = format!("the host {host:?} cannot be resolved: {error}");
            settings.refuse(OVERRIDES, why, "correct the name, or give an IP address")
        })?;
        by_address.extend(found.iter().map(|address| (address.ip().to_canonical(), count)));
    }
    Ok(by_address)
}

fn parse_override(item: &str) -> Result<(Address, usize), String> {
    let parts = item.rsplit_once(':').and_then(|(host, count)| {
        Some((host.trim().trim_matches(['[', ']']), count.trim().parse().ok()?))
    });
    let parts = parts.filter(|(host, _)| !host.is_empty());
    let (host, count) = parts.ok_or_else(|| format!("{:?} is not HOST:COUNT", excerpt(item)))?;
    Ok((Address { host: host.to_owned(), port: 0 }, count))
}

pub(super) fn check_overrides(dynamic: &Values) -> Result<(), String> {
    let mut items = dynamic.get(OVERRIDES).into_iter().flat_map(|value| kind::list(value));
    let checked = items.try_for_each(|item| parse_override(item).map(drop));
    checked.map_err(|why| format!("cannot use {OVERRIDES}: {why}; {OVERRIDES_FIX}"))
}

/// The hosts and their limits, if dynamic settings replace the overrides from the start.
pub(crate) fn dynamic_overrides(dynamic: &Values) -> Option<Vec<(Address, usize)>> {
    let items = kind::list(dynamic.get(OVERRIDES)?);
    Some(items.filter_map(|item| parse_override(item).ok()).collect())
}

/// The limits on connections among dynamic settings. The last value of a name wins.
pub(crate) fn among<'a>(dynamic: impl Iterator<Item = (&'a String, &'a String)>) -> Values {
    let mut limits = Values::new();
    let found = dynamic.filter(|(name, _)| is_limit(name));
    limits.extend(found.map(|(name, value)| (name.clone(), value.clone())));
    limits
}

fn is_limit(name: &str) -> bool {
    [RATE, TOTAL, PER_ADDRESS, OVERRIDES].contains(&dynamic::split_listener(name).1)
}

impl ConnectionLimits {
    /// These limits under checked dynamic settings, except for the [overrides](dynamic_overrides),
    /// whose names have yet to be resolved.
    pub(crate) fn overlaid(&self, dynamic: &Values) -> Self {
        let mut limits = self.clone();
        for (name, value) in dynamic {
            let Ok(count) = value.trim().parse() else { continue };
            let (listener, setting) = dynamic::split_listener(name);
            match (listener.map(str::to_uppercase), setting) {
                (None, TOTAL) => (limits.total, limits.memory_bytes) = (count, usize::MAX),
                (None, PER_ADDRESS) => limits.per_address = count,
                (None, RATE) => limits.rate = count,
                (Some(listener), TOTAL) => _ = limits.by_listener.insert(listener, count),
                (Some(listener), RATE) => _ = limits.rate_by_listener.insert(listener, count),
                _ => {}
            }
        }
        limits
    }
}

impl Config {
    /// Refuses a limit for a listener that no broker has, and limits under which nobody could
    /// connect to undo them. `new` is the result of `edits` for the broker `id`, or for the cluster.
    pub(crate) fn admit_connection_limits(
        &self,
        image: &Image,
        id: Option<BrokerId>,
        edits: &Edits,
        new: &Values,
    ) -> Result<(), String> {
        let known = || image.brokers.values().flat_map(|broker| broker.listeners.keys());
        for name in edits.names_set().filter(|name| is_limit(name)) {
            if let (Some(listener), _) = dynamic::split_listener(name)
                && !known().any(|known| known.eq_ignore_ascii_case(listener))
            {
                return Err(format!("{name:?} is for no listener that serves clients"));
            }
        }
        if !edits.replace && !edits.by_name.keys().any(|name| is_limit(name)) {
            return Ok(());
        }
        let of_cluster = id.and(image.broker_settings.get(&None)).into_iter().flatten();
        let dynamic = among(of_cluster.chain(new));
        let limits = self.connections.overlaid(&dynamic);
        let has_override = match dynamic_overrides(&dynamic) {
            Some(hosts) => hosts.iter().any(|&(_, count)| count > 0),
            None => limits.by_address.values().any(|&count| count > 0),
        };
        let is_shut = |listener: &Listener| limits.by_listener.get(&listener.name) == Some(&0);
        let cause = if limits.per_address == 0 && !has_override {
            format!("with {PER_ADDRESS}=0 and no address in {OVERRIDES}")
        } else if limits.total == 0 || self.listeners.iter().all(is_shut) {
            format!("with {TOTAL}=0 for every listener")
        } else {
            return Ok(());
        };
        Err(format!("{cause}, no client could connect, not even to undo this"))
    }
}
