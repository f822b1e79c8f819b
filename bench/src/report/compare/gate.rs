//! Holds each later report to limits on how much worse than the first it may be.
//!
//! A change of the median that is past its limit counts only if every repeat is worse than every repeat
//! of the first report, or if it is gross. A limit that cannot be checked fails, so that a gate never passes by mistake.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::{Comparison, Figure, Named, Side};
use crate::report::content::count;
use crate::report::{Capacity, Report, Run, Spread};
use crate::verdict::time;
use crate::workload::Rate;

/// One wild repeat does not excuse a change of this size, and of this many deviations of the others.
const GROSS_PERCENT: f64 = 50.0;
const GROSS_DEVIATIONS: f64 = 3.0;

/// How much worse one figure may get, such as `p99=20%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    subject: Subject,
    percent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Runs(Figure),
    Capacity,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, limit) =
            text.split_once('=').ok_or("expected FIGURE=PERCENT, such as p99=20%")?;
        let percentile = |digits: &str| digits.parse().ok().filter(|at| 0.0 < *at && *at <= 100.0);
        let subject = match name.trim().to_ascii_lowercase().as_str() {
            "capacity" => Subject::Capacity,
            "throughput" => Subject::Runs(Figure::Throughput),
            "max" => Subject::Runs(Figure::Percentile(100.0)),
            // The reports' JSON has this name for it.
            "p999" => Subject::Runs(Figure::Percentile(99.9)),
            name => Subject::Runs(Figure::Percentile(
                name.strip_prefix('p').and_then(percentile).ok_or(
                    "expected a percentile such as p50 or p99.9, or max, throughput or capacity",
                )?,
            )),
        };
        let percent = limit.trim().strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
        let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
        Ok(Self { subject, percent: percent.ok_or("expected a limit in percent, such as 20%")? })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runs(Figure::Percentile(100.0)) => out.write_str("max"),
            Self::Runs(Figure::Percentile(at)) => write!(out, "p{at}"),
            Self::Runs(_) => out.write_str("throughput"),
            Self::Capacity => out.write_str("capacity"),
        }
    }
}

/// One limit, on one workload of one report.
#[derive(Debug, Serialize)]
pub(super) struct Outcome {
    figure: String,
    limit_percent: f64,
    report: char,
    /// None if it is about the whole report.
    workload: Option<String>,
    /// How much worse the median is. It is negative for a gain.
    regression_percent: Option<f64>,
    pub(super) status: Status,
    pub(super) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Passed,
    /// Past the limit, but within the spread of the repeats.
    Noise,
    Regressed,
    Unchecked,
}

impl Outcome {
    pub(super) fn fails(&self) -> bool {
        matches!(self.status, Status::Regressed | Status::Unchecked)
    }
}

/// A figure over the repeats of one report.
#[derive(Clone, Copy)]
struct Sample {
    spread: Spread,
    /// The median distance of a repeat from the median, which one wild repeat does not change.
    deviation: f64,
}

impl Sample {
    fn of(side: Side<'_>, figure: Figure) -> Option<Self> {
        let spread = side.spread(figure)?;
        let distances = side.runs().filter_map(|run| Some((figure.of(run)? - spread.median).abs()));
        Some(Self { spread, deviation: Spread::of(distances.collect()).median })
    }

    /// The true capacity is anywhere from the rate that held up to the one that did not.
    fn of_search(found: &Capacity) -> Self {
        let held = found.rate.unwrap_or(0) as f64;
        let greatest = found.failed_rate.map_or(held, |rate| rate as f64 - 1.0);
        Self { spread: Spread { median: held, least: held, greatest }, deviation: greatest - held }
    }
}

/// The figure in the first report and in a later one, or why they cannot be compared.
type Pair = Result<(Sample, Sample), &'static str>;

pub(super) fn judge(comparison: &Comparison<'_>, limits: &[Limit]) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for &limit in limits {
        for later in &comparison.reports[1..] {
            let mut pairs = match limit.subject {
                Subject::Runs(figure) => runs(comparison, later, figure),
                Subject::Capacity => searches(comparison, later),
            };
            let is_sound = |report: &Report| report.runs.iter().all(|run| run.check().is_ok());
            let both = [comparison.reports[0].report, later.report];
            let flaw = match limit.subject {
                _ if both.iter().any(|report| report.incomplete.is_some()) => {
                    Some("it or A ended early")
                }
                _ if !both.into_iter().all(is_sound) => {
                    Some("a run in it or in A failed its verification")
                }
                _ if !pairs.is_empty() => None,
                Subject::Runs(_) => Some("it has no finished run in common with A"),
                Subject::Capacity => Some("A is not a search: make both with --hold-p99"),
            };
            if let Some(why) = flaw {
                pairs = vec![(None, Err(why))];
            }
            outcomes.extend(
                pairs.into_iter().map(|(name, pair)| limit.judge(later.letter, name, pair)),
            );
        }
    }
    outcomes
}

fn runs<'a>(
    comparison: &'a Comparison<'_>,
    later: &Named<'_>,
    figure: Figure,
) -> Vec<(Option<&'a str>, Pair)> {
    let is_search = !comparison.reports[0].report.capacity.is_empty();
    let in_first = comparison.workloads.iter().filter(|workload| workload.sides[0].letter == 'A');
    let pairs = in_first.filter_map(|workload| {
        let (first, side) =
            (workload.sides[0], workload.sides.iter().find(|side| side.letter == later.letter));
        let pair = match side.copied() {
            // Two searches need not try the same rates, and a rate past the limit has no steady figures.
            side if is_search && !(has_held(first) && side.is_some_and(has_held)) => return None,
            None => Err("it has no such run"),
            Some(side) if load(side.first_run()) != load(first.first_run()) => {
                Err("its load is not the same")
            }
            Some(side) if side.runs().chain(first.runs()).any(|run| run.failed > 0) => {
                Err("records failed in it or in A, and no latency includes those")
            }
            Some(side) => Sample::of(first, figure)
                .zip(Sample::of(side, figure))
                .ok_or("a run has no such figure"),
        };
        Some((Some(workload.name.as_str()), pair))
    });
    pairs.collect()
}

/// What must be the same for two runs' figures to mean the same.
fn load(run: &Run) -> impl PartialEq {
    let clients = (run.producers, run.consumers, run.tuning.transaction_records);
    (run.acks, run.rate, run.record_size, run.partitions, run.replication_factor, clients)
}

fn has_held(Side { report, group, .. }: Side<'_>) -> bool {
    let Rate::PerSecond(rate) = group.rate else { return false };
    report
        .capacity
        .iter()
        .any(|found| found.variant == group.variant && found.rate >= Some(rate.get()))
}

fn searches<'a>(comparison: &'a Comparison<'_>, later: &Named<'_>) -> Vec<(Option<&'a str>, Pair)> {
    let sizes = |report: &Report| report.runs.first().map(|run| run.record_size);
    let is_same_size = sizes(comparison.reports[0].report) == sizes(later.report);
    let in_first = comparison.searches.iter().filter(|search| search.values[0].report == 'A');
    let pairs = in_first.map(|search| {
        let first = &search.values[0].capacity;
        let load = |found: &Capacity| (found.variant.acks, found.variant.partitions);
        let pair = match search
            .values
            .iter()
            .find(|found| found.report == later.letter)
            .map(|found| &found.capacity)
        {
            None => Err("it has no such search"),
            Some(found) if found.p99_limit_us != first.p99_limit_us => {
                Err("its --hold-p99 differs")
            }
            Some(found) if load(found) != load(first) || !is_same_size => {
                Err("its load is not the same")
            }
            Some(found) => Ok((Sample::of_search(first), Sample::of_search(found))),
        };
        (Some(search.name.as_str()), pair)
    });
    pairs.collect()
}

impl Limit {
    fn judge(self, report: char, workload: Option<&str>, pair: Pair) -> Outcome {
        let Self { subject, percent: limit_percent } = self;
        let place = workload.map(|name| format!(" with {name}")).unwrap_or_default();
        let pair =
            pair.and_then(
                |pair| if pair.0.spread.median > 0.0 { Ok(pair) } else { Err("A's is zero") },
            );
        let (status, regression_percent, text) = match pair {
            Err(why) => (
                Status::Unchecked,
                None,
                format!("{report}'s {subject}{place} cannot be checked: {why}"),
            ),
            Ok((
                Sample { spread: first, deviation },
                Sample { spread: later, deviation: more },
            )) => {
                let (sign, are_apart, show): (f64, bool, fn(f64) -> String) = match subject {
                    Subject::Runs(Figure::Percentile(_)) => {
                        (1.0, later.least > first.greatest, time)
                    }
                    _ => (-1.0, later.greatest < first.least, |rate| count(rate) + " records/s"),
                };
                let worse = sign * 100.0 * (later.median - first.median) / first.median;
                let is_gross = worse > GROSS_PERCENT.max(2.0 * limit_percent)
                    && (later.median - first.median).abs() > GROSS_DEVIATIONS * (deviation + more);
                let (status, verdict) = match (worse > limit_percent, are_apart || is_gross) {
                    (false, _) => (Status::Passed, "within the limit of"),
                    (true, false) => {
                        (Status::Noise, "within the spread of the repeats, though past")
                    }
                    (true, true) => (Status::Regressed, "past the limit of"),
                };
                let text = format!(
                    "{report}'s {subject}{place} is {} against {}: {:.1}% {}, which is {verdict} {limit_percent}%",
                    show(later.median),
                    show(first.median),
                    worse.abs(),
                    if worse > 0.0 { "worse" } else { "better" },
                );
                (status, Some(worse), text)
            }
        };
        let (figure, workload) = (subject.to_string(), workload.map(str::to_owned));
        Outcome { figure, limit_percent, report, workload, regression_percent, status, text }
    }
}
