//! The rules for ListOffsets and OffsetForLeaderEpoch.

use std::collections::VecDeque;
use std::ops::Range;

use stave_protocol::batch::{Batch, NO_TIMESTAMP};
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::fetch::{ConsumerRead, Isolation, SEARCH_BYTES};
use super::{Bounds, ReplicaManager};
use crate::PartitionError;
use crate::store::SegmentRead;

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
    /// The record's timestamp, or -1 for an end of the log.
    pub timestamp_ms: i64,
    /// The leader epoch of the offset.
    pub leader_epoch: Option<LeaderEpoch>,
}

/// An [`OffsetQuery`] in progress.
pub(crate) struct Lookup {
    partition: PartitionId,
    bounds: Bounds,
    isolation: Isolation,
    /// The last leader may have shown a higher HW, and "latest" must never go back (KIP-207).
    is_behind: bool,
    phase: Phase,
}

enum Phase {
    /// Reading the ranges whose greatest timestamp is not in memory.
    MaxTimestamp {
        greatest_ms: i64,
        unread: VecDeque<Range<Offset>>,
    },
    /// Looking for the first record at or after a time.
    Search {
        timestamp_ms: i64,
        next: Offset,
    },
    Done(Option<Found>),
}

pub(crate) enum LookupStep {
    Read(ConsumerRead),
    /// Search a segment's index for this time. [`Lookup::skip_to`] takes the offset that is found.
    Seek(SegmentRead, i64),
    Done(Option<Found>),
}

impl Lookup {
    fn read(&self, offsets: Range<Offset>) -> ConsumerRead {
        let (partition, leader_epoch) = (self.partition, self.bounds.leader_epoch);
        ConsumerRead { partition, leader_epoch, pull: None, offsets, max_bytes: SEARCH_BYTES }
    }

    pub(crate) fn skip_to(&mut self, offset: Offset) -> ConsumerRead {
        let Phase::Search { next, .. } = &mut self.phase else {
            unreachable!("only a search seeks")
        };
        *next = offset;
        self.read(offset..self.bounds.high_watermark)
    }

    pub(crate) fn handle_read(
        &mut self,
        batches: Result<Vec<Batch>, PartitionError>,
    ) -> Result<(), PartitionError> {
        match &mut self.phase {
            Phase::MaxTimestamp { greatest_ms, unread } => {
                for batch in batches? {
                    *greatest_ms = newest_from(&batch, unread[0].start)?.max(*greatest_ms);
                    unread[0].start = batch.end_offset();
                }
            }
            // The log's start has moved, and the search goes on from there.
            Phase::Search { .. } if matches!(batches, Err(PartitionError::OffsetOutOfRange)) => {}
            Phase::Search { timestamp_ms, next } => {
                for batch in batches? {
                    if let found @ Some(_) = first_at_or_after(&batch, *next, *timestamp_ms)? {
                        self.phase = Phase::Done(found);
                        break;
                    }
                    *next = batch.end_offset();
                }
            }
            Phase::Done(_) => unreachable!("a finished lookup reads nothing"),
        }
        Ok(())
    }

    fn finish(&self, found: Option<Found>) -> Result<LookupStep, PartitionError> {
        let end = self.bounds.end(self.isolation);
        match found.filter(|found| found.timestamp_ms == NO_TIMESTAMP || found.offset < end) {
            None if self.is_behind => Err(PartitionError::OffsetNotAvailable),
            found => Ok(LookupStep::Done(found)),
        }
    }
}

impl ReplicaManager {
    pub(crate) fn end_of_epoch(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        asked: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.led(partition, epoch)?;
        Ok(self.store.get(partition).log.end_of_epoch(asked).filter(|_| asked.0 >= 0))
    }

    pub(crate) fn begin_lookup(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        isolation: Isolation,
        query: OffsetQuery,
    ) -> Result<Lookup, PartitionError> {
        let bounds = self.bounds(partition, epoch)?;
        let is_behind = bounds.high_watermark < self.led(partition, None)?.1.epoch_start;
        let log = &self.store.get(partition).log;
        let at = |offset| {
            let leader_epoch = log.epochs.at(offset);
            Phase::Done(Some(Found { offset, timestamp_ms: NO_TIMESTAMP, leader_epoch }))
        };
        let phase = match query {
            OffsetQuery::Earliest => at(bounds.log_start),
            OffsetQuery::Latest | OffsetQuery::MaxTimestamp if is_behind => Phase::Done(None),
            OffsetQuery::Latest => at(bounds.end(isolation)),
            OffsetQuery::MaxTimestamp => {
                let (greatest_ms, unread) = log.max_visible_timestamp();
                Phase::MaxTimestamp { greatest_ms, unread: unread.into() }
            }
            OffsetQuery::Time(timestamp_ms) => {
                Phase::Search { timestamp_ms, next: bounds.log_start }
            }
        };
        Ok(Lookup { partition, bounds, isolation, is_behind, phase })
    }

    pub(crate) fn next_lookup_step(
        &self,
        lookup: &mut Lookup,
    ) -> Result<LookupStep, PartitionError> {
        let Lookup { partition, bounds, .. } = *lookup;
        match lookup.phase {
            Phase::MaxTimestamp { greatest_ms, ref mut unread } => {
                while unread.pop_front_if(|offsets| offsets.is_empty()).is_some() {}
                if let Some(offsets) = unread.front().cloned() {
                    return Ok(LookupStep::Read(lookup.read(offsets)));
                }
                lookup.phase =
                    Phase::Search { timestamp_ms: greatest_ms.max(0), next: bounds.log_start };
                self.next_lookup_step(lookup)
            }
            Phase::Search { timestamp_ms, next } if next < bounds.high_watermark => {
                let now = self.bounds(partition, Some(bounds.leader_epoch));
                let next = next.max(now.map_err(|_| PartitionError::NotLeader)?.log_start);
                match self.store.seek_time(partition, next..bounds.high_watermark, timestamp_ms) {
                    Some(seek) => Ok(LookupStep::Seek(seek, timestamp_ms)),
                    None => lookup.finish(None),
                }
            }
            Phase::Search { .. } => lookup.finish(None),
            Phase::Done(found) => lookup.finish(found),
        }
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
