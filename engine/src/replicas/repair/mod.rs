//! Corrupt and missing batches are fetched again from another replica, in either direction of a link.
//!
//! A leader admits a pull only once the follower's log is a prefix of its own. So while that pull
//! stands, each holds the same batches as the other, up to the follower's end, but for what
//! compaction has removed. A leader asks its followers in turn, and a follower asks its leader.
//!
//! A range is *lost* once every replica has said that it has no intact copy. It stays unreadable,
//! but compaction and new followers get past it with a placeholder.

mod answering;
mod asking;
mod ranges;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use stave_protocol::batch::Batch;
use stave_protocol::{BrokerId, Offset, PartitionId};

use self::answering::Request;
use self::asking::Transfer;
use self::ranges::{CorruptRanges, Search};
use super::replication::frame;
use super::replication::frame::{ProtocolError, PullId, Repair, ToFollower, ToLeader};
use super::{Moment, ReplicaManager, Wake};
use crate::PartitionError;
use crate::replica::{LinkId, Role};
use crate::store::{Piece, ReadError};

const PIECE_BYTES: usize = 1 << 20;
/// What does not fit in these is dropped, and is found or asked for again later.
const MAX_RANGES: usize = 1 << 16;
const MAX_QUEUED: usize = 16;
/// Format 1 has no placeholders, and a node that knows only that would refuse the frame.
const PLACEHOLDER_FORMAT: u16 = 2;

#[derive(Default)]
pub(super) struct Repairer {
    ranges: CorruptRanges,
    /// At most one for each log.
    transfers: BTreeMap<PartitionId, Transfer>,
    /// At most one for each transfer.
    pieces: VecDeque<(PartitionId, Piece)>,
    /// What other replicas have asked for.
    requests: VecDeque<Request>,
    unsent: VecDeque<(LinkId, Repair, Vec<Bytes>)>,
}

/// The other end of an active pull.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    link: LinkId,
    pull: PullId,
    broker: BrokerId,
    /// It has nothing from here on.
    end: Offset,
}

impl Repairer {
    /// Starts with the ranges that recovery found missing.
    pub(super) fn new(missing: BTreeMap<PartitionId, Vec<Range<Offset>>>) -> Self {
        let (mut repairs, search) =
            (Self::default(), Search { is_missing: true, ..Search::default() });
        for (partition, ranges) in missing {
            ranges.into_iter().for_each(|range| _ = repairs.ranges.add(partition, range, &search));
        }
        repairs
    }

    /// These offsets are readable again, or have left the log. Says whether any was corrupt.
    pub(super) fn forget(&mut self, partition: PartitionId, offsets: Range<Offset>) -> bool {
        self.ranges.remove(partition, offsets)
    }

    /// These offsets were read from their file, so none of them is lost.
    pub(super) fn forget_loss(&mut self, partition: PartitionId, offsets: Range<Offset>) {
        for (lost, _) in
            self.ranges.overlapping(partition, &offsets).into_iter().filter(|(_, is_lost)| *is_lost)
        {
            self.ranges.remove(partition, lost);
        }
    }

    /// What followers said in an earlier leader epoch may be out of date.
    pub(super) fn begin_epoch(&mut self, partition: PartitionId) {
        for search in self.ranges.within(partition, Offset(0)..Offset(i64::MAX)) {
            *search = Search {
                is_missing: search.is_missing,
                is_lost: search.is_lost,
                ..Search::default()
            };
        }
    }
}

impl ReplicaManager {
    /// Takes note of a failed read that began in `generation` of the log.
    pub(crate) fn read_failed(
        &mut self,
        partition: PartitionId,
        generation: u64,
        error: &ReadError,
        now: Moment,
    ) {
        let ReadError::Damaged { offsets, .. } = error else {
            return tracing::error!(%partition, "{error}");
        };
        let Some(log) = self.store.unchanged(partition, generation) else { return };
        let (offsets, ranges) =
            (offsets.start.max(log.start)..offsets.end, &mut self.repairer.ranges);
        if ranges.len() < MAX_RANGES && ranges.add(partition, offsets, &Search::default()) {
            tracing::error!(%partition, "{error}: asking the other replicas for them");
            self.counters.damage_found += 1;
            self.ask_for_repairs(now);
            self.review(partition, now);
        }
    }

    /// What to tell a reader that has met a corrupt range.
    pub(crate) fn refuse_read(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> PartitionError {
        let lost = self.lost_prefix(partition, &offsets);
        PartitionError::Damaged { is_lost: lost.is_some(), offsets: lost.unwrap_or(offsets) }
    }

    /// The first of `offsets`, as far as they are lost.
    pub(super) fn lost_prefix(
        &self,
        partition: PartitionId,
        offsets: &Range<Offset>,
    ) -> Option<Range<Offset>> {
        let (range, search) = self.repairer.ranges.at(partition, offsets.start)?;
        Some(offsets.start..offsets.end.min(range.end))
            .filter(|lost| search.is_lost && !lost.is_empty())
    }

    /// The lost ranges that consumers can run into.
    pub(crate) fn lost_ranges(&self) -> impl Iterator<Item = (PartitionId, Range<Offset>)> {
        self.repairer.ranges.all().filter_map(|(partition, range, search)| {
            let visible =
                range.start.max(self.store.find(partition)?.log.first_visible())..range.end;
            (search.is_lost && !visible.is_empty()).then_some((partition, visible))
        })
    }

    pub(super) fn is_damaged_from(&self, partition: PartitionId, offset: Offset) -> bool {
        self.repairer.ranges.after(partition, offset).next().is_some()
    }

    /// The first offset from `offset` on that is lost.
    pub(super) fn first_loss_from(&self, partition: PartitionId, offset: Offset) -> Option<Offset> {
        let (range, _) =
            self.repairer.ranges.after(partition, offset).find(|(_, search)| search.is_lost)?;
        Some(range.start.max(offset))
    }

    /// Whether a log has a corrupt range that some replica may still have.
    pub(super) fn awaits_repair(&self, partition: PartitionId) -> bool {
        let start = self.store.get(partition).log.start;
        self.repairer.ranges.after(partition, start).any(|(_, search)| !search.is_lost)
    }

    /// Where a log's first missing file starts, or else where the log ends. A lost range does not
    /// count, because no replica is better off.
    pub(crate) fn intact_end(&self, partition: PartitionId) -> Offset {
        let log = &self.store.get(partition).log;
        let mut ranges = self.repairer.ranges.after(partition, log.start);
        let missing = ranges.find(|(_, search)| search.is_missing && !search.is_lost);
        missing.map_or(log.end, |(range, _)| range.start.max(log.start))
    }

    pub(super) fn lacks_files(&self, partition: PartitionId) -> bool {
        !self.repairer.ranges.is_empty()
            && self.intact_end(partition) < self.store.get(partition).log.end
    }

    /// What a leader sends a follower in place of a corrupt range, if that is lost. Above HW it
    /// sends nothing, because HW would then pass the range and acknowledge its records.
    pub(super) fn placeholder_for_follower(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Option<Batch> {
        let log = &self.store.get(partition).log;
        let lost =
            self.lost_prefix(partition, &(offsets.start..offsets.end.min(log.high_watermark)));
        log.placeholder(lost.filter(|_| self.format >= PLACEHOLDER_FORMAT)?)
    }

    /// Every replica has been asked for `offsets` in vain.
    pub(super) fn note_loss(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
        now: Moment,
    ) {
        if self.lost_prefix(partition, &offsets).as_ref() == Some(&offsets) {
            return;
        }
        let (first, last) = (offsets.start, offsets.end.0 - 1);
        tracing::error!(%partition, "no replica has an intact copy of offsets {first} to {last}: consumers must seek past them");
        self.repairer.ranges.mark_lost(partition, offsets, now.monotonic + self.longest_retry());
        // A follower may be waiting for a placeholder, or this one to join the ISR.
        self.offer(partition);
        self.report(partition);
    }

    fn sources(&self, partition: PartitionId) -> Vec<Source> {
        let Some(replica) = self.replicas.get(&partition) else { return Vec::new() };
        let id = |serial| PullId { partition, leader_epoch: replica.state.leader_epoch, serial };
        match &replica.role {
            Role::Leader(leader) => (leader.followers.iter())
                .filter_map(|follower| {
                    let (pull, broker) = (follower.pull.as_ref()?, follower.broker);
                    Some(Source { link: pull.link, pull: id(pull.serial), broker, end: pull.next })
                })
                .collect(),
            Role::Follower(follower) => {
                let link = self.upstreams.get(&follower.leader).map(|upstream| upstream.link);
                let (broker, end) = (follower.leader.broker, Offset(i64::MAX));
                let source = |(link, serial)| Source { link, pull: id(serial), broker, end };
                Vec::from_iter(link.zip(follower.pull).map(source))
            }
            Role::Idle => Vec::new(),
        }
    }

    /// The other end of a pull, if that still stands.
    fn source(&self, link: LinkId, pull: PullId) -> Option<Source> {
        self.sources(pull.partition).into_iter().find(|one| (one.link, one.pull) == (link, pull))
    }

    /// A slow link gets repeated requests, and must not carry their answers twice.
    fn queue_repair(&mut self, link: LinkId, repair: Repair, bodies: Vec<Bytes>) {
        let unsent = &mut self.repairer.unsent;
        if unsent.iter().any(|(to, queued, _)| (*to, queued) == (link, &repair)) {
            return;
        }
        if unsent.len() == MAX_QUEUED {
            unsent.pop_front();
        }
        unsent.push_back((link, repair, bodies));
        self.wakes.push(Wake::Link(link));
    }

    pub(super) fn repair_frame(&mut self, link: LinkId) -> Option<Vec<Bytes>> {
        let index = self.repairer.unsent.iter().position(|(to, ..)| *to == link)?;
        let (_, repair, bodies) = self.repairer.unsent.remove(index)?;
        Some(match self.upstream_peer(link) {
            Some(_) => frame::encode(&[ToLeader::Repair(repair)], bodies),
            None => frame::encode(&[ToFollower::Repair(repair)], bodies),
        })
    }

    pub(super) fn handle_repair(
        &mut self,
        link: LinkId,
        repair: Repair,
        bodies: &mut Bytes,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        match repair {
            Repair::Wanted(pull, offsets) => self.hear_request(link, pull, offsets),
            Repair::Offered(pull, cleaned, headers) => {
                let batches = headers.into_iter().map(|header| frame::take_batch(header, bodies));
                let batches = batches.collect::<Result<Vec<_>, _>>()?;
                if let Some(source) = self.source(link, pull) {
                    self.hear_offer(source, cleaned, batches, now);
                }
            }
        }
        Ok(())
    }
}
