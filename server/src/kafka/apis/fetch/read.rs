//! The part of a fetch that runs on the core that owns the partitions.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_engine::{Bounds, Isolation, PartitionError};
use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId, ShardId};

use super::progress::{Reading, Readings};
use crate::kafka::codes;
use crate::kafka::standing::Standing;
use crate::net;
use crate::shard::Shard;

const ZSTD_SINCE: i16 = 10;
/// If a ration gave no batch, the answer waits this long for memory. A client that is still reading
/// then asks again, and one that is not has left the queue.
const MEMORY_WAIT: Duration = Duration::from_millis(50);
/// What a batch counts for until it has been read: the most that Kafka's defaults allow.
const UNREAD_BATCH_BYTES: usize = 1 << 20;

const REST_MAX: Duration = Duration::from_millis(5);

/// How far a fetch has come in one partition.
pub(super) struct Cursor {
    /// The partition's place in the request.
    pub(super) slot: usize,
    pub(super) partition: PartitionId,
    pub(super) epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `offset`, if the client wants that checked.
    pub(super) last_fetched_epoch: Option<LeaderEpoch>,
    pub(super) isolation: Isolation,
    pub(super) offset: Offset,
    pub(super) room_bytes: usize,
    /// The bounds at the last read.
    pub(super) seen: Option<Bounds>,
}

/// One core's part of a fetch. It travels to that core and back for each read.
pub(super) struct Share {
    pub(super) owner: ShardId,
    pub(super) version: i16,
    pub(super) standing: Standing,
    pub(super) max_bytes: usize,
    pub(super) cursors: Vec<Cursor>,
}

impl Share {
    /// What is new in each slot. Every read but the first waits until something has changed.
    pub(super) async fn read(mut self, shard: Rc<Shard>) -> (Self, Readings) {
        (self.cursors.iter())
            .filter_map(|cursor| Some(shard.engine.changed(cursor.partition, cursor.seen?)))
            .collect::<FuturesUnordered<_>>()
            .next()
            .await;

        let mut readings = Vec::with_capacity(self.cursors.len());
        let (mut read_bytes, mut max_bytes, mut is_rationed) = (0, self.max_bytes, false);
        let mut has_tried_disk = false;
        for cursor in &mut self.cursors {
            if let Some(ration_bytes) = self.standing.ration_bytes(&shard.responses) {
                (max_bytes, is_rationed) = (max_bytes.min(ration_bytes), true);
            }
            let room_bytes = max_bytes.saturating_sub(read_bytes);
            // Only a few rations come from disk, or thousands would queue for it and hold memory there.
            let is_old = is_rationed && cursor.is_behind_the_cache(&shard).await;
            let tries_disk = is_old && !has_tried_disk;
            has_tried_disk |= tries_disk;
            let turn = tries_disk.then(|| shard.shared.rationed_reads.try_acquire().ok()).flatten();
            let room_bytes = if is_old && turn.is_none() { 0 } else { room_bytes };
            let is_last_room = !is_old && room_bytes < cursor.room_bytes;
            // This core cannot know whether an earlier partition has data on another.
            let reading = cursor.read(&shard, room_bytes, read_bytes == 0 && !is_rationed).await;
            let reading = as_of_version(reading, self.version);
            if let Ok(reading) = &reading {
                read_bytes += reading.size();
                // The rest is given up, or each later partition would read a batch only to drop it.
                if reading.has_more && is_last_room {
                    read_bytes = read_bytes.max(self.max_bytes);
                }
            }
            readings.push((cursor.slot, reading));
        }
        if is_rationed {
            self.add_one_batch(&shard, &mut readings).await;
        }
        (self, readings)
    }

    /// Waits for the memory of one batch that the ration left out, or a large one might never be read.
    async fn add_one_batch(&mut self, shard: &Shard, readings: &mut Readings) {
        let found = || readings.iter().map(|(_, reading)| reading.as_ref().ok());
        let is_left_out = |one: &Reading| one.has_more && one.batches.is_empty();
        let Some(index) = found().position(|one| one.is_some_and(is_left_out)) else { return };
        let has_nothing = found().flatten().all(|one| one.batches.is_empty());
        let admission = self.standing.admit(&shard.responses, UNREAD_BATCH_BYTES);
        let patience = if has_nothing { MEMORY_WAIT } else { Duration::ZERO };
        let Some(mut charge) = net::timeout(patience, admission).await else { return };
        let reading = self.cursors[index].read(shard, 0, true).await.map(|reading| {
            charge.set(reading.size());
            Reading { charge: Some(charge), ..reading }
        });
        readings[index].1 = as_of_version(reading, self.version);
    }
}

fn as_of_version(reading: Result<Reading, PartitionError>, version: i16) -> Result<Reading, Code> {
    let reading =
        reading.map_err(|refusal| codes::of_partition_error(&refusal, ApiKey::Fetch, version))?;
    if version < ZSTD_SINCE && reading.batches.iter().any(Batch::is_zstd) {
        return Err(Code::UnsupportedCompressionType);
    }
    Ok(reading)
}

impl Cursor {
    /// A fetch of no bytes reads nothing.
    async fn is_behind_the_cache(&self, shard: &Shard) -> bool {
        let Self { partition, epoch, isolation, offset, .. } = *self;
        let fetched =
            shard.engine.fetch_isolated(partition, epoch, isolation, offset, 0, false).await;
        fetched.is_ok_and(|fetched| fetched.is_old)
    }

    async fn read(
        &mut self,
        shard: &Shard,
        room_bytes: usize,
        at_least_one: bool,
    ) -> Result<Reading, PartitionError> {
        if let Some(diverged) = self.check_history(shard)? {
            return Ok(diverged);
        }
        let max_bytes = room_bytes.min(self.room_bytes);
        let Self { partition, epoch, isolation, offset, .. } = *self;
        let has_news = offset < shard.engine.bounds(partition, epoch)?.end(isolation);
        let mut charge = has_news.then(|| shard.responses.charge(max_bytes));
        let (began, commits) = (Instant::now(), shard.engine.commits());
        let fetched = shard
            .engine
            .fetch_isolated(partition, epoch, isolation, offset, max_bytes, at_least_one)
            .await?;
        // A backlog would otherwise take all the CPU and disk that writes are waiting for.
        if fetched.is_old && shard.engine.commits() != commits {
            net::sleep(began.elapsed().min(REST_MAX)).await;
        }
        self.offset = fetched.batches.last().map_or(self.offset, Batch::end_offset);
        self.seen = Some(fetched.bounds);
        let read_bytes = fetched.batches.iter().map(Batch::size).sum();
        charge.iter_mut().for_each(|charge| charge.set(read_bytes));
        let reading = Reading {
            charge,
            bounds: fetched.bounds,
            batches: fetched.batches,
            aborted: fetched.aborted,
            has_more: self.offset < fetched.bounds.end(isolation),
            diverges_at: None,
        };
        self.room_bytes = self.room_bytes.saturating_sub(read_bytes);
        Ok(reading)
    }

    /// The answer for a client whose last record is not in this log.
    fn check_history(&mut self, shard: &Shard) -> Result<Option<Reading>, PartitionError> {
        let Some(last) = self.last_fetched_epoch.take() else { return Ok(None) };
        let bounds = shard.engine.bounds(self.partition, self.epoch)?;
        let (epoch, end) = (shard.engine.end_of_epoch(self.partition, self.epoch, last)?)
            .filter(|_| self.offset >= bounds.log_start)
            .ok_or(PartitionError::OffsetOutOfRange)?;
        let diverges_at = Some((epoch, end));
        let diverged = Reading {
            bounds,
            batches: Vec::new(),
            aborted: Vec::new(),
            has_more: false,
            diverges_at,
            charge: None,
        };
        Ok((epoch < last || end < self.offset).then_some(diverged))
    }
}
