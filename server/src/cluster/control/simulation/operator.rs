//! What an operator does: changes the voters, edits their list, and recovers from a disaster.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use stave_protocol::{BrokerId, Problem, TopicId};
use tokio::time::sleep;

use super::world::{World, ms};
use crate::cluster::control::leading::settings;
use crate::cluster::raft;
use crate::cluster::raft::RecoveryAction::{Rebuild, Rejoin};
use crate::cluster::raft::{
    Host, QuorumStatus, RecoveryAction, RecoveryPlan, VoterChange, read_metadata,
};

impl World {
    /// Asks any node.
    pub(super) async fn status(&self) -> Option<QuorumStatus> {
        let control = self.control(self.pick(self.nodes())?)?;
        control.quorum_status(self.limit(ms(1000), 10)).await.ok()
    }

    pub(super) async fn change_the_voters(self: &Rc<Self>) {
        if self.one_in(3) {
            self.list_every_controller();
            for node in self.nodes() {
                self.kill(node);
                self.start(node);
            }
            self.settle().await;
        }
        for _ in 0..self.draw(1..4) {
            let node = self.pick(self.nodes()).unwrap();
            let change =
                VoterChange { node, directory: None, votes: !self.voters().contains(&node) };
            if self.one_in(2) {
                tokio::join!(self.random_faults(), async {
                    self.pause(0..1000).await;
                    self.ask_once(change).await;
                });
            }
            self.insist_on(change).await;
            self.settle().await;
        }
    }

    /// Edits the list of voters, or of bootstrap servers, on every machine.
    fn list_every_controller(&self) {
        let controllers = self.machines.iter().filter(|(_, machine)| machine.is_controller);
        let controllers = BTreeSet::from_iter(controllers.map(|(&node, _)| node));
        self.record("edits of the listed voters", &controllers);
        self.machines.values().for_each(|machine| _ = machine.listed.replace(controllers.clone()));
    }

    /// Whether a healthy cluster must refuse the change.
    fn is_unsafe(&self, VoterChange { node, votes, .. }: VoterChange) -> bool {
        let mut voters = self.voters.borrow().clone();
        _ = if votes { voters.insert(node) } else { voters.remove(&node) };
        let could_found = |voter: &BrokerId| {
            let listed = self.machines[voter].listed.borrow();
            voters.len() > 1 && listed.intersection(&voters).eq([voter])
        };
        voters.is_empty() || !self.machines[&node].is_controller || voters.iter().any(could_found)
    }

    /// Kafka's error code, if the node that was asked is running.
    async fn ask_once(&self, change: VoterChange) -> Option<i16> {
        let control = self.control(self.pick(self.nodes())?)?;
        let outcome = control.change_voters(change, self.limit(ms(3000), 20)).await;
        tracing::info!("== {change:?}: {outcome:?}");
        Some(outcome.map_or_else(|error| error.code, |()| 0))
    }

    /// Asks until the answer says for certain whether the voters are as `change` wants them.
    async fn insist_on(&self, change: VoterChange) {
        let is_unsafe = self.is_unsafe(change);
        let is_settled = async || {
            let code = self.ask_once(change).await;
            match code.map(ResponseError::try_from_code) {
                None | Some(Some(ResponseError::RequestTimedOut)) => return false,
                // A node that has only just started may not count as answering yet.
                Some(Some(ResponseError::InvalidRequest)) if !is_unsafe => return false,
                Some(Some(ResponseError::InvalidRequest)) => {
                    self.record("changes of voters refused", change);
                }
                Some(answer) if is_unsafe => panic!("{change:?} is unsafe, and got {answer:?}"),
                Some(None | Some(ResponseError::DuplicateVoter)) if change.votes => {
                    self.record("voters added", change.node);
                    self.voters.borrow_mut().insert(change.node);
                }
                Some(None | Some(ResponseError::VoterNotFound)) if !change.votes => {
                    self.record("voters removed", change.node);
                    self.voters.borrow_mut().remove(&change.node);
                }
                Some(unexpected) => panic!("{change:?} was answered with {unexpected:?}"),
            }
            true
        };
        self.expect("a change of voters is settled", self.limit(ms(30_000), 200), is_settled).await;
    }

    /// Every voter but one loses its disk, and the quorum is rebuilt around that one.
    pub(super) async fn lose_most_disks(self: &Rc<Self>) {
        let voters = self.voters();
        let survivor = *self.pick(&voters).unwrap();
        let others = Vec::from_iter(voters.iter().copied().filter(|&node| node != survivor));
        if !others.is_empty() && self.one_in(2) {
            self.kill(survivor);
            let refusal =
                self.recover(survivor, Rebuild).await.expect_err("an old majority answers");
            self.record("recoveries refused", refusal.to_string());
            self.start(survivor);
            self.settle().await;
        }

        // The survivor misses the last changes, in which a broker restarts and takes producer ids.
        let backup = self.back_up(survivor);
        let directory = backup.member_info.lock().unwrap().raft_directory(&backup.path);
        let (image, mut kept) =
            (read_metadata(&directory).unwrap(), self.ledger.borrow().topics.clone());
        kept.retain(|id| image.topics.contains_key(id));
        let mut is_twice = others.len() + 1 == self.machines.len() && self.one_in(2);
        loop {
            let restarted = self.pick(self.nodes()).unwrap();
            self.kill(restarted);
            self.start(restarted);
            self.settle().await;
            self.take_producer_id(restarted).await;
            sleep(self.limit(ms(100), 4)).await;

            self.replace_disk(survivor, Some(self.copy(&backup)));
            let old_disks =
                Vec::from_iter(others.iter().map(|&node| self.replace_disk(node, None)));
            self.rebuild_around(survivor, &others, kept.clone()).await;
            if std::mem::take(&mut is_twice) {
                self.record("backups recovered twice", survivor);
                continue;
            }
            if let Some((&node, disk)) = self.pick(others.iter().zip(old_disks))
                && voters.len() > 2
            {
                self.replace_disk(node, disk);
                self.return_with_old_disk(node).await;
            }
            return;
        }
    }

    /// `kept` are the acknowledged topics that the survivor knows of.
    async fn rebuild_around(
        self: &Rc<Self>,
        survivor: BrokerId,
        emptied: &[BrokerId],
        kept: BTreeSet<TopicId>,
    ) {
        if emptied.is_empty() && self.machines.len() > 1 {
            self.record("lone voters restored", survivor);
            self.start(survivor);
            let failure = &self.machines[&survivor].failure;
            let has_stopped = async || failure.borrow().is_some();
            self.expect("a restored lone voter stops", self.limit(ms(1000), 10), has_stopped).await;
            assert!(failure.take().unwrap().to_string().contains("an older copy"));
        }
        // Nodes that had no vote stop too, since they may know more than the survivor.
        self.nodes().into_iter().for_each(|node| self.kill(node));
        sleep(ms(1000)).await;
        self.ledger.borrow_mut().topics = kept;
        if !self.machines[&survivor].listed.borrow().contains(&survivor) {
            self.recover(survivor, Rebuild).await.expect_err("emptied nodes would not find it");
            self.list_every_controller();
        }
        emptied.iter().filter(|_| self.one_in(2)).for_each(|&node| self.start(node));

        self.record("recoveries", survivor);
        self.recover(survivor, Rebuild).await.unwrap();
        self.voters().into_iter().for_each(|node| self.start(node));
        self.await_controller().await;
        for node in self.nodes().into_iter().filter(|node| !self.voters().contains(node)) {
            self.return_with_old_disk(node).await;
        }
        self.settle().await;
    }

    /// Starts a node whose disk is from before the recovery. If it is fenced, recovers it too.
    async fn return_with_old_disk(self: &Rc<Self>, node: BrokerId) {
        let failure = &self.machines[&node].failure;
        let has_rejoined = || self.view(node).is_some_and(|view| view.controller.is_some());
        self.start(node);
        let is_decided = async || failure.borrow().is_some() || has_rejoined();
        self.expect("an old disk is fenced, or follows", self.limit(ms(10_000), 100), is_decided)
            .await;
        let Some(error) = failure.take() else { return };
        assert!(error.fix.contains("stave recover --rejoin"), "{error}");
        self.record("old disks fenced", node);
        self.recover(node, Rebuild).await.expect_err("the quorum has been rebuilt");
        self.recover(node, Rejoin).await.unwrap();
        self.start(node);
    }

    /// `stave recover --execute`, on a node that is stopped.
    async fn recover(
        &self,
        node: BrokerId,
        action: RecoveryAction,
    ) -> Result<RecoveryPlan, Problem> {
        let ((host, _port), config) = (self.host(node), self.config(node));
        raft::recover(&config, &(host as Arc<dyn Host>), settings(&config), action, true).await
    }
}
