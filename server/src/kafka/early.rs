//! Batches that came before this broker knew their topic.
//!
//! A client can learn of a new topic from one broker before the leader does. If the leader learns
//! between two requests, it would take the producer's second batch as its first, and then refuse the
//! retry of the real first. So what is in flight behind a refused batch is refused too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::TopicName;
use stave_protocol::PartitionId;
use stave_protocol::batch::Batch;
use uuid::Uuid;

/// The retry may go by another connection, so this one cannot wait for it for ever.
const MEMORY: Duration = Duration::from_secs(2);
const MAX_NOTES: usize = 1024;

#[derive(Default)]
pub(super) struct EarlyBatches(RefCell<BTreeMap<(Target, i64, i16), Note>>);

/// A partition as a request names it.
pub(super) type Target = (TopicName, Uuid, i32);

struct Note {
    sequence: i32,
    code: Code,
    at: Instant,
}

impl EarlyBatches {
    pub(super) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Passes on `found`, unless these records would overtake some that were refused.
    pub(super) fn check(
        &self,
        found: Result<PartitionId, Code>,
        target: impl FnOnce() -> Target,
        records: &Bytes,
        now: Instant,
    ) -> Result<PartitionId, Code> {
        let mut notes = self.0.borrow_mut();
        if notes.is_empty() && found.is_ok() {
            return found;
        }
        notes.retain(|_, note| now < note.at + MEMORY);
        let batch = Batch::split_from(&mut records.clone()).ok().flatten();
        let Some(sequence) = batch.and_then(|batch| batch.sequence()) else { return found };
        let key = (target(), sequence.producer_id, sequence.producer_epoch);
        match (notes.get(&key), found) {
            (Some(note), _) if note.sequence < sequence.first => return Err(note.code),
            (_, Ok(_)) => drop(notes.remove(&key)),
            (_, Err(code)) if notes.len() < MAX_NOTES => {
                notes.insert(key, Note { sequence: sequence.first, code, at: now });
            }
            (_, Err(_)) => {}
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use stave_protocol::TopicId;
    use stave_protocol::batch::{Builder, Sequence};

    use super::*;

    #[test]
    fn a_batch_waits_for_the_retry_of_the_one_before_it_but_not_for_ever() {
        let known = Ok(PartitionId { topic: TopicId::default(), index: 0 });
        let unknown = Err(Code::UnknownTopicOrPartition);
        let (early, start) = (EarlyBatches::default(), Instant::now());
        let check = |found, first, after| {
            let mut builder = Builder::default();
            builder.push(0, None, None);
            let records =
                builder.finish(Some(Sequence { producer_id: 1, producer_epoch: 0, first }));
            early.check(found, Target::default, &records, start + after)
        };
        assert_eq!(check(unknown, 0, Duration::ZERO), unknown);
        assert_eq!(check(known, 1, Duration::ZERO), unknown);
        assert_eq!(check(known, 0, Duration::ZERO), known);
        assert_eq!(check(known, 1, Duration::ZERO), known);

        assert_eq!(check(unknown, 2, Duration::ZERO), unknown);
        assert_eq!(check(known, 3, MEMORY), known);
    }
}
