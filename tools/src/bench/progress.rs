//! What a benchmark shows while it runs: a line for each step, and a bar if there is a terminal.

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use stave_bench::{Progress, Rate, Sweep, Workload};

use crate::output::{self, counted};

pub(super) struct Display {
    /// Whether there is more than one run.
    is_sweep: bool,
    bar: ProgressBar,
}

impl Display {
    pub(super) fn new(sweep: &Sweep) -> Self {
        let style = ProgressStyle::with_template("{msg:12} {bar:40} {percent:>3}%");
        let bar = ProgressBar::no_length()
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        Self { is_sweep: sweep.runs_max() > 1, bar }
    }

    pub(super) fn show(&self, progress: Progress<'_>) {
        match progress {
            Progress::Starting(site) => {
                output::note(format_args!("Starting {}", output::describe(site)));
            }
            Progress::Filling { written, total } => self.advance("backlog", written, total),
            Progress::Prepared { workload, topic, replicas } => {
                self.note(Self::plan(workload, topic, replicas))
            }
            Progress::Writing { workload, elapsed } => {
                let total = workload.warm_up + workload.duration;
                let step = match elapsed {
                    _ if elapsed < workload.warm_up => "warming up",
                    _ if elapsed < total => "measuring",
                    _ => "draining",
                };
                self.advance(step, elapsed.as_millis() as u64, total.as_millis() as u64);
            }
            Progress::Verifying { read, acked } => self.advance("reading back", read, acked),
            Progress::Finished(run) if self.is_sweep => {
                let per_second = HumanCount(run.records_per_s.round() as u64);
                let p99_ms = run.ack_latency_us.p99 as f64 / 1000.0;
                self.note(format!("  {per_second} records/s, p99 {p99_ms:.3} ms"));
            }
            Progress::Finished(_) => {}
            Progress::NotCleanedUp(cause) => self.note(format!("warning: {cause}")),
        }
    }

    fn note(&self, text: String) {
        self.bar.suspend(|| output::note(text));
    }

    fn advance(&self, step: &'static str, done: u64, total: u64) {
        self.bar.set_message(step);
        self.bar.update(|bar| {
            bar.set_len(total);
            bar.set_pos(done.min(total));
        });
    }

    fn plan(workload: &Workload, topic: &str, replicas: usize) -> String {
        let Workload { acks, rate, record_bytes, partitions, warm_up, duration, .. } = workload;
        let pace = match rate {
            Rate::PerSecond(rate) => format!("{} a second", HumanCount(rate.get())),
            Rate::Max => "as fast as acks allow".to_owned(),
        };
        let (partitions, replicas) =
            (counted(*partitions, "partition"), counted(replicas, "replica"));
        let quorum = workload.commit_quorum.map(|quorum| format!(", commit quorum {quorum}"));
        let idempotence = match workload.idempotence {
            Some(true) => " and idempotence",
            Some(false) => " and no idempotence",
            None => "",
        };
        format!(
            "Writing {record_bytes}-byte records, {pace}, with acks={acks}{idempotence}, for {duration:?} after a \
             warm-up of {warm_up:?}\n  to {topic}: {partitions}, {replicas} of each{}",
            quorum.unwrap_or_default()
        )
    }
}
