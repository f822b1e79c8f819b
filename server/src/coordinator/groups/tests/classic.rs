use super::requests::{Consumer, commit, heartbeat, sync};
use super::*;
use crate::config::MigrationPolicy;

/// A JoinGroup version from before MEMBER_ID_REQUIRED.
const DIRECT: i16 = 3;

fn join(member: &str) -> JoinGroupRequest {
    requests::join(G, member, "t", &["range"])
}

fn join_as(instance: &'static str, member: &str) -> JoinGroupRequest {
    join(member).with_group_instance_id(Some(instance.into()))
}

impl Rig {
    /// A stable group of `newcomers`, in generation 1. Its leader is first.
    fn form<const N: usize>(&mut self, newcomers: [JoinGroupRequest; N]) -> [JoinGroupResponse; N] {
        self.groups.settings.initial_rebalance_delay = seconds(1);
        let waits = newcomers.map(|request| self.join(DIRECT, &request));
        self.pass(seconds(1));
        let joined = waits.map(answer);
        for member in &joined {
            assert_eq!(answer(self.sync(&sync(G, member))).assignment, member.member_id.as_bytes());
        }
        joined
    }

    fn beat(&mut self, member: &JoinGroupResponse) -> Result<(), Code> {
        self.step(|groups, context| groups.heartbeat(context, &heartbeat(G, member)))
    }

    fn leave(&mut self, member: &str, instance: Option<&str>) -> Result<(), Code> {
        self.step(|groups, context| groups.leave(context, G, [(member, instance)].into_iter()))[0]
    }

    fn refusal_of(&mut self, request: &JoinGroupRequest) -> Option<Code> {
        Code::try_from_code(answer(self.join(DIRECT, request)).error_code)
    }
}

#[test]
fn a_newcomer_makes_everyone_join_again_and_followers_wait_for_the_leader() {
    let mut rig = Rig::new();
    let [first] = rig.form([join("")]);
    let pending = answer(rig.join(4, &join("")));
    assert_eq!((pending.error_code, rig.beat(&first)), (Code::MemberIdRequired.code(), Ok(())));
    let second = rig.join(4, &join(&pending.member_id));
    assert_eq!(rig.beat(&first), Err(Code::RebalanceInProgress));
    assert_eq!(rig.commit((&first.member_id, 1), ("t", 0), 5), Ok(()));

    let (leader, second) = (answer(rig.join(4, &join(&first.member_id))), answer(second));
    assert_eq!((leader.generation_id, leader.members.len(), second.members.len()), (2, 2, 0));
    assert_eq!(rig.commit((&first.member_id, 2), ("t", 0), 6), Err(Code::RebalanceInProgress));
    let in_transaction = commit(G, (&first.member_id, 2), ("t", 0), 6);
    assert_eq!(rig.commit_in(9, &in_transaction), Ok(vec![Ok(())]));
    let mut share = rig.sync(&sync(G, &second));
    assert_eq!(share.try_recv(), Ok(None));
    answer(rig.sync(&sync(G, &leader)));
    assert_eq!(answer(share).assignment, second.member_id.as_bytes());

    assert_eq!(rig.beat(&first), Err(Code::IllegalGeneration));
    assert_eq!(rig.commit((&first.member_id, 1), ("t", 0), 7), Err(Code::IllegalGeneration));
    assert_eq!(rig.commit(OUTSIDER, ("t", 0), 7), Err(Code::UnknownMemberId));
    assert_eq!(rig.commit_in(9, &commit(G, OUTSIDER, ("t", 0), 7)), Ok(vec![Ok(())]));
}

#[test]
fn an_empty_group_waits_for_as_long_as_members_keep_coming_within_its_timeout() {
    let mut rig = Rig::new();
    rig.groups.settings.initial_rebalance_delay = seconds(3);
    let mut waits = Vec::new();
    for _ in 0..15 {
        waits.push(rig.join(DIRECT, &join("")));
        assert_eq!(waits[0].try_recv(), Ok(None));
        rig.pass(seconds(2));
    }
    assert_eq!(answer(waits.remove(0)).members.len(), 15);
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_offer() {
    let mut rig = Rig::new();
    let offers = [&["own", "a", "b"][..], &["b", "a"], &["b", "a"]];
    let [first, ..] = rig.form(offers.map(|offer| requests::join(G, "", "t", offer)));
    assert_eq!(first.protocol_name.as_deref(), Some("b"));
    let incompatible = requests::join(G, "", "t", &["own"]);
    assert_eq!(rig.refusal_of(&incompatible), Some(Code::InconsistentGroupProtocol));
}

#[test]
fn a_bad_request_leaves_a_stable_group_alone() {
    let mut rig = Rig::new();
    let [member] = rig.form([join("")]);
    let mut heavy = join("");
    heavy.protocols[0].metadata = vec![0; STATE_MAX_BYTES].into();
    for (request, code) in [
        (join("").with_group_id(Default::default()), Code::InvalidGroupId),
        (join("").with_session_timeout_ms(5999), Code::InvalidSessionTimeout),
        (join("").with_session_timeout_ms(-1), Code::InvalidSessionTimeout),
        (join("").with_protocol_type("connect".into()), Code::InconsistentGroupProtocol),
        (join("").with_protocols(Vec::new()), Code::InconsistentGroupProtocol),
        (requests::join(G, "", "t", &["range"; 17]), Code::InvalidRequest),
        (join("").with_group_instance_id(Some(text(&"i".repeat(513)))), Code::InvalidRequest),
        (join("ghost"), Code::UnknownMemberId),
        (heavy, Code::MessageTooLarge),
    ] {
        assert_eq!(rig.refusal_of(&request), Some(code));
    }
    rig.groups.settings.classic_members_max = 1;
    assert_eq!(rig.refusal_of(&join("")), Some(Code::GroupMaxSizeReached));
    for (request, code) in [
        (sync(G, &member).with_generation_id(2), Code::IllegalGeneration),
        (
            sync(G, &member).with_protocol_name(Some("other".into())),
            Code::InconsistentGroupProtocol,
        ),
        (sync("absent", &member), Code::UnknownMemberId),
    ] {
        assert_eq!(answer(rig.sync(&request)).error_code, code.code());
    }
    assert_eq!(rig.leave("ghost", None), Err(Code::UnknownMemberId));
    assert_eq!((rig.beat(&member), rig.log.len(), rig.groups.groups.len()), (Ok(()), 1, 1));
}

#[test]
fn a_member_goes_if_it_is_silent_or_will_not_join_or_will_not_sync() {
    let mut rig = Rig::new();
    let [leader, stubborn, silent] = rig.form([join(""), join(""), join("")]);
    rig.pass(seconds(9));
    assert_eq!([rig.beat(&leader), rig.beat(&stubborn)], [Ok(()); 2]);
    rig.pass(seconds(1));
    assert_eq!(rig.beat(&silent), Err(Code::UnknownMemberId));

    let rejoined = rig.join(DIRECT, &join(&leader.member_id));
    for _ in 0..6 {
        assert_eq!(rig.beat(&stubborn), Err(Code::RebalanceInProgress));
        rig.pass(seconds(5));
    }
    let leader = answer(rejoined);
    assert_eq!((leader.members.len(), rig.beat(&stubborn)), (1, Err(Code::UnknownMemberId)));

    for _ in 0..6 {
        assert_eq!(rig.beat(&leader), Ok(()));
        rig.pass(seconds(5));
    }
    assert_eq!(rig.state().unwrap(), "Empty");
    assert!(rig.groups.alarms.is_empty());
    rig.fail_over();
}

#[test]
fn an_unused_member_id_holds_up_a_rebalance_for_one_session_and_leaves_nothing() {
    let mut rig = Rig::new();
    answer(rig.join(4, &requests::join("other", "", "t", &["range"])));
    answer(rig.join(4, &join("")));
    let mut wait = rig.join(DIRECT, &join(""));
    rig.pass(seconds(9));
    assert_eq!(wait.try_recv(), Ok(None));
    rig.pass(seconds(1));
    assert_eq!((answer(wait).members.len(), rig.groups.groups.len()), (1, 1));
}

#[test]
fn when_the_leader_leaves_those_that_wait_for_it_are_told() {
    let mut rig = Rig::new();
    let [leader, follower] = rig.form([join(""), join("")]);
    let again = answer(rig.join(DIRECT, &join(&follower.member_id)));
    assert_eq!(again.generation_id, 1, "a follower that has not changed starts no rebalance");
    let waits = [&leader, &follower].map(|member| rig.join(DIRECT, &join(&member.member_id)));
    let [_, follower] = waits.map(answer);
    let share = rig.sync(&sync(G, &follower));
    assert_eq!(rig.leave(&leader.member_id, None), Ok(()));
    assert_eq!(answer(share).error_code, Code::RebalanceInProgress.code());
    assert_eq!(answer(rig.join(DIRECT, &join(&follower.member_id))).leader, follower.member_id);
}

#[test]
fn a_stable_group_survives_a_failover_with_no_rebalance_and_with_fresh_sessions() {
    let mut rig = Rig::new();
    let [first, second] = rig.form([join_as("a", ""), join("")]);
    rig.pass(seconds(9));
    rig.fail_over();
    rig.pass(seconds(9));
    assert_eq!(rig.beat(&first), Ok(()));
    assert_eq!(answer(rig.sync(&sync(G, &first))).assignment, first.member_id.as_bytes());
    rig.pass(seconds(1));
    assert_eq!(rig.beat(&second), Err(Code::UnknownMemberId));
    assert_eq!(answer(rig.join(5, &join_as("a", &first.member_id))).generation_id, 2);
}

#[test]
fn a_static_member_restarts_with_no_rebalance_and_fences_its_last_incarnation() {
    let mut rig = Rig::new();
    let [old, other] = rig.form([join_as("a", ""), join_as("b", "")]);
    let new = answer(rig.join(9, &join_as("a", "")));
    assert!(new.skip_assignment && new.leader == new.member_id && new.generation_id == 1);
    let newest = answer(rig.join(5, &join_as("a", "")));
    assert!(!newest.skip_assignment && newest.leader != newest.member_id);
    rig.fail_over();
    assert_eq!(answer(rig.sync(&sync(G, &newest))).assignment, old.member_id.as_bytes());
    assert_eq!(rig.beat(&other), Ok(()));

    assert_eq!(rig.refusal_of(&join_as("a", &old.member_id)), Some(Code::FencedInstanceId));
    let zombie = commit(G, (&old.member_id, 1), ("t", 0), 1);
    let zombie = Commit { instance: Some("a".into()), ..zombie };
    assert_eq!(rig.commit_in(9, &zombie), Err(Code::FencedInstanceId));
    assert_eq!(rig.leave(&old.member_id, Some("a")), Err(Code::FencedInstanceId));
    assert_eq!(rig.leave("", Some("a")), Ok(()));
    assert_eq!(rig.beat(&other), Err(Code::RebalanceInProgress));
}

#[test]
fn a_static_member_with_new_topics_rebalances_and_is_not_fenced_by_a_failover_meanwhile() {
    let mut rig = Rig::new();
    rig.form([join_as("a", "")]);
    let changed = requests::join(G, "", "u", &["range"]).with_group_instance_id(Some("a".into()));
    let new = answer(rig.join(9, &changed));
    assert_eq!(new.generation_id, 2);
    rig.load(&rig.log.clone());
    assert_eq!(rig.refusal_of(&join_as("a", &new.member_id)), Some(Code::UnknownMemberId));
    assert_eq!(rig.refusal_of(&changed), None);
}

#[test]
fn without_migration_only_an_empty_group_changes_its_protocol_and_it_keeps_its_offsets() {
    let mut rig = Rig::new();
    rig.groups.settings.migration_policy = MigrationPolicy::Disabled;
    let mut consumer = Consumer::new("c", "t");
    for offset in 1..3 {
        let [member] = rig.form([join("")]);
        rig.commit((&member.member_id, 1), ("t", 0), offset).unwrap();
        assert_eq!(rig.consumer_heartbeat(&consumer.request(G)), Err(Code::GroupIdNotFound));
        rig.leave(&member.member_id, None).unwrap();
        rig.fail_over();

        rig.consumer_heartbeat(&consumer.request(G)).unwrap();
        assert_eq!(rig.refusal_of(&join("")), Some(Code::InconsistentGroupProtocol));
        consumer.epoch = -1;
        rig.consumer_heartbeat(&consumer.request(G)).unwrap();
        consumer.start_over();
        assert_eq!(rig.refusal_of(&join("ghost")), Some(Code::UnknownMemberId));
        rig.fail_over();
        assert_eq!(rig.groups.list()[0].group_type.as_str(), "consumer");
        assert_eq!(rig.fetch(("t", 0), true), Ok(Some(offset)));
    }
}
