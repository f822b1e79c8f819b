//! The part of a fetch that runs on the shard that owns the partitions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_engine::{Bounds, Isolation, PartitionError};
use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId, ShardId};
use tokio::sync::SetOnce;

use super::progress::{PartitionReadings, Reading, Readings};
use crate::admission::memory::{Pool, Reservation, SMALL_BYTES};
use crate::kafka::codes;
use crate::net;
use crate::shard::Shard;

const ZSTD_SINCE: i16 = 10;
/// How long a fetch waits for memory before it answers without the records. A client that is still
/// reading then asks again, and one that is not has left the queue.
const MEMORY_WAIT: Duration = Duration::from_millis(100);
/// What is reserved for a batch whose size is not known yet: the most that Kafka's defaults allow.
const USUAL_BATCH_BYTES: usize = 1 << 20;

const REST_MAX: Duration = Duration::from_millis(5);

/// How far a fetch has come in one partition.
#[derive(Clone)]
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

/// One shard's part of a fetch. It travels to that shard and back for each read.
pub(super) struct Share {
    pub(super) owner: ShardId,
    pub(super) version: i16,
    /// The memory for responses of the connection's shard.
    pub(super) pool: Pool,
    /// Other clients get only spare memory.
    pub(super) is_known_reader: bool,
    /// Set once any shard has read records for this fetch into a reservation.
    pub(super) has_records: Arc<SetOnce<()>>,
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

        let readings = if self.cursors.iter().any(|cursor| cursor.has_news(&shard)) {
            // Boxed, or every long poll would carry room for this state.
            Box::pin(self.read_news(&shard)).await
        } else {
            Readings { partitions: self.read_within(&shard, 0, false).await, memory: None }
        };
        (self, readings)
    }

    /// Takes the memory that is free, but at least that of one batch, and reads into it.
    async fn read_news(&mut self, shard: &Shard) -> Readings {
        let free_bytes =
            if self.is_known_reader { self.pool.free_bytes() } else { self.pool.spare_bytes() };
        let least_bytes = USUAL_BATCH_BYTES.min(self.pool.half_bytes());
        let mut wanted_bytes = self.max_bytes.min(free_bytes).max(least_bytes);
        let start = self.cursors.clone();
        // While memory is short, a consumer at the end of its logs goes on within its allowance.
        if wanted_bytes > free_bytes {
            let partitions = self.read_within(shard, SMALL_BYTES, false).await;
            if !partitions.iter().flat_map(|(_, reading)| reading).any(|one| one.has_more) {
                return Readings { partitions, memory: None };
            }
            self.cursors.clone_from(&start);
        }
        while let Some(mut memory) = self.reserve(wanted_bytes).await {
            let partitions = self.read_within(shard, wanted_bytes, true).await;
            let read_bytes = size(&partitions);
            if read_bytes <= wanted_bytes {
                memory.shrink_to(read_bytes);
                if read_bytes > 0 {
                    _ = self.has_records.set(());
                }
                return Readings { partitions, memory: Some(memory) };
            }
            // The first batch is larger than usual. Now that its size is known, that is reserved.
            wanted_bytes = read_bytes;
            self.cursors.clone_from(&start);
        }
        Readings { partitions: self.read_within(shard, SMALL_BYTES, false).await, memory: None }
    }

    /// It does not wait once the fetch has records from another shard, which may hold the very
    /// memory that this one lacks.
    async fn reserve(&self, bytes: usize) -> Option<Reservation> {
        tokio::select! {
            biased;
            memory = self.pool.reserve(bytes), if self.is_known_reader => Some(memory),
            memory = self.pool.reserve_spare(bytes), if !self.is_known_reader => Some(memory),
            _ = self.has_records.wait() => None,
            () = net::sleep(MEMORY_WAIT) => None,
        }
    }

    /// Reads up to `max_bytes`. With a reservation it reads at least one batch, however large.
    /// Without one it reads only from the cache, since a read from disk takes memory of its own.
    async fn read_within(
        &mut self,
        shard: &Shard,
        max_bytes: usize,
        is_reserved: bool,
    ) -> PartitionReadings {
        let (mut readings, mut left_bytes) =
            (Vec::with_capacity(self.cursors.len()), max_bytes.min(self.max_bytes));
        // This shard cannot know whether an earlier partition has data on another.
        let mut at_least_one = is_reserved;
        for cursor in &mut self.cursors {
            let is_barred =
                !is_reserved && left_bytes > 0 && cursor.is_behind_the_cache(shard).await;
            let room_bytes = if is_barred { 0 } else { left_bytes };
            let is_last_room = !is_barred && room_bytes < cursor.room_bytes;
            let reading =
                as_of_version(cursor.read(shard, room_bytes, at_least_one).await, self.version);
            if let Ok(reading) = &reading {
                at_least_one &= reading.batches.is_empty();
                // The rest is given up, or each later partition would read a batch only to drop it.
                let is_full = reading.has_more && is_last_room;
                left_bytes = if is_full { 0 } else { left_bytes.saturating_sub(reading.size()) };
            }
            readings.push((cursor.slot, reading));
        }
        readings
    }
}

fn size(readings: &PartitionReadings) -> usize {
    readings.iter().flat_map(|(_, reading)| reading).map(Reading::size).sum()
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
    fn has_news(&self, shard: &Shard) -> bool {
        let bounds = shard.engine.bounds(self.partition, self.epoch);
        bounds.is_ok_and(|bounds| self.offset < bounds.end(self.isolation))
    }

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
        let read_bytes = fetched.batches.iter().map(Batch::size).sum::<usize>();
        let reading = Reading {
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
        };
        Ok((epoch < last || end < self.offset).then_some(diverged))
    }
}
