//! What every task on one shard shares, and how it reaches the other shards.
//!
//! Each shard has two bounded mailboxes. Appends have one to themselves: they are taken strictly in
//! order and wait for room in the shard, and that wait must not hold up reads. Work for the shard that
//! a task is already on never enters a mailbox.

mod acl_cache;
mod append;
pub(crate) mod calls;
mod coordinate;
mod lag;
mod link;
pub(crate) mod peers;
pub(crate) mod probe;
mod recompress;
mod requests;
mod shared;
mod throttles;
mod transactional;
pub(crate) mod updates;
mod usage;
mod work_time;

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use acl_cache::AclCache;
pub(crate) use acl_cache::AclSnapshot;
use append::AppendJob;
pub(crate) use append::{Append, Outcome, Timing};
use futures::channel::oneshot;
use futures::future::{Either, join, select};
pub(crate) use recompress::Conversion;
pub(crate) use shared::BrokerShared;
use stave_engine::{DirectDisk, Engine};
use stave_protocol::stages::{Recorder, Snapshot};
use stave_protocol::{PartitionId, ShardId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::calls::Links;
use self::requests::RequestCounts;
use self::usage::Meter;
pub(crate) use self::work_time::WorkTime;
use crate::admission::memory::ShardMemory;
use crate::cluster::control::{Control, View};
use crate::config::Config;
use crate::coordinator::Coordinators;
use crate::net;

const MAILBOX_JOBS: usize = 256;
/// How many jobs a shard takes from a mailbox before it lets its IO run.
const TIME_SLICE_JOBS: usize = 32;

/// How many connections may move to one shard. A hot partition's others are better read elsewhere.
const MIGRATED_CONNECTIONS_MAX: usize = 16;

type Job = Box<dyn FnOnce(Rc<Shard>) + Send>;

pub(crate) struct Shard {
    pub(crate) id: ShardId,
    pub(crate) config: Arc<Config>,
    pub(crate) engine: Rc<Engine<DirectDisk>>,
    pub(crate) coordinators: Rc<Coordinators<DirectDisk>>,
    /// For calls to other brokers.
    pub(crate) links: Links,
    pub(crate) control: Control,
    /// The metadata that `shard` has acted on.
    pub(crate) view: RefCell<View>,
    pub(crate) acl_cache: AclCache,
    /// The writes that this shard's connections have answered.
    pub(crate) stages: RefCell<Recorder>,
    pub(crate) requests: RefCell<RequestCounts>,
    pub(crate) meter: Meter,
    pub(crate) memory: Rc<ShardMemory>,
    pub(crate) shared: Arc<BrokerShared>,
    mailboxes: Mailboxes,
}

/// The way to every shard.
#[derive(Clone)]
pub(crate) struct Mailboxes(Arc<[Mailbox]>);

struct Mailbox {
    appends: flume::Sender<(AppendJob, Option<WorkTime>)>,
    jobs: flume::Sender<Job>,
    migration_permits: Arc<Semaphore>,
}

/// One shard's end of its mailboxes.
pub(crate) struct Inbox {
    appends: flume::Receiver<(AppendJob, Option<WorkTime>)>,
    jobs: flume::Receiver<Job>,
}

/// The shard that was asked has stopped, so the broker is stopping.
#[derive(Debug, thiserror::Error)]
#[error("the broker is stopping")]
pub(crate) struct Stopped;

/// The mailboxes of a broker, and an inbox for each shard in the order of their ids.
pub(crate) fn mailboxes(shards: u16) -> (Mailboxes, Vec<Inbox>) {
    let (mailboxes, inboxes): (Vec<_>, Vec<_>) = (0..shards)
        .map(|_| {
            let (appends, jobs) = (flume::bounded(MAILBOX_JOBS), flume::bounded(MAILBOX_JOBS));
            (
                Mailbox {
                    appends: appends.0,
                    jobs: jobs.0,
                    migration_permits: Semaphore::new(MIGRATED_CONNECTIONS_MAX).into(),
                },
                Inbox { appends: appends.1, jobs: jobs.1 },
            )
        })
        .unzip();
    (Mailboxes(mailboxes.into()), inboxes)
}

impl Mailboxes {
    /// What `ask` gives on the shard `target`, for a thread that is not a shard.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        target: ShardId,
        ask: impl FnOnce(&Shard) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, output) = oneshot::channel();
        // A shard that was held up does not then work through questions that were given up.
        let job = move |shard: Rc<Shard>| {
            if !reply.is_canceled() {
                _ = reply.send(ask(&shard));
            }
        };
        self.post(target, Box::new(job)).await?;
        output.await.map_err(|_| Stopped)
    }

    /// The output of `work` on the shard `target`. Dropping this future cancels the work there.
    pub(crate) async fn run<F: Future<Output: Send> + 'static>(
        &self,
        target: ShardId,
        work: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
    ) -> Result<F::Output, Stopped> {
        let (reply, output) = oneshot::channel();
        let time = WorkTime::current();
        let job = |shard| work_time::spawn(time, reply_with(reply, work(shard)));
        self.post(target, Box::new(job)).await?;
        output.await.map_err(|_| Stopped)
    }

    async fn post(&self, target: ShardId, job: Job) -> Result<(), Stopped> {
        self.0[usize::from(target.0)].jobs.send_async(job).await.map_err(|_| Stopped)
    }
}

impl Shard {
    pub(crate) fn new(
        id: ShardId,
        config: Arc<Config>,
        engine: Rc<Engine<DirectDisk>>,
        control: Control,
        mailboxes: Mailboxes,
        shared: Arc<BrokerShared>,
    ) -> Rc<Self> {
        let memory = Rc::new(ShardMemory::new(config.memory.pool_bytes));
        let stages = RefCell::new(Recorder::new(config.node_id));
        Rc::new(Self {
            id,
            coordinators: Coordinators::new(&engine, config.groups, config.transactions),
            config,
            engine,
            links: Links::default(),
            acl_cache: AclCache::new(control.views()),
            control,
            view: RefCell::default(),
            stages,
            requests: RefCell::default(),
            meter: Meter::of_this_thread(),
            memory,
            shared,
            mailboxes,
        })
    }

    /// Does what other shards ask, for as long as it is polled.
    pub(crate) async fn serve(self: Rc<Self>, inbox: Inbox) {
        let appends = drain(inbox.appends, async |(job, time): (_, Option<WorkTime>)| match time {
            None => self.append_for_sender(job).await,
            Some(time) => time.count(Box::pin(self.append_for_sender(job))).await,
        });
        let jobs = drain(inbox.jobs, async |job: Job| job(self.clone()));
        join(appends, jobs).await;
    }

    /// Starts `work` as a task of the shard `target`, and lets it run to its end.
    pub(crate) async fn spawn_on<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        target: ShardId,
        work: impl FnOnce(Rc<Self>) -> F + Send + 'static,
    ) -> Result<(), Stopped> {
        let time = WorkTime::current();
        let job = |shard| work_time::spawn(time, work(shard));
        if target == self.id {
            job(self.clone());
            return Ok(());
        }
        self.mailboxes.post(target, Box::new(job)).await
    }

    /// The output of `work` on the shard `target`. Dropping this future cancels the work there.
    pub(crate) async fn run_on<F: Future<Output: Send> + 'static>(
        self: &Rc<Self>,
        target: ShardId,
        work: impl FnOnce(Rc<Self>) -> F + Send + 'static,
    ) -> Result<F::Output, Stopped> {
        if target == self.id {
            return Ok(work(self.clone()).await);
        }
        self.mailboxes.run(target, work).await
    }

    /// What `ask` gives on each shard, in their order.
    pub(crate) async fn ask_every_shard<T: Send + 'static>(
        self: &Rc<Self>,
        ask: impl Fn(&Self) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, Stopped> {
        let on = |id| {
            let ask = ask.clone();
            self.run_on(ShardId(id), async move |shard| ask(&shard))
        };
        futures::future::try_join_all((0..self.config.shards).map(on)).await
    }

    /// The writes that all of this broker's shards have answered.
    pub(crate) async fn broker_stages(self: &Rc<Self>) -> Result<Snapshot, Stopped> {
        let mut sum = Snapshot::default();
        let shards = self.ask_every_shard(|shard| shard.stages.borrow().snapshot()).await?;
        shards.iter().for_each(|id| sum.add(id));
        Ok(sum)
    }

    /// Sorts `items` by the shard that owns their partition. Each shard's keep their order.
    pub(crate) fn by_owner<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        partition: impl Fn(&T) -> PartitionId,
    ) -> Vec<(ShardId, Vec<T>)> {
        let mut groups: Vec<(ShardId, Vec<T>)> = Vec::new();
        for item in items {
            let owner = partition(&item).shard(self.config.shards);
            match groups.iter_mut().find(|(shard, _)| *shard == owner) {
                Some((_, group)) => group.push(item),
                None => groups.push((owner, vec![item])),
            }
        }
        groups
    }

    /// The right to move a connection to the shard `target`.
    pub(crate) fn migration_permit(&self, target: ShardId) -> Option<OwnedSemaphorePermit> {
        self.mailbox(target).migration_permits.clone().try_acquire_owned().ok()
    }

    fn mailbox(&self, target: ShardId) -> &Mailbox {
        &self.mailboxes.0[usize::from(target.0)]
    }
}

/// Takes a mailbox's jobs one after another.
async fn drain<T>(mailbox: flume::Receiver<T>, mut take: impl AsyncFnMut(T)) {
    while let Ok(first) = mailbox.recv_async().await {
        take(first).await;
        for job in mailbox.try_iter().take(TIME_SLICE_JOBS - 1) {
            take(job).await;
        }
        if !mailbox.is_empty() {
            net::yield_to_reactor().await;
        }
    }
}

/// Sends the output of `work`, or drops the work as soon as nobody waits for it.
async fn reply_with<T>(mut reply: oneshot::Sender<T>, work: impl Future<Output = T>) {
    if let Either::Left((output, _)) = select(pin!(work), reply.cancellation()).await {
        // The receiver may have gone in this instant, and then has no use for it.
        let _ = reply.send(output);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_dropped_when_another_thread_stops_waiting_for_it() {
        let (reply, output) = oneshot::channel::<()>();
        let (started, has_started) = std::sync::mpsc::channel();
        let worker = std::thread::spawn(move || {
            net::block_on(reply_with(reply, async move {
                started.send(()).unwrap();
                std::future::pending().await
            }));
        });
        has_started.recv().unwrap();
        drop(output);
        worker.join().unwrap();
        assert!(has_started.recv().is_err());
    }

    #[test]
    fn a_mailbox_that_fills_up_keeps_its_order() {
        let (sender, mailbox) = flume::bounded(4 * TIME_SLICE_JOBS);
        let sending = std::thread::spawn(move || (0..5000).try_for_each(|job| sender.send(job)));
        let mut taken = Vec::new();
        net::block_on(drain(mailbox, async |job| taken.push(job)));
        sending.join().unwrap().unwrap();
        assert!(taken.into_iter().eq(0..5000));
    }
}
