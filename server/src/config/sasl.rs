//! The settings of the listeners that use SASL.
//!
//! One mechanism's settings have the prefix `listener.name.NAME.MECHANISM.`, so they are found as
//! those of a listener called `NAME.MECHANISM`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stave_protocol::Problem;

use super::broker::{self, BrokerSettings};
use super::{Config, Given, Listener, NEVER, jaas, protection};
use crate::security::sasl::{Mechanism, Offer, Passwords, Policy};

const MECHANISMS: &str = "sasl.enabled.mechanisms";
const JAAS: &str = "sasl.jaas.config";
const REAUTHENTICATION: &str = "connections.max.reauth.ms";

/// With any prefix, these settings name Java classes that authenticate clients.
const PLUG_INS: [&str; 4] = [
    "sasl.server.callback.handler.class",
    "sasl.client.callback.handler.class",
    "sasl.login.callback.handler.class",
    "sasl.login.class",
];
/// The classes that Kafka uses when none is named.
const BUILT_IN: [&str; 4] = [
    "",
    "org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler",
    "org.apache.kafka.common.security.scram.internals.ScramServerCallbackHandler",
    "org.apache.kafka.common.security.authenticator.DefaultLogin",
];

/// The policy of each SASL listener, by the listener's name.
pub(super) fn policies(
    settings: &BrokerSettings<'_>,
    listeners: &[Listener],
) -> Result<BTreeMap<String, Arc<Policy>>, Problem> {
    refuse_plug_ins(settings.given())?;
    let with_sasl = listeners.iter().filter(|listener| listener.protocol.has_sasl());
    if with_sasl.clone().next().is_some() {
        refuse_stray_settings(settings)?;
    }
    with_sasl.map(|one| Ok((one.name.clone(), policy(settings, &one.name)?.into()))).collect()
}

pub(super) fn warnings(given: &Given, config: &Config) -> Vec<String> {
    let is_used = |name: &str| {
        config.sasl.iter().any(|(listener, policy)| {
            let line_of = |offer: &Offer| jaas_name(listener, offer.mechanism);
            policy.offers.iter().any(|offer| line_of(offer).eq_ignore_ascii_case(name))
        })
    };
    let unused = given.keys().filter(|name| name.ends_with(JAAS) && !is_used(name));
    let unused = unused.filter(|name| !config.protection.reads_for_nodes(name));
    let warning = |name| {
        format!(
            "ignoring {name:?}: it is not listener.name.NAME.MECHANISM.{JAAS} for a listener with SASL and one of its mechanisms; in a variable, write a _ as __ and a - as ___"
        )
    };
    unused.map(warning).collect()
}

fn jaas_name(listener: &str, mechanism: Mechanism) -> String {
    format!("listener.name.{listener}.{}.{JAAS}", mechanism.name())
}

fn refuse_plug_ins(given: &Given) -> Result<(), Problem> {
    let is_custom = |(name, class): &(&String, &String)| {
        PLUG_INS.iter().any(|plug_in| name.ends_with(plug_in))
            && !BUILT_IN.contains(&class.as_str())
    };
    given.iter().find(is_custom).map_or(Ok(()), |(name, _)| {
        Err(Problem::new(
            format!("{name:?} asks for a Java class to handle logins, which is not supported"),
            format!("remove it, and make users with `stave user set` or in the listener's {JAAS}"),
        ))
    })
}

/// Refuses a setting whose prefix names no listener. Ignoring it would leave the intended listener
/// with more mechanisms, longer sessions or higher limits.
fn refuse_stray_settings(settings: &BrokerSettings<'_>) -> Result<(), Problem> {
    let known = protection::known_listeners(settings);
    let is_listener = |owner: &str| known.iter().any(|one| one.eq_ignore_ascii_case(owner));
    let is_mechanism = |owner: &str| {
        owner.rsplit_once('.').is_some_and(|(listener, mechanism)| {
            let is_named = |one: &Mechanism| one.name().eq_ignore_ascii_case(mechanism);
            is_listener(listener) && Mechanism::ALL.iter().any(is_named)
        })
    };
    let is_stray = |name: &&String| match broker::split_listener(name) {
        Some((owner, REAUTHENTICATION)) => !is_listener(owner) && !is_mechanism(owner),
        Some((owner, setting)) => {
            setting != JAAS
                && !setting.starts_with("ssl.")
                && !is_listener(owner)
                && !protection::is_redundant(settings, name)
        }
        None => false,
    };
    settings.given().keys().find(is_stray).map_or(Ok(()), |name| {
        Err(Problem::new(
            format!("{name:?} is for no known listener or mechanism"),
            "correct the name; in a variable, write a _ as __ and a - as ___",
        ))
    })
}

fn policy(settings: &BrokerSettings<'_>, listener: &str) -> Result<Policy, Problem> {
    let offer = |mechanism| offer(settings, listener, mechanism);
    let value = |setting| settings.value::<u32>(settings.on_listener(listener, setting));
    Ok(Policy {
        offers: mechanisms(settings, listener)?.into_iter().map(offer).collect::<Result<_, _>>()?,
        request_max_bytes: value("sasl.server.max.receive.size") as usize,
        failure_delay: Duration::from_millis(
            value("connection.failed.authentication.delay.ms").into(),
        ),
    })
}

fn mechanisms(settings: &BrokerSettings<'_>, listener: &str) -> Result<Vec<Mechanism>, Problem> {
    let setting = settings.on_listener(listener, MECHANISMS);
    let refuse = |why: String| {
        let known = Mechanism::ALL.map(Mechanism::name).join(", ");
        Problem::new(
            format!("the listener {listener} uses SASL, but {setting} {why}"),
            format!("set {setting} to one or more of {known}"),
        )
    };
    let mut found = Vec::new();
    for name in settings.list(setting) {
        let known = Mechanism::ALL.into_iter().find(|one| one.name() == name);
        let mechanism =
            known.ok_or_else(|| refuse(format!("has {name:?}, which is not supported")))?;
        found.extend((!found.contains(&mechanism)).then_some(mechanism));
    }
    if found.is_empty() {
        return Err(refuse("names none, and Kafka's default, GSSAPI, is not supported".into()));
    }
    Ok(found)
}

fn offer(
    settings: &BrokerSettings<'_>,
    listener: &str,
    mechanism: Mechanism,
) -> Result<Offer, Problem> {
    let own = |setting| {
        let name = settings.on_listener(&format!("{listener}.{}", mechanism.name()), setting);
        (name != setting).then_some(name)
    };
    let lifetime =
        own(REAUTHENTICATION).unwrap_or_else(|| settings.on_listener(listener, REAUTHENTICATION));
    let lifetime = Duration::from_millis(settings.value(lifetime)).min(NEVER);
    let passwords = match own(JAAS).filter(|name| settings.is_given(name)) {
        None => Passwords::new(),
        Some(name) => jaas::passwords(&settings.given()[name]).map_err(|why| {
            let fix = "write it like org.apache.kafka.common.security.plain.PlainLoginModule required user_admin=\"PASSWORD\";";
            settings.refuse(name, why, fix)
        })?,
    };
    Ok(Offer { mechanism, passwords, lifetime: (!lifetime.is_zero()).then_some(lifetime) })
}
