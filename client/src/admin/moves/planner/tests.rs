//! What holds for every plan, over random clusters.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use fastrand::Rng;
use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
struct Layout {
    brokers: Vec<BrokerId>,
    racks: BTreeMap<BrokerId, String>,
    partitions: Vec<Placement>,
}

/// Four to eight brokers, of which the last few may be new, with up to four topics.
fn layouts(racks: RangeInclusive<u8>, factors: RangeInclusive<usize>) -> BoxedStrategy<Layout> {
    let build = move |(count, racks, seed): (usize, u8, u64)| {
        let mut rng = Rng::with_seed(seed);
        let brokers = Vec::from_iter((1..=count as i32).map(BrokerId));
        let (mut old, mut partitions) = (brokers[..rng.usize(3..=count)].to_vec(), Vec::new());
        for topic in 0..rng.usize(1..5) {
            let factor = rng.usize(factors.clone());
            for _ in 0..rng.usize(1..30) {
                rng.shuffle(&mut old);
                partitions.push((topic, old[..factor].to_vec()));
            }
        }
        let racks = brokers.iter().map(|&id| (id, rng.u8(..racks).to_string())).collect();
        Layout { brokers, racks, partitions }
    };
    (4..=8_usize, racks, any::<u64>()).prop_map(build).boxed()
}

impl Layout {
    fn planner(&self, without: Option<BrokerId>) -> Planner {
        let hosts = self.brokers.iter().copied().filter(|&id| Some(id) != without);
        Planner::new(hosts.collect(), self.racks.clone(), self.partitions.clone())
    }

    fn with(&self, partitions: Vec<Placement>) -> Self {
        let is_sound = |(_, one): &Placement| BTreeSet::from_iter(one).len() == one.len();
        assert!(partitions.iter().all(is_sound) && partitions.len() == self.partitions.len());
        Self { partitions, ..self.clone() }
    }

    fn rebalanced(&self) -> Self {
        self.with(self.planner(None).rebalance())
    }

    fn holds(&self, broker: &BrokerId) -> usize {
        self.partitions.iter().filter(|(_, replicas)| replicas.contains(broker)).count()
    }

    fn leads(&self, broker: &BrokerId) -> usize {
        self.partitions.iter().filter(|(_, replicas)| replicas[0] == *broker).count()
    }

    fn racks_of(&self, brokers: &[BrokerId]) -> usize {
        BTreeSet::from_iter(brokers.iter().map(|id| &self.racks[id])).len()
    }

    /// Each partition's replicas here, and in `after`.
    fn beside<'a>(
        &'a self,
        after: &'a Self,
    ) -> impl Iterator<Item = (&'a [BrokerId], &'a [BrokerId])> {
        self.partitions.iter().zip(&after.partitions).map(|(old, new)| (&old.1[..], &new.1[..]))
    }

    fn copies_to_reach(&self, after: &Self) -> usize {
        self.beside(after).map(|(old, new)| new.iter().filter(|id| !old.contains(id)).count()).sum()
    }
}

fn is_even(counts: impl Iterator<Item = usize> + Clone) -> bool {
    counts.clone().max().unwrap() <= counts.min().unwrap() + 1
}

proptest! {
    #[test]
    fn without_racks_a_rebalance_is_even_and_copies_no_more_than_it_must(before in layouts(1..=1, 1..=3)) {
        let after = before.rebalanced();
        prop_assert!(is_even(after.brokers.iter().map(|id| after.holds(id))));
        let loads = Vec::from_iter(before.brokers.iter().map(|id| before.holds(id)));
        let (total, brokers) = (loads.iter().sum::<usize>(), loads.len());
        let surplus: usize = loads.iter().map(|n| n.saturating_sub(total.div_ceil(brokers))).sum();
        let lack: usize = loads.iter().map(|&n| (total / brokers).saturating_sub(n)).sum();
        prop_assert_eq!(before.copies_to_reach(&after), surplus.max(lack));
    }

    #[test]
    fn with_one_replication_factor_leaders_end_up_even(
        before in (1..=3_usize).prop_flat_map(|factor| layouts(1..=1, factor..=factor)),
    ) {
        let after = before.rebalanced();
        prop_assert!(is_even(after.brokers.iter().map(|id| after.leads(id))));
    }

    #[test]
    fn a_rebalance_uses_every_rack_evens_each_and_leaves_nothing_to_do(before in layouts(1..=4, 1..=3)) {
        let after = before.rebalanced();
        for (old, new) in before.beside(&after) {
            prop_assert_eq!(new.len(), old.len());
            prop_assert_eq!(after.racks_of(new), new.len().min(after.racks_of(&after.brokers)));
        }
        for rack in after.racks.values() {
            let brokers = after.brokers.iter().filter(|id| after.racks[id] == *rack);
            prop_assert!(is_even(brokers.map(|id| after.holds(id))));
        }
        prop_assert_eq!(after.rebalanced().partitions, after.partitions);
    }

    #[test]
    fn a_drain_copies_only_the_brokers_own_replicas_and_keeps_them_apart(layout in layouts(1..=4, 1..=3)) {
        let (before, drained) = (layout.rebalanced(), BrokerId(1));
        let after = before.with(before.planner(Some(drained)).drain(drained));
        prop_assert_eq!(after.holds(&drained), 0);
        prop_assert_eq!(before.copies_to_reach(&after), before.holds(&drained));
        for (old, new) in before.beside(&after) {
            prop_assert!(new.len() == old.len() && (old == new || old.contains(&drained)));
            prop_assert_eq!(after.racks_of(new), new.len().min(after.racks_of(&after.brokers[1..])));
        }
    }

    #[test]
    fn a_new_replication_factor_only_adds_or_only_removes(
        layout in layouts(1..=4, 1..=3),
        factor in 1..=4_usize,
    ) {
        let before = layout.rebalanced();
        let after = before.with(before.planner(None).replicate(0, factor));
        for ((old, new), (topic, _)) in before.beside(&after).zip(&before.partitions) {
            let (fewer, more) = if old.len() < new.len() { (old, new) } else { (new, old) };
            prop_assert_eq!(new.len(), if *topic == 0 { factor } else { old.len() });
            prop_assert!(old[0] == new[0] && fewer.iter().all(|id| more.contains(id)));
            prop_assert_eq!(after.racks_of(new), new.len().min(after.racks_of(&after.brokers)));
        }
    }
}

fn three_brokers_and_a_new_one(topics: usize, partitions: i32) -> Layout {
    let replicas = |index: i32| Vec::from_iter((0..3).map(|nth| BrokerId((index + nth) % 3 + 1)));
    let topic = |topic| (0..partitions).map(move |index| (topic, replicas(index)));
    let brokers = Vec::from_iter((1..=4).map(BrokerId));
    Layout { brokers, racks: BTreeMap::new(), partitions: (0..topics).flat_map(topic).collect() }
}

#[test]
fn a_new_broker_gets_its_share_of_every_topic() {
    let after = three_brokers_and_a_new_one(5, 12).rebalanced();
    for topic in after.partitions.chunks(12) {
        let topic = Layout { partitions: topic.to_vec(), ..after.clone() };
        assert!(topic.brokers.iter().all(|id| topic.holds(id) == 9), "{topic:?}");
        assert!(topic.brokers.iter().all(|id| topic.leads(id).abs_diff(3) <= 1), "{topic:?}");
    }
}

#[test]
fn fewer_replicas_lose_the_broker_that_is_down() {
    let before = three_brokers_and_a_new_one(1, 6);
    let after = before.with(before.planner(Some(BrokerId(2))).replicate(0, 2));
    assert_eq!(after.holds(&BrokerId(2)), 0);
}
