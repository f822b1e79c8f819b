//! Transactional appends. The coordinator must verify a partition's first batch (KIP-890).
//!
//! Batches go to their shards as usual. Those that need verification come back with a guard, are
//! verified in one call, and are sent again. The connection's shard does the waiting, so only that
//! connection's later requests wait too, which keeps them in order.

use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::ResponseError as Code;
use stave_engine::{Acks, TransactionVersion};
use stave_protocol::batch::Batch;

use super::append::{FrameMemory, Outcomes};
use super::{Append, Outcome, Shard, Stopped};
use crate::coordinator::transactions::{self, Producer, TxnIdentity, verifications_max};

impl Shard {
    /// [`Self::append`], for a request that names the transactional id `id`.
    pub(crate) async fn append_in_transaction(
        self: &Rc<Self>,
        (id, txn_version): (&str, TransactionVersion),
        mut appends: Vec<Append>,
        frame_memory: &FrameMemory,
        acks: Acks,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<Outcomes, Stopped>> + use<>, Stopped> {
        let (mut waits, mut outcomes) = (Vec::new(), Outcomes::new());
        for round in 0..=verifications_max(txn_version) {
            let (wait, unverified) =
                self.offer(appends, frame_memory, acks, deadline, Some(txn_version)).await?;
            waits.push(wait);
            let Some(producer) = unverified.first().and_then(producer_of) else { break };
            let verification = if round < verifications_max(txn_version) {
                let identity = TxnIdentity { id: id.to_owned(), producer, txn_version };
                let partitions = unverified.iter().map(|append| append.partition);
                transactions::verify(self, &identity, partitions.collect()).await
            } else {
                Err(Code::CoordinatorNotAvailable)
            };
            appends = Vec::new();
            for append in unverified {
                let guard = append.guard.expect("it came back with one");
                let confirmed = match &verification {
                    _ if producer_of(&append) != Some(producer) => {
                        Err(Code::InvalidProducerIdMapping)
                    }
                    Ok(verification) => verification.confirm_guard(append.partition, guard),
                    &Err(code) => Err(code),
                };
                match confirmed {
                    Ok(guard) => appends.push(Append { guard: Some(guard), ..append }),
                    Err(code) => outcomes.push((append.slot, Outcome::Unverified(code))),
                }
            }
        }
        Ok(async move {
            for wait in waits {
                outcomes.extend(wait.await?);
            }
            Ok(outcomes)
        })
    }
}

fn producer_of(append: &Append) -> Option<Producer> {
    let sequence = Batch::split_from(&mut append.records.clone()).ok()??.sequence()?;
    Some(Producer { id: sequence.producer_id, epoch: sequence.producer_epoch })
}
