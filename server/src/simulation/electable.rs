//! The invariant that elections rest on: if HW reached an offset in some epoch, at most `slack`
//! electable replicas rank below that epoch and offset.
//!
//! It is checked at every acknowledgement and every change of the metadata. So a run fails as soon as a
//! loss is possible, without waiting for the faults that would cause it.

use std::collections::BTreeMap;

use stave_engine::PartitionState;
use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::{SimulatedEngine, World};
use crate::metadata::Image;

type Rank = (Option<LeaderEpoch>, Offset);

/// What leaders have committed, whether or not a client has heard of it.
#[derive(Default)]
pub(super) struct Commits {
    /// The HW that each leader was last seen with. The first is only what it had heard as a follower.
    watermarks: BTreeMap<(PartitionId, LeaderEpoch), Offset>,
    highest: BTreeMap<PartitionId, Rank>,
}

impl World {
    /// Looks at every leader's HW, even that of one which has been replaced and does not know it.
    pub(super) fn note_commits(&self) {
        let mut ledger = self.ledger.borrow_mut();
        for id in Vec::from_iter(ledger.partitions()) {
            let brokers = self.nodes.iter().filter_map(|node| node.broker.borrow().clone());
            for bounds in brokers.filter_map(|broker| broker.engine(id).bounds(id, None).ok()) {
                let (epoch, watermark) = (bounds.leader_epoch, bounds.high_watermark);
                let before = ledger.commits.watermarks.insert((id, epoch), watermark);
                if before.is_some_and(|before| before < watermark) {
                    let highest = ledger.commits.highest.entry(id).or_default();
                    *highest = (Some(epoch), watermark).max(*highest);
                }
            }
        }
    }

    /// A replica whose disk was rolled back is checked once it is in the ISR.
    pub(super) fn check_eligible_replicas(&self) {
        if !self.promises_hold() {
            return;
        }
        self.note_commits();
        let (image, ledger) = (self.quorum.latest(), self.ledger.borrow());
        for id in ledger.partitions() {
            let PartitionState { isr, eligible, slack, leader, .. } =
                &image.partition(id).unwrap().1.state;
            let eligible = eligible.iter().filter(|&&one| !self.may_be_short(one));
            let checked = Vec::from_iter(isr.iter().chain(eligible).copied());
            let (end, start) =
                (ledger.end(id), ledger.starts.get(&id).copied().unwrap_or_default());
            let on_disk = ledger.known_records(id).next_back().filter(|_| self.one_in(400));

            let mut behind = Vec::new();
            for replica in checked {
                let mut is_behind = on_disk
                    .is_some_and(|(offset, tag)| self.is_missing_on_disk(replica, id, offset, tag));
                if let Some(engine) = self.registered_engine(&image, replica, id) {
                    let at = engine.position(id);
                    let (own_start, own_end) = at.map(|at| (at.start, at.end)).unwrap_or_default();
                    assert!(
                        own_start >= start,
                        "{replica} may lead {id} from {own_start}, not {start}"
                    );
                    assert!(
                        *leader != Some(replica) || own_end >= end,
                        "{replica} leads {id} with {own_end} of {end} records"
                    );
                    is_behind |= self.ranks_below_commit(&engine, id);
                }
                behind.extend(is_behind.then_some(replica));
            }
            self.count("electable replicas found behind HW", behind.len() as u64);
            assert!(
                behind.len() <= usize::from(*slack),
                "{behind:?} may lead {id} with slack {slack}, and lack some of {end} records"
            );
        }
    }

    /// Every topic here needs two copies. A node that is down, or may lose its disk, counts as one.
    pub(super) fn check_copies(&self, id: PartitionId) {
        let has_copy = |node: &usize| {
            let broker =
                self.broker(BrokerId(*node as i32)).filter(|_| *node != self.plan.unlucky_node);
            broker.is_none_or(|broker| !self.ranks_below_commit(broker.engine(id), id))
        };
        let copies = (0..self.nodes.len()).filter(has_copy).count();
        assert!(copies >= 2 || !self.promises_hold(), "{id} was acknowledged with one copy");
    }

    fn ranks_below_commit(&self, engine: &SimulatedEngine, id: PartitionId) -> bool {
        let (ledger, rank) = (self.ledger.borrow(), engine.rank(id).unwrap_or_default());
        rank.1 < ledger.end(id)
            || ledger.commits.highest.get(&id).is_some_and(|&highest| rank < highest)
    }

    /// `None` unless the process that the metadata knows is running.
    fn registered_engine(
        &self,
        image: &Image,
        replica: BrokerId,
        id: PartitionId,
    ) -> Option<SimulatedEngine> {
        let registered = Some(image.brokers[&replica].epoch);
        let broker = self.broker(replica).filter(|broker| broker.epoch.get() == registered)?;
        Some(broker.engine(id).clone())
    }
}
