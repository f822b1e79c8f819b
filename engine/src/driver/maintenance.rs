//! The background loops: scrubbing, repair, copying records before a truncation, and compaction.

use std::convert::Infallible;

use super::Engine;
use crate::replicas::{CleanerIo, ReplicaManager, RescueStep, Wake};
use crate::store::list_cut_records;
use crate::{Disk, DiskError};

impl<D: Disk> Engine<D> {
    pub(super) async fn scrub_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let scrub = self.until(Wake::Scrub, || self.manager.borrow_mut().take_scrub()).await;
            let batches = scrub.read.run(&self.disk).await;
            self.step(|manager, now| manager.finish_scrub(&scrub, batches, now));
        }
    }

    pub(super) async fn answer_repairs_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.step(ReplicaManager::take_repair_request);
            let (request, read) = self.until(Wake::RepairRequests, take).await;
            let batches = read.run(&self.disk).await;
            self.step(|manager, now| manager.answer_repair(request, batches, now));
        }
    }

    pub(super) async fn patch_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.manager.borrow_mut().take_patch_piece();
            let (partition, piece) = self.until(Wake::Patches, take).await;
            piece.run(&self.disk).await?;
            self.step(|manager, now| manager.patch_piece_written(partition, now));
        }
    }

    pub(super) async fn rescue_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.step(|manager, now| manager.take_rescue(now));
            let (mut rescue, mut file) = self.until(Wake::Rescues, take).await;
            loop {
                let disk_full = self.disk.is_full();
                match self
                    .step(|manager, now| manager.next_rescue_step(&mut rescue, disk_full, now))
                {
                    RescueStep::Read(read) => {
                        let batches = read.run(&self.disk).await;
                        let batches = self.manager.borrow().rescue_read(&mut rescue, batches)?;
                        file.append(&self.disk, &batches).await?;
                    }
                    RescueStep::Finish => {
                        let name = file.name();
                        file.finish(&self.disk).await?;
                        break self.step(|manager, _| manager.finish_rescue(&rescue, name));
                    }
                    RescueStep::Abandon => break file.abandon(&self.disk).await?,
                }
            }
        }
    }

    pub(super) async fn list_orphans_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let known =
                self.until(Wake::Listing, || self.manager.borrow_mut().take_listing()).await;
            match list_cut_records(&self.disk).await {
                Ok(found) => known
                    .difference(&found)
                    .for_each(|name| self.manager.borrow_mut().forget_cut_record_file(name)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
    }

    pub(super) async fn clean_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take =
                || self.step(|manager, now| manager.take_cleaner_io(self.disk.is_full(), now));
            let written = match self.until(Wake::Cleaner, take).await {
                CleanerIo::Read(read) => {
                    let batches = read.run(&self.disk).await;
                    self.step(|manager, now| manager.finish_cleaner_read(batches, now));
                    continue;
                }
                CleanerIo::SpillRead(name, chunk) => {
                    let bytes = self.disk.read(&name, chunk.position, chunk.bytes).await;
                    self.step(|manager, now| manager.finish_spill_read(bytes, now));
                    continue;
                }
                CleanerIo::Write(piece) => piece.run(&self.disk).await,
                CleanerIo::SpillWrite(blocks) => blocks.write(&self.disk).await,
            };
            match written {
                Ok(()) => self.step(ReplicaManager::finish_cleaner_write),
                Err(error) if error.is_full() => self.step(ReplicaManager::pause_cleaner),
                Err(error) => return Err(error),
            }
        }
    }
}
