//! What an operator does: changes the voters, edits their list, and recovers from a disaster.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use stave_engine::BrokerId;
use tokio::time::sleep;

use super::world::{World, ms};
use crate::StartError;
use crate::control::leading::settings;
use crate::quorum::{self, Host, QuorumStatus, RecoveryAction, RecoveryPlan, VoterChange};

impl World {
    /// Asks any node.
    pub(super) async fn status(&self) -> Option<QuorumStatus> {
        let control = self.control(self.pick(self.nodes())?)?;
        control.quorum_status(self.limit(ms(1000), 10)).await.ok()
    }

    pub(super) async fn change_the_voters(self: &Rc<Self>) {
        let controllers = self.machines.iter().filter(|(_, machine)| machine.is_controller);
        let controllers = BTreeSet::from_iter(controllers.map(|(&node, _)| node));
        if self.one_in(3) {
            self.record("edits of the listed voters", &controllers);
            for (&node, machine) in &self.machines {
                machine.listed.replace(controllers.clone());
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
                tokio::join!(self.storm(), async {
                    self.pause(0..1000).await;
                    self.ask_once(change).await;
                });
            }
            self.insist_on(change).await;
            self.settle().await;
        }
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
        let is_settled = async || {
            let code = self.ask_once(change).await;
            match code.map(ResponseError::try_from_code) {
                None | Some(Some(ResponseError::RequestTimedOut)) => return false,
                Some(Some(ResponseError::InvalidRequest)) => {
                    self.record("changes of voters refused", change);
                }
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
            let refusal = self.recover(survivor).await.expect_err("an old majority answers");
            self.record("recoveries refused", refusal.to_string());
            self.start(survivor);
            self.settle().await;
        }

        // The survivor misses the last changes, in which brokers restart and take producer ids.
        let kept = self.ledger.borrow().topics.clone();
        let image = self.view(survivor).unwrap().image;
        let backup = self.back_up(survivor);
        let restarted = self.pick(self.nodes()).unwrap();
        self.kill(restarted);
        self.start(restarted);
        self.settle().await;
        self.take_producer_id(restarted).await;
        self.replace_disk(survivor, Some(backup));
        let old_disks = Vec::from_iter(others.iter().map(|&node| self.replace_disk(node, None)));
        // Nodes that had no vote stop too, since they may know more than the survivor.
        self.nodes().into_iter().for_each(|node| self.kill(node));
        sleep(ms(10)).await;
        let is_known = |id: &_| image.topics.contains_key(id);
        self.ledger.borrow_mut().topics = kept.into_iter().filter(is_known).collect();
        others.iter().filter(|_| self.one_in(2)).for_each(|&node| self.start(node));

        self.record("recoveries", survivor);
        assert_eq!(self.recover(survivor).await.unwrap().action, RecoveryAction::Rebuild);
        voters.iter().for_each(|&node| self.start(node));
        self.await_controller().await;
        for node in self.nodes().into_iter().filter(|node| !voters.contains(node)) {
            self.return_with_old_disk(node).await;
        }
        self.settle().await;
        if let Some((&node, disk)) =
            self.pick(others.iter().zip(old_disks)).filter(|_| voters.len() > 2)
        {
            self.replace_disk(node, disk);
            self.return_with_old_disk(node).await;
        }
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
        assert!(error.to_string().contains("before the cluster was recovered"), "{error}");
        self.record("old disks fenced", node);
        assert_eq!(self.recover(node).await.unwrap().action, RecoveryAction::Rejoin);
        self.start(node);
    }

    /// `stave recover --execute`, on a node that is stopped.
    async fn recover(&self, node: BrokerId) -> Result<RecoveryPlan, StartError> {
        let ((host, _port), config) = (self.host(node), self.config(node));
        quorum::recover(&config, &(host as Arc<dyn Host>), settings(&config), true).await
    }
}
