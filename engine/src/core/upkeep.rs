//! The loops that find damage and mend it, and the one that compacts.

use std::convert::Infallible;

use super::Core;
use crate::shard::{Chore, Shard, Wake};
use crate::{Disk, DiskError};

impl<D: Disk> Core<D> {
    pub(super) async fn scrub_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let scrub = self.until(Wake::Scrub, || self.shard.borrow_mut().take_scrub()).await;
            let batches = scrub.read.run(&self.disk).await;
            self.step(|shard, now| shard.scrubbed(&scrub, batches, now));
        }
    }

    pub(super) async fn answer_repairs_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.shard.borrow_mut().take_repair_request();
            let (granted, read) = self.until(Wake::RepairRequests, take).await;
            let batches = read.run(&self.disk).await;
            self.step(|shard, now| shard.answer_repair_request(granted, batches, now));
        }
    }

    pub(super) async fn patch_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let patch = self.until(Wake::Patches, || self.shard.borrow_mut().take_patch()).await;
            patch.run(&self.disk).await?;
            self.step(|shard, now| shard.patch_written(patch, now));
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
                    Ok(()) => self.step(Shard::chore_written),
                    Err(error) if error.is_full() => self.step(Shard::give_up_for_space),
                    Err(error) => return Err(error),
                },
            }
        }
    }
}
