//! Several runs in one table.

use super::{count, milliseconds, on_or_off, or_dash, percent, rate, replicas, variant_name};
use crate::report::block::{Block, row};
use crate::report::variant::Varied;
use crate::report::{Capacity, Group, Report, Run, Spread, Variant};
use crate::workload::Rate;

pub(in crate::report) fn table(report: &Report) -> Vec<Block> {
    let headers = row!["runs", "p50, ms", "p99, ms", "records/s", "failed", "lost", "repeated"];
    let results = by_group(report, headers, |group| {
        row![
            group.runs.len(),
            with_spread(group.p50_us, group.runs.len(), milliseconds),
            with_spread(group.p99_us, group.runs.len(), milliseconds),
            with_spread(group.records_per_s, group.runs.len(), count),
            total(report, group, |run| run.failed),
            total(report, group, |run| run.findings.lost),
            total(report, group, |run| run.findings.duplicated),
        ]
    });
    let quorums = Varied::within([report]).commit_quorum.then(|| quorums(report));
    [results].into_iter().chain(spread_note(&report.groups)).chain(quorums).collect()
}

/// What each commit quorum waited for and left behind, in the run with the middle p99.
fn quorums(report: &Report) -> Block {
    let headers = row!["floor, ms", "waited for", "slowest", "lag, ms", "max lag"];
    by_group(report, headers, |group| {
        let run = middle_run(report, group);
        let lag = run.slowest_replica;
        row![
            or_dash(run.floor_us(report.floor.as_ref()).map(milliseconds)),
            or_dash(run.stages.as_ref().map(|all| replicas::most_often_last(&all.typical, 1))),
            or_dash(
                lag.filter(|lag| lag.max_records > 0).map(|lag| format!("broker {}", lag.broker))
            ),
            or_dash(lag.map(|lag| milliseconds(lag.mean_us))),
            or_dash(lag.map(|lag| milliseconds(lag.max_us))),
        ]
    })
}

/// A row for each group: the settings that tell it from the others, and then its `cells`.
fn by_group(report: &Report, headers: Vec<String>, cells: impl Fn(&Group) -> Vec<String>) -> Block {
    let varied = Varied::within([report]);
    let line = |settings: Vec<String>, rest: Vec<String>| {
        let is_shown = [true, varied.commit_quorum, varied.idempotence, true, true];
        let shown = settings.into_iter().zip(is_shown).filter(|&(_, is_shown)| is_shown);
        shown.map(|(cell, _)| cell).chain(rest).collect()
    };
    let mut rows = vec![line(row!["acks", "quorum", "idempotence", "partitions", "rate"], headers)];
    for group in &report.groups {
        let Variant { acks, commit_quorum, idempotence, partitions } = group.variant;
        let quorum = commit_quorum.unwrap_or_default();
        let settings = row![acks, quorum, on_or_off(idempotence), partitions, rate(group.rate)];
        rows.push(line(settings, cells(group)));
    }
    Block::Table(rows)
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
        found.variant == group.variant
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
    let varied = Varied::within([report]);
    let fact = |found: &Capacity| {
        let [held, failed] =
            [found.rate, found.failed_rate].map(|rate| rate.map(|n| count(n as f64)));
        let held = held.map_or("no rate".to_owned(), |rate| format!("{rate} records/s"));
        let beyond = match (failed, found.generator_limited) {
            (None, _) => "no rate that was tried failed".to_owned(),
            (Some(rate), false) => format!("{rate} did not"),
            (Some(rate), true) => format!("at {rate} the generator was the limit"),
        };
        let name = variant_name(found.variant, varied);
        let limit = milliseconds(found.p99_limit_us as f64);
        ("capacity", format!("{name}: {held} held a p99 of {limit} ms; {beyond}"))
    };
    (!report.capacity.is_empty()).then(|| Block::Facts(report.capacity.iter().map(fact).collect()))
}
