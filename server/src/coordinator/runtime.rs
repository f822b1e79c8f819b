//! What the group and transaction coordinators share: a state machine on top of a partition.
//!
//! The shard that leads a partition of an internal topic replays it into a [`Machine`]. From
//! then on each step changes the state and appends together, so the state always matches the LEO. A
//! response waits until the HW has passed everything written up to its step. If the leader epoch
//! ends first, the state is dropped, and the next leader replays whatever survived.
//!
//! Nothing here has a socket or a timer, so the simulator runs this code unchanged.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::oneshot;
use kafka_protocol::ResponseError as Code;
use stave_engine::{Disk, Engine, Moment, PartitionError, VerificationGuard};
use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use crate::metadata::Image;

const LOAD_BYTES: usize = 256 << 10;

/// The state that is kept in one partition of an internal topic.
pub(crate) trait Machine {
    const TOPIC: &str;
    type Settings;

    fn new(settings: &Self::Settings) -> Self;
    /// Applies the next batch of the log, which may be a marker.
    fn replay(&mut self, batch: &Batch);
    /// Ends the transactions whose markers were in a lost range. For a producer id, `outcome`
    /// returns whether its transaction committed, or `None` if its marker was not lost.
    fn end_unmarked(&mut self, _outcome: impl Fn(i64) -> Option<bool>) {}
    /// Called once, when the replay is over.
    fn start(&mut self, context: &mut Context<'_>);
    /// Called when the partition takes writes again, after a time in which clients were refused.
    fn resume(&mut self, _: &mut Context<'_>) {}
    fn tick(&mut self, context: &mut Context<'_>);
}

/// What a state machine can read and write during one step.
pub(crate) struct Context<'a> {
    pub(crate) now: Moment,
    pub(crate) image: &'a Arc<Image>,
    /// The coordinator epoch.
    pub(crate) epoch: LeaderEpoch,
    /// Appends a batch to the partition, and returns its base offset.
    pub(crate) log:
        &'a mut dyn FnMut(Bytes, Option<VerificationGuard>) -> Result<Offset, PartitionError>,
}

impl Context<'_> {
    /// Appends a batch that is in no transaction, and returns its base offset.
    pub(crate) fn write(&mut self, batch: Bytes) -> Offset {
        (self.log)(batch, None).expect("a step runs within its leader epoch")
    }
}

/// The partition of an internal topic that has `key`, as Kafka chooses it.
pub(crate) fn partition_for(image: &Image, topic: &str, key: &str) -> Option<PartitionId> {
    let topic = image.topics.get(image.topic_ids.get(topic)?)?;
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    Some(PartitionId {
        topic: topic.id,
        index: hash.checked_abs().unwrap_or(0) % topic.partitions.len() as i32,
    })
}

/// One shard's state machines for one internal topic.
pub(crate) struct Coordinator<M: Machine, D> {
    engine: Rc<Engine<D>>,
    settings: M::Settings,
    image: RefCell<Arc<Image>>,
    loaded: RefCell<BTreeMap<PartitionId, LoadedPartition<M>>>,
    /// The partitions that took no writes at the last tick.
    unwritable: RefCell<BTreeSet<PartitionId>>,
}

/// A partition that this shard leads, for one leader epoch.
struct LoadedPartition<M> {
    epoch: LeaderEpoch,
    /// `None` until the replay is over.
    machine: Option<M>,
}

/// The result of a step. It must not reach a client until [`Coordinator::committed`] returns it.
#[must_use]
pub(crate) struct Tentative<T> {
    pub(crate) value: T,
    partition: PartitionId,
    epoch: LeaderEpoch,
    end: Offset,
}

impl<M: Machine, D: Disk> Coordinator<M, D> {
    pub(crate) fn new(engine: Rc<Engine<D>>, settings: M::Settings) -> Self {
        Self {
            engine,
            settings,
            image: RefCell::default(),
            loaded: RefCell::default(),
            unwritable: RefCell::default(),
        }
    }

    /// Takes an image that the engine has just applied. Returns the partitions to [`Self::load`].
    pub(crate) fn update(&self, image: &Arc<Image>) -> Vec<(PartitionId, LeaderEpoch)> {
        self.image.replace(image.clone());
        let mut loaded = self.loaded.borrow_mut();
        loaded.retain(|&partition, one| self.engine.bounds(partition, Some(one.epoch)).is_ok());
        let Some(topic) = image.topic_ids.get(M::TOPIC).map(|id| &image.topics[id]) else {
            return Vec::new();
        };
        let partitions =
            (0..topic.partitions.len() as i32).map(|index| PartitionId { topic: topic.id, index });
        let led =
            partitions.filter_map(|id| Some((id, self.engine.bounds(id, None).ok()?.leader_epoch)));
        let new = Vec::from_iter(led.filter(|(partition, _)| !loaded.contains_key(partition)));
        loaded.extend(
            new.iter()
                .map(|&(partition, epoch)| (partition, LoadedPartition { epoch, machine: None })),
        );
        new
    }

    /// Replays a partition to its end, unless its leader epoch ends first. Between reads this
    /// awaits `pause`, passing whether the last read failed. It waits for a corrupt range to be
    /// repaired, and skips a range of which no replica has an intact copy.
    pub(crate) async fn load(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        pause: impl AsyncFn(bool),
    ) {
        let (mut machine, mut next) = (M::new(&self.settings), Offset(0));
        let (mut cleaned, mut has_skipped) = (Offset(0), false);
        loop {
            let Ok(bounds) = self.engine.bounds(partition, Some(epoch)) else { return };
            // Restart if compaction may have removed a replayed record's tombstone or marker.
            let cleaner_offsets =
                self.engine.cleaner_offsets(partition).expect("a led partition has a log");
            if next == Offset(0) || cleaner_offsets.purged > cleaned {
                (machine, next, cleaned) =
                    (M::new(&self.settings), Offset(0), cleaner_offsets.cleaned);
            }
            next = next.max(bounds.log_start);
            if next >= self.end(partition) {
                break;
            }
            if next >= bounds.high_watermark {
                self.engine.changed(partition, bounds).await;
                continue;
            }
            let fetched = self.engine.fetch(partition, Some(epoch), next, LOAD_BYTES, true).await;
            for batch in fetched.iter().flat_map(|fetched| &fetched.batches) {
                machine.replay(batch);
                next = batch.end_offset();
            }
            if let Err(PartitionError::Damaged { offsets, is_lost: true }) = &fetched {
                tracing::error!(
                    "no replica has an intact copy of offsets {} to {} of {}-{}: loading the rest, \
                     so the changes in those records are lost, unless a later record repeats them",
                    offsets.start,
                    offsets.end.0 - 1,
                    M::TOPIC,
                    partition.index
                );
                let aborted = self.engine.aborted_by(partition, offsets.clone());
                machine.end_unmarked(|producer| aborted.contains(&producer).then_some(false));
                (next, has_skipped) = (offsets.end, true);
            }
            pause(fetched.is_err()).await;
        }
        if has_skipped {
            // A transaction that the log shows as neither open nor aborted was committed.
            let producers = self.engine.producers(partition).unwrap_or_default();
            let open = producers.iter().filter(|one| one.open_since.is_some());
            let open = BTreeSet::from_iter(open.map(|one| one.id));
            machine.end_unmarked(|producer| (!open.contains(&producer)).then_some(true));
        }
        self.loaded
            .borrow_mut()
            .insert(partition, LoadedPartition { epoch, machine: Some(machine) });
        _ = self.step(partition, M::start);
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    fn end(&self, partition: PartitionId) -> Offset {
        self.engine.position(partition).expect("a led partition has a log").end
    }

    /// The partitions that this shard leads, loaded or not.
    pub(crate) fn partitions(&self) -> Vec<PartitionId> {
        self.loaded.borrow().keys().copied().collect()
    }

    /// Runs every state machine's timers, except while its partition takes no writes.
    pub(crate) fn tick(&self) {
        let were_unwritable = self.unwritable.take();
        for partition in self.partitions() {
            let ticked = self.change(partition, |machine, context| {
                if were_unwritable.contains(&partition) {
                    machine.resume(context);
                }
                machine.tick(context);
            });
            self.unwritable.borrow_mut().extend(ticked.is_err().then_some(partition));
        }
    }

    /// [`Self::step`], for an event that may append a lot. It is refused if a Produce would be.
    pub(crate) fn change<T>(
        &self,
        partition: PartitionId,
        event: impl FnOnce(&mut M, &mut Context<'_>) -> T,
    ) -> Result<Tentative<T>, Code> {
        match self.engine.writable(partition) {
            Ok(()) => self.step(partition, event),
            Err(PartitionError::NotLeader) => Err(Code::NotCoordinator),
            Err(_) => Err(Code::CoordinatorNotAvailable),
        }
    }

    pub(crate) fn step<T>(
        &self,
        partition: PartitionId,
        event: impl FnOnce(&mut M, &mut Context<'_>) -> T,
    ) -> Result<Tentative<T>, Code> {
        let (mut loaded, image) = (self.loaded.borrow_mut(), self.image.borrow());
        let &mut LoadedPartition { epoch, ref mut machine } =
            loaded.get_mut(&partition).ok_or(Code::NotCoordinator)?;
        self.engine.bounds(partition, Some(epoch)).map_err(|_| Code::NotCoordinator)?;
        let machine = machine.as_mut().ok_or(Code::CoordinatorLoadInProgress)?;
        let mut log =
            |batch, guard| Ok(self.engine.append_own(partition, epoch, batch, guard)?.base_offset);
        let value = event(
            machine,
            &mut Context { now: self.engine.now(), image: &image, epoch, log: &mut log },
        );
        Ok(Tentative { value, partition, epoch, end: self.end(partition) })
    }

    /// Waits for a later step to answer the request that the step `parked` left waiting.
    pub(crate) async fn answered<T>(
        &self,
        parked: Tentative<()>,
        answer: oneshot::Receiver<T>,
    ) -> Result<Tentative<T>, Code> {
        let Tentative { partition, epoch, .. } = parked;
        let value = answer.await.map_err(|_| Code::NotCoordinator)?;
        self.engine.bounds(partition, Some(epoch)).map_err(|_| Code::NotCoordinator)?;
        Ok(Tentative { value, partition, epoch, end: self.end(partition) })
    }

    /// Waits until all that a step read or wrote is below the HW. The caller sets the timeout.
    pub(crate) async fn committed<T>(&self, tentative: Tentative<T>) -> Result<T, Code> {
        let Tentative { value, partition, epoch, end } = tentative;
        self.engine.committed(partition, epoch, end).await.map_err(|_| Code::NotCoordinator)?;
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::groups::tests::topic_record;

    #[test]
    fn a_key_has_the_partition_that_javas_hash_gives_it() {
        let mut image = Image::default();
        image.apply_record(&topic_record(Default::default(), "t", 50));
        let index = |key| partition_for(&image, "t", key).unwrap().index;
        // The hashes are 99,162,322, the least `i32`, and that of two surrogates: 1,772,899.
        assert_eq!([index("hello"), index("polygenelubricants"), index("😀")], [22, 0, 49]);
    }
}
