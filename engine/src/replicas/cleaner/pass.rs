//! One pass over one log: what it reads next, and what it keeps.
//!
//! A pass first maps the dirty keys up to the compaction target, in memory or else through a
//! [`Spill`]. Then it rewrites the log from the start and in order, so a tombstone is never removed
//! before its key's values.

use std::ops::{ControlFlow, Range};

use stave_protocol::batch::{Batch, Record};
use stave_protocol::{Offset, PartitionId};

use super::keys::Keys;
use super::spill::Spill;
use crate::LogConfig;
use crate::log::{CleanerOffsets, Log, Segment};
use crate::store::Rewrite;

/// A step takes no further batch after this much work, counted in plain bytes.
const STEP_WORK: usize = 512 << 10;
/// What a record costs beside its key and its value.
const RECORD_WORK: usize = 256;

pub(super) struct Pass {
    pub(super) partition: PartitionId,
    /// The log's generation after this pass's latest change to it.
    pub(super) generation: u64,
    /// Where the pass will end: short of the target if there is no room for all the keys.
    pub(super) reach: CleanerOffsets,
    /// The next offset to map or, in the second phase, to rewrite.
    pub(super) next: Offset,
    /// The cleaned segment being written. `None` while keys are being mapped.
    pub(super) output: Option<Rewrite>,
    /// The first offset that was read for the output.
    pub(super) output_from: Offset,
    /// Whether the pass has kept a tombstone or a marker that has no delete horizon yet.
    pub(super) needs_delete_horizon: bool,
    pub(super) keys: Keys,
    /// The name for a spill's file, while the pass may still begin one.
    spill_name: Option<String>,
    /// The work done in the current step.
    work: usize,
}

fn work(record: &Record<'_>) -> usize {
    RECORD_WORK + record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len)
}

impl Pass {
    pub(super) fn new(
        partition: PartitionId,
        generation: u64,
        log: &Log,
        keys: Keys,
        spill_name: Option<String>,
    ) -> Self {
        let (reach, next) = (log.cleaning.target, log.cleaning.done.cleaned.max(log.start));
        Self {
            partition,
            generation,
            reach,
            next,
            output: None,
            output_from: next,
            needs_delete_horizon: false,
            keys,
            spill_name,
            work: 0,
        }
    }

    /// The log must not lose this offset to retention while the pass runs.
    pub(super) fn floor(&self) -> Offset {
        if self.output.is_some() { self.output_from } else { self.next }
    }

    pub(super) fn wanted(&self, log: &Log) -> Range<Offset> {
        match self.output {
            None => self.next..self.reach.cleaned,
            Some(_) => self.next..log.source_at(self.next).offsets.end,
        }
    }

    /// Whether a cleaned segment can take these consecutive batches next. Only a read shows that a
    /// peer has put a cut or a patch inside a batch. The log's start may be inside one.
    pub(super) fn can_take(&self, batches: &[Batch], log: &Log) -> bool {
        let wanted = self.wanted(log);
        let starts_well =
            |first: &Batch| first.base_offset() == self.next || self.next == log.start;
        self.output.is_none()
            || batches.first().is_some_and(starts_well)
                && batches.last().is_some_and(|last| last.end_offset() <= wanted.end)
    }

    /// Maps or rewrites as many of the [wanted](Self::wanted) batches as one step allows.
    pub(super) fn take(&mut self, batches: Vec<Batch>, log: &Log, config: &LogConfig) {
        self.work = 0;
        let (source, mut output) = (log.source_at(self.next), self.output.take());
        let known_end = self.keys.spill.as_ref().map(Spill::known_end);
        for batch in batches {
            if self.work >= STEP_WORK {
                break;
            }
            match &mut output {
                None if self.map(&batch, log).is_break() => break,
                None => {}
                Some(_) if known_end.is_some_and(|known| known < batch.end_offset()) => {
                    self.keys
                        .spill
                        .iter_mut()
                        .for_each(|spill| spill.want(batch.base_offset()..batch.end_offset()));
                    break;
                }
                Some(output) => {
                    if self.next == log.start {
                        output.start_at(batch.base_offset());
                    }
                    self.next = batch.end_offset();
                    match self.clean(&batch, log) {
                        Some(kept) => output.keep(kept),
                        None => output.leave_out(&batch),
                    }
                }
            }
        }
        if let Some(output) = output.as_mut().filter(|_| self.next == source.offsets.end)
            && (self.next >= self.reach.cleaned
                || !may_merge(output.segment(), log.source_at(self.next), config))
        {
            output.seal(source);
        }
        self.output = output;
    }

    /// A marker's key is no record's key, and an aborted record replaces nothing. It breaks when
    /// the keys have no more room.
    fn map(&mut self, batch: &Batch, log: &Log) -> ControlFlow<()> {
        let mut full_at = None;
        if !batch.is_control() && !log.transactions.is_aborted(&batch.header) {
            // A batch that cannot be decoded is kept as it is.
            _ = batch.for_each_record(|record| {
                self.work += work(&record);
                if full_at.is_none()
                    && (self.next..self.reach.cleaned).contains(&record.offset)
                    && record.key.is_some_and(|key| !self.keys.insert(key, record.offset))
                {
                    full_at = Some(record.offset);
                }
            });
        }
        self.next = batch.end_offset();
        let Some(full_at) = full_at else { return ControlFlow::Continue(()) };
        if let Some(name) = self.spill_name.take() {
            self.keys
                .begin_spill(name, log.cleaning.done.cleaned.max(log.start)..self.reach.cleaned);
            self.next = log.start;
        } else {
            self.reach.truncate(full_at);
        }
        ControlFlow::Break(())
    }

    /// What is left of a batch.
    fn clean(&mut self, batch: &Batch, log: &Log) -> Option<Batch> {
        let (header, base) = (&batch.header, batch.base_offset());
        if base >= self.reach.cleaned || header.is_placeholder() {
            return Some(batch.clone());
        }
        // A replica that is rebuilt from this log learns its producers from these.
        let is_remembered = log.producers.remembers(header.producer_id.get(), base);
        if batch.is_control() {
            return (self.keeps_deletion(base, log) || is_remembered).then(|| batch.clone());
        }
        let kept = match log.transactions.is_aborted(header) {
            true => batch.emptied(),
            false => batch.filtered(|record| self.keeps(record, log)).unwrap_or(batch.clone()),
        };
        (is_remembered || !kept.header.is_empty()).then(|| kept.without_transaction())
    }

    fn keeps(&mut self, record: Record<'_>, log: &Log) -> bool {
        self.work += work(&record);
        record.key.is_none_or(|key| {
            !self.keys.is_replaced(key, record.offset)
                && (record.value.is_some() || self.keeps_deletion(record.offset, log))
        })
    }

    /// Whether a tombstone or a marker stays. The last record always does, because some clients
    /// reach the end of a log only by reading it.
    fn keeps_deletion(&mut self, offset: Offset, log: &Log) -> bool {
        let first_new = log.cleaning.done.cleaned.max(self.reach.purged);
        self.needs_delete_horizon |= (first_new..self.reach.cleaned).contains(&offset);
        offset >= self.reach.purged
            || [log.high_watermark, log.last_stable()].contains(&Offset(offset.0 + 1))
    }
}

/// Whether the `next` segment may be merged into `output`. Retention removes only whole segments, so
/// where it applies, old records must not join much newer ones.
fn may_merge(output: &Segment, next: &Segment, config: &LogConfig) -> bool {
    let span_ms = next.appended_ms.saturating_sub(output.created_ms);
    output.bytes < config.segment_bytes / 2
        && config.retention_ms.is_none_or(|ms| span_ms <= config.segment_ms.max(ms / 8))
}
