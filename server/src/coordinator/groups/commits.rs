//! Committing and fetching offsets, within transactions and outside them.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use stave_engine::{PartitionError, VerificationGuard};
use stave_protocol::batch::{Marker, Sequence};
use stave_protocol::{Offset, PartitionId};

use super::offsets::{Committed, Slot, TopicPartition};
use super::records::{Key, Records};
use super::{Groups, STATE_MAX_BYTES};
use crate::coordinator::Context;
use crate::metadata::Image;

/// An OffsetCommit or a TxnOffsetCommit.
#[derive(Clone, Debug)]
pub(crate) struct Commit {
    pub(crate) group: StrBytes,
    /// Empty from a client that is not a member.
    pub(crate) member: StrBytes,
    pub(crate) instance: Option<StrBytes>,
    /// A generation or a member epoch. -1 from a client that is not a member.
    pub(crate) generation: i32,
    pub(crate) offsets: Vec<NewOffset>,
}

#[derive(Clone, Debug)]
pub(crate) struct NewOffset {
    pub(crate) topic: StrBytes,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: Option<StrBytes>,
}

/// One error for a whole request, which changed nothing, or else a result for each of its offsets.
pub(crate) type PartitionResults = Result<Vec<Result<(), Code>>, Code>;

/// A group's committed offset for one partition, as OffsetFetch reports it.
pub(crate) type Found = Result<Option<Committed>, Code>;

type Transaction = (Sequence, Option<VerificationGuard>);

impl Groups {
    pub(crate) fn commit(
        &mut self,
        context: &mut Context<'_>,
        commit: &Commit,
    ) -> PartitionResults {
        self.store(context, commit, None)
    }

    /// Commits offsets that take effect when the producer's transaction commits.
    ///
    /// INVALID_TXN_STATE means that the transaction is not open in this partition, and that the
    /// verification guard is missing or no longer valid.
    pub(crate) fn commit_in_transaction(
        &mut self,
        context: &mut Context<'_>,
        commit: &Commit,
        (producer_id, producer_epoch): (i64, i16),
        guard: Option<VerificationGuard>,
    ) -> PartitionResults {
        if producer_id < 0 || producer_epoch < 0 {
            return Err(Code::InvalidProducerIdMapping);
        }
        let sequence = Sequence { producer_id, producer_epoch, first: -1 };
        self.store(context, commit, Some((sequence, guard))).map_err(|code| match code {
            Code::StaleMemberEpoch | Code::GroupIdNotFound => Code::IllegalGeneration,
            _ => code,
        })
    }

    /// Applies a marker. Call this in the step that appends the marker to the partition.
    pub(crate) fn end_transaction(&mut self, marker: Marker) {
        self.end_transaction_of(marker.producer_id, marker.committed);
    }

    pub(super) fn end_transaction_of(&mut self, producer: i64, committed: bool) {
        for (name, partition) in self.transactions.remove(&producer).unwrap_or_default() {
            if let Some(group) = self.groups.get_mut(&name) {
                group.offsets.end_transaction(&partition, producer, committed);
                self.forget_if_vacant(&name);
            }
        }
    }

    fn store(
        &mut self,
        context: &mut Context<'_>,
        commit: &Commit,
        transaction: Option<Transaction>,
    ) -> PartitionResults {
        self.admit_commit(context, commit, transaction.is_some())?;
        let mut records = Records::new(&commit.group, context.now.unix_ms);
        let (mut results, mut accepted) = (Vec::new(), Vec::new());
        for new in &commit.offsets {
            results.push(self.check(context, new).map(|committed| {
                records.put(Key::Offset(&new.topic, new.partition), &committed.encode());
                accepted.push(((new.topic.to_string(), new.partition), committed));
            }));
            if records.batch.size() > STATE_MAX_BYTES {
                return Err(Code::InvalidCommitOffsetSize);
            }
        }
        if accepted.is_empty() {
            return Ok(results);
        }
        let position = match transaction {
            None => context.write(records.batch.finish(None)),
            Some((sequence, guard)) => {
                let batch = records.batch.finish_in_transaction(sequence);
                (context.log)(batch, guard).map_err(|refusal| match refusal {
                    PartitionError::InvalidProducerEpoch => Code::InvalidProducerEpoch,
                    PartitionError::NoOpenTransaction => Code::InvalidTxnState,
                    _ => Code::NotCoordinator,
                })?
            }
        };
        let producer = transaction.map(|(sequence, _)| sequence.producer_id);
        for (partition, committed) in accepted {
            self.put_offset(&commit.group, partition, committed, position, producer);
        }
        Ok(results)
    }

    fn check(&self, context: &Context<'_>, new: &NewOffset) -> Result<Committed, Code> {
        let partition = find(context.image, &new.topic, new.partition);
        let topic = partition.ok_or(Code::UnknownTopicOrPartition)?.topic;
        let metadata = new.metadata.as_deref().unwrap_or_default();
        if metadata.len() > self.settings.offset_metadata_max_bytes {
            return Err(Code::OffsetMetadataTooLarge);
        }
        let (&NewOffset { offset, leader_epoch, .. }, at_ms) = (new, context.now.stamp_ms());
        Ok(Committed { offset, leader_epoch, metadata: metadata.to_owned(), at_ms, topic })
    }

    /// Applies an offset's record, which has just been written or is being replayed.
    pub(super) fn put_offset(
        &mut self,
        group: &str,
        partition: TopicPartition,
        committed: Committed,
        position: Offset,
        producer: Option<i64>,
    ) {
        if let Some(producer) = producer {
            self.transactions
                .entry(producer)
                .or_default()
                .insert((group.into(), partition.clone()));
        }
        self.entry(group).offsets.put(partition, committed, position, producer);
    }

    /// With `require_stable`, a commit that waits for its marker gives UNSTABLE_OFFSET_COMMIT.
    pub(crate) fn fetch(
        &self,
        image: &Image,
        group: &str,
        (topic, partition): (&str, i32),
        require_stable: bool,
    ) -> Found {
        let partition = (topic.to_owned(), partition);
        let slot = self.groups.get(group).and_then(|group| group.offsets.0.get(&partition));
        slot.map_or(Ok(None), |slot| read(slot, topic, image, require_stable))
    }

    /// [`Self::fetch`] for every partition in which the group has an offset, in order.
    pub(crate) fn fetch_all(
        &self,
        image: &Image,
        group: &str,
        require_stable: bool,
    ) -> impl Iterator<Item = (&TopicPartition, Found)> {
        let slots = self.groups.get(group).into_iter().flat_map(|group| &group.offsets.0);
        slots
            .map(move |(partition, slot)| {
                (partition, read(slot, &partition.0, image, require_stable))
            })
            .filter(|(_, found)| *found != Ok(None))
    }
}

fn read(slot: &Slot, topic: &str, image: &Image, require_stable: bool) -> Found {
    if require_stable && slot.pending().next().is_some() {
        return Err(Code::UnstableOffsetCommit);
    }
    // The sweep may not have removed a deleted topic's offsets yet.
    Ok(slot.stable().filter(|committed| !committed.is_orphan(topic, image)).cloned())
}

pub(super) fn find(image: &Image, topic: &str, index: i32) -> Option<PartitionId> {
    let partition = PartitionId { topic: *image.topic_ids.get(topic)?, index };
    image.partition(partition).map(|_| partition)
}
