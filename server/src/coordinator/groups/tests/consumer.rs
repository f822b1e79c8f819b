use fastrand::Rng;

use super::requests::{Consumer, commit};
use super::*;
use crate::security::acl::tests::{allow, subject};
use crate::security::acl::{Acl, Operation, ResourceType};

impl Rig {
    /// One heartbeat, with no more fields than it needs.
    pub(super) fn send_heartbeat(&mut self, member: &mut Consumer) -> Result<(), Code> {
        let request = if member.epoch == 0 { member.request(G) } else { member.brief_request(G) };
        self.consumer_heartbeat(&request).map(|response| member.apply(response))
    }

    /// Sends three heartbeats from each member, which must suffice. Returns the assignments' sizes.
    #[track_caller]
    pub(super) fn settle(&mut self, members: &mut [Consumer]) -> Vec<usize> {
        for _ in 0..3 {
            members.iter_mut().for_each(|member| self.send_heartbeat(member).unwrap());
            assert_disjoint(members);
        }
        assert_eq!(self.state().unwrap(), "Stable");
        members.iter().map(|member| member.owned.len()).collect()
    }
}

#[track_caller]
fn assert_disjoint(members: &[Consumer]) {
    let mut seen = BTreeSet::new();
    assert!(members.iter().flat_map(|member| &member.owned).all(|id| seen.insert(id)));
}

#[test]
fn a_partition_is_revoked_before_it_is_assigned_again_even_across_a_failover() {
    let mut rig = Rig::new();
    let [mut a, mut b] = ["a", "b"].map(|id| Consumer::new(id, "t"));
    rig.send_heartbeat(&mut a).unwrap();
    rig.send_heartbeat(&mut b).unwrap();
    assert_eq!([(a.epoch, a.owned.len()), (b.epoch, b.owned.len())], [(1, 4), (2, 0)]);

    let mut slow = a.clone();
    rig.send_heartbeat(&mut a).unwrap();
    assert_eq!((a.epoch, a.owned.len()), (1, 2));
    rig.fail_over();
    rig.send_heartbeat(&mut slow).unwrap();
    rig.consumer_heartbeat(&a.brief_request(G).with_topic_partitions(None)).unwrap();
    rig.send_heartbeat(&mut b).unwrap();
    assert_eq!((b.owned.len(), rig.state().unwrap()), (0, "Reconciling".into()));

    let mut members = [a, b];
    assert_eq!(rig.settle(&mut members), [2, 2]);
    let written = rig.log.len();
    rig.fail_over();
    rig.settle(&mut members);
    assert_eq!((members[0].epoch, rig.log.len()), (2, written), "a quiet group writes nothing");
}

#[test]
fn a_hundred_members_on_a_thousand_partitions_settle_within_three_heartbeats() {
    let mut rig = Rig::new();
    rig.create_topic("wide", 1000);
    let mut members = Vec::from_iter((0..100).map(|id| Consumer::new(id, "wide")));
    members.iter_mut().for_each(|member| rig.send_heartbeat(member).unwrap());
    assert_eq!(rig.settle(&mut members), [10; 100]);

    let before = members.clone();
    // The newcomer's heartbeats come before the others', which is the worst order.
    members.insert(0, Consumer::new("new", "wide"));
    rig.send_heartbeat(&mut members[0]).unwrap();
    assert_eq!(rig.settle(&mut members)[0], 9);
    assert!(members[1..].iter().zip(&before).all(|(now, then)| now.owned.is_subset(&then.owned)));

    rig.send_heartbeat(&mut Consumer { epoch: -1, ..members.remove(50) }).unwrap();
    assert_eq!(rig.settle(&mut members), [10; 100]);
}

#[test]
fn a_large_group_gets_one_target_for_a_burst_of_changes() {
    let mut rig = Rig::new();
    rig.create_topic("huge", 6000);
    let mut members = ["a", "b", "c"].map(|id| Consumer::new(id, "huge"));
    members.iter_mut().for_each(|member| rig.send_heartbeat(member).unwrap());
    assert_eq!((members[2].epoch, rig.state().unwrap()), (1, "Assigning".into()));
    rig.pass(seconds(1));
    assert_eq!(rig.settle(&mut members), [2000; 3]);
}

#[test]
fn a_member_that_is_silent_or_will_not_revoke_loses_its_partitions() {
    let mut rig = Rig::new();
    let [mut stubborn, mut other, mut silent] = ["a", "b", "c"].map(|id| Consumer::new(id, "t"));
    for member in [&mut stubborn, &mut other, &mut silent] {
        rig.send_heartbeat(member).unwrap();
    }
    for _ in 0..6 {
        rig.send_heartbeat(&mut stubborn.clone()).unwrap();
        rig.send_heartbeat(&mut other).unwrap();
        rig.pass(seconds(5));
    }
    assert_eq!(rig.send_heartbeat(&mut stubborn), Err(Code::UnknownMemberId));
    rig.send_heartbeat(&mut other).unwrap();
    assert_eq!(other.owned.len(), 2);
    rig.pass(seconds(15));
    assert_eq!(rig.settle(&mut [other]), [4]);
    assert_eq!(rig.send_heartbeat(&mut silent), Err(Code::UnknownMemberId));
}

impl Rig {
    pub(super) fn set_for_group(&mut self, name: &str, value: &str) {
        let settings = [(name.to_owned(), value.to_owned())].into();
        self.change_metadata(MetadataRecord::GroupSettings(G.into(), settings));
    }
}

#[test]
fn a_groups_own_session_timeout_applies_and_a_shorter_one_only_from_a_members_next_heartbeat() {
    let mut rig = Rig::new();
    let [mut slow, mut other] = ["a", "b"].map(|id| Consumer::new(id, "t"));
    rig.set_for_group("consumer.session.timeout.ms", "60000");
    rig.send_heartbeat(&mut slow).unwrap();
    rig.pass(seconds(50));
    rig.set_for_group("consumer.session.timeout.ms", "45000");
    rig.send_heartbeat(&mut other).unwrap();
    rig.pass(seconds(5));
    rig.send_heartbeat(&mut slow).unwrap();
    rig.send_heartbeat(&mut slow).unwrap();
    rig.pass(seconds(45));
    assert_eq!(rig.send_heartbeat(&mut slow), Err(Code::UnknownMemberId));
}

#[test]
fn a_group_gets_a_new_target_no_sooner_than_its_assignment_interval() {
    let mut rig = Rig::new();
    rig.set_for_group("consumer.assignment.interval.ms", "3000");
    let mut members = ["a", "b"].map(|id| Consumer::new(id, "t"));
    rig.send_heartbeat(&mut members[0]).unwrap();
    rig.pass(seconds(2));
    rig.send_heartbeat(&mut members[1]).unwrap();
    assert_eq!(rig.state().unwrap(), "Assigning");
    rig.pass(seconds(1));
    assert_eq!(rig.settle(&mut members), [2, 2]);
}

#[test]
fn an_old_epoch_is_good_for_one_missed_answer_and_for_partitions_held_ever_since() {
    let mut rig = Rig::new();
    let mut members = ["a", "b"].map(|id| Consumer::new(id, "t"));
    rig.send_heartbeat(&mut members[0]).unwrap();
    let mut greedy = members[0].clone();
    rig.settle(&mut members);
    let [a, b] = members;
    assert_eq!(rig.send_heartbeat(&mut greedy), Err(Code::FencedMemberEpoch));
    assert_eq!(
        rig.send_heartbeat(&mut Consumer { epoch: 3, ..a.clone() }),
        Err(Code::FencedMemberEpoch)
    );
    let mut behind = Consumer { epoch: 1, ..a.clone() };
    assert_eq!((rig.send_heartbeat(&mut behind), behind.epoch), (Ok(()), 2));

    let [kept, lost] = [a, b].map(|member| ("t", member.owned.first().unwrap().index));
    assert_eq!(rig.commit(("a", 1), kept, 1), Ok(()));
    assert_eq!(rig.commit(("a", 1), lost, 1), Err(Code::StaleMemberEpoch));
    assert_eq!(rig.commit(("b", 1), lost, 1), Err(Code::StaleMemberEpoch));
    assert_eq!(rig.commit(("a", 3), kept, 1), Err(Code::StaleMemberEpoch));
    assert_eq!(rig.commit(OUTSIDER, kept, 1), Err(Code::UnknownMemberId));
    assert_eq!(rig.commit_in(9, &commit(G, ("a", 1), lost, 1)), Err(Code::IllegalGeneration));
    let fetches = [("a", 2), OUTSIDER, ("a", 1), ("ghost", 2)];
    let admitted = fetches.map(|(member, epoch)| rig.groups.admit_fetch(G, member, epoch).err());
    assert_eq!(admitted, [None, None, Some(Code::StaleMemberEpoch), Some(Code::UnknownMemberId)]);
}

#[test]
fn a_static_member_gets_its_partitions_back_with_no_new_epoch() {
    let mut rig = Rig::new();
    let incarnation = |id| Consumer { instance: Some("i"), ..Consumer::new(id, "t") };
    let mut members = [incarnation("old"), Consumer::new("other", "t")];
    rig.settle(&mut members);
    let [mut old, mut other] = members;
    let mut new = incarnation("new");
    assert_eq!(rig.send_heartbeat(&mut new), Err(Code::UnreleasedInstanceId));

    rig.send_heartbeat(&mut Consumer { epoch: -2, ..old.clone() }).unwrap();
    rig.fail_over();
    rig.send_heartbeat(&mut other).unwrap();
    rig.send_heartbeat(&mut new).unwrap();
    assert_eq!((new.epoch, &new.owned, other.owned.len()), (old.epoch, &old.owned, 2));
    rig.fail_over();
    assert_eq!(rig.send_heartbeat(&mut old), Err(Code::FencedInstanceId));

    let by_operator = [("", Some("i")), ("", Some("absent"))].into_iter();
    let results = rig.step(|groups, context| groups.leave(context, G, by_operator));
    assert_eq!(results, [Ok(()), Err(Code::UnknownMemberId)]);
    assert_eq!(rig.settle(&mut [other]), [4]);
}

#[test]
fn names_and_patterns_follow_the_topics() {
    let mut rig = Rig::new();
    let mut members = [Consumer { pattern: Some(r"t|log-\d+"), ..Consumer::new("a", "later") }];
    assert_eq!(rig.settle(&mut members), [4]);
    for (topic, share) in [("tt", 4), ("a-log-1", 4), ("log-12", 5), ("later", 6)] {
        rig.create_topic(topic, 1);
        assert_eq!(rig.settle(&mut members), [share]);
    }
    assert_eq!(members[0].epoch, 3, "a topic that nobody wants starts no epoch");
    rig.delete_topic("t");
    rig.fail_over();
    assert_eq!(rig.settle(&mut members), [2]);
    let no_pattern = members[0].brief_request(G).with_subscribed_topic_regex(Some("".into()));
    members[0].apply(rig.consumer_heartbeat(&no_pattern).unwrap());
    assert_eq!(rig.settle(&mut members), [1]);
}

#[test]
fn a_pattern_is_matched_in_slices_and_nothing_is_revoked_meanwhile() {
    let mut rig = Rig::new();
    (0..10_000).for_each(|number| rig.create_topic(&format!("a-topic-{number}"), 1));
    // Returns the number of heartbeats until the member is told its usual interval.
    let finish = |rig: &mut Rig, member: &mut Consumer, kept: usize| {
        for heartbeats in 1..20 {
            let response = rig.consumer_heartbeat(&member.request(G)).unwrap();
            let interval_ms = response.heartbeat_interval_ms;
            member.apply(response);
            assert!(member.epoch > 0 && member.owned.len() >= kept);
            rig.pass(Duration::from_millis(interval_ms as u64));
            if interval_ms == 5000 {
                return heartbeats;
            }
        }
        panic!("the matching never ends");
    };
    let mut member = Consumer { pattern: Some(".*t"), ..Consumer::new("a", "none") };
    assert!(finish(&mut rig, &mut member, 0) > 1);
    assert_eq!(member.owned.len(), 4);

    rig.create_topic("last", 1);
    assert_eq!(finish(&mut rig, &mut member, 5), 1, "only the new name is tried");
    let written = rig.log.len();
    rig.fail_over();
    assert!(finish(&mut rig, &mut member, 5) > 1);
    assert_eq!(rig.log.len(), written);

    // These come and go behind the first pass, which the change of pattern begins.
    member.pattern = Some(".*[tu]");
    rig.create_topic("a-lost", 1);
    member.apply(rig.consumer_heartbeat(&member.request(G)).unwrap());
    rig.delete_topic("a-lost");
    rig.create_topic("a-first", 2);
    assert!(finish(&mut rig, &mut member, 5) > 1);
    assert_eq!(member.owned.len(), 11);
}

#[test]
fn a_costly_pattern_holds_up_neither_the_other_members_nor_their_patterns() {
    let mut rig = Rig::new();
    (0..20).for_each(|number| rig.create_topic(&format!("{number}{}", "a".repeat(240)), 1));
    let member = |id, pattern| Consumer { pattern: Some(pattern), ..Consumer::new(id, "none") };
    let mut members = [member("a", "(.?){500}(b?){500}.*1.{249}"), member("b", "t")];
    for _ in 0..3 {
        members.iter_mut().for_each(|member| rig.send_heartbeat(member).unwrap());
        rig.pass(Duration::from_millis(50));
    }
    assert_eq!(members.each_ref().map(|member| member.owned.len()), [0, 4]);
    let response = rig.consumer_heartbeat(&members[0].brief_request(G)).unwrap();
    assert_eq!(response.heartbeat_interval_ms, 100, "the costly pattern is still being matched");
}

#[test]
fn a_pattern_that_a_release_of_format_1_cannot_compile_waits_for_format_2() {
    let mut rig = Rig::new();
    let member = |pattern| Consumer { pattern: Some(pattern), ..Consumer::new("a", "none") };
    rig.change_metadata(MetadataRecord::Format(Format::V1));
    assert_eq!(rig.send_heartbeat(&mut member(r"\Qt\E")), Err(Code::InvalidRegularExpression));
    assert_eq!(rig.settle(&mut [member(r"\w")]), [8]);
    rig.change_metadata(MetadataRecord::Format(Format::V2));
    assert_eq!(rig.settle(&mut [member(r"\Qt\E")]), [4]);
}

#[test]
fn a_pattern_gives_each_member_only_what_it_may_describe_even_across_a_failover() {
    let mut rig = Rig::new();
    let right = |user: &str, topic| Acl {
        principal: format!("User:{user}").into(),
        ..allow(Operation::Read, ResourceType::Topic, topic)
    };
    let mut members =
        ["a", "b"].map(|id| Consumer { pattern: Some(".*"), ..Consumer::new(id, "none") });
    let mut settle = |rig: &mut Rig| {
        for _ in 0..3 {
            for (user, member) in ["a", "b"].into_iter().zip(&mut members) {
                rig.subject = Some(subject(user, "::1"));
                rig.send_heartbeat(member).unwrap();
            }
        }
        members.each_ref().map(|member| member.owned.len())
    };
    assert_eq!(settle(&mut rig), [0, 0]);
    rig.change_metadata(MetadataRecord::Acl(right("a", "*")));
    assert_eq!(settle(&mut rig), [8, 0]);
    let written = rig.log.len();
    rig.fail_over();
    assert_eq!((settle(&mut rig), rig.log.len()), ([8, 0], written));
    rig.change_metadata(MetadataRecord::Acl(right("b", "t")));
    assert_eq!(settle(&mut rig), [4, 4]);
    rig.change_metadata(MetadataRecord::DeleteAcl(right("b", "t")));
    assert_eq!(settle(&mut rig), [8, 0]);

    // The subject is taken from each heartbeat, even from one that has no subscription in it.
    rig.send_heartbeat(&mut members[0]).unwrap();
    assert_eq!(members[0].owned.len(), 0);
}

#[test]
fn a_bad_heartbeat_changes_nothing() {
    let mut rig = Rig::new();
    let good = || Consumer::new("a", "t").request(G);
    let pattern = |pattern: &str| good().with_subscribed_topic_regex(Some(text(pattern)));
    let names = (0..40_000).map(|number| text(&format!("{number:0>200}")).into());
    for (request, code) in [
        (good().with_group_id(Default::default()), Code::InvalidRequest),
        (good().with_member_id(Default::default()), Code::InvalidRequest),
        (good().with_rack_id(Some(text(&"r".repeat(513)))), Code::InvalidRequest),
        (good().with_member_epoch(-2), Code::InvalidRequest),
        (good().with_member_epoch(-3), Code::InvalidRequest),
        (good().with_rebalance_timeout_ms(-1), Code::InvalidRequest),
        (good().with_subscribed_topic_names(None), Code::InvalidRequest),
        (good().with_subscribed_topic_names(Some(names.collect())), Code::InvalidRequest),
        (good().with_topic_partitions(None), Code::InvalidRequest),
        (good().with_server_assignor(Some("sticky".into())), Code::UnsupportedAssignor),
        (good().with_member_epoch(1), Code::UnknownMemberId),
        (good().with_member_epoch(-1), Code::UnknownMemberId),
        (pattern("a)|(b"), Code::InvalidRegularExpression),
        (pattern("(a{1000}){1000}"), Code::InvalidRegularExpression),
        (pattern(&"a".repeat(4097)), Code::InvalidRegularExpression),
    ] {
        assert_eq!(rig.consumer_heartbeat(&request), Err(code));
    }
    assert!(rig.log.is_empty() && rig.state().is_none());

    let numbered =
        |number: u8| pattern(&number.to_string()).with_member_id(number.to_string().into());
    assert!((0..16).all(|number| rig.consumer_heartbeat(&numbered(number)).is_ok()));
    assert_eq!(rig.consumer_heartbeat(&numbered(16)), Err(Code::InvalidRequest));
    rig.groups.settings.consumer_members_max = 16;
    assert_eq!(rig.consumer_heartbeat(&good()), Err(Code::GroupMaxSizeReached));
}

#[test]
fn whatever_members_and_coordinators_do_no_partition_has_two_owners_and_the_log_has_it_all() {
    for seed in 0..40 {
        let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        let instances = [Some("i"), Some("j"), None, None, None];
        let mut members =
            instances.map(|instance| Consumer { instance, ..Consumer::new(rig.token(), "t") });
        for _ in 0..120 {
            let member = &mut members[rng.usize(..5)];
            let assignor = Some(["uniform", "range"][rng.usize(..2)].into());
            match rng.u8(..12) {
                0 => rig.fail_over(),
                1 => {
                    rig.delete_topic("u");
                    rig.create_topic("u", rng.usize(1..9));
                }
                2 => {
                    member.topics =
                        ["t", "u"].into_iter().filter(|_| rng.bool()).map(String::from).collect()
                }
                3 => {
                    member.epoch = if member.instance.is_some() { rng.i32(-2..0) } else { -1 };
                    if rig.send_heartbeat(member).is_ok() {
                        member.id = rig.token().to_string();
                    }
                    member.start_over();
                }
                // The answer is lost.
                4 => _ = rig.consumer_heartbeat(&member.request(G).with_server_assignor(assignor)),
                _ => match rig.consumer_heartbeat(&member.request(G)) {
                    Ok(response) => member.apply(response),
                    Err(Code::FencedMemberEpoch) => member.start_over(),
                    Err(code) => panic!("seed {seed}: {code}"),
                },
            }
            assert_disjoint(&members);
        }
        for member in &mut members {
            member.start_over();
            rig.send_heartbeat(member).unwrap();
        }
        let topics = BTreeSet::from_iter(members.iter().flat_map(|member| member.topics.clone()));
        let sizes = topics
            .iter()
            .map(|name| rig.image.topics[&rig.image.topic_ids[&**name]].partitions.len());
        assert_eq!(
            sizes.sum::<usize>(),
            rig.settle(&mut members).iter().sum::<usize>(),
            "seed {seed}"
        );
    }
}
