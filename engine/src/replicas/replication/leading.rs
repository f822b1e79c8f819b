//! A leader's end of a link: it admits pulls, and streams batches to them within their credit.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::Heartbeat;
use super::frame::{
    self, DurableState, Follow, PLACEHOLDER_FORMAT, ProtocolError, PullId, ToFollower, ToLeader,
};
use crate::replica::{Flush, LinkId, Peer, Progress, Pull, Replica};
use crate::replicas::round_robin::RoundRobin;
use crate::replicas::{Moment, ReplicaManager, Wake};
use crate::store::{Read, ReadError, SegmentRead};

/// A frame takes no more batches past this size.
const FRAME_BYTES: usize = 1 << 20;
const MAX_PARKED: usize = 1 << 20;

/// A link to one follower's shard.
pub(super) struct Downstream {
    peer: Peer,
    /// Whether the follower's disk can take records.
    disk_healthy: bool,
    pub(super) heartbeat: Heartbeat,
    /// What the follower has allowed this leader to send. One batch may overdraw it.
    credit_bytes: i64,
    /// Pulls that are ahead of this shard's metadata.
    parked: BTreeMap<PartitionId, Follow>,
    /// The answers to new pulls that are not sent yet.
    replies: BTreeMap<PartitionId, ToFollower>,
    /// Partitions with batches to send.
    ready: RoundRobin,
    /// Partitions whose next batches must be read from disk.
    cold: RoundRobin,
    loaded: Option<Loaded>,
    /// Partitions whose HW or start moved. That can wait for a frame that is going anyway.
    moved: BTreeSet<PartitionId>,
}

impl Downstream {
    pub(super) fn has_updates(&self) -> bool {
        !self.moved.is_empty()
    }
}

/// A disk read for a follower that is behind the cache.
pub(crate) struct Backlog {
    pub(crate) pull: PullId,
    pub(crate) generation: u64,
    pub(crate) read: SegmentRead,
}

/// How a [`Backlog`] read went.
pub(crate) struct Loaded {
    pub(crate) pull: PullId,
    pub(crate) generation: u64,
    pub(crate) batches: Result<Vec<Batch>, ReadError>,
}

#[derive(Default)]
struct Outgoing {
    messages: Vec<ToFollower>,
    bodies: Vec<Bytes>,
    bytes: usize,
}

impl ReplicaManager {
    pub(crate) fn open_downstream(&mut self, peer: Peer, now: Moment) -> LinkId {
        // Otherwise a late frame on an old link could take a pull away from the new one.
        let same_shard = |other: Peer| (other.broker, other.shard) == (peer.broker, peer.shard);
        if let Some((&old, _)) = self.links.downstreams.iter().find(|(_, old)| same_shard(old.peer))
        {
            self.close(old, now);
        }
        let downstream = Downstream {
            peer,
            heartbeat: Heartbeat::new(now),
            disk_healthy: true,
            credit_bytes: 0,
            parked: BTreeMap::new(),
            replies: BTreeMap::new(),
            ready: RoundRobin::default(),
            cold: RoundRobin::default(),
            loaded: None,
            moved: BTreeSet::new(),
        };
        let link = LinkId(self.next_serial());
        self.links.downstreams.insert(link, downstream);
        link
    }

    pub(super) fn close_downstream(&mut self, link: LinkId, now: Moment) {
        if self.links.downstreams.remove(&link).is_some() {
            self.edit_pulls(link, now, |_| None);
        }
    }

    fn edit_pulls(&mut self, link: LinkId, now: Moment, edit: impl Fn(Pull) -> Option<Pull>) {
        for leader in self.replicas.values_mut().filter_map(Replica::leader_mut) {
            for follower in &mut leader.followers {
                if let Some(pull) = follower.pull.take_if(|pull| pull.link == link) {
                    follower.pull = edit(pull);
                }
            }
        }
        self.review_all(now);
    }

    pub(super) fn handle_follower_frame(
        &mut self,
        link: LinkId,
        frame: Bytes,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        let Some(downstream) = self.links.downstreams.get_mut(&link) else { return Ok(()) };
        downstream.heartbeat.heard = now.monotonic;
        let (messages, mut bodies) = frame::decode(frame)?;
        for message in messages {
            match message {
                ToLeader::Follow(follow) => self.admit_pull(link, follow, now)?,
                ToLeader::Durable(pull, durable, flushes) => {
                    self.note_durable(link, pull, durable, &flushes, now)?
                }
                ToLeader::DurableV1(pull, durable, flushes) => {
                    let flushes = Vec::from_iter(flushes.into_iter().map(Flush::from));
                    self.note_durable(link, pull, durable, &flushes, now)?
                }
                ToLeader::Credit(bytes) => {
                    let credit = &mut self.links.downstream(link).credit_bytes;
                    let was_spent = *credit <= 0;
                    *credit = credit.saturating_add(bytes.into());
                    if was_spent {
                        self.wakes.extend([Wake::Link(link), Wake::Backlog(link)]);
                    }
                }
                ToLeader::DiskHealthy(disk_healthy) => {
                    self.links.downstream(link).disk_healthy = disk_healthy;
                    self.edit_pulls(link, now, |pull| Some(Pull { disk_healthy, ..pull }));
                }
                ToLeader::Repair(repair) => self.handle_repair(link, repair, &mut bodies, now)?,
                ToLeader::Joined(pull, log_start) => self.note_joined(link, pull, log_start, now),
            }
        }
        Ok(())
    }

    /// The active pull that a link has on a partition.
    pub(super) fn pull(
        &mut self,
        link: LinkId,
        partition: PartitionId,
    ) -> Option<(PullId, &mut Pull)> {
        let replica = self.replicas.get_mut(&partition)?;
        let leader_epoch = replica.state.leader_epoch;
        let mut pulls = replica.leader_mut()?.followers.iter_mut().filter_map(|f| f.pull.as_mut());
        let pull = pulls.find(|pull| pull.link == link)?;
        Some((PullId { partition, leader_epoch, serial: pull.serial }, pull))
    }

    /// For a link that has an active pull on the partition.
    pub(super) fn progress(&mut self, link: LinkId, partition: PartitionId) -> &mut Progress {
        let broker = self.links.downstream(link).peer.broker;
        let leader = self.replicas.get_mut(&partition).and_then(Replica::leader_mut);
        leader.and_then(|leader| leader.follower(broker)).expect("it has a pull")
    }

    /// For a link that has an active pull on the partition.
    pub(super) fn send_epoch_start(&mut self, link: LinkId, partition: PartitionId) {
        let (pull, _) = self.pull(link, partition).expect("it has a pull");
        let start = self.replicas[&partition].leader().expect("it has a pull").epoch_start;
        self.links.downstream(link).replies.insert(partition, ToFollower::EpochStart(pull, start));
        self.wakes.push(Wake::Link(link));
    }

    /// Tries again each pull that was waiting for metadata.
    pub(crate) fn admit_parked(&mut self, now: Moment) {
        for link in Vec::from_iter(self.links.downstreams.keys().copied()) {
            let mut parked = std::mem::take(&mut self.links.downstream(link).parked).into_values();
            if parked.try_for_each(|follow| self.admit_pull(link, follow, now)).is_err() {
                self.close(link, now);
            }
        }
    }

    fn admit_pull(
        &mut self,
        link: LinkId,
        follow: Follow,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        let (&mut Downstream { peer, disk_healthy, .. }, partition) =
            (self.links.downstream(link), follow.pull.partition);
        let requires_joining = self.requires_joining();
        let replica = self.replicas.get_mut(&partition);
        let epochs = [
            Some(follow.pull.leader_epoch).cmp(&replica.as_ref().map(|r| r.state.leader_epoch)),
            Some(peer.epoch).cmp(&self.members.get(&peer.broker).map(|member| member.epoch)),
        ];
        // The follower's metadata is stale. It sends a new pull when it has caught up.
        if epochs.contains(&Ordering::Less) {
            return Ok(());
        }
        let follower = replica.and_then(|replica| replica.leader_mut()?.follower(peer.broker));
        let Some(follower) = follower.filter(|_| epochs == [Ordering::Equal; 2]) else {
            let parked = &mut self.links.downstream(link).parked;
            parked.insert(partition, follow);
            return (parked.len() <= MAX_PARKED)
                .then_some(())
                .ok_or(ProtocolError("too many pulls"));
        };

        let log = &self.store.get(partition).log;
        let Follow { pull, end, last_epoch, durable } = follow;
        let reply = match last_epoch {
            _ if end < log.start => ToFollower::Restart(pull, log.origin()),
            None if end > log.start => ToFollower::Restart(pull, log.origin()),
            Some(asked) if log.end_of_epoch(asked).is_none_or(|(e, o)| e < asked || o < end) => {
                // A follower can be beyond this leader's epoch only if the metadata was rolled back.
                // The current epoch has then been given out twice, so the logs can share none of it.
                let earlier = LeaderEpoch(pull.leader_epoch.0 - 1);
                let shared = log.end_of_epoch(asked).or_else(|| log.end_of_epoch(earlier));
                let (epoch, end) = shared.ok_or(ProtocolError("a future epoch"))?;
                ToFollower::Diverged { pull, epoch, end }
            }
            _ => {
                let (serial, broker_epoch, backlog_end) = (pull.serial, peer.epoch, log.end);
                follower.pull =
                    Some(Pull { link, serial, broker_epoch, disk_healthy, next: end, backlog_end });
                follower.durable_end = Some(durable.durable_end.min(end));
                (follower.cleaned, follower.deleted) = (durable.cleaned, durable.deleted);
                follower.has_joined = !requires_joining;
                if requires_joining {
                    self.send_epoch_start(link, partition);
                }
                self.wakes.push(Wake::Partition(partition));
                self.links.downstream(link).moved.insert(partition);
                self.offer(partition);
                self.review(partition, now);
                return Ok(());
            }
        };
        (follower.pull, follower.cleaned) = (None, Offset(0));
        self.links.downstream(link).replies.insert(partition, reply);
        self.wakes.push(Wake::Link(link));
        Ok(())
    }

    fn note_durable(
        &mut self,
        link: LinkId,
        id: PullId,
        durable: DurableState,
        flushes: &[Flush],
        now: Moment,
    ) -> Result<(), ProtocolError> {
        let (downstream, end) = (self.links.downstream(link), durable.durable_end);
        if let Some(parked) = downstream.parked.get_mut(&id.partition).filter(|f| f.pull == id) {
            parked.durable = durable;
        }
        let broker = downstream.peer.broker;
        match self.pull(link, id.partition) {
            Some((current, pull)) if current == id && end > pull.next => {
                return Err(ProtocolError("an end beyond what it was given"));
            }
            Some((current, _)) if current == id => {}
            _ => return Ok(()),
        }
        let leader = self.replicas.get_mut(&id.partition).and_then(Replica::leader_mut);
        let leader = leader.expect("it has the pull");
        let follower = leader.follower(broker).expect("it pulls");
        follower.cleaned = durable.cleaned;
        if std::mem::replace(&mut follower.deleted, durable.deleted) != durable.deleted {
            self.wakes.push(Wake::Partition(id.partition));
        }
        let before = follower.durable_end.replace(end);
        leader.traces.reported(broker, before.unwrap_or_default()..end, flushes, now.monotonic);
        self.review(id.partition, now);
        Ok(())
    }

    /// Schedules the batches that the followers of a partition have not been sent.
    pub(crate) fn offer(&mut self, partition: PartitionId) {
        let end = self.store.get(partition).log.end;
        for pull in pulls(&self.replicas[&partition]).filter(|pull| pull.next < end) {
            self.links.downstream(pull.link).ready.push(partition);
            self.wakes.push(Wake::Link(pull.link));
        }
    }

    /// Sends the followers the HW, log start and compaction target with the next frame.
    pub(crate) fn announce(&mut self, partition: PartitionId) {
        for pull in pulls(&self.replicas[&partition]) {
            let downstream = self.links.downstream(pull.link);
            downstream.moved.insert(partition);
        }
    }

    /// [`Self::announce`] without delay, for a change that a client is waiting on.
    pub(crate) fn announce_now(&mut self, partition: PartitionId) {
        for pull in pulls(&self.replicas[&partition]) {
            let downstream = self.links.downstream(pull.link);
            downstream.moved.insert(partition);
            downstream.heartbeat.due = true;
            self.wakes.push(Wake::Link(pull.link));
        }
    }

    pub(super) fn frame_for_follower(&mut self, link: LinkId, now: Moment) -> Option<Vec<Bytes>> {
        let downstream = self.links.downstreams.get_mut(&link)?;
        let mut frame = Outgoing::default();
        frame.messages.extend(std::mem::take(&mut downstream.replies).into_values());
        if let Some(loaded) = downstream.loaded.take() {
            self.send_loaded(link, loaded, &mut frame, now);
            self.wakes.push(Wake::Backlog(link));
        }
        while frame.bytes < FRAME_BYTES
            && self.links.downstream(link).credit_bytes > 0
            && let Some(partition) = self.links.downstream(link).ready.pop()
        {
            match self.read_for(link, partition, &mut frame) {
                Some(Read::Cached(batches)) => self.send(link, partition, batches, &mut frame),
                Some(Read::OnDisk(_)) => {
                    self.links.downstream(link).cold.push(partition);
                    self.wakes.push(Wake::Backlog(link));
                }
                None => {}
            }
        }
        if frame.messages.is_empty() && !self.links.downstream(link).heartbeat.due {
            return None;
        }
        while let Some(partition) = self.links.downstream(link).moved.pop_first() {
            self.send(link, partition, Vec::new(), &mut frame);
        }
        self.links.downstream(link).heartbeat.send(now);
        Some(frame::encode(&frame.messages, frame.bodies))
    }

    /// What a pull needs next. If retention has taken that, the pull ends.
    fn read_for(
        &mut self,
        link: LinkId,
        partition: PartitionId,
        frame: &mut Outgoing,
    ) -> Option<Read> {
        let (id, &mut Pull { next, .. }) = self.pull(link, partition)?;
        let &mut Downstream { peer: Peer { broker, .. }, credit_bytes, .. } =
            self.links.downstream(link);
        let log = &self.store.get(partition).log;
        if next >= log.start {
            let (offsets, allowance) = (next..log.end, self.allowance((partition, broker))?);
            let max_bytes = FRAME_BYTES.min(credit_bytes as usize).min(allowance);
            return Some(self.store.read(partition, offsets, max_bytes));
        }
        frame.messages.push(ToFollower::Restart(id, log.origin()));
        self.replicas.get_mut(&partition)?.leader_mut()?.follower(broker)?.pull = None;
        None
    }

    fn send(
        &mut self,
        link: LinkId,
        partition: PartitionId,
        batches: Vec<Batch>,
        frame: &mut Outgoing,
    ) {
        let Some((id, pull)) = self.pull(link, partition) else { return };
        let next = batches.last().map_or(pull.next, Batch::end_offset);
        pull.next = next;
        let log = &self.store.get(partition).log;
        let downstream = self.links.downstream(link);
        if !batches.is_empty() && next < log.end {
            downstream.ready.push(partition);
        }
        downstream.moved.remove(&partition);

        let bytes: usize = batches.iter().map(Batch::size).sum();
        downstream.credit_bytes -= bytes as i64;
        let follower = downstream.peer.broker;
        frame.bytes += bytes;
        frame.messages.push(ToFollower::Batches {
            pull: id,
            high_watermark: log.high_watermark,
            log_start: log.start,
            deleted_before: log.deleted_before,
            target: log.cleaning.target,
            headers: batches.iter().map(|batch| batch.header).collect(),
        });
        frame.bodies.extend(batches.into_iter().map(|batch| batch.body));
        self.charge((partition, follower), bytes);
    }

    /// The next disk read that a link needs. It runs beside the link's other traffic.
    pub(crate) fn take_backlog(&mut self, link: LinkId) -> Option<Backlog> {
        loop {
            let can_send = |link: &&mut Downstream| link.credit_bytes > 0 && link.loaded.is_none();
            let partition = self.links.downstreams.get_mut(&link).filter(can_send)?.cold.pop()?;
            let Some((pull, &mut Pull { next, .. })) = self.pull(link, partition) else { continue };
            let follower = self.links.downstream(link).peer.broker;
            let Some(allowance) = self.allowance((partition, follower)) else { continue };
            let (log, max_bytes) = (&self.store.get(partition).log, FRAME_BYTES.min(allowance));
            if next >= log.start
                && let Read::OnDisk(read) = self.store.read(partition, next..log.end, max_bytes)
            {
                return Some(Backlog {
                    pull,
                    generation: self.store.get(partition).generation,
                    read,
                });
            }
            self.offer(partition);
        }
    }

    pub(crate) fn backlog_loaded(&mut self, link: LinkId, loaded: Loaded) {
        if let Some(downstream) = self.links.downstreams.get_mut(&link) {
            downstream.loaded = Some(loaded);
            self.wakes.push(Wake::Link(link));
        }
    }

    fn send_loaded(&mut self, link: LinkId, loaded: Loaded, frame: &mut Outgoing, now: Moment) {
        let partition = loaded.pull.partition;
        let Some((id, &mut Pull { next, .. })) = self.pull(link, partition) else { return };
        let log = self.store.unchanged(partition, loaded.generation);
        match loaded.batches {
            _ if id != loaded.pull || log.is_none_or(|log| next < log.start) => {
                self.offer(partition)
            }
            Ok(batches) => self.send(link, partition, batches, frame),
            Err(error) => {
                self.read_failed(partition, loaded.generation, &error, now);
                if let ReadError::Damaged { offsets, .. } = error
                    && let Some(batch) = self.placeholder_for_follower(partition, next..offsets.end)
                {
                    self.send(link, partition, vec![batch], frame);
                }
            }
        }
    }

    /// What a leader sends a follower in place of a corrupt range, if that is lost. Above HW it
    /// sends nothing, because HW would then pass the range and acknowledge its records.
    fn placeholder_for_follower(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Option<Batch> {
        let log = &self.store.get(partition).log;
        let committed = offsets.start..offsets.end.min(log.high_watermark);
        let lost = self.repairer.ranges.lost_prefix(partition, &committed);
        log.placeholder(lost.filter(|_| self.format >= PLACEHOLDER_FORMAT)?)
    }
}

fn pulls(replica: &Replica) -> impl Iterator<Item = &Pull> {
    let followers = replica.leader().into_iter().flat_map(|leader| &leader.followers);
    followers.filter_map(|follower| follower.pull.as_ref())
}
