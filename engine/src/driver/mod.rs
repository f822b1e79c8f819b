//! Joins a shard's state machine to a disk and a clock, as futures that any executor can run.
//!
//! No decision is made here. Each function is a loop of asking the [`ReplicaManager`] and waiting.

mod link;
mod maintenance;
mod reads;
mod status;
mod stopwatch;
#[cfg(test)]
mod tests;
mod transactions;
mod waiters;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use stave_protocol::batch::BatchError;
use stave_protocol::stages::Timeline;
use stave_protocol::{Offset, PartitionId};
use tokio::sync::Semaphore;

pub use self::link::{Inbound, Outbound};
pub use self::status::ReplicaStatus;
use self::stopwatch::Stopwatch;
use self::waiters::Waiters;
pub use self::watch::Watch;
use crate::replica::CommitTimes;
use crate::replicas::{ReplicaManager, Wake};
use crate::store::{Checkpoint, Commit};
use crate::{
    Acks, Appended, Bounds, Disk, DiskError, EngineConfig, IsrOutcome, IsrProposal, MetadataUpdate,
    Moment, PartitionError, Peer, Recovered, VerificationGuard,
};

/// One shard's partitions. It never leaves its thread, so nothing in it is locked.
///
/// It needs [`Self::run`] and regular calls to [`Self::tick`]. Every wait can be cancelled.
pub struct Engine<D> {
    manager: RefCell<ReplicaManager>,
    disk: D,
    clock: Box<dyn Fn() -> Moment>,
    waiters: Waiters,
    /// On its way from the commit loop to the checkpoint loop.
    checkpoint: Cell<Option<Checkpoint>>,
    /// Limits consumers to two disk reads at once, which leaves the device's queue to commits.
    readers: Semaphore,
    /// Each producer that waits for its acknowledgement holds a clone.
    producers: Rc<()>,
    /// How many commits had begun when [`Self::until_commit_begins`] last returned.
    commits_seen: Cell<u64>,
    /// How many commits have ended, and their time without waits for a CPU.
    flushes: Cell<(u64, Duration)>,
    last_commit_end: Cell<Duration>,
}

impl<D: Disk> Engine<D> {
    /// An engine that has its logs, and no roles until the first [`Self::update`].
    pub fn new(
        settings: EngineConfig,
        recovered: Recovered,
        disk: D,
        clock: impl Fn() -> Moment + 'static,
    ) -> Self {
        Self {
            manager: RefCell::new(ReplicaManager::new(settings, recovered)),
            disk,
            clock: Box::new(clock),
            waiters: Waiters::default(),
            checkpoint: Cell::new(None),
            readers: Semaphore::new(2),
            producers: Rc::default(),
            commits_seen: Cell::new(0),
            flushes: Cell::default(),
            last_commit_end: Cell::default(),
        }
    }

    /// Gives the state machine an event, and wakes the tasks that it concerns.
    fn step<T>(&self, event: impl FnOnce(&mut ReplicaManager, Moment) -> T) -> T {
        let manager = &mut *self.manager.borrow_mut();
        let result = event(manager, (self.clock)());
        manager.wakes.drain(..).for_each(|wake| self.waiters.wake(wake));
        if manager.store.wants_commit() {
            self.waiters.wake(Wake::Commit);
            if manager.store.commits.running() > 0 {
                self.waiters.wake(Wake::Overlap);
            }
        }
        result
    }

    /// Calls `ask` now, and again after each `wake`, until it gives an answer.
    async fn until<T>(&self, wake: Wake, mut ask: impl FnMut() -> Option<T>) -> T {
        let mut _ticket = None;
        poll_fn(|context| {
            _ticket = None;
            ask().map(Poll::Ready).unwrap_or_else(|| {
                _ticket = Some(self.waiters.register(wake, context.waker()));
                Poll::Pending
            })
        })
        .await
    }

    /// Runs the shard's disk work until a write fails. What that write held is then in doubt, and
    /// nothing more is acknowledged: the engine must be dropped and its directory recovered.
    pub async fn run(&self) -> DiskError {
        let loops = [
            self.commit_for_ever().boxed_local(),
            self.overlap_for_ever().boxed_local(),
            self.checkpoint_for_ever().boxed_local(),
            self.remove_for_ever().boxed_local(),
            self.scrub_for_ever().boxed_local(),
            self.answer_repairs_for_ever().boxed_local(),
            self.patch_for_ever().boxed_local(),
            self.rescue_for_ever().boxed_local(),
            self.list_orphans_for_ever().boxed_local(),
            self.clean_for_ever().boxed_local(),
        ];
        // Unlike a join, this polls only the loop that was woken.
        let Err(error) = FuturesUnordered::from_iter(loops).select_next_some().await;
        error
    }

    /// Writes at once when idle. The next group forms while this one is in flight.
    async fn commit_for_ever(&self) -> Result<Infallible, DiskError> {
        let mut stopwatch = Stopwatch::default();
        loop {
            let take = || self.manager.borrow_mut().store.take_commit();
            self.commit(self.until(Wake::Commit, take).await, &mut stopwatch).await?;
            self.disk.pause_after_commit().await;
        }
    }

    /// Runs the commits that begin while the other loop is busy with one.
    async fn overlap_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || {
                let store = &mut self.manager.borrow_mut().store;
                if store.commits.running() > 0 { store.take_commit() } else { None }
            };
            self.commit(self.until(Wake::Overlap, take).await, &mut Stopwatch::default()).await?;
        }
    }

    async fn commit(&self, mut commit: Commit, stopwatch: &mut Stopwatch) -> Result<(), DiskError> {
        self.waiters.wake(Wake::CommitBegan);
        let is_turn = || self.manager.borrow().store.commits.is_turn_of(&commit).then_some(());
        let turn = self.until(Wake::CommitEnded, is_turn);
        let CommitTimes { span, cpu_wait } =
            self.timed(stopwatch, commit.run(&self.disk, turn)).await?;
        // Until the commit before it has ended, a commit counts as waiting and not as flushing.
        let span = span.start.max(self.last_commit_end.replace(span.end))..span.end;
        let cpu_wait = cpu_wait.min(span.end - span.start);
        let (time, times) = (span.end - span.start - cpu_wait, CommitTimes { span, cpu_wait });
        self.flushes.update(|(count, sum)| (count + 1, sum + time));
        self.step(|manager, now| {
            let advanced = manager.store.finish_commit(&commit);
            manager.made_durable(advanced, &times, now);
        });
        self.waiters.wake(Wake::CommitEnded);
        if commit.checkpoint.is_some() {
            self.checkpoint.set(commit.checkpoint.take());
            self.waiters.wake(Wake::Checkpoint);
        }
        Ok(())
    }

    async fn checkpoint_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let checkpoint = self.until(Wake::Checkpoint, || self.checkpoint.take()).await;
            let times = self.timed(&mut Stopwatch::default(), checkpoint.run(&self.disk)).await?;
            self.step(|manager, now| {
                let advanced = manager.store.finish_checkpoint(&checkpoint);
                manager.made_durable(advanced, &times, now);
            });
            self.waiters.wake(Wake::Removals);
            self.waiters.wake(Wake::Cleaner);
        }
    }

    async fn timed(
        &self,
        stopwatch: &mut Stopwatch,
        write: impl Future<Output = Result<(), DiskError>>,
    ) -> Result<CommitTimes, DiskError> {
        stopwatch.start(|| self.disk.cpu_wait());
        let began = (self.clock)().monotonic;
        write.await?;
        let span = began..(self.clock)().monotonic;
        let cpu_wait = stopwatch.stop(span.end - span.start, || self.disk.cpu_wait());
        Ok(CommitTimes { span, cpu_wait })
    }

    async fn remove_for_ever(&self) -> Result<Infallible, DiskError> {
        loop {
            let take = || self.manager.borrow_mut().store.take_removable();
            self.disk.remove(&self.until(Wake::Removals, take).await).await?;
        }
    }

    /// Waits for the start of the next commit, unless one has begun since the last call. Only one
    /// task may use this.
    pub async fn until_commit_begins(&self) {
        let begun = || self.manager.borrow().store.commits.begun;
        let is_new = || (self.commits_seen.replace(begun()) != begun()).then_some(());
        self.until(Wake::CommitBegan, is_new).await;
    }

    /// Whether a commit is running, or a producer is waiting for its acknowledgement.
    pub fn is_answer_due(&self) -> bool {
        self.manager.borrow().store.commits.running() > 0 || Rc::strong_count(&self.producers) > 1
    }

    /// Runs the timers. A few calls a second are enough.
    pub fn tick(&self) {
        self.step(|manager, now| manager.tick(self.disk.is_full(), now));
    }

    /// Replaces `producer.id.expiration.ms` and `log.cleaner.backoff.ms`.
    pub fn set_intervals(&self, producer_id_expiration: Duration, cleaner_backoff: Duration) {
        self.step(|manager, now| {
            manager.set_intervals(producer_id_expiration, cleaner_backoff, now)
        });
    }

    /// Applies a metadata update.
    pub fn update(&self, update: MetadataUpdate) {
        self.step(|manager, now| manager.update(update, now));
    }

    /// Takes whether the broker is in touch with the controller. While it is not, followers serve
    /// no consumers.
    pub fn set_metadata_current(&self, is_current: bool) {
        self.step(|manager, _| manager.set_metadata_current(is_current));
    }

    /// Waits for ISR changes to ask for. Each must be sent until the controller answers.
    pub async fn proposals(&self) -> Vec<IsrProposal> {
        let take = || {
            let proposals = std::mem::take(&mut self.manager.borrow_mut().proposals);
            (!proposals.is_empty()).then(|| proposals.into_values().collect())
        };
        self.until(Wake::Proposals, take).await
    }

    /// Takes the controller's answer to a proposal.
    pub fn handle_isr_outcome(&self, proposal: &IsrProposal, outcome: IsrOutcome) {
        self.step(|manager, now| manager.handle_isr_outcome(proposal, outcome, now));
    }

    /// Waits until the shards that this one must follow are other than `known`.
    pub async fn leaders(&self, known: &BTreeSet<Peer>) -> BTreeSet<Peer> {
        let changed = || {
            let leaders = &self.manager.borrow().leaders;
            leaders.keys().ne(known).then(|| leaders.keys().copied().collect())
        };
        self.until(Wake::Leaders, changed).await
    }

    /// Back-pressure: waits while the shard holds all the unwritten data that it may.
    pub async fn wait_for_room(&self) {
        self.until(Wake::Room, || (!self.manager.borrow().is_congested()).then_some(())).await;
    }

    /// Checks a produced batch, and appends it unless it is a retry.
    pub fn append(
        &self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
    ) -> Result<Appended, PartitionError> {
        self.append_traced(partition, records, acks, None)
    }

    /// Takes the place of [`Self::append`] for a batch that could not be recompressed, and gives
    /// the producer's answer.
    pub fn refuse(
        &self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
        reason: BatchError,
    ) -> PartitionError {
        self.step(|manager, now| manager.refuse(partition, records, acks, reason, now))
    }

    fn append_traced(
        &self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
        guard: Option<VerificationGuard>,
    ) -> Result<Appended, PartitionError> {
        let appended =
            self.step(|manager, now| manager.append(partition, records, acks, guard, now))?;
        // The clock is read again, so that checking the batch is no part of the next stage.
        self.manager.borrow_mut().trace(&appended, (self.clock)());
        Ok(appended)
    }

    /// Waits until a batch is as safe as its producer asked, or this shard cannot make it so.
    pub async fn acknowledged(&self, appended: &Appended) -> Result<(), PartitionError> {
        let answer = || self.manager.borrow().acknowledgement(appended);
        let _waiting = self.producers.clone();
        self.until(Wake::Partition(appended.partition), answer).await
    }

    /// Deletes the records before an offset, or else all below HW. Returns the log's new start once
    /// no election or power cut can undo that. Giving up the wait does not undo it either.
    pub async fn delete_records(
        &self,
        partition: PartitionId,
        before: Option<Offset>,
    ) -> Result<Offset, PartitionError> {
        let deletion = self.step(|manager, _| manager.delete_records(partition, before))?;
        let outcome = || self.manager.borrow().deletion_outcome(deletion);
        self.until(Wake::Partition(partition), outcome).await
    }

    /// Where the time of an acknowledged batch went. It is given once, and not for a retry.
    pub fn timeline(&self, appended: &Appended) -> Option<Timeline> {
        self.manager.borrow_mut().take_timeline(appended, (self.clock)())
    }

    /// Waits until there is more to read than was `seen`, or leadership changes.
    pub async fn changed(&self, partition: PartitionId, seen: Bounds) {
        let changed = || match self.bounds(partition, Some(seen.leader_epoch)) {
            Ok(bounds) if bounds.high_watermark == seen.high_watermark => None,
            _ => Some(()),
        };
        self.until(Wake::Partition(partition), changed).await;
    }
}
