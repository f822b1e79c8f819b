//! Sends the shards' commands to the controller, wherever it is, and retries until it answers.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use stave_engine::{IsrOutcome, IsrProposal};
use stave_protocol::{BrokerId, PartitionId, TopicId};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use uuid::Uuid;

use super::View;
use super::handle::Command;
use crate::cluster::controller::{Admin, Answer, ApiError, Election, OfflinePartition, Request};
use crate::cluster::raft::{Quorum, QuorumStatus, Unchanged, VoterChange};
use crate::metadata::{Format, PlannedChange};

const RUNNING_COMMANDS_MAX: usize = 1024;
const RETRY_DELAY: Duration = Duration::from_millis(25);
/// For a request whose timeout is zero, which still gets the real result if one comes in time.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const LEARNER_REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);
const PLANNED_ELECTION_TIMEOUT: Duration = Duration::from_secs(5);
const PRODUCER_ID_TIMEOUT: Duration = Duration::from_secs(5);

struct ControllerClient {
    quorum: Arc<Quorum>,
    node: BrokerId,
    views: watch::Receiver<View>,
    /// The unused part of this process's block of producer ids.
    producer_ids: Mutex<Range<i64>>,
}

pub(super) async fn serve(
    commands: &mut mpsc::Receiver<Command>,
    quorum: Arc<Quorum>,
    node: BrokerId,
    views: watch::Receiver<View>,
) -> Infallible {
    let client = Arc::new(ControllerClient { quorum, node, views, producer_ids: Mutex::new(0..0) });
    let permits = Arc::new(Semaphore::new(RUNNING_COMMANDS_MAX));
    let mut running = JoinSet::new();
    while let Some(command) = commands.recv().await {
        while running.try_join_next().is_some() {}
        let permit = permits.clone().acquire_owned().await.expect("the semaphore stays open");
        let client = client.clone();
        running.spawn(async move {
            let _permit = permit;
            client.run(command).await;
        });
    }
    std::future::pending().await
}

impl ControllerClient {
    async fn run(&self, command: Command) {
        match command {
            Command::CreateTopics { topics, validate_only, timeout, reply } => {
                let count = topics.len();
                let topics =
                    topics.into_iter().map(|new| (TopicId(self.random_id()), new)).collect();
                let request = Request::CreateTopics { topics, validate_only };
                let results = self.change(request, count, timeout, |answer| match answer {
                    Answer::Created { version, results } => Some((version, results)),
                    _ => None,
                });
                deliver(reply, results).await;
            }
            Command::DeleteTopics { topics, timeout, reply } => {
                let count = topics.len();
                let request = Request::DeleteTopics { request: self.random_id(), topics };
                let results = self.change(request, count, timeout, |answer| match answer {
                    Answer::Deleted { version, results } => Some((version, results)),
                    _ => None,
                });
                deliver(reply, results).await;
            }
            Command::Admin { change, timeout, reply } => {
                deliver(reply, self.administer(change, timeout)).await;
            }
            Command::QuorumStatus { timeout, reply } => {
                deliver(reply, self.quorum_status(timeout)).await;
            }
            Command::ChangeVoters { change, timeout, reply } => {
                deliver(reply, self.change_voters(change, timeout)).await;
            }
            Command::CatchUp { timeout, reply } => {
                let caught_up = tokio::time::timeout(timeout, self.catch_up());
                deliver(reply, async { caught_up.await.ok().flatten() }).await;
            }
            Command::ProducerId { reply } => deliver(reply, self.producer_id()).await,
            Command::AlterIsr { proposals, reply } => {
                deliver(reply, self.alter_isr(proposals)).await;
            }
        }
    }

    async fn change<T: Clone>(
        &self,
        request: Request,
        count: usize,
        timeout: Duration,
        extract: impl Fn(Answer) -> Option<(u64, Vec<Result<T, ApiError>>)>,
    ) -> Vec<Result<T, ApiError>> {
        let change = async {
            let (version, results) = self.ask_until(&request, extract).await;
            let mut views = self.views.clone();
            views.wait_for(|view| view.image.version >= version).await.is_ok().then_some(results)
        };
        let timeout = if timeout.is_zero() { DEFAULT_TIMEOUT } else { timeout };
        tokio::time::timeout(timeout, change).await.ok().flatten().unwrap_or_else(|| {
            let message = "the controller did not answer in time; the change may still take effect";
            vec![Err(ApiError::new(ResponseError::RequestTimedOut, message)); count]
        })
    }

    async fn administer(&self, change: Admin, timeout: Duration) -> Vec<Result<(), ApiError>> {
        let unregistered = if let Admin::UnregisterBroker(id) = change { Some(id) } else { None };
        let preferred = match &change {
            Admin::ElectLeaders { election: Election::Preferred, topics } => topics.clone(),
            _ => Vec::new(),
        };
        let (count, request) =
            (change.items(), Request::Admin { request: self.random_id(), change });
        let extract = |answer| match answer {
            Answer::Administered { version, results } => Some((version, results)),
            _ => None,
        };
        let mut results = self.change(request, count, timeout, extract).await;
        self.confirm_elections(&preferred, &mut results).await;
        // If this times out, the leader merely keeps dialling the learner until the next request.
        if let Some(id) = unregistered {
            let removal = retry(|| self.quorum.forget_learner(id));
            _ = tokio::time::timeout(LEARNER_REMOVAL_TIMEOUT, removal).await;
        }
        results
    }

    /// In a partition with slack, the controller only plans a preferred election. This waits for
    /// those plans to end, and turns the result of one that failed into an error.
    async fn confirm_elections(
        &self,
        topics: &[(String, Vec<i32>)],
        results: &mut [Result<(), ApiError>],
    ) {
        let (mut views, deadline) = (self.views.clone(), Instant::now() + PLANNED_ELECTION_TIMEOUT);
        let asked =
            topics.iter().flat_map(|(name, some)| some.iter().map(move |&index| (name, index)));
        for ((name, index), result) in Vec::from_iter(asked).into_iter().zip(results) {
            if result.is_err() {
                continue;
            }
            let partition = |view: &View| {
                let topic = *view.image.topic_ids.get(name.as_str())?;
                Some(view.image.partition(PartitionId { topic, index })?.1.clone())
            };
            let has_ended = |view: &View| {
                partition(view)
                    .is_none_or(|it| it.planned != Some(PlannedChange::PreferredElection))
            };
            _ = tokio::time::timeout_at(deadline, views.wait_for(has_ended)).await;
            if partition(&views.borrow())
                .is_some_and(|it| it.state.leader != Some(it.state.replicas[0]))
            {
                let message = "the preferred replica did not catch up in time";
                *result = Err(ApiError::new(ResponseError::PreferredLeaderNotAvailable, message));
            }
        }
    }

    async fn catch_up(&self) -> Option<Vec<OfflinePartition>> {
        let mut views = self.views.clone();
        // In format 1 a request that changes nothing serves to learn the controller's version.
        let request = match views.borrow().image.format >= Format::V2 {
            true => Request::DescribeOffline,
            false => Request::CreateTopics { topics: Vec::new(), validate_only: true },
        };
        let extract = |answer| match answer {
            Answer::Offline { version, partitions } => Some((version, partitions)),
            Answer::Created { version, .. } => Some((version, Vec::new())),
            _ => None,
        };
        let (version, partitions) = self.ask_until(&request, extract).await;
        views.wait_for(|view| view.image.version >= version).await.is_ok().then_some(partitions)
    }

    async fn quorum_status(&self, timeout: Duration) -> Result<QuorumStatus, ApiError> {
        tokio::time::timeout(timeout, retry(|| self.quorum.status())).await.map_err(|_| {
            let message = "no controller has a majority: check that most of the voters are running";
            ApiError::new(ResponseError::RequestTimedOut, message)
        })
    }

    async fn change_voters(&self, change: VoterChange, timeout: Duration) -> Result<(), ApiError> {
        let mut obstacle = None;
        let attempts = async {
            loop {
                match self.quorum.change_voters(change).await {
                    Some(Ok(())) => return Ok(()),
                    // The attempt before this one may have made the change.
                    Some(Err(Unchanged::Unneeded(_))) if obstacle.is_some() => return Ok(()),
                    Some(Err(Unchanged::Unneeded(error) | Unchanged::Refused(error))) => {
                        return Err(error);
                    }
                    Some(Err(Unchanged::Later(why))) => obstacle = Some(why),
                    None => {}
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
        };
        let timeout = if timeout.is_zero() { DEFAULT_TIMEOUT } else { timeout };
        let outcome = tokio::time::timeout(timeout, attempts).await;
        outcome.unwrap_or_else(|_| {
            let why = obstacle.as_deref().unwrap_or("no controller with a majority answered");
            let message = format!("{why}; the change may still take effect");
            Err(ApiError::new(ResponseError::RequestTimedOut, message))
        })
    }

    fn random_id(&self) -> Uuid {
        self.quorum.identity().host.random_id()
    }

    async fn producer_id(&self) -> Result<i64, ApiError> {
        let next = async {
            let mut block = self.producer_ids.lock().await;
            loop {
                if let Some(id) = block.next() {
                    return id;
                }
                let extract = |answer| match answer {
                    Answer::ProducerIds(ids) => Some(ids),
                    _ => None,
                };
                *block = self.ask_until(&Request::ProducerIds, extract).await;
            }
        };
        // Every client retries on this code, and Kafka gives it in the same case.
        tokio::time::timeout(PRODUCER_ID_TIMEOUT, next).await.map_err(|_| {
            ApiError::new(ResponseError::CoordinatorLoadInProgress, "the controller did not answer")
        })
    }

    async fn alter_isr(&self, proposals: Vec<IsrProposal>) -> Vec<IsrOutcome> {
        let epoch = self.views.borrow().epoch.expect("a broker leads only once it is registered");
        let request = Request::alter_isr(self.node, epoch, proposals);
        let extract = |answer| match answer {
            Answer::Isr(outcomes) => Some(outcomes),
            _ => None,
        };
        self.ask_until(&request, extract).await
    }

    /// Sends the request until `extract` finds what it wants in an answer.
    async fn ask_until<T>(&self, request: &Request, extract: impl Fn(Answer) -> Option<T>) -> T {
        retry(|| async { extract(self.quorum.ask(request.clone()).await) }).await
    }
}

async fn retry<T, F: Future<Output = Option<T>>>(attempt: impl Fn() -> F) -> T {
    loop {
        if let Some(outcome) = attempt().await {
            return outcome;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Runs `work` and sends its result, or cancels it if the caller stops waiting.
async fn deliver<T>(mut reply: oneshot::Sender<T>, work: impl Future<Output = T>) {
    tokio::select! {
        result = work => drop(reply.send(result)),
        () = reply.closed() => {}
    }
}
