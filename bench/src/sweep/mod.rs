//! Which runs a benchmark makes, and what they add up to. Does no IO.

mod search;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use search::Search;
use stave_client::producer::Acks;
use stave_client::{CommitQuorum, Error};

use crate::cluster::Target;
use crate::report::{Capacity, Run};
use crate::workload::{Rate, Workload, within};

/// A report holds all its runs in memory.
const RUNS_MAX: usize = 1000;

/// A workload, to be run with every combination of some values.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// What all the runs share. Each list replaces one of its values.
    pub workload: Workload,
    /// The values of `acks`, which is the outermost loop.
    pub acks: Vec<Acks>,
    /// The topic's commit quorums. If there are none, the workload's stands.
    pub commit_quorums: Vec<CommitQuorum>,
    /// With idempotence or without. If there are none, the workload's stands.
    pub idempotence: Vec<bool>,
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
        let (commit_quorums, idempotence) = Default::default();
        Self {
            workload,
            acks,
            commit_quorums,
            idempotence,
            partitions,
            rates,
            repeats: 1,
            p99_limit: None,
        }
    }
}

impl Sweep {
    /// How many runs it makes. A search may end sooner.
    pub fn runs_max(&self) -> usize {
        let rates = if self.p99_limit.is_some() { search::STEPS_MAX } else { self.rates.len() };
        let optional = [self.commit_quorums.len(), self.idempotence.len()].map(|n| n.max(1));
        let counts = [self.acks.len(), self.partitions.len(), rates].into_iter().chain(optional);
        counts.fold(self.repeats, usize::saturating_mul)
    }

    /// Fails unless every run is possible on `target`, as far as can be told without its brokers.
    pub(crate) fn plan_on(&self, target: &Target) -> Result<Plan, Error> {
        let plan = Plan::new(self)?;
        if let Target::Local(options) = target {
            options.check_for_bench()?;
        }
        self.workload.fault.map_or(Ok(()), |fault| fault.check(target, &self.workload))?;
        Ok(plan)
    }

    fn combinations(&self) -> Vec<Workload> {
        let mut all = vec![self.workload.clone()];
        vary(&mut all, &self.acks, |one, acks| one.acks = acks);
        vary(&mut all, &self.commit_quorums, |one, quorum| one.commit_quorum = Some(quorum));
        vary(&mut all, &self.idempotence, |one, is_on| one.idempotence = Some(is_on));
        vary(&mut all, &self.partitions, |one, partitions| one.partitions = partitions);
        vary(&mut all, &self.rates, |one, rate| one.rate = rate);
        all
    }
}

/// Replaces each workload with a copy for each of `values`, if there are any.
fn vary<T: Copy>(workloads: &mut Vec<Workload>, values: &[T], set: fn(&mut Workload, T)) {
    if values.is_empty() {
        return;
    }
    for workload in std::mem::take(workloads) {
        workloads.extend(values.iter().map(|&value| {
            let mut copy = workload.clone();
            set(&mut copy, value);
            copy
        }));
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
        let Sweep { rates, repeats, p99_limit, .. } = sweep;
        within("--repeat", *repeats, 1, RUNS_MAX)?;
        let runs = sweep.runs_max();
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
