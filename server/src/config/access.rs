//! The settings of access control.

use stave_protocol::Problem;

use super::Given;
use super::broker::BrokerSettings;
use crate::security::acl::Authorizer;

const CLASS: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";
const ALLOW_EVERYONE: &str = "allow.everyone.if.no.acl.found";

const STANDARD_CLASS: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// The ZooKeeper-era name of the authorizer, which has the same rules.
const OLDER_CLASS: &str = "kafka.security.authorizer.AclAuthorizer";

pub(super) fn authorizer(settings: &BrokerSettings<'_>) -> Result<Option<Authorizer>, Problem> {
    let Some(class) = settings.optional::<String>(CLASS) else { return Ok(None) };
    if ![STANDARD_CLASS, OLDER_CLASS].contains(&class.as_str()) {
        let why = "Kafka's own ACLs are the only access control that is supported";
        let fix = format!("set it to {STANDARD_CLASS}, or remove it if anybody may do anything");
        return Err(settings.refuse(CLASS, why, fix));
    }
    let users = super_users(settings);
    // An empty name, as an unset variable leaves it, would match any certificate without a subject.
    let is_one_name =
        |name: &str| !name.is_empty() && !name.contains("User:") && !name.contains(" #");
    if !users.clone().all(|user| user.strip_prefix("User:").is_some_and(is_one_name)) {
        let why = "it is not a list of principals with semicolons between them";
        return Err(settings.refuse(SUPER_USERS, why, "write it as User:alice;User:bob"));
    }
    let super_users = users.map(str::to_owned).collect();
    Ok(Some(Authorizer { super_users, is_open: settings.flag(ALLOW_EVERYONE) }))
}

/// Whether `super.users` has this SASL user, with or without an authorizer.
pub(super) fn is_super_user(settings: &BrokerSettings<'_>, name: &str) -> bool {
    super_users(settings).any(|user| user.strip_prefix("User:") == Some(name))
}

/// The separator is a semicolon, because a certificate's subject has commas in it.
fn super_users<'a>(settings: &'a BrokerSettings<'_>) -> impl Iterator<Item = &'a str> + Clone {
    let users = settings.given().get(SUPER_USERS).map_or("", String::as_str);
    users.split(';').map(str::trim).filter(|user| !user.is_empty())
}

/// Warns of settings that suggest access control when no authorizer is set.
pub(super) fn warning(given: &Given) -> Option<String> {
    let is_given = |name: &&str| given.get(*name).is_some_and(|value| !value.is_empty());
    let idle = [SUPER_USERS, ALLOW_EVERYONE].into_iter().find(is_given);
    idle.filter(|_| !is_given(&CLASS))
        .map(|name| format!("{name} is set, but without {CLASS} every client may do anything"))
}
