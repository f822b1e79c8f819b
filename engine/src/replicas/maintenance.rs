//! Joins the cleaner, the repairer and the scrubber to the rest of the shard.
//!
//! Each is lent the store and a view of what else it needs. What it reports is passed on here: to
//! the links, to the leader's review of HW and the ISR, and to the other two.

use std::ops::Range;

use bytes::Bytes;
use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::cleaner::{self, Cleaner, CleanerIo, FailedRead, Outcome};
use super::repair::{self, AcceptedRequest, Event, Repairer};
use super::replication::frame::{ProtocolError, Repair};
use super::scrub::Scrub;
use super::{ReplicaManager, Wake};
use crate::replica::LinkId;
use crate::store::{Piece, Read, ReadError};
use crate::{DiskError, Moment};

type ReadResult = Result<Vec<Batch>, ReadError>;

impl ReplicaManager {
    fn clean<T>(
        &mut self,
        now: Moment,
        call: impl FnOnce(&mut Cleaner, &mut cleaner::Context<'_>) -> T,
    ) -> T {
        let Self { cleaner, store, replicas, repairer, config, .. } = self;
        call(
            cleaner,
            &mut cleaner::Context { store, replicas, corrupt: &repairer.ranges, config, now },
        )
    }

    /// The end of a pass makes the cache larger, which may let producers and leaders go on.
    fn handle_cleaner_outcome(&mut self, outcome: Outcome) {
        if let Outcome::Finished | Outcome::Abandoned = outcome {
            self.counters.cleanings += u64::from(matches!(outcome, Outcome::Finished));
            self.offer_credit();
            self.wakes.extend([Wake::Room, Wake::Removals]);
        }
    }

    pub(super) fn tick_cleaner(&mut self, now: Moment) {
        for partition in self.cleaner.take_saved(&self.store) {
            self.report(partition);
        }
        for partition in self.clean(now, Cleaner::survey) {
            self.announce(partition);
        }
        self.wakes.extend(self.cleaner.has_work().then_some(Wake::Cleaner));
    }

    /// The cleaner's next disk work. The work before it must be over.
    pub(crate) fn take_cleaner_io(&mut self, disk_full: bool, now: Moment) -> Option<CleanerIo> {
        if disk_full {
            self.pause_cleaner(now);
            return None;
        }
        while self.takes_batches() {
            match self.clean(now, Cleaner::poll) {
                Outcome::Wait(io) => return io,
                outcome => self.handle_cleaner_outcome(outcome),
            }
        }
        None
    }

    pub(crate) fn finish_cleaner_read(&mut self, batches: ReadResult, now: Moment) {
        let outcome = self.clean(now, |cleaner, cx| cleaner.handle_read(cx, batches));
        let outcome = outcome.unwrap_or_else(|FailedRead { partition, generation, error }| {
            self.read_failed(partition, generation, &error, now);
            self.clean(now, Cleaner::abandon)
        });
        self.handle_cleaner_outcome(outcome);
    }

    pub(crate) fn finish_spill_read(&mut self, chunk: Result<Vec<u8>, DiskError>, now: Moment) {
        let outcome = self.clean(now, |cleaner, cx| cleaner.handle_spill_read(cx, chunk));
        self.handle_cleaner_outcome(outcome);
    }

    pub(crate) fn finish_cleaner_write(&mut self, now: Moment) {
        let outcome = self.clean(now, Cleaner::handle_write);
        self.handle_cleaner_outcome(outcome);
    }

    pub(crate) fn pause_cleaner(&mut self, now: Moment) {
        let outcome = self.clean(now, Cleaner::pause);
        self.handle_cleaner_outcome(outcome);
    }

    /// Calls the repairer, and handles its events.
    pub(super) fn repair<T>(
        &mut self,
        now: Moment,
        call: impl FnOnce(&mut Repairer, &mut repair::Context<'_>) -> T,
    ) -> T {
        let (disk_healthy, format, events) = (self.is_disk_healthy(), self.format, Vec::new());
        let Self { repairer, store, replicas, links, config, .. } = self;
        let mut cx =
            repair::Context { store, replicas, links, config, format, disk_healthy, now, events };
        let result = call(repairer, &mut cx);
        for event in cx.events {
            match event {
                Event::Wake(wake) => self.wakes.push(wake),
                Event::CorruptionFound(partition) => {
                    self.counters.damage_found += 1;
                    self.review(partition, now);
                }
                Event::Patched(partition) => self.cleaner.handle_patch(partition),
                Event::Repaired(partition) | Event::Lost(partition) => {
                    self.counters.repairs += u64::from(matches!(event, Event::Repaired(_)));
                    // A follower may be waiting for the range, or this replica to join the ISR.
                    if self.replicas.contains_key(&partition) {
                        self.offer(partition);
                        self.report(partition);
                    }
                }
            }
        }
        result
    }

    /// Takes note of a failed read that began in `generation` of the log.
    pub(super) fn read_failed(
        &mut self,
        partition: PartitionId,
        generation: u64,
        error: &ReadError,
        now: Moment,
    ) {
        self.repair(now, |repairer, cx| {
            repairer.handle_read_error(cx, partition, generation, error)
        });
    }

    pub(super) fn handle_repair(
        &mut self,
        link: LinkId,
        message: Repair,
        bodies: &mut Bytes,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        self.repair(now, |repairer, cx| repairer.handle_message(cx, link, message, bodies))
    }

    pub(crate) fn take_repair_request(&mut self, now: Moment) -> Option<(AcceptedRequest, Read)> {
        self.repair(now, Repairer::take_request)
    }

    pub(crate) fn answer_repair(&mut self, to: AcceptedRequest, batches: ReadResult, now: Moment) {
        self.repair(now, |repairer, cx| repairer.answer_request(cx, to, batches));
    }

    pub(crate) fn take_patch_piece(&mut self) -> Option<(PartitionId, Piece)> {
        self.repairer.take_piece()
    }

    pub(crate) fn patch_piece_written(&mut self, partition: PartitionId, now: Moment) {
        self.repair(now, |repairer, cx| repairer.handle_write(cx, partition));
    }

    pub(crate) fn lost_ranges(&self) -> Vec<(PartitionId, Range<Offset>)> {
        self.repairer.lost_ranges(&self.store)
    }

    pub(crate) fn intact_end(&self, partition: PartitionId) -> Offset {
        self.repairer.ranges.intact_end(partition, &self.store.get(partition).log)
    }

    pub(super) fn tick_scrubber(&mut self, now: Moment) {
        let may_read = self.scrubber.tick(&self.store, self.config.scrub_interval, now.monotonic);
        self.wakes.extend(may_read.then_some(Wake::Scrub));
    }

    pub(crate) fn take_scrub(&mut self) -> Option<Scrub> {
        self.scrubber.take_read(&self.store)
    }

    pub(crate) fn finish_scrub(&mut self, scrub: &Scrub, batches: ReadResult, now: Moment) {
        match self.scrubber.handle_read(scrub.partition, batches) {
            // A read error can be transient, and an operator can restore a file.
            Ok(Some(intact)) => self.repairer.forget_loss(scrub.partition, intact),
            Ok(None) => {}
            Err(error) => self.read_failed(scrub.partition, scrub.generation, &error, now),
        }
    }
}
