//! Damaged batches are fetched again from another replica, in either direction of a link.
//!
//! A leader admits a pull only once the follower's log is a prefix of its own. So while that pull
//! stands, each holds the same batches as the other, up to the follower's end, but for what
//! compaction has removed. Batches from a log that is cleaned less far could bring back a deleted
//! or aborted record, so a repair waits until the other replica has caught up with that.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::frame::{self, ProtocolError, PullId, Repair, ToFollower, ToLeader};
use super::{Moment, Shard, Wake};
use crate::batch::Batch;
use crate::replica::{LinkId, Role};
use crate::store::{Patch, Read, ReadError};
use crate::{Offset, PartitionId, Refusal};

const PIECE_BYTES: usize = 1 << 20;
/// What does not fit in these is dropped, and is found or asked for again later.
const MAX_WOUNDS: usize = 1024;
const MAX_QUEUED: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Repairs {
    /// By first offset.
    wounds: BTreeMap<(PartitionId, Offset), Wound>,
    /// What other replicas have asked for.
    requests: VecDeque<Request>,
    unsent: VecDeque<(LinkId, Repair, Vec<Bytes>)>,
    patches: VecDeque<Patch>,
}

struct Wound {
    end: Offset,
    generation: u64,
    attempts: u32,
    ask_at: Duration,
}

/// Another replica's wish for some batches.
struct Request {
    link: LinkId,
    pull: PullId,
    offsets: Range<Offset>,
}

/// A request that is being read, and the state of the log when that began.
pub(crate) struct Granted {
    request: Request,
    generation: u64,
    cleaned: Offset,
}

impl Shard {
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
        let (start, wounds) = (offsets.start.max(log.start), &mut self.repairs.wounds);
        if start < offsets.end
            && wounds.len() < MAX_WOUNDS
            && !wounds.contains_key(&(partition, start))
        {
            tracing::error!(%partition, "{error}: asking the other replicas for them");
            self.counters.damage_found += 1;
            let wound = Wound { end: offsets.end, generation, attempts: 0, ask_at: now.monotonic };
            wounds.insert((partition, start), wound);
            self.ask_for_repairs(now);
            self.review(partition, now);
        }
    }

    /// What to tell a reader that has met a corrupt range.
    pub(crate) fn refuse_read(&self, partition: PartitionId, offsets: Range<Offset>) -> Refusal {
        Refusal::Damaged { offsets, is_lost: self.replicas[&partition].state.replicas.len() == 1 }
    }

    pub(super) fn is_damaged_from(&self, partition: PartitionId, offset: Offset) -> bool {
        let mut wounds =
            self.repairs.wounds.range((partition, Offset(0))..(partition, Offset(i64::MAX)));
        wounds.any(|(_, wound)| {
            wound.end > offset && self.store.unchanged(partition, wound.generation).is_some()
        })
    }

    /// Compaction starts a generation too, but moves no offset, so what was damaged still is.
    pub(super) fn keep_wounds(&mut self, partition: PartitionId, before: u64, after: u64) {
        let wounds =
            self.repairs.wounds.range_mut((partition, Offset(0))..(partition, Offset(i64::MAX)));
        wounds
            .filter(|(_, wound)| wound.generation == before)
            .for_each(|(_, wound)| wound.generation = after);
    }

    /// A replica that lacks the batches says nothing, so each is asked in turn, ever more slowly.
    pub(super) fn ask_for_repairs(&mut self, now: Moment) {
        let due = self.repairs.wounds.extract_if(.., |_, wound| wound.ask_at <= now.monotonic);
        for ((partition, start), mut wound) in Vec::from_iter(due) {
            let Some(log) = self.store.unchanged(partition, wound.generation) else { continue };
            let offsets = start.max(log.start)..wound.end;
            if offsets.is_empty() {
                continue;
            }
            let sources = self.sources(partition, offsets.end);
            let source = sources.iter().cycle().nth(wound.attempts as usize % 64).copied();
            wound.attempts += u32::from(source.is_some());
            wound.ask_at = now.monotonic + FIRST_RETRY * wound.attempts.clamp(1, 25);
            self.repairs.wounds.insert((partition, offsets.start), wound);
            match (self.store.read(partition, offsets.clone(), PIECE_BYTES), source) {
                (Read::Cached(batches), _) => self.queue_patch(partition, batches),
                (_, Some((link, pull))) => {
                    self.queue_repair(link, Repair::Wanted(pull, offsets), Vec::new())
                }
                (_, None) => {}
            }
        }
    }

    /// The standing pulls whose other end should have the log up to `end`.
    fn sources(&self, partition: PartitionId, end: Offset) -> Vec<(LinkId, PullId)> {
        let Some(replica) = self.replicas.get(&partition) else { return Vec::new() };
        let id = |serial| PullId { partition, leader_epoch: replica.state.leader_epoch, serial };
        match &replica.role {
            Role::Leader(leader) => (leader.followers.iter())
                .filter(|follower| follower.durable_end >= Some(end))
                .filter_map(|follower| follower.pull.as_ref())
                .map(|pull| (pull.link, id(pull.serial)))
                .collect(),
            Role::Follower(follower) => {
                let link = self.upstreams.get(&follower.leader).map(|upstream| upstream.link);
                Vec::from_iter(link.zip(follower.pull.map(id)))
            }
            Role::Idle => Vec::new(),
        }
    }

    fn stands(&self, link: LinkId, pull: PullId) -> bool {
        self.sources(pull.partition, Offset(0)).contains(&(link, pull))
    }

    fn queue_repair(&mut self, link: LinkId, repair: Repair, bodies: Vec<Bytes>) {
        if self.repairs.unsent.len() == MAX_QUEUED {
            self.repairs.unsent.pop_front();
        }
        self.repairs.unsent.push_back((link, repair, bodies));
        self.wakes.push(Wake::Link(link));
    }

    pub(super) fn repair_frame(&mut self, link: LinkId) -> Option<Vec<Bytes>> {
        let index = self.repairs.unsent.iter().position(|(to, ..)| *to == link)?;
        let (_, repair, bodies) = self.repairs.unsent.remove(index)?;
        Some(match self.upstream_peer(link) {
            Some(_) => frame::encode(&[ToLeader::Repair(repair)], bodies),
            None => frame::encode(&[ToFollower::Repair(repair)], bodies),
        })
    }

    pub(super) fn hear_repair(
        &mut self,
        link: LinkId,
        repair: Repair,
        bodies: &mut Bytes,
    ) -> Result<(), ProtocolError> {
        match repair {
            Repair::Wanted(pull, offsets) if self.repairs.requests.len() < MAX_QUEUED => {
                self.repairs.requests.push_back(Request { link, pull, offsets });
                self.wakes.push(Wake::RepairRequests);
            }
            Repair::Wanted(..) => {}
            Repair::Offered(pull, cleaned, headers) => {
                let batches = headers.into_iter().map(|header| frame::take_batch(header, bodies));
                let batches = batches.collect::<Result<Vec<_>, _>>()?;
                if self.stands(link, pull) && self.belong(pull.partition, cleaned, &batches) {
                    self.queue_patch(pull.partition, batches);
                }
            }
        }
        Ok(())
    }

    /// Whether these could be this log's own batches. They are from one that was `cleaned` so far.
    fn belong(&self, partition: PartitionId, cleaned: Offset, batches: &[Batch]) -> bool {
        let log = &self.store.get(partition).log;
        let is_ours = |batch: &Batch| {
            batch.end_offset() <= log.end
                && cleaned.max(batch.base_offset()) >= log.cleaning.forgotten()
                && log.epochs.at(batch.base_offset()) == Some(batch.header.leader_epoch())
        };
        batches.iter().all(is_ours)
            && batches.windows(2).all(|pair| pair[0].end_offset() == pair[1].base_offset())
    }

    /// Closes the wounds that the batches cover, from their start. The rest stay open.
    fn queue_patch(&mut self, partition: PartitionId, batches: Vec<Batch>) {
        let (Some(first), Some(last)) = (batches.first(), batches.last()) else { return };
        let covered = (partition, first.base_offset())..(partition, last.end_offset());
        if self.repairs.patches.len() == MAX_QUEUED {
            return;
        }
        let closed = Vec::from_iter(self.repairs.wounds.extract_if(covered.clone(), |_, _| true));
        if closed.is_empty() {
            return;
        }
        for (_, wound) in closed.into_iter().filter(|(_, wound)| wound.end > covered.end.1) {
            let rest = Wound { attempts: 0, ask_at: Duration::ZERO, ..wound };
            self.repairs.wounds.insert(covered.end, rest);
        }
        let patch = self.store.take_patch(partition, batches);
        self.repairs.patches.push_back(patch);
        self.wakes.push(Wake::Patches);
    }

    pub(crate) fn take_patch(&mut self) -> Option<Patch> {
        self.repairs.patches.pop_front()
    }

    pub(crate) fn patch_written(&mut self, patch: Patch, now: Moment) {
        let partition = patch.partition();
        if self.store.finish_patch(patch) {
            tracing::info!(%partition, "repaired damaged records");
            self.counters.repairs += 1;
            self.outdate_pass(partition);
            // A follower may be waiting for them.
            if self.replicas.contains_key(&partition) {
                self.offer(partition);
            }
        }
        self.ask_for_repairs(now);
    }

    /// The next request that this core can meet, and its read.
    pub(crate) fn take_repair_request(&mut self) -> Option<(Granted, Read)> {
        while let Some(request) = self.repairs.requests.pop_front() {
            if !self.stands(request.link, request.pull) {
                continue;
            }
            let (partition, offsets) = (request.pull.partition, request.offsets.clone());
            let stored = self.store.get(partition);
            if stored.log.start <= offsets.start && offsets.end <= stored.log.end {
                let read = self.store.read(partition, offsets, PIECE_BYTES);
                let (generation, cleaned) = (stored.generation, stored.log.cleaning.done.cleaned);
                return Some((Granted { request, generation, cleaned }, read));
            }
        }
        None
    }

    pub(crate) fn answer_repair_request(
        &mut self,
        Granted { request: Request { link, pull, .. }, generation, cleaned }: Granted,
        batches: Result<Vec<Batch>, ReadError>,
        now: Moment,
    ) {
        match batches {
            // A truncation would have ended the pull.
            Ok(batches) if self.stands(link, pull) => {
                let (headers, bodies) = batches.into_iter().map(|b| (b.header, b.body)).unzip();
                self.queue_repair(link, Repair::Offered(pull, cleaned, headers), bodies);
            }
            Ok(_) => {}
            Err(error) => self.read_failed(pull.partition, generation, &error, now),
        }
    }
}
