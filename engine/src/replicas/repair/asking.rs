//! Asks other replicas for corrupt ranges, and turns what they offer into patches.
//!
//! A transfer asks for one piece at a time and appends it to one patch, up to the end of the
//! corrupt range or of its segment. A range counts as repaired once the journal has that patch.

use std::ops::Range;
use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::{PIECE_BYTES, Source};
use crate::replicas::replication::frame::Repair;
use crate::replicas::{Moment, ReplicaManager, Wake};
use crate::store::{Patch, Piece, Read, fitting};

/// No more are begun beside this many. Answers that come late may add as many again.
const MAX_TRANSFERS: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// How long a first request may keep other ranges waiting. A later answer is still taken.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Transfer {
    /// It waits for an offer that begins a patch, or continues this one.
    Asking {
        patch: Option<Patch>,
        timeout_at: Duration,
    },
    /// There is no source if the batches came from the cache.
    Writing {
        patch: Patch,
        source: Option<Source>,
    },
    Committing {
        offsets: Range<Offset>,
        turn: u64,
    },
}

impl ReplicaManager {
    pub(super) fn longest_retry(&self) -> Duration {
        3 * self.config.replica_lag_max
    }

    /// Ends the transfers that got no answer, and begins others for the ranges that are due.
    pub(in crate::replicas) fn ask_for_repairs(&mut self, now: Moment) {
        let has_timed_out = |_: &PartitionId, transfer: &mut Transfer| matches!(transfer, Transfer::Asking { timeout_at, .. } if *timeout_at <= now.monotonic);
        for (partition, transfer) in
            Vec::from_iter(self.repairer.transfers.extract_if(.., has_timed_out))
        {
            if let Transfer::Asking { patch: Some(patch), .. } = transfer {
                self.commit_patch(partition, patch);
            }
        }
        let mut after = None;
        while self.repairer.transfers.len() < MAX_TRANSFERS
            && let Some((partition, offsets)) = self.repairer.ranges.next_due(after, now.monotonic)
        {
            after = Some((partition, offsets.start));
            if !self.repairer.transfers.contains_key(&partition) {
                self.search_for(partition, offsets, now);
            }
        }
    }

    /// Takes a range from the cache, or else asks each replica in turn, ever more slowly.
    fn search_for(&mut self, partition: PartitionId, offsets: Range<Offset>, now: Moment) {
        let log_start = self.store.get(partition).log.start;
        self.repairer.forget(partition, Offset(0)..log_start);
        let mut offsets = offsets.start.max(log_start)..offsets.end;
        // The part that is cached is searched for apart, so that it is not lost with the rest.
        let cached = self.store.next_cached(partition, offsets.start);
        if offsets.contains(&cached) && !self.store.is_cached(partition, offsets.start) {
            self.repairer.ranges.split(partition, cached);
            offsets.end = cached;
        }
        let (mut sources, longest_retry) = (self.sources(partition), self.longest_retry());
        let is_disk_healthy = self.is_disk_healthy();
        let Some(search) =
            self.repairer.ranges.split(partition, offsets.start).filter(|_| !offsets.is_empty())
        else {
            return;
        };
        let retry = (FIRST_RETRY * (1 << search.attempts.min(16))).min(longest_retry);
        let retry_at = now.monotonic + if search.is_lost { longest_retry } else { retry };

        if let Read::Cached(batches) = self.store.read(partition, offsets.clone(), PIECE_BYTES) {
            if is_disk_healthy {
                self.extend_patch(partition, None, None, batches);
            }
            return;
        }
        let reachable = sources.len();
        sources.retain(|source| {
            source.end > offsets.start
                && (search.is_lost || !search.lacking.contains(&source.broker))
        });
        if sources.is_empty() {
            let leader = self.replicas.get(&partition).and_then(|replica| replica.leader());
            if leader.is_some_and(|leader| leader.followers.len() == reachable) {
                search.ask_at = retry_at;
                self.note_loss(partition, offsets, now);
            }
        } else if is_disk_healthy {
            let Source { link, pull, .. } = sources[search.attempts as usize % sources.len()];
            (search.attempts, search.ask_at) = (search.attempts.saturating_add(1), retry_at);
            self.queue_repair(link, Repair::Wanted(pull, offsets), Vec::new());
            let timeout_at = now.monotonic + retry.min(FIRST_ANSWER_TIMEOUT);
            self.repairer.transfers.insert(partition, Transfer::Asking { patch: None, timeout_at });
        }
    }

    /// `batches` are from a log that was `cleaned` so far.
    pub(super) fn hear_offer(
        &mut self,
        source: Source,
        cleaned: Offset,
        batches: Vec<Batch>,
        now: Moment,
    ) {
        let (Some(first), Some(last)) = (batches.first(), batches.last()) else { return };
        let (partition, offered) = (source.pull.partition, first.base_offset()..last.end_offset());
        if batches.len() == 1 && first.header.is_placeholder() {
            self.hear_lack(source, offered.clone(), now);
        }
        let is_awaited = match self.repairer.transfers.get(&partition) {
            Some(Transfer::Asking { patch, .. }) => {
                patch.as_ref().is_none_or(|patch| patch.offsets().end <= offered.start)
            }
            Some(Transfer::Writing { .. } | Transfer::Committing { .. }) => false,
            None => self.repairer.transfers.len() < 2 * MAX_TRANSFERS,
        };
        if !is_awaited {
            return;
        }
        let patch = match self.repairer.transfers.remove(&partition) {
            Some(Transfer::Asking { patch, .. }) => patch,
            _ => None,
        };
        if self.belong(partition, cleaned, &batches) {
            self.extend_patch(partition, patch, Some(source), batches);
        } else {
            // What comes after these batches may still be had, and must not wait for them.
            if let Some(rest) =
                self.repairer.ranges.split(partition, offered.end).filter(|rest| !rest.is_lost)
            {
                rest.ask_at = now.monotonic;
            }
            patch.into_iter().for_each(|patch| self.commit_patch(partition, patch));
        }
        self.ask_for_repairs(now);
    }

    /// The source has no intact copy of `offsets`. If it is the leader, no replica has.
    fn hear_lack(&mut self, source: Source, offsets: Range<Offset>, now: Moment) {
        let partition = source.pull.partition;
        if self.upstream_peer(source.link).is_some() {
            for (lost, _) in self.repairer.ranges.overlapping(partition, &offsets) {
                self.note_loss(partition, lost, now);
            }
        } else if self.lost_prefix(partition, &offsets).is_none() {
            for search in self.repairer.ranges.within(partition, offsets) {
                if !search.lacking.contains(&source.broker) {
                    search.lacking.push(source.broker);
                    search.ask_at = now.monotonic;
                }
            }
        }
    }

    /// Whether these could be this log's own batches. Those from a log that is cleaned less far
    /// could bring back a deleted or aborted record, so they wait until that has caught up.
    fn belong(&self, partition: PartitionId, cleaned: Offset, batches: &[Batch]) -> bool {
        let log = &self.store.get(partition).log;
        let is_ours = |batch: &Batch| {
            !batch.header.is_placeholder()
                && batch.end_offset() <= log.end
                && cleaned.max(batch.base_offset()) >= log.cleaning.forgotten()
                && log.epochs.at(batch.base_offset()) == Some(batch.header.leader_epoch())
        };
        batches.iter().all(is_ours)
            && batches.windows(2).all(|pair| pair[0].end_offset() == pair[1].base_offset())
    }

    /// The part of one corrupt range, within one segment, that `first` starts to cover.
    fn needed_from(&self, partition: PartitionId, first: &Batch) -> Option<Range<Offset>> {
        let log = &self.store.get(partition).log;
        let from = first.base_offset().max(log.start);
        let (range, _) = self.repairer.ranges.after(partition, from).next()?;
        let start = range.start.max(from);
        (start < first.end_offset()).then(|| start..range.end.min(log.source_at(start).offsets.end))
    }

    /// Writes those of the consecutive `batches` that are needed.
    fn extend_patch(
        &mut self,
        partition: PartitionId,
        patch: Option<Patch>,
        source: Option<Source>,
        batches: Vec<Batch>,
    ) {
        let needed = batches.first().and_then(|first| self.needed_from(partition, first));
        let batches =
            needed.map_or_else(Vec::new, |needed| fitting(batches.into_iter(), needed, usize::MAX));
        let mut patch = match (patch, batches.first().map(Batch::base_offset)) {
            (Some(patch), Some(start)) if patch.offsets().end == start => patch,
            (Some(patch), _) => return self.commit_patch(partition, patch),
            (None, Some(start)) => self.store.begin_patch(partition, start),
            (None, None) => return,
        };
        self.repairer.pieces.push_back((partition, patch.extend(batches)));
        self.repairer.transfers.insert(partition, Transfer::Writing { patch, source });
        self.wakes.push(Wake::Patches);
    }

    pub(crate) fn take_patch_piece(&mut self) -> Option<(PartitionId, Piece)> {
        self.repairer.pieces.pop_front()
    }

    /// Asks the same source for more, or ends the patch.
    pub(crate) fn patch_piece_written(&mut self, partition: PartitionId, now: Moment) {
        let Some(Transfer::Writing { patch, source }) = self.repairer.transfers.remove(&partition)
        else {
            unreachable!("a transfer lasts until its write is over");
        };
        let next = patch.offsets().end;
        let source = source.and_then(|source| self.source(source.link, source.pull));
        let rest = source.filter(|_| self.is_disk_healthy()).and_then(|source| {
            let (range, _) = self.repairer.ranges.at(partition, next)?;
            let log = &self.store.get(partition).log;
            let is_inside_segment = log.start < next && log.source_at(next).offsets.start < next;
            is_inside_segment.then_some((source, next..range.end))
        });
        let Some((Source { link, pull, .. }, offsets)) = rest else {
            return self.commit_patch(partition, patch);
        };
        self.queue_repair(link, Repair::Wanted(pull, offsets), Vec::new());
        let timeout_at = now.monotonic + self.config.replica_lag_max / 2;
        self.repairer
            .transfers
            .insert(partition, Transfer::Asking { patch: Some(patch), timeout_at });
    }

    fn commit_patch(&mut self, partition: PartitionId, patch: Patch) {
        let (offsets, turn) = (patch.offsets(), self.store.next_commit_count());
        if self.store.finish_patch(patch) {
            self.outdate_pass(partition);
            self.repairer.transfers.insert(partition, Transfer::Committing { offsets, turn });
        }
    }

    /// Closes the ranges whose patches the journal now has.
    pub(in crate::replicas) fn finish_repairs(&mut self, now: Moment) {
        let is_durable = |_: &PartitionId, transfer: &mut Transfer| matches!(transfer, Transfer::Committing { turn, .. } if self.store.has_committed(*turn));
        for (partition, transfer) in
            Vec::from_iter(self.repairer.transfers.extract_if(.., is_durable))
        {
            let Transfer::Committing { offsets, .. } = transfer else { continue };
            let (first, last) = (offsets.start, offsets.end.0 - 1);
            tracing::info!(%partition, "repaired damaged records at offsets {first} to {last}");
            self.counters.repairs += 1;
            self.repairer.forget(partition, offsets.clone());
            if let Some(rest) = self.repairer.ranges.split(partition, offsets.end) {
                (rest.attempts, rest.ask_at) = (0, now.monotonic);
            }
            // A follower may be waiting for the records, or this one to join the ISR.
            if self.replicas.contains_key(&partition) {
                self.offer(partition);
                self.report(partition);
            }
            self.ask_for_repairs(now);
        }
    }
}
