//! Asks other replicas for corrupt ranges, and turns what they offer into patches.
//!
//! A transfer asks for one piece at a time and appends it to one patch, up to the end of the
//! corrupt range or of its segment. A range counts as repaired once the journal has that patch.

use std::ops::Range;
use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::{Context, Event, PIECE_BYTES, Repairer, Search, Source};
use crate::log::CleanerOffsets;
use crate::replicas::Wake;
use crate::replicas::replication::frame::Repair;
use crate::store::{Patch, Piece, Read, Store, fitting};

/// No new transfer begins while this many run. Late answers may add as many again.
const MAX_TRANSFERS: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// How long a first request may keep other ranges waiting. A later answer is still taken.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Transfer {
    /// Waiting for an offer that begins a patch, or continues this one.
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
        commit: u64,
    },
}

impl Repairer {
    /// Ends the transfers that got no answer, and begins others for the ranges that are due.
    pub(crate) fn ask_for_repairs(&mut self, cx: &mut Context<'_>) {
        let now = cx.now.monotonic;
        let has_timed_out = |_: &PartitionId, transfer: &mut Transfer| match transfer {
            Transfer::Asking { timeout_at, .. } => *timeout_at <= now,
            _ => false,
        };
        for (partition, transfer) in Vec::from_iter(self.transfers.extract_if(.., has_timed_out)) {
            if let Transfer::Asking { patch: Some(patch), .. } = transfer {
                self.commit_patch(cx, partition, patch);
            }
        }
        let mut after = None;
        while self.transfers.len() < MAX_TRANSFERS
            && let Some((partition, offsets)) = self.ranges.next_due(after, cx.now.monotonic)
        {
            after = Some((partition, offsets.start));
            if !self.transfers.contains_key(&partition) {
                self.search_for(cx, partition, offsets);
            }
        }
    }

    /// Takes a range from the cache, or else asks each replica in turn, ever more slowly.
    fn search_for(&mut self, cx: &mut Context<'_>, partition: PartitionId, offsets: Range<Offset>) {
        let log_start = cx.store.get(partition).log.start;
        self.forget(partition, Offset(0)..log_start);
        let mut offsets = offsets.start.max(log_start)..offsets.end;
        // The part that is cached is searched for apart, so that it is not lost with the rest.
        let cached = cx.store.next_cached(partition, offsets.start);
        if offsets.contains(&cached) && !cx.store.is_cached(partition, offsets.start) {
            self.ranges.split(partition, cached);
            offsets.end = cached;
        }
        let (mut sources, longest_retry) = (cx.sources(partition), cx.longest_retry());
        let Some(search) =
            self.ranges.split(partition, offsets.start).filter(|_| !offsets.is_empty())
        else {
            return;
        };
        let retry = (FIRST_RETRY * (1 << search.attempts.min(16))).min(longest_retry);
        let retry_at = cx.now.monotonic + if search.is_lost { longest_retry } else { retry };

        if let Read::Cached(batches) = cx.store.read(partition, offsets.clone(), PIECE_BYTES) {
            if cx.disk_healthy {
                self.extend_patch(cx, partition, None, None, batches);
            }
            return;
        }
        let reachable = sources.len();
        sources.retain(|source| {
            source.end > offsets.start
                && (search.is_lost || !search.lacking.contains(&source.broker))
        });
        if sources.is_empty() {
            let leader = cx.replicas.get(&partition).and_then(|replica| replica.leader());
            if leader.is_some_and(|leader| leader.followers.len() == reachable) {
                search.ask_at = retry_at;
                self.note_loss(cx, partition, offsets);
            }
        } else if cx.disk_healthy {
            let Source { link, pull, .. } = sources[search.attempts as usize % sources.len()];
            (search.attempts, search.ask_at) = (search.attempts.saturating_add(1), retry_at);
            self.send(cx, link, Repair::Wanted(pull, offsets), Vec::new());
            let timeout_at = cx.now.monotonic + retry.min(FIRST_ANSWER_TIMEOUT);
            self.transfers.insert(partition, Transfer::Asking { patch: None, timeout_at });
        }
    }

    /// `compacted` is how far the source's log is compacted.
    pub(super) fn handle_offer(
        &mut self,
        cx: &mut Context<'_>,
        source: Source,
        compacted: CleanerOffsets,
        batches: Vec<Batch>,
    ) {
        let (Some(first), Some(last)) = (batches.first(), batches.last()) else { return };
        let (partition, offered) = (source.pull.partition, first.base_offset()..last.end_offset());
        if batches.len() == 1 && first.header.is_placeholder() {
            self.handle_lack(cx, source, offered.clone());
        }
        let is_awaited = match self.transfers.get(&partition) {
            Some(Transfer::Asking { patch, .. }) => {
                patch.as_ref().is_none_or(|patch| patch.offsets().end <= offered.start)
            }
            Some(Transfer::Writing { .. } | Transfer::Committing { .. }) => false,
            None => self.transfers.len() < 2 * MAX_TRANSFERS,
        };
        if !is_awaited {
            return;
        }
        let patch = match self.transfers.remove(&partition) {
            Some(Transfer::Asking { patch, .. }) => patch,
            _ => None,
        };
        if Self::match_log(cx.store, partition, compacted.cleaned, &batches)
            && !self.waits_for_prefix(cx.store, partition, compacted.purged, &batches)
        {
            self.extend_patch(cx, partition, patch, Some(source), batches);
        } else {
            // What comes after these batches may still be had, and must not wait for them.
            if let Some(rest) =
                self.ranges.split(partition, offered.end).filter(|rest| !rest.is_lost)
            {
                rest.ask_at = cx.now.monotonic;
            }
            patch.into_iter().for_each(|patch| self.commit_patch(cx, partition, patch));
        }
        self.ask_for_repairs(cx);
    }

    /// The source has no intact copy of `offsets`. If it is the leader, no replica has.
    fn handle_lack(&mut self, cx: &mut Context<'_>, source: Source, offsets: Range<Offset>) {
        let partition = source.pull.partition;
        if cx.links.upstream_peer(source.link).is_some() {
            for (lost, _) in self.ranges.overlapping(partition, &offsets) {
                self.note_loss(cx, partition, lost);
            }
        } else if self.ranges.lost_prefix(partition, &offsets).is_none() {
            for search in self.ranges.within(partition, offsets) {
                if !search.lacking.contains(&source.broker) {
                    search.lacking.push(source.broker);
                    search.ask_at = cx.now.monotonic;
                }
            }
        }
    }

    /// Whether the batches could be this log's own. Batches from a log that is compacted less far
    /// could bring back a deleted or aborted record, so they are refused until that log catches up.
    fn match_log(
        store: &Store,
        partition: PartitionId,
        cleaned: Offset,
        batches: &[Batch],
    ) -> bool {
        let log = &store.get(partition).log;
        let is_ours = |batch: &Batch| {
            !batch.header.is_placeholder()
                && batch.end_offset() <= log.end
                && cleaned.max(batch.base_offset()) >= log.cleaning.forgotten()
                && log.epochs.at(batch.base_offset()) == Some(batch.header.leader_epoch())
        };
        batches.iter().all(is_ours)
            && batches.windows(2).all(|pair| pair[0].end_offset() == pair[1].base_offset())
    }

    /// The source may have removed tombstones and markers that this log has not applied yet, if it
    /// was restored from a backup. The records that they cancel would then stay for ever. So all the
    /// earlier records are copied again too, in order, and this says whether some are still to come.
    fn waits_for_prefix(
        &mut self,
        store: &Store,
        partition: PartitionId,
        purged: Offset,
        batches: &[Batch],
    ) -> bool {
        let log = &store.get(partition).log;
        let Some(needed) = self.needed_from(store, partition, &batches[0]) else { return false };
        let purged = purged.max(log.cleaning.target.purged);
        if purged.min(needed.end) <= needed.start.max(log.cleaning.done.cleaned) {
            return false;
        }
        let (prefix, ranges) = (log.start..needed.start, &mut self.ranges);
        if ranges.at(partition, needed.start).is_some_and(|(_, one)| !one.is_prefix_requested) {
            // Later ranges would each ask for their prefix in turn, so they all share this one.
            let affected =
                ranges.after(partition, needed.start).take_while(|(one, _)| one.start < purged);
            let end = affected.last().map_or(needed.end, |(last, _)| last.end);
            tracing::warn!(%partition, "another replica has removed tombstones up to offset {purged}, which this log has not applied: copying all offsets below {end} again");
            ranges.add(
                partition,
                log.start..end,
                &Search { is_readable: true, ..Search::default() },
            );
            ranges.within(partition, log.start..end).for_each(|one| one.is_prefix_requested = true);
        }
        ranges.overlapping(partition, &prefix).iter().any(|(_, is_lost)| !is_lost)
    }

    /// The part of one corrupt range, within one segment, that `first` starts to cover.
    fn needed_from(
        &self,
        store: &Store,
        partition: PartitionId,
        first: &Batch,
    ) -> Option<Range<Offset>> {
        let log = &store.get(partition).log;
        let from = first.base_offset().max(log.start);
        let (range, _) = self.ranges.after(partition, from).next()?;
        let start = range.start.max(from);
        (start < first.end_offset()).then(|| start..range.end.min(log.source_at(start).offsets.end))
    }

    /// Appends to a patch the batches that cover a corrupt range.
    fn extend_patch(
        &mut self,
        cx: &mut Context<'_>,
        partition: PartitionId,
        patch: Option<Patch>,
        source: Option<Source>,
        batches: Vec<Batch>,
    ) {
        let needed = batches.first().and_then(|first| self.needed_from(cx.store, partition, first));
        let batches =
            needed.map_or_else(Vec::new, |needed| fitting(batches.into_iter(), needed, usize::MAX));
        let mut patch = match (patch, batches.first().map(Batch::base_offset)) {
            (Some(patch), Some(start)) if patch.offsets().end == start => patch,
            (Some(patch), _) => return self.commit_patch(cx, partition, patch),
            (None, Some(start)) => cx.store.begin_patch(partition, start),
            (None, None) => return,
        };
        self.pieces.push_back((partition, patch.extend(batches)));
        self.transfers.insert(partition, Transfer::Writing { patch, source });
        cx.wake(Wake::Patches);
    }

    pub(crate) fn take_piece(&mut self) -> Option<(PartitionId, Piece)> {
        self.pieces.pop_front()
    }

    /// Asks the same source for more, or ends the patch.
    pub(crate) fn handle_write(&mut self, cx: &mut Context<'_>, partition: PartitionId) {
        let Some(Transfer::Writing { patch, source }) = self.transfers.remove(&partition) else {
            unreachable!("a transfer lasts until its write is over");
        };
        let next = patch.offsets().end;
        let source = source.and_then(|source| cx.source(source.link, source.pull));
        let rest = source.filter(|_| cx.disk_healthy).and_then(|source| {
            let (range, _) = self.ranges.at(partition, next)?;
            let log = &cx.store.get(partition).log;
            let is_inside_segment = log.start < next && log.source_at(next).offsets.start < next;
            is_inside_segment.then_some((source, next..range.end))
        });
        let Some((Source { link, pull, .. }, offsets)) = rest else {
            return self.commit_patch(cx, partition, patch);
        };
        self.send(cx, link, Repair::Wanted(pull, offsets), Vec::new());
        let timeout_at = cx.now.monotonic + cx.config.replica_lag_max / 2;
        self.transfers.insert(partition, Transfer::Asking { patch: Some(patch), timeout_at });
    }

    fn commit_patch(&mut self, cx: &mut Context<'_>, partition: PartitionId, patch: Patch) {
        let (offsets, commit) = (patch.offsets(), cx.store.next_commit_count());
        if cx.store.finish_patch(patch) {
            cx.events.push(Event::Patched(partition));
            self.transfers.insert(partition, Transfer::Committing { offsets, commit });
        }
    }

    /// Closes the ranges whose patches the journal now has.
    pub(crate) fn finish_repairs(&mut self, cx: &mut Context<'_>) {
        let is_durable = |_: &PartitionId, transfer: &mut Transfer| match transfer {
            Transfer::Committing { commit, .. } => cx.store.has_committed(*commit),
            _ => false,
        };
        for (partition, transfer) in Vec::from_iter(self.transfers.extract_if(.., is_durable)) {
            let Transfer::Committing { offsets, .. } = transfer else { continue };
            let (first, last) = (offsets.start, offsets.end.0 - 1);
            tracing::info!(%partition, "repaired damaged records at offsets {first} to {last}");
            self.forget(partition, offsets.clone());
            if let Some(rest) = self.ranges.split(partition, offsets.end) {
                (rest.attempts, rest.ask_at) = (0, cx.now.monotonic);
            }
            cx.events.push(Event::Repaired(partition));
            self.ask_for_repairs(cx);
        }
    }
}
