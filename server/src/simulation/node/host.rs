//! A simulated shard as a transaction [`Host`], and how clients reach one.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use stave_engine::{Engine, MemoryDisk};
use stave_protocol::{BrokerId, PartitionId, ShardId};

use crate::coordinator::transactions::{Call, Host, Reply, Target};
use crate::coordinator::{Coordinators, transactions};
use crate::simulation::executor::Process;
use crate::simulation::node::Broker;
use crate::simulation::{SimulatedEngine, World, ms};

/// Shorter than the longest network delay, so that some calls run after their retries.
const CALL_TIMEOUT: Duration = ms(250);

pub(in crate::simulation) struct SimulatedHost {
    world: Rc<World>,
    process: Process,
    pub(in crate::simulation) engine: SimulatedEngine,
    coordinators: Rc<Coordinators<MemoryDisk>>,
}

impl SimulatedHost {
    pub(super) fn new(world: &Rc<World>, broker: &Broker, shard: ShardId) -> Self {
        Self {
            world: world.clone(),
            process: broker.process(),
            engine: broker.engines[usize::from(shard.0)].clone(),
            coordinators: broker.coordinators[usize::from(shard.0)].clone(),
        }
    }
}

impl Host for SimulatedHost {
    type Disk = MemoryDisk;

    fn engine(&self) -> &Engine<MemoryDisk> {
        &self.engine
    }

    fn coordinators(&self) -> &Coordinators<MemoryDisk> {
        &self.coordinators
    }

    async fn call(&self, target: Target, call: Call) -> Option<Reply> {
        let answer = async move |host| Box::pin(transactions::answer(&host, call)).await;
        self.world
            .on_shard(self.process, target.broker, |_| target.shard, CALL_TIMEOUT, answer)
            .await
    }

    async fn producer_id(&self) -> Option<i64> {
        Some(self.world.draw(1 << 32..1 << 62) as i64)
    }

    fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + Unpin {
        self.world.sleep(wait)
    }
}

impl World {
    /// Runs `work` on one of a broker's shards. After `None` it may still run, later.
    async fn on_shard<T: 'static, F: Future<Output = T>>(
        self: &Rc<Self>,
        here: Process,
        broker: BrokerId,
        choose: impl FnOnce(u16) -> ShardId,
        limit: Duration,
        work: impl FnOnce(SimulatedHost) -> F + 'static,
    ) -> Option<T> {
        let broker = self.broker(broker)?;
        let shards = broker.engines.len() as u16;
        let shard = Some(choose(shards)).filter(|shard| shard.0 < shards)?;
        let (host, there) = (SimulatedHost::new(self, &broker, shard), broker.process());
        let (reply, answer) = oneshot::channel();
        self.spawn(there, async move |world| {
            if here == there || world.travel(here, there).await {
                _ = reply.send(work(host).await);
            }
        });
        let answer = self.executor.timeout(limit, answer).await?.ok()?;
        (here == there || self.travel(there, here).await).then_some(answer)
    }

    /// A client's request to the shard that leads `partition`, or did so a moment ago.
    pub(in crate::simulation) async fn on_leader<T: 'static, F: Future<Output = T>>(
        self: &Rc<Self>,
        partition: PartitionId,
        request: impl FnOnce(SimulatedHost) -> F + 'static,
    ) -> Option<T> {
        self.on_leader_since(&Cell::new(1), partition, request).await
    }

    /// Like [`Self::on_leader`], with metadata no older than the version `known`, which it updates.
    pub(in crate::simulation) async fn on_leader_since<T: 'static, F: Future<Output = T>>(
        self: &Rc<Self>,
        known: &Cell<u64>,
        partition: PartitionId,
        request: impl FnOnce(SimulatedHost) -> F + 'static,
    ) -> Option<T> {
        let age = if self.one_in(8) { self.draw(0..4) } else { 0 };
        known.set(self.quorum.latest().version.saturating_sub(age).max(known.get()));
        let image = self.quorum.image(known.get());
        self.on_replica(image.partition(partition)?.1.state.leader?, partition, request).await
    }

    /// A client's request to the shard of `broker` that owns `partition`.
    pub(in crate::simulation) async fn on_replica<T: 'static, F: Future<Output = T>>(
        self: &Rc<Self>,
        broker: BrokerId,
        partition: PartitionId,
        request: impl FnOnce(SimulatedHost) -> F + 'static,
    ) -> Option<T> {
        let owner = |shards| partition.shard(shards);
        self.on_shard(Process::Outside, broker, owner, ms(350), request).await
    }
}
