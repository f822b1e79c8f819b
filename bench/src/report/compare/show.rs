//! A comparison for a terminal, or as a page.

use std::collections::BTreeSet;

use maud::html;

use super::gate::Status;
use super::{Comparison, Found, Row, Search, Workload};
use crate::report::block::{self, Block, Facts, row};
use crate::report::content::sweep::{middle_run, spread_note, total, with_spread};
use crate::report::content::{caveats, count, milliseconds, or_dash, ratio, setup};
use crate::report::page::{self, plots};
use crate::report::variant::Varied;
use crate::report::{Run, content};

type Anomaly = (&'static str, fn(&Run) -> u64);

/// Summed over the repeats, since a median would hide the one that went wrong.
const ANOMALIES: [Anomaly; 3] = [
    ("failed in all", |run| run.failed),
    ("lost in all", |run| run.findings.lost),
    ("repeated in all", |run| run.findings.duplicated),
];

impl Comparison<'_> {
    /// Tables in lines of at most 100 columns. The gates come last, so that they stay on the screen.
    pub fn summary(&self) -> String {
        let mut blocks = vec![self.files()];
        blocks.extend(self.searches.iter().map(Search::table));
        blocks.extend(self.matched().flat_map(Workload::blocks));
        blocks.extend(self.notes().into_iter().chain(self.gates()));
        block::text(&blocks)
    }

    /// One page that needs no network and no script.
    pub fn page(&self) -> String {
        let title = format!("A comparison of {} reports", self.reports.len());
        let body = html! {
            @if let Some(gates) = self.gates() {
                section.verdict.blame[!self.passed] {
                    h2 { @if self.passed { "Within the limits" } @else { "Not within the limits" } }
                    (gates)
                }
            }
            section { (self.files()) @for search in &self.searches { (search.table()) } }
            @for workload in self.matched() {
                @let sides = workload.sides.iter();
                @let curves = Vec::from_iter(sides.map(|side| (side.letter.to_string(), middle_run(side.report, side.group))));
                section {
                    h2 { (workload.name) }
                    (plots::percentiles(workload.sides[0].report, &curves, plots::WHOLE_WIDTH))
                    @for block in workload.blocks() { (block) }
                }
            }
            section { h2 { "Notes" } @for note in self.notes() { (note) } }
        };
        page::frame(&title, "Each is held against the first.", &body)
    }

    fn matched(&self) -> impl Iterator<Item = &Workload<'_>> {
        self.workloads.iter().filter(|workload| workload.sides.len() > 1)
    }

    fn files(&self) -> Block {
        let files = self.reports.iter().map(|one| {
            let label = one.label.map(|label| format!(" ({label})")).unwrap_or_default();
            format!("{}: {}{label}", one.letter, one.file)
        });
        Block::Facts(under("reports", files).collect())
    }

    fn gates(&self) -> Option<Block> {
        let outcomes = self.gates.iter().map(|outcome| {
            let status = match outcome.status {
                Status::Passed => "passed",
                Status::Noise => "noise",
                Status::Regressed | Status::Unchecked => "FAILED",
            };
            (status, outcome.text.clone())
        });
        (!self.gates.is_empty()).then(|| Block::Facts(outcomes.collect()))
    }

    fn notes(&self) -> Vec<Block> {
        let groups = self.matched().flat_map(|workload| &workload.sides).map(|side| side.group);
        let mut notes = Vec::from_iter(spread_note(groups));
        // A search tries rates of its own.
        let alone = self
            .workloads
            .iter()
            .filter(|one| one.sides.len() == 1 && one.sides[0].report.capacity.is_empty());
        notes.extend(
            alone.map(|one| Block::Note(format!("Only in {}: {}", one.sides[0].letter, one.name))),
        );
        let environments =
            self.reports.iter().map(|one| (one.letter, setup::environment(one.report)));
        let same = || Block::Note("The environments are the same.".to_owned());
        notes.push(differences(&Vec::from_iter(environments)).unwrap_or_else(same));
        for one in &self.reports {
            notes.extend(caveats(one.report).into_iter().filter_map(|caveat| match caveat {
                Block::Warning(warning) => {
                    Some(Block::Warning(format!("{}: {warning}", one.letter)))
                }
                _ => None,
            }));
        }
        notes
    }
}

impl Workload<'_> {
    fn blocks(&self) -> Vec<Block> {
        let sides = &self.sides;
        let mut blocks = vec![self.figures()];
        if !self.stages.is_empty() {
            let change = |_: f64, change: f64| {
                format!("{}{}", if change < -0.5 { '-' } else { '+' }, count(change.abs()))
            };
            blocks.push(Block::Table(self.table(
                "typical critical path, µs",
                &self.stages,
                '-',
                change,
            )));
        }
        let verdicts = sides.iter().filter_map(|side| {
            Some(format!(
                "{}: {}",
                side.letter,
                middle_run(side.report, side.group).verdict.as_ref()?.text
            ))
        });
        let verdicts = Facts::from_iter(under("verdict", verdicts));
        blocks.extend((!verdicts.is_empty()).then_some(Block::Facts(verdicts)));
        let settings = sides.iter().map(|side| (side.letter, setup::settings(side.first_run())));
        blocks.extend(differences(&Vec::from_iter(settings)));
        blocks
    }

    fn figures(&self) -> Block {
        let name = |at: usize| content::name(self.sides[at].first_run(), Varied::default());
        let title =
            if (1..self.sides.len()).all(|at| name(at) == name(0)) { &self.name[..] } else { "" };
        let mut rows =
            self.table(title, &self.figures, '/', |value, change| ratio(value, value - change));
        for (name, figure) in ANOMALIES {
            let mut sums = self.sides.iter().map(|side| total(side.report, side.group, figure));
            let first = sums.next().unwrap_or_default();
            rows.push([row![name, first], sums.flat_map(|sum| row![sum, ""]).collect()].concat());
        }
        Block::Table(rows)
    }

    /// Each later report has a second column, which `contrast` makes from its median and its change.
    fn table(
        &self,
        title: &str,
        rows: &[Row],
        operator: char,
        contrast: fn(f64, f64) -> String,
    ) -> Vec<Vec<String>> {
        let base = self.sides[0].letter;
        let headers = self.sides[1..]
            .iter()
            .flat_map(|side| row![side.letter, format!("{}{operator}{base}", side.letter)]);
        let line = |Row { values, figure, .. }: &Row| {
            let cells = values.iter().zip(&self.sides).flat_map(|(value, side)| {
                let Some(value) = value else { return row!["-", "-"] };
                let shown = with_spread(value.spread, side.group.runs.len(), figure.formatter());
                [shown]
                    .into_iter()
                    .chain(value.change.map(|change| contrast(value.spread.median, change)))
                    .collect()
            });
            [row![figure.title()], cells.collect()].concat()
        };
        [[row![title, base], headers.collect()].concat()]
            .into_iter()
            .chain(rows.iter().map(line))
            .collect()
    }
}

impl Search {
    fn table(&self) -> Block {
        let rate = |rate: Option<u64>| or_dash(rate.map(|rate| count(rate as f64)));
        let first = &self.values[0];
        let over_first = format!("over {}", first.report);
        let mut rows = vec![row![
            format!("capacity: {}", self.name),
            "p99, ms",
            "held",
            "did not",
            over_first
        ]];
        rows.extend(self.values.iter().map(|Found { report, capacity }| {
            let [held, base] =
                [capacity, &first.capacity].map(|found| found.rate.unwrap_or(0) as f64);
            let limit = milliseconds(capacity.p99_limit_us as f64);
            row![report, limit, rate(capacity.rate), rate(capacity.failed_rate), ratio(held, base)]
        }));
        Block::Table(rows)
    }
}

/// Facts of which only the first shows their name.
fn under(
    name: &'static str,
    facts: impl Iterator<Item = String>,
) -> impl Iterator<Item = (&'static str, String)> {
    std::iter::once(name).chain(std::iter::repeat("")).zip(facts)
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
            let values = sides.iter().map(|(letter, facts)| format!("{letter}: {}", value(facts)));
            differing.extend(under(name, values));
        }
    }
    (!differing.is_empty()).then_some(Block::Facts(differing))
}
