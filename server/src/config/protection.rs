//! Which ports have TLS, how nodes know each other, and which ports are open beyond loopback
//! without protection.
//!
//! Kafka replicates through a listener for clients, and Stave through the internal port. So settings
//! that protect replication in Kafka must do so here, or else they stop the start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stave_protocol::Problem;

use super::address::is_loopback;
use super::broker::{self, BrokerSettings};
use super::network::{INTER_BROKER, Network};
use super::protocol::{INTER_BROKER_PROTOCOL, PROTOCOLS};
use super::{Config, Listener, Protocol, foreign, node_login, spelling, tls};
use crate::security::sasl::NodeLogin;
use crate::security::tls::{ClientAuth, Nodes, Tls};

const SUPER_USERS: &str = "super.users";
const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";
const AUTHORIZER: &str = "authorizer.class.name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Protection {
    /// The TLS state of each client listener that has TLS, by the listener's name.
    pub(crate) listeners: BTreeMap<String, Arc<Tls>>,
    /// If this is set, all traffic between nodes uses TLS. Without a `login` it is mutual.
    pub(crate) internal: Option<Arc<Tls>>,
    /// If this is set, every connection between nodes begins with SASL.
    pub(crate) login: Option<Arc<NodeLogin>>,
    /// The listener whose settings the internal port follows.
    controller_name: String,
}

/// A security weakness in a node's settings, of which its operator is warned.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Risk {
    pub(crate) cause: String,
    pub(crate) fix: String,
}

impl Protection {
    /// Reads every certificate, and may confine the internal port to loopback.
    pub(super) fn resolve(
        settings: &BrokerSettings<'_>,
        network: &mut Network,
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, Problem> {
        let has_authorizer = settings.is_given(AUTHORIZER);
        let mut listeners = BTreeMap::new();
        for Listener { name, protocol, .. } in &network.listeners {
            if protocol.has_tls() {
                listeners.insert(name.clone(), tls::load(settings, name, *protocol, None, warn)?);
            }
        }
        let (controller_name, protocol) =
            (network.controller_name.clone(), network.internal_protocol);
        let login = protocol.has_sasl().then(|| node_login::load(settings, &controller_name));
        let login = login.transpose()?.map(Arc::new);
        let internal = if protocol.has_tls() {
            let nodes = Some(nodes(settings, network, has_authorizer, warn)?);
            Some(tls::load(settings, &controller_name, protocol, nodes, warn)?)
        } else {
            keep_replication_private(settings, network, warn)?;
            None
        };
        if internal.is_some() || !listeners.is_empty() {
            refuse_stray_settings(settings)?;
        }
        Ok(Self { listeners, internal, login, controller_name })
    }

    /// Whether `name` is a JAAS line for the logins between nodes.
    pub(super) fn reads_for_nodes(&self, name: &str) -> bool {
        self.login.is_some() && node_login::is_line(name, &self.controller_name)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Arc<Tls>> {
        self.listeners.values().chain(&self.internal)
    }
}

fn nodes(
    settings: &BrokerSettings<'_>,
    network: &Network,
    has_authorizer: bool,
    warn: &mut dyn FnMut(String),
) -> Result<Nodes, Problem> {
    let logs_in = network.internal_protocol.has_sasl();
    let identification = settings.on_listener(&network.controller_name, IDENTIFICATION);
    let wants_host_checked = settings.optional::<String>(identification).is_some();
    if !wants_host_checked && !logs_in {
        warn(format!(
            "{identification} has no effect: with SSL, nodes always check each other's host names"
        ));
    }
    let listed = settings.given().get(SUPER_USERS).into_iter().flat_map(|all| all.split(';'));
    let listed = listed.map(str::trim).filter(|user| !user.is_empty());
    let principals = BTreeSet::from_iter(listed.map(str::to_owned));
    if has_authorizer && principals.is_empty() && !logs_in {
        return Err(Problem::new(
            format!("without {SUPER_USERS}, any client's certificate would pass for a node's"),
            format!("list the nodes, such as {SUPER_USERS}=User:CN=host1;User:CN=host2"),
        ));
    }
    let own_host = network.internal_advertised.host.clone();
    let (local_address, checks_host) = (network.lone_voter.clone(), wants_host_checked || !logs_in);
    Ok(Nodes { principals, logs_in, checks_host, own_host, local_address })
}

/// Refuses or confines an internal port without TLS, if the settings ask to protect replication.
fn keep_replication_private(
    settings: &BrokerSettings<'_>,
    network: &mut Network,
    warn: &mut dyn FnMut(String),
) -> Result<(), Problem> {
    let Some((setting, asked)) = asks_for_more(settings, network)? else { return Ok(()) };
    // The only voter founds the cluster by itself, so its address need not be reachable from outside.
    if network.voters.len() == 1
        && let Some(own) = network.voters.get_mut(&network.node_id)
        && !(is_loopback(&own.host) && is_loopback(&network.internal_advertised.host))
    {
        let host = &network.internal.host;
        own.host = if is_loopback(host) { host.clone() } else { "127.0.0.1".to_owned() };
        own.port = network.internal.port;
        network.internal_advertised = own.clone();
    }
    let others = network.voters.values().chain(&network.bootstrap_servers);
    if !others.chain([&network.internal_advertised]).all(|at| is_loopback(&at.host)) {
        let (name, protocol) = (&network.controller_name, network.internal_protocol);
        let enough = if protocol.has_sasl() { asked } else { Protocol::Ssl };
        return Err(settings.refuse(
            setting,
            format!("replication uses the internal port, {name}, which is {protocol}"),
            format!(
                "put {name}:{enough} in {PROTOCOLS} on every node; or, on a network that you trust, \
                 remove {setting}"
            ),
        ));
    }
    // No other machine can be part of this cluster, so none needs the port.
    if !is_loopback(&network.internal.host) {
        network.internal.host.clone_from(&network.internal_advertised.host);
        warn(format!(
            "{setting} asks for protection and the internal port has no TLS, so it listens only \
             on {}",
            network.internal
        ));
    }
    Ok(())
}

/// The setting, if any, by which Kafka would protect what brokers send each other better than an
/// internal port without TLS does, and the protocol that it asks for.
fn asks_for_more(
    settings: &BrokerSettings<'_>,
    Network { listeners, internal_protocol, .. }: &Network,
) -> Result<Option<(&'static str, Protocol)>, Problem> {
    let named = settings.optional::<String>(INTER_BROKER).unwrap_or_default();
    let by_name = listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(&named));
    let asked = [
        (INTER_BROKER, by_name.map(|listener| listener.protocol).unwrap_or_default()),
        (INTER_BROKER_PROTOCOL, Protocol::between_brokers(settings)?),
    ];
    // A node that is only a controller replicates no records.
    let is_more = |protocol| ![Protocol::Plaintext, *internal_protocol].contains(&protocol);
    Ok(asked.into_iter().find(|&(_, protocol)| is_more(protocol) && !listeners.is_empty()))
}

/// Every listener that the settings name, whether this node has it or not.
pub(super) fn known_listeners<'a>(settings: &BrokerSettings<'a>) -> Vec<&'a str> {
    let lists = ["listeners", PROTOCOLS, "controller.listener.names"];
    let items = lists.into_iter().flat_map(|list| settings.list(list));
    items.filter_map(|item| item.split(':').next()).map(str::trim).collect()
}

/// Fails if `owner`, the listener in the prefix of the setting `name`, does not exist.
pub(super) fn refuse_unknown_listener(
    settings: &BrokerSettings<'_>,
    name: &str,
    owner: &str,
) -> Result<(), Problem> {
    if known_listeners(settings).iter().any(|listener| listener.eq_ignore_ascii_case(owner)) {
        return Ok(());
    }
    let fix = "correct the listener's name; in a variable, write its _ as __";
    Err(Problem::new(format!("{name:?} is for no known listener"), fix))
}

/// Refuses a TLS setting that applies to no listener, since it was most likely meant for one.
fn refuse_stray_settings(settings: &BrokerSettings<'_>) -> Result<(), Problem> {
    for name in settings.given().keys() {
        let for_listener = name.strip_prefix("listener.name.").and_then(|rest| rest.rfind(".ssl."));
        let setting = match for_listener {
            Some(at) => &name["listener.name.".len() + at + 1..],
            None if name.starts_with("ssl.") => name,
            None => continue,
        };
        if let Some((owner, _)) = broker::split_listener(name) {
            refuse_unknown_listener(settings, name, owner)?;
        }
        if !broker::PER_LISTENER.contains(&setting)
            && !foreign::is_harmless(setting, &settings.given()[name])
        {
            let hint = spelling::suggest(setting, broker::PER_LISTENER.iter().copied());
            let cause =
                format!("{name:?} is not supported, and to ignore it could be unsafe{hint}");
            return Err(Problem::new(cause, "correct or remove it"));
        }
    }
    Ok(())
}

impl Config {
    /// A risk for each port that is open beyond loopback without protection, and for each
    /// certificate that is out of date.
    pub(crate) fn risks(&self) -> Vec<Risk> {
        let protection = &self.protection;
        let denies_anonymous = self.authorizer.as_ref().is_some_and(|authorizer| {
            !authorizer.is_open && !authorizer.super_users.contains("User:ANONYMOUS")
        });
        let clients = self.listeners.iter().map(|listener| {
            (
                format!("the listener {}", listener.name),
                &listener.bind,
                protection.weakness(listener, denies_anonymous),
            )
        });
        let internal =
            ("the internal port".to_owned(), &self.internal, protection.internal_weakness());
        let metrics = self.metrics.iter().map(|bind| {
            let weakness =
                ("anyone can read its topics' and groups' names", "keep it from clients");
            ("metrics.listener".to_owned(), bind, Some(weakness))
        });
        let open = clients.chain([internal]).chain(metrics).filter_map(|(port, bind, weakness)| {
            let (what, fix) = weakness.filter(|_| !is_loopback(&bind.host))?;
            let cause = format!("{port} is open on {bind}, where {what}");
            Some(Risk { cause, fix: format!("{fix}, or bind it to 127.0.0.1") })
        });
        let dated = protection.ports().filter_map(|tls| tls.date_warning());
        open.chain(dated.map(|cause| Risk { cause, fix: "renew it".to_owned() })).collect()
    }
}

/// What a port allows that it should not, and the fix.
type Weakness = Option<(&'static str, &'static str)>;

impl Protection {
    fn weakness(&self, listener: &Listener, denies_anonymous: bool) -> Weakness {
        let auth = self.listeners.get(&listener.name).map(|tls| &tls.profile().client_auth);
        match listener.protocol {
            Protocol::Plaintext => Some((
                "nothing is encrypted and nobody is authenticated",
                "use SASL_SSL, or SSL with ssl.client.auth=required",
            )),
            Protocol::SaslPlaintext => Some(("nothing is encrypted", "use SASL_SSL")),
            Protocol::Ssl
                if !denies_anonymous && !matches!(auth, Some(ClientAuth::Required(_))) =>
            {
                Some(("anyone may do anything", "set ssl.client.auth=required, use SASL_SSL"))
            }
            Protocol::Ssl | Protocol::SaslSsl => None,
        }
    }

    fn internal_weakness(&self) -> Weakness {
        if self.login.is_some() {
            let fix = "map the controller's listener to SASL_SSL on every node";
            return self.internal.is_none().then_some(("nothing is encrypted", fix));
        }
        let Some(internal) = self.internal.as_ref().map(|tls| tls.profile()) else {
            return Some((
                "anyone can pose as a node, and read or change everything",
                "map the controller's listener to SSL on every node",
            ));
        };
        let trusts_the_same = |tls: &Arc<Tls>| {
            tls.profile().trust().map(|one| &one.place) == internal.trust().map(|one| &one.place)
        };
        let takes_anyone = internal.nodes.as_ref().is_some_and(|nodes| nodes.principals.is_empty());
        (takes_anyone && self.listeners.values().any(trusts_the_same)).then_some((
            "a client's certificate passes for a node's",
            "list the nodes' principals in super.users",
        ))
    }
}
