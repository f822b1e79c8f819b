//! A leader that commits by a majority.

use super::*;

impl Scene {
    /// All three replicas have joined at offset 10, and the slack is 1.
    fn with_slack() -> Self {
        let mut scene = Self::elected_at(10, &[1, 2, 3]);
        (scene.commit_quorum, scene.state.slack) = (CommitQuorum::Majority, 1);
        scene.report(2, 10);
        scene.report(3, 10);
        assert_eq!(scene.decide(), (10, None));
        scene
    }

    /// The controller has fenced `broker`, which stays eligible.
    fn fence(&mut self, broker: i32) {
        self.members.get_mut(&BrokerId(broker)).unwrap().eligible = false;
        self.state.isr.retain(|id| id.0 != broker);
        self.state.eligible.push(BrokerId(broker));
        self.leader.adopt(&self.state);
    }
}

#[test]
fn any_two_of_three_commit_and_the_leader_need_not_be_one() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    assert_eq!(scene.decide(), (10, None));
    scene.report(2, 14);
    assert_eq!(scene.decide(), (14, None));
    scene.unflushed_from = Some(Offset(14));
    scene.report(2, 20);
    scene.report(3, 18);
    assert_eq!(scene.decide(), (18, None));
}

#[test]
fn a_follower_counts_only_once_it_has_joined_the_epoch() {
    let mut scene = Scene::elected_at(10, &[1, 2, 3]);
    (scene.commit_quorum, scene.state.slack) = (CommitQuorum::Majority, 1);
    scene.report(2, 10);
    scene.leader.follower(BrokerId(2)).unwrap().has_joined = false;
    assert_eq!(scene.decide(), (0, None));
    scene.report(2, 10);
    assert_eq!(scene.decide(), (10, None), "no write is needed");
}

#[test]
fn the_slack_rises_once_a_majority_has_joined_and_until_then_everyone_counts() {
    let mut scene = Scene::elected_at(10, &[1, 2, 3]);
    scene.commit_quorum = CommitQuorum::Majority;
    assert_eq!(scene.decide(), (0, None));
    scene.report(2, 10);
    assert_eq!((scene.decide(), scene.proposed_slack), ((0, Some(vec![1, 2, 3])), Some(1)));
    assert_eq!(scene.decide(), (0, None));
    scene.state.slack = 1;
    scene.commit_isr(&[1, 2, 3]);
    assert_eq!(scene.decide(), (10, None));
}

#[test]
fn the_slack_falls_only_once_those_who_remain_have_every_committed_record() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    scene.report(2, 20);
    assert_eq!(scene.decide(), (20, None));
    scene.fence(2);
    scene.report(3, 19);
    assert_eq!(scene.decide(), (20, None));
    scene.report(3, 20);
    assert_eq!((scene.decide(), scene.proposed_slack), ((20, Some(vec![1, 3])), Some(0)));
}

#[test]
fn a_new_leader_keeps_the_slack_until_the_others_have_reached_its_epoch() {
    let mut scene = Scene::elected_at(10, &[1, 2, 3]);
    (scene.commit_quorum, scene.state.slack) = (CommitQuorum::Majority, 1);
    scene.fence(2);
    scene.report(3, 9);
    assert_eq!(scene.decide().1, None, "its predecessor may have committed offset 9");
}

#[test]
fn a_switch_to_the_isr_holds_hw_for_a_slow_follower_and_then_leaves_it_out() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    scene.report(2, 15);
    assert_eq!(scene.decide(), (15, None));
    scene.commit_quorum = CommitQuorum::Isr;
    scene.report(2, 20);
    assert_eq!(scene.decide(), (15, None));
    scene.now += Duration::from_millis(100);
    assert_eq!((scene.decide(), scene.proposed_slack), ((20, Some(vec![1, 2])), Some(0)));

    scene.append(10);
    scene.report(3, 30);
    assert_eq!(scene.decide(), (20, None), "the proposal may already be in force");
}

#[test]
fn a_newcomer_raises_the_slack_and_hw_never_waits_for_it() {
    let mut scene = Scene::elected_at(10, &[1, 2]);
    scene.commit_quorum = CommitQuorum::Majority;
    scene.report(3, 10);
    scene.append(10);
    scene.report(2, 20);
    assert_eq!((scene.decide(), scene.proposed_slack), ((20, Some(vec![1, 2, 3])), Some(1)));
    scene.append(10);
    scene.report(3, 30);
    assert_eq!(scene.decide(), (20, None), "the proposal may yet be refused");
}

#[test]
fn the_minimum_still_holds_when_a_wiped_replica_is_struck_off() {
    let mut scene = Scene::with_slack();
    scene.members.get_mut(&BrokerId(3)).unwrap().eligible = false;
    scene.commit_isr(&[1]);
    scene.members.get_mut(&BrokerId(2)).unwrap().eligible = false;
    scene.state.eligible = vec![BrokerId(2)];
    scene.append(10);
    assert_eq!(scene.decide(), (10, None));
}

#[test]
fn below_the_minimum_a_lagging_follower_leaves_at_once_and_the_slack_stays() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    scene.now += LAG_MAX * 2;
    assert_eq!((scene.decide(), scene.proposed_slack), ((10, Some(vec![1])), Some(1)));
}

#[test]
fn a_leader_with_a_bad_disk_resigns_only_to_replicas_that_have_every_committed_record() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    scene.report(2, 20);
    assert_eq!(scene.decide(), (20, None));
    scene.disk_healthy = false;
    assert_eq!(scene.decide(), (20, None));
    scene.report(3, 20);
    assert_eq!((scene.decide().1, scene.proposed_slack), (Some(vec![2, 3]), Some(0)));
}

#[test]
fn a_leader_whose_disk_has_stalled_resigns_to_a_follower_that_is_returning() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    scene.unflushed_from = Some(Offset(10));
    [2, 3].into_iter().for_each(|broker| scene.report(broker, 20));
    assert_eq!(scene.decide(), (20, None));
    scene.fence(3);
    scene.disk_healthy = false;
    assert_eq!(scene.decide(), (20, None));
    scene.members.get_mut(&BrokerId(3)).unwrap().eligible = true;
    assert_eq!((scene.decide().1, scene.proposed_slack), (Some(vec![2, 3]), Some(0)));
}

#[test]
fn a_follower_that_never_joins_leaves_the_isr_of_an_idle_partition() {
    let mut scene = Scene::elected_at(10, &[1, 2, 3]);
    [2, 3].into_iter().for_each(|broker| scene.report(broker, 10));
    scene.leader.follower(BrokerId(3)).unwrap().has_joined = false;
    assert_eq!(scene.decide(), (0, None));
    scene.now += LAG_MAX * 2;
    assert_eq!(scene.decide(), (0, Some(vec![1, 2])));
}

#[test]
fn hw_does_not_wait_for_the_backlog_of_a_follower_that_was_just_left_out() {
    let mut scene = Scene::with_slack();
    scene.append(10);
    scene.report(2, 20);
    assert_eq!(scene.decide(), (20, None));
    (scene.commit_quorum, scene.state.slack) = (CommitQuorum::Isr, 0);
    scene.leader.left_isr(BrokerId(3), scene.end);
    scene.commit_isr(&[1, 2]);
    scene.append(10);
    scene.report(2, 30);
    assert_eq!(scene.decide(), (30, None));
}

#[test]
fn a_minimum_of_all_replicas_leaves_no_slack() {
    let mut scene = Scene::with_slack();
    scene.min_isr = 3;
    scene.append(10);
    scene.report(2, 20);
    assert_eq!((scene.decide(), scene.proposed_slack), ((10, Some(vec![1, 2, 3])), Some(0)));
}
