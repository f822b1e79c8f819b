use stave_protocol::{LeaderEpoch, PartitionEpoch};

use super::*;

#[test]
fn a_leader_shrinks_and_expands_the_isr_within_its_epoch() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    assert_eq!(cluster.propose(partition, &[1, 2]), IsrOutcome::Settled);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1, 2], vec![]));
    assert_eq!(cluster.propose(partition, &[3, 1, 2]), IsrOutcome::Settled);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1, 2, 3], vec![]));
    let state = &cluster.partition(partition).state;
    assert_eq!((state.leader_epoch, state.partition_epoch), (LeaderEpoch(0), PartitionEpoch(2)));
}

#[test]
fn an_isr_without_its_sender_hands_leadership_on() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.propose(partition, &[3, 2]);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2, 3], vec![]));
    assert_eq!(cluster.partition(partition).state.leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_second_copy_of_an_applied_expansion_is_never_called_ineligible() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.propose(partition, &[1, 2]);
    let expansion = cluster.proposal(partition, &[1, 2, 3]);
    cluster.outcome(expansion.clone());
    cluster.start(3);
    let before = cluster.image.clone();
    assert_eq!(cluster.outcome(expansion), IsrOutcome::Settled);
    assert_eq!(cluster.image, before);
}

#[test]
fn a_late_expansion_does_not_admit_a_follower_that_has_restarted_empty() {
    let mut cluster = Cluster::of(2);
    let partition = cluster.partition_on(&[1, 2], &[]);
    cluster.propose(partition, &[1]);
    let expansion = cluster.proposal(partition, &[1, 2]);
    cluster.stop(&[2]);
    cluster.start_on_new_disk(2);
    assert_eq!(cluster.outcome(expansion), IsrOutcome::Ineligible);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![]));
}

#[test]
fn a_refusal_of_a_fenced_follower_also_invalidates_copies_that_come_after_it_returns() {
    let mut cluster = Cluster::of(2);
    let partition = cluster.partition_on(&[1, 2], &[]);
    cluster.stop(&[2]);
    let epoch = cluster.partition(partition).state.partition_epoch;
    let expansion = cluster.proposal(partition, &[1, 2]);
    assert_eq!(cluster.outcome(expansion.clone()), IsrOutcome::Settled);
    assert!(cluster.partition(partition).state.partition_epoch > epoch);
    cluster.heartbeat(2);
    assert_eq!(cluster.outcome(expansion), IsrOutcome::Settled);
    assert_eq!(cluster.roles(partition), (Some(1), vec![1], vec![]));
}

#[test]
fn a_proposal_that_changes_nothing_still_moves_the_epoch_that_its_leader_waits_on() {
    let mut cluster = Cluster::of(1);
    let partition = cluster.partition_on(&[1], &[]);
    assert_eq!(cluster.propose(partition, &[1]), IsrOutcome::Settled);
    assert_eq!(cluster.partition(partition).state.partition_epoch, PartitionEpoch(1));
}

#[test]
fn proposals_that_can_never_apply_change_nothing() {
    let mut cluster = Cluster::of(3);
    let partition = cluster.partition_on(&[1, 2], &[]);
    let before = cluster.image.clone();
    for isr in [&[][..], &[1, 1], &[1, 3]] {
        assert_eq!(cluster.propose(partition, isr), IsrOutcome::Ineligible, "{isr:?}");
    }
    let Request::AlterIsr { proposals, .. } = cluster.proposal(partition, &[2]) else { panic!() };
    for (broker, epoch) in [(BrokerId(2), cluster.epoch(2)), (BrokerId(1), BrokerEpoch(0))] {
        let impostor = Request::AlterIsr { broker, epoch, proposals: proposals.clone() };
        assert_eq!(cluster.outcome(impostor), IsrOutcome::Ineligible);
    }
    assert_eq!(cluster.image, before);
}

#[test]
fn a_proposal_from_a_deposed_leader_or_for_a_deleted_topic_is_settled() {
    let mut cluster = Cluster::of(2);
    let partition = cluster.partition_on(&[1, 2], &[]);
    let shrink = cluster.proposal(partition, &[1]);
    cluster.stop(&[1]);
    cluster.heartbeat(1);
    assert_eq!(cluster.outcome(shrink.clone()), IsrOutcome::Settled);
    assert_eq!(cluster.roles(partition), (Some(2), vec![2], vec![]));
    let topics = vec![TopicRef::Id(partition.topic)];
    cluster.ask(Request::DeleteTopics { request: CLUSTER, topics });
    assert_eq!(cluster.outcome(shrink), IsrOutcome::Settled);
}
