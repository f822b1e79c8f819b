//! The loops that find damage and mend it, that keep committed records from a cut, and that compact.

use std::convert::Infallible;

use super::Engine;
use crate::replicas::{Chore, ReplicaManager, RescueStep, Wake};
use crate::store::list_cut_records;
use crate::{Disk, DiskError};

impl<D: Disk> Engine<D> {
    pub(super) async fn scrub_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let scrub = self.until(Wake::Scrub, || self.shard.borrow_mut().take_scrub()).await;
            let batches = scrub.read.run(&self.disk).await;
            self.step(|shard, now| shard.scrubbed(&scrub, batches, now));
        }
    }

    pub(super) async fn answer_repairs_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.step(|shard, _| shard.take_repair_request());
            let (granted, read) = self.until(Wake::RepairRequests, take).await;
            let batches = read.run(&self.disk).await;
            self.step(|shard, now| shard.answer_repair_request(granted, batches, now));
        }
    }

    pub(super) async fn patch_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.shard.borrow_mut().take_patch_piece();
            let (partition, piece) = self.until(Wake::Patches, take).await;
            piece.run(&self.disk).await?;
            self.step(|shard, now| shard.patch_piece_written(partition, now));
        }
    }

    pub(super) async fn rescue_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.step(|shard, now| shard.take_rescue(now));
            let (mut rescue, mut file) = self.until(Wake::Rescues, take).await;
            loop {
                let disk_full = self.disk.is_full();
                match self.step(|shard, now| shard.next_rescue_step(&mut rescue, disk_full, now)) {
                    RescueStep::Read(read) => {
                        let batches = read.run(&self.disk).await;
                        let batches = self.shard.borrow().rescue_read(&mut rescue, batches)?;
                        file.append(&self.disk, &batches).await?;
                    }
                    RescueStep::Finish => {
                        let name = file.name();
                        file.finish(&self.disk).await?;
                        break self.step(|shard, _| shard.finish_rescue(&rescue, name));
                    }
                    RescueStep::Abandon => break file.abandon(&self.disk).await?,
                }
            }
        }
    }

    pub(super) async fn list_orphans_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let known = self.until(Wake::Listing, || self.shard.borrow_mut().take_listing()).await;
            match list_cut_records(&self.disk).await {
                Ok(found) => known
                    .difference(&found)
                    .for_each(|name| self.shard.borrow_mut().forget_cut_record_file(name)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
    }

    pub(super) async fn clean_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.step(|shard, now| shard.take_chore(self.disk.is_full(), now));
            match self.until(Wake::Chores, take).await {
                Chore::Read(read) => {
                    let batches = read.run(&self.disk).await;
                    self.step(|shard, now| shard.chore_read(batches, now));
                }
                Chore::Write(piece) => match piece.run(&self.disk).await {
                    Ok(()) => self.step(ReplicaManager::chore_written),
                    Err(error) if error.is_full() => self.step(ReplicaManager::give_up_for_space),
                    Err(error) => return Err(error),
                },
            }
        }
    }
}
