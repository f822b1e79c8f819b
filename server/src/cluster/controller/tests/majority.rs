//! Partitions that commit by a majority: polls, proposals and planned changes.

use kafka_protocol::ResponseError as Code;
use stave_protocol::LeaderEpoch;

use super::admin::{alteration, set};
use super::outages::cluster_in;
use super::*;
use crate::cluster::controller::balance::RETRY_DELAY;
use crate::cluster::controller::brokers::SLACK_WAIT_MAX;
use crate::metadata::{InFormat, PlannedChange};

const QUORUM: &str = "commit.quorum";

/// A partition on brokers 1, 2 and 3, whose leader has raised its slack to 1.
fn with_slack(unclean_leader_election: bool) -> (Cluster, PartitionId) {
    let mut cluster = cluster_in(Format::V2, 4, unclean_leader_election);
    let id = cluster.partition_on(&[1, 2, 3], &[(QUORUM, "majority")]);
    cluster.propose_slack(id, &[1, 2, 3], 1);
    (cluster, id)
}

/// The same, after its leader has died.
fn polled(unclean_leader_election: bool) -> (Cluster, PartitionId) {
    let (mut cluster, id) = with_slack(unclean_leader_election);
    cluster.end_processes(&[1]);
    assert_eq!(cluster.roles(id), (None, vec![], vec![1, 2, 3]));
    (cluster, id)
}

impl Cluster {
    fn propose_slack(&mut self, id: PartitionId, isr: &[i32], slack: u8) {
        assert_eq!(self.outcome(self.proposal_with_slack(id, isr, slack)), IsrOutcome::Settled);
    }

    fn slack(&self, id: PartitionId) -> u8 {
        self.partition(id).state.slack
    }

    /// The answer of a replica that has stayed up.
    fn answer(&mut self, broker: i32, id: PartitionId, epoch: i32, end: i64) {
        self.send_report(broker, ReplicaReport { was_in_isr: true, ..self.report(id, epoch, end) });
    }

    fn restart_and_answer(&mut self, broker: i32, id: PartitionId, epoch: i32, end: i64) {
        self.start(broker);
        self.send_report(broker, self.report(id, epoch, end));
    }
}

#[test]
fn a_poll_needs_one_answer_more_than_the_slack_and_takes_the_later_epoch_before_the_longer_log() {
    for (epoch, end, winner) in [(0, 9, 2), (0, 10, 2), (0, 11, 3), (1, 5, 3)] {
        let (mut cluster, id) = polled(false);
        assert_eq!(cluster.partition(id).state.leader_epoch, LeaderEpoch(1), "that is the fence");
        cluster.answer(2, id, 0, 10);
        cluster.pass(3 * SESSION);
        assert_eq!(cluster.roles(id).0, None);
        cluster.answer(3, id, epoch, end);
        assert_eq!(
            (cluster.roles(id), cluster.slack(id)),
            ((Some(winner), vec![2, 3], vec![1]), 1)
        );
    }
}

#[test]
fn a_tie_goes_to_a_healthy_disk() {
    let (mut cluster, id) = polled(false);
    cluster.send_report(2, ReplicaReport { disk_healthy: false, ..cluster.report(id, 0, 10) });
    cluster.answer(3, id, 0, 10);
    assert_eq!(cluster.roles(id).0, Some(3));
}

#[test]
fn the_answer_of_a_fenced_replica_counts_only_for_a_log_that_ranks_as_high() {
    for (end, leader) in [(10, Some(2)), (11, None)] {
        let (mut cluster, id) = polled(false);
        cluster.answer(1, id, 0, end);
        cluster.answer(2, id, 0, 10);
        assert_eq!(cluster.roles(id).0, leader);
    }
}

#[test]
fn a_restarted_replica_needs_one_answer_more_and_stays_out_of_the_isr() {
    let (mut cluster, id) = polled(false);
    cluster.end_processes(&[3]);
    cluster.restart_and_answer(1, id, 0, 5);
    cluster.answer(2, id, 0, 7);
    cluster.pass(3 * SESSION);
    assert_eq!(cluster.roles(id).0, None, "brokers 1 and 3 may have committed offset 9");
    assert!(cluster.warnings.last().unwrap().contains("for broker 3"), "{:?}", cluster.warnings);
    cluster.restart_and_answer(3, id, 0, 10);
    assert_eq!(cluster.roles(id), (Some(3), vec![2, 3], vec![1]));
}

#[test]
fn neither_a_registration_nor_a_report_from_another_poll_or_process_is_an_answer() {
    let (mut cluster, id) = polled(false);
    let (answer, old_epoch) = (cluster.report(id, 0, 10), cluster.epoch(1));
    cluster.send_report(1, answer);
    let ends = [(id, answer.end)].into();
    let registration = Registration { ends, ..cluster.registration(1) };
    cluster.start_as(&registration);
    let (broker, reports) = (BrokerId(1), vec![ReplicaReport { was_in_isr: true, ..answer }]);
    cluster.ask(Request::ReportReplicas { broker, epoch: old_epoch, reports });
    cluster.send_report(3, ReplicaReport { leader_epoch: LeaderEpoch(0), ..answer });
    cluster.answer(2, id, 0, 10);
    assert_eq!(cluster.roles(id).0, None);
    cluster.end_processes(&[3]);
    cluster.restart_and_answer(3, id, 0, 10);
    assert_eq!(cluster.roles(id).0, None, "broker 1 has still not answered");
}

#[test]
fn a_wiped_replica_has_no_answer_and_leaves_the_slack_as_it_is() {
    let (mut cluster, id) = polled(false);
    cluster.end_processes(&[3]);
    cluster.start_on_new_disk(3);
    cluster.answer(3, id, 0, 0);
    cluster.answer(2, id, 0, 10);
    assert_eq!((cluster.roles(id), cluster.slack(id)), ((None, vec![], vec![1, 2]), 1));
    cluster.restart_and_answer(1, id, 0, 12);
    assert_eq!(cluster.roles(id).0, Some(1), "every eligible replica has answered");
}

#[test]
fn a_fenced_follower_stays_eligible_until_the_leader_lowers_the_slack() {
    let (mut cluster, id) = with_slack(false);
    cluster.end_processes(&[3]);
    assert_eq!((cluster.roles(id), cluster.slack(id)), ((Some(1), vec![1, 2], vec![3]), 1));
    cluster.propose_slack(id, &[1, 2], 0);
    assert_eq!(cluster.roles(id), (Some(1), vec![1, 2], vec![]));
    cluster.end_processes(&[1]);
    assert_eq!(cluster.roles(id).0, Some(2), "there is no poll");
}

#[test]
fn below_the_minimum_those_who_leave_stay_eligible_only_if_the_slack_stays() {
    let (mut cluster, id) = with_slack(false);
    cluster.propose_slack(id, &[1], 1);
    assert_eq!(cluster.roles(id), (Some(1), vec![1], vec![2, 3]));

    let (mut cluster, id) = with_slack(false);
    cluster.alter(id, "min.insync.replicas", set("3")).unwrap();
    cluster.propose_slack(id, &[1, 2], 0);
    assert_eq!(cluster.roles(id), (Some(1), vec![1, 2], vec![]), "broker 3 may lack records");
}

#[test]
fn an_unclean_election_waits_for_a_poll_that_could_succeed() {
    let (mut cluster, id) = polled(true);
    cluster.answer(2, id, 0, 10);
    assert_eq!((cluster.force_election(id), cluster.roles(id).0), (Answer::NotController, None));
    cluster.pass(10 * SESSION);
    assert_eq!(cluster.roles(id).0, None, "broker 3 is active, and may yet answer");
    cluster.end_processes(&[3]);
    cluster.pass(3 * SESSION);
    assert_eq!((cluster.roles(id), cluster.slack(id)), ((Some(2), vec![2], vec![]), 0));
}

#[test]
fn a_preferred_election_waits_for_slack_0_and_is_dropped_if_that_leaves_the_replica_out() {
    for (isr, leader) in [(&[1, 2, 3][..], 1), (&[2, 3], 2)] {
        let (mut cluster, id) = polled(false);
        [2, 3].into_iter().for_each(|broker| cluster.answer(broker, id, 0, 10));
        cluster.start(1);
        cluster.propose_slack(id, &[1, 2, 3], 1);
        let topics = vec![(cluster.topic_name(id), vec![0])];
        cluster.apply(Admin::ElectLeaders { election: Election::Preferred, topics }).unwrap();
        assert_eq!(cluster.roles(id).0, Some(2));
        assert_eq!(cluster.partition(id).planned, Some(PlannedChange::PreferredElection));
        let snapshot: InFormat<2> = as_sent(&InFormat(cluster.image.clone().into()));
        assert!(*snapshot.0 == cluster.image);
        cluster.propose_slack(id, isr, 0);
        assert_eq!((cluster.roles(id).0, cluster.partition(id).planned), (Some(leader), None));
    }
}

#[test]
fn a_preferred_leader_that_was_too_slow_is_not_soon_tried_again() {
    let (mut cluster, id) = polled(false);
    [2, 3].into_iter().for_each(|broker| cluster.answer(broker, id, 0, 10));
    cluster.start(1);
    cluster.fail_over(ControllerConfig { leader_balance_interval: Some(SESSION), ..settings() });
    let is_planned_within = |cluster: &mut Cluster, time| {
        cluster.propose_slack(id, &[2, 3], 0);
        cluster.propose_slack(id, &[1, 2, 3], 1);
        cluster.pass(time);
        cluster.partition(id).planned.is_some()
    };
    let times = [3 * SESSION, 3 * SESSION, RETRY_DELAY];
    assert_eq!(times.map(|time| is_planned_within(&mut cluster, time)), [true, false, true]);
}

#[test]
fn a_leader_that_a_move_elects_does_not_inherit_a_planned_shutdown() {
    let (mut cluster, id) = with_slack(false);
    cluster.reassign(id, &[2, 3, 4]);
    cluster.propose_slack(id, &[1, 2, 3, 4], 2);
    cluster.ask(Request::ShutDown { broker: BrokerId(1), epoch: cluster.epoch(1), moved_in: None });
    cluster.propose_slack(id, &[1, 2, 3, 4], 0);
    assert_eq!((cluster.roles(id).0, cluster.partition(id).planned), (Some(2), None));
}

#[test]
fn a_move_ends_only_at_slack_0_even_if_its_new_replica_is_slow() {
    let (mut cluster, id) = with_slack(false);
    cluster.reassign(id, &[1, 2, 4]);
    assert_eq!(cluster.partition(id).planned, None);
    cluster.propose_slack(id, &[1, 2, 3, 4], 2);
    cluster.propose_slack(id, &[1, 2, 3], 0);
    assert_eq!(cluster.partition(id).planned, Some(PlannedChange::EndOfMove));
    cluster.propose_slack(id, &[1, 2, 3, 4], 0);
    cluster.assert_assigned(id, &[1, 2, 4]);
    assert_eq!(cluster.partition(id).planned, None);
}

#[test]
fn a_shutdown_waits_briefly_for_slack_0_and_otherwise_starts_a_poll() {
    for (gives_up_slack, leader) in [(true, Some(2)), (false, None)] {
        let (mut cluster, id) = with_slack(false);
        let stop =
            Request::ShutDown { broker: BrokerId(1), epoch: cluster.epoch(1), moved_in: None };
        cluster.ask(stop.clone());
        assert_eq!(cluster.partition(id).planned, Some(PlannedChange::LeaderShutdown));
        match gives_up_slack {
            true => cluster.propose_slack(id, &[1, 2, 3], 0),
            false => cluster.now += SLACK_WAIT_MAX,
        }
        assert_eq!(cluster.roles(id).0, Some(1));
        cluster.ask(stop);
        assert_eq!((cluster.roles(id).0, cluster.partition(id).planned), (leader, None));
    }
}

#[test]
fn a_majority_raises_the_minimum_isr() {
    let mut cluster = cluster_in(Format::V2, 4, false);
    let id = cluster.partition_on(&[1, 2, 3, 4], &[("min.insync.replicas", "1")]);
    cluster.apply(alteration(Resource::Broker(None), QUORUM, set("majority"))).unwrap();
    cluster.end_processes(&[3, 4]);
    assert_eq!(cluster.roles(id).2, [3, 4]);
    cluster.alter(id, QUORUM, set("isr")).unwrap();
    assert_eq!(cluster.roles(id).2, [0; 0], "HW moves again");
}

#[test]
fn format_1_refuses_a_majority_and_a_default_of_majority_waits_for_the_upgrade() {
    let defaults = ControllerConfig { commit_quorum: CommitQuorum::Majority, ..settings() };
    let mut cluster = Cluster::with(3, defaults);
    let id = cluster.partition_on(&[1, 2, 3], &[]);
    let asked = [(QUORUM.into(), "majority".into())].into();
    let refusal = cluster.create(NewTopic { settings: asked, ..new_topic("t", 1, 3) }).unwrap_err();
    assert!(refusal.message.contains("needs format 2"));
    assert_eq!(cluster.alter(id, QUORUM, set("majority")), Err(Code::InvalidConfig));
    let for_all = alteration(Resource::Broker(None), QUORUM, set("majority"));
    assert_eq!(cluster.apply(for_all), Err(Code::InvalidConfig));
    assert_eq!(cluster.image.topics[&id.topic].commit_quorum, CommitQuorum::Isr);

    cluster.controller.handle_voters_format(Format::V2);
    cluster.commit();
    assert_eq!(cluster.image.topics[&id.topic].commit_quorum, CommitQuorum::Majority);
}
