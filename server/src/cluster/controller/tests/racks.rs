//! Placement where brokers name their racks.

use std::collections::BTreeSet;

use super::*;

/// Broker `n` is in the rack that the `n`th letter names.
fn cluster_in(racks: &str) -> Cluster {
    let mut cluster = Cluster::of(0);
    for (broker, rack) in (1..).zip(racks.chars()) {
        let registration = Registration { rack: Some(rack.into()), ..cluster.registration(broker) };
        cluster.start_as(&registration);
    }
    cluster
}

fn layout(cluster: &Cluster) -> Vec<&[BrokerId]> {
    let partitions = cluster.image.topics.values().flat_map(|topic| topic.partitions.iter());
    partitions.map(|partition| &partition.state.replicas[..]).collect()
}

fn racks_of(cluster: &Cluster, replicas: &[BrokerId]) -> usize {
    BTreeSet::from_iter(replicas.iter().map(|id| &cluster.image.brokers[id].rack)).len()
}

#[test]
fn every_partition_is_in_as_many_racks_as_it_can_be() {
    for (racks, count) in [("aabbcc", 3), ("aaaabc", 3), ("abab", 2), ("abcde", 5), ("aaab", 2)] {
        for replicas in 1..=4 {
            let mut cluster = cluster_in(racks);
            cluster.create(new_topic("t", 17, replicas as i16)).unwrap();
            for one in layout(&cluster) {
                assert_eq!(BTreeSet::from_iter(one).len(), replicas);
                assert_eq!(racks_of(&cluster, one), replicas.min(count), "{racks}: {one:?}");
            }
        }
    }
}

#[test]
fn equal_racks_share_replicas_and_leaders_evenly_however_the_topics_are_cut() {
    for (topics, partitions) in [(1, 60), (60, 1), (12, 5)] {
        let mut cluster = cluster_in("aabbcc");
        for name in 0..topics {
            cluster.create(new_topic(&name.to_string(), partitions, 3)).unwrap();
        }
        let layout = layout(&cluster);
        for broker in cluster.image.brokers.keys() {
            assert_eq!(layout.iter().filter(|one| one[0] == *broker).count(), 10);
            assert!(layout.iter().filter(|one| one.contains(broker)).count().abs_diff(30) <= 1);
        }
    }
}

#[test]
fn a_broker_that_is_down_is_used_only_for_the_sake_of_its_rack() {
    let mut cluster = cluster_in("aabbc");
    cluster.stop(&[2, 5]);
    cluster.create(new_topic("t", 12, 3)).unwrap();
    for one in layout(&cluster) {
        assert!(one[1..].contains(&BrokerId(5)) && !one.contains(&BrokerId(2)), "{one:?}");
    }
}
