//! The users in Bitnami's variables.
//!
//! As in that image, they are in the JAAS line of PLAIN, and are stored once for SCRAM. In a line of
//! SCRAM they would come before the stored users, and so outlive a new password or a deletion.

use std::collections::BTreeMap;

use stave_protocol::Problem;
use stave_protocol::settings::jaas;

use super::Port;
use super::users::{Options, keep_only_nodes, mechanisms};
use super::variables::Variables;
use crate::config::broker::BrokerSettings;
use crate::config::jaas::{USER_PREFIX, passwords};
use crate::config::network::INTER_BROKER;
use crate::config::{Given, Protocol, node_login, protection, roles};
use crate::security::sasl::{Hash, Mechanism, Passwords, Secret};

/// A controller stretches these passwords at each start, which takes milliseconds for each.
const FIRST_USERS_MAX: usize = 1000;
const BROKERS_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";

/// A name and its password.
type User = (String, String);

/// What Bitnami's variables give one port. The image's old default password is never assumed.
pub(super) struct Bitnami {
    /// The user as which nodes log in to this port.
    node: Option<User>,
    clients: Vec<User>,
}

impl Bitnami {
    pub(super) fn of(
        settings: &BrokerSettings<'_>,
        port: &Port,
        variables: Variables<'_>,
    ) -> Result<Option<Self>, Problem> {
        let node = |role: &str, default: &str| -> Result<Option<User>, Problem> {
            let name = variables.get(&format!("KAFKA_{role}_USER"))?;
            let password = variables.get(&format!("KAFKA_{role}_PASSWORD"))?;
            Ok(password.map(|password| (name.unwrap_or_else(|| default.to_owned()), password)))
        };
        let (node, clients) = if port.is_controller {
            (node("CONTROLLER", "controller_user")?, Vec::new())
        } else if between_brokers(settings).eq_ignore_ascii_case(&port.name) {
            (node("INTER_BROKER", "user")?, clients(variables)?)
        } else {
            (None, clients(variables)?)
        };
        Ok((node.is_some() || !clients.is_empty()).then_some(Self { node, clients }))
    }

    pub(super) fn line(&self, mechanism: Mechanism) -> Result<String, Problem> {
        let mut options = Options::new();
        for (name, password) in self.clients.iter().chain(&self.node) {
            options.insert(format!("{USER_PREFIX}{name}"), password.clone());
        }
        if let Some((name, password)) = self.node.clone() {
            options.extend([("username".to_owned(), name), ("password".to_owned(), password)]);
        }
        let line = jaas::line(mechanism, options);
        let too_long = |_| {
            Problem::new("a name or a password in Bitnami's variables is too long", "shorten it")
        };
        passwords(&line).map_err(too_long)?;
        Ok(line)
    }
}

fn clients(variables: Variables<'_>) -> Result<Vec<User>, Problem> {
    let list = |name: &str, older: &str| -> Result<Vec<String>, Problem> {
        let text = variables.get(older)?.or(variables.get(name)?).unwrap_or_default();
        let items = text.split(|at: char| at == ',' || at == ';' || at.is_ascii_whitespace());
        Ok(items.filter(|item| !item.is_empty()).map(str::to_owned).collect())
    };
    let mut names = list("KAFKA_CLIENT_USERS", "KAFKA_BROKER_USER")?;
    let passwords = list("KAFKA_CLIENT_PASSWORDS", "KAFKA_BROKER_PASSWORD")?;
    if names.is_empty() && passwords.len() == 1 {
        // The default in the image for Kafka 4.0.
        names.push("user".to_owned());
    }
    if names.len() != passwords.len() {
        return Err(Problem::new(
            format!(
                "KAFKA_CLIENT_USERS has {} names, and KAFKA_CLIENT_PASSWORDS has {} passwords",
                names.len(),
                passwords.len()
            ),
            "give each user one password, with no comma, semicolon or space in it",
        ));
    }
    Ok(names.into_iter().zip(passwords).collect())
}

/// The listener through which Kafka's brokers would log in to each other.
fn between_brokers(settings: &BrokerSettings<'_>) -> String {
    settings.optional(INTER_BROKER).unwrap_or_else(|| "INTERNAL".to_owned())
}

/// The users that a new cluster is to store, for each hash of SCRAM that clients are offered.
pub(super) fn first_users(
    settings: &BrokerSettings<'_>,
    ports: &[Port],
    variables: Variables<'_>,
) -> Result<BTreeMap<Hash, Passwords>, Problem> {
    let of_brokers = (!roles::is_broker(settings)).then(|| brokers_ports(settings, ports));
    let ports = of_brokers.as_deref().unwrap_or(ports);
    let mut all = BTreeMap::<Hash, Passwords>::new();
    for port in ports.iter().filter(|port| port.protocol.has_sasl() && !port.is_controller) {
        let Some(bitnami) = Bitnami::of(settings, port, variables)? else { continue };
        // Only a name and a password that fit in a line are stored.
        bitnami.line(Mechanism::Plain)?;
        let offered = mechanisms(settings, port, true);
        for hash in Hash::ALL.into_iter().filter(|&hash| offered.contains(&Mechanism::Scram(hash)))
        {
            // Every listener accepts a stored user, so the brokers' user is stored only for the
            // mechanism with which Kafka's brokers would log in.
            let stores_node = match settings.given().get(BROKERS_MECHANISM) {
                Some(name) if !name.is_empty() => name.as_str() == Mechanism::Scram(hash).name(),
                _ => !offered.contains(&Mechanism::Plain),
            };
            let node = bitnami.node.iter().filter(|_| stores_node);
            for (name, password) in node.chain(&bitnami.clients) {
                all.entry(hash).or_default().insert(name.clone(), Secret(password.clone()));
            }
        }
    }
    if all.values().any(|users| users.len() > FIRST_USERS_MAX) {
        return Err(Problem::new(
            format!("Bitnami's variables have more than {FIRST_USERS_MAX} users for SCRAM"),
            "list fewer in KAFKA_CLIENT_USERS, and store the others with `stave user set`",
        ));
    }
    Ok(all)
}

/// The listeners on which brokers may have SASL, as far as a node that is only a controller knows.
fn brokers_ports(settings: &BrokerSettings<'_>, own: &[Port]) -> Vec<Port> {
    let known = protection::known_listeners(settings).into_iter().map(str::to_lowercase);
    let names = known.chain([between_brokers(settings).to_lowercase()]);
    let others = names.filter(|name| own.iter().all(|port| port.name != *name));
    let port = |name| Port { name, protocol: Protocol::SaslPlaintext, is_controller: false };
    others.map(port).collect()
}

/// Takes the clients in the variables out of the lines of the controller's listener, so that none
/// passes for a node. The lines that change are put in `added`.
pub(super) fn leave_out_clients(
    settings: &BrokerSettings<'_>,
    ports: &[Port],
    variables: Variables<'_>,
    added: &mut Given,
) -> Result<(), Problem> {
    let mut changed = Given::new();
    for port in ports.iter().filter(|port| port.is_controller && port.protocol.has_sasl()) {
        let clients = clients(variables)?;
        let lines = settings.given().iter().chain(added.iter());
        for (name, line) in lines.filter(|(name, _)| node_login::is_line(name, &port.name)) {
            // A line that is wrong is reported later.
            let Ok(all) = jaas::options(line).map(Options::from_iter) else { continue };
            let mut kept = all.clone();
            keep_only_nodes(&mut kept, settings, |user, password| {
                clients.iter().any(|client| client.0 == user && client.1 == password)
            });
            if kept != all {
                // Nodes read a line in the same way whichever login module it names.
                changed.insert(name.clone(), jaas::line(Mechanism::Plain, kept));
            }
        }
    }
    added.extend(changed);
    Ok(())
}
