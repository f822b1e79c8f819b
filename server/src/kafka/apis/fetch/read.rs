//! The part of a fetch that runs on the core that owns the partitions.

use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_engine::batch::Batch;
use stave_engine::{Bounds, LeaderEpoch, Offset, PartitionId, Refusal, ShardId};

use super::progress::Reading;
use crate::kafka::codes;
use crate::net;
use crate::shard::Shard;

const ZSTD_SINCE: i16 = 10;
/// A fetch may hold memory that another is waiting for, so it gives up on a partition after this.
const MEMORY_WAIT: Duration = Duration::from_millis(50);

/// How far a fetch has come in one partition.
pub(super) struct Cursor {
    /// The partition's place in the request.
    pub(super) slot: usize,
    pub(super) partition: PartitionId,
    pub(super) epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `offset`, if the client wants that checked.
    pub(super) last_fetched_epoch: Option<LeaderEpoch>,
    pub(super) offset: Offset,
    pub(super) room_bytes: usize,
    /// The bounds at the last read.
    pub(super) seen: Option<Bounds>,
}

/// One core's part of a fetch. It travels to that core and back for each read.
pub(super) struct Share {
    pub(super) owner: ShardId,
    pub(super) version: i16,
    pub(super) max_bytes: usize,
    pub(super) cursors: Vec<Cursor>,
}

impl Share {
    /// What is new in each slot. Every read but the first waits until something has changed.
    pub(super) async fn read(
        mut self,
        shard: Rc<Shard>,
    ) -> (Self, Vec<(usize, Result<Reading, Code>)>) {
        (self.cursors.iter())
            .filter_map(|cursor| Some(shard.core.changed(cursor.partition, cursor.seen?)))
            .collect::<FuturesUnordered<_>>()
            .next()
            .await;

        let mut readings = Vec::with_capacity(self.cursors.len());
        let mut read_bytes = 0;
        for cursor in &mut self.cursors {
            let room_bytes = self.max_bytes.saturating_sub(read_bytes);
            let is_last_room = room_bytes < cursor.room_bytes;
            // This core cannot know whether an earlier partition has data on another.
            let reading = match cursor.read(&shard, room_bytes, read_bytes == 0).await {
                Err(refusal) => Err(codes::of_refusal(&refusal, ApiKey::Fetch, self.version)),
                Ok(reading)
                    if self.version < ZSTD_SINCE && reading.batches.iter().any(Batch::is_zstd) =>
                {
                    Err(Code::UnsupportedCompressionType)
                }
                Ok(reading) => Ok(reading),
            };
            if let Ok(reading) = &reading {
                read_bytes += reading.size();
                // The rest is given up, or each later partition would read a batch only to drop it.
                if reading.has_more && is_last_room {
                    read_bytes = read_bytes.max(self.max_bytes);
                }
            }
            readings.push((cursor.slot, reading));
        }
        (self, readings)
    }
}

impl Cursor {
    async fn read(
        &mut self,
        shard: &Shard,
        room_bytes: usize,
        at_least_one: bool,
    ) -> Result<Reading, Refusal> {
        if let Some(diverged) = self.check_history(shard)? {
            return Ok(diverged);
        }
        let (mut max_bytes, mut at_least_one) = (room_bytes.min(self.room_bytes), at_least_one);
        let has_news = self.offset < shard.core.bounds(self.partition, self.epoch)?.high_watermark;
        if has_news
            && (at_least_one || max_bytes > 0)
            && shard.responses.is_spent()
            && (!at_least_one || net::timeout(MEMORY_WAIT, shard.responses.room()).await.is_none())
        {
            (max_bytes, at_least_one) = (0, false);
        }
        let mut charge = has_news.then(|| shard.responses.charge(max_bytes));
        let fetched = shard
            .core
            .fetch(self.partition, self.epoch, self.offset, max_bytes, at_least_one)
            .await?;
        self.offset = fetched.batches.last().map_or(self.offset, Batch::end_offset);
        self.seen = Some(fetched.bounds);
        let read_bytes = fetched.batches.iter().map(Batch::size).sum();
        charge.iter_mut().for_each(|charge| charge.set(read_bytes));
        let reading = Reading {
            charge,
            bounds: fetched.bounds,
            batches: fetched.batches,
            has_more: self.offset < fetched.bounds.high_watermark,
            diverges_at: None,
        };
        self.room_bytes = self.room_bytes.saturating_sub(read_bytes);
        Ok(reading)
    }

    /// The answer for a client whose last record is not in this log.
    fn check_history(&mut self, shard: &Shard) -> Result<Option<Reading>, Refusal> {
        let Some(last) = self.last_fetched_epoch.take() else { return Ok(None) };
        let bounds = shard.core.bounds(self.partition, self.epoch)?;
        let (epoch, end) = (shard.core.end_of_epoch(self.partition, self.epoch, last)?)
            .filter(|_| self.offset >= bounds.log_start)
            .ok_or(Refusal::OffsetOutOfRange)?;
        let diverges_at = Some((epoch, end));
        let diverged =
            Reading { bounds, batches: Vec::new(), has_more: false, diverges_at, charge: None };
        Ok((epoch < last || end < self.offset).then_some(diverged))
    }
}
