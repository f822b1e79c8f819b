mod majority;

use std::time::Duration;

use stave_protocol::{LeaderEpoch, Offset, PartitionEpoch};

use super::*;
use crate::CommitQuorum;

const LAG_MAX: Duration = Duration::from_secs(10);

/// Broker 1 leading brokers 2 and 3.
struct Scene {
    leader: Leader,
    state: PartitionState,
    members: Members,
    end: Offset,
    high_watermark: Offset,
    now: Duration,
    min_isr: usize,
    commit_quorum: CommitQuorum,
    /// Where the leader's own flush has stopped, if it has.
    unflushed_from: Option<Offset>,
    disk_healthy: bool,
    proposed_slack: Option<u8>,
}

impl Scene {
    fn elected_at(end: i64, isr: &[i32]) -> Self {
        let member = BrokerInfo { epoch: BrokerEpoch(1), eligible: true, shards: 1 };
        let mut scene = Self {
            leader: Leader::new(Offset(end), Duration::ZERO, LAG_MAX),
            state: PartitionState {
                replicas: [1, 2, 3].map(BrokerId).into(),
                isr: Vec::new(),
                leader: Some(BrokerId(1)),
                leader_epoch: LeaderEpoch(1),
                partition_epoch: PartitionEpoch(1),
                ..PartitionState::default()
            },
            members: [1, 2, 3].map(|id| (BrokerId(id), member)).into(),
            end: Offset(end),
            high_watermark: Offset(0),
            now: Duration::ZERO,
            min_isr: 2,
            commit_quorum: CommitQuorum::Isr,
            unflushed_from: None,
            disk_healthy: true,
            proposed_slack: None,
        };
        scene.commit_isr(isr);
        scene
    }

    fn commit_isr(&mut self, isr: &[i32]) {
        self.state.isr = isr.iter().copied().map(BrokerId).collect();
        self.leader.adopt(&self.state);
    }

    fn append(&mut self, records: i64) {
        self.end.0 += records;
        self.leader.appended(self.end, self.now);
    }

    fn report(&mut self, broker: i32, durable_end: i64) {
        let (next, backlog_end) = (self.end, self.end);
        let follower = self.leader.follower(BrokerId(broker)).unwrap();
        (follower.durable_end, follower.has_joined) = (Some(Offset(durable_end)), true);
        let pull = Pull {
            link: LinkId(0),
            serial: 0,
            broker_epoch: BrokerEpoch(1),
            disk_healthy: true,
            next,
            backlog_end,
        };
        follower.pull.get_or_insert(pull);
    }

    /// HW, and a new proposal if there is one.
    fn decide(&mut self) -> (i64, Option<Vec<i32>>) {
        let mut context = LeaderContext {
            deleted_before: Offset(0),
            lost_from: None,
            me: BrokerId(1),
            disk_healthy: self.disk_healthy,
            state: &self.state,
            members: &self.members,
            min_isr: self.min_isr,
            commit_quorum: self.commit_quorum,
            durable_end: Some(self.unflushed_from.unwrap_or(self.end)),
            high_watermark: self.high_watermark,
            now: self.now,
        };
        self.leader.revise_proposal(&context);
        let reached = self.leader.high_watermark(&context).unwrap_or_default();
        self.high_watermark = self.high_watermark.max(reached);
        context.high_watermark = self.high_watermark;
        let proposal = self.leader.propose(&context);
        self.proposed_slack = proposal.map(|new| new.slack);
        (self.high_watermark.0, proposal.map(|new| new.isr.iter().map(|id| id.0).collect()))
    }
}

#[test]
fn hw_is_the_least_durable_end_and_waits_until_every_member_has_spoken() {
    let mut scene = Scene::elected_at(10, &[1, 2, 3]);
    scene.report(2, 9);
    assert_eq!(scene.decide(), (0, None));
    scene.report(3, 7);
    assert_eq!(scene.decide(), (7, None));
}

#[test]
fn hw_stands_still_below_the_minimum_isr() {
    let mut scene = Scene::elected_at(0, &[1]);
    scene.append(5);
    assert_eq!(scene.decide(), (0, None));
}

#[test]
fn a_follower_that_is_always_a_little_behind_stays_in_the_isr() {
    let mut scene = Scene::elected_at(0, &[1, 2, 3]);
    for step in 0..1000 {
        scene.now += LAG_MAX / 100;
        scene.append(1000);
        scene.report(2, scene.end.0);
        scene.report(3, (step - 80).max(0) * 1000);
        assert_eq!(scene.decide().1, None, "step {step}");
    }
}

#[test]
fn a_follower_that_keeps_fetching_but_never_catches_up_leaves_the_isr() {
    let mut scene = Scene::elected_at(0, &[1, 2, 3]);
    let proposal = (0..200).find_map(|step| {
        scene.now += LAG_MAX / 100;
        scene.append(10);
        scene.report(2, scene.end.0);
        scene.report(3, step);
        scene.decide().1
    });
    assert_eq!(proposal, Some(vec![1, 2]));
    assert!(scene.now > LAG_MAX);
}

#[test]
fn a_long_idle_period_is_not_lag() {
    let mut scene = Scene::elected_at(0, &[1, 2, 3]);
    scene.report(2, 0);
    scene.report(3, 0);
    scene.now += LAG_MAX * 100;
    scene.append(1);
    assert_eq!(scene.decide(), (0, None));
}

#[test]
fn a_removal_counts_only_once_it_is_committed() {
    let mut scene = Scene::elected_at(0, &[1, 2, 3]);
    scene.report(3, 0);
    scene.append(5);
    scene.report(2, 5);
    scene.now += LAG_MAX * 2;
    assert_eq!(scene.decide(), (0, Some(vec![1, 2])));
    assert_eq!(scene.decide(), (0, None));
    scene.commit_isr(&[1, 2]);
    assert_eq!(scene.decide(), (5, None));
}

#[test]
fn an_addition_counts_at_once_and_until_it_is_refused() {
    let mut scene = Scene::elected_at(0, &[1, 2]);
    scene.report(2, 0);
    scene.report(3, 0);
    assert_eq!(scene.decide(), (0, Some(vec![1, 2, 3])));
    scene.leader.follower(BrokerId(3)).unwrap().pull = None;
    scene.append(5);
    scene.report(2, 5);
    assert_eq!(scene.decide(), (0, None));
    scene.leader.withdraw();
    assert_eq!(scene.decide(), (5, None));
}

/// KAFKA-7128.
#[test]
fn reaching_a_new_leaders_stale_hw_is_not_enough_to_join() {
    let mut scene = Scene::elected_at(10, &[1, 2]);
    scene.report(3, 9);
    assert_eq!(scene.decide(), (0, None));
    scene.report(3, 10);
    assert_eq!(scene.decide(), (0, Some(vec![1, 2, 3])));
}

/// KIP-903.
#[test]
fn progress_from_an_earlier_broker_epoch_does_not_let_it_join() {
    let mut scene = Scene::elected_at(0, &[1, 2]);
    scene.report(3, 0);
    scene.members.get_mut(&BrokerId(3)).unwrap().epoch = BrokerEpoch(2);
    assert_eq!(scene.decide().1, None);
}

/// KAFKA-15021.
#[test]
fn hw_does_not_wait_for_a_replica_that_is_shutting_down() {
    let mut scene = Scene::elected_at(0, &[1, 2]);
    scene.report(3, 0);
    scene.members.get_mut(&BrokerId(3)).unwrap().eligible = false;
    scene.append(5);
    scene.report(2, 5);
    assert_eq!(scene.decide(), (5, None));
}

#[test]
fn hw_does_not_wait_for_a_follower_that_is_reading_a_backlog() {
    let mut scene = Scene::elected_at(1000, &[1, 2]);
    scene.report(3, 10);
    scene.report(2, 1000);
    assert_eq!(scene.decide(), (1000, None));
}
