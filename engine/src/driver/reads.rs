//! Runs the disk IO of consumers' reads. The rules are in `replicas::fetch` and `replicas::offsets`.

use stave_protocol::batch::Batch;
use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::Engine;
use crate::replicas::{ConsumerRead, LookupStep};
use crate::store::Read;
use crate::{
    Bounds, Disk, Fetched, Found, Isolation, OffsetQuery, PartitionError, ReadOptions, ReadPosition,
};

impl<D: Disk> Engine<D> {
    /// What consumers can see. `epoch` is the leader epoch that the request names, if any.
    pub fn bounds(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Bounds, PartitionError> {
        self.manager.borrow().bounds(partition, epoch)
    }

    /// What a consumer that reads with `options` can see, which may be on a follower.
    pub fn readable_bounds(
        &self,
        partition: PartitionId,
        options: ReadOptions,
    ) -> Result<Bounds, PartitionError> {
        self.manager.borrow().readable_bounds(partition, options)
    }

    /// The follower among `nearby` from which a consumer at `position` should read, if this shard
    /// leads the partition and there is one (KIP-392).
    pub fn preferred_replica(
        &self,
        position: ReadPosition,
        nearby: &[BrokerId],
    ) -> Option<BrokerId> {
        self.manager.borrow().preferred_replica(position, nearby)
    }

    /// For a consumer whose record before `position` is from `last_epoch`: if that record is not in
    /// this log, the last epoch that the two share, and where it ends here.
    pub fn divergence(
        &self,
        position: ReadPosition,
        last_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.manager.borrow().divergence(position, last_epoch)
    }

    /// The newest epoch up to `asked`, and where it ends: OffsetForLeaderEpoch.
    pub fn end_of_epoch(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        asked: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.manager.borrow().end_of_epoch(partition, epoch, asked)
    }

    /// The batches from `offset` on that fit in `max_bytes`. It does not wait for new ones.
    pub async fn fetch(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetched, PartitionError> {
        let options =
            ReadOptions { epoch, isolation: Isolation::Uncommitted, accepts_follower: false };
        self.fetch_with(options.at(partition, offset), max_bytes, at_least_one).await
    }

    /// [`Self::fetch`], at either level of isolation.
    #[cfg(any(test, feature = "simulation"))]
    pub async fn fetch_isolated(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        isolation: Isolation,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetched, PartitionError> {
        let options = ReadOptions { epoch, isolation, accepts_follower: false };
        self.fetch_with(options.at(partition, offset), max_bytes, at_least_one).await
    }

    /// [`Self::fetch`], with all that a consumer can choose.
    pub async fn fetch_with(
        &self,
        position: ReadPosition,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetched, PartitionError> {
        let mut fetch = self.manager.borrow().begin_fetch(position, max_bytes, at_least_one)?;
        while !fetch.is_complete {
            let batches = self.read(&fetch.read).await?;
            fetch.handle_read(batches);
        }
        Ok(self.manager.borrow().finish_fetch(fetch))
    }

    async fn read(&self, wanted: &ConsumerRead) -> Result<Vec<Batch>, PartitionError> {
        loop {
            let (generation, read) = self.manager.borrow().begin_read(wanted)?;
            let batches = match read {
                Read::Cached(batches) => return Ok(batches),
                Read::OnDisk(read) => {
                    let _permit = self.readers.acquire().await;
                    // Boxed, because the future is large and would be part of every long poll.
                    Box::pin(read.run(&self.disk)).await
                }
            };
            if self.manager.borrow().is_read_current(wanted, generation)? {
                return batches.map_err(|error| {
                    self.step(|manager, now| manager.fail_read(wanted, generation, &error, now))
                });
            }
        }
    }

    /// A replica's own batches from `offset` on, whatever its role. `None` if they cannot be read.
    #[cfg(any(test, feature = "simulation"))]
    pub async fn inspect(&self, partition: PartitionId, offset: Offset) -> Option<Vec<Batch>> {
        let end = self.position(partition).filter(|position| position.start <= offset)?.end;
        let read = self.manager.borrow().store.read(partition, offset..end, 256 << 10);
        read.run(&self.disk).await.ok()
    }

    /// [`Self::list_isolated_offset`], for a consumer that reads uncommitted records.
    #[cfg(any(test, feature = "simulation"))]
    pub async fn list_offset(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        query: OffsetQuery,
    ) -> Result<Option<Found>, PartitionError> {
        self.list_isolated_offset(partition, epoch, Isolation::Uncommitted, query).await
    }

    /// ListOffsets. `None` if no record that consumers can see matches.
    pub async fn list_isolated_offset(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        isolation: Isolation,
        query: OffsetQuery,
    ) -> Result<Option<Found>, PartitionError> {
        let mut lookup = self.manager.borrow().begin_lookup(partition, epoch, isolation, query)?;
        loop {
            let step = self.manager.borrow().next_lookup_step(&mut lookup)?;
            let read = match step {
                LookupStep::Read(read) => read,
                LookupStep::Seek(seek, timestamp_ms) => {
                    lookup.skip_to(seek.skip_before(&self.disk, timestamp_ms).await)
                }
                LookupStep::Done(found) => return Ok(found),
            };
            lookup.handle_read(self.read(&read).await)?;
        }
    }
}
