//! A transactional producer. Now and then it outlasts its timeout, gives up on a write that is
//! still in flight, or is fenced while it works.
//!
//! In transaction version 1 a late request can land in the next transaction, which no broker can
//! prevent. So such a producer takes a new epoch after any request that went unanswered.

use std::cell::Cell;
use std::rc::Rc;

use futures::future::{join, try_join_all};
use kafka_protocol::ResponseError as Code;
use stave_engine::{Acks, PartitionError, TransactionVersion};
use stave_protocol::PartitionId;
use stave_protocol::batch::{Builder, Sequence};

use super::{Commit, History, PARTITIONS, SimulatedHost, TOPIC_NAME, Transaction};
use crate::coordinator::groups::NewOffset;
use crate::coordinator::transactions::{Producer, TxnIdentity, verifications_max};
use crate::coordinator::{groups, partition_for, transactions};
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::simulation::clients::Clients;
use crate::simulation::executor::Process;
use crate::simulation::{World, ms};

const ATTEMPTS: usize = 6;
const TIMEOUT_MS: i32 = 700;

#[derive(Clone)]
pub(super) struct Session {
    world: Rc<World>,
    history: Rc<History>,
    id: &'static str,
    txn_version: TransactionVersion,
    producer: Producer,
    /// The next sequence number for each partition.
    sequences: [i32; 2],
    /// A request went unanswered in this epoch.
    is_in_doubt: Cell<bool>,
    /// The metadata version of the last write. No real producer goes back to a leader that it knows
    /// to be deposed (KIP-320), and such a leader would find a gap in the sequence numbers.
    metadata_version: Cell<u64>,
}

impl Session {
    pub(super) fn new(world: &Rc<World>, history: &Rc<History>, id: &'static str) -> Self {
        Self {
            world: world.clone(),
            history: history.clone(),
            id,
            txn_version: if world.one_in(2) {
                TransactionVersion::V1
            } else {
                TransactionVersion::V2
            },
            producer: Producer::NONE,
            sequences: [0; 2],
            is_in_doubt: Cell::new(false),
            metadata_version: Cell::new(1),
        }
    }

    pub(super) async fn run(mut self, clients: &Clients) {
        let (world, mut is_ready) = (self.world.clone(), false);
        while !clients.finishing.get() {
            if !is_ready {
                is_ready = self.init().await.is_ok();
            } else if world.one_in(8) {
                let mut successor = Self::new(&world, &self.history, self.id);
                let replace = async {
                    world.sleep_ms(0..20).await;
                    successor.init().await
                };
                let (zombie, replaced) = join(self.transact(), replace).await;
                world.count("producers fenced", zombie.is_err_and(is_fencing).into());
                (self, is_ready) = (successor, replaced.is_ok());
            } else {
                is_ready = self.transact().await.is_ok()
                    && !(self.txn_version == TransactionVersion::V1 && self.is_in_doubt.get());
                world.sleep_ms(0..if world.one_in(3) { 1 } else { 2 * world.plan.pause_ms }).await;
            }
        }
    }

    async fn init(&mut self) -> Result<(), Code> {
        let (id, current) = (self.id, Some(self.producer).filter(|&old| old != Producer::NONE));
        let init = async move |host| transactions::init(&host, id, TIMEOUT_MS, current).await;
        let answer = self.ask(self.home(TRANSACTIONS_TOPIC), init).await;
        self.set_producer(answer.unwrap_or(Producer::NONE));
        self.is_in_doubt.set(false);
        answer.map(drop)
    }

    fn set_producer(&mut self, producer: Producer) {
        if std::mem::replace(&mut self.producer, producer) != producer {
            self.sequences = [0; 2];
        }
    }

    async fn transact(&mut self) -> Result<(), Code> {
        let (world, history) = (self.world.clone(), self.history.clone());
        let (id, producer) = (self.id, self.producer);
        let used = &PARTITIONS[world.draw(0..4).saturating_sub(2) as usize..];
        let (rounds, has_offsets) = (world.draw(1..3) as usize, world.one_in(3));
        let (number, records) = (history.transactions.borrow().len(), rounds * used.len());
        let commit = Commit::NotAsked;
        history.transactions.borrow_mut().push(Transaction { id, records, has_offsets, commit });
        world.note(format_args!("{producer:?} begins {number} in {:?}", self.txn_version));

        if self.txn_version == TransactionVersion::V1 {
            let mut all = used.to_vec();
            all.extend(has_offsets.then(|| self.home(OFFSETS_TOPIC)));
            let add =
                async move |host| transactions::add_partitions(&host, id, producer, &all).await;
            self.ask(self.home(TRANSACTIONS_TOPIC), add).await?;
        }
        if world.one_in(8) {
            return self.abort_with_a_late_write(used[0], number).await;
        }
        for _ in 0..rounds {
            let written = try_join_all(used.iter().map(|&to| self.write(to, number))).await;
            // A real client would send the batch again in a new epoch.
            assert!(written != Err(Code::OutOfOrderSequenceNumber) || !world.promises_hold());
            written?;
            used.iter().for_each(|partition| self.sequences[partition.index as usize] += 1);
        }
        if has_offsets {
            self.commit_offset(number).await?;
        }
        let times_out = world.one_in(25);
        if times_out {
            world.sleep(ms(TIMEOUT_MS as u64 + 100)).await;
        }
        let committed = !world.one_in(4);
        let note = |commit| history.transactions.borrow_mut()[number].commit = commit;
        if committed {
            note(Commit::Asked);
        }
        let ended = self.end(committed).await;
        world.note(format_args!("{number} asked to commit: {committed}, and got {ended:?}"));
        world.count("transactions timed out", (times_out && ended.is_err_and(is_fencing)).into());
        ended?;
        if committed {
            note(Commit::Acknowledged);
        }
        world.count(if committed { "transactions committed" } else { "transactions aborted" }, 1);
        Ok(())
    }

    /// The hanging transaction of KIP-890: a write arrives after its transaction's abort.
    async fn abort_with_a_late_write(
        &mut self,
        to: PartitionId,
        number: usize,
    ) -> Result<(), Code> {
        let late = self.clone();
        self.world.spawn(Process::Outside, async move |world| {
            world.sleep_ms(0..30).await;
            let refusal = late.write(to, number).await.err();
            let is_refused =
                refusal.is_some_and(|code| code == Code::TransactionAbortable || is_fencing(code));
            world.count("late writes refused", is_refused.into());
        });
        self.is_in_doubt.set(true);
        self.end(false).await
    }

    async fn end(&mut self, committed: bool) -> Result<(), Code> {
        let (id, producer, txn_version) = (self.id, self.producer, self.txn_version);
        let home = self.home(TRANSACTIONS_TOPIC);
        let end =
            async move |host| transactions::end(&host, id, producer, committed, txn_version).await;
        let next = self.ask(home, end).await?;
        // KAFKA-17754: a copy arrives during the next transaction.
        if txn_version == TransactionVersion::V2 && self.world.one_in(4) {
            self.world.spawn(Process::Outside, async move |world| {
                world.sleep_ms(0..30).await;
                world.on_leader(home, end).await;
            });
        }
        self.set_producer(next);
        Ok(())
    }

    async fn write(&self, partition: PartitionId, number: usize) -> Result<(), Code> {
        let (identity, mut builder) = (self.identity(), Builder::default());
        builder.push(self.world.unix_ms(), None, Some(&number.to_be_bytes()));
        let records = builder.finish_in_transaction(Sequence {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            first: self.sequences[partition.index as usize],
        });
        let write = async move |host: SimulatedHost| {
            let engine = &host.engine;
            engine.wait_for_room().await;
            let mut appended = engine.append(partition, records.clone(), Acks::All);
            for _ in 0..verifications_max(identity.txn_version) {
                if appended == Err(PartitionError::NoOpenTransaction) {
                    let guard = engine.guard(partition, identity.txn_version).map_err(code_of)?;
                    let verification =
                        transactions::verify(&host, &identity, vec![partition]).await?;
                    let guard = verification.confirm_guard(partition, guard)?;
                    appended = engine.append_guarded(partition, records.clone(), Acks::All, guard);
                }
            }
            engine.acknowledged(&appended.map_err(code_of)?).await.map_err(code_of)
        };
        self.ask(partition, write).await
    }

    async fn commit_offset(&self, number: usize) -> Result<(), Code> {
        let (topic, offset) = (TOPIC_NAME.into(), number as i64);
        let commit = groups::Commit {
            group: self.id.into(),
            member: "".into(),
            instance: None,
            generation: -1,
            offsets: vec![NewOffset {
                topic,
                partition: 0,
                offset,
                leader_epoch: -1,
                metadata: None,
            }],
        };
        let (identity, home) = (self.identity(), self.home(OFFSETS_TOPIC));
        let commit = async move |host| {
            transactions::commit_offsets(&host, &identity, home, &commit).await?[0]
        };
        self.ask(home, commit).await
    }

    fn identity(&self) -> TxnIdentity {
        TxnIdentity {
            id: self.id.to_owned(),
            producer: self.producer,
            txn_version: self.txn_version,
        }
    }

    fn home(&self, topic: &str) -> PartitionId {
        partition_for(&self.world.quorum.latest(), topic, self.id).unwrap()
    }

    /// Tries a request a few times, for as long as its errors are ones that clients retry.
    async fn ask<T: 'static, F: Future<Output = Result<T, Code>>>(
        &self,
        partition: PartitionId,
        request: impl FnOnce(SimulatedHost) -> F + Clone + 'static,
    ) -> Result<T, Code> {
        for _ in 0..ATTEMPTS {
            let known = if PARTITIONS.contains(&partition) {
                &self.metadata_version
            } else {
                &Cell::new(1)
            };
            match self.world.on_leader_since(known, partition, request.clone()).await {
                None => self.is_in_doubt.set(true),
                Some(Err(code)) if code.is_retriable() || code == Code::ConcurrentTransactions => {}
                Some(answer) => return answer,
            }
            self.world.sleep_ms(20..200).await;
        }
        Err(Code::RequestTimedOut)
    }
}

fn is_fencing(code: Code) -> bool {
    matches!(code, Code::ProducerFenced | Code::InvalidProducerEpoch)
}

fn code_of(refusal: PartitionError) -> Code {
    match refusal {
        PartitionError::InvalidProducerEpoch => Code::InvalidProducerEpoch,
        PartitionError::OutOfOrderSequence { .. } => Code::OutOfOrderSequenceNumber,
        _ => Code::NotLeaderOrFollower,
    }
}
