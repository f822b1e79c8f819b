//! Several runs in one table.

use super::{count, counted, milliseconds, percent, rate};
use crate::report::block::{Block, row};
use crate::report::{Capacity, Group, Report, Run, Spread};
use crate::workload::Rate;

pub(in crate::report) fn table(report: &Report) -> Vec<Block> {
    let headers = ["acks", "partitions", "rate", "runs", "p50, ms", "p99, ms", "records/s"];
    let mut rows =
        vec![[headers.map(String::from).into(), row!["failed", "lost", "repeated"]].concat()];
    for group in &report.groups {
        rows.push(row![
            group.acks,
            group.partitions,
            rate(group.rate),
            group.runs.len(),
            with_spread(group.p50_us, group.runs.len(), milliseconds),
            with_spread(group.p99_us, group.runs.len(), milliseconds),
            with_spread(group.records_per_s, group.runs.len(), count),
            total(report, group, |run| run.failed),
            total(report, group, |run| run.findings.lost),
            total(report, group, |run| run.findings.duplicated),
        ]);
    }
    [Block::Table(rows)].into_iter().chain(spread_note(&report.groups)).collect()
}

pub(in crate::report) fn total(report: &Report, group: &Group, figure: fn(&Run) -> u64) -> String {
    count(group.runs.iter().map(|&index| figure(&report.runs[index]) as f64).sum())
}

pub(in crate::report) fn with_spread(
    spread: Spread,
    runs: usize,
    show: fn(f64) -> String,
) -> String {
    let Spread { median, least, greatest } = spread;
    match runs {
        1 => show(median),
        _ => format!(
            "{} ±{}",
            show(median),
            percent((greatest - median).max(median - least), median)
        ),
    }
}

pub(in crate::report) fn spread_note<'a>(
    groups: impl IntoIterator<Item = &'a Group>,
) -> Option<Block> {
    let note = "A figure with ± is the median of the repeats, and ± reaches the one farthest off. Counts are sums.";
    groups.into_iter().any(|group| group.runs.len() > 1).then(|| Block::Note(note.to_owned()))
}

/// Of a search's many rates, the terminal details only the two on either side of the limit.
pub(super) fn is_detailed(report: &Report, group: &Group) -> bool {
    let Rate::PerSecond(rate) = group.rate else { return true };
    let borders = |found: &Capacity| {
        (found.acks, found.partitions) == (group.acks, group.partitions)
            && [found.rate, found.failed_rate].contains(&Some(rate.get()))
    };
    report.capacity.is_empty() || report.capacity.iter().any(borders)
}

/// The repeat with the middle p99, which stands for the others.
pub(in crate::report) fn middle_run<'a>(report: &'a Report, group: &Group) -> &'a Run {
    let mut runs = Vec::from_iter(group.runs.iter().map(|&index| &report.runs[index]));
    runs.sort_by_key(|run| run.ack_latency_us.p99);
    runs[runs.len() / 2]
}

pub(in crate::report) fn capacity(report: &Report) -> Option<Block> {
    let fact = |found: &Capacity| {
        let [held, failed] =
            [found.rate, found.failed_rate].map(|rate| rate.map(|n| count(n as f64)));
        let held = held.map_or("no rate".to_owned(), |rate| format!("{rate} records/s"));
        let beyond = match (failed, found.generator_limited) {
            (None, _) => "no rate that was tried failed".to_owned(),
            (Some(rate), false) => format!("{rate} did not"),
            (Some(rate), true) => format!("at {rate} the generator was the limit"),
        };
        let (acks, partitions) = (found.acks, counted(found.partitions, "partition"));
        let limit = milliseconds(found.p99_limit_us as f64);
        (
            "capacity",
            format!("acks={acks}, {partitions}: {held} held a p99 of {limit} ms; {beyond}"),
        )
    };
    (!report.capacity.is_empty()).then(|| Block::Facts(report.capacity.iter().map(fact).collect()))
}
