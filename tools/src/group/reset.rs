//! `stave group reset`.

use std::time::UNIX_EPOCH;

use clap::{ArgGroup, value_parser};
use serde_json::json;
use stave_client::Error;
use stave_client::admin::{OffsetChange, OffsetSpec, Reset};
use stave_protocol::Offset;

use super::GroupName;
use crate::remote::Remote;
use crate::table::{optional, row, table};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("scope").required(true),
    group = ArgGroup::new("goal").required(true),
    after_help = "\
It shows the plan, and changes nothing without --execute. An offset outside a partition's log becomes
the nearer end of it.

Examples:
  stave group reset billing --topic orders --to-earliest
  stave group reset billing --topic orders:0,1 --shift-by -100 --execute
  stave group reset --group billing --all-topics --to-datetime 2026-03-01T09:00:00+01:00 --execute"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    group: GroupName,
    /// A topic, or some of its partitions; may be repeated
    #[arg(long, group = "scope", value_name = "TOPIC[:N,...]", value_parser = parse_scope)]
    topic: Vec<(String, Vec<i32>)>,
    /// Every partition where the group has committed
    #[arg(long, group = "scope")]
    all_topics: bool,
    /// To the oldest record
    #[arg(long, group = "goal")]
    to_earliest: bool,
    /// To the end
    #[arg(long, group = "goal")]
    to_latest: bool,
    /// To this offset
    #[arg(long, group = "goal", value_name = "OFFSET", value_parser = value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record from this time on, which is UTC unless it ends in an offset
    #[arg(long, group = "goal", value_name = "YYYY-MM-DDTHH:MM:SS", value_parser = parse_time_ms)]
    to_datetime: Option<i64>,
    /// Forwards by this many records, or backwards if it is negative
    #[arg(long, group = "goal", value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// Commit the new offsets
    #[arg(long)]
    execute: bool,
    /// Only show the plan, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

impl Arguments {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let (mut admin, name) = (remote.connect()?, self.group.get());
        let mut topics = Vec::new();
        for (topic, partitions) in &self.topic {
            let mut topic = admin.topic(topic)?;
            topic.narrow(partitions)?;
            topics.push(topic);
        }
        let plan = admin.plan_reset(name, (!self.all_topics).then_some(topics), self.goal())?;
        if self.execute {
            admin.execute_reset(name, &plan)?;
        }
        remote.show(&json!({ "name": name, "executed": self.execute, "partitions": plan }), || {
            let row = |one: &OffsetChange| {
                row![
                    one.topic,
                    one.partition,
                    optional(one.committed_offset),
                    one.new_offset,
                    one.new_lag
                ]
            };
            let headers = ["TOPIC", "PARTITION", "COMMITTED", "NEW OFFSET", "NEW LAG"];
            let ending = match self.execute {
                true => "The new offsets are committed.",
                false => "Nothing has changed: add --execute.",
            };
            format!("{}\n\n{ending}", table(&headers, plan.iter().map(row)))
        });
        Ok(())
    }

    fn goal(&self) -> Reset {
        match (self.to_offset, self.to_datetime, self.shift_by) {
            (Some(offset), ..) => Reset::ToOffset(Offset(offset)),
            (_, Some(time_ms), _) => Reset::To(OffsetSpec::Time(time_ms)),
            (.., Some(records)) => Reset::ShiftBy(records),
            _ if self.to_earliest => Reset::To(OffsetSpec::Start),
            _ => Reset::To(OffsetSpec::End),
        }
    }
}

fn parse_scope(text: &str) -> Result<(String, Vec<i32>), &'static str> {
    let Some((topic, partitions)) = text.split_once(':') else { return Ok((text.into(), vec![])) };
    let partitions = partitions.split(',').map(str::parse).collect::<Result<_, _>>();
    Ok((topic.into(), partitions.map_err(|_| "expected partitions such as orders:0,1")?))
}

/// The library reads only UTC, so the zone's offset is taken off first.
fn parse_time_ms(text: &str) -> Result<i64, &'static str> {
    let parse = || {
        let clock_at = text.find(['T', ' '])?;
        let (time, zone) = match text[clock_at..].find(['+', '-']) {
            Some(at) => text.split_at(clock_at + at),
            None => (text, "+00"),
        };
        let digits = zone[1..].replacen(':', "", 1);
        let (hours, minutes) = digits.split_at_checked(2)?;
        let minutes = if minutes.is_empty() { "00" } else { minutes };
        let part =
            |text: &str, most| text.parse::<u8>().ok().filter(|&n| text.len() == 2 && n <= most);
        let ahead_ms = (i64::from(part(hours, 23)?) * 60 + i64::from(part(minutes, 59)?)) * 60_000;
        let since = humantime::parse_rfc3339_weak(time).ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(since.as_millis() as i64 - if zone.starts_with('-') { -ahead_ms } else { ahead_ms })
    };
    parse().ok_or("expected a time such as 2026-03-01T09:00:00, or 2026-03-01T09:00:00.250+01:00")
}
