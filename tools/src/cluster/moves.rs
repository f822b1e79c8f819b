//! The commands that move replicas: `stave cluster rebalance`, `drain` and `moves`, and
//! `stave topic replicate`.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use stave_client::Error;
use stave_client::admin::{Goal, Move};

use crate::output::{self, counted};
use crate::remote::Remote;
use crate::table::{list, row, table};

/// Between two lines of progress, where there is no terminal for a bar.
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const UNITS: [(&str, u64); 7] = [
    ("B", 1),
    ("kB", 1000),
    ("MB", 1000_u64.pow(2)),
    ("GB", 1000_u64.pow(3)),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
];

#[derive(clap::Args)]
pub(crate) struct Moving {
    /// The most that a broker sends for the moves each second, or receives, such as 50MB
    #[arg(long, value_name = "BYTES", value_parser = parse_rate)]
    throttle: Option<NonZeroU64>,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave cluster moves
  stave cluster moves --throttle 200MB
  stave cluster moves --cancel")]
pub(super) struct Arguments {
    /// Send every moving partition back to the brokers that it had
    #[arg(long)]
    cancel: bool,
    /// Follow the moves to their end, and then lift the throttle. The other flags imply this
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    moving: Moving,
}

impl Arguments {
    pub(super) fn run(&self, remote: &Remote) -> Result<(), Error> {
        if self.cancel || self.wait || self.moving.throttle.is_some() {
            return self.moving.run(&if self.cancel { Goal::Cancel } else { Goal::Finish }, remote);
        }
        let moves = remote.connect()?.plan(&Goal::Finish)?;
        remote.show(&json!({ "moves": moves, "executed": false }), || match moves.is_empty() {
            true => "Nothing is moving.".into(),
            false => format!("{}\n\n{}", listing(&moves), what_is_left(&moves)),
        });
        Ok(())
    }
}

impl Moving {
    pub(crate) fn run(&self, goal: &Goal, remote: &Remote) -> Result<(), Error> {
        let mut admin = remote.connect()?;
        let plan = admin.plan(goal)?;
        let result = json!({ "moves": plan, "executed": !self.dry_run });
        if self.dry_run {
            remote.show(&result, || match plan.is_empty() {
                true => "Nothing has to move.".into(),
                false => format!(
                    "{}\n\n{}\nNothing has changed: leave out --dry-run.",
                    listing(&plan),
                    what_is_left(&plan)
                ),
            });
            return Ok(());
        }
        if !plan.is_empty() {
            output::note(format_args!(
                "{}\nAfter Ctrl-C the moves go on. Run this again to see them end and lift the throttle.",
                what_is_left(&plan)
            ));
        }
        let mut progress = Progress::new(&plan);
        admin.carry_out(goal, &plan, self.throttle, |left| progress.show(left))?;
        drop(progress);
        remote.show(&result, || conclusion(goal, plan.len()));
        Ok(())
    }
}

fn conclusion(goal: &Goal, moves: usize) -> String {
    let done = match (goal, moves) {
        (_, 0) => "Nothing had to move.".to_owned(),
        (Goal::Cancel, _) => format!("Cancelled {}.", counted(moves, "move")),
        _ => format!("Moved {}.", counted(moves, "partition")),
    };
    match goal {
        Goal::Drain(broker) => format!(
            "{done} Broker {broker} holds nothing. Stop it, or new topics will be placed on it, and \
             then run `stave cluster unregister --id {broker}`."
        ),
        _ => done,
    }
}

fn listing(moves: &[Move]) -> String {
    let row = |one: &Move| {
        let (copied, bytes) = (DecimalBytes(one.copied_bytes), DecimalBytes(one.bytes));
        row![one.topic, one.partition, list(&one.from), list(&one.to), copied, bytes]
    };
    table(&["TOPIC", "PARTITION", "FROM", "TO", "COPIED", "OF"], moves.iter().map(row))
}

fn bytes_left(moves: &[Move]) -> u64 {
    moves.iter().map(|one| one.bytes.saturating_sub(one.copied_bytes)).fold(0, u64::saturating_add)
}

fn what_is_left(moves: &[Move]) -> String {
    let (partitions, bytes) = (counted(moves.len(), "partition"), DecimalBytes(bytes_left(moves)));
    let down = BTreeSet::from_iter(moves.iter().flat_map(|one| &one.down));
    let waits = format!(" Brokers that are down, and may hold that up: {}.", list(&down));
    format!("{partitions} to move, {bytes} to copy.{}", if down.is_empty() { "" } else { &waits })
}

/// A bar on a terminal, and otherwise a line now and then.
struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    fn new(plan: &[Move]) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}");
        let bar = ProgressBar::new(bytes_left(plan))
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, last_line: Instant::now() }
    }

    fn show(&mut self, left: &[Move]) {
        self.bar.set_position(self.bar.length().unwrap_or(0).saturating_sub(bytes_left(left)));
        self.bar.set_message(what_is_left(left));
        if self.bar.is_hidden() && !left.is_empty() && self.last_line.elapsed() >= LINE_INTERVAL {
            output::note(what_is_left(left));
            self.last_line = Instant::now();
        }
    }
}

fn parse_rate(text: &str) -> Result<NonZeroU64, &'static str> {
    let text = text.strip_suffix("/s").unwrap_or(text);
    let (count, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = if unit.is_empty() { "B" } else { unit.trim_start() };
    let scale = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
    let bytes = scale.and_then(|(_, scale)| count.parse::<u64>().ok()?.checked_mul(*scale));
    let bytes = bytes.filter(|&bytes| i64::try_from(bytes).is_ok()).and_then(NonZeroU64::new);
    bytes.ok_or("expected a whole number of bytes a second, above 0, such as 50MB or 512KiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_positive_whole_number_with_any_unit_or_none() {
        for (text, bytes) in [("7", 7), ("50MB", 50_000_000), ("2 kib/s", 2048), ("1GiB", 1 << 30)]
        {
            assert_eq!(parse_rate(text).map(NonZeroU64::get), Ok(bytes));
        }
        for text in ["", "0", "-1", "MB", "1.5MB", "5é", "10000000000GB", "99999999999999999999"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
