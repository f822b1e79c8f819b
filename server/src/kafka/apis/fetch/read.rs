//! The part of a fetch that runs on the shard that owns the partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_engine::{Bounds, Isolation, PartitionError};
use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};
use tokio::sync::SetOnce;

use super::progress::{PartitionReadings, Reading, Readings, Slot};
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
    pub(super) slot: Slot,
    pub(super) partition: PartitionId,
    pub(super) epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `offset`, if the client wants that checked.
    pub(super) last_fetched_epoch: Option<LeaderEpoch>,
    pub(super) offset: Offset,
    pub(super) room_bytes: usize,
    /// The bounds that the client was last told, or that this fetch has read since.
    pub(super) seen: Option<Bounds>,
}

/// What one fetch allows every shard.
#[derive(Clone)]
pub(super) struct Limits {
    pub(super) version: i16,
    pub(super) isolation: Isolation,
    /// The memory for responses of the connection's shard.
    pub(super) pool: Pool,
    /// Other clients get only spare memory.
    pub(super) is_known_reader: bool,
    /// Set once any shard has read records for this fetch into a reservation.
    pub(super) has_records: Arc<SetOnce<()>>,
    /// The size limit, and the number of partitions that share it.
    pub(super) max_bytes: usize,
    pub(super) partitions: usize,
}

/// One shard's part of a fetch.
pub(super) struct Share {
    pub(super) limits: Limits,
    max_bytes: usize,
    /// The partitions to read next, in order.
    pub(super) cursors: Vec<Cursor>,
}

impl Share {
    pub(super) fn new(limits: Limits, partitions: usize) -> Self {
        let max_bytes = limits.max_bytes / limits.partitions.max(partitions).max(1) * partitions;
        Self { limits, max_bytes, cursors: Vec::new() }
    }

    /// What is new at each cursor.
    pub(super) async fn read(&mut self, shard: &Shard) -> Readings {
        if self.cursors.iter().any(|cursor| cursor.has_records(shard, self.limits.isolation)) {
            // Boxed, or every long poll would carry room for this state.
            Box::pin(self.read_news(shard)).await
        } else {
            Readings { partitions: Box::pin(self.read_within(shard, 0, false)).await, memory: None }
        }
    }

    /// Takes the memory that is free, but at least that of one batch, and reads into it.
    async fn read_news(&mut self, shard: &Shard) -> Readings {
        let free_bytes = if self.limits.is_known_reader {
            self.limits.pool.free_bytes()
        } else {
            self.limits.pool.spare_bytes()
        };
        let least_bytes = USUAL_BATCH_BYTES.min(self.limits.pool.half_bytes());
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
                    _ = self.limits.has_records.set(());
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
            memory = self.limits.pool.reserve(bytes), if self.limits.is_known_reader => Some(memory),
            memory = self.limits.pool.reserve_spare(bytes), if !self.limits.is_known_reader => Some(memory),
            _ = self.limits.has_records.wait() => None,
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
        let (mut at_least_one, isolation) = (is_reserved, self.limits.isolation);
        for cursor in &mut self.cursors {
            let is_barred = !is_reserved
                && left_bytes > 0
                && cursor.is_behind_the_cache(shard, isolation).await;
            let room_bytes = if is_barred { 0 } else { left_bytes };
            let is_last_room = !is_barred && room_bytes < cursor.room_bytes;
            let reading = as_of_version(
                cursor.read(shard, isolation, room_bytes, at_least_one).await,
                self.limits.version,
            );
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
    /// Whether a read would tell the client nothing.
    pub(super) fn is_up_to_date(&self, shard: &Shard, isolation: Isolation) -> bool {
        self.last_fetched_epoch.is_none()
            && self.seen.is_some_and(|seen| {
                self.offset == seen.end(isolation)
                    && shard.engine.bounds(self.partition, self.epoch) == Ok(seen)
            })
    }

    fn has_records(&self, shard: &Shard, isolation: Isolation) -> bool {
        let bounds = shard.engine.bounds(self.partition, self.epoch);
        bounds.is_ok_and(|bounds| self.offset < bounds.end(isolation))
    }

    /// A fetch of no bytes reads nothing.
    async fn is_behind_the_cache(&self, shard: &Shard, isolation: Isolation) -> bool {
        let Self { partition, epoch, offset, .. } = *self;
        let fetched =
            shard.engine.fetch_isolated(partition, epoch, isolation, offset, 0, false).await;
        fetched.is_ok_and(|fetched| fetched.is_old)
    }

    async fn read(
        &mut self,
        shard: &Shard,
        isolation: Isolation,
        room_bytes: usize,
        at_least_one: bool,
    ) -> Result<Reading, PartitionError> {
        if let Some(diverged) = self.check_history(shard)? {
            return Ok(diverged);
        }
        let max_bytes = room_bytes.min(self.room_bytes);
        let Self { partition, epoch, offset, .. } = *self;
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
