//! How far each replica was behind HW, worked out from the samples of a run.
//!
//! A paused or dead broker answers no poll, so its log is taken to end where it last did. That
//! overstates its lag by the records of at most one round. HW and a follower's end also come from
//! separate polls. Under `commit.quorum=isr` neither may show a member of the ISR behind HW, since
//! HW waits for every member.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stave_client::CommitQuorum;
use stave_protocol::{BrokerId, Offset};

use super::{ReplicaSample, Sample};

/// One replica in one sample.
pub(crate) struct Position<'a> {
    pub(crate) sample: &'a Sample,
    /// The broker's latest answer, raised to HW if the replica is known to have reached it.
    pub(crate) replica: ReplicaSample,
    /// Whether that answer is from this sample.
    pub(crate) answered: bool,
}

/// The brokers that told where their replica ends, in some sample.
pub(crate) fn brokers(samples: &[&Sample]) -> BTreeSet<BrokerId> {
    samples.iter().flat_map(|sample| &sample.replicas).map(|replica| replica.broker).collect()
}

/// A broker's replica in each of one partition's `samples`, from its first answer on.
pub(crate) fn positions<'a>(
    samples: &[&'a Sample],
    broker: BrokerId,
    quorum: CommitQuorum,
) -> Vec<Position<'a>> {
    let mut latest: Option<ReplicaSample> = None;
    let position = |&sample: &&'a Sample| {
        let answer = sample.replica(broker);
        latest = answer.or(latest);
        let mut replica = latest?;
        let holds_hw_back = quorum == CommitQuorum::Isr && sample.isr.contains(&broker);
        if let Some(committed) = sample.high_watermark.filter(|_| holds_hw_back) {
            replica.end = replica.end.max(committed);
            replica.durable_end = replica.durable_end.max(committed);
        }
        Some(Position { sample, replica, answered: answer.is_some() })
    };
    samples.iter().filter_map(position).collect()
}

/// The committed records that one replica had not flushed, and how long ago the oldest of them
/// was committed. The means are over time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplicaLag {
    pub(crate) broker: BrokerId,
    pub(crate) partition: usize,
    pub(crate) mean_records: f64,
    pub(crate) max_records: u64,
    pub(crate) mean_us: f64,
    pub(crate) max_us: f64,
}

impl ReplicaLag {
    /// The replica with the greatest mean lag during `measured_s`, if brokers told their offsets.
    pub(crate) fn of_slowest(
        all: &[Sample],
        measured_s: &Range<f64>,
        quorum: CommitQuorum,
    ) -> Option<Self> {
        let partitions = BTreeSet::from_iter(all.iter().map(|sample| sample.partition));
        let lags = partitions.into_iter().flat_map(|partition| {
            let samples = Vec::from_iter(all.iter().filter(|one| one.partition == partition));
            let brokers = brokers(&samples).into_iter();
            brokers.filter_map(move |broker| Self::of(&samples, broker, measured_s, quorum))
        });
        lags.max_by(|a, b| a.mean_records.total_cmp(&b.mean_records))
    }

    fn of(
        samples: &[&Sample],
        broker: BrokerId,
        measured_s: &Range<f64>,
        quorum: CommitQuorum,
    ) -> Option<Self> {
        let commits = Commits::new(samples);
        let mut lag = Self { broker, partition: samples.first()?.partition, ..Self::default() };
        let mut total_s = 0.0;
        for pair in positions(samples, broker, quorum).windows(2) {
            let Position { sample, replica, .. } = pair[1];
            let is_measured = measured_s.contains(&sample.at_s);
            let Some(committed) = sample.high_watermark.filter(|_| is_measured) else { continue };
            let records = (committed.0 - replica.durable_end.0).max(0) as u64;
            let since_s = commits.passed_s(replica.durable_end).filter(|_| records > 0);
            let us = since_s.map_or(0.0, |since_s| (sample.at_s - since_s) * 1e6);
            // Samples are denser during a fault, so each counts for the time since the one before.
            let weight_s = sample.at_s - pair[0].sample.at_s;
            total_s += weight_s;
            lag.mean_records += records as f64 * weight_s;
            lag.mean_us += us * weight_s;
            lag.max_records = lag.max_records.max(records);
            lag.max_us = lag.max_us.max(us);
        }
        (total_s > 0.0).then(|| Self {
            mean_records: lag.mean_records / total_s,
            mean_us: lag.mean_us / total_s,
            ..lag
        })
    }
}

/// The time of each sample, and the highest HW so far: a new leader may show an older one.
struct Commits(Vec<(f64, Offset)>);

impl Commits {
    fn new(samples: &[&Sample]) -> Self {
        let mut highest = Offset(0);
        let commit = |sample: &&Sample| {
            highest = highest.max(sample.high_watermark?);
            Some((sample.at_s, highest))
        };
        Self(samples.iter().filter_map(commit).collect())
    }

    /// When HW passed `offset`, supposing that it rose evenly between two samples.
    fn passed_s(&self, offset: Offset) -> Option<f64> {
        let index = self.0.partition_point(|&(_, committed)| committed <= offset);
        let &(after_s, above) = self.0.get(index)?;
        let Some(&(before_s, below)) = self.0[..index].last() else { return Some(after_s) };
        let share = (offset.0 + 1 - below.0) as f64 / (above.0 - below.0) as f64;
        Some(before_s + share * (after_s - before_s))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Broker 1 leads and commits 1,000 records a second. Broker 2 answers with `end`, if at all.
    fn sample(at_s: f64, end: Option<i64>) -> Sample {
        let committed = (at_s * 1e3) as i64;
        let replicas = [(1, Some(committed)), (2, end)].into_iter().filter_map(|(broker, end)| {
            let end = Offset(end?);
            Some(ReplicaSample { broker: BrokerId(broker), end, durable_end: end })
        });
        Sample {
            at_s,
            partition: 0,
            leader: Some(BrokerId(1)),
            isr: Vec::new(),
            high_watermark: Some(Offset(committed)),
            replicas: replicas.collect(),
        }
    }

    /// The broker, its mean and greatest lag in records, and the same in milliseconds.
    fn slowest(samples: &[Sample], measured_s: Range<f64>) -> Option<(i32, [f64; 4])> {
        let lag = ReplicaLag::of_slowest(samples, &measured_s, CommitQuorum::Isr)?;
        let figures =
            [lag.mean_records, lag.max_records as f64, lag.mean_us / 1e3, lag.max_us / 1e3];
        Some((lag.broker.0, figures.map(f64::round)))
    }

    #[test]
    fn a_steady_lag_that_is_shorter_than_a_round_is_found_in_records_and_in_time() {
        let samples = [1.0, 2.0, 3.0].map(|at_s| sample(at_s, Some((at_s * 1e3) as i64 - 51)));
        assert_eq!(slowest(&samples, 0.0..9.0), Some((2, [51.0, 51.0, 50.0, 50.0])));
    }

    #[test]
    fn a_silent_replica_falls_behind_and_dense_samples_do_not_weigh_more() {
        let ends = [(1.0, Some(1000)), (1.5, None), (2.0, None), (6.0, Some(6000))];
        let samples = ends.map(|(at_s, end)| sample(at_s, end));
        assert_eq!(slowest(&samples, 0.0..9.0), Some((2, [150.0, 1000.0, 150.0, 999.0])));
        assert_eq!(slowest(&samples, 3.0..9.0).unwrap().1, [0.0; 4]);
    }

    #[test]
    fn brokers_that_tell_no_offsets_have_no_lag() {
        let silent = |at_s| Sample { high_watermark: None, replicas: vec![], ..sample(at_s, None) };
        assert_eq!(slowest(&[silent(1.0), silent(2.0)], 0.0..9.0), None);
    }

    #[test]
    fn a_member_of_the_isr_can_lag_only_under_majority() {
        let isr = vec![BrokerId(1), BrokerId(2)];
        let samples = [(1.0, Some(990)), (2.0, Some(1990)), (3.0, None)]
            .map(|(at_s, end)| Sample { isr: isr.clone(), ..sample(at_s, end) });
        let most =
            |quorum| ReplicaLag::of_slowest(&samples, &(0.0..9.0), quorum).unwrap().max_records;
        assert_eq!([CommitQuorum::Isr, CommitQuorum::Majority].map(most), [0, 1010]);
    }
}
