//! Takes a request to the shard that coordinates its key, and waits until the result is committed.
//!
//! Every failure here is a code on which clients look for their coordinator again, or ask again.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::join_all;
use kafka_protocol::ResponseError as Code;
use stave_protocol::{PartitionId, ShardId};

use super::Shard;
use crate::cluster::control::ApiError;
use crate::cluster::controller::NewTopic;
use crate::coordinator::{Context, HostedMachine, Tentative, partition_for};
use crate::metadata::Image;
use crate::net;

/// After this the client is told to ask again, well before its own request would time out.
const CREATION_WAIT: Duration = Duration::from_secs(2);
const LOAD_RETRY_INTERVAL: Duration = Duration::from_millis(100);

impl Shard {
    pub(crate) fn update_coordinators(&self, image: &Arc<Image>) {
        let pause = async |failed| match failed {
            true => net::sleep(LOAD_RETRY_INTERVAL).await,
            false => net::yield_to_reactor().await,
        };
        for load in self.coordinators.update(image, pause) {
            net::spawn(load).detach();
        }
    }

    /// The latest metadata, once it has the internal topic `name`. The first caller creates it.
    pub(crate) async fn with_internal_topic(&self, name: &str) -> Result<Arc<Image>, ApiError> {
        let latest = || self.control.views().borrow().image.clone();
        let image = latest();
        if image.topic_ids.contains_key(name) {
            return Ok(image);
        }
        let topic = NewTopic::internal(name, &self.config);
        let created = self.control.create_topics(vec![topic], false, CREATION_WAIT).await.remove(0);
        match created {
            Ok(topic) => tracing::info!(replicas = topic.replication_factor, "created {name}"),
            Err(error) if error.code == Code::TopicAlreadyExists.code() => {}
            Err(ApiError { message, .. }) => {
                let message = format!("cannot create {name} yet: {message}");
                tracing::warn!("{message}");
                return Err(ApiError::new(Code::CoordinatorNotAvailable, message));
            }
        }
        Ok(latest())
    }

    /// Runs `work` on the shard that owns the partition of `M`'s topic to which `key` hashes.
    pub(crate) async fn on_coordinator<M: HostedMachine, T: Send + 'static, F>(
        self: &Rc<Self>,
        key: &str,
        work: impl FnOnce(Rc<Self>, PartitionId) -> F + Send + 'static,
    ) -> Result<T, Code>
    where
        F: Future<Output = Result<T, Code>> + 'static,
    {
        let partition = partition_for(&self.view.borrow().image, M::TOPIC, key);
        let partition = partition.ok_or(Code::NotCoordinator)?;
        let owner = partition.shard(self.config.shards);
        let output = self.run_on(owner, move |shard| work(shard, partition)).await;
        output.unwrap_or(Err(Code::NotCoordinator))
    }

    /// Runs an event that appends little or nothing on the state machine that has `key`.
    pub(crate) async fn step<M: HostedMachine, T: Send + 'static>(
        self: &Rc<Self>,
        key: &str,
        event: impl FnOnce(&mut M, &mut Context<'_>) -> T + Send + 'static,
    ) -> Result<T, Code> {
        self.on_coordinator::<M, _, _>(key, async move |shard, partition| {
            shard
                .committed::<M, _>(M::coordinator(&shard.coordinators).step(partition, event)?)
                .await
        })
        .await
    }

    /// [`Self::step`], for an event that may append. It has the same backpressure as a Produce.
    pub(crate) async fn change<M: HostedMachine, T: Send + 'static>(
        self: &Rc<Self>,
        key: &str,
        event: impl FnOnce(&mut M, &mut Context<'_>) -> T + Send + 'static,
    ) -> Result<T, Code> {
        self.on_coordinator::<M, _, _>(key, async move |shard, partition| {
            shard.committed::<M, _>(shard.change_here(partition, event).await?).await
        })
        .await
    }

    /// [`Self::change`], for an event that a later step may answer.
    pub(crate) async fn park<M: HostedMachine, T: Send + 'static>(
        self: &Rc<Self>,
        key: &str,
        event: impl FnOnce(&mut M, &mut Context<'_>, oneshot::Sender<T>) + Send + 'static,
    ) -> Result<T, Code> {
        self.on_coordinator::<M, _, _>(key, async move |shard, partition| {
            let (reply, answer) = oneshot::channel();
            let event = |machine: &mut M, context: &mut Context<'_>| event(machine, context, reply);
            let parked = shard.change_here(partition, event).await?;
            let answered = M::coordinator(&shard.coordinators).answered(parked, answer).await?;
            shard.committed::<M, _>(answered).await
        })
        .await
    }

    /// What `look` gives for each partition of `M` that this broker leads.
    pub(crate) async fn visit<M: HostedMachine, T: Send + 'static>(
        self: &Rc<Self>,
        look: impl Fn(&mut M, &mut Context<'_>) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, Code> {
        let on = |id| {
            let look = look.clone();
            self.run_on(ShardId(id), async move |shard| {
                let coordinator = M::coordinator(&shard.coordinators);
                let one = async |partition| {
                    shard.committed::<M, _>(coordinator.step(partition, &look)?).await
                };
                join_all(coordinator.partitions().into_iter().map(one)).await
            })
        };
        let mut seen = Vec::new();
        for answer in join_all((0..self.config.shards).map(on)).await {
            seen.extend(answer.map_err(|_| Code::CoordinatorNotAvailable)?);
        }
        // A partition that has just moved away is for its new leader to list.
        seen.into_iter().filter(|one| !matches!(one, Err(Code::NotCoordinator))).collect()
    }

    async fn change_here<M: HostedMachine, T>(
        &self,
        partition: PartitionId,
        event: impl FnOnce(&mut M, &mut Context<'_>) -> T,
    ) -> Result<Tentative<T>, Code> {
        let room = net::timeout(self.config.commit_timeout, self.engine.wait_for_room()).await;
        room.ok_or(Code::CoordinatorNotAvailable)?;
        M::coordinator(&self.coordinators).change(partition, event)
    }

    /// Waits until a step on this shard is committed, and returns its result.
    pub(crate) async fn committed<M: HostedMachine, T>(
        &self,
        tentative: Tentative<T>,
    ) -> Result<T, Code> {
        let committed = M::coordinator(&self.coordinators).committed(tentative);
        let in_time = net::timeout(self.config.commit_timeout, committed).await;
        in_time.unwrap_or(Err(Code::CoordinatorNotAvailable))
    }
}
