//! The transaction coordinator's state transitions, for transaction versions 1 and 2.
//!
//! A request that is refused changes nothing. A retry gets the first answer again.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use stave_engine::TransactionVersion;
use stave_protocol::PartitionId;

use super::machine::{RequestError, Transactions};
use super::record::{Partitions, Producer, State, TransactionRecord};
use crate::coordinator::Context;

/// The most transactional ids in one partition of `__transaction_state`.
pub(super) const IDS_MAX: usize = 100_000;
pub(super) const PARTITIONS_MAX: usize = 10_000;
/// The last epoch that a producer is given. One more is left for the markers that end it.
pub(super) const LAST_EPOCH: i16 = i16::MAX - 1;

impl Transactions {
    /// InitProducerId. A producer that names its `current` id and epoch continues in a new epoch
    /// (KIP-360). Any other producer starts a new session, and fences the previous one.
    pub(super) fn init(
        &mut self,
        id: &str,
        timeout_ms: i32,
        current: Option<Producer>,
        unused_id: Option<i64>,
        context: &mut Context<'_>,
    ) -> Result<Producer, RequestError> {
        if !(1..=self.limits().timeout_max_ms).contains(&timeout_ms) {
            return Err(Code::InvalidTransactionTimeout.into());
        }
        let producer = match self.records().get(id) {
            None if self.records().len() >= IDS_MAX => return Err(Code::PolicyViolation.into()),
            None => first_epoch(unused_id)?,
            Some(old) => {
                let is_retry = current.is_some() && current == old.previous;
                if !is_retry && current.is_some_and(|current| current != old.producer) {
                    return Err(Code::ProducerFenced.into());
                }
                let epoch = old.producer.epoch.saturating_add((!is_retry).into());
                let next = Producer { epoch, ..old.producer };
                if old.state == State::Ongoing {
                    self.save(id, old.fenced(current), context);
                }
                self.check_not_prepared(id)?;
                if epoch <= LAST_EPOCH { next } else { first_epoch(unused_id)? }
            }
        };
        let record = TransactionRecord {
            producer,
            previous: current,
            timeout_ms,
            state: State::Empty,
            partitions: Partitions::new(),
            updated_ms: context.now.stamp_ms(),
            started_ms: -1,
            txn_version: TransactionVersion::V1,
        };
        self.save(id, record, context);
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction. The first partition begins the transaction.
    pub(super) fn add_partitions(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[PartitionId],
        txn_version: TransactionVersion,
        context: &mut Context<'_>,
    ) -> Result<(), RequestError> {
        let old = self.record_of(id, producer)?;
        self.check_not_prepared(id)?;
        let mut new =
            TransactionRecord { previous: None, state: State::Ongoing, txn_version, ..old.clone() };
        for &partition in partitions {
            // Requiring the topic here means that later coordinators know it, unless it is deleted.
            let known = context.image.partition(partition);
            let (topic, _) = known.ok_or(Code::UnknownTopicOrPartition)?;
            new.partitions.entry(topic.name.clone()).or_default().insert(partition.index);
        }
        if new.partitions.values().map(BTreeSet::len).sum::<usize>() > PARTITIONS_MAX {
            return Err(Code::PolicyViolation.into());
        }
        if old.state != State::Ongoing {
            new.started_ms = context.now.stamp_ms();
        }
        if new.partitions != old.partitions {
            self.save(id, new, context);
        }
        Ok(())
    }

    /// Those of `partitions` that are not in the producer's transaction.
    pub(super) fn missing_partitions(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[PartitionId],
        context: &Context<'_>,
    ) -> Result<Vec<PartitionId>, Code> {
        let record = self.record_of(id, producer)?;
        // A write during the markers is late. Holding it would let it into the next transaction.
        self.check_not_prepared(id).map_err(|_| Code::ConcurrentTransactions)?;
        let mut missing = Vec::new();
        for &partition in partitions {
            let known = context.image.partition(partition);
            let (topic, _) = known.ok_or(Code::UnknownTopicOrPartition)?;
            if !record.partitions.get(&topic.name).is_some_and(|of| of.contains(&partition.index)) {
                missing.push(partition);
            }
        }
        Ok(missing)
    }

    /// EndTxn. Returns the producer's id and epoch for its next transaction.
    pub(super) fn end(
        &mut self,
        id: &str,
        producer: Producer,
        committed: bool,
        txn_version: TransactionVersion,
        unused_id: Option<i64>,
        context: &mut Context<'_>,
    ) -> Result<Producer, RequestError> {
        let same = [State::Prepare { committed }, State::Complete { committed }];
        if txn_version == TransactionVersion::V1 {
            let old = self.record_of(id, producer)?;
            if old.state == State::Ongoing {
                self.save(
                    id,
                    TransactionRecord { state: same[0], txn_version, ..old.clone() },
                    context,
                );
            } else if !same.contains(&old.state) {
                return Err(Code::InvalidTxnState.into());
            }
            return Ok(producer);
        }
        match self.records().get(id).filter(|old| old.previous == Some(producer)) {
            Some(retried) => match retried.state {
                state if same.contains(&state) => {}
                State::Prepare { committed: true } | State::Complete { committed: true } => {
                    return Err(Code::InvalidTxnState.into());
                }
                _ => return Err(Code::ProducerFenced.into()),
            },
            None => {
                let old = self.record_of(id, producer)?;
                self.check_not_prepared(id)?;
                let state = match old.state {
                    State::Ongoing => same[0],
                    _ if committed => return Err(Code::InvalidTxnState.into()),
                    // A producer may abort without knowing whether its write began a transaction.
                    _ => same[1],
                };
                self.save(id, TransactionRecord { state, ..old.fenced(Some(producer)) }, context);
            }
        }
        let record = &self.records()[id];
        if record.producer.epoch > LAST_EPOCH {
            self.check_not_prepared(id)?;
            self.save(
                id,
                TransactionRecord { producer: first_epoch(unused_id)?, ..record.clone() },
                context,
            );
        }
        Ok(self.records()[id].producer)
    }

    /// An operator's abort of the transaction that `producer` has open in `partition`. It has the
    /// effect of a timeout. Returns `false` if this coordinator has no such transaction.
    pub(super) fn abort(
        &mut self,
        producer: Producer,
        partition: PartitionId,
        context: &mut Context<'_>,
    ) -> Result<bool, Code> {
        let (topic, _) = context.image.partition(partition).ok_or(Code::UnknownTopicOrPartition)?;
        let found = self.records().iter().find(|(_, record)| {
            record.producer.id == producer.id
                && record
                    .partitions
                    .get(&topic.name)
                    .is_some_and(|of| of.contains(&partition.index))
        });
        let Some((id, record)) = found else { return Ok(false) };
        match record.state {
            State::Ongoing if record.producer == producer => {
                tracing::warn!("aborting the transaction of {id:?}, as an operator has asked");
                self.save(&id.clone(), record.fenced(Some(producer)), context);
                Ok(true)
            }
            State::Prepare { committed: false } => Ok(true),
            State::Ongoing | State::Prepare { committed: true } => Err(Code::InvalidTxnState),
            _ => Ok(false),
        }
    }

    /// The record of `id`, if `producer` is its current producer.
    fn record_of(&self, id: &str, producer: Producer) -> Result<&TransactionRecord, Code> {
        let record = self.records().get(id).filter(|record| record.producer.id == producer.id);
        let record = record.ok_or(Code::InvalidProducerIdMapping)?;
        let is_current = record.producer == producer && producer.epoch <= LAST_EPOCH;
        is_current.then_some(record).ok_or(Code::ProducerFenced)
    }
}

fn first_epoch(unused_id: Option<i64>) -> Result<Producer, RequestError> {
    unused_id.map(|id| Producer { id, epoch: 0 }).ok_or(RequestError::NeedsId)
}
