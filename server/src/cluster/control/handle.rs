//! How the shards reach the control thread. Everything here touches only channels, so it may be
//! awaited on any executor. The control thread enforces the timeouts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use stave_engine::{IsrOutcome, IsrProposal};
use stave_protocol::{BrokerEpoch, BrokerId, PartitionId, ShardId};
use tokio::sync::{mpsc, oneshot, watch};

use super::now;
use super::watchdog::Watchdog;
use crate::cluster::controller::{
    Admin, ApiError, CreatedTopic, Damage, DeletedTopic, LogEnds, NewTopic, NodeClock,
    OfflinePartition, ReplicaReport, TopicRef,
};
use crate::cluster::raft::{QuorumStatus, VoterChange, machine_date_ms};
use crate::metadata::Image;

const QUEUED_COMMANDS_MAX: usize = 1024;

/// The cluster as this node knows it.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub(crate) image: Arc<Image>,
    /// `Some` once this process's own registration is in `image`. Until then the image may be an
    /// old one, and the roles that it gives this broker belong to an earlier process.
    pub(crate) epoch: Option<BrokerEpoch>,
    pub(crate) controller: Option<BrokerId>,
    /// Whether the node is in touch with a controller. Otherwise `image` tells nothing of health.
    pub(crate) is_current: bool,
}

/// What recovery has to tell the controller.
pub(crate) type RecoveredLogs = (Damage, LogEnds);

/// The shards' reports that the control thread has yet to take, at most one for each partition.
pub(crate) type PendingReports = watch::Sender<BTreeMap<PartitionId, ReplicaReport>>;

#[derive(Clone)]
pub(crate) struct Control {
    views: watch::Receiver<View>,
    clock: watch::Receiver<NodeClock>,
    recovery: watch::Sender<Option<RecoveredLogs>>,
    reports: PendingReports,
    leaving: watch::Sender<bool>,
    commands: mpsc::Sender<Command>,
    pub(crate) watchdog: Watchdog,
}

/// The control thread's ends of a [`Control`]'s channels.
pub(crate) struct Channels {
    pub(crate) views: watch::Sender<View>,
    pub(crate) clock: watch::Sender<NodeClock>,
    pub(crate) recovery: watch::Receiver<Option<RecoveredLogs>>,
    pub(crate) reports: PendingReports,
    pub(crate) leaving: watch::Receiver<bool>,
    pub(crate) commands: mpsc::Receiver<Command>,
    pub(crate) watchdog: Watchdog,
}

pub(crate) enum Command {
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
        timeout: Duration,
        reply: oneshot::Sender<Vec<Result<CreatedTopic, ApiError>>>,
    },
    DeleteTopics {
        topics: Vec<TopicRef>,
        timeout: Duration,
        reply: oneshot::Sender<Vec<Result<DeletedTopic, ApiError>>>,
    },
    Admin {
        change: Admin,
        timeout: Duration,
        reply: oneshot::Sender<Vec<Result<(), ApiError>>>,
    },
    QuorumStatus {
        timeout: Duration,
        reply: oneshot::Sender<Result<QuorumStatus, ApiError>>,
    },
    ChangeVoters {
        change: VoterChange,
        timeout: Duration,
        reply: oneshot::Sender<Result<(), ApiError>>,
    },
    CatchUp {
        timeout: Duration,
        reply: oneshot::Sender<Option<Vec<OfflinePartition>>>,
    },
    ProducerId {
        reply: oneshot::Sender<Result<i64, ApiError>>,
    },
    AlterIsr {
        proposals: Vec<IsrProposal>,
        reply: oneshot::Sender<Vec<IsrOutcome>>,
    },
}

impl Control {
    pub(crate) fn channel() -> (Self, Channels) {
        let (view_sender, views) = watch::channel(View::default());
        let (clock_sender, clock) = watch::channel(NodeClock::new(now(), machine_date_ms()));
        let (recovery, recovery_receiver) = watch::channel(None);
        let (commands, command_receiver) = mpsc::channel(QUEUED_COMMANDS_MAX);
        let (leaving, leaving_receiver) = watch::channel(false);
        let (reports, watchdog) = (PendingReports::default(), Watchdog::default());
        let ends = Channels {
            views: view_sender,
            clock: clock_sender,
            recovery: recovery_receiver,
            reports: reports.clone(),
            leaving: leaving_receiver,
            commands: command_receiver,
            watchdog: watchdog.clone(),
        };
        (Self { views, clock, recovery, reports, leaving, commands, watchdog }, ends)
    }

    /// The latest view and each one after it. The channel closes when the control thread ends.
    pub(crate) fn views(&self) -> watch::Receiver<View> {
        self.views.clone()
    }

    /// A copy of this node's clock. The copy keeps running, but gets no later corrections.
    pub(crate) fn clock(&self) -> NodeClock {
        *self.clock.borrow()
    }

    /// Reports that storage is open, so the broker may register. Partitions whose
    /// `shard(shards_then)` is listed were lost. The controller has committed that once a view has
    /// an `epoch`. Until then the caller must be able to report the damage again after a crash.
    pub(crate) fn recovered(&self, damaged_shards: Vec<ShardId>, shards_then: u16, ends: LogEnds) {
        assert!(damaged_shards.iter().all(|shard| shard.0 < shards_then));
        self.recovery.send_replace(Some((Damage { shards: damaged_shards, shards_then }, ends)));
    }

    /// Passes on a shard's reports on its replicas of partitions that have no leader.
    pub(crate) fn report_replicas(&self, reports: Vec<ReplicaReport>) {
        if !reports.is_empty() {
            let by_partition = reports.into_iter().map(|report| (report.partition, report));
            self.reports.send_modify(|pending| pending.extend(by_partition));
        }
    }

    /// Runs a controlled shutdown. The process may exit when this returns.
    pub(crate) async fn leave(&self) {
        self.leaving.send_replace(true);
        _ = self.views().wait_for(|_| false).await;
    }

    pub(crate) fn is_leaving(&self) -> bool {
        *self.leaving.borrow()
    }

    /// One result for each topic, in order, once this node's own view shows them.
    pub(crate) async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
        timeout: Duration,
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let count = topics.len();
        let command = |reply| Command::CreateTopics { topics, validate_only, timeout, reply };
        self.ask(command).await.unwrap_or_else(|| vec![Err(stopping()); count])
    }

    /// One result for each topic, in order, once this node's own view shows them.
    pub(crate) async fn delete_topics(
        &self,
        topics: Vec<TopicRef>,
        timeout: Duration,
    ) -> Vec<Result<DeletedTopic, ApiError>> {
        let count = topics.len();
        let command = |reply| Command::DeleteTopics { topics, timeout, reply };
        self.ask(command).await.unwrap_or_else(|| vec![Err(stopping()); count])
    }

    /// One result for each of the change's items, in order, once this node's own view shows them.
    pub(crate) async fn administer(
        &self,
        change: Admin,
        timeout: Duration,
    ) -> Vec<Result<(), ApiError>> {
        let count = change.items();
        let command = |reply| Command::Admin { change, timeout, reply };
        self.ask(command).await.unwrap_or_else(|| vec![Err(stopping()); count])
    }

    /// The state of the Raft group, as its leader reports it.
    pub(crate) async fn quorum_status(&self, timeout: Duration) -> Result<QuorumStatus, ApiError> {
        let command = |reply| Command::QuorumStatus { timeout, reply };
        self.ask(command).await.unwrap_or_else(|| Err(stopping()))
    }

    pub(crate) async fn change_voters(
        &self,
        change: VoterChange,
        timeout: Duration,
    ) -> Result<(), ApiError> {
        let command = |reply| Command::ChangeVoters { change, timeout, reply };
        self.ask(command).await.unwrap_or_else(|| Err(stopping()))
    }

    /// Waits until this node's view has every committed change, or returns `None` on timeout. From
    /// format 2 it returns the controller's description of the offline partitions.
    pub(crate) async fn catch_up(&self, timeout: Duration) -> Option<Vec<OfflinePartition>> {
        self.ask(|reply| Command::CatchUp { timeout, reply }).await.flatten()
    }

    /// An id that no other producer of this cluster has had, or will have.
    pub(crate) async fn producer_id(&self) -> Result<i64, ApiError> {
        self.ask(|reply| Command::ProducerId { reply }).await.unwrap_or_else(|| Err(stopping()))
    }

    /// One outcome for each proposal, in order. Resends until the controller answers, and never
    /// returns if the control thread ends first: neither outcome would be known to be true.
    pub(crate) async fn alter_isr(&self, proposals: Vec<IsrProposal>) -> Vec<IsrOutcome> {
        match self.ask(|reply| Command::AlterIsr { proposals, reply }).await {
            Some(outcomes) => outcomes,
            None => std::future::pending().await,
        }
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.ok()?;
        answer.await.ok()
    }
}

fn stopping() -> ApiError {
    ApiError::new(ResponseError::RequestTimedOut, "this broker is stopping")
}
