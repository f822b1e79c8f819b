//! A consumer that reads from the replica in its rack (KIP-392), as Kafka's clients do.
//!
//! It stays with a follower until that sends it away, fails or falls silent. What it reads goes into
//! the ledger, which fails the run if a record turns out not to have been committed.

use stave_engine::{Fetched, Isolation, PartitionError, ReadOptions};
use stave_protocol::{BrokerId, Offset, PartitionId};

use super::clients::{Client, Clients};
use super::{SimulatedEngine, World};

enum Answer {
    Records(Fetched),
    GoTo(BrokerId),
    /// The consumer's offset is outside the leader's log, which starts here.
    Reset(Offset),
}

impl World {
    /// Any replica of the partition, in half of the calls of a run that has follower reads.
    pub(super) fn replica_to_read(&self, partition: PartitionId) -> Option<BrokerId> {
        let image = self.quorum.latest();
        let replicas = &image.partition(partition)?.1.state.replicas;
        (self.plan.follower_reads && self.one_in(2)).then(|| self.pick(replicas))?
    }
}

impl Client {
    pub(super) async fn consume_nearby(&mut self, clients: &Clients) {
        let (world, partition) = (self.world.clone(), self.partition);
        let nearby = [BrokerId(world.draw(0..world.nodes.len() as u64) as i32)];
        let (mut next, mut preferred) = (Offset(0), None);
        // It must get every record that anybody knows of, wherever it has been sent.
        while !clients.finishing.get()
            || world.promises_hold() && next < world.ledger.borrow().end(partition)
        {
            let Some((leader, epoch)) = self.leader() else {
                self.back_off().await;
                continue;
            };
            // Not every client names the epoch.
            let epoch = Some(epoch).filter(|_| !world.one_in(4));
            let options =
                ReadOptions { epoch, isolation: Isolation::Uncommitted, accepts_follower: true };
            let max_bytes = world.draw(1..30_000) as usize;
            let read = async move |_, engine: SimulatedEngine| {
                if let Some(replica) =
                    engine.preferred_replica(options.at(partition, next), &nearby)
                {
                    return Some(Answer::GoTo(replica));
                }
                match engine.fetch_with(options.at(partition, next), max_bytes, true).await {
                    Ok(fetched) => Some(Answer::Records(fetched)),
                    Err(PartitionError::OutOfSync { leader }) => Some(Answer::GoTo(leader)),
                    Err(PartitionError::OffsetOutOfRange) => {
                        Some(Answer::Reset(engine.bounds(partition, epoch).ok()?.log_start))
                    }
                    Err(_) => None,
                }
            };
            let replica = preferred.unwrap_or(leader);
            match self.call_on(replica, read).await.flatten() {
                Some(Answer::Records(Fetched { batches, .. })) => {
                    batches.iter().for_each(|batch| world.observe_batch(partition, batch));
                    if replica != leader && !batches.is_empty() {
                        world.count("batches read from followers", batches.len() as u64);
                        world.check_eligible_replicas();
                    }
                    next = batches.last().map_or(next, |last| last.end_offset());
                }
                Some(Answer::GoTo(other)) => {
                    world.count("consumers sent back to the leader", (other == leader).into());
                    preferred = Some(other);
                }
                Some(Answer::Reset(start)) => next = start,
                None => {
                    preferred = None;
                    self.back_off().await;
                }
            }
            self.idle().await;
        }
    }
}
