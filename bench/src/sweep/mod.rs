//! Which runs a benchmark makes, and what they add up to. Does no IO.

mod search;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use search::Search;
use stave_client::Error;
use stave_client::producer::Acks;

use crate::report::{Capacity, Run};
use crate::workload::{Rate, Workload, within};

/// A report holds all its runs in memory.
const RUNS_MAX: usize = 1000;

/// A workload, to be run with every combination of some values.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// What all the runs share. The lists replace its acks, partitions and rate.
    pub workload: Workload,
    /// The values of `acks`, which is the outermost loop.
    pub acks: Vec<Acks>,
    /// The partition counts.
    pub partitions: Vec<usize>,
    /// The rates, which are the innermost loop. A search takes one, and starts from it.
    pub rates: Vec<Rate>,
    /// How often each combination runs.
    pub repeats: usize,
    /// Search for the highest rate that holds the 99th percentile of ack latency to this.
    pub p99_limit: Option<Duration>,
}

impl From<Workload> for Sweep {
    /// One run.
    fn from(workload: Workload) -> Self {
        let Workload { acks, partitions, rate, .. } = workload;
        let (acks, partitions, rates) = (vec![acks], vec![partitions], vec![rate]);
        Self { workload, acks, partitions, rates, repeats: 1, p99_limit: None }
    }
}

impl Sweep {
    fn combinations(&self) -> Vec<Workload> {
        let mut workloads = Vec::new();
        for &acks in &self.acks {
            for &partitions in &self.partitions {
                let at = |&rate| Workload { acks, partitions, rate, ..self.workload.clone() };
                workloads.extend(self.rates.iter().map(at));
            }
        }
        workloads
    }
}

/// What is left of a sweep.
pub(crate) struct Plan {
    queue: VecDeque<Workload>,
    /// They run one after another.
    searches: Vec<Search>,
}

impl Plan {
    /// Fails unless every run is possible.
    pub(crate) fn new(sweep: &Sweep) -> Result<Self, Error> {
        let Sweep { acks, partitions, rates, repeats, p99_limit, .. } = sweep;
        within("--repeat", *repeats, 1, RUNS_MAX)?;
        let steps = if p99_limit.is_some() { search::STEPS_MAX } else { rates.len() };
        let runs = [acks.len(), partitions.len(), steps].into_iter();
        let runs = runs.fold(*repeats, usize::saturating_mul);
        if !(1..=RUNS_MAX).contains(&runs) {
            return Err(Error::with_fix(
                format!("this sweep could take {runs} runs, and a sweep has from 1 to {RUNS_MAX}"),
                "shorten the lists, or lower --repeat",
            ));
        }
        if p99_limit.is_some() && !matches!(rates[..], [Rate::PerSecond(_)]) {
            return Err(Error::with_fix(
                "--hold-p99 chooses the rates itself",
                "give --rate one number to start from, or leave it out",
            ));
        }
        let workloads = sweep.combinations();
        workloads.iter().try_for_each(Workload::check)?;
        let Some(limit) = p99_limit else {
            // Round by round, so that a machine that drifts treats all the workloads alike.
            let queue = workloads.into_iter().cycle().take(runs).collect();
            return Ok(Self { queue, searches: Vec::new() });
        };
        let limit_us = limit.as_micros().try_into().unwrap_or(u64::MAX);
        if limit_us == 0 {
            return Err(Error::with_fix("--hold-p99 cannot be zero", "give a time such as 5ms"));
        }
        let search = |workload| Search::new(workload, limit_us, *repeats);
        Ok(Self { queue: VecDeque::new(), searches: workloads.into_iter().map(search).collect() })
    }

    /// The next workload to run. It changes only with [`Self::handle_run`].
    pub(crate) fn next_workload(&self) -> Option<Workload> {
        self.queue.front().cloned().or_else(|| self.searches.iter().find_map(Search::next_workload))
    }

    pub(crate) fn handle_run(&mut self, run: &Run) {
        self.queue.pop_front();
        let search = self.searches.iter_mut().find(|search| search.next_workload().is_some());
        if let Some(search) = search.filter(|_| !run.interrupted) {
            search.handle_run(run);
        }
    }

    /// The result of each search that has judged a rate.
    pub(crate) fn capacity(&self) -> Vec<Capacity> {
        self.searches.iter().filter_map(Search::capacity).collect()
    }
}
