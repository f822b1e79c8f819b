//! Listeners: where this node listens, and what it tells clients and other nodes to dial.

use std::collections::BTreeMap;
use std::net::IpAddr;

use stave_protocol::{BrokerId, Problem};

use super::address::{address, is_loopback, is_wildcard, is_word};
use super::broker::{BrokerSettings, LISTENERS};
use super::roles::{self, Voters};
use super::{Listener, Protocol};
use crate::net::{self, Address};

pub(super) const ADVERTISED: &str = "advertised.listeners";
const METRICS: &str = "metrics.listener";
pub(super) const INTER_BROKER: &str = "inter.broker.listener.name";
/// Without a controller listener, the internal port is the client port plus this. Nearer ports are
/// often taken by other brokers on the machine, or by Kafka's controller.
const INTERNAL_PORT_OFFSET: u16 = 1000;

pub(super) struct Network {
    pub(super) node_id: BrokerId,
    pub(super) voters: BTreeMap<BrokerId, Address>,
    pub(super) bootstrap_servers: Vec<Address>,
    pub(super) listeners: Vec<Listener>,
    /// The listener through which Kafka would replicate. `None` if the node is only a controller.
    pub(super) inter_broker: Option<Listener>,
    pub(super) internal: Address,
    pub(super) internal_advertised: Address,
    /// The listener whose settings the internal port follows, even if this node does not list it.
    pub(super) controller_name: String,
    pub(super) internal_protocol: Protocol,
    /// The address at which a single node, with no voters listed, reaches itself.
    pub(super) lone_voter: Option<Address>,
}

impl Network {
    pub(super) fn resolve(
        settings: &BrokerSettings<'_>,
        node_id: BrokerId,
    ) -> Result<Self, Problem> {
        let controller_names: Vec<_> =
            settings.list("controller.listener.names").into_iter().map(str::to_uppercase).collect();
        let all = listeners(settings, &controller_names)?;
        let internal_protocol = Protocol::between_nodes(settings, &controller_names)?;
        let (controllers, listeners): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|listener| controller_names.contains(&listener.name));
        // Kafka's nodes reach each other by the first of these names.
        let controller = controller_names
            .iter()
            .find_map(|name| controllers.iter().find(|listener| listener.name == *name));
        let inter_broker = inter_broker(settings, &listeners)?;
        let found = roles::resolve(settings, node_id, controller)?;

        let (internal, mut internal_advertised) = match (controller, inter_broker) {
            (Some(own), Some(other))
                if is_wildcard(&own.bind.host) && !is_advertised(settings, own) =>
            {
                (own.bind.clone(), Address { port: own.bind.port, ..other.advertised.clone() })
            }
            (Some(own), _) => (own.bind.clone(), own.advertised.clone()),
            // No node can join a single node, so its internal port stays on loopback.
            (None, Some(other)) if matches!(found, Voters::Alone) => {
                if internal_protocol.has_tls() {
                    let why = "the controller's listener is to use SSL, but is not among them";
                    return Err(settings.refuse(LISTENERS, why, "add CONTROLLER://host:port"));
                }
                let host =
                    if is_loopback(&other.bind.host) { &other.bind.host } else { "127.0.0.1" };
                let bind = Address { host: host.to_owned(), port: 0 };
                (bind.clone(), bind)
            }
            (None, Some(other)) => {
                let port = internal_port_for(other.bind.port);
                let bind = Address { port, ..other.bind.clone() };
                let known_as = if is_wildcard(&bind.host) { &other.advertised } else { &bind };
                (bind.clone(), Address { port, ..known_as.clone() })
            }
            (None, None) => {
                let fix = "add CONTROLLER://host:port";
                return Err(settings.refuse(LISTENERS, "a controller needs one", fix));
            }
        };
        let controller_name = controller.map(|own| &own.name).or(controller_names.first());
        let controller_name = controller_name.map_or("CONTROLLER", String::as_str).to_owned();
        let lone_voter = matches!(found, Voters::Alone).then(|| local_address(&internal));
        let (voters, bootstrap_servers) = match found {
            Voters::Listed(voters) => {
                internal_advertised = voters.get(&node_id).cloned().unwrap_or(internal_advertised);
                (voters, Vec::new())
            }
            Voters::AskAt(servers) => (BTreeMap::new(), servers),
            Voters::Alone => ([(node_id, local_address(&internal))].into(), Vec::new()),
        };
        Ok(Self {
            node_id,
            voters,
            bootstrap_servers,
            inter_broker: inter_broker.cloned(),
            listeners,
            internal,
            internal_advertised,
            controller_name,
            internal_protocol,
            lone_voter,
        })
    }
}

/// The listener on whose network other brokers reach this one. `None` if it is only a controller.
fn inter_broker<'a>(
    settings: &BrokerSettings<'_>,
    for_clients: &'a [Listener],
) -> Result<Option<&'a Listener>, Problem> {
    let named = |name: &str| for_clients.iter().find(|one| one.name.eq_ignore_ascii_case(name));
    match (roles::is_broker(settings), for_clients.first()) {
        (false, None) => Ok(None),
        (false, Some(Listener { name, .. })) => Err(settings.refuse(
            LISTENERS,
            format!("{name} is for clients, and this node is only a controller"),
            "keep only CONTROLLER://host:port, or set process.roles=broker,controller",
        )),
        (true, None) => Err(settings.refuse(
            LISTENERS,
            "none of them is for clients",
            "add one, such as PLAINTEXT://127.0.0.1:9092",
        )),
        (true, Some(first)) => match settings.optional::<String>(INTER_BROKER) {
            None => {
                let protocol = Protocol::between_brokers(settings)?;
                let speaks_it = for_clients.iter().find(|one| one.protocol == protocol);
                let speaks_it = speaks_it.filter(|_| protocol != Protocol::Plaintext);
                Ok(named(&protocol.to_string()).or(speaks_it).or(Some(first)))
            }
            Some(name) => named(&name).map(Some).ok_or_else(|| {
                let why = format!("it is not one of the {LISTENERS} for clients");
                settings.refuse(INTER_BROKER, why, format!("name one, such as {}", first.name))
            }),
        },
    }
}

fn is_advertised(settings: &BrokerSettings<'_>, listener: &Listener) -> bool {
    endpoints(settings, ADVERTISED).into_iter().flatten().any(|(name, _)| name == listener.name)
}

fn internal_port_for(port: u16) -> u16 {
    port.checked_add(INTERNAL_PORT_OFFSET).unwrap_or_else(|| port - INTERNAL_PORT_OFFSET)
}

pub(super) fn metrics(settings: &BrokerSettings<'_>) -> Result<Option<Address>, Problem> {
    let Some(text) = settings.optional::<String>(METRICS) else { return Ok(None) };
    let why = "it is not host:port with a port from 1 to 65535";
    let bind = address(&text)
        .ok_or_else(|| settings.refuse(METRICS, why, "write it like 127.0.0.1:9404"))?;
    Ok(Some(bind))
}

fn listeners(
    settings: &BrokerSettings<'_>,
    controller_names: &[String],
) -> Result<Vec<Listener>, Problem> {
    let mut listeners = Vec::new();
    for (name, bind) in endpoints(settings, LISTENERS)? {
        let host = if is_wildcard(&bind.host) { String::new() } else { bind.host.clone() };
        let protocol = Protocol::of_listener(settings, &name, controller_names.contains(&name))?;
        listeners.push(Listener {
            name,
            protocol,
            advertised: Address { host, port: bind.port },
            bind,
        });
    }
    for (name, address) in endpoints(settings, ADVERTISED)? {
        if is_wildcard(&address.host) && !address.host.is_empty() {
            return Err(settings.refuse(
                ADVERTISED,
                format!("nobody can dial {}", address.host),
                "advertise the name or address by which clients reach this machine",
            ));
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
    for listener in listeners.iter_mut().filter(|listener| listener.advertised.host.is_empty()) {
        listener.advertised.host = net::full_name().to_owned();
    }
    Ok(listeners)
}

fn endpoints(
    settings: &BrokerSettings<'_>,
    setting: &str,
) -> Result<Vec<(String, Address)>, Problem> {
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

fn local_address(bound: &Address) -> Address {
    let host = match bound.host.parse() {
        Ok(IpAddr::V6(ip)) if ip.is_unspecified() => "::1",
        _ if is_wildcard(&bound.host) => "127.0.0.1",
        _ => &bound.host,
    };
    Address { host: host.to_owned(), port: bound.port }
}
