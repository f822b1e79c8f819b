//! How a simulated client reaches a coordinator.

use std::rc::Rc;

use futures::channel::oneshot;
use kafka_protocol::ResponseError as Code;
use stave_engine::MemoryDisk;
use stave_protocol::PartitionId;

use super::executor::Process;
use super::{World, ms};
use crate::coordinator::{Context, Coordinators, HostedMachine, partition_for};

impl World {
    /// Runs `request` on the coordinator of `key`, found by metadata that may be stale. A request
    /// that gets REQUEST_TIMED_OUT may still run later.
    pub(super) async fn on_coordinator<M: HostedMachine, T: 'static, F>(
        self: &Rc<Self>,
        key: &str,
        request: impl FnOnce(Rc<Coordinators<MemoryDisk>>, PartitionId) -> F + 'static,
    ) -> Result<T, Code>
    where
        F: Future<Output = Result<T, Code>>,
    {
        let call = async {
            let age = if self.one_in(8) { self.draw(0..4) } else { 0 };
            let image = self.quorum.image(self.quorum.latest().version.saturating_sub(age).max(1));
            let partition = partition_for(&image, M::TOPIC, key)?;
            let leader = image.partition(partition)?.1.state.leader?;
            let (broker, there) = (self.broker(leader)?, Process::Broker(leader.0 as usize));
            let (reply, answer) = oneshot::channel();
            self.spawn(there, async move |world| {
                if world.travel(Process::Outside, there).await {
                    _ = reply
                        .send(request(broker.coordinators(partition).clone(), partition).await);
                }
            });
            let answer = self.executor.timeout(ms(600), answer).await?.ok()?;
            self.travel(there, Process::Outside).await.then_some(answer)
        };
        call.await.unwrap_or(Err(Code::RequestTimedOut))
    }

    /// Runs `event` on the state machine that has `key`, and waits until the result is committed.
    pub(super) async fn change<M: HostedMachine, T: 'static>(
        self: &Rc<Self>,
        key: &str,
        event: impl FnOnce(&mut M, &mut Context<'_>) -> T + 'static,
    ) -> Result<T, Code> {
        self.on_coordinator::<M, _, _>(key, async move |all, partition| {
            let coordinator = M::coordinator(&all);
            coordinator.committed(coordinator.change(partition, event)?).await
        })
        .await
    }
}
