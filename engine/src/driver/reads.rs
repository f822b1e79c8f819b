//! Consumers' reads. They stay below HW, and check again after every wait that this shard leads.

use std::ops::Range;

use stave_protocol::batch::{Batch, NO_TIMESTAMP};
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::Engine;
use crate::store::{Read, ReadError, fitting};
use crate::{Bounds, Disk, Ended, PartitionError};

/// How much a search by time reads at once.
const SEARCH_BYTES: usize = 256 << 10;

/// The answer to a fetch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fetched {
    /// As they were when the read began.
    pub bounds: Bounds,
    /// Whole batches. The first may start before the offset that was asked for, and in a
    /// compacted log they may skip offsets.
    pub batches: Vec<Batch>,
    /// The aborted transactions among them, for a reader of committed records to leave out.
    pub aborted: Vec<Ended>,
    /// Whether they had left the cache.
    pub is_old: bool,
}

/// Kafka's `isolation.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Everything below HW.
    Uncommitted,
    /// Everything below LSO.
    Committed,
}

impl Bounds {
    /// Where a reader must stop.
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.last_stable,
        }
    }
}

/// What ListOffsets can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetQuery {
    /// The log's start.
    Earliest,
    /// HW.
    Latest,
    /// The first record with the greatest timestamp.
    MaxTimestamp,
    /// The first record at or after this time.
    Time(i64),
}

/// The answer to an [`OffsetQuery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The offset.
    pub offset: Offset,
    /// Its record's, or -1 for an end of the log.
    pub timestamp_ms: i64,
    /// The epoch that wrote it.
    pub leader_epoch: Option<LeaderEpoch>,
}

impl<D: Disk> Engine<D> {
    /// What consumers can see. `epoch` is the leader epoch that the request names, if any.
    pub fn bounds(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Bounds, PartitionError> {
        self.manager.borrow().bounds(partition, epoch)
    }

    /// The newest epoch up to `asked`, and where it ends: OffsetForLeaderEpoch.
    pub fn end_of_epoch(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        asked: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        let manager = self.manager.borrow();
        manager.led(partition, epoch)?;
        Ok(manager.store.get(partition).log.end_of_epoch(asked).filter(|_| asked.0 >= 0))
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
        self.fetch_isolated(
            partition,
            epoch,
            Isolation::Uncommitted,
            offset,
            max_bytes,
            at_least_one,
        )
        .await
    }

    /// [`Self::fetch`], at either level of isolation.
    pub async fn fetch_isolated(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        isolation: Isolation,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetched, PartitionError> {
        let bounds = self.bounds(partition, epoch)?;
        if !(bounds.log_start..=self.manager.borrow().store.get(partition).log.end)
            .contains(&offset)
        {
            return Err(PartitionError::OffsetOutOfRange);
        }
        let is_old = offset < bounds.high_watermark
            && !self.manager.borrow().store.is_cached(partition, offset);
        let mut batches = Vec::new();
        if at_least_one || max_bytes > 0 {
            batches = self
                .read_records(partition, bounds, offset..bounds.end(isolation), max_bytes)
                .await?;
        }
        batches.pop_if(|only| !at_least_one && only.size() > max_bytes);
        let last = batches.last().filter(|_| isolation == Isolation::Committed);
        let aborted = last.map_or_else(Vec::new, |last| {
            self.manager
                .borrow()
                .store
                .get(partition)
                .log
                .transactions
                .aborted_in(offset..last.end_offset())
        });
        Ok(Fetched { bounds, batches, aborted, is_old })
    }

    async fn read(
        &self,
        partition: PartitionId,
        bounds: Bounds,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, PartitionError> {
        // A log is never truncated within one leader's epoch, so no offset changes its meaning.
        let still_there = || match self.bounds(partition, Some(bounds.leader_epoch)) {
            Ok(now) if now.log_start > offsets.start => Err(PartitionError::OffsetOutOfRange),
            Ok(_) => Ok(self.manager.borrow().store.get(partition).generation),
            Err(_) => Err(PartitionError::NotLeader),
        };
        loop {
            let generation = still_there()?;
            let read = self.manager.borrow().store.read(partition, offsets.clone(), max_bytes);
            let batches = match read {
                Read::Cached(batches) => return Ok(batches),
                Read::OnDisk(read) => {
                    let _turn =
                        self.readers[partition.index as usize % self.readers.len()].lock().await;
                    // Its state is large, and would be part of every long poll.
                    Box::pin(read.run(&self.disk)).await
                }
            };
            // Compaction may have removed the file, or forgotten which of its records are aborted.
            if still_there()? != generation {
                continue;
            }
            return batches.map_err(|error| {
                self.step(|manager, now| manager.read_failed(partition, generation, &error, now));
                match error {
                    ReadError::Damaged { offsets: corrupt, .. } => {
                        self.manager.borrow().refuse_read(partition, offsets.start..corrupt.end)
                    }
                    ReadError::Disk(_) => PartitionError::Storage,
                }
            });
        }
    }

    /// [`Self::read`], without the batches that compaction has left nothing to read in, unless
    /// there are no others. Several clients fail or stand still on an answer without a new record.
    async fn read_records(
        &self,
        partition: PartitionId,
        bounds: Bounds,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, PartitionError> {
        let has_news = |batch: &Batch| batch.has_record_from(offsets.start);
        let mut batches = self.read(partition, bounds, offsets.clone(), max_bytes).await?;
        if batches.iter().all(has_news) {
            return Ok(batches);
        }
        while !batches.iter().any(has_news) {
            let last = batches.pop().expect("a read inside the log gives a batch");
            if last.end_offset() >= offsets.end {
                return Ok(vec![last]);
            }
            let rest = last.end_offset()..offsets.end;
            batches = self.read(partition, bounds, rest, max_bytes.max(SEARCH_BYTES)).await?;
        }
        Ok(fitting(batches.into_iter().filter(has_news), offsets.clone(), max_bytes))
    }

    /// A replica's own batches from `offset` on, whatever its role. `None` if they cannot be read.
    #[cfg(any(test, feature = "simulation"))]
    pub async fn inspect(&self, partition: PartitionId, offset: Offset) -> Option<Vec<Batch>> {
        let end = self.position(partition).filter(|position| position.start <= offset)?.end;
        let read = self.manager.borrow().store.read(partition, offset..end, SEARCH_BYTES);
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
        let bounds = self.bounds(partition, epoch)?;
        // The last leader may have shown a higher HW, and "latest" must never go back (KIP-207).
        let is_behind =
            bounds.high_watermark < self.manager.borrow().led(partition, None)?.1.epoch_start;
        let end = |offset| {
            let leader_epoch = self.manager.borrow().store.get(partition).log.epochs.at(offset);
            Some(Found { offset, timestamp_ms: NO_TIMESTAMP, leader_epoch })
        };
        let found = match query {
            OffsetQuery::Earliest => end(bounds.log_start),
            OffsetQuery::Latest | OffsetQuery::MaxTimestamp if is_behind => None,
            OffsetQuery::Latest => end(bounds.end(isolation)),
            OffsetQuery::MaxTimestamp => {
                let greatest_ms = self.max_timestamp(partition, bounds).await?;
                self.search(partition, bounds, greatest_ms.max(0)).await?
            }
            OffsetQuery::Time(timestamp_ms) => self.search(partition, bounds, timestamp_ms).await?,
        };
        let found = found.filter(|found| {
            found.timestamp_ms == NO_TIMESTAMP || found.offset < bounds.end(isolation)
        });
        if found.is_none() && is_behind {
            Err(PartitionError::OffsetNotAvailable)
        } else {
            Ok(found)
        }
    }

    async fn max_timestamp(
        &self,
        partition: PartitionId,
        bounds: Bounds,
    ) -> Result<i64, PartitionError> {
        let (mut greatest_ms, unknown) =
            self.manager.borrow().store.get(partition).log.max_visible_timestamp();
        for mut offsets in unknown {
            while !offsets.is_empty() {
                for batch in self.read(partition, bounds, offsets.clone(), SEARCH_BYTES).await? {
                    greatest_ms = greatest_ms.max(newest_from(&batch, offsets.start)?);
                    offsets.start = batch.end_offset();
                }
            }
        }
        Ok(greatest_ms)
    }

    async fn search(
        &self,
        partition: PartitionId,
        bounds: Bounds,
        timestamp_ms: i64,
    ) -> Result<Option<Found>, PartitionError> {
        let (mut next, end) = (bounds.log_start, bounds.high_watermark);
        while next < end {
            let now = self.bounds(partition, Some(bounds.leader_epoch));
            next = next.max(now.map_err(|_| PartitionError::NotLeader)?.log_start);
            let seek = self.manager.borrow().store.seek_time(partition, next..end, timestamp_ms);
            let Some(seek) = seek else { break };
            next = seek.skip_before(&self.disk, timestamp_ms).await;
            let batches = match self.read(partition, bounds, next..end, SEARCH_BYTES).await {
                Err(PartitionError::OffsetOutOfRange) => continue,
                batches => batches?,
            };
            for batch in batches {
                if let Some(found) = first_at_or_after(&batch, next, timestamp_ms)? {
                    return Ok(Some(found));
                }
                next = batch.end_offset();
            }
        }
        Ok(None)
    }
}

/// The greatest timestamp among a batch's records from `offset` on.
fn newest_from(batch: &Batch, offset: Offset) -> Result<i64, PartitionError> {
    if batch.base_offset() >= offset {
        return Ok(batch.header.newest_ms());
    }
    let mut newest_ms = NO_TIMESTAMP;
    batch.for_each_record(|record| {
        if record.offset >= offset {
            newest_ms = newest_ms.max(record.timestamp_ms);
        }
    })?;
    Ok(newest_ms)
}

fn first_at_or_after(
    batch: &Batch,
    offset: Offset,
    timestamp_ms: i64,
) -> Result<Option<Found>, PartitionError> {
    let (mut found, leader_epoch) = (None, Some(batch.header.leader_epoch()));
    if batch.header.max_timestamp >= timestamp_ms {
        batch.for_each_record(|record| {
            if found.is_none() && record.offset >= offset && record.timestamp_ms >= timestamp_ms {
                let (offset, timestamp_ms) = (record.offset, record.timestamp_ms);
                found = Some(Found { offset, timestamp_ms, leader_epoch });
            }
        })?;
    }
    Ok(found)
}
