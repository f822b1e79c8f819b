//! This node's `process.roles`, and how it finds the metadata quorum.

use std::collections::BTreeMap;

use stave_protocol::{BrokerId, Problem};

use super::address::{address, is_loopback};
use super::broker::{BrokerSettings, LISTENERS};
use super::topic::{COMMIT_QUORUM, UNCLEAN_ELECTION};
use super::{Given, Listener};
use crate::net::Address;

const ROLES: &str = "process.roles";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
const LIST_THE_VOTERS: &str =
    "list the voters, such as controller.quorum.voters=1@host1:9093,2@host2:9093,3@host3:9093";

pub(super) enum Voters {
    Listed(BTreeMap<BrokerId, Address>),
    /// Bootstrap servers, any of which can name the voters. Sorted, and never empty.
    AskAt(Vec<Address>),
    /// This node founds a cluster of its own.
    Alone,
}

pub(super) fn is_broker(settings: &BrokerSettings<'_>) -> bool {
    let roles = settings.list(ROLES);
    roles.is_empty() || roles.contains(&"broker")
}

fn has_controller_role(settings: &BrokerSettings<'_>) -> bool {
    settings.list(ROLES).contains(&"controller")
}

/// Without `process.roles`, a node is a controller unless the listed voters leave it out.
pub(super) fn is_controller(settings: &BrokerSettings<'_>, is_listed: bool) -> bool {
    let is_implied = settings.list(ROLES).is_empty() && !settings.is_given(VOTERS);
    is_listed || is_implied || has_controller_role(settings)
}

pub(super) fn warnings_for_a_broker(given: &Given) -> impl Iterator<Item = String> {
    let ignored =
        [COMMIT_QUORUM, UNCLEAN_ELECTION].into_iter().filter(|&name| given.contains_key(name));
    ignored.map(|name| format!("{name} takes effect only on the controllers, so set it there"))
}

/// A listed voter must have the controller role, and a node with that role needs a controller
/// listener. An unlisted controller is an observer until an operator adds it as a voter.
pub(super) fn resolve(
    settings: &BrokerSettings<'_>,
    node_id: BrokerId,
    controller: Option<&Listener>,
) -> Result<Voters, Problem> {
    let is_only_broker = !settings.list(ROLES).is_empty() && !has_controller_role(settings);
    if !settings.is_given(VOTERS) {
        if !is_only_broker && is_alone(settings, controller) {
            return Ok(Voters::Alone);
        }
        if !is_only_broker && controller.is_none() {
            return Err(settings.refuse(
                LISTENERS,
                format!("{BOOTSTRAP} is set, but none of these is in controller.listener.names"),
                format!("add CONTROLLER://host:port, or set {ROLES}=broker"),
            ));
        }
        let servers = bootstrap_servers(settings)?;
        if !settings.is_given("node.id") && !settings.is_given("broker.id") {
            return Err(Problem::new(
                "this node is to join a cluster, but node.id is not set",
                "give each node its own number, such as node.id=2",
            ));
        }
        return Ok(Voters::AskAt(servers));
    }
    let voters = voters(settings)?;
    let is_listed = voters.contains_key(&node_id);
    if is_listed && is_only_broker {
        return Err(settings.refuse(
            ROLES,
            format!("node {node_id} is in {VOTERS}"),
            format!("set {ROLES}=broker,controller, or correct node.id or the voters"),
        ));
    }
    if (is_listed || has_controller_role(settings)) && controller.is_none() {
        return Err(settings.refuse(
            LISTENERS,
            format!(
                "node {node_id} is a controller, but none of these is in controller.listener.names"
            ),
            format!("add CONTROLLER://host:port, with this node's port in {VOTERS}"),
        ));
    }
    Ok(Voters::Listed(voters))
}

fn voters(settings: &BrokerSettings<'_>) -> Result<BTreeMap<BrokerId, Address>, Problem> {
    let refuse = |why: String| settings.refuse(VOTERS, why, LIST_THE_VOTERS);
    let mut voters = BTreeMap::new();
    let items = settings.list(VOTERS);
    for &item in &items {
        let parsed = item.split_once('@').and_then(|(id, rest)| {
            let id = id.parse().ok().filter(|&id| id >= 0)?;
            let mut address = address(rest)?;
            // Java takes an empty host for this machine, which only a lone voter can mean.
            if address.host.is_empty() && items.len() == 1 {
                address.host = "localhost".to_owned();
            }
            (!address.host.is_empty()).then_some((BrokerId(id), address))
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

fn bootstrap_servers(settings: &BrokerSettings<'_>) -> Result<Vec<Address>, Problem> {
    let server = |item: &str| {
        address(item).filter(|address| !address.host.is_empty()).ok_or_else(|| {
            let fix = "list the controllers like host1:9093,host2:9093";
            settings.refuse(BOOTSTRAP, format!("{item:?} is not host:port"), fix)
        })
    };
    let mut servers: Vec<_> =
        settings.list(BOOTSTRAP).into_iter().map(server).collect::<Result<_, _>>()?;
    if servers.is_empty() {
        return Err(settings.refuse(ROLES, "no node is a controller", LIST_THE_VOTERS));
    }
    // Controllers compare their lists, in which the order means nothing.
    servers.sort_by(|one, other| (&one.host, one.port).cmp(&(&other.host, other.port)));
    servers.dedup();
    Ok(servers)
}

/// Whether no bootstrap server suggests that the node has peers. Kafka's stock files name only the
/// node itself.
fn is_alone(settings: &BrokerSettings<'_>, controller: Option<&Listener>) -> bool {
    let is_own = |server: Address| {
        controller.is_some_and(|own| {
            // Several controllers can share a port, each on a loopback address of its own.
            let ip = |host: &str| host.replace("localhost", "127.0.0.1");
            let is_other = is_loopback(&own.bind.host) && ip(&server.host) != ip(&own.bind.host);
            server == own.advertised
                || server == own.bind
                || (server.port == own.bind.port && is_loopback(&server.host) && !is_other)
                || (server.port == own.bind.port && server.host == crate::net::host_name())
        })
    };
    settings.list(BOOTSTRAP).into_iter().all(|server| address(server).is_some_and(is_own))
}
