use fastrand::Rng;

use super::classic_consumer::{ClassicConsumer, assignment};
use super::members::{Member, Stage, assert_one_owner};
use super::requests::{Consumer, REBALANCE_MS, commit};
use super::*;
use crate::config::MigrationPolicy;

/// A stable `consumer` group of a classic member and a `consumer` member.
fn mixed(rig: &mut Rig, is_cooperative: bool) -> Vec<Member> {
    let mut members = vec![Member::classic(is_cooperative, None)];
    rig.run(&mut members);
    members.push(Member::consumer("new", None));
    assert_eq!((rig.run(&mut members), rig.group_type()), (vec![2, 2], "consumer".into()));
    members
}

fn client(member: &mut Member) -> &mut ClassicConsumer {
    let Member::Classic(client, _) = member else { panic!("it is a classic member") };
    client
}

fn join_refusal(rig: &mut Rig, request: &JoinGroupRequest) -> Option<Code> {
    Code::try_from_code(answer(rig.join(3, request)).error_code)
}

#[test]
fn a_group_rolls_both_ways_and_its_members_can_always_commit() {
    for is_cooperative in [false, true] {
        let mut rig = Rig::new();
        let mut members = Vec::from_iter((0..2).map(|_| Member::classic(is_cooperative, None)));
        rig.run(&mut members);
        for (turn, group_type) in ["consumer", "consumer", "consumer", "classic"].iter().enumerate()
        {
            members.remove(0).close(&mut rig);
            assert_eq!(rig.commit(members[0].identity(), ("t", 0), turn as i64), Ok(()));
            members.push(match turn < 2 {
                true => Member::consumer(turn, None),
                false => Member::classic(is_cooperative, None),
            });
            assert_eq!((rig.run(&mut members), &*rig.group_type()), (vec![2, 2], *group_type));

            let written = rig.log.len();
            rig.fail_over();
            assert_eq!((rig.run(&mut members), rig.log.len()), (vec![2, 2], written));
            assert_eq!(rig.fetch(("t", 0), true), Ok(Some(turn as i64)));
        }
    }
}

#[test]
fn a_mixed_group_is_described_as_a_consumer_group_with_each_members_type() {
    let mut rig = Rig::new();
    mixed(&mut rig, false);
    assert_eq!(rig.groups.describe_classic(G).err(), Some(Code::GroupIdNotFound));
    let members = rig.groups.describe_consumer(&rig.image, G).unwrap().members;
    assert_eq!(Vec::from_iter(members.iter().map(|member| member.member_type)), [0, 1]);
    assert_eq!(members[0].subscribed_topic_names[0].as_str(), "t");
    assert_eq!(members[0].assignment.topic_partitions[0].partitions.len(), 2);
}

#[test]
fn static_members_change_protocol_and_keep_their_partitions() {
    let mut rig = Rig::new();
    let instances = [Some("i"), Some("j")];
    let mut members = instances.map(|instance| Member::classic(false, instance));
    rig.run(&mut members);
    let (shares, generation) = (members.each_ref().map(Member::owned), members[0].identity().1);
    for (turn, place) in [0, 1, 0].into_iter().enumerate() {
        let new = match turn < 2 {
            true => Member::consumer(turn, instances[place]),
            false => Member::classic(false, instances[place]),
        };
        let mut old = std::mem::replace(&mut members[place], new);
        if turn == 2 {
            old.close(&mut rig);
            rig.run(&mut members);
        } else {
            rig.run(&mut members);
            assert_eq!(old.advance(&mut rig), Err(Code::FencedInstanceId));
        }
        rig.fail_over();
        assert_eq!(members.each_ref().map(Member::owned), shares);
        assert_eq!(members.each_ref().map(|member| member.identity().1), [generation; 2]);
    }
    std::mem::replace(&mut members[1], Member::classic(false, instances[1])).close(&mut rig);
    assert_eq!((rig.run(&mut members), rig.group_type()), (vec![2, 2], "classic".into()));
}

#[test]
fn an_upgrade_waits_for_what_a_cooperative_member_is_still_revoking() {
    let mut rig = Rig::new();
    let mut members = vec![Member::classic(true, None)];
    rig.run(&mut members);
    members.push(Member::classic(true, None));
    while client(&mut members[0]).assigned.len() == 4 {
        members.iter_mut().for_each(|member| member.advance(&mut rig).unwrap());
    }
    assert_eq!(members[0].owned().len(), 4);
    rig.fail_over();
    members.push(Member::consumer("new", None));
    for _ in 0..5 {
        members[1..].iter_mut().for_each(|member| member.advance(&mut rig).unwrap());
        assert_one_owner(&members);
        rig.fail_over();
    }
    assert_eq!(rig.run(&mut members).iter().sum::<usize>(), 4);
}

#[test]
fn a_downgrade_rebalances_even_after_a_failover() {
    let mut rig = Rig::new();
    let mut members = mixed(&mut rig, true);
    members.remove(1).close(&mut rig);
    rig.fail_over();
    assert_eq!((&*rig.group_type(), &*rig.state().unwrap()), ("classic", "PreparingRebalance"));
    assert_eq!(rig.run(&mut members), [4]);
}

#[test]
fn a_consumer_member_that_was_removed_rejoins_a_downgraded_group() {
    let mut rig = Rig::new();
    let mut members = mixed(&mut rig, false);
    for _ in 0..9 {
        members[0].advance(&mut rig).unwrap();
        rig.pass(seconds(5));
    }
    assert_eq!(rig.group_type(), "classic");
    assert_eq!(members[1].advance(&mut rig), Err(Code::UnknownMemberId));
    assert_eq!(rig.run(&mut members), [2, 2]);
}

#[test]
fn a_classic_member_is_removed_if_it_is_silent_or_does_not_join_sync_or_revoke() {
    let timeout = REBALANCE_MS as u64 / 1000;
    for (fault, lasts) in
        [("silent", 10), ("join", timeout), ("sync", timeout), ("revoke", 2 * timeout)]
    {
        let mut rig = Rig::new();
        let mut members = mixed(&mut rig, true);
        let mut slow = client(&mut members.remove(0)).clone();
        members.push(Member::consumer("third", None));
        members.push(Member::consumer("fourth", None));
        members.iter_mut().for_each(|member| member.advance(&mut rig).unwrap());
        for _ in 0..lasts {
            assert_eq!(rig.groups.describe_consumer(&rig.image, G).unwrap().members.len(), 4);
            if fault == "revoke" || (fault == "sync" && rig.now.is_zero()) {
                let joined = answer(rig.join(5, &slow.join(G)));
                let sync = slow.sync(G, &joined, 4);
                if fault == "revoke" {
                    assert_eq!(answer(rig.sync(&sync)).error_code, 0);
                }
            } else if fault != "silent" {
                let heard = rig.step(|all, context| all.heartbeat(context, &slow.heartbeat(G)));
                assert_eq!(heard, Err(Code::RebalanceInProgress));
            }
            members.iter_mut().for_each(|member| member.advance(&mut rig).unwrap());
            rig.pass(seconds(1));
        }
        assert_eq!(join_refusal(&mut rig, &slow.join(G)), Some(Code::UnknownMemberId), "{fault}");
        assert_eq!(rig.run(&mut members).iter().sum::<usize>(), 4);
    }
}

#[test]
fn a_classic_member_of_a_consumer_group_gets_the_classic_errors() {
    let mut rig = Rig::new();
    let mut members = mixed(&mut rig, false);
    let lost = ("t", members[1].owned()[0]);
    let old = client(&mut members[0]).clone();
    let (id, generation) = (&*old.id, old.generation);
    assert_eq!(rig.commit((id, generation + 1), lost, 1), Err(Code::IllegalGeneration));
    assert_eq!(rig.commit((id, generation - 1), lost, 1), Err(Code::IllegalGeneration));
    assert_eq!(rig.commit_in(9, &commit(G, (id, generation), lost, 1)), Ok(vec![Ok(())]));
    assert_eq!(rig.groups.admit_fetch(G, id, generation - 1), Err(Code::IllegalGeneration));
    for (id, generation, code) in
        [(id, generation - 1, Code::IllegalGeneration), ("new", generation, Code::UnknownMemberId)]
    {
        let request = ClassicConsumer { id: id.into(), generation, ..old.clone() }.heartbeat(G);
        assert_eq!(rig.step(|all, context| all.heartbeat(context, &request)), Err(code));
    }
    let borrowed = Consumer { epoch: generation, ..Consumer::new(id, "t") };
    assert_eq!(rig.consumer_heartbeat(&borrowed.request(G)), Err(Code::UnknownMemberId));

    let (written, good) = (rig.log.len(), || ClassicConsumer::new("t", false).join(G));
    let with_metadata = |metadata: Vec<u8>| {
        let mut request = good();
        request.protocols[0].metadata = metadata.into();
        request
    };
    for (request, code) in [
        (good().with_protocol_type("connect".into()), Code::InconsistentGroupProtocol),
        (good().with_protocols(Vec::new()), Code::InconsistentGroupProtocol),
        (requests::join(G, "", "t", &["range"]), Code::InconsistentGroupProtocol),
        (with_metadata(b"\0\0\x7f\xff\xff\xff".into()), Code::InconsistentGroupProtocol),
        (with_metadata(vec![0; STATE_MAX_BYTES]), Code::MessageTooLarge),
        (good().with_session_timeout_ms(1), Code::InvalidSessionTimeout),
        (good().with_member_id("new".into()), Code::UnknownMemberId),
    ] {
        assert_eq!(join_refusal(&mut rig, &request), Some(code));
    }
    rig.groups.settings.consumer_members_max = 2;
    assert_eq!(join_refusal(&mut rig, &good()), Some(Code::GroupMaxSizeReached));
    assert_eq!(rig.log.len(), written);
}

#[test]
fn a_group_that_cannot_be_upgraded_is_not_disturbed() {
    let plain = assignment("t", vec![0], None);
    let with_data = assignment("t", vec![0], Some("data".into()));
    let nothing = Bytes::new();
    for (protocol_type, assignor, shares, is_upgraded) in [
        ("connect", "range", [&plain, &nothing], false),
        ("consumer", "stream", [&with_data, &nothing], false),
        ("consumer", "range", [&"garbage".into(), &nothing], false),
        ("consumer", "custom", [&plain, &plain], false),
        ("consumer", "custom", [&plain, &nothing], true),
        ("consumer", "cooperative-sticky", [&with_data, &nothing], true),
    ] {
        let mut rig = Rig::new();
        rig.groups.settings.initial_rebalance_delay = seconds(1);
        let join = requests::join(G, "", "t", &[assignor]).with_protocol_type(protocol_type.into());
        let [leader, _follower] = [(); 2].map(|()| rig.join(3, &join));
        rig.pass(seconds(1));
        let mut sync = requests::sync(G, &answer(leader));
        sync.assignments
            .iter_mut()
            .zip(shares)
            .for_each(|(one, share)| one.assignment = share.clone());
        answer(rig.sync(&sync));

        let before = (rig.durable_state(), rig.log.len());
        let bad = Consumer { pattern: Some("("), ..Consumer::new("new", "t") };
        let code = if is_upgraded { Code::InvalidRegularExpression } else { Code::GroupIdNotFound };
        assert_eq!(rig.consumer_heartbeat(&bad.request(G)), Err(code));
        assert_eq!((rig.durable_state(), rig.log.len()), before);
        assert_eq!(Member::consumer("new", None).advance(&mut rig).is_ok(), is_upgraded);
    }
}

#[test]
fn the_policy_and_the_format_say_which_way_a_live_group_may_go() {
    use MigrationPolicy::{Bidirectional, Disabled, Downgrade, Upgrade};
    for (policy, format, upgrades, admits, downgrades) in [
        (Bidirectional, Format::V2, true, true, true),
        (Upgrade, Format::V2, true, true, false),
        (Downgrade, Format::V2, false, true, true),
        (Disabled, Format::V2, false, false, false),
        (Bidirectional, Format::V1, false, false, false),
    ] {
        let [mut up, mut down] = [(); 2].map(|()| {
            let mut rig = Rig::new();
            rig.groups.settings.migration_policy = policy;
            rig.change_metadata(MetadataRecord::Format(format));
            rig
        });
        up.run(&mut [Member::classic(false, None)]);
        let refusal = Member::consumer("new", None).advance(&mut up).err();
        assert_eq!(refusal, (!upgrades).then_some(Code::GroupIdNotFound));

        let mut members = vec![Member::consumer("old", None)];
        down.run(&mut members);
        if !admits {
            let refusal = join_refusal(&mut down, &ClassicConsumer::new("t", false).join(G));
            assert_eq!(refusal, Some(Code::InconsistentGroupProtocol));
            continue;
        }
        members.push(Member::classic(false, None));
        down.run(&mut members);
        members.remove(0).close(&mut down);
        assert_eq!((down.run(&mut members), down.group_type() == "classic"), (vec![4], downgrades));
    }
}

#[test]
fn a_consumer_group_of_classic_members_follows_its_topics() {
    let mut rig = Rig::new();
    rig.groups.settings.migration_policy = MigrationPolicy::Upgrade;
    let mut members = mixed(&mut rig, true);
    members.remove(1).close(&mut rig);
    rig.run(&mut members);
    rig.delete_topic("t");
    assert_eq!(rig.run(&mut members), [0]);
    rig.create_topic("t", 6);
    assert_eq!(rig.run(&mut members), [6]);
}

#[test]
fn whatever_a_migration_meets_no_partition_has_two_owners() {
    let instances = [Some("i"), Some("j"), None, None];
    let mut changes = 0;
    for seed in 0..100 {
        let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        let has_failovers = seed % 2 == 0;
        let mut members = instances.map(|instance| Member::classic(rng.bool(), instance));
        let mut group_type = String::new();
        for _ in 0..400 {
            let place = rng.usize(..members.len());
            match rng.u8(..40) {
                0 if has_failovers && rig.group_type() == "consumer" => rig.fail_over(),
                // A classic group forgets a rebalance that is in progress.
                0 if has_failovers => {
                    rig.load(&if rng.bool() { rig.compacted() } else { rig.log.clone() })
                }
                1..=3 => {
                    let new = match rng.u8(..4) {
                        0 => Member::consumer(rig.token(), instances[place]),
                        _ => Member::classic(rng.bool(), instances[place]),
                    };
                    std::mem::replace(&mut members[place], new).close(&mut rig);
                }
                // The connection breaks, and an answer is lost.
                4 => {
                    if let Member::Classic(_, stage) = &mut members[place] {
                        *stage = Stage::MustJoin;
                    }
                }
                _ => {
                    let had_partitions = !members[place].owned().is_empty();
                    if let Err(code) = members[place].advance(&mut rig) {
                        let is_retried =
                            [Code::UnknownMemberId, Code::IllegalGeneration].contains(&code);
                        assert!(
                            is_retried && (has_failovers || !had_partitions),
                            "seed {seed}: {code}"
                        );
                    }
                }
            }
            assert_one_owner(&members);
            changes +=
                usize::from(std::mem::replace(&mut group_type, rig.group_type()) != group_type);
        }
        // A failover may have brought back members that had left, until their sessions end.
        for _ in 0..45 {
            for place in 0..members.len() {
                _ = members[place].advance(&mut rig);
                assert_one_owner(&members);
            }
            rig.pass(seconds(1));
        }
        assert_eq!(rig.run(&mut members), [1; 4], "seed {seed}");
        rig.fail_over();
    }
    assert!(changes > 300, "{changes}");
}
