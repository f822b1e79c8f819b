//! What a group does while a pattern is still being matched.

use super::requests::Consumer;
use super::*;

const PAUSE: Duration = Duration::from_millis(50);

fn by_pattern(id: &str, pattern: &'static str) -> Consumer {
    Consumer { pattern: Some(pattern), ..Consumer::new(id, "none") }
}

impl Rig {
    /// Creates topics that take a pattern about a slice and a quarter, and that none here matches.
    fn create_filler(&mut self, prefix: char) {
        (0..1200).for_each(|number| self.create_topic(&format!("{prefix}-{number:0>240}"), 1));
    }

    /// Sends a heartbeat with every field. No more matching is done until the clock moves.
    #[track_caller]
    fn heartbeat_while_matching(&mut self, member: &mut Consumer) {
        let response = self.consumer_heartbeat(&member.request(G)).unwrap();
        assert!(response.heartbeat_interval_ms < 5000, "the matching is over");
        member.apply(response);
    }

    fn finish_matching(&mut self, member: &mut Consumer) {
        for _ in 0..5 {
            self.pass(PAUSE);
            self.send_heartbeat(member).unwrap();
        }
    }
}

#[test]
fn a_join_or_a_leave_revokes_nothing_while_topics_from_during_the_first_pass_are_tried() {
    let mut rig = Rig::new();
    rig.create_filler('b');
    let (mut member, mut other) = (by_pattern("a", ".*t"), Consumer::new("b", "u"));
    rig.finish_matching(&mut member);
    rig.fail_over();
    rig.heartbeat_while_matching(&mut member);
    rig.create_filler('a');
    rig.heartbeat_while_matching(&mut member);
    // This slice ends the first pass, but not the new topics.
    rig.pass(PAUSE);
    rig.heartbeat_while_matching(&mut member);

    rig.heartbeat_while_matching(&mut other);
    rig.heartbeat_while_matching(&mut member);
    assert_eq!((member.owned.len(), other.owned.len()), (4, 4));
    rig.send_heartbeat(&mut Consumer { epoch: -1, ..other }).unwrap();
    rig.heartbeat_while_matching(&mut member);
    assert_eq!(member.owned.len(), 4);
}

#[test]
fn a_dead_members_partitions_and_new_named_topics_are_assigned_during_the_matching() {
    let mut rig = Rig::new();
    rig.create_filler('a');
    rig.create_filler('b');
    let topics = || vec!["u".into(), "later".into()];
    let mut members = ["a", "b"].map(|id| Consumer { topics: topics(), ..by_pattern(id, ".*t") });
    rig.finish_matching(&mut members[0]);
    assert_eq!(rig.settle(&mut members), [4, 4]);
    let [mut survivor, _] = members;
    rig.fail_over();
    rig.pass(seconds(44));
    rig.heartbeat_while_matching(&mut survivor);
    rig.create_topic("later", 2);
    rig.heartbeat_while_matching(&mut survivor);
    assert_eq!(survivor.owned.len(), 5);
    rig.pass(seconds(1));
    rig.heartbeat_while_matching(&mut survivor);
    assert_eq!(survivor.owned.len(), 10);
}

#[test]
fn a_member_gets_its_share_of_topics_that_the_group_already_had_once_its_pattern_is_matched() {
    let mut rig = Rig::new();
    rig.create_filler('a');
    let mut members = vec![Consumer::new("a", "t"), by_pattern("b", ".*t")];
    assert_eq!(rig.settle(&mut members), [4, 0]);
    rig.finish_matching(&mut members[1]);
    assert_eq!(rig.settle(&mut members), [2, 2]);

    rig.fail_over();
    members.push(by_pattern("c", ".*t"));
    assert_eq!(rig.settle(&mut members), [2, 2, 0]);
    rig.finish_matching(&mut members[2]);
    assert_eq!(rig.settle(&mut members)[2], 1);
}

#[test]
fn a_topic_from_an_earlier_subscription_goes_to_no_other_member_and_is_revoked_in_the_end() {
    let mut rig = Rig::new();
    rig.create_filler('a');
    let mut members = [Consumer::new("a", "t"), by_pattern("b", ".*x")];
    rig.send_heartbeat(&mut members[0]).unwrap();
    (members[0].topics, members[0].pattern) = (members[1].topics.clone(), members[1].pattern);
    rig.heartbeat_while_matching(&mut members[0]);
    assert_eq!(rig.settle(&mut members), [4, 0]);
    rig.fail_over();
    rig.finish_matching(&mut members[1]);
    assert_eq!(rig.settle(&mut members), [0, 0]);
}

#[test]
fn a_member_loses_a_topic_that_it_may_no_longer_describe_during_the_matching() {
    use crate::security::acl::tests::{allow, subject};
    use crate::security::acl::{Acl, Operation, ResourceType};

    let mut rig = Rig::new();
    rig.create_filler('a');
    let right =
        || Acl { principal: "User:a".into(), ..allow(Operation::Read, ResourceType::Topic, "t") };
    rig.change_metadata(MetadataRecord::Acl(right()));
    rig.subject = Some(subject("a", "::1"));
    let mut member = by_pattern("a", ".*t");
    rig.finish_matching(&mut member);
    rig.fail_over();
    rig.heartbeat_while_matching(&mut member);
    assert_eq!(member.owned.len(), 4);
    rig.change_metadata(MetadataRecord::DeleteAcl(right()));
    rig.heartbeat_while_matching(&mut member);
    assert_eq!(member.owned.len(), 0);
}

#[test]
fn offsets_that_a_pattern_may_need_neither_expire_nor_are_deleted() {
    let mut rig = Rig::new();
    rig.create_filler('a');
    rig.groups.settings.consumer_session_timeout = 10 * DAY;
    rig.set_for_group("consumer.assignment.interval.ms", "3000");
    let partitions = [("t", 0), ("u", 0)];
    partitions.iter().for_each(|&partition| rig.commit(OUTSIDER, partition, 1).unwrap());
    let kept = |rig: &Rig| partitions.map(|partition| rig.fetch(partition, false) != Ok(None));
    let delete = |rig: &mut Rig| {
        rig.step(|groups, context| groups.delete_offsets(context, G, [("t", 0)].into_iter()))
    };
    rig.now += 8 * DAY;
    let mut member = by_pattern("a", ".*t");
    rig.heartbeat_while_matching(&mut member);
    rig.pass(seconds(0));
    assert_eq!((delete(&mut rig), kept(&rig)), (Err(Code::CoordinatorLoadInProgress), [true; 2]));

    // The pattern is matched, but the next target is not due yet.
    rig.finish_matching(&mut member);
    assert!(member.owned.is_empty());
    assert_eq!(delete(&mut rig), Ok(vec![Err(Code::GroupSubscribedToTopic)]));

    // A new coordinator sweeps before any heartbeat has begun the matching.
    rig.fail_over();
    rig.pass(seconds(0));
    assert_eq!((delete(&mut rig), kept(&rig)), (Err(Code::CoordinatorLoadInProgress), [true; 2]));
    rig.finish_matching(&mut member);
    rig.pass(DAY);
    assert_eq!(kept(&rig), [true, false]);
}
