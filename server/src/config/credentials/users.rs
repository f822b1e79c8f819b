//! A JAAS line for each mechanism that has none: from Bitnami's variables, or else from a JAAS file.

use std::collections::BTreeMap;

use stave_protocol::Problem;
use stave_protocol::settings::jaas::{self, File};

use super::Port;
use super::bitnami::Bitnami;
use super::variables::Variables;
use crate::config::broker::BrokerSettings;
use crate::config::jaas::{USER_PREFIX, passwords};
use crate::config::{Given, access};
use crate::security::sasl::Mechanism;

const MECHANISMS: &str = "sasl.enabled.mechanisms";
const BITNAMI_MECHANISMS: &str = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512";
const JAAS: &str = "sasl.jaas.config";
const MOUNTED_FILE: &str = "kafka_jaas.conf";
const SECTION: &str = "KafkaServer";

pub(super) type Options = BTreeMap<String, String>;

pub(super) fn settings(
    settings: &BrokerSettings<'_>,
    ports: &[Port],
    variables: Variables<'_>,
    warn: &mut dyn FnMut(String),
) -> Result<Given, Problem> {
    let (mut added, mut from_file) = (Given::new(), Vec::new());
    for port in ports.iter().filter(|port| port.protocol.has_sasl()) {
        let mut bitnami = Bitnami::of(settings, port, variables)?;
        // The image wants its variables even beside a mounted file, and then makes no line of them.
        if bitnami.is_some() && variables.mounted(MOUNTED_FILE)?.is_some() {
            warn(format!(
                "{MOUNTED_FILE} is mounted, so Bitnami's variables give the listener {} no JAAS line",
                port.name
            ));
            bitnami = None;
        }
        if variables.are_bitnamis() && !settings.is_given(MECHANISMS) {
            added.insert(MECHANISMS.to_owned(), BITNAMI_MECHANISMS.to_owned());
        }
        for mechanism in mechanisms(settings, port, variables.are_bitnamis()) {
            let owner = format!("{}.{}", port.name, mechanism.name().to_lowercase());
            let given = settings.on_listener(&owner, JAAS);
            let is_given = given != JAAS && settings.is_given(given);
            let name =
                if given == JAAS { format!("listener.name.{owner}.{JAAS}") } else { given.into() };
            match &bitnami {
                // These users are stored instead.
                Some(_) if mechanism != Mechanism::Plain && !port.is_controller => {}
                Some(_) if is_given => {
                    warn(format!("{name:?} is used in place of the line from Bitnami's variables"));
                }
                Some(bitnami) => _ = added.insert(name, bitnami.line(mechanism)?),
                None if is_given => {}
                None => from_file.push((name, port, mechanism)),
            }
        }
    }
    if from_file.is_empty() {
        return Ok(added);
    }
    let mounted = variables.mounted(MOUNTED_FILE)?;
    let Some(file) = File::read(variables.0, mounted.as_deref())? else { return Ok(added) };
    for port in ports.iter().filter(|port| from_file.iter().any(|one| one.1.name == port.name)) {
        check_section(&file, port, warn)?;
    }
    for (name, port, mechanism) in from_file {
        let mut options = options_in(&file, port, mechanism)?;
        if options.is_empty() {
            continue;
        }
        if port.is_controller {
            leave_out_clients(&mut options, &file, ports, settings);
        }
        added.insert(name, jaas::line(mechanism, options));
    }
    Ok(added)
}

/// Those that a port offers. A name that is unknown is refused later.
pub(super) fn mechanisms(
    settings: &BrokerSettings<'_>,
    port: &Port,
    is_bitnami: bool,
) -> Vec<Mechanism> {
    let between_nodes = settings.given().get("sasl.mechanism.controller.protocol");
    let setting = settings.on_listener(&port.name, MECHANISMS);
    let names = match between_nodes.filter(|_| port.is_controller) {
        Some(name) => vec![name.as_str()],
        None if is_bitnami && !settings.is_given(setting) => {
            BITNAMI_MECHANISMS.split(',').collect()
        }
        None => settings.list(setting),
    };
    Mechanism::ALL.into_iter().filter(|one| names.contains(&one.name())).collect()
}

/// A listener's own section replaces the common one. Its name is in lower case, as in Kafka.
fn section<'a>(file: &'a File, port: &Port) -> &'a [jaas::Entry] {
    let own = file.section(&format!("{}.{SECTION}", port.name));
    own.or(file.section(SECTION)).unwrap_or_default()
}

/// Reports what in the file was meant for this port and has no effect.
fn check_section(file: &File, port: &Port, warn: &mut dyn FnMut(String)) -> Result<(), Problem> {
    let (own, path) = (format!("{}.{SECTION}", port.name), file.path());
    for name in file.names().filter(|name| name.eq_ignore_ascii_case(&own) && *name != own) {
        warn(format!("ignoring the section {name} of {path:?}: Kafka reads only {own}"));
    }
    let entries = section(file, port);
    if entries.is_empty() {
        warn(format!("{path:?} has no section {SECTION} or {own}"));
    }
    let others = entries.iter().filter(|entry| !jaas::MODULES.contains(&entry.module.as_str()));
    for entry in others.clone() {
        let why = format!("the login module on line {} is not supported", entry.line);
        if others.clone().count() == entries.len() {
            return Err(file.refuse(why, format!("use {}", jaas::MODULES.join(" or "))));
        }
        warn(format!("ignoring an entry of {path:?}: {why}"));
    }
    Ok(())
}

/// The options of all the entries of the mechanism's login module. The first entry with a name wins.
fn options_in(file: &File, port: &Port, mechanism: Mechanism) -> Result<Options, Problem> {
    let entries = section(file, port).iter().filter(|one| one.module == jaas::module(mechanism));
    let mut all = Options::new();
    for entry in entries.rev() {
        let options = file.options(entry)?;
        passwords(&jaas::line(mechanism, options.clone())).map_err(|_| {
            let why = format!("a name or a password in the entry on line {}", entry.line);
            file.refuse(format!("{why} is empty or too long"), "correct that user, or remove it")
        })?;
        all.extend(options);
    }
    Ok(all)
}

/// Takes the users that the file also gives to clients out of the controller's listener, apart from
/// the node's own user and super users. The common section is for clients even on a node that is
/// only a controller, since brokers may read the same file.
fn leave_out_clients(
    options: &mut Options,
    file: &File,
    ports: &[Port],
    settings: &BrokerSettings<'_>,
) {
    let is_controller = |owner| ports.iter().any(|port| port.is_controller && port.name == owner);
    let for_clients = file.names().filter(|name| match name.rsplit_once('.') {
        Some((owner, section)) => section == SECTION && !is_controller(owner),
        None => *name == SECTION,
    });
    let entries = for_clients.filter_map(|name| file.section(name)).flatten();
    // A property that only the brokers have leaves the password unknown, so there the name decides.
    let entries = Vec::from_iter(entries.map(|entry| (entry, file.options(entry).ok())));
    keep_only_nodes(options, settings, |user, password| {
        let option = format!("{USER_PREFIX}{user}");
        entries.iter().any(|(entry, expanded)| match expanded {
            Some(expanded) => expanded.get(&option).is_some_and(|listed| listed == password),
            None => entry.options.contains_key(&option),
        })
    });
}

/// Removes each user for whose name and password `is_client` holds, apart from the line's own user
/// and super users.
pub(super) fn keep_only_nodes(
    options: &mut Options,
    settings: &BrokerSettings<'_>,
    is_client: impl Fn(&str, &str) -> bool,
) {
    let own = options.get("username").cloned();
    options.retain(|option, password| {
        let Some(user) = option.strip_prefix(USER_PREFIX) else { return true };
        !is_client(user, password)
            || own.as_deref() == Some(user)
            || access::is_super_user(settings, user)
    });
}
