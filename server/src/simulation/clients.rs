//! Producers and consumers that behave as Kafka's clients do.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::oneshot;
use stave_engine::{Acks, OffsetQuery, PartitionError};
use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::executor::Process;
use super::ledger::{ACKS_1_PRODUCER, Tag};
use super::{SimulatedEngine, World, ms};
use crate::metadata::Image;

const MAX_IN_FLIGHT: usize = 5;

#[derive(Default)]
pub(super) struct Clients {
    /// Tells each client to write or read once more, and then to end.
    pub(super) finishing: Cell<bool>,
    pub(super) running: Cell<usize>,
}

/// One partition's client, whose metadata is as old as its last error.
pub(super) struct Client {
    pub(super) world: Rc<World>,
    pub(super) partition: PartitionId,
    image: Arc<Image>,
}

impl Clients {
    /// Runs a client outside the cluster, and counts it as running until it ends.
    pub(super) fn spawn(self: &Rc<Self>, world: &World, client: impl AsyncFnOnce(&Self) + 'static) {
        let clients = self.clone();
        self.running.update(|running| running + 1);
        world.executor.spawn(Process::Outside, async move {
            client(&clients).await;
            clients.running.update(|running| running - 1);
        });
    }

    pub(super) fn start(self: &Rc<Self>, world: &Rc<World>, partition: PartitionId) {
        for role in 0..3 + u8::from(world.plan.follower_reads) {
            let mut client = Client::new(world.clone(), partition);
            self.spawn(world, async move |clients: &Self| match role {
                0 => client.produce_with_acks_1(clients).await,
                1 => client.produce(clients, 1).await,
                2 => client.consume(clients).await,
                _ => client.consume_nearby(clients).await,
            });
        }
    }
}

impl Client {
    pub(super) fn new(world: Rc<World>, partition: PartitionId) -> Self {
        Self { image: world.quorum.latest(), world, partition }
    }

    pub(super) fn leader(&self) -> Option<(BrokerId, LeaderEpoch)> {
        let state = &self.image.partition(self.partition)?.1.state;
        Some((state.leader?, state.leader_epoch))
    }

    pub(super) async fn back_off(&mut self) {
        self.world.sleep_ms(5..120).await;
        self.image = self.world.quorum.latest();
    }

    pub(super) async fn idle(&self) {
        self.world
            .sleep_ms(0..if self.world.one_in(2) { 4 } else { self.world.plan.pause_ms })
            .await;
    }

    /// Runs `request` in the leader's process. A request that times out may still run later.
    pub(super) async fn call<T: 'static, F: Future<Output = T>>(
        &self,
        request: impl FnOnce(Rc<World>, SimulatedEngine) -> F + 'static,
    ) -> Option<T> {
        self.call_on(self.leader()?.0, request).await
    }

    /// [`Self::call`], in any broker's process.
    pub(super) async fn call_on<T: 'static, F: Future<Output = T>>(
        &self,
        id: BrokerId,
        request: impl FnOnce(Rc<World>, SimulatedEngine) -> F + 'static,
    ) -> Option<T> {
        let (broker, partition) = (self.world.broker(id)?, self.partition);
        let there = broker.process();
        let (reply, answer) = oneshot::channel();
        self.world.spawn(there, async move |world| {
            if world.travel(Process::Outside, there).await {
                _ = reply.send(request(world, broker.engine(partition).clone()).await);
            }
        });
        let answer = self.world.executor.timeout(ms(300), answer).await?.ok()?;
        self.world.travel(there, Process::Outside).await.then_some(answer)
    }

    /// Writes with acks=1, so that leaders have records that their followers may never get.
    async fn produce_with_acks_1(&mut self, clients: &Clients) {
        let (partition, mut number) = (self.partition, 0);
        while !clients.finishing.get() {
            number += 1;
            let (tag, leader) = (Tag { producer: ACKS_1_PRODUCER, number }, self.leader());
            let records = self.world.batch(partition, tag, 1);
            let write = async move |world: Rc<World>, engine: SimulatedEngine| {
                engine.wait_for_room().await;
                let appended = engine.append(partition, records, Acks::Leader)?;
                engine.acknowledged(&appended).await?;
                if world.one_in(40) {
                    let (leader, offset) = (leader.unwrap().0, appended.base_offset);
                    assert!(
                        !world.is_missing_on_disk(leader, partition, offset, tag),
                        "{leader} lacks offset {offset} of {partition}"
                    );
                }
                Ok::<_, PartitionError>(())
            };
            if self.call(write).await != Some(Ok(())) {
                self.back_off().await;
            }
            self.world.sleep_ms(0..2 * self.world.plan.pause_ms).await;
        }
    }

    async fn produce(&mut self, clients: &Clients, producer: u32) {
        let (mut next, mut is_last) = (Tag { producer, number: 0 }, false);
        let mut unacknowledged = VecDeque::<(Tag, u32, Bytes)>::new();
        while !(is_last && unacknowledged.is_empty()) {
            while unacknowledged.is_empty()
                || (!is_last && unacknowledged.len() < MAX_IN_FLIGHT && self.world.one_in(3))
            {
                let records = self.world.draw(1..4) as u32;
                unacknowledged.push_back((
                    next,
                    records,
                    self.world.batch(self.partition, next, records),
                ));
                next.number += records;
                is_last = clients.finishing.get();
            }
            let (partition, batches) = (self.partition, unacknowledged.clone());
            let answers =
                self.call(move |world, engine| pipeline(world, engine, partition, batches)).await;
            let mut answers = answers.into_iter().flatten();
            let mut answer = answers.next();
            while let Some(Ok(())) = answer {
                unacknowledged.pop_front();
                answer = answers.next();
            }
            if let Some(Err(error @ PartitionError::OutOfOrderSequence { .. })) = answer {
                // A real client would start a new epoch, and so write some batches twice.
                assert!(!self.world.promises_hold(), "{partition}: {error}");
                (next, is_last) = (Tag { producer: next.producer + 1, number: 0 }, false);
                unacknowledged.clear();
            }
            if unacknowledged.is_empty() { self.idle().await } else { self.back_off().await }
        }
    }

    async fn consume(&mut self, clients: &Clients) {
        let (partition, mut next, mut latest) = (self.partition, Offset(0), Offset(0));
        loop {
            let is_last = clients.finishing.get();
            let epoch = self.leader().map(|(_, epoch)| epoch);
            let max_bytes = self.world.draw(1..30_000) as usize;
            let read = async move |_, engine: SimulatedEngine| {
                let end = engine.list_offset(partition, epoch, OffsetQuery::Latest).await;
                let start = engine.bounds(partition, epoch)?.log_start;
                let fetched =
                    engine.fetch(partition, epoch, next.max(start), max_bytes, true).await;
                let lacks = engine.bounds(partition, epoch).is_ok()
                    && engine.position(partition).unwrap().end < next;
                Ok::<_, PartitionError>((end.ok().flatten(), lacks, fetched))
            };
            let Some(Ok((end, lacks, fetched))) = self.call(read).await else {
                self.back_off().await;
                continue;
            };
            let rolled_back =
                end.is_some_and(|end| std::mem::replace(&mut latest, end.offset) > end.offset);
            assert!(
                !(lacks || rolled_back) || !self.world.promises_hold(),
                "{partition} has gone back"
            );
            if let Ok(fetched) = fetched {
                fetched.batches.iter().for_each(|batch| self.world.observe_batch(partition, batch));
                self.world.count("consumed batches", fetched.batches.len() as u64);
                self.world.check_eligible_replicas();
                next = fetched.batches.last().map_or(next, |last| last.end_offset());
                if is_last && next.max(fetched.bounds.log_start) >= fetched.bounds.high_watermark {
                    return;
                }
            }
            // A consumer that kept rewinding might never reach the end of a log of small segments.
            if lacks || (self.world.one_in(20) && !is_last) {
                next = Offset(self.world.draw(0..next.0 as u64 + 1) as i64);
            }
            self.idle().await;
        }
    }
}

/// Appends requests from one connection in order, and answers them in order.
async fn pipeline(
    world: Rc<World>,
    engine: SimulatedEngine,
    partition: PartitionId,
    batches: VecDeque<(Tag, u32, Bytes)>,
) -> Vec<Result<(), PartitionError>> {
    let mut pending = Vec::new();
    for (first, count, records) in batches {
        engine.wait_for_room().await;
        let end = engine.position(partition).map(|position| position.end);
        let appended = engine.append(partition, records, Acks::All);
        world.count(
            "retries recognised",
            appended.as_ref().is_ok_and(|a| Some(a.base_offset) < end).into(),
        );
        pending.push((first, count, appended));
        world.sleep_ms(0..2).await;
    }
    let mut answers = Vec::new();
    for (first, count, appended) in pending {
        let answer = async {
            let appended = appended?;
            engine.acknowledged(&appended).await?;
            for index in 0..count {
                let offset = Offset(appended.base_offset.0 + i64::from(index));
                world.observe(partition, offset, Tag { number: first.number + index, ..first });
            }
            world.count("acknowledged batches", 1);
            world.check_eligible_replicas();
            world.check_copies(partition);
            Ok(())
        };
        answers.push(answer.await);
    }
    answers
}
