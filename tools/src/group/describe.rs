//! `stave group list` and `describe`.

use serde_json::json;
use stave_client::Error;
use stave_client::admin::{Admin, GroupDetail, GroupMember, Groups, Lag};

use crate::output::{self, counted};
use crate::remote::Remote;
use crate::table::{list, optional, printable, row, table};

pub(super) fn list_all(remote: &Remote) -> Result<(), Error> {
    let all = groups(&remote.connect()?);
    let rows = all.groups.iter().map(|group| row![group.name, group.protocol, group.state]);
    remote.show(&all, || table(&["GROUP", "PROTOCOL", "STATE"], rows));
    Ok(())
}

fn groups(admin: &Admin) -> Groups {
    let all = admin.groups();
    for broker in &all.silent_brokers {
        output::note(format_args!(
            "warning: groups may be missing, since broker {broker} gave no full answer"
        ));
    }
    all
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave group describe billing
  stave group describe --group billing --json | jq '[.groups[].partitions[].lag] | add'")]
pub(super) struct Arguments {
    /// The groups [default: all]
    #[arg(value_name = "GROUP")]
    groups: Vec<String>,
    /// A group, as Kafka's tools take it; may be repeated
    #[arg(long)]
    group: Vec<String>,
}

impl Arguments {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let (mut admin, named) = (remote.connect()?, [self.groups, self.group].concat());
        let details = match named.is_empty() {
            true => {
                let all = groups(&admin).groups.into_iter().map(|group| group.name);
                admin.describe_groups(&Vec::from_iter(all))?
            }
            false => admin.describe_groups(&named)?,
        };
        if let Some((name, _)) = named.iter().zip(&details).find(|(_, detail)| detail.is_none()) {
            let cause = format!("there is no group {name:?}");
            return Err(Error::with_fix(cause, "see the groups with `stave group list`"));
        }
        let details = Vec::from_iter(details.into_iter().flatten());
        remote.show(&json!({ "groups": details }), || match details.is_empty() {
            true => "There are no groups.".into(),
            false => Vec::from_iter(details.iter().map(group)).join("\n\n"),
        });
        Ok(())
    }
}

fn group(detail: &GroupDetail) -> String {
    let GroupDetail { group, members, partitions, .. } = detail;
    let lag = partitions.iter().filter_map(|one| one.lag).fold(0, i64::saturating_add);
    let bound = if partitions.iter().all(|one| one.lag.is_some()) { "" } else { "at least " };
    let mut parts = vec![printable(&format!(
        "Group {}: {}, {} protocol, {}, a lag of {bound}{lag}",
        group.name,
        group.state,
        group.protocol,
        counted(members.len(), "member")
    ))];
    if !partitions.is_empty() {
        let headers = ["TOPIC", "PARTITION", "COMMITTED", "HW", "LAG", "MEMBER"];
        parts.push(table(&headers, partitions.iter().map(partition)));
    }
    if !members.is_empty() {
        let headers = ["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"];
        parts.push(format!("\n{}", table(&headers, members.iter().map(member))));
    }
    parts.join("\n")
}

fn partition(lag: &Lag) -> Vec<String> {
    row![
        lag.topic,
        lag.partition,
        optional(lag.committed_offset),
        lag.high_watermark.map_or("?".into(), |offset| offset.to_string()),
        optional(lag.lag),
        optional(lag.member_id.as_ref()),
    ]
}

fn member(member: &GroupMember) -> Vec<String> {
    let shares = member.assignment.iter().map(|(topic, own)| format!("{topic}:{}", list(own)));
    let shares = Some(Vec::from_iter(shares).join(" ")).filter(|text| !text.is_empty());
    row![
        member.id,
        optional(member.instance_id.as_ref()),
        member.client_id,
        member.host,
        optional(shares)
    ]
}
