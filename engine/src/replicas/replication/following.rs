//! A follower's end of a link: it pulls, appends what comes, and reports what is durable.
//!
//! A follower does not decide where to truncate. It says where its log ends and in which epoch, and the
//! leader either streams from there or says where the logs part.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytes::Bytes;
use stave_protocol::batch::Batch;
use stave_protocol::{NUMBER_MAX, Offset, PartitionId};

use super::Heartbeat;
use super::frame::{self, DurableState, Follow, ProtocolError, PullId, ToFollower, ToLeader};
use crate::log::{Change, CleanerOffsets};
use crate::replica::{Arrivals, Follower, LinkId, Peer};
use crate::replicas::{Moment, ReplicaManager, Wake};

/// The flow-control window: how much a leader may send before it gets more credit.
const WINDOW_BYTES: RangeInclusive<usize> = 256 << 10..=4 << 20;

/// A link to one leader's shard.
pub(super) struct Upstream {
    pub(super) link: LinkId,
    pub(super) heartbeat: Heartbeat,
    /// Partitions that need a new pull, or have a new durable end to report.
    unreported: BTreeSet<PartitionId>,
    /// What the leader may still send. One batch, or one read from its disk, can overdraw it.
    credit_bytes: i64,
    /// What the leader was last told about this shard's disk.
    disk_healthy: bool,
}

impl ReplicaManager {
    pub(crate) fn open_upstream(&mut self, leader: Peer, now: Moment) -> LinkId {
        let mut unreported = BTreeSet::new();
        for (&partition, replica) in &mut self.replicas {
            if let Some(follower) = replica.follower_mut().filter(|f| f.leader == leader) {
                follower.end_pull();
                unreported.insert(partition);
            }
        }
        let link = LinkId(self.next_serial());
        let upstream = Upstream {
            link,
            heartbeat: Heartbeat::new(now),
            unreported,
            credit_bytes: 0,
            disk_healthy: true,
        };
        let replaced = self.links.upstreams.insert(leader, upstream);
        if let Some(old) = replaced {
            self.interrupt_streams(leader, old.heartbeat.heard);
            self.wakes.push(Wake::Backlog(old.link));
        }
        link
    }

    /// If this shard follows the partition, schedules a progress report to the leader.
    pub(crate) fn report(&mut self, partition: PartitionId) {
        if let Some(follower) = self.replicas.get_mut(&partition).and_then(|r| r.follower_mut())
            && let Some(upstream) = self.links.upstreams.get_mut(&follower.leader)
        {
            upstream.unreported.insert(partition);
            self.wakes.push(Wake::Link(upstream.link));
        }
    }

    /// The windows of all links together fit in half the cache.
    fn window_bytes(&self) -> i64 {
        let share = self.config.cache_bytes / 2 / self.leaders.len().max(1);
        share.clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end()) as i64
    }

    /// Credit usually travels with a report. It gets a frame of its own once half the window is
    /// used.
    pub(crate) fn offer_credit(&mut self) {
        let (takes_batches, window_bytes) = (self.takes_batches(), self.window_bytes());
        for upstream in self.links.upstreams.values_mut() {
            if upstream.credit_bytes <= window_bytes / 2 && takes_batches {
                upstream.heartbeat.due = true;
                self.wakes.push(Wake::Link(upstream.link));
            }
        }
    }

    pub(super) fn frame_for_leader(&mut self, leader: Peer, now: Moment) -> Option<Vec<Bytes>> {
        let unreported = std::mem::take(&mut self.links.upstreams.get_mut(&leader)?.unreported);
        let mut messages = Vec::new();
        for partition in unreported {
            if let Some((pull, report)) = self.report_for(partition, leader) {
                messages.push(report);
                messages.extend(self.take_join_report(pull));
            }
        }
        let (disk_healthy, takes_batches) = (self.is_disk_healthy(), self.takes_batches());
        let window_bytes = self.window_bytes();
        let upstream = self.links.upstreams.get_mut(&leader)?;
        if std::mem::replace(&mut upstream.disk_healthy, disk_healthy) != disk_healthy {
            messages.insert(0, ToLeader::DiskHealthy(disk_healthy));
        }
        if messages.is_empty() && !upstream.heartbeat.due {
            return None;
        }
        if upstream.credit_bytes < window_bytes && takes_batches {
            let left = std::mem::replace(&mut upstream.credit_bytes, window_bytes);
            messages.push(ToLeader::Credit((window_bytes - left) as u32));
        }
        upstream.heartbeat.send(now);
        Some(frame::encode(&messages, Vec::new()))
    }

    fn report_for(&mut self, partition: PartitionId, leader: Peer) -> Option<(PullId, ToLeader)> {
        let fresh = self.next_serial();
        let replica = self.replicas.get_mut(&partition)?;
        let leader_epoch = replica.state.leader_epoch;
        let follower = replica.follower_mut().filter(|follower| follower.leader == leader)?;
        let pull = PullId { partition, leader_epoch, serial: *follower.pull.get_or_insert(fresh) };
        let flushes = follower.arrivals.take();
        let stored = self.store.get(partition);
        let durable = DurableState {
            // A follower that lacks a file copies new records meanwhile, but is not in sync.
            durable_end: stored.durable_end.min(self.intact_end(partition)),
            cleaned: stored.saved_cleaned,
            deleted: stored.durably_deleted,
        };
        let report = if pull.serial == fresh {
            ToLeader::Follow(Follow {
                pull,
                end: stored.log.end,
                last_epoch: stored.log.last_epoch(),
                durable,
            })
        } else if self.format >= frame::CPU_WAIT_FORMAT {
            ToLeader::Durable(pull, durable, flushes)
        } else {
            ToLeader::DurableV1(pull, durable, flushes.into_iter().map(Into::into).collect())
        };
        Some((pull, report))
    }

    /// Whether a frame is for the active pull, and not for one from before an election.
    pub(super) fn is_current(&mut self, id: PullId) -> bool {
        self.replicas.get_mut(&id.partition).is_some_and(|replica| {
            replica.state.leader_epoch == id.leader_epoch
                && replica.follower_mut().is_some_and(|follower| follower.pull == Some(id.serial))
        })
    }

    pub(super) fn handle_leader_frame(
        &mut self,
        leader: Peer,
        frame: Bytes,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        let frame_bytes = frame.len();
        let (messages, mut bodies) = frame::decode(frame)?;
        let mut received_bytes = 0;
        for message in messages {
            match message {
                ToFollower::Batches {
                    pull,
                    high_watermark,
                    log_start,
                    deleted_before,
                    target,
                    headers,
                } => {
                    if target.purged > target.cleaned {
                        return Err(ProtocolError(
                            "a compaction target that purges more than it cleans",
                        ));
                    }
                    if self.is_current(pull) {
                        self.restart_if_behind_purge(pull.partition, target.purged);
                        self.restart_if_beyond_repair(pull.partition, high_watermark);
                    }
                    let (is_current, last) = (self.is_current(pull), headers.last().copied());
                    for header in headers {
                        let mut batch = frame::take_batch(header, &mut bodies)?;
                        // A frame's batches leave the cache at much the same time, so large ones may
                        // share it.
                        if 16 * batch.size() < frame_bytes {
                            batch.detach();
                        }
                        received_bytes += batch.size();
                        if is_current && !self.is_blocked(pull) {
                            self.replicate(pull, batch, now)?;
                        }
                    }
                    if is_current {
                        self.adopt_bounds(pull.partition, high_watermark, log_start, target);
                        self.adopt_deletion(pull.partition, deleted_before);
                    }
                    if is_current && self.is_blocked(pull) {
                        // Retention has taken the batch that was in the way.
                        if log_start > self.store.get(pull.partition).log.end {
                            self.pull_again(pull.partition);
                        }
                    } else if let Some(last) = last.filter(|_| is_current) {
                        self.follower(pull.partition)
                            .arrivals
                            .arrived(last.end_offset(), now.monotonic);
                    }
                }
                ToFollower::Diverged { pull, epoch, end } if self.is_current(pull) => {
                    self.handle_divergence(pull, epoch, end)?;
                }
                ToFollower::Restart(pull, origin) if self.is_current(pull) => {
                    self.handle_restart(pull, origin)?;
                }
                ToFollower::EpochStart(pull, offset) if self.is_current(pull) => {
                    self.handle_epoch_start(pull, offset);
                }
                ToFollower::Diverged { .. }
                | ToFollower::Restart(..)
                | ToFollower::EpochStart(..) => {}
                ToFollower::Repair(repair) => {
                    let link = self.links.upstreams[&leader].link;
                    self.handle_repair(link, repair, &mut bodies, now)?;
                }
            }
        }
        let upstream = self.links.upstreams.get_mut(&leader).expect("the link is open");
        upstream.heartbeat.heard = now.monotonic;
        upstream.credit_bytes -= received_bytes as i64;
        self.offer_credit();
        Ok(())
    }

    fn is_blocked(&mut self, pull: PullId) -> bool {
        self.follower(pull.partition).blocked_pull == Some(pull.serial)
    }

    fn replicate(&mut self, pull: PullId, batch: Batch, now: Moment) -> Result<(), ProtocolError> {
        let log = &self.store.get(pull.partition).log;
        let epoch = batch.header.leader_epoch();
        if batch.base_offset() != log.end || batch.end_offset().0.cast_unsigned() > NUMBER_MAX {
            return Err(ProtocolError("a batch that does not continue the log"));
        }
        // Closing the link would stop every other partition on it, and change nothing for this one.
        let obstacle = if epoch > pull.leader_epoch || Some(epoch) < log.last_epoch() {
            Some(
                "the leader's batch has an impossible epoch, as it may after a rollback of the metadata",
            )
        } else if batch.header.is_placeholder() && log.transactions.any_open() {
            Some("no replica has an intact copy, and it may hold the marker of an open transaction")
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            let (partition, offset) = (pull.partition, log.end);
            tracing::error!(%partition, "cannot copy offset {offset} until retention or a deletion has removed it: {obstacle}");
            self.follower(partition).blocked_pull = Some(pull.serial);
            return Ok(());
        }
        if batch.header.is_placeholder() {
            let offsets = batch.base_offset()..batch.end_offset();
            self.repair(now, |repairer, cx| repairer.note_loss(cx, pull.partition, offsets));
        }
        let config = &self.replicas[&pull.partition].config;
        self.store.append(pull.partition, batch, config, now.stamp_ms());
        self.join_if_caught_up(pull);
        Ok(())
    }

    fn adopt_bounds(
        &mut self,
        partition: PartitionId,
        high_watermark: Offset,
        log_start: Offset,
        target: CleanerOffsets,
    ) {
        let follower = self.follower(partition);
        follower.leaders_watermark = high_watermark;
        (follower.admitted_pull, follower.is_interrupted) = (follower.pull, false);
        let has_moved = self.store.raise_watermark(partition, high_watermark);
        let log = &self.store.get(partition).log;
        let start = log_start.min(log.high_watermark);
        if has_moved || start > log.start {
            self.wakes.push(Wake::Partition(partition));
        }
        // A follower that is catching up ignores a target beyond its LEO. Otherwise it would clean
        // the same records again and again.
        let is_new = target != log.cleaning.target && target.cleaned <= log.end;
        if start > log.start {
            self.store.change(partition, Change::Start(start));
            if self.repairer.forget(partition, Offset(0)..start) {
                self.report(partition);
            }
        }
        if is_new {
            self.cleaner.raise_target(&mut self.store, partition, target);
        }
    }

    fn adopt_deletion(&mut self, partition: PartitionId, before: Offset) {
        let log = &self.store.get(partition).log;
        let before = before.min(log.high_watermark);
        if before > log.deleted_before {
            self.store.change(partition, Change::DeleteBefore(before));
            self.wakes.push(Wake::Partition(partition));
        }
    }

    pub(super) fn pull_again(&mut self, partition: PartitionId) {
        let follower = self.follower(partition);
        follower.end_pull();
        (follower.arrivals, follower.admitted_pull) = (Arrivals::default(), None);
        self.wakes.push(Wake::Partition(partition));
        self.report(partition);
    }

    pub(super) fn follower(&mut self, partition: PartitionId) -> &mut Follower {
        let follower = self.replicas.get_mut(&partition).and_then(|replica| replica.follower_mut());
        follower.expect("the pull is current")
    }
}
