//! How replicas join a leader epoch. See [`Log::joined`](crate::log::Log::joined) for why they must.
//!
//! The leader joins when it is elected, and tells each follower where the epoch starts. A follower
//! joins once its log has reached that offset, and says so once the mark is on its disk.

use stave_protocol::{Offset, PartitionId};

use super::frame::{PullId, ToLeader};
use crate::log::Change;
use crate::replica::{Joining, LinkId};
use crate::replicas::{Moment, ReplicaManager};

/// Format 1 has no such mark, so there every replica counts as joined.
const JOINING_FORMAT: u16 = 2;

impl ReplicaManager {
    pub(crate) fn requires_joining(&self) -> bool {
        self.format >= JOINING_FORMAT
    }

    /// Has a leader join its own epoch, and ask any followers that it already has to do the same.
    pub(crate) fn open_epoch(&mut self, partition: PartitionId) {
        let requires_joining = self.requires_joining();
        let replica = self.replicas.get_mut(&partition).expect("it is assigned");
        let epoch = replica.state.leader_epoch;
        let Some(leader) = replica.leader_mut().filter(|_| requires_joining) else { return };
        leader.followers.iter_mut().for_each(|follower| follower.has_joined = false);
        let pulls = leader.followers.iter().filter_map(|follower| follower.pull.as_ref());
        for link in Vec::from_iter(pulls.map(|pull| pull.link)) {
            self.send_epoch_start(link, partition);
        }
        self.store.change(partition, Change::Join(epoch));
    }

    pub(super) fn handle_epoch_start(&mut self, pull: PullId, offset: Offset) {
        self.follower(pull.partition).joining = Joining::At(offset);
        self.join_if_caught_up(pull);
        // The log may have joined under an earlier pull, so that no commit follows.
        self.report(pull.partition);
    }

    /// The mark follows the batches in the journal, so no disk has it without them.
    pub(super) fn join_if_caught_up(&mut self, pull: PullId) {
        let Joining::At(epoch_start) = self.follower(pull.partition).joining else { return };
        let log = &self.store.get(pull.partition).log;
        if log.end >= epoch_start && log.joined != Some(pull.leader_epoch) {
            self.store.change(pull.partition, Change::Join(pull.leader_epoch));
        }
    }

    /// The news that the follower has joined, once for each pull.
    pub(super) fn take_join_report(&mut self, pull: PullId) -> Option<ToLeader> {
        let stored = self.store.get(pull.partition);
        let is_durable = stored.durably_joined == Some(pull.leader_epoch);
        let log_start = stored.log.first_visible();
        let joining = &mut self.follower(pull.partition).joining;
        (is_durable && matches!(joining, Joining::At(_))).then(|| {
            *joining = Joining::Idle;
            ToLeader::Joined(pull, log_start)
        })
    }

    pub(super) fn note_joined(&mut self, link: LinkId, id: PullId, log_start: Offset, now: Moment) {
        if self.pull(link, id.partition).is_some_and(|(current, _)| current == id) {
            let follower = self.progress(link, id.partition);
            (follower.has_joined, follower.start_when_joined) = (true, log_start);
            self.review(id.partition, now);
        }
    }
}
