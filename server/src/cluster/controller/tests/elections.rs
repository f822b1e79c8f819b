use std::collections::BTreeSet;

use stave_protocol::{LeaderEpoch, ShardId};

use super::*;

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN: (&str, &str) = ("unclean.leader.election.enable", "true");

#[test]
fn the_next_isr_member_in_assignment_order_takes_over_and_keeps_the_lead() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 3, 2], &[]);
    cluster.stop(&[1]);
    assert_eq!(cluster.roles(partition), (Some(3), vec![3, 2], vec![]));
    cluster.start(1);
    cluster.propose(partition, &[1, 2, 3]);
    assert_eq!(cluster.roles(partition), (Some(3), vec![1, 3, 2], vec![]));
    assert_eq!(cluster.partition(partition).state.leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_restarted_leader_never_resumes_its_epoch_even_as_the_sole_replica() {
    let mut cluster = Cluster::of(1);
    let partition = cluster.partition_on(&[1], &[]);
    let restart = cluster.registration(1);
    assert_eq!(cluster.register(&restart), Answer::Accepted);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1]));
    cluster.heartbeat(1);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![]));
    assert_eq!(cluster.partition(partition).state.leader_epoch, LeaderEpoch(2));
}

#[test]
fn a_replica_that_left_while_the_watermark_could_move_is_never_elected() {
    let mut cluster = Cluster::of(2);
    let partition = cluster.partition_on(&[1, 2], &[(MIN_ISR, "1")]);
    cluster.stop(&[2]);
    cluster.stop(&[1]);
    cluster.start(2);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1]));
    cluster.start(1);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![]));
}

#[test]
fn a_replica_that_left_below_the_minimum_may_lead_even_after_a_crash() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[(MIN_ISR, "2")]);
    (1..=3).rev().for_each(|broker| cluster.stop(&[broker]));
    cluster.start(3);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2]));
    cluster.start(2);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2]));
    cluster.start(1);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![2]));
    cluster.propose(partition, &[1, 3]);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1, 3], vec![]));
}

#[test]
fn brokers_whose_sessions_end_together_all_stay_eligible() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.stop(&[1, 2, 3]);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![1, 2, 3]));
}

#[test]
fn a_minimum_above_the_replica_count_means_all_of_them() {
    let mut cluster = Cluster::of(2);
    let partition = cluster.partition_on(&[1, 2], &[(MIN_ISR, "5")]);
    cluster.stop(&[2]);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![2]));
}

#[test]
fn a_new_disk_is_not_eligible_and_the_last_leader_is_no_fallback() {
    let mut cluster = Cluster::of(1);
    let partition = cluster.partition_on(&[1], &[]);
    cluster.stop(&[1]);
    cluster.start_on_new_disk(1);
    assert_eq!(cluster.roles(partition), (None, vec![], vec![]));
}

#[test]
fn a_damaged_shard_loses_eligibility_for_its_own_partitions_only() {
    let mut cluster = Cluster::of(1);
    let topic = cluster.create(new_topic("orders", 6, 1)).unwrap().id;
    let damage = Damage { shards: vec![ShardId(1)], shards_then: 3 };
    let restart = Registration { damage, ..cluster.registration(1) };
    cluster.start_as(&restart);
    for partition in (0..6).map(|index| PartitionId { topic, index }) {
        let expected = match partition.shard(3) {
            ShardId(1) => (None, vec![], vec![]),
            _ => (Some(1), vec![1], vec![]),
        };
        assert_eq!(cluster.roles(partition), expected);
    }
}

#[test]
fn an_unclean_election_comes_last_and_ends_all_eligibility() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[(MIN_ISR, "2"), UNCLEAN]);
    cluster.propose(partition, &[1, 3]);
    cluster.propose(partition, &[1]);
    cluster.stop(&[1]);
    assert_eq!(cluster.roles(partition), (Some(3), vec![3], vec![1]));
    cluster.stop(&[3]);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2], vec![]));
}

#[test]
fn a_controller_that_allows_unclean_elections_holds_those_that_no_topic_forbids() {
    let mut cluster = Cluster::of(2);
    let silent = cluster.partition_on(&[1, 2], &[]);
    let forbidding = cluster.partition_on(&[1, 2], &[(UNCLEAN.0, "false")]);
    cluster.stop(&[2]);
    cluster.stop(&[1]);
    cluster.start(2);
    assert_eq!(cluster.roles(silent).0, None);
    cluster.fail_over(ControllerConfig { unclean_leader_election: true, ..settings() });
    assert_eq!((cluster.roles(silent).0, cluster.roles(forbidding).0), (Some(2), None));
}

/// A model keeps the set of replicas that hold every acknowledged record.
#[test]
fn whatever_happens_only_a_replica_with_every_acknowledged_record_is_in_the_isr_or_elr() {
    let mut elections = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::of(4);
        let minimum = random.usize(1..=3);
        let id = cluster.partition_on(&[1, 2, 3, 4], &[(MIN_ISR, &minimum.to_string())]);
        let mut complete = BTreeSet::from([1, 2, 3, 4]);
        for _ in 0..60 {
            let before = cluster.partition(id).clone();
            let (leader, mut isr, _) = cluster.roles(id);
            let broker = random.i32(1..=4);
            match random.u8(..20) {
                0..4 => cluster.stop(&[broker]),
                4..9 => cluster.start(broker),
                9 if !cluster.running.contains(&broker) => {
                    complete.remove(&broker);
                    cluster.start_on_new_disk(broker);
                }
                10 => cluster.fail_over(settings()),
                11..13 if leader.is_some() => {
                    isr.retain(|&member| member != broker);
                    cluster.propose(id, &isr);
                }
                13..18 if leader.is_some() && cluster.running.contains(&broker) => {
                    complete.insert(broker);
                    isr.push(broker);
                    cluster.propose(id, &isr);
                }
                _ if isr.len() >= minimum => complete = isr.into_iter().collect(),
                _ => {}
            }

            let (after, (new_leader, isr, eligible)) = (cluster.partition(id), cluster.roles(id));
            let runs = |broker| cluster.running.contains(broker);
            assert!(isr.iter().chain(&eligible).all(|one| complete.contains(one)), "seed {seed}");
            assert!(isr.iter().all(runs), "seed {seed}");
            match new_leader {
                Some(leader) => assert!(isr.contains(&leader), "seed {seed}"),
                None => {
                    let present = eligible.iter().filter(|one| runs(one)).count();
                    let waits = present == 1 && eligible.len() > 1;
                    assert!(isr.is_empty() && (present == 0 || waits), "seed {seed}");
                }
            }
            if new_leader != leader {
                assert!(after.state.leader_epoch > before.state.leader_epoch, "seed {seed}");
                elections += 1;
            }
            let bumped = after.state.partition_epoch > before.state.partition_epoch;
            assert_eq!(bumped, *after != before, "seed {seed}");
        }
    }
    assert!(elections > 1000, "{elections}");
}
