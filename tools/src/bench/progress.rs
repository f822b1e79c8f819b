//! What a benchmark shows while it runs: a line for each step, and a bar if there is a terminal.

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use stave_bench::{Progress, Rate, Workload};

use crate::output::{self, counted};

pub(super) struct Display<'a> {
    workload: &'a Workload,
    bar: ProgressBar,
}

impl<'a> Display<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        let style = ProgressStyle::with_template("{msg:12} {bar:40} {percent:>3}%");
        let bar = ProgressBar::no_length()
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        Self { workload, bar }
    }

    pub(super) fn show(&self, progress: Progress<'_>) {
        match progress {
            Progress::Starting(site) => {
                output::note(format_args!("Starting {}", output::describe(site)));
            }
            Progress::Prepared { topic, replicas } => output::note(self.plan(topic, replicas)),
            Progress::Writing { elapsed } => {
                let total = self.workload.warm_up + self.workload.duration;
                let step = match elapsed {
                    _ if elapsed < self.workload.warm_up => "warming up",
                    _ if elapsed < total => "measuring",
                    _ => "draining",
                };
                self.advance(step, elapsed.as_millis() as u64, total.as_millis() as u64);
            }
            Progress::Verifying { read, acked } => self.advance("reading back", read, acked),
            Progress::NotCleanedUp(cause) => {
                self.bar.finish_and_clear();
                output::note(format_args!("warning: {cause}"));
            }
        }
    }

    fn advance(&self, step: &'static str, done: u64, total: u64) {
        self.bar.set_message(step);
        self.bar.update(|bar| {
            bar.set_len(total);
            bar.set_pos(done.min(total));
        });
    }

    fn plan(&self, topic: &str, replicas: usize) -> String {
        let Workload { acks, rate, record_bytes, partitions, warm_up, duration, .. } =
            self.workload;
        let pace = match rate {
            Rate::PerSecond(rate) => format!("{} a second", HumanCount(rate.get())),
            Rate::Max => "as fast as acks allow".to_owned(),
        };
        let (partitions, replicas) =
            (counted(*partitions, "partition"), counted(replicas, "replica"));
        format!(
            "Writing {record_bytes}-byte records, {pace}, with acks={acks}, for {duration:?} after a \
             warm-up of {warm_up:?}\n  to {topic}: {partitions}, {replicas} of each"
        )
    }
}
