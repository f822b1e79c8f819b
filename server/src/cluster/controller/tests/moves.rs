//! Reassignments.

use kafka_protocol::ResponseError as Code;

use super::*;

impl Cluster {
    fn move_request(&mut self, id: PartitionId, to: Option<&[i32]>, may_resize: bool) -> Request {
        let moves = vec![Move { partition: id.index, replicas: to.map(ids) }];
        let topics = vec![(self.image.topics[&id.topic].name.to_string(), moves)];
        let change = Admin::Reassign { topics, allow_replication_factor_change: may_resize };
        Request::Admin { request: self.fresh_id(), change }
    }

    fn move_code(&mut self, request: Request) -> i16 {
        match self.ask(request) {
            Answer::Administered { results, .. } => results[0].as_ref().err().map_or(0, |e| e.code),
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn reassign(&mut self, id: PartitionId, to: &[i32]) {
        let request = self.move_request(id, Some(to), true);
        assert_eq!(self.move_code(request), 0);
    }

    fn cancel(&mut self, id: PartitionId) -> i16 {
        let request = self.move_request(id, None, true);
        self.move_code(request)
    }

    /// The replicas, and those of them that are being added and removed.
    fn moving(&self, id: PartitionId) -> (Vec<i32>, Vec<i32>, Vec<i32>) {
        let partition = self.partition(id);
        let replicas = partition.state.replicas.iter().map(|id| id.0).collect();
        let adding = partition.adding().map(|id| id.0).collect();
        (replicas, adding, partition.removing().map(|id| id.0).collect())
    }

    #[track_caller]
    pub(super) fn assert_assigned(&self, id: PartitionId, replicas: &[i32]) {
        let partition = self.partition(id);
        assert_eq!((&partition.state.replicas, &partition.reassignment), (&ids(replicas), &None));
    }

    fn min_isr(&self, id: PartitionId) -> usize {
        self.partition(id).min_isr(&self.image.topics[&id.topic])
    }
}

#[test]
fn the_old_replicas_go_once_every_new_one_is_in_sync() {
    let mut cluster = Cluster::of(5);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.reassign(id, &[1, 4, 5]);
    assert_eq!(cluster.moving(id), (vec![1, 4, 5, 2, 3], vec![4, 5], vec![2, 3]));
    cluster.propose(id, &[1, 2, 3, 4]);
    assert_eq!(cluster.moving(id).0, [1, 4, 5, 2, 3]);
    assert_eq!(cluster.partition(id).state.leader_epoch.0, 0);

    cluster.fail_over(settings());
    cluster.propose(id, &[1, 2, 3, 4, 5]);
    cluster.assert_assigned(id, &[1, 4, 5]);
    assert_eq!(cluster.roles(id), (Some(1), vec![1, 4, 5], vec![]));
    assert_eq!(cluster.partition(id).state.leader_epoch.0, 1);
}

#[test]
fn a_leader_that_is_removed_hands_over_to_the_first_that_stays() {
    let mut cluster = Cluster::of(4);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.reassign(id, &[4, 2, 3]);
    assert_eq!(cluster.roles(id).0, Some(1));
    cluster.propose(id, &[1, 2, 3, 4]);
    assert_eq!(cluster.roles(id), (Some(4), vec![4, 2, 3], vec![]));
}

#[test]
fn a_new_order_takes_effect_at_once_and_keeps_the_leader_even_when_offline() {
    let mut cluster = Cluster::of(3);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.reassign(id, &[3, 1, 2]);
    cluster.assert_assigned(id, &[3, 1, 2]);
    assert_eq!((cluster.roles(id).0, cluster.partition(id).state.leader_epoch.0), (Some(1), 0));
    cluster.stop(&[1, 2, 3]);
    cluster.reassign(id, &[2, 3, 1]);
    cluster.assert_assigned(id, &[2, 3, 1]);
    assert_eq!(cluster.roles(id), (None, vec![], vec![2, 3, 1]));
}

#[test]
fn a_move_does_not_end_below_the_minimum_isr() {
    let mut cluster = Cluster::of(4);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.stop(&[2, 3]);
    cluster.reassign(id, &[4, 2, 3]);
    cluster.propose(id, &[1, 4]);
    assert_eq!(cluster.roles(id), (Some(1), vec![4, 1], vec![]));
    cluster.start(2);
    cluster.propose(id, &[1, 4, 2]);
    cluster.assert_assigned(id, &[4, 2, 3]);
}

#[test]
fn a_move_waits_for_a_fenced_target_and_not_for_a_fenced_source() {
    let mut cluster = Cluster::of(4);
    let id = cluster.partition_on(&[1, 2], &[("min.insync.replicas", "2")]);
    cluster.stop(&[2, 4]);
    cluster.reassign(id, &[1, 4]);
    cluster.propose(id, &[1, 4]);
    assert_eq!(cluster.roles(id), (Some(1), vec![1], vec![2]));
    cluster.start(4);
    cluster.propose(id, &[1, 4]);
    cluster.assert_assigned(id, &[1, 4]);
    assert_eq!(cluster.roles(id), (Some(1), vec![1, 4], vec![]));
}

#[test]
fn an_offline_partition_keeps_its_eligible_replicas_and_elects_no_empty_one() {
    let mut cluster = Cluster::of(3);
    let id = cluster.partition_on(&[1, 2], &[]);
    cluster.stop(&[1, 2]);
    cluster.reassign(id, &[3]);
    assert_eq!(cluster.roles(id), (None, vec![], vec![1, 2]));
    cluster.start(2);
    assert_eq!(cluster.roles(id), (None, vec![], vec![1, 2]));
    cluster.start(1);
    cluster.propose(id, &[1, 3]);
    cluster.assert_assigned(id, &[3]);
}

#[test]
fn cancelling_restores_the_original_order_even_after_a_second_target() {
    let mut cluster = Cluster::of(5);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    assert_eq!(cluster.cancel(id), Code::NoReassignmentInProgress.code());
    cluster.reassign(id, &[3, 4, 1]);
    cluster.reassign(id, &[3, 5, 1]);
    assert_eq!(cluster.moving(id), (vec![3, 5, 1, 2], vec![5], vec![2]));

    let cancel = cluster.move_request(id, None, true);
    assert_eq!([cluster.move_code(cancel.clone()), cluster.move_code(cancel)], [0, 0]);
    cluster.assert_assigned(id, &[1, 2, 3]);
    assert_eq!(cluster.partition(id).state.added, []);
}

#[test]
fn cancelling_keeps_a_new_replica_for_as_long_as_the_minimum_isr_needs_it() {
    let mut cluster = Cluster::of(5);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    cluster.reassign(id, &[1, 4, 5]);
    cluster.propose(id, &[1, 2, 3, 4]);
    cluster.stop(&[2, 3]);
    assert_eq!(cluster.cancel(id), 0);
    assert_eq!(cluster.moving(id), (vec![1, 2, 3, 4], vec![], vec![4]));
    cluster.start(3);
    cluster.propose(id, &[1, 3, 4]);
    cluster.assert_assigned(id, &[1, 2, 3]);
}

#[test]
fn what_was_said_before_a_replica_was_removed_cannot_admit_it_once_it_is_added_again() {
    let mut cluster = Cluster::of(3);
    let id = cluster.partition_on(&[1, 2], &[]);
    cluster.reassign(id, &[1, 3]);
    let (first, late) = (cluster.partition(id).state.clone(), cluster.proposal(id, &[1, 2, 3]));
    cluster.cancel(id);
    cluster.reassign(id, &[1, 3]);
    cluster.outcome(late);
    let second = &cluster.partition(id).state;
    assert!(second.leader_epoch > first.leader_epoch && second.added > first.added);
    assert_eq!(second.isr, ids(&[1, 2]));
}

#[test]
fn fewer_replicas_wait_until_all_that_stay_are_in_sync() {
    let mut cluster = Cluster::of(4);
    let id = cluster.partition_on(&[1, 2, 3, 4], &[]);
    cluster.propose(id, &[1, 2, 4]);
    cluster.reassign(id, &[1, 2, 3]);
    assert_eq!(cluster.moving(id).2, [4]);
    cluster.propose(id, &[1, 2, 3, 4]);
    cluster.assert_assigned(id, &[1, 2, 3]);
}

#[test]
fn a_replica_that_is_still_catching_up_does_not_raise_the_minimum_isr() {
    let mut cluster = Cluster::of(2);
    let id = cluster.partition_on(&[1], &[("min.insync.replicas", "2")]);
    cluster.reassign(id, &[1, 2]);
    assert_eq!(cluster.min_isr(id), 1);
    cluster.propose(id, &[1, 2]);
    assert_eq!(cluster.min_isr(id), 2);
}

#[test]
fn the_default_minimum_isr_follows_the_replication_factor_once_every_partition_has() {
    let mut cluster = Cluster::of(3);
    let topic = cluster.create(assigned("t", &[(0, &[1, 2]), (1, &[1, 2])])).unwrap().id;
    let both = [0, 1].map(|index| PartitionId { topic, index });
    for (id, minimum) in both.into_iter().zip([1, 2]) {
        cluster.reassign(id, &[1, 2, 3]);
        cluster.propose(id, &[1, 2, 3]);
        assert_eq!(cluster.min_isr(both[0]), minimum);
    }
    cluster.reassign(both[0], &[1, 2]);
    cluster.propose(both[0], &[1]);
    assert_eq!((cluster.min_isr(both[1]), cluster.roles(both[0]).2), (2, vec![2]));
    // HW moves again, so the replica that was left behind is no longer eligible.
    cluster.reassign(both[1], &[1, 2]);
    assert_eq!((cluster.min_isr(both[1]), cluster.roles(both[0]).2), (1, vec![]));
}

#[test]
fn a_bad_target_is_refused_and_changes_nothing() {
    let mut cluster = Cluster::of(3);
    let id = cluster.partition_on(&[1, 2], &[]);
    let before = cluster.image.clone();
    for (id, target, error) in [
        (id, &[][..], Code::InvalidReplicaAssignment),
        (id, &[1, 1], Code::InvalidReplicaAssignment),
        (id, &[1, -7], Code::InvalidReplicaAssignment),
        (id, &[1, 2, 3], Code::InvalidReplicationFactor),
        (PartitionId { index: 1, ..id }, &[1, 3], Code::UnknownTopicOrPartition),
        (PartitionId { index: -1, ..id }, &[1, 3], Code::UnknownTopicOrPartition),
    ] {
        let request = cluster.move_request(id, Some(target), false);
        assert_eq!(cluster.move_code(request), error.code(), "{target:?}");
    }
    assert!(cluster.image == before);

    // A running move counts as its target does, and not as all its replicas.
    for target in [[1, 3], [3, 2]] {
        let request = cluster.move_request(id, Some(&target), false);
        assert_eq!(cluster.move_code(request), 0);
    }
}
