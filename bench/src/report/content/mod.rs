//! What a report says, whichever way it is shown.

pub(super) mod fault;
pub(super) mod replicas;
pub(super) mod run;
pub(crate) mod setup;
pub(super) mod stages;
pub(super) mod sweep;
pub(super) mod verdict;

use stave_client::producer::Acks;

use super::Report;
use super::block::{self, Block};
use super::variant::Varied;
use crate::report::{Run, Variant};
use crate::verdict::Verdict;
use crate::workload::Rate;

impl Report {
    /// The results for a terminal, in lines of at most 100 columns.
    pub fn summary(&self) -> String {
        let verdicts = self.verdicts().into_iter().map(|(name, verdict)| {
            ("verdict", name.map_or(String::new(), |name| name + ": ") + &verdict.text)
        });
        let verdicts = Some(Vec::from_iter(verdicts)).filter(|all| !all.is_empty());
        let mut blocks = Vec::from_iter(verdicts.map(Block::Facts));
        blocks.extend(self.label.clone().map(Block::Note));
        let varied = Varied::within([self]);
        if let [only] = &self.runs[..] {
            blocks.extend(self.details(only));
        } else {
            for group in self.groups.iter().filter(|group| sweep::is_detailed(self, group)) {
                let run = sweep::middle_run(self, group);
                let which =
                    if group.runs.len() > 1 { ", in the run with the middle p99" } else { "" };
                blocks.push(Block::Note(name(run, varied) + which + ":"));
                blocks.extend(self.details(run));
            }
            for run in self.runs.iter().filter(|run| run.interrupted) {
                blocks.push(Block::Note(name(run, varied) + ", cut short:"));
                blocks.extend(self.details(run));
            }
            // Last, so that it stays on the screen.
            blocks.extend(sweep::table(self));
        }
        blocks.extend(sweep::capacity(self));
        blocks.push(Block::Facts([setup::floor(self), setup::environment(self)].concat()));
        blocks.extend(caveats(self));
        block::text(&blocks)
    }

    /// The verdict of each run that is shown in detail, with its name if there are several runs.
    pub(super) fn verdicts(&self) -> Vec<(Option<String>, &Verdict)> {
        let detailed = self.groups.iter().filter(|group| sweep::is_detailed(self, group));
        let runs = detailed.map(|group| sweep::middle_run(self, group));
        let runs = runs.chain(self.runs.iter().filter(|run| run.interrupted));
        let named = |run| (self.runs.len() > 1).then(|| name(run, Varied::within([self])));
        runs.filter_map(|run| Some((named(run), run.verdict.as_ref()?))).collect()
    }

    fn details(&self, run: &Run) -> Vec<Block> {
        let mut blocks = vec![run::latency(run, self.floor.as_ref()), run::outcome(run)];
        blocks.extend(stages::critical_paths(run));
        blocks.extend(verdict::loads(run));
        blocks.extend(fault::timeline(run));
        blocks.push(Block::Facts(vec![("settings", setup::settings_line(run))]));
        blocks
    }
}

/// All the reasons to doubt a report's figures, or to read them in another way.
pub(super) fn caveats(report: &Report) -> Vec<Block> {
    let mut warnings = Vec::new();
    if report.environment.debug_build {
        warnings.push("this is a debug build; measure with cargo run --release".to_owned());
    }
    let debug_builds = report.servers.iter().filter(|one| one.server.debug_build);
    warnings.extend(debug_builds.map(|one| format!("broker {} is a debug build", one.broker)));
    warnings.extend(report.incomplete.iter().map(|cause| format!("it ended early: {cause}")));
    warnings.extend(report.warnings.iter().cloned());
    let varied = Varied::within([report]);
    for run in &report.runs {
        let own = [
            (run.interrupted, "the run was cut short, so nothing was verified"),
            (run.failed > 0, "failed records were never acknowledged, and no latency has them"),
        ];
        let own = own.into_iter().filter_map(|(applies, warning)| applies.then_some(warning));
        for warning in own.chain(run.warnings.iter().map(String::as_str)) {
            let warning = match report.runs.len() {
                1 => warning.to_owned(),
                _ => format!("{}: {warning}", name(run, varied)),
            };
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
    let unanswered = report.runs.iter().any(|run| run.acks == Acks::None).then(|| {
        let note = "acks=0 gets no answer and promises nothing: latency and throughput end where \
                    the socket took a record, and a lost record is not an error.";
        Block::Note(note.to_owned())
    });
    unanswered.into_iter().chain(warnings.into_iter().map(Block::Warning)).collect()
}

/// What tells a run from the others of a sweep.
pub(super) fn name(run: &Run, varied: Varied) -> String {
    format!("{}, rate {}", variant_name(run.variant(), varied), rate(run.rate))
}

pub(super) fn variant_name(variant: Variant, varied: Varied) -> String {
    let Variant { acks, commit_quorum, idempotence, partitions } = variant;
    let parts = [
        Some(format!("acks={acks}")),
        varied.commit_quorum.then(|| format!("quorum {}", commit_quorum.unwrap_or_default())),
        varied.idempotence.then(|| format!("idempotence {}", on_or_off(idempotence))),
        Some(counted(partitions, "partition")),
    ];
    listed(parts.into_iter().flatten(), ", ")
}

fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

fn rate(rate: Rate) -> String {
    match rate {
        Rate::PerSecond(rate) => count(rate.get() as f64),
        Rate::Max => "max".to_owned(),
    }
}

pub(super) fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Rounded, with its thousands apart.
pub(crate) fn count(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

pub(super) fn milliseconds(microseconds: f64) -> String {
    format!("{:.3}", microseconds / 1e3)
}

fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.0}%", 100.0 * part / whole) } else { "-".to_owned() }
}

pub(super) fn ratio(figure: f64, base: f64) -> String {
    if base > 0.0 { format!("{:.2}×", figure / base) } else { "-".to_owned() }
}

pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn listed(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}
