//! Appends for a transactional producer, whose first batch in a partition needs its coordinator's word.
//!
//! The batches go to their owners as any others do. Those that lack a guard come back with one, the
//! coordinator is asked about them all at once, and they go again. The connection's core does the
//! waiting, so only that connection's later requests wait with it, which keeps their order.

use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::ResponseError as Code;
use stave_engine::{Acks, TransactionVersion};
use stave_protocol::batch::Batch;

use super::append::{FrameMemory, Outcomes};
use super::{Append, Outcome, Shard, Stopped};
use crate::coordinator::transactions;
use crate::coordinator::transactions::{Claim, Producer, confirmations_max};

impl Shard {
    /// [`Self::append`], for a request that names the transactional id `id`.
    pub(crate) async fn append_in_transaction(
        self: &Rc<Self>,
        (id, generation): (&str, TransactionVersion),
        mut appends: Vec<Append>,
        frame_memory: &FrameMemory,
        acks: Acks,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<Outcomes, Stopped>> + use<>, Stopped> {
        let (mut waits, mut outcomes) = (Vec::new(), Outcomes::new());
        for round in 0..=confirmations_max(generation) {
            let (wait, unconfirmed) =
                self.offer(appends, frame_memory, acks, deadline, Some(generation)).await?;
            waits.push(wait);
            let Some(producer) = unconfirmed.first().and_then(producer_of) else { break };
            let confirmation = if round < confirmations_max(generation) {
                let claim = Claim { id: id.to_owned(), producer, generation };
                let partitions = unconfirmed.iter().map(|append| append.partition);
                transactions::confirm(self, &claim, partitions.collect()).await
            } else {
                Err(Code::CoordinatorNotAvailable)
            };
            appends = Vec::new();
            for append in unconfirmed {
                let guard = append.guard.expect("it came back with one");
                let endorsed = match &confirmation {
                    _ if producer_of(&append) != Some(producer) => {
                        Err(Code::InvalidProducerIdMapping)
                    }
                    Ok(confirmation) => confirmation.endorse(append.partition, guard),
                    &Err(code) => Err(code),
                };
                match endorsed {
                    Ok(guard) => appends.push(Append { guard: Some(guard), ..append }),
                    Err(code) => outcomes.push((append.slot, Outcome::Unconfirmed(code))),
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
