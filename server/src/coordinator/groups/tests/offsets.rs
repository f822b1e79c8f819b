use fastrand::Rng;

use super::requests::{Consumer, commit};
use super::*;

const T0: (&str, i32) = ("t", 0);

#[test]
fn an_offset_is_stored_in_kafkas_format() {
    let mut rig = Rig::new();
    rig.commit(OUTSIDER, ("t", 3), 258).unwrap();
    let [Entry::Batch(batch)] = &rig.log[..] else { panic!("there is one batch") };
    let mut records = Vec::new();
    batch
        .for_each_record(|it| records.push([it.key, it.value].map(|it| it.unwrap().to_vec())))
        .unwrap();
    let (time, topic) = (1_800_000_000_000_i64.to_be_bytes(), 1_u128.to_be_bytes());
    let value = [&b"\0\x04\0\0\0\0\0\0\x01\x02\0\0\0\x07\x01"[..], &time, b"\x01\0\x10", &topic];
    assert_eq!(records, [[b"\0\x01\0\x01g\0\x01t\0\0\0\x03".to_vec(), value.concat()]]);
}

#[test]
fn a_bad_commit_changes_nothing() {
    let mut rig = Rig::new();
    assert_eq!(rig.commit(OUTSIDER, ("t", 4), 1), Err(Code::UnknownTopicOrPartition));
    assert_eq!(rig.commit(OUTSIDER, ("t", -1), 1), Err(Code::UnknownTopicOrPartition));
    assert_eq!(rig.commit(OUTSIDER, ("absent", 0), 1), Err(Code::UnknownTopicOrPartition));
    assert_eq!(rig.commit(("ghost", 3), T0, 1), Err(Code::GroupIdNotFound));
    let long = commit(&"g".repeat(NAME_MAX_BYTES + 1), OUTSIDER, T0, 1);
    assert_eq!(rig.commit_in(1, &long), Err(Code::InvalidGroupId));
    let mut huge = commit(G, OUTSIDER, T0, 1);
    huge.offsets[0].metadata = Some(text(&"m".repeat(4096)));
    huge.offsets = vec![huge.offsets[0].clone(); 2048];
    assert_eq!(rig.commit_in(1, &huge), Err(Code::InvalidCommitOffsetSize));
    for (refusal, code) in [
        (PartitionError::InvalidProducerEpoch, Code::InvalidProducerEpoch),
        (PartitionError::NoOpenTransaction, Code::InvalidTxnState),
    ] {
        rig.refusal = Some(refusal);
        assert_eq!(rig.commit_in(1, &commit(G, OUTSIDER, T0, 1)), Err(code));
    }
    assert!(rig.log.is_empty() && rig.state().is_none() && rig.groups.transactions.is_empty());
}

#[test]
fn there_is_a_limit_to_groups_and_a_sweep_reaches_them_all() {
    let mut rig = Rig::new();
    let commit_to = |rig: &mut Rig, group: usize| {
        let commit = commit(&group.to_string(), OUTSIDER, T0, 1);
        rig.step(|groups, context| groups.commit(context, &commit)).err()
    };
    assert!((0..GROUPS_MAX).all(|group| commit_to(&mut rig, group).is_none()));
    assert_eq!(commit_to(&mut rig, GROUPS_MAX), Some(Code::PolicyViolation));
    assert_eq!(commit_to(&mut rig, 0), None);
    rig.pass(7 * DAY);
    assert!((1..GROUPS_MAX).contains(&rig.groups.groups.len()), "one tick does only a part");
    (0..10).for_each(|_| rig.pass(seconds(0)));
    assert_eq!(rig.state(), None);
}

#[test]
fn a_pending_offset_is_unstable_until_its_marker() {
    let mut rig = Rig::new();
    rig.commit(OUTSIDER, T0, 1).unwrap();
    for (offset, committed, expected) in [(2, false, 1), (3, true, 3)] {
        rig.commit_in(9, &commit(G, OUTSIDER, T0, offset)).unwrap();
        rig.fail_over();
        assert_eq!(rig.fetch(T0, true), Err(Code::UnstableOffsetCommit));
        assert_eq!(rig.fetch(T0, false), Ok(Some(1)));
        rig.end_transaction(9, committed);
        assert_eq!(rig.fetch(T0, true), Ok(Some(expected)));
    }
}

/// KAFKA-16371.
#[test]
fn a_refused_offset_does_not_stay_pending() {
    let mut rig = Rig::new();
    let mut both = commit(G, OUTSIDER, T0, 5);
    let metadata = Some(text(&"m".repeat(4097)));
    both.offsets.push(NewOffset { partition: 1, metadata, ..both.offsets[0].clone() });
    assert_eq!(rig.commit_in(9, &both), Ok(vec![Ok(()), Err(Code::OffsetMetadataTooLarge)]));
    assert_eq!(rig.fetch(("t", 1), true), Ok(None));
    rig.end_transaction(9, true);
    assert_eq!(rig.fetch(T0, true), Ok(Some(5)));
}

#[test]
fn the_later_record_wins_wherever_the_markers_are() {
    let mut rig = Rig::new();
    rig.commit_in(1, &commit(G, OUTSIDER, T0, 10)).unwrap();
    rig.commit(OUTSIDER, T0, 20).unwrap();
    rig.end_transaction(1, true);
    assert_eq!(rig.fetch(T0, true), Ok(Some(20)));

    rig.commit_in(1, &commit(G, OUTSIDER, T0, 30)).unwrap();
    rig.commit_in(2, &commit(G, OUTSIDER, T0, 40)).unwrap();
    rig.end_transaction(2, true);
    rig.end_transaction(1, true);
    assert_eq!(rig.fetch(T0, true), Ok(Some(40)));
}

/// Redpanda's 31483: live offsets and a replay resolved races differently.
#[test]
fn any_mix_of_commits_markers_and_deletions_replays_to_the_live_state() {
    for seed in 0..40 {
        let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        for offset in 0..60 {
            let (partition, producer) =
                ((["t", "u"][rng.usize(..2)], rng.i32(0..2)), rng.i64(1..4));
            match rng.u8(..13) {
                0..3 => rig.commit(OUTSIDER, partition, offset).unwrap(),
                3..7 => {
                    drop(rig.commit_in(producer, &commit(G, OUTSIDER, partition, offset)).unwrap())
                }
                7..10 => rig.end_transaction(producer, rng.bool()),
                10 => {
                    _ = rig.step(|all, context| {
                        all.delete_offsets(context, G, [partition].into_iter())
                    })
                }
                11 if rng.bool() => _ = rig.step(|groups, context| groups.delete(context, G)),
                11 => {
                    rig.delete_topic("u");
                    rig.create_topic("u", 4);
                }
                _ => rig.pass(DAY * rng.u32(..9)),
            }
            if rng.u8(..6) == 0 {
                rig.fail_over();
            }
        }
    }
}

#[test]
fn offsets_go_with_their_topic_even_if_its_name_is_back_before_a_new_coordinator_looks() {
    let mut rig = Rig::new();
    rig.commit(OUTSIDER, T0, 1).unwrap();
    rig.commit(OUTSIDER, ("u", 0), 2).unwrap();
    rig.pass(seconds(1));
    rig.delete_topic("t");
    assert_eq!(rig.fetch(T0, false), Ok(None));
    rig.create_topic("t", 4);
    rig.fail_over();
    assert_eq!(rig.fetch(T0, false), Ok(None));
    rig.pass(seconds(1));
    assert_eq!(Vec::from_iter(rig.groups.groups[G].offsets.0.keys()), [&("u".to_owned(), 0)]);
    rig.delete_topic("u");
    rig.pass(seconds(1));
    assert_eq!((rig.state(), rig.compacted().len()), (None, 0));
}

#[test]
fn an_offset_expires_a_week_after_its_last_use_and_never_with_a_commit_pending() {
    let mut rig = Rig::new();
    rig.groups.settings.consumer_session_timeout = 10 * DAY;
    for partition in [T0, ("u", 0), ("u", 1)] {
        rig.commit(OUTSIDER, partition, 1).unwrap();
    }
    rig.commit_in(9, &commit(G, OUTSIDER, ("u", 1), 2)).unwrap();
    rig.consumer_heartbeat(&Consumer::new("a", "t").request(G)).unwrap();
    let kept = |rig: &Rig| [T0, ("u", 0), ("u", 1)].map(|it| rig.fetch(it, false) != Ok(None));
    rig.pass(6 * DAY);
    assert_eq!(kept(&rig), [true, true, true]);
    rig.pass(DAY);
    assert_eq!(kept(&rig), [true, false, true]);

    rig.end_transaction(9, false);
    rig.pass(3 * DAY);
    assert_eq!(rig.state().unwrap(), "Empty");
    rig.fail_over();
    rig.pass(6 * DAY);
    assert_eq!(kept(&rig), [true, false, true]);
    rig.pass(DAY);
    assert_eq!((rig.state(), rig.compacted().len()), (None, 0), "nothing is left");
}

#[test]
fn what_members_use_cannot_be_deleted() {
    let mut rig = Rig::new();
    let delete_offsets = |rig: &mut Rig| {
        let partitions = [T0, ("u", 0), ("absent", 0)].into_iter();
        rig.step(|groups, context| groups.delete_offsets(context, G, partitions))
    };
    let delete = |rig: &mut Rig| rig.step(|groups, context| groups.delete(context, G));
    assert_eq!(delete_offsets(&mut rig), Err(Code::GroupIdNotFound));
    assert_eq!(delete(&mut rig), Err(Code::GroupIdNotFound));
    rig.commit(OUTSIDER, T0, 1).unwrap();
    rig.commit(OUTSIDER, ("u", 0), 1).unwrap();

    let _joined = rig.join(3, &requests::join(G, "", "t", &["range"]));
    let results = [Err(Code::GroupSubscribedToTopic), Ok(()), Err(Code::UnknownTopicOrPartition)];
    assert_eq!(delete_offsets(&mut rig), Ok(results.into()));
    assert_eq!((rig.fetch(T0, false), rig.fetch(("u", 0), false)), (Ok(Some(1)), Ok(None)));
    assert_eq!(delete(&mut rig), Err(Code::NonEmptyGroup));
    rig.pass(seconds(60));

    let worker = requests::join(G, "", "t", &["default"]).with_protocol_type("connect".into());
    let _joined = rig.join(3, &worker);
    assert_eq!(delete_offsets(&mut rig), Err(Code::NonEmptyGroup));
    rig.pass(seconds(60));
    assert_eq!(delete(&mut rig), Ok(()));
    assert_eq!((rig.state(), rig.compacted().len()), (None, 0));
}

#[test]
fn a_group_with_only_a_pending_member_is_empty_to_an_operator_but_nothing_in_it_expires() {
    let mut rig = Rig::new();
    let join =
        |rig: &mut Rig, id: &str| answer(rig.join(4, &requests::join(G, id, "t", &["range"])));
    rig.commit(OUTSIDER, T0, 1).unwrap();
    rig.now += 8 * DAY;
    let pending = join(&mut rig, "");
    assert_eq!(pending.error_code, Code::MemberIdRequired.code());
    rig.pass(seconds(1));
    assert_eq!(rig.fetch(T0, false), Ok(Some(1)));

    assert_eq!(rig.commit(OUTSIDER, ("u", 0), 1), Ok(()));
    let deleted = rig.step(|groups, context| groups.delete_offsets(context, G, [T0].into_iter()));
    assert_eq!((deleted, rig.fetch(T0, false)), (Ok(vec![Ok(())]), Ok(None)));
    assert_eq!(rig.step(|groups, context| groups.delete(context, G)), Ok(()));
    assert_eq!((rig.state(), rig.compacted().len()), (None, 0));
    assert_eq!(join(&mut rig, &pending.member_id).error_code, Code::UnknownMemberId.code());
}

#[test]
fn a_replay_skips_records_that_are_cut_short_or_of_another_kind() {
    let mut rig = Rig::new();
    rig.commit(OUTSIDER, T0, 1).unwrap();
    rig.consumer_heartbeat(&Consumer::new("a", "t").request(G)).unwrap();
    let joined = answer(rig.join(3, &requests::join("classic", "", "t", &["range"])));
    answer(rig.sync(&requests::sync("classic", &joined)));
    let mut junk = Builder::default();
    junk.push(0, Some(b"\0\x63\0\x01g"), Some(b"?"));
    for entry in &rig.log {
        let Entry::Batch(batch) = entry else { continue };
        let cut = batch.for_each_record(|record| {
            let value = record.value.unwrap();
            (0..value.len() - 1).for_each(|end| junk.push(0, record.key, Some(&value[..end])));
        });
        cut.unwrap();
    }
    rig.log.insert(0, Entry::Batch(placed(&junk.finish(None), 0)));
    rig.fail_over();
}
