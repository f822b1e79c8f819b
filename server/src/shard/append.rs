//! Takes a request's batches to the shards that own them.
//!
//! Once [`Shard::append`] returns, each batch is in its log or in its owner's mailbox. So a caller
//! that awaits one call before the next keeps its order in every partition, and the batches are
//! appended whether or not anyone waits for the outcome.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use kafka_protocol::ResponseError as Code;
use stave_engine::{Acks, Appended, PartitionError, TransactionVersion, VerificationGuard};
use stave_protocol::PartitionId;
use stave_protocol::batch::{Allowance, BatchError, PLAIN_DEFAULT_MAX_BYTES};
use stave_protocol::stages::Timeline;
use stave_protocol::usage::Traffic;

use super::{Conversion, Shard, Stopped, WorkTime, reply_with};
use crate::admission::memory::Reservation;
use crate::metadata::Format;
use crate::net;

/// A few bytes can take long to decompress, so a request's share of the shard is measured in time.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// How many of a batch's bad records can be named within the memory that its request has reserved.
const NAMED_UNRESERVED_MAX: usize = 3;
/// What each takes in a response, with its message.
const NAMED_RECORD_BYTES: usize = 128;

/// One partition's batch.
pub(crate) struct Append {
    /// The caller's name for it, which comes back with the outcome.
    pub(crate) slot: usize,
    pub(crate) partition: PartitionId,
    pub(crate) records: Bytes,
    /// For the first of a transaction in this partition.
    pub(crate) guard: Option<VerificationGuard>,
    /// Set if the batch was not sent in its topic's codec.
    pub(crate) conversion: Option<Box<Conversion>>,
}

impl Append {
    fn sent_bytes(&self) -> usize {
        self.conversion.as_ref().map_or(self.records.len(), |conversion| conversion.sent_bytes)
    }
}

pub(crate) enum Outcome {
    Written(Appended, Timing),
    /// With the memory for the bad records that the error names, if they are many.
    Refused(PartitionError, Option<Reservation>),
    /// Its transaction's coordinator did not let it in.
    Unverified(Code),
    /// It is in the log, and the ISR did not have it by the deadline.
    TimedOut,
}

/// What the owning shard saw of a write.
pub(crate) struct Timing {
    /// As long as this shard's appends for the request took, up to this one.
    pub(crate) append: Range<Instant>,
    /// Once it is acknowledged: when it was ready for that, and how it got there.
    pub(crate) released: Option<(Instant, Timeline)>,
}

/// `None` for a frame that is within its connection's allowance.
pub(crate) type FrameMemory = Option<Arc<Reservation>>;

pub(super) type Outcomes = Vec<(usize, Outcome)>;

/// All that one request has for one other shard.
pub(super) struct AppendJob {
    appends: Vec<Append>,
    acks: Acks,
    deadline: Instant,
    reply: oneshot::Sender<Outcomes>,
    /// The request's frame is in memory until every shard has appended its batches.
    frame_memory: FrameMemory,
    /// In a transaction: where the batches go that want a guard.
    returns: Option<(TransactionVersion, oneshot::Sender<Vec<Append>>)>,
}

impl Shard {
    /// Puts `appends` in line, and returns the wait for their outcomes, which come in any order.
    /// As in Kafka, `deadline` limits only the wait for followers.
    pub(crate) async fn append(
        self: &Rc<Self>,
        appends: Vec<Append>,
        frame_memory: &FrameMemory,
        acks: Acks,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<Outcomes, Stopped>> + use<>, Stopped> {
        Ok(self.offer(appends, frame_memory, acks, deadline, None).await?.0)
    }

    /// [`Self::append`]. With a `generation` it also waits until each owner has had its batches, and
    /// gives back those that want a guard. They have no outcome.
    pub(super) async fn offer(
        self: &Rc<Self>,
        appends: Vec<Append>,
        frame_memory: &FrameMemory,
        acks: Acks,
        deadline: Instant,
        txn_version: Option<TransactionVersion>,
    ) -> Result<(impl Future<Output = Result<Outcomes, Stopped>> + use<>, Vec<Append>), Stopped>
    {
        let (mut own, mut replies, mut returned) = (Vec::new(), Vec::new(), Vec::new());
        // The other shards go first, so that they work while this one does.
        for (owner, appends) in self.by_owner(appends, |append| append.partition) {
            if owner == self.id {
                own = appends;
                continue;
            }
            let (reply, outcomes) = oneshot::channel();
            let frame_memory = frame_memory.clone();
            let returns = txn_version.map(|txn_version| {
                let (sender, receiver) = oneshot::channel();
                returned.push(receiver);
                (txn_version, sender)
            });
            let job = AppendJob { appends, acks, deadline, reply, frame_memory, returns };
            self.mailbox(owner)
                .appends
                .send_async((job, WorkTime::current()))
                .await
                .map_err(|_| Stopped)?;
            replies.push(outcomes);
        }
        let (appended, mut unverified) = self.append_here(own, acks, txn_version).await;
        for appends in returned {
            unverified.extend(appends.await.map_err(|_| Stopped)?);
        }
        let shard = self.clone();
        let wait = async move {
            let mut outcomes = shard.settle(appended, acks, deadline).await;
            for reply in replies {
                outcomes.extend(reply.await.map_err(|_| Stopped)?);
            }
            Ok(outcomes)
        };
        Ok((wait, unverified))
    }

    pub(super) async fn append_for_sender(self: &Rc<Self>, job: AppendJob) {
        let AppendJob { appends, acks, deadline, reply, frame_memory, returns } = job;
        let (txn_version, returns) = returns.unzip();
        let (appended, unverified) = self.append_here(appends, acks, txn_version).await;
        if let Some(returns) = returns {
            _ = returns.send(unverified);
        }
        drop(frame_memory);
        let shard = self.clone();
        let settled = async move { shard.settle(appended, acks, deadline).await };
        net::spawn(reply_with(reply, settled)).detach();
    }

    async fn append_here(
        &self,
        appends: Vec<Append>,
        acks: Acks,
        txn_version: Option<TransactionVersion>,
    ) -> (Outcomes, Vec<Append>) {
        let (mut outcomes, mut unverified) = (Vec::with_capacity(appends.len()), Vec::new());
        let (mut slice_began, mut appending) = (Instant::now(), Duration::ZERO);
        let mut allowance = self.allowance(&appends);
        for append in appends {
            let bytes_in = append.sent_bytes() as u64;
            let Append { slot, partition, records, guard, conversion } = append;
            self.engine.wait_for_room().await;
            let began = Instant::now();
            let kept = txn_version.map(|txn_version| (txn_version, records.clone()));
            let failure = conversion.as_ref().and_then(|conversion| conversion.failure.clone());
            let appended = allowance.spend(|| match (failure, guard) {
                (Some(reason), _) => Err(self.engine.refuse(partition, records, acks, reason)),
                (None, Some(guard)) => self.engine.append_guarded(partition, records, acks, guard),
                (None, None) => self.engine.append(partition, records, acks),
            });
            if let Ok(appended) = &appended
                && !appended.is_retry()
            {
                let traffic =
                    Traffic { records_in: appended.records(), bytes_in, ..Traffic::default() };
                self.requests.borrow_mut().count_traffic(partition.topic, traffic);
            }
            let ended = Instant::now();
            appending += ended - began;
            let written = |appended| {
                Outcome::Written(
                    appended,
                    Timing { append: ended - appending..ended, released: None },
                )
            };
            match (appended, kept) {
                (Err(PartitionError::NoOpenTransaction), Some((txn_version, records))) => {
                    let guard = self.engine.guard(partition, txn_version).expect("it leads");
                    let guard = Some(guard);
                    unverified.push(Append { slot, partition, records, guard, conversion });
                }
                (Err(refusal), _) => outcomes.push((slot, self.refused(refusal))),
                (Ok(appended), _) => outcomes.push((slot, written(appended))),
            }
            if ended > slice_began + TIME_SLICE {
                net::yield_to_reactor().await;
                slice_began = Instant::now();
            }
        }
        (outcomes, unverified)
    }

    /// What `appends` may decompress to.
    pub(super) fn allowance(&self, appends: &[Append]) -> Allowance {
        let mut batch_max_bytes = self.config.plain_batch_max_bytes;
        // A replica that knows only format 1 could not compact or search a larger batch.
        if self.view.borrow().image.format < Format::V2 {
            batch_max_bytes = batch_max_bytes.min(PLAIN_DEFAULT_MAX_BYTES);
        }
        Allowance::new(batch_max_bytes, appends.iter().map(Append::sent_bytes).sum())
    }

    /// Bad records take far more room in a response than in their request, so a refusal names many
    /// of them only if that memory is spare.
    fn refused(&self, mut refusal: PartitionError) -> Outcome {
        let mut memory = None;
        if let PartitionError::Batch(BatchError::Records(bad)) = &mut refusal
            && bad.named.len() > NAMED_UNRESERVED_MAX
        {
            memory = self.memory.responses.try_reserve_spare(bad.named.len() * NAMED_RECORD_BYTES);
            if memory.is_none() {
                bad.named = bad.named[..NAMED_UNRESERVED_MAX].to_vec();
            }
        }
        Outcome::Refused(refusal, memory)
    }

    /// Waits until each appended batch is as safe as `acks` asks. One timer serves them all.
    async fn settle(&self, mut outcomes: Outcomes, acks: Acks, deadline: Instant) -> Outcomes {
        let mut expiry = match acks {
            Acks::None => return outcomes,
            Acks::Leader => Either::Left(std::future::pending()),
            Acks::All => Either::Right(net::sleep_until(deadline)),
        };
        for (_, outcome) in &mut outcomes {
            let Outcome::Written(appended, timing) = outcome else { continue };
            let failure =
                match select(std::pin::pin!(self.engine.acknowledged(appended)), &mut expiry).await
                {
                    Either::Left((Ok(()), _)) => {
                        let timeline = self.engine.timeline(appended);
                        timing.released =
                            timeline.map(|line| (Instant::now() - line.since_release, line));
                        continue;
                    }
                    Either::Left((Err(refusal), _)) => Outcome::Refused(refusal, None),
                    Either::Right(_) => Outcome::TimedOut,
                };
            *outcome = failure;
        }
        outcomes
    }
}
