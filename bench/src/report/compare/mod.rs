//! Saved reports side by side, each held against the first.

mod figure;
mod gate;
mod show;

use serde::Serialize;
use stave_client::Error;
use stave_protocol::stages::Stage;

use self::figure::Figure;
pub use self::gate::Limit;
use self::gate::Outcome;
use super::content::{self, stages};
use super::variant::Varied;
use super::{Capacity, Group, Spread};
use crate::report::{Report, Run};

/// Rises when a field is removed or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;

/// Reports that have something in common. This is also the JSON.
#[derive(Serialize)]
pub struct Comparison<'a> {
    format_version: u32,
    reports: Vec<Named<'a>>,
    /// Those that only one report has come last.
    workloads: Vec<Workload<'a>>,
    searches: Vec<Search>,
    gates: Vec<Outcome>,
    /// Whether no gate failed.
    passed: bool,
}

#[derive(Clone, Copy, Serialize)]
struct Named<'a> {
    letter: char,
    file: &'a str,
    label: Option<&'a str>,
    #[serde(skip)]
    report: &'a Report,
}

/// The runs of one workload in each report that has it.
#[derive(Serialize)]
struct Workload<'a> {
    name: String,
    figures: Vec<Row>,
    /// The steps of the typical critical path.
    stages: Vec<Row>,
    #[serde(skip)]
    sides: Vec<Side<'a>>,
}

/// One figure in each report.
#[derive(Serialize)]
struct Row {
    name: String,
    values: Vec<Option<Value>>,
    #[serde(skip)]
    figure: Figure,
}

#[derive(Clone, Copy, Serialize)]
struct Value {
    report: char,
    #[serde(flatten)]
    spread: Spread,
    /// The median less that of the first report that has the workload.
    change: Option<f64>,
}

/// A search for the highest rate, in each report that has it.
#[derive(Serialize)]
struct Search {
    name: String,
    values: Vec<Found>,
}

#[derive(Serialize)]
struct Found {
    report: char,
    #[serde(flatten)]
    capacity: Capacity,
}

/// One report's runs of one workload.
#[derive(Clone, Copy)]
struct Side<'a> {
    letter: char,
    report: &'a Report,
    group: &'a Group,
}

impl<'a> Side<'a> {
    fn runs(self) -> impl Iterator<Item = &'a Run> {
        self.group.runs.iter().map(|&index| &self.report.runs[index])
    }

    fn first_run(self) -> &'a Run {
        &self.report.runs[self.group.runs[0]]
    }

    fn spread(self, figure: Figure) -> Option<Spread> {
        self.runs().map(|run| figure.of(run)).collect::<Option<_>>().map(Spread::of)
    }
}

impl<'a> Comparison<'a> {
    /// Takes reports with the names of their files. Those after the 26th are left out.
    ///
    /// Runs match by acks, partitions and rate, and by the commit quorum or idempotence if some report
    /// varies it. Searches match in the same way. Reports of one workload each always match.
    pub fn new(reports: &'a [(String, Report)], limits: &[Limit]) -> Result<Self, Error> {
        let named = ('A'..='Z').zip(reports);
        let reports = Vec::from_iter(named.map(|(letter, (file, report))| Named {
            letter,
            file,
            label: report.label.as_deref(),
            report,
        }));
        let varied = Varied::within(reports.iter().map(|one| one.report));

        let one_each = reports.iter().all(|one| one.report.groups.len() == 1);
        let sides = reports.iter().flat_map(|&Named { letter, report, .. }| {
            report.groups.iter().map(move |group| Side { letter, report, group })
        });
        let sets = matched(sides, one_each, |side| content::name(side.first_run(), varied));
        let mut workloads = Vec::from_iter(sets.into_iter().map(Workload::new));
        workloads.sort_by_key(|workload| workload.sides.len() == 1);

        let one_each = reports.iter().all(|one| one.report.capacity.len() == 1);
        let found = reports.iter().flat_map(|one| {
            one.report
                .capacity
                .iter()
                .map(|capacity| Found { report: one.letter, capacity: capacity.clone() })
        });
        let sets =
            matched(found, one_each, |found| content::variant_name(found.capacity.variant, varied));
        let searches =
            Vec::from_iter(sets.into_iter().map(|(name, values)| Search { name, values }));

        if workloads.iter().all(|one| one.sides.len() == 1)
            && searches.iter().all(|one| one.values.len() == 1)
        {
            return Err(Error::with_fix(
                "these reports have no finished run in common",
                "compare reports that were made with the same --acks, --partitions and --rate",
            ));
        }
        let (format_version, gates) = (FORMAT_VERSION, Vec::new());
        let mut comparison =
            Self { format_version, reports, workloads, searches, gates, passed: true };
        comparison.gates = gate::judge(&comparison, limits);
        comparison.passed = !comparison.gates.iter().any(Outcome::fails);
        Ok(comparison)
    }

    /// Fails if a report is past a limit, or cannot be held to one.
    pub fn check(&self) -> Result<(), Error> {
        let mut failures = self.gates.iter().filter(|outcome| outcome.fails());
        let Some(first) = failures.next() else { return Ok(()) };
        let more = match failures.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        Err(Error::new(format!("{}{more}", super::block::printable(&first.text))))
    }
}

/// Gathers the items that have the same name, or all of them, under the first one's name.
fn matched<T>(
    items: impl Iterator<Item = T>,
    all_match: bool,
    name: impl Fn(&T) -> String,
) -> Vec<(String, Vec<T>)> {
    let mut sets = Vec::<(String, Vec<T>)>::new();
    for (name, item) in items.map(|item| (name(&item), item)) {
        match sets.iter_mut().find(|set| all_match || set.0 == name) {
            Some(set) => set.1.push(item),
            None => sets.push((name, vec![item])),
        }
    }
    sets
}

impl<'a> Workload<'a> {
    fn new((name, sides): (String, Vec<Side<'a>>)) -> Self {
        let row = |figure: Figure| {
            let base = sides[0].spread(figure)?;
            let value = |(at, side): (usize, &Side<'_>)| {
                let spread = side.spread(figure)?;
                Some(Value {
                    report: side.letter,
                    spread,
                    change: (at > 0).then_some(spread.median - base.median),
                })
            };
            Some(Row {
                name: figure.key(),
                values: sides.iter().enumerate().map(value).collect(),
                figure,
            })
        };
        let summaries =
            Vec::from_iter(sides.iter().flat_map(|side| side.runs()).flat_map(|run| &run.stages));
        let shows = |stage: &Stage| {
            summaries.iter().any(|summary| stages::time_us(&summary.typical, *stage) >= 0.5)
        };
        Self {
            name,
            figures: Figure::SHOWN.into_iter().filter_map(row).collect(),
            stages: Stage::ALL
                .into_iter()
                .filter(shows)
                .map(Figure::Stage)
                .filter_map(row)
                .collect(),
            sides,
        }
    }
}
