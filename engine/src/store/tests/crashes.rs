//! Power cuts at every step.

use futures::channel::oneshot;

use super::*;

/// Commits overlap with each other and with checkpoints, and the power goes at any step, that of
/// recovery included. KAFKA-3968, KAFKA-9892 and KAFKA-16541 each left out a sync. The disk also
/// garbles any block that is being rewritten.
#[test]
fn after_a_power_cut_the_logs_are_as_of_the_last_finished_commit_or_a_running_one() {
    let (mut cuts_in_commits, mut cuts_in_checkpoints) = ([0; 3], 0);
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new([20_000, 200_000, 1 << 30][rng.usize(..3)]);
        let (mut durable, mut checkpoint) = (Model::new(), None);
        for _ in 0..30 {
            rig.store.set_format(1 + u16::from(seed % 3 > 0));
            // Each running commit, and the logs that it makes durable.
            let mut commits = Vec::new();
            for _ in 0..rng.usize(1..=2) {
                (0..rng.usize(1..12)).for_each(|_| rig.change_at_random(&mut rng));
                commits.extend(rig.store.take_commit().map(|commit| (commit, rig.model.clone())));
            }
            let steps = if rng.u8(..6) == 0 { rng.usize(1..16) } else { usize::MAX };
            let earlier: Option<Checkpoint> =
                checkpoint.take_if(|_| commits.is_empty() || rng.bool());
            let has_first_ended = Cell::new(false);
            let finished = run_for(steps, async {
                let (first_ends, first_ended) = oneshot::channel();
                let first = async {
                    commits.first()?.0.run(&rig.disk, async {}).await.unwrap();
                    has_first_ended.set(true);
                    first_ends.send(()).ok()
                };
                let turn = async { first_ended.await.unwrap() };
                let second = async { commits.get(1)?.0.run(&rig.disk, turn).await.ok() };
                let checkpointing = async { earlier.as_ref()?.run(&rig.disk).await.ok() };
                futures::join!(first, second, checkpointing)
            });

            if finished.is_none() {
                cuts_in_commits[commits.len()] += 1;
                cuts_in_checkpoints += usize::from(earlier.is_some());
                rig.disk.lose_power(&mut rng);
                run_for(
                    rng.usize(..40),
                    recover(&rig.disk, rng.u16(1..3), JOURNAL_BYTES, rng.u64(..)),
                );
                rig.disk.lose_power(&mut rng);
                let found = recovered_contents(&rig.disk, rng.u16(1..4));
                let is_older = found == durable && !(has_first_ended.get() && commits.len() == 2);
                assert!(is_older || commits.iter().any(|(_, logs)| found == *logs), "seed {seed}");
                (durable, rig.model, checkpoint) = (found.clone(), found, None);
                rig.restart();
                continue;
            }
            earlier.inspect(|done| drop(rig.store.finish_checkpoint(done)));
            for (mut commit, logs) in commits {
                rig.store.finish_commit(&commit);
                checkpoint = checkpoint.or(commit.checkpoint.take());
                if rig.store.checkpointing == Checkpointing::Committing {
                    let committing = checkpoint.take().unwrap();
                    block_on(committing.run(&rig.disk)).unwrap();
                    rig.store.finish_checkpoint(&committing);
                }
                durable = logs;
            }
            let is_durable = |id| rig.store.get(id).durable_end == rig.store.get(id).log.end;
            let is_pending = |id| rig.store.pending.logs.contains(&id);
            assert!(
                rig.store.partitions().all(|id| is_durable(id) || is_pending(id)),
                "seed {seed}"
            );
            while let Some(file) = rig.store.take_removable() {
                block_on(rig.disk.remove(&file)).unwrap();
            }
            if rng.u8(..8) == 0 {
                assert!(contents(&rig.store, &rig.disk) == rig.model, "seed {seed}");
            }
        }
    }
    assert!(cuts_in_commits[1] > 100 && cuts_in_commits[2] > 20, "{cuts_in_commits:?}");
    assert!(cuts_in_checkpoints > 20);
}

#[test]
fn a_last_group_cut_at_any_byte_is_dropped_whole_and_costs_nothing_earlier() {
    let mut rig = Rig::new(1 << 20);
    // More than a lap, so that the cut group lies over old, valid ones.
    for round in 0..45 {
        rig.append(round % 2, 1, 20);
        rig.settle();
    }
    let (earlier, before) = (rig.model.clone(), rig.disk.edit(JOURNAL, |bytes| bytes.clone()));
    rig.append(0, 2, 100);
    rig.append(1, 1, 4000);
    rig.append(2, 1, 10);
    let commit = rig.store.take_commit().unwrap();
    block_on(commit.run(&rig.disk, async {})).unwrap();
    let after = rig.disk.edit(JOURNAL, |bytes| bytes.clone());

    let start = (0..after.len()).find(|&at| before[at] != after[at]).unwrap() / 4096 * 4096;
    let used = start + after[start..start + 8192].iter().rposition(|&byte| byte != 0).unwrap() + 1;
    assert!(used > start + 4096);
    let mut outcomes = [0, 0];
    for cut in start..=used + 8 {
        let disk = rig.disk.copy();
        disk.edit(JOURNAL, |bytes| bytes[cut..].copy_from_slice(&before[cut..]));
        let found = recovered_contents(&disk, 1);
        assert!(found == earlier || (cut >= used && found == rig.model), "cut at {cut}");
        outcomes[usize::from(found == rig.model)] += 1;
    }
    assert!(outcomes[0] >= used - start && outcomes[1] > 0);
}

/// Redpanda 75f02908a8 and fc9516dd6a: the cut is inside a block, and batches of the same size follow.
#[test]
fn truncated_batches_never_come_back_and_those_before_them_stay() {
    for seed in 0..40 {
        let (mut rig, id) = (Rig::new(1 << 20), partition(0));
        (0..6).for_each(|_| rig.append(0, 1, 1000));
        rig.settle();
        rig.restart();
        rig.store.change(id, Change::Truncate(Offset(2)));
        rig.model.get_mut(&id).unwrap().truncate(2);
        rig.settle();
        let truncated = rig.model.clone();
        (0..30).for_each(|_| rig.append(0, 1, 1000));
        run_for(seed % 5, rig.store.take_commit().unwrap().run(&rig.disk, async {}));
        rig.disk.lose_power(&mut Rng::with_seed(seed as u64));
        let found = recovered_contents(&rig.disk, 1);
        assert!(found == truncated || found == rig.model, "seed {seed}");
    }
}

/// Redpanda 056b711ae8.
#[test]
fn a_batch_whose_crc_is_zero_is_no_end_of_the_log() {
    let (mut rig, id) = (Rig::new(1 << 20), partition(0));
    let mut zero = batch(1, 100, 0);
    zero.header.leader_epoch = 0.into();
    // The last four bytes can steer a CRC to any value.
    let mut body = zero.body.to_vec();
    let end = body.len() - 4;
    let state = !zero.header.checksum(&body[..end]);
    body[end..].copy_from_slice(&(state ^ unwind(!0)).to_le_bytes());
    (zero.header.crc, zero.body) = (0.into(), body.into());
    assert!(zero.is_intact());

    rig.store.open(id);
    rig.store.append(id, zero.clone(), &config(1 << 20), 0);
    rig.model.insert(id, vec![zero]);
    rig.append(0, 1, 100);
    rig.settle();
    assert_eq!(recovered_contents(&rig.disk, 1), rig.model);
}

/// The CRC-32C register that four bytes of zeroes turn into `register`.
fn unwind(register: u32) -> u32 {
    (0..32).fold(register, |bits, _| match bits >> 31 {
        1 => (bits ^ 0x82f6_3b78) << 1 | 1,
        _ => bits << 1,
    })
}
