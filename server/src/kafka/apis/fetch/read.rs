//! The part of a fetch that runs on the shard that owns the partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use stave_engine::{Bounds, Isolation, PartitionError, ReadOptions, ReadPosition};
use stave_protocol::batch::Batch;
use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};
use tokio::sync::SetOnce;

use super::locality::Locality;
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
    pub(super) locality: Locality,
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
        if self.cursors.iter().any(|cursor| cursor.has_records(shard, &self.limits)) {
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
        let (mut at_least_one, limits) = (is_reserved, &self.limits);
        for cursor in &mut self.cursors {
            let is_barred =
                !is_reserved && left_bytes > 0 && cursor.is_behind_the_cache(shard, limits).await;
            let room_bytes = if is_barred { 0 } else { left_bytes };
            let is_last_room = !is_barred && room_bytes < cursor.room_bytes;
            let reading =
                for_client(cursor.read(shard, limits, room_bytes, at_least_one).await, limits);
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

/// Puts a reading in the terms that its client knows.
fn for_client(reading: Result<Reading, PartitionError>, limits: &Limits) -> Result<Reading, Code> {
    let version = limits.version;
    let reading = match reading {
        Ok(reading) => reading,
        // After an error, franz-go asks the same follower again for as long as the leader is unchanged.
        Err(PartitionError::OutOfSync { leader }) if limits.locality.has_rack => {
            Reading { preferred_replica: Some(leader), ..Reading::default() }
        }
        Err(refusal) => return Err(codes::of_partition_error(&refusal, ApiKey::Fetch, version)),
    };
    if version < ZSTD_SINCE && reading.batches.iter().any(Batch::is_zstd) {
        return Err(Code::UnsupportedCompressionType);
    }
    Ok(reading)
}

impl Cursor {
    fn options(&self, limits: &Limits) -> ReadOptions {
        let accepts_follower = limits.locality.accepts_follower;
        ReadOptions { epoch: self.epoch, isolation: limits.isolation, accepts_follower }
    }

    fn bounds(&self, shard: &Shard, limits: &Limits) -> Result<Bounds, PartitionError> {
        shard.engine.readable_bounds(self.partition, self.options(limits))
    }

    fn position(&self, limits: &Limits) -> ReadPosition {
        self.options(limits).at(self.partition, self.offset)
    }

    fn preferred_replica(&self, shard: &Shard, limits: &Limits) -> Option<BrokerId> {
        shard.engine.preferred_replica(self.position(limits), &limits.locality.nearby)
    }

    /// Whether a read would tell the client nothing.
    pub(super) fn is_up_to_date(&self, shard: &Shard, limits: &Limits) -> bool {
        self.last_fetched_epoch.is_none()
            && self.seen.is_some_and(|seen| {
                self.offset == seen.end(limits.isolation) && self.bounds(shard, limits) == Ok(seen)
            })
    }

    fn has_records(&self, shard: &Shard, limits: &Limits) -> bool {
        self.bounds(shard, limits).is_ok_and(|bounds| self.offset < bounds.end(limits.isolation))
    }

    /// A fetch of no bytes reads nothing.
    async fn is_behind_the_cache(&self, shard: &Shard, limits: &Limits) -> bool {
        let fetched = shard.engine.fetch_with(self.position(limits), 0, false).await;
        fetched.is_ok_and(|fetched| fetched.is_old)
    }

    async fn read(
        &mut self,
        shard: &Shard,
        limits: &Limits,
        room_bytes: usize,
        at_least_one: bool,
    ) -> Result<Reading, PartitionError> {
        let position = self.position(limits);
        let diverges_at = match self.last_fetched_epoch.take() {
            Some(last) => shard.engine.divergence(position, last)?,
            None => None,
        };
        let preferred_replica =
            self.preferred_replica(shard, limits).filter(|_| diverges_at.is_none());
        if diverges_at.is_some() || preferred_replica.is_some() {
            let bounds = Some(self.bounds(shard, limits)?);
            return Ok(Reading { bounds, diverges_at, preferred_replica, ..Reading::default() });
        }
        let max_bytes = room_bytes.min(self.room_bytes);
        let (began, commits) = (Instant::now(), shard.engine.commits());
        let fetched = shard.engine.fetch_with(position, max_bytes, at_least_one).await?;
        // A backlog would otherwise take all the CPU and disk that writes are waiting for.
        if fetched.is_old && shard.engine.commits() != commits {
            net::sleep(began.elapsed().min(REST_MAX)).await;
        }
        self.offset = fetched.batches.last().map_or(self.offset, Batch::end_offset);
        self.seen = Some(fetched.bounds);
        let read_bytes = fetched.batches.iter().map(Batch::size).sum::<usize>();
        let reading = Reading {
            bounds: Some(fetched.bounds),
            batches: fetched.batches,
            aborted: fetched.aborted,
            has_more: self.offset < fetched.bounds.end(limits.isolation),
            ..Reading::default()
        };
        self.room_bytes = self.room_bytes.saturating_sub(read_bytes);
        Ok(reading)
    }
}
