//! The settings of SASL on the controller's listener, which is the internal port.
//!
//! Whoever logs in there can read and change everything. The passwords come only from the listener's
//! JAAS lines, because the stored users are in the metadata, which a node cannot reach without them.
//!
//! One list of users often serves every listener. So besides this node's own user, a listed user is a
//! node only if it is a super user or, with no authorizer, if no listener for clients has it too.

use std::time::Duration;

use stave_protocol::Problem;
use stave_protocol::settings::jaas::options;

use super::broker::BrokerSettings;
use super::{access, jaas};
use crate::security::sasl::{Mechanism, NAME_MAX_BYTES, NodeLogin, Passwords, Secret};

const MECHANISM: &str = "sasl.mechanism.controller.protocol";
const JAAS: &str = "sasl.jaas.config";
const WRITE_IT_LIKE: &str = "write it like org.apache.kafka.common.security.plain.PlainLoginModule \
                             required username=\"node\" password=\"PASSWORD\"; on every node";

pub(super) fn load(settings: &BrokerSettings<'_>, listener: &str) -> Result<NodeLogin, Problem> {
    let (user, nodes) = users(settings, listener)?;
    let delay = settings.on_listener(listener, "connection.failed.authentication.delay.ms");
    NodeLogin::new(user, &nodes, Duration::from_millis(settings.value(delay))).ok_or_else(|| {
        Problem::new("the system gives no random numbers", "allow the getrandom system call")
    })
}

/// This node's own user, and the passwords of all the users that are nodes.
pub(super) fn users(
    settings: &BrokerSettings<'_>,
    listener: &str,
) -> Result<(String, Passwords), Problem> {
    let named = |name: &str| Mechanism::ALL.into_iter().find(|one| one.name() == name);
    let mechanism = settings.optional::<String>(MECHANISM).and_then(|name| named(&name));
    let mechanism = mechanism.ok_or_else(|| {
        settings.refuse(
            MECHANISM,
            format!(
                "the listener {listener} uses SASL, so nodes need a mechanism that is supported"
            ),
            format!("set it to one of {}", Mechanism::ALL.map(Mechanism::name).join(", ")),
        )
    })?;
    let line_of = |mechanism: Mechanism| {
        let name = settings.on_listener(&format!("{listener}.{}", mechanism.name()), JAAS);
        (name != JAAS && settings.is_given(name)).then_some(name)
    };
    let own_line = line_of(mechanism).ok_or_else(|| {
        let name = format!("listener.name.{listener}.{}.{JAAS}", mechanism.name()).to_lowercase();
        let cause = format!("the listener {listener} uses SASL, but {name} is not set");
        Problem::new(cause, WRITE_IT_LIKE)
    })?;

    let mut nodes = Passwords::new();
    let enabled = settings.list(settings.on_listener(listener, "sasl.enabled.mechanisms"));
    for line in enabled.into_iter().filter_map(named).filter_map(line_of).chain([own_line]) {
        let passwords = jaas::passwords(&settings.given()[line]);
        nodes.extend(passwords.map_err(|why| settings.refuse(line, why, WRITE_IT_LIKE))?);
    }
    let refuse = |why: &str| settings.refuse(own_line, why, WRITE_IT_LIKE);
    let options = options(&settings.given()[own_line]).map_err(|why| refuse(&why))?;
    let option = |wanted: &str| {
        let (_, value) = options.iter().rfind(|(name, _)| name == wanted)?;
        Some(value.clone()).filter(|value| !value.is_empty())
    };
    let user = option("username").filter(|name| name.len() <= NAME_MAX_BYTES);
    let (user, password) = user.zip(option("password").map(Secret)).ok_or_else(|| {
        refuse("it needs the username and the password with which this node logs in to others")
    })?;
    let entry = options.iter().rfind(|(name, _)| name.strip_prefix("user_") == Some(&user));
    if entry.is_some_and(|(_, listed)| *listed != password.0) {
        return Err(refuse("its password differs from the one in its username's user_ entry"));
    }
    let (has_authorizer, clients) =
        (access::authorizer(settings)?.is_some(), clients(settings, listener));
    nodes.retain(|name, password| {
        let is_client = clients.iter().any(|line| line.get(name) == Some(password));
        access::is_super_user(settings, name) || !(has_authorizer || is_client)
    });
    nodes.insert(user.clone(), password);
    Ok((user, nodes))
}

/// The users of each JAAS line that is for clients, even if only other nodes have its listener.
fn clients(settings: &BrokerSettings<'_>, listener: &str) -> Vec<Passwords> {
    let controllers = settings.list("controller.listener.names");
    let is_for_clients = |name: &str| {
        name.starts_with("listener.name.")
            && name.ends_with(JAAS)
            && !controllers.iter().chain([&listener]).any(|one| is_line(name, one))
    };
    let lines = settings.given().iter().filter(|(name, _)| is_for_clients(name));
    lines.filter_map(|(_, line)| jaas::passwords(line).ok()).collect()
}

/// Whether `name` is one of the JAAS lines that [`users`] may read.
pub(super) fn is_line(name: &str, listener: &str) -> bool {
    Mechanism::ALL.iter().any(|mechanism| {
        name.eq_ignore_ascii_case(&format!("listener.name.{listener}.{}.{JAAS}", mechanism.name()))
    })
}
