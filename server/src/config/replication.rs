//! What becomes of an internal port without TLS, if the settings ask to protect replication.
//!
//! Kafka replicates through a listener for clients, and Stave through the internal port. So that port
//! stays on loopback, or takes that listener's TLS, or else the start stops. A port has TLS or not, so
//! it takes TLS only where the other voters, given the same settings, do so too.

use stave_protocol::Problem;
use stave_protocol::settings::jaas::MODULES;

use super::address::is_loopback;
use super::broker::{self, BrokerSettings};
use super::network::{INTER_BROKER, Network};
use super::protection::IDENTIFICATION;
use super::protocol::{INTER_BROKER_PROTOCOL, PROTOCOLS};
use super::{Listener, Protocol, roles};

/// Returns the listener whose TLS the internal port is to take, if any.
pub(super) fn keep_private(
    settings: &BrokerSettings<'_>,
    network: &mut Network,
    warn: &mut dyn FnMut(String),
) -> Result<Option<String>, Problem> {
    // A node that is only a controller replicates no records. If other voters take TLS, the port
    // logs the fix when they meet.
    let Some(listener) = network.inter_broker.clone() else { return Ok(None) };
    let Some((setting, asked)) = asks_for_more(settings, network, &listener)? else {
        return Ok(None);
    };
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
    let voters = Vec::from_iter(network.voters.values().chain(&network.bootstrap_servers));
    let is_spread = !voters.iter().all(|voter| is_loopback(&voter.host));
    if !is_spread && is_loopback(&network.internal_advertised.host) {
        // No other machine can be part of this cluster, so none needs the port.
        if !is_loopback(&network.internal.host) {
            network.internal.host.clone_from(&network.internal_advertised.host);
            warn(format!(
                "{setting} asks for protection and the internal port has no TLS, so it listens \
                 only on {}",
                network.internal
            ));
        }
        return Ok(None);
    }
    // A node that is only a broker cannot tell whether its controllers have keys, and a lone voter
    // stays on loopback. Certificates also cannot stand in for a password that is asked for.
    let (name, protocol) = (&network.controller_name, network.internal_protocol);
    if is_spread
        && voters.len() > 1
        && roles::is_controller(settings, network.voters.contains_key(&network.node_id))
        && (protocol, asked, listener.protocol)
            == (Protocol::Plaintext, Protocol::Ssl, Protocol::Ssl)
    {
        refuse_own_tls(settings, network, &listener)?;
        warn(format!(
            "{name} is {protocol}, but carries replication here, so it takes mutual TLS from the \
             listener {}; it reaches only nodes that have TLS there too",
            listener.name
        ));
        return Ok(Some(listener.name));
    }
    Err(settings.refuse(
        setting,
        format!("replication uses the internal port, {name}, which is {protocol}"),
        format!(
            "on a network that you trust, remove {setting}; otherwise {}",
            steps(settings, network, &listener, asked)
        ),
    ))
}

/// Fails if a controller's listener has an `ssl.` setting of its own. The TLS of `listener` would
/// replace that setting, and may trust the very clients that it was to keep out.
fn refuse_own_tls(
    settings: &BrokerSettings<'_>,
    network: &Network,
    listener: &Listener,
) -> Result<(), Problem> {
    let name = &network.controller_name;
    let owners = settings.list("controller.listener.names").into_iter().chain([name.as_str()]);
    let prefixes =
        Vec::from_iter(owners.map(|owner| format!("listener.name.{owner}.ssl.").to_lowercase()));
    let is_own = |setting: &&String| {
        prefixes.iter().any(|prefix| setting.to_lowercase().starts_with(prefix))
    };
    let Some(own) = settings.given().keys().find(is_own) else { return Ok(()) };
    Err(Problem::new(
        format!("{own:?} would be ignored, since {name} is PLAINTEXT, yet it carries replication"),
        format!("use {name}:SSL: {}", steps(settings, network, listener, Protocol::Ssl)),
    ))
}

/// The setting, if any, by which Kafka would protect what brokers send each other better than an
/// internal port without TLS does, and the protocol that it asks for.
fn asks_for_more(
    settings: &BrokerSettings<'_>,
    network: &Network,
    listener: &Listener,
) -> Result<Option<(&'static str, Protocol)>, Problem> {
    let by_name = settings.is_given(INTER_BROKER).then_some(listener.protocol);
    let asked = [
        (INTER_BROKER, by_name.unwrap_or_default()),
        (INTER_BROKER_PROTOCOL, Protocol::between_brokers(settings)?),
    ];
    let is_more = |protocol| ![Protocol::Plaintext, network.internal_protocol].contains(&protocol);
    Ok(asked.into_iter().find(|&(_, protocol)| is_more(protocol)))
}

/// How to give the internal port the protocol that `listener` has in Kafka.
fn steps(
    settings: &BrokerSettings<'_>,
    network: &Network,
    listener: &Listener,
    asked: Protocol,
) -> String {
    let controllers = settings.list("controller.listener.names");
    let is_kept = |entry: &&str| {
        let name = entry.split(':').next().unwrap_or_default().trim();
        !controllers.iter().any(|controller| controller.eq_ignore_ascii_case(name))
    };
    let kept = settings.list(PROTOCOLS).into_iter().filter(is_kept).map(str::to_owned);
    let map = kept.chain(controllers.iter().map(|controller| format!("{controller}:{asked}")));
    let mut lines = vec![format!("{PROTOCOLS}={}", Vec::from_iter(map).join(","))];
    let prefix = format!("listener.name.{}", network.controller_name.to_lowercase());
    if asked.has_sasl() && !network.internal_protocol.has_sasl() {
        lines.push("sasl.mechanism.controller.protocol=PLAIN".to_owned());
        lines.push(format!(
            "{prefix}.plain.sasl.jaas.config={} required username=\"node\" password=\"PASSWORD\";",
            MODULES[0]
        ));
    }
    let mut stores = "";
    if asked.has_tls() {
        stores = "a key store, a trust store and ";
        let given_as = |setting| settings.on_listener(&listener.name, setting);
        let is_own = |setting| settings.on_listener(&network.controller_name, setting) != setting;
        // What the controller's listener has of its own stays. A store goes with its passwords.
        let store = |setting: &'static str| match setting.split('.').nth(1) {
            Some("key" | "keystore") => "keystore",
            Some("truststore") => "truststore",
            _ => setting,
        };
        let all = broker::PER_LISTENER.iter().copied().filter(|name| name.starts_with("ssl."));
        let own = Vec::from_iter(all.clone().filter(|&setting| is_own(setting)).map(store));
        for setting in all.filter(|&setting| !own.contains(&store(setting))) {
            if setting == IDENTIFICATION && settings.optional::<String>(given_as(setting)).is_none()
            {
                lines.push(format!("{prefix}.{setting}="));
            } else if given_as(setting) != setting {
                // The value may be a secret.
                lines.push(format!("{prefix}.{setting}=(as {})", given_as(setting)));
            }
        }
    }
    format!(
        "give every node, controllers included, {stores}these settings:\n    {}",
        lines.join("\n    ")
    )
}
