//! Manifests that are too large for one file.

use stave_protocol::batch::{Builder, Sequence};

use super::*;

impl Rig {
    fn with_parts() -> Self {
        let mut rig = Self::new(1 << 30);
        rig.store.set_format(2);
        rig
    }

    fn append_as(&mut self, index: i32, producer_id: i64) {
        let (id, mut builder) = (partition(index), Builder::default());
        builder.push(0, None, Some(b"value"));
        let mut bytes = builder.finish(Some(Sequence { producer_id, producer_epoch: 0, first: 0 }));
        let mut batch = Batch::split_from(&mut bytes).unwrap().unwrap();
        self.store.open(id);
        batch.header.base_offset = self.store.get(id).log.end.0.into();
        batch.header.leader_epoch = 0.into();
        self.store.append(id, batch, &config(self.segment_bytes), 0);
    }

    fn checkpoint(&mut self) {
        self.store.request_checkpoint();
        self.settle();
    }

    fn manifest_files(&self) -> BTreeMap<String, usize> {
        let names = self.disk.names().into_iter().filter(|name| name.ends_with(".manifest"));
        names.map(|name| (name.clone(), self.disk.edit(&name, |bytes| bytes.len()))).collect()
    }

    fn assert_recovers_exactly(&self) {
        let recovery = reopen(&self.disk.copy(), 1);
        assert_eq!(recovery.damage(), None);
        let logs = self.store.logs.iter().map(|(id, stored)| (id, &stored.log));
        assert!(logs.eq(&recovery.shards[0].logs));
    }

    fn with_many_producers(mut self) -> Self {
        for producer in 0..2000 {
            (0..10).for_each(|index| self.append_as(index, producer));
            self.settle();
        }
        self.checkpoint();
        self
    }
}

#[test]
fn a_checkpoint_writes_what_changed_and_the_old_parts_go() {
    let mut rig = Rig::with_parts().with_many_producers();
    let whole_bytes: usize =
        rig.store.logs.values().map(|one| envelope::encode(&one.log).len()).sum();
    let (mut written_bytes, first) = (0, rig.manifest_files());
    for round in 0..300 {
        let before = rig.manifest_files();
        rig.append_as(round % 2, 5000 + i64::from(round));
        rig.checkpoint();
        let files = rig.manifest_files();
        let new = files.iter().filter(|(name, _)| !before.contains_key(*name));
        written_bytes += new.map(|(_, bytes)| bytes).sum::<usize>();
        assert!(files.len() < 300);
    }
    assert!(written_bytes < 300 * 2 * whole_bytes / 20);
    assert!(rig.manifest_files().keys().all(|name| name == MANIFEST || !first.contains_key(name)));
    rig.assert_recovers_exactly();
}

#[test]
fn the_parts_give_back_every_log_exactly_after_any_changes() {
    for seed in 0..20 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::with_parts());
        rig.segment_bytes = [5000, 300_000][rng.usize(..2)];
        for round in 0..60 {
            (0..rng.usize(..6)).for_each(|_| rig.change_at_random(&mut rng));
            for _ in 0..rng.usize(..if round == 0 { 400 } else { 5 }) {
                let id = partition(rng.i32(4..8));
                rig.append_as(id.index, rng.i64(0..500));
                rig.store.raise_watermark(id, Offset(rng.i64(0..500)));
            }
            rig.checkpoint();
            rig.assert_recovers_exactly();
            if rng.u8(..20) == 0 {
                rig.restart();
                rig.store.set_format(2);
            }
        }
    }
}

#[test]
fn format_1_keeps_one_file_however_large_and_so_does_a_shard_that_has_shrunk() {
    let mut rig = Rig::new(1 << 30).with_many_producers();
    assert_eq!(rig.manifest_files().len(), 1);
    let version = |file: &mut Vec<u8>| envelope::unwrap(*b"STAVEMAN", file).unwrap().0;
    assert_eq!(rig.disk.edit(MANIFEST, version), 1);

    rig.store.set_format(2);
    rig.checkpoint();
    assert_eq!(rig.disk.edit(MANIFEST, version), 2);
    (0..10).for_each(|index| rig.store.delete(partition(index)));
    rig.checkpoint();
    assert_eq!(rig.manifest_files().len(), 1);
    rig.assert_recovers_exactly();
}

#[test]
fn a_part_survives_damage_to_one_copy_and_its_loss_is_reported() {
    let rig = Rig::with_parts().with_many_producers();
    let part = rig.manifest_files().into_keys().find(|name| name != MANIFEST).unwrap();
    rig.disk.edit(&part, |bytes| bytes[100] ^= 1);
    rig.assert_recovers_exactly();
    block_on(rig.disk.remove(&part)).unwrap();
    assert!(reopen(&rig.disk, 1).damage().is_some());
}

#[test]
fn a_joined_epoch_is_kept_even_if_it_comes_before_the_news_of_format_2() {
    let mut rig = Rig::new(1 << 30);
    rig.append_as(0, 1);
    rig.store.change(partition(0), Change::Join(LeaderEpoch(5)));
    rig.store.set_format(1);
    for step in [Rig::settle, Rig::restart, Rig::checkpoint, Rig::restart] {
        step(&mut rig);
        assert_eq!(rig.store.get(partition(0)).durably_joined, Some(LeaderEpoch(5)));
    }
}
