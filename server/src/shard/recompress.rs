//! Recompresses a request's batches on other threads, before they go to the shards that own them.
//!
//! The connection's shard does the waiting, so only that connection's later requests wait too, which
//! keeps them in order. The owning shard validates the result like any other batch.
//!
//! A request goes through the threads in short *turns*, and each turn's batches are put in line
//! before the next turn begins. So a large request shuts nobody out, and is never expanded all at
//! once. A batch's frame pays for the size that it was sent in. What it grows by is reserved before
//! its turn ends, and there are only so many turns at a time.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use rustix::process::setpriority_process;
use rustix::thread::gettid;
use stave_engine::{Acks, TransactionVersion};
use stave_protocol::batch::{Allowance, BatchError, Recompression};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::append::{FrameMemory, Outcomes};
use super::{Append, Shard, Stopped};
use crate::admission::memory::{Pool, Reservation};
use crate::net;

/// A turn takes no further batch after this long,
const TURN_TIME: Duration = Duration::from_millis(5);
/// or once its batches have grown by this much.
const TURN_GROWTH_BYTES: usize = 256 << 10;
/// One runs while the next is on its way.
const TURNS_PER_THREAD: usize = 2;
/// For batches that have grown and are not in a log yet.
const GROWTH_BYTES_PER_THREAD: usize = 4 << 20;
/// A shard keeps three quarters of a CPU that one of these threads wants too.
const NICENESS: i32 = 5;

/// What goes with a batch that is not in its topic's codec.
pub(crate) struct Conversion {
    recompression: Recompression,
    pub(super) sent_bytes: usize,
    /// Why the batch is still as it was sent, and must be refused.
    pub(super) failure: Option<BatchError>,
    /// For what the batches of its turn grew by.
    memory: Option<Arc<Reservation>>,
}

impl Conversion {
    /// `None` if `records` can be stored as they are.
    pub(crate) fn of(records: &[u8], recompression: Recompression) -> Option<Box<Self>> {
        recompression.applies_to(records).then(|| {
            Box::new(Self { recompression, sent_bytes: records.len(), failure: None, memory: None })
        })
    }
}

/// A request's batches, in their order.
struct Progress {
    /// Those that the last turn has dealt with.
    ready: Vec<Append>,
    grown_bytes: usize,
    waiting: VecDeque<Append>,
    allowance: Allowance,
    /// How long the last turn took.
    busy: Duration,
}

impl Progress {
    fn take_turn(&mut self) {
        let began = Instant::now();
        while let Some(mut append) = self.waiting.pop_front() {
            if let Some(conversion) = &mut append.conversion {
                let convert = || conversion.recompression.apply(append.records.clone());
                match self.allowance.spend(convert) {
                    Ok(records) => append.records = records,
                    Err(error) => conversion.failure = Some(error),
                }
                self.grown_bytes += append.records.len().saturating_sub(conversion.sent_bytes);
            }
            self.ready.push(append);
            if self.grown_bytes >= TURN_GROWTH_BYTES || began.elapsed() >= TURN_TIME {
                break;
            }
        }
        self.busy = began.elapsed();
    }
}

/// The permit goes with the batches, so a turn counts even after its connection has closed.
type Turn = (Progress, OwnedSemaphorePermit);
type Job = (Turn, oneshot::Sender<Turn>);

/// A broker's threads for recompression. They start with the first batch that needs them, and end
/// when this is dropped.
pub(super) struct Recompressor {
    threads: usize,
    queue: OnceLock<flume::Sender<Job>>,
    turns: Arc<Semaphore>,
    growth: Pool,
}

impl Recompressor {
    pub(super) fn new(threads: usize) -> Self {
        Self {
            threads,
            queue: OnceLock::new(),
            turns: Semaphore::new(threads * TURNS_PER_THREAD).into(),
            growth: Pool::new(threads * GROWTH_BYTES_PER_THREAD),
        }
    }

    /// Makes at least one more batch ready.
    async fn advance(&self, progress: Progress) -> Result<Progress, Stopped> {
        let permit = self.turns.clone().acquire_owned().await.map_err(|_| Stopped)?;
        let (reply, done) = oneshot::channel();
        let queue = self.queue.get_or_init(|| self.start());
        queue.send_async(((progress, permit), reply)).await.map_err(|_| Stopped)?;
        let (mut progress, _permit) = done.await.map_err(|_| Stopped)?;
        if let Some(time) = super::WorkTime::current() {
            time.add(progress.busy);
        }
        if progress.grown_bytes > 0 {
            let memory = self.growth.reserve(std::mem::take(&mut progress.grown_bytes)).await;
            let memory = Arc::new(memory);
            for conversion in progress.ready.iter_mut().filter_map(|it| it.conversion.as_mut()) {
                conversion.memory = Some(memory.clone());
            }
        }
        Ok(progress)
    }

    fn start(&self) -> flume::Sender<Job> {
        let (queue, jobs) = flume::bounded(self.threads * TURNS_PER_THREAD);
        for jobs in std::iter::repeat_n(jobs, self.threads) {
            let builder = thread::Builder::new().name("recompress".into());
            if let Err(error) = builder.spawn(move || work(&jobs)) {
                tracing::error!(%error, "cannot start a thread to recompress: restart the broker");
            }
        }
        queue
    }
}

fn work(jobs: &flume::Receiver<Job>) {
    net::unpin_thread();
    // If this fails, the thread only competes more with the shards.
    _ = setpriority_process(Some(gettid()), NICENESS);
    for ((mut progress, permit), reply) in jobs.iter().filter(|(_, reply)| !reply.is_canceled()) {
        progress.take_turn();
        _ = reply.send((progress, permit));
    }
}

impl Shard {
    /// [`Self::append`] or [`Self::append_in_transaction`], for batches of which some have a
    /// [`Conversion`].
    pub(crate) async fn append_recompressed(
        self: &Rc<Self>,
        transaction: Option<(&str, TransactionVersion)>,
        appends: Vec<Append>,
        frame_memory: &FrameMemory,
        acks: Acks,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<Outcomes, Stopped>> + use<>, Stopped> {
        let allowance = self.allowance(&appends);
        let mut progress = Progress {
            ready: Vec::new(),
            grown_bytes: 0,
            waiting: appends.into(),
            allowance,
            busy: Duration::ZERO,
        };
        let mut waits = Vec::new();
        while !progress.waiting.is_empty() {
            progress = self.shared.recompressor.advance(progress).await?;
            let ready = std::mem::take(&mut progress.ready);
            waits.push(match transaction {
                None => self.append(ready, frame_memory, acks, deadline).await?.boxed_local(),
                Some(id) => self
                    .append_in_transaction(id, ready, frame_memory, acks, deadline)
                    .await?
                    .boxed_local(),
            });
        }
        Ok(async move {
            let mut outcomes = Outcomes::new();
            for wait in waits {
                outcomes.extend(wait.await?);
            }
            Ok(outcomes)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::executor::block_on;
    use stave_protocol::batch::{Builder, Codec, Compression, PLAIN_DEFAULT_MAX_BYTES};
    use stave_protocol::{PartitionId, TopicId};

    use super::*;

    /// Batches of a few bytes for an uncompressed topic, which each grow by more than half the pool.
    fn swelling(count: usize) -> Progress {
        let mut builder = Builder::default();
        builder.push(0, None, Some(&vec![0; GROWTH_BYTES_PER_THREAD]));
        let records = Codec::Zstd.compress_batch(builder.finish(None));
        let compression = Compression { codec: Codec::None, level: 0 };
        let append = |slot| Append {
            slot,
            partition: PartitionId { topic: TopicId::default(), index: 0 },
            records: records.clone(),
            guard: None,
            conversion: Conversion::of(&records, Recompression { compression, max_bytes: 8 << 20 }),
        };
        let allowance = Allowance::new(PLAIN_DEFAULT_MAX_BYTES, 0);
        let waiting = (0..count).map(append).collect();
        Progress { ready: Vec::new(), grown_bytes: 0, waiting, allowance, busy: Duration::ZERO }
    }

    #[test]
    fn a_request_grows_no_further_until_its_last_batches_are_appended() {
        let recompressor = Recompressor::new(1);
        let mut progress = block_on(recompressor.advance(swelling(3))).unwrap();
        let first = std::mem::take(&mut progress.ready);
        assert_eq!((first.len(), progress.waiting.len()), (1, 2));

        let mut next = pin!(recompressor.advance(progress));
        while !recompressor.growth.has_waiters() {
            assert!(next.as_mut().now_or_never().is_none());
            thread::yield_now();
        }
        assert_eq!(recompressor.turns.available_permits(), TURNS_PER_THREAD - 1);
        drop(first);
        assert_eq!(block_on(next).unwrap().ready[0].slot, 1);
        assert_eq!(recompressor.turns.available_permits(), TURNS_PER_THREAD);
    }
}
