//! Saved reports side by side, each held against the first.

use std::collections::BTreeSet;

use stave_client::Error;

use super::block::{self, Block, Facts, row};
use super::content::sweep::{spread_note, total, with_spread};
use super::content::{caveats, count, milliseconds, name, ratio, setup};
use super::variant::Varied;
use super::{Group, Spread};
use crate::report::{Report, Run};

/// One report's runs of one workload.
#[derive(Clone, Copy)]
struct Side<'a> {
    letter: char,
    report: &'a Report,
    group: &'a Group,
    varied: Varied,
}

type Figure = (&'static str, fn(&Run) -> Option<f64>, fn(f64) -> String);

const FIGURES: [Figure; 8] = [
    ("p50, ms", |run| Some(run.ack_latency_us.p50 as f64), milliseconds),
    ("p99, ms", |run| Some(run.ack_latency_us.p99 as f64), milliseconds),
    ("p99.9, ms", |run| Some(run.ack_latency_us.p999 as f64), milliseconds),
    ("max, ms", |run| Some(run.ack_latency_us.max as f64), milliseconds),
    ("end to end p99, ms", |run| Some(run.end_to_end_latency_us?.p99 as f64), milliseconds),
    ("in the broker p50, ms", |run| Some(run.stages.as_ref()?.total_p50_us), milliseconds),
    ("slowest replica's mean lag, ms", |run| Some(run.slowest_replica?.mean_us), milliseconds),
    ("records/s", |run| Some(run.records_per_s), count),
];

type Anomaly = (&'static str, fn(&Run) -> u64);

/// Summed over the repeats, since a median would hide the one that went wrong.
const ANOMALIES: [Anomaly; 3] = [
    ("failed in all", |run| run.failed),
    ("lost in all", |run| run.findings.lost),
    ("repeated in all", |run| run.findings.duplicated),
];

/// Tables for a terminal, of reports with their names. Those after the 26th are left out.
///
/// Runs match by acks, partitions and rate, and by the commit quorum or idempotence if some report
/// varies it. Reports of one workload each always match.
pub fn compare(reports: &[(String, Report)]) -> Result<String, Error> {
    let (mut blocks, mut warnings, mut environments) = (Vec::new(), Vec::new(), Vec::new());
    let mut sets = Vec::<Vec<Side<'_>>>::new();
    let one_each = reports.iter().all(|(_, report)| report.groups.len() == 1);
    let varied = Varied::within(reports.iter().map(|(_, report)| report));
    let mut files = Vec::new();
    for (letter, (file, report)) in ('A'..='Z').zip(reports) {
        let label = report.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
        files.push((
            if files.is_empty() { "reports" } else { "" },
            format!("{letter}: {file}{label}"),
        ));
        environments.push((letter, setup::environment(report)));
        warnings.extend(caveats(report).into_iter().filter_map(|caveat| match caveat {
            Block::Warning(warning) => Some(Block::Warning(format!("{letter}: {warning}"))),
            _ => None,
        }));
        for side in report.groups.iter().map(|group| Side { letter, report, group, varied }) {
            match sets.iter_mut().find(|set| one_each || set[0].name() == side.name()) {
                Some(set) => set.push(side),
                None => sets.push(vec![side]),
            }
        }
    }
    let (matched, alone): (Vec<_>, Vec<_>) = sets.into_iter().partition(|set| set.len() > 1);
    if matched.is_empty() {
        return Err(Error::with_fix(
            "these reports have no finished run in common",
            "compare reports that were made with the same --acks, --partitions and --rate",
        ));
    }
    blocks.push(Block::Facts(files));
    for set in &matched {
        blocks.push(table(set));
        let settings = set.iter().map(|side| (side.letter, setup::settings(side.first_run())));
        blocks.extend(differences(&Vec::from_iter(settings)));
    }
    blocks.extend(spread_note(matched.iter().flatten().map(|side| side.group)));
    let unmatched =
        |side: &Side<'_>| Block::Note(format!("Only in {}: {}", side.letter, side.name()));
    blocks.extend(alone.iter().flatten().map(unmatched));
    let same = || Block::Note("The environments are the same.".to_owned());
    blocks.push(differences(&environments).unwrap_or_else(same));
    blocks.extend(warnings);
    Ok(block::text(&blocks))
}

impl Side<'_> {
    fn first_run(&self) -> &Run {
        &self.report.runs[self.group.runs[0]]
    }

    fn name(&self) -> String {
        name(self.first_run(), self.varied)
    }

    fn spread(&self, figure: fn(&Run) -> Option<f64>) -> Option<Spread> {
        let figures = self.group.runs.iter().map(|&index| figure(&self.report.runs[index]));
        figures.collect::<Option<_>>().map(Spread::of)
    }
}

fn table(sides: &[Side<'_>]) -> Block {
    let (base, others) = (sides[0], &sides[1..]);
    let alike = others.iter().all(|side| side.name() == base.name());
    let mut headers = row![if alike { base.name() } else { String::new() }, base.letter];
    for side in others {
        headers.extend(row![side.letter, format!("{}/{}", side.letter, base.letter)]);
    }
    let mut rows = vec![headers];
    for (name, figure, show) in FIGURES {
        let Some(first) = base.spread(figure) else { continue };
        let mut cells = row![name, with_spread(first, base.group.runs.len(), show)];
        for side in others {
            cells.extend(side.spread(figure).map_or(row!["-", "-"], |spread| {
                let shown = with_spread(spread, side.group.runs.len(), show);
                row![shown, ratio(spread.median, first.median)]
            }));
        }
        rows.push(cells);
    }
    for (name, figure) in ANOMALIES {
        let sum = |side: &Side<'_>| total(side.report, side.group, figure);
        let rest = others.iter().flat_map(|side| row![sum(side), ""]);
        rows.push([row![name, sum(&base)], rest.collect()].concat());
    }
    Block::Table(rows)
}

/// The facts on which the sides disagree. A side may lack one, or have several of one name.
fn differences(sides: &[(char, Facts)]) -> Option<Block> {
    let (mut differing, mut seen) = (Facts::new(), BTreeSet::new());
    let names = sides.iter().flat_map(|(_, facts)| facts).map(|&(name, _)| name);
    for name in names.filter(|&name| seen.insert(name)) {
        let value = |facts: &Facts| {
            let named = facts.iter().filter(|fact| fact.0 == name).map(|fact| fact.1.clone());
            named.reduce(|all, next| all + " · " + &next).unwrap_or_else(|| "-".to_owned())
        };
        if sides.iter().any(|(_, facts)| value(facts) != value(&sides[0].1)) {
            let names = std::iter::once(name).chain(std::iter::repeat(""));
            let values = sides.iter().map(|(letter, facts)| format!("{letter}: {}", value(facts)));
            differing.extend(names.zip(values));
        }
    }
    (!differing.is_empty()).then_some(Block::Facts(differing))
}
