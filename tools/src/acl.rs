//! `stave acl`, with the flags of `kafka-acls.sh`.

use clap::ArgGroup;
use serde_json::json;
use stave_client::Error;
use stave_client::admin::{Acl, AclEntries, AclResources};
use stave_protocol::acl::{Operation, PatternFilter};

use crate::output::counted;
use crate::remote::Remote;
use crate::table::{row, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave acl add --allow-principal User:alice --producer --topic orders
  stave acl list --bootstrap-server broker-1:9093 --command-config admin.properties")]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List all the ACLs, or those of some resources or principals
    #[command(after_help = "Examples:
  stave acl list --principal User:alice
  stave acl list --topic orders --resource-pattern-type match")]
    List {
        #[command(flatten)]
        resources: Resources,
        /// Only this one's, such as User:alice; may be repeated
        #[arg(long)]
        principal: Vec<String>,
    },
    /// Allow or deny operations on resources
    #[command(group = some_resource(), group = some_of("whom", PRINCIPALS), after_help = "Examples:
  stave acl add --allow-principal User:bob --consumer --topic orders --group billing
  stave acl add --allow-principal User:ci --topic test- --resource-pattern-type prefixed
  stave acl add --deny-principal 'User:*' --deny-host 10.0.0.7 --operation Write --topic '*'")]
    Add {
        #[command(flatten)]
        resources: Resources,
        #[command(flatten)]
        entries: Entries,
    },
    /// Remove the ACLs that `add` makes of the same flags
    #[command(group = some_resource(), group = some_of("whom", PRINCIPALS).arg("force"), after_help = "Examples:
  stave acl remove --allow-principal User:alice --producer --topic orders
  stave acl remove --topic orders --force")]
    Remove {
        #[command(flatten)]
        resources: Resources,
        #[command(flatten)]
        entries: Entries,
        /// If no principal is given, remove everybody's
        #[arg(long)]
        force: bool,
    },
}

const PRINCIPALS: &[&str] = &["allow_principal", "deny_principal"];

fn some_of(name: &'static str, flags: &'static [&'static str]) -> ArgGroup {
    ArgGroup::new(name).args(flags).required(true).multiple(true)
}

fn some_resource() -> ArgGroup {
    some_of("what", &["topic", "group", "transactional_id", "cluster"])
}

#[derive(clap::Args)]
struct Resources {
    /// A topic, or '*' for all; this and the next two may be repeated
    #[arg(long)]
    topic: Vec<String>,
    /// A consumer group, or '*' for all
    #[arg(long)]
    group: Vec<String>,
    /// A transactional id, or '*' for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// literal or prefixed; to find ACLs also any, or match for all that cover a name [default: literal]
    #[arg(long, value_name = "TYPE")]
    resource_pattern_type: Option<PatternFilter>,
}

#[derive(clap::Args)]
struct Entries {
    /// Such as User:alice, or 'User:*' for everybody; this and the next four may be repeated
    #[arg(long, value_name = "PRINCIPAL")]
    allow_principal: Vec<String>,
    /// Allow only from this IP address [default: all]
    #[arg(long, value_name = "ADDRESS", requires = "allow_principal")]
    allow_host: Vec<String>,
    /// A denial outweighs every allowance
    #[arg(long, value_name = "PRINCIPAL", conflicts_with_all = ["producer", "consumer"])]
    deny_principal: Vec<String>,
    /// Deny only from this IP address [default: all]
    #[arg(long, value_name = "ADDRESS", requires = "deny_principal")]
    deny_host: Vec<String>,
    /// Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, ClusterAction or IdempotentWrite [default: All]
    #[arg(long, conflicts_with_all = ["producer", "consumer"])]
    operation: Vec<Operation>,
    /// Write, Describe and Create on the topics, and Write and Describe on any transactional ids
    #[arg(long, requires = "topic")]
    producer: bool,
    /// Read and Describe on the topics, and Read on the groups
    #[arg(long, requires_all = ["topic", "group"])]
    consumer: bool,
}

impl From<Resources> for AclResources {
    fn from(flags: Resources) -> Self {
        let mut resources = Self::default();
        (resources.topics, resources.groups) = (flags.topic, flags.group);
        (resources.transactional_ids, resources.cluster) = (flags.transactional_id, flags.cluster);
        resources.pattern_type = flags.resource_pattern_type;
        resources
    }
}

impl From<Entries> for AclEntries {
    fn from(flags: Entries) -> Self {
        let mut entries = Self::default();
        (entries.allow_principals, entries.allow_hosts) = (flags.allow_principal, flags.allow_host);
        (entries.deny_principals, entries.deny_hosts) = (flags.deny_principal, flags.deny_host);
        (entries.producer, entries.consumer) = (flags.producer, flags.consumer);
        entries.operations = flags.operation;
        entries
    }
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Error> {
    let mut admin = remote.connect()?;
    let (verb, acls) = match command {
        Command::List { resources, principal } => {
            (None, admin.acls(&resources.into(), &principal)?)
        }
        Command::Add { resources, entries } => {
            (Some("Added"), admin.add_acls(&resources.into(), &entries.into())?)
        }
        Command::Remove { resources, entries, .. } => {
            (Some("Removed"), admin.remove_acls(&resources.into(), &entries.into())?)
        }
    };
    remote.show(&json!({ "acls": acls }), || match verb {
        _ if acls.is_empty() => "No ACL matches.".into(),
        Some(verb) => format!("{verb} {}:\n{}", counted(acls.len(), "ACL"), listing(&acls)),
        None => listing(&acls),
    });
    Ok(())
}

fn listing(acls: &[Acl]) -> String {
    let rows = acls.iter().map(|acl| {
        let Acl { resource_type, name, pattern_type, principal, host, operation, .. } = acl;
        row![resource_type, name, pattern_type, principal, host, operation, acl.permission]
    });
    table(&["RESOURCE", "NAME", "PATTERN", "PRINCIPAL", "HOST", "OPERATION", "PERMISSION"], rows)
}
