//! The loops that find damage and mend it.

use std::convert::Infallible;

use super::Core;
use crate::shard::Wake;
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
            let (request, read, generation) = self.until(Wake::RepairRequests, take).await;
            let batches = read.run(&self.disk).await;
            self.step(|shard, now| shard.answer_repair_request(request, generation, batches, now));
        }
    }

    pub(super) async fn patch_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let patch = self.until(Wake::Patches, || self.shard.borrow_mut().take_patch()).await;
            patch.run(&self.disk).await?;
            self.step(|shard, now| shard.patch_written(patch, now));
        }
    }
}
