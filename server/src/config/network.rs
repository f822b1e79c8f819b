//! Listeners and voters: where this node listens, what it tells others, and whom it follows.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use stave_engine::BrokerId;

use super::Listener;
use super::broker::Settings;
use crate::StartError;
use crate::metadata::Address;

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const PROTOCOLS: &str = "listener.security.protocol.map";
const METRICS: &str = "metrics.listener";
const ROLES: &str = "process.roles";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
const LIST_THE_VOTERS: &str =
    "list the voters, such as controller.quorum.voters=1@host1:9093,2@host2:9093,3@host3:9093";

pub(super) struct Network {
    pub(super) voters: BTreeMap<BrokerId, Address>,
    pub(super) listeners: Vec<Listener>,
    pub(super) internal: Address,
}

impl Network {
    pub(super) fn resolve(settings: &Settings<'_>, node_id: BrokerId) -> Result<Self, StartError> {
        let controller_names: Vec<_> =
            settings.list("controller.listener.names").into_iter().map(str::to_uppercase).collect();
        let all = listeners(settings, &controller_names)?;
        let names = all.iter().map(|listener| &listener.name).chain(&controller_names);
        for name in names {
            check_plaintext(settings, name, controller_names.contains(name))?;
        }
        let (controllers, listeners): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|listener| controller_names.contains(&listener.name));
        // Kafka's nodes reach each other by the first of these names.
        let controller = controller_names
            .iter()
            .find_map(|name| controllers.iter().find(|listener| listener.name == *name));

        let roles = settings.list(ROLES);
        if roles.contains(&"controller") && !roles.contains(&"broker") {
            return Err(settings.refuse(
                ROLES,
                "a node that is only a controller is not supported",
                "set process.roles=broker,controller",
            ));
        }
        let Some(first) = listeners.first() else {
            return Err(settings.refuse(
                LISTENERS,
                "none of them is for clients",
                "add one, such as PLAINTEXT://127.0.0.1:9092",
            ));
        };
        let internal = match controller {
            Some(listener) => listener.bind.clone(),
            None => Address { host: first.bind.host.clone(), port: 0 },
        };
        let voters = if settings.is_given(VOTERS) {
            let voters = voters(settings)?;
            check_vote(settings, node_id, voters.contains_key(&node_id), controller)?;
            voters
        } else {
            check_alone(settings, controller)?;
            BTreeMap::from([(node_id, seen_from_here(&internal))])
        };
        Ok(Self { voters, listeners, internal })
    }
}

pub(super) fn metrics(settings: &Settings<'_>) -> Result<Option<Address>, StartError> {
    let Some(text) = settings.optional::<String>(METRICS) else { return Ok(None) };
    let why = "it is not host:port with a port from 1 to 65535";
    let bind = address(&text)
        .ok_or_else(|| settings.refuse(METRICS, why, "write it like 127.0.0.1:9404"))?;
    Ok(Some(with_host(bind)))
}

/// An empty host is every IPv4 interface.
fn with_host(bind: Address) -> Address {
    if bind.host.is_empty() { Address { host: "0.0.0.0".to_owned(), ..bind } } else { bind }
}

fn listeners(
    settings: &Settings<'_>,
    controller_names: &[String],
) -> Result<Vec<Listener>, StartError> {
    let mut listeners = Vec::new();
    for (name, bind) in endpoints(settings, LISTENERS)? {
        let bind = with_host(bind);
        let host = if is_wildcard(&bind.host) { host_name() } else { bind.host.clone() };
        listeners.push(Listener { name, advertised: Address { host, port: bind.port }, bind });
    }
    for (name, mut address) in endpoints(settings, ADVERTISED)? {
        if is_wildcard(&address.host) {
            return Err(settings.refuse(
                ADVERTISED,
                format!("nobody can dial {}", address.host),
                "advertise the name or address by which clients reach this machine",
            ));
        }
        if address.host.is_empty() {
            address.host = host_name();
        }
        match listeners.iter_mut().find(|listener| listener.name == name) {
            Some(listener) => listener.advertised = address,
            None if controller_names.contains(&name) => {}
            None => {
                let why = format!("{name} is not in listeners");
                return Err(settings.refuse(ADVERTISED, why, "use the same names in both"));
            }
        }
    }
    Ok(listeners)
}

/// Reads a list of `NAME://host:port`.
fn endpoints(settings: &Settings<'_>, setting: &str) -> Result<Vec<(String, Address)>, StartError> {
    let mut found: Vec<(String, Address)> = Vec::new();
    for item in settings.list(setting) {
        let parsed = item
            .split_once("://")
            .filter(|(name, _)| !name.is_empty() && is_word(name))
            .and_then(|(name, rest)| Some((name.to_uppercase(), address(rest)?)));
        let Some((name, address)) = parsed else {
            return Err(settings.refuse(
                setting,
                format!("{item:?} is not NAME://host:port with a port from 1 to 65535"),
                "write it like PLAINTEXT://127.0.0.1:9092 or PLAINTEXT://[::1]:9092",
            ));
        };
        if found.iter().any(|(other, _)| *other == name) {
            let why = format!("{name} appears twice");
            return Err(settings.refuse(setting, why, "give each listener a name of its own"));
        }
        if setting == LISTENERS && found.iter().any(|(_, other)| *other == address) {
            let why = format!("port {} appears twice", address.port);
            return Err(settings.refuse(setting, why, "give each listener a port of its own"));
        }
        found.push((name, address));
    }
    Ok(found)
}

fn check_plaintext(
    settings: &Settings<'_>,
    listener: &str,
    is_controller: bool,
) -> Result<(), StartError> {
    const SECURE: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];
    let mut mapped = None;
    for item in settings.list(PROTOCOLS) {
        let (name, protocol) = item.split_once(':').ok_or_else(|| {
            let why = format!("{item:?} is not NAME:PROTOCOL");
            settings.refuse(PROTOCOLS, why, "write it like INTERNAL:PLAINTEXT")
        })?;
        if name.trim().eq_ignore_ascii_case(listener) {
            mapped = Some(protocol.trim().to_uppercase());
        }
    }
    match mapped.as_deref().unwrap_or(listener) {
        "PLAINTEXT" => Ok(()),
        protocol if SECURE.contains(&protocol) => Err(StartError::new(
            format!("the listener {listener} uses {protocol}, which is not supported"),
            format!("on a network that you trust, use PLAINTEXT in {LISTENERS} and {PROTOCOLS}"),
        )),
        _ if is_controller && mapped.is_none() => Ok(()),
        _ => Err(settings.refuse(
            PROTOCOLS,
            format!("it gives no known protocol for the listener {listener}"),
            format!("put {listener}:PLAINTEXT in it"),
        )),
    }
}

/// Reads a list of `id@host:port`.
fn voters(settings: &Settings<'_>) -> Result<BTreeMap<BrokerId, Address>, StartError> {
    let refuse = |why: String| settings.refuse(VOTERS, why, LIST_THE_VOTERS);
    let mut voters = BTreeMap::new();
    for item in settings.list(VOTERS) {
        let parsed = item.split_once('@').and_then(|(id, rest)| {
            let id = id.parse().ok().filter(|&id| id >= 0)?;
            Some((BrokerId(id), address(rest).filter(|address| !address.host.is_empty())?))
        });
        let (id, address) =
            parsed.ok_or_else(|| refuse(format!("{item:?} is not id@host:port")))?;
        if voters.contains_key(&id) || voters.values().any(|other| *other == address) {
            return Err(refuse(format!("{item:?} repeats another voter's id or address")));
        }
        voters.insert(id, address);
    }
    if voters.is_empty() {
        return Err(refuse("it names no voter".to_owned()));
    }
    Ok(voters)
}

/// The roles, the voters and the listeners must agree on whether this node votes.
fn check_vote(
    settings: &Settings<'_>,
    node_id: BrokerId,
    is_voter: bool,
    controller: Option<&Listener>,
) -> Result<(), StartError> {
    if settings.is_given(ROLES) && settings.list(ROLES).contains(&"controller") != is_voter {
        let (verb, roles) =
            if is_voter { ("is", "broker,controller") } else { ("is not", "broker") };
        return Err(settings.refuse(
            ROLES,
            format!("node {node_id} {verb} in {VOTERS}"),
            format!("set {ROLES}={roles}, or correct node.id or the voters"),
        ));
    }
    if is_voter && controller.is_none() {
        return Err(settings.refuse(
            LISTENERS,
            format!("node {node_id} is a voter, but none of these is in controller.listener.names"),
            format!("add CONTROLLER://host:port, with this node's port in {VOTERS}"),
        ));
    }
    Ok(())
}

/// Without voters a node founds a cluster of its own, so nothing may suggest that it has peers.
/// Kafka's stock file names only the node itself as a bootstrap server.
fn check_alone(settings: &Settings<'_>, controller: Option<&Listener>) -> Result<(), StartError> {
    let is_own = |server: Address| {
        controller.is_some_and(|own| {
            server == own.advertised
                || server == own.bind
                || (server.port == own.bind.port && is_loopback(&server.host))
        })
    };
    if !settings.list(BOOTSTRAP).into_iter().all(|server| address(server).is_some_and(is_own)) {
        let why = "a quorum of several nodes needs each voter's id";
        return Err(settings.refuse(BOOTSTRAP, why, LIST_THE_VOTERS));
    }
    if settings.is_given(ROLES) && !settings.list(ROLES).contains(&"controller") {
        return Err(settings.refuse(ROLES, "no node is a controller", LIST_THE_VOTERS));
    }
    Ok(())
}

/// Reads `host:port` or `[IPv6]:port`. The host may be empty.
fn address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|host| host.parse::<Ipv6Addr>().is_ok())?,
        None => is_word(host).then_some(host)?,
    };
    Some(Address { host: host.to_owned(), port: port.parse().ok().filter(|&port| port != 0)? })
}

fn seen_from_here(bound: &Address) -> Address {
    let host = match bound.host.parse() {
        Ok(IpAddr::V4(ip)) if ip.is_unspecified() => "127.0.0.1",
        Ok(IpAddr::V6(ip)) if ip.is_unspecified() => "::1",
        _ => &bound.host,
    };
    Address { host: host.to_owned(), port: bound.port }
}

/// Whether `text` could be a host's or a listener's name.
fn is_word(text: &str) -> bool {
    text.len() <= 255
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
