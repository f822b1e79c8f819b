//! Divides the brokers' replication throttles among the shards that send.
//!
//! Every shard computes this from the same metadata, so shards need not coordinate. A rate is
//! shared equally by the replicas that it covers, and their shares grow as others join their ISRs.

use std::collections::{BTreeMap, BTreeSet};

use stave_engine::Throttle;
use stave_protocol::{BrokerId, PartitionId, TopicId};

use crate::config::throttle::{self, Side};
use crate::metadata::{Image, Partitions};

/// The indexes of the partitions with a replica outside the ISR. No other is ever throttled.
#[derive(Default)]
pub(super) struct UnderReplicated(BTreeMap<TopicId, BTreeSet<usize>>);

impl UnderReplicated {
    /// Moves on from `old` to `new`, at the cost of what has changed.
    pub(super) fn update(&mut self, old: &Image, new: &Image) {
        let no_partitions = Partitions::default();
        for (before, topic) in new.changed_topics(old) {
            let indexes = self.0.entry(topic.id).or_default();
            let known = before.map_or(&no_partitions, |before| &before.partitions);
            for index in topic.partitions.changed_since(known) {
                let state = &topic.partitions[index].state;
                if state.replicas.iter().all(|id| state.isr.contains(id)) {
                    indexes.remove(&index);
                } else {
                    indexes.insert(index);
                }
            }
        }
        self.0.retain(|id, indexes| !indexes.is_empty() && new.topics.contains_key(id));
    }
}

/// One shard's share of each broker's throttle, for the partitions that it `owns` on `broker`. The
/// key is the broker whose rate is shared.
pub(super) fn shares(
    image: &Image,
    under_replicated: &UnderReplicated,
    broker: BrokerId,
    owns: impl Fn(PartitionId) -> bool,
) -> BTreeMap<BrokerId, Throttle> {
    let side = |id| if id == broker { Side::Leader } else { Side::Follower };
    let rate = |&id: &BrokerId| Some((id, throttle::rate(&image.broker_settings, id, side(id))?));
    let rates = BTreeMap::from_iter(image.brokers.keys().filter_map(rate));
    if rates.is_empty() {
        return BTreeMap::new();
    }

    let (mut shares, mut totals) = (BTreeMap::<_, Throttle>::new(), BTreeMap::<_, u128>::new());
    for (id, indexes) in &under_replicated.0 {
        let topic = &image.topics[id];
        let sending = throttle::Replicas::of(&topic.settings, Side::Leader);
        let receiving = throttle::Replicas::of(&topic.settings, Side::Follower);
        for (index, partition) in indexes.iter().map(|&at| (at as i32, &topic.partitions[at])) {
            let (id, state) = (PartitionId { topic: topic.id, index }, &partition.state);
            // Below `min.insync.replicas` producers wait for these replicas, so do not throttle.
            let takes_writes = state.isr.len() >= partition.min_isr(topic);
            let Some(leader) = state.leader.filter(|_| takes_writes) else { continue };
            let catches_up = |id: &&BrokerId| !state.isr.contains(id) && image.is_active(**id);
            for &follower in state.replicas.iter().filter(catches_up) {
                let limiting = [
                    (leader == broker && sending.contains(index, leader)).then_some(leader),
                    (follower != broker && receiving.contains(index, follower)).then_some(follower),
                ];
                for owner in limiting.into_iter().flatten().filter(|id| rates.contains_key(id)) {
                    *totals.entry(owner).or_default() += 1;
                    if leader == broker && owns(id) {
                        shares.entry(owner).or_default().copies.insert((id, follower));
                    }
                }
            }
        }
    }
    for (owner, share) in &mut shares {
        let part = u128::from(rates[owner]) * share.copies.len() as u128;
        share.bytes_per_second = part.div_ceil(totals[owner]) as u64;
    }
    shares
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use stave_engine::PartitionState;
    use stave_protocol::BrokerEpoch;

    use super::*;
    use crate::metadata::{Broker, BrokerStatus, Partition, Topic};

    /// Brokers 1, 1 and 2 lead three partitions. Broker 3 and the fenced 4 are in none of the ISRs.
    fn image(side: &str, listed: &str, rates: &[(Option<i32>, u64)]) -> Image {
        let broker = |id| Broker {
            version: 1,
            epoch: BrokerEpoch(1),
            status: if id == 4 { BrokerStatus::Fenced } else { BrokerStatus::Active },
            listeners: BTreeMap::new(),
            internal: Default::default(),
            shards: 1,
            rack: None,
            cluster_defaults: Default::default(),
            incarnation: Default::default(),
            directory: Default::default(),
        };
        let partition = |leader| {
            let state = PartitionState {
                replicas: [1, 2, 3, 4].map(BrokerId).into(),
                isr: [1, 2].map(BrokerId).into(),
                leader: Some(BrokerId(leader)),
                leader_epoch: Default::default(),
                ..PartitionState::default()
            };
            Partition::new(state)
        };
        let set = |name, value| [(format!("{side}.replication.throttled.{name}"), value)].into();
        let topic = Topic {
            id: TopicId::default(),
            name: "t".into(),
            settings: set("replicas", listed.to_owned()),
            min_insync_replicas: 2,
            commit_quorum: Default::default(),
            partitions: [1, 1, 2].map(partition).into_iter().collect(),
        };
        let rate =
            |&(id, rate): &(Option<i32>, u64)| (id.map(BrokerId), set("rate", rate.to_string()));
        Image {
            brokers: (1..=4).map(|id| (BrokerId(id), broker(id))).collect(),
            topics: [(topic.id, Arc::new(topic))].into_iter().collect(),
            broker_settings: rates.iter().map(rate).collect(),
            ..Image::default()
        }
    }

    /// For the shard that owns only partition `index`: each throttle's broker, rate and followers.
    fn share(image: &Image, broker: i32, index: i32) -> Vec<(i32, u64, Vec<i32>)> {
        let mut short = UnderReplicated::default();
        short.update(&Image::default(), image);
        let shares = shares(image, &short, BrokerId(broker), |id| id.index == index).into_iter();
        let followers = |one: &Throttle| one.copies.iter().map(|(_, id)| id.0).collect();
        shares.map(|(owner, one)| (owner.0, one.bytes_per_second, followers(&one))).collect()
    }

    #[test]
    fn a_leaders_rate_is_shared_by_its_shards_and_covers_only_those_that_catch_up() {
        let image = image("leader", "*", &[(None, 600), (Some(2), 50)]);
        assert_eq!(share(&image, 1, 0), [(1, 300, vec![3])]);
        assert_eq!(share(&image, 2, 2), [(2, 50, vec![3])]);
        assert_eq!(share(&image, 2, 0), []);
    }

    #[test]
    fn a_partition_is_looked_at_only_until_its_isr_is_full_or_its_topic_is_gone() {
        let (first, mut short) = (image("leader", "*", &[]), UnderReplicated::default());
        short.update(&Image::default(), &first);
        let mut second = first.clone();
        let state = &mut Arc::make_mut(&mut second.topics[&TopicId::default()]).partitions[1].state;
        state.isr = state.replicas.clone();
        short.update(&first, &second);
        assert_eq!(short.0[&TopicId::default()], BTreeSet::from([0, 2]));
        short.update(&second, &Image::default());
        assert!(short.0.is_empty());
    }

    #[test]
    fn a_partition_below_its_minimum_is_not_throttled() {
        let mut image = image("leader", "*", &[(None, 600)]);
        Arc::make_mut(&mut image.topics[&TopicId::default()]).min_insync_replicas = 3;
        assert_eq!(share(&image, 1, 0), []);
    }

    #[test]
    fn a_followers_rate_is_shared_by_all_its_leaders_for_the_listed_replicas() {
        let image = image("follower", "0:3, 2:3,1:2", &[(Some(3), 600)]);
        assert_eq!(share(&image, 1, 0), [(3, 300, vec![3])]);
        assert_eq!(share(&image, 2, 2), [(3, 300, vec![3])]);
        assert_eq!(share(&image, 1, 1), []);
    }
}
