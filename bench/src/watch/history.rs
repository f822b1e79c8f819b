//! Builds one view of a topic from the answers of brokers that may disagree. Does no IO.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use stave_protocol::tags::Position;
use stave_protocol::{BrokerId, PartitionId};

use super::poller::Answer;
use super::{ReplicaSample, Sample};

/// With three brokers, each broker leads one of the sampled partitions.
const SAMPLED_PARTITIONS: usize = 3;
const ROUNDS_MAX: usize = 1024;

type Positions = Vec<(PartitionId, Position)>;

/// The topic after one round.
pub(crate) struct Status {
    /// Partition 0.
    pub(crate) first: Sample,
    /// Whether every partition has a leader, and all its replicas in the ISR.
    pub(crate) is_whole: bool,
    /// The brokers that lead some partition.
    pub(crate) leaders: BTreeSet<BrokerId>,
}

/// The brokers that have had each part in the topic at any time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Membership {
    pub(crate) replicas: BTreeSet<BrokerId>,
    pub(crate) leaders: BTreeSet<BrokerId>,
    pub(crate) out_of_sync: BTreeSet<BrokerId>,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) membership: Membership,
    /// The newest that any broker has said of each partition.
    partitions: BTreeMap<i32, MetadataResponsePartition>,
    smallest_isr: Option<usize>,
    rounds: Vec<Vec<Sample>>,
    rounds_seen: u64,
    /// How often `rounds` has been full, and lost every second entry.
    halvings: u32,
}

impl History {
    /// Takes one round's answers. None if they do not describe the topic.
    pub(super) fn record(
        &mut self,
        at: Duration,
        is_measured: bool,
        answers: &[Answer<Positions>],
    ) -> Option<Status> {
        answers.iter().find(|answer| !answer.partitions.is_empty())?;
        self.learn(answers);
        for partition in self.partitions.values() {
            let replicas = partition.replica_nodes.iter();
            let out_of_sync =
                replicas.clone().filter(|id| is_measured && !partition.isr_nodes.contains(id));
            self.membership.out_of_sync.extend(out_of_sync.map(|id| BrokerId(id.0)));
            self.membership.replicas.extend(replicas.map(|id| BrokerId(id.0)));
            self.membership.leaders.extend(leader(partition));
        }
        if is_measured {
            let led = self.partitions.values().filter(|partition| leader(partition).is_some());
            let sizes = led.map(|partition| partition.isr_nodes.len());
            self.smallest_isr = sizes.chain(self.smallest_isr).min();
        }
        let sampled = self.partitions.values().take(SAMPLED_PARTITIONS);
        let samples: Vec<_> = sampled.map(|partition| sample(at, partition, answers)).collect();
        let is_whole = self.partitions.values().all(|partition| {
            leader(partition).is_some()
                && partition.isr_nodes.len() == partition.replica_nodes.len()
        });
        let leaders = self.partitions.values().filter_map(leader).collect();
        let status = Status { first: samples.first()?.clone(), is_whole, leaders };
        self.keep(samples);
        Some(status)
    }

    /// The smallest ISR of the measured load, and the samples.
    pub(crate) fn finish(self) -> (Option<usize>, Vec<Sample>) {
        (self.smallest_isr, self.rounds.concat())
    }

    /// A broker that is cut off has stale metadata, so the highest leader epoch wins. Within an
    /// epoch the leader's answer wins, since its ISR is the one that writes wait for.
    fn learn(&mut self, answers: &[Answer<Positions>]) {
        for from_leader in [false, true] {
            for answer in answers {
                let is_turn = |told: &&_| (leader(told) == Some(answer.broker)) == from_leader;
                for told in answer.partitions.iter().filter(is_turn) {
                    let known = self.partitions.entry(told.partition_index).or_default();
                    if told.leader_epoch >= known.leader_epoch {
                        known.clone_from(told);
                    }
                }
            }
        }
    }

    fn keep(&mut self, samples: Vec<Sample>) {
        if self.rounds.len() == ROUNDS_MAX {
            self.rounds = self.rounds.drain(..).step_by(2).collect();
            self.halvings += 1;
        }
        if self.rounds_seen.trailing_zeros() >= self.halvings {
            self.rounds.push(samples);
        }
        self.rounds_seen += 1;
    }
}

fn leader(partition: &MetadataResponsePartition) -> Option<BrokerId> {
    (*partition.leader_id >= 0).then_some(BrokerId(*partition.leader_id))
}

fn sample(
    at: Duration,
    partition: &MetadataResponsePartition,
    answers: &[Answer<Positions>],
) -> Sample {
    let position = |answer: &Answer<Positions>| {
        let mut held = answer.tagged.iter().flatten();
        let (_, position) = held.find(|(id, _)| id.index == partition.partition_index)?;
        Some((answer.broker, *position))
    };
    let positions: BTreeMap<_, _> = answers.iter().filter_map(position).collect();
    let replica =
        |(&broker, &Position { end, durable_end, .. })| ReplicaSample { broker, end, durable_end };
    Sample {
        at_s: at.as_secs_f64(),
        partition: partition.partition_index as usize,
        leader: leader(partition),
        isr: partition.isr_nodes.iter().map(|id| BrokerId(id.0)).collect(),
        high_watermark: leader(partition).and_then(|id| Some(positions.get(&id)?.high_watermark)),
        replicas: positions.iter().map(replica).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a broker that is not Stave, about one partition on brokers 1 to 3.
    fn answer(broker: i32, epoch: i32, leader: i32, isr: &[i32]) -> Answer<Positions> {
        let ids = |ids: &[i32]| ids.iter().map(|&id| id.into()).collect();
        let partition = MetadataResponsePartition::default()
            .with_leader_epoch(epoch)
            .with_leader_id(leader.into())
            .with_replica_nodes(ids(&[1, 2, 3]))
            .with_isr_nodes(ids(isr));
        Answer { broker: BrokerId(broker), partitions: vec![partition], tagged: None }
    }

    #[test]
    fn the_newest_epoch_is_believed_and_within_it_the_leader() {
        let mut history = History::default();
        let stale = || answer(1, 0, 1, &[1, 2, 3]);
        let answers = [answer(2, 1, 2, &[2]), answer(3, 1, 2, &[2, 3]), stale()];
        for round in [&answers[..], &[stale()]] {
            let Status { first, is_whole, .. } =
                history.record(Duration::ZERO, true, round).unwrap();
            assert_eq!((first.leader, first.isr), (Some(BrokerId(2)), vec![BrokerId(2)]));
            assert_eq!((first.high_watermark, first.replicas, is_whole), (None, vec![], false));
        }
    }

    #[test]
    fn the_smallest_isr_is_that_of_a_led_partition_in_the_measured_load() {
        let mut history = History::default();
        history.record(Duration::ZERO, false, &[answer(1, 0, 1, &[1])]);
        history.record(Duration::ZERO, true, &[answer(1, 0, 1, &[1, 2])]);
        history.record(Duration::ZERO, true, &[answer(2, 1, -1, &[])]);
        history.record(Duration::ZERO, true, &[answer(2, 2, 2, &[1, 2, 3])]);
        assert!(history.record(Duration::ZERO, true, &[]).is_none());
        assert_eq!(history.finish().0, Some(2));
    }

    #[test]
    fn a_long_run_keeps_a_bounded_number_of_evenly_spaced_samples() {
        let mut history = History::default();
        for second in 0..5000 {
            history.record(Duration::from_secs(second), true, &[answer(1, 0, 1, &[1, 2, 3])]);
        }
        let times = Vec::from_iter(history.finish().1.iter().map(|sample| sample.at_s as u64));
        assert_eq!(times, Vec::from_iter((0..5000).step_by(8)));
    }
}
