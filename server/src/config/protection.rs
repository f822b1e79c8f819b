//! Which ports have TLS, how nodes know each other, and which ports are open beyond loopback
//! without protection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stave_protocol::Problem;

use super::address::is_loopback;
use super::broker::{self, BrokerSettings};
use super::network::Network;
use super::protocol::PROTOCOLS;
use super::{Config, Listener, Protocol, foreign, node_login, replication, spelling, tls};
use crate::security::sasl::NodeLogin;
use crate::security::tls::{ClientAuth, Nodes, Tls};

const SUPER_USERS: &str = "super.users";
pub(super) const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";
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
            let nodes = Some(nodes(settings, network, &controller_name, warn)?);
            Some(tls::load(settings, &controller_name, protocol, nodes, warn)?)
        } else if let Some(listener) = replication::keep_private(settings, network, warn)? {
            let taken = nodes(settings, network, &listener, warn)
                .and_then(|nodes| tls::load(settings, &listener, Protocol::Ssl, Some(nodes), warn));
            Some(taken.map_err(|Problem { cause, fix }| {
                let port =
                    format!("replication uses the internal port, with the TLS of {listener}");
                Problem::new(format!("{port}: {cause}"), fix)
            })?)
        } else {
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

/// `listener` is the one whose TLS settings the internal port has.
fn nodes(
    settings: &BrokerSettings<'_>,
    network: &Network,
    listener: &str,
    warn: &mut dyn FnMut(String),
) -> Result<Nodes, Problem> {
    let logs_in = network.internal_protocol.has_sasl();
    let identification = settings.on_listener(listener, IDENTIFICATION);
    let wants_host_checked = settings.optional::<String>(identification).is_some();
    // With SSL on the controller's listener, only that listener's own setting turns the check off.
    let is_strict = network.internal_protocol == Protocol::Ssl && identification == IDENTIFICATION;
    if !wants_host_checked && is_strict {
        warn(format!(
            "{IDENTIFICATION} does not stop nodes from checking each other's host names: for that, \
             set listener.name.{}.{IDENTIFICATION} to an empty value",
            listener.to_lowercase()
        ));
    }
    let listed = settings.given().get(SUPER_USERS).into_iter().flat_map(|all| all.split(';'));
    let listed = listed.map(str::trim).filter(|user| !user.is_empty());
    let principals = BTreeSet::from_iter(listed.map(str::to_owned));
    if settings.is_given(AUTHORIZER) && principals.is_empty() && !logs_in {
        return Err(Problem::new(
            format!("without {SUPER_USERS}, any client's certificate would pass for a node's"),
            format!("list the nodes, such as {SUPER_USERS}=User:CN=host1;User:CN=host2"),
        ));
    }
    let own_host = network.internal_advertised.host.clone();
    let (local_address, checks_host) =
        (network.lone_voter.clone(), wants_host_checked || is_strict);
    Ok(Nodes { principals, logs_in, checks_host, own_host, local_address })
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

/// Whether `name` is for a listener whose `_` a variable has turned into a dot, and says only what
/// that listener has anyway. Kafka ignores such a setting, so many working files have one.
pub(super) fn is_redundant(settings: &BrokerSettings<'_>, name: &str) -> bool {
    broker::split_listener(name).is_some_and(|(owner, setting)| {
        let (meant, given) = (owner.replace('.', "_"), settings.given());
        known_listeners(settings).iter().any(|listener| listener.eq_ignore_ascii_case(&meant))
            && given.get(settings.on_listener(&meant, setting)) == given.get(name)
    })
}

/// Refuses a TLS setting that applies to no listener, since it was most likely meant for one.
fn refuse_stray_settings(settings: &BrokerSettings<'_>) -> Result<(), Problem> {
    // A variable for the listener SASL_SSL has `.ssl.` in its name, whatever it sets. A JAAS line
    // that is not used gets a warning instead.
    let is_exempt =
        |name: &str| name.ends_with(".sasl.jaas.config") || is_redundant(settings, name);
    for name in settings.given().keys().filter(|name| !is_exempt(name)) {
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
