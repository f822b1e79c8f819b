//! The minimum ISR of each partition, which `commit.quorum=majority` may raise above
//! `min.insync.replicas`, and which never exceeds the number of replicas.

use std::collections::BTreeMap;

use super::settings::TopicSettings;
use super::{Admin, Partition, PartitionName, Topic};
use crate::commit::CommitRule;

/// What decides the minimum ISR of some topics.
pub(super) struct Minimums {
    rules: BTreeMap<String, CommitRule>,
    /// The replication factor of each moving partition before its move. Metadata also lists the
    /// replicas that are being added, which do not raise the minimum.
    before_move: BTreeMap<PartitionName, usize>,
}

impl Minimums {
    pub(super) fn rule(&self, topic: &str) -> Option<CommitRule> {
        self.rules.get(topic).copied()
    }

    /// None if no broker told the topic's settings.
    pub(super) fn of(&self, topic: &str, partition: &Partition) -> Option<usize> {
        let before_move = self.before_move.get(&(topic.to_owned(), partition.partition));
        Some(self.rule(topic)?.min_isr(before_move.copied().unwrap_or(partition.replicas.len())))
    }

    /// Whether the partition has a leader, and refuses acks=all until a replica rejoins its ISR.
    pub(super) fn is_under(&self, topic: &str, partition: &Partition) -> bool {
        partition.is_led_and_under_replicated()
            && self.of(topic, partition).is_some_and(|least| partition.isr.len() < least)
    }
}

impl Partition {
    fn is_led_and_under_replicated(&self) -> bool {
        self.leader.is_some() && !self.osr.is_empty()
    }
}

impl Admin {
    /// How many replicas a write to `topic` needs. None if no broker tells its settings.
    pub fn commit_rule(&mut self, topic: &Topic) -> Option<CommitRule> {
        CommitRule::from_settings(&self.topic_settings([topic]).get(&topic.name)?.all)
    }

    pub(super) fn minimums(
        &mut self,
        topics: &[Topic],
        settings: &BTreeMap<String, TopicSettings>,
    ) -> Minimums {
        let rules = BTreeMap::from_iter(settings.iter().filter_map(|(name, settings)| {
            Some((name.clone(), CommitRule::from_settings(&settings.all)?))
        }));
        // Under `isr` a move can only lower the cap, and its new replicas begin out of sync.
        let may_depend_on_a_move = |topic: &Topic| {
            let may_be_moving = topic.partitions.iter().any(|one| !one.osr.is_empty());
            rules.get(&topic.name).is_some_and(|rule| {
                rule.is_majority() || (may_be_moving && rule.min_insync_replicas > 1)
            })
        };
        let moves =
            if topics.iter().any(may_depend_on_a_move) { self.survey_moves() } else { Vec::new() };
        let before_move = moves.into_iter().map(|one| ((one.topic, one.partition), one.from.len()));
        Minimums { rules, before_move: before_move.collect() }
    }

    pub(super) fn count_under_min_isr(&mut self, topics: &[Topic]) -> usize {
        let is_suspect =
            |topic: &&Topic| topic.partitions.iter().any(Partition::is_led_and_under_replicated);
        let settings = self.topic_settings(topics.iter().filter(is_suspect));
        let minimums = self.minimums(topics, &settings);
        let count = |topic: &Topic| {
            topic.partitions.iter().filter(|one| minimums.is_under(&topic.name, one)).count()
        };
        topics.iter().map(count).sum()
    }
}

#[cfg(test)]
mod tests {
    use stave_protocol::BrokerId;

    use super::*;
    use crate::commit::CommitQuorum;

    fn is_under(rule: CommitRule, in_sync: i32, replicas: i32, before: Option<usize>) -> bool {
        let minimums = Minimums {
            rules: [("orders".into(), rule)].into(),
            before_move: before.map(|count| (("orders".into(), 0), count)).into_iter().collect(),
        };
        let [replicas, isr, osr] =
            [0..replicas, 0..in_sync, in_sync..replicas].map(|ids| ids.map(BrokerId).collect());
        let partition = Partition { partition: 0, leader: Some(BrokerId(0)), replicas, isr, osr };
        minimums.is_under("orders", &partition)
    }

    #[test]
    fn a_majority_topic_needs_a_majority_of_the_replicas_that_it_had_before_any_move() {
        let [isr, majority] = [CommitQuorum::Isr, CommitQuorum::Majority]
            .map(|quorum| CommitRule { quorum: Some(quorum), min_insync_replicas: 1 });
        assert!(!is_under(isr, 1, 3, None));
        assert!(is_under(majority, 1, 3, None));
        assert!(!is_under(majority, 2, 3, None));
        assert!(is_under(majority, 3, 6, None));
        assert!(!is_under(majority, 3, 6, Some(3)));
    }

    #[test]
    fn an_isr_topic_needs_no_more_replicas_than_it_had_before_any_move() {
        let rule = CommitRule { quorum: Some(CommitQuorum::Isr), min_insync_replicas: 3 };
        assert!(is_under(rule, 2, 3, None));
        assert!(is_under(rule, 1, 3, Some(2)));
        assert!(!is_under(rule, 2, 3, Some(2)));
    }
}
