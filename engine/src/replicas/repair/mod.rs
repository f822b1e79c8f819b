//! Corrupt and missing batches are fetched again from another replica, in either direction of a link.
//!
//! A leader admits a pull only once the follower's log is a prefix of its own. So while that pull
//! lasts, each holds the same batches as the other, up to the follower's end, but for what
//! compaction has removed. A leader asks its followers in turn, and a follower asks its leader.
//!
//! A range is *lost* once every replica has said that it has no intact copy. It stays unreadable,
//! but compaction and new followers get past it with a placeholder.

mod answering;
mod asking;
mod ranges;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use stave_protocol::{BrokerId, Offset, PartitionId};

pub(crate) use self::answering::AcceptedRequest;
use self::answering::Request;
use self::asking::Transfer;
pub(super) use self::ranges::CorruptRanges;
use self::ranges::Search;
use super::replication::frame::{ProtocolError, PullId, Repair, ToFollower, ToLeader};
use super::replication::{Links, frame};
use super::{EngineConfig, Moment, Wake};
use crate::log::CleanerOffsets;
use crate::replica::{LinkId, Replicas, Role};
use crate::store::{Piece, ReadError, Store};

const PIECE_BYTES: usize = 1 << 20;
/// What exceeds these limits is dropped, and is found or asked for again later.
const MAX_RANGES: usize = 1 << 16;
const MAX_QUEUED: usize = 16;

#[derive(Default)]
pub(super) struct Repairer {
    pub(super) ranges: CorruptRanges,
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

/// What repair uses of the rest of the shard, and what it has to report.
pub(super) struct Context<'a> {
    pub(super) store: &'a mut Store,
    pub(super) replicas: &'a Replicas,
    pub(super) links: &'a Links,
    pub(super) config: &'a EngineConfig,
    /// The cluster's format version.
    pub(super) format: u16,
    pub(super) disk_healthy: bool,
    pub(super) now: Moment,
    /// In the order in which they happened.
    pub(super) events: Vec<Event>,
}

/// Something that the rest of the shard must react to.
pub(super) enum Event {
    Wake(Wake),
    /// A read has found a new corrupt range.
    CorruptionFound(PartitionId),
    /// A patch has joined the log, and is not durable yet.
    Patched(PartitionId),
    /// A patch is durable.
    Repaired(PartitionId),
    /// No replica has an intact copy of a range.
    Lost(PartitionId),
}

impl Context<'_> {
    fn wake(&mut self, wake: Wake) {
        self.events.push(Event::Wake(wake));
    }

    fn longest_retry(&self) -> Duration {
        3 * self.config.replica_lag_max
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
                let link = self.links.upstream_link(follower.leader);
                let (broker, end) = (follower.leader.broker, Offset(i64::MAX));
                let source = |(link, serial)| Source { link, pull: id(serial), broker, end };
                Vec::from_iter(link.zip(follower.pull).map(source))
            }
            Role::Idle => Vec::new(),
        }
    }

    /// The other end of a pull, if the pull is still active.
    fn source(&self, link: LinkId, pull: PullId) -> Option<Source> {
        self.sources(pull.partition).into_iter().find(|one| (one.link, one.pull) == (link, pull))
    }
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
            (search.lacking, search.attempts, search.ask_at) = Default::default();
        }
    }

    /// Takes note of a failed read that began in `generation` of the log.
    pub(super) fn handle_read_error(
        &mut self,
        cx: &mut Context<'_>,
        partition: PartitionId,
        generation: u64,
        error: &ReadError,
    ) {
        let ReadError::Damaged { offsets, .. } = error else {
            return tracing::error!(%partition, "{error}");
        };
        let Some(log) = cx.store.unchanged(partition, generation) else { return };
        let (offsets, ranges) = (offsets.start.max(log.start)..offsets.end, &mut self.ranges);
        if ranges.len() < MAX_RANGES && ranges.add(partition, offsets, &Search::default()) {
            tracing::error!(%partition, "{error}: asking the other replicas for them");
            self.ask_for_repairs(cx);
            cx.events.push(Event::CorruptionFound(partition));
        }
    }

    /// Records that no replica has an intact copy of `offsets`.
    pub(super) fn note_loss(
        &mut self,
        cx: &mut Context<'_>,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) {
        if self.ranges.lost_prefix(partition, &offsets).as_ref() == Some(&offsets) {
            return;
        }
        if self.ranges.at(partition, offsets.start).is_some_and(|(_, search)| search.is_readable) {
            self.ranges.remove(partition, offsets);
            return;
        }
        let (first, last) = (offsets.start, offsets.end.0 - 1);
        tracing::error!(%partition, "no replica has an intact copy of offsets {first} to {last}: consumers must seek past them");
        self.ranges.mark_lost(partition, offsets, cx.now.monotonic + cx.longest_retry());
        cx.events.push(Event::Lost(partition));
    }

    /// A slow link gets repeated requests, and must not carry their answers twice.
    fn send(&mut self, cx: &mut Context<'_>, link: LinkId, repair: Repair, bodies: Vec<Bytes>) {
        let unsent = &mut self.unsent;
        if unsent.iter().any(|(to, queued, _)| (*to, queued) == (link, &repair)) {
            return;
        }
        if unsent.len() == MAX_QUEUED {
            unsent.pop_front();
        }
        unsent.push_back((link, repair, bodies));
        cx.wake(Wake::Link(link));
    }

    pub(super) fn take_frame(&mut self, links: &Links, link: LinkId) -> Option<Vec<Bytes>> {
        let index = self.unsent.iter().position(|(to, ..)| *to == link)?;
        let (_, repair, bodies) = self.unsent.remove(index)?;
        Some(match links.upstream_peer(link) {
            Some(_) => frame::encode(&[ToLeader::Repair(repair)], bodies),
            None => frame::encode(&[ToFollower::Repair(repair)], bodies),
        })
    }

    /// The lost ranges that consumers can run into.
    pub(super) fn lost_ranges(&self, store: &Store) -> Vec<(PartitionId, Range<Offset>)> {
        let lost = self.ranges.all().filter_map(|(partition, range, search)| {
            let visible = range.start.max(store.find(partition)?.log.first_visible())..range.end;
            (search.is_lost && !visible.is_empty()).then_some((partition, visible))
        });
        lost.collect()
    }

    pub(super) fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        link: LinkId,
        repair: Repair,
        bodies: &mut Bytes,
    ) -> Result<(), ProtocolError> {
        match repair {
            Repair::Wanted(pull, offsets) => self.handle_request(cx, link, pull, offsets),
            Repair::OfferedV1(pull, cleaned, headers) => {
                let compacted = CleanerOffsets { cleaned, purged: Offset(0) };
                self.handle_message(cx, link, Repair::Offered(pull, compacted, headers), bodies)?;
            }
            Repair::Offered(pull, compacted, headers) => {
                let batches = headers.into_iter().map(|header| frame::take_batch(header, bodies));
                let batches = batches.collect::<Result<Vec<_>, _>>()?;
                if let Some(source) = cx.source(link, pull) {
                    self.handle_offer(cx, source, compacted, batches);
                }
            }
        }
        Ok(())
    }
}
