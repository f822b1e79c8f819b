//! One benchmark, from start to end: a cluster, a topic, the load, the read-back and the cleanup.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;

use crate::client::{Client, Layout, PATIENCE, Topic, read_until_closed};
use crate::consumer::consume;
use crate::error::{Context, Error};
use crate::latency::Latencies;
use crate::payload::{CLOSING, OPENING, Payloads};
use crate::producer::{Identity, Outcome, produce};
use crate::runtime::{Clock, Interrupts, block_on, on_thread, unix_time_ms};
use crate::verifier::{Ledger, Verifier};
use crate::{Acks, ClusterOptions, Findings, LocalCluster, Report, Run, Site, Target, Workload};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// What a benchmark is doing.
#[derive(Debug)]
pub enum Progress<'a> {
    /// Its own brokers are starting.
    Starting(&'a Site),
    /// Its topic is ready, and the load begins.
    Prepared {
        /// The topic's name.
        topic: &'a str,
        /// Its replication factor.
        replicas: usize,
    },
    /// The load is running.
    Writing {
        /// Since the warm-up began.
        elapsed: Duration,
    },
    /// The topic is being read back.
    Verifying {
        /// Records so far.
        read: u64,
        /// Records that must be there.
        acked: u64,
    },
    /// Its topic may be left on a cluster that is not its own.
    NotCleanedUp(Error),
}

/// What the threads of a running load share.
pub(crate) struct Load {
    pub(crate) workload: Workload,
    pub(crate) topic: Topic,
    /// As it was at the start.
    pub(crate) layout: Layout,
    pub(crate) payloads: Arc<Payloads>,
    pub(crate) clock: Clock,
    pub(crate) start_unix_ms: i64,
}

impl Load {
    pub(crate) fn addresses(&self) -> Vec<String> {
        self.layout.addresses.values().cloned().collect()
    }
}

/// Runs `workload` and reads it back. See [`Report::verdict`] for whether it passed.
///
/// Takes over SIGINT, SIGTERM and SIGHUP, each of which ends the run and cleans up.
pub fn run(
    target: &Target,
    workload: &Workload,
    observe: &dyn Fn(Progress<'_>),
) -> Result<Report, Error> {
    workload.check()?;
    let bench = Bench { workload, topic: Topic::with_fresh_name(workload.partitions), observe };
    block_on(async {
        let mut interrupts = Interrupts::listen()?;
        match target {
            Target::Local(options) => interrupts.guard(bench.on_local(options)).await,
            Target::Remote(bootstrap) => bench.on_remote(bootstrap, &mut interrupts).await,
        }
    })
}

struct Bench<'a> {
    workload: &'a Workload,
    topic: Topic,
    observe: &'a dyn Fn(Progress<'_>),
}

impl Bench<'_> {
    async fn on_local(&self, options: &ClusterOptions) -> Result<Report, Error> {
        let replicas = self.workload.replicas(options.brokers)?;
        let mut cluster = LocalCluster::launch(options)?;
        (self.observe)(Progress::Starting(cluster.site()));
        cluster.ready().await?;
        let mut client = Client::new(cluster.addresses());
        let run = tokio::select! {
            run = self.measure(&mut client, replicas) => run,
            death = cluster.death() => Err(death),
        };
        // A broker's own last words explain more than the client's error that followed them.
        cluster.check_alive()?;
        Ok(Report::new(Some(cluster.site().clone()), vec![run?]))
    }

    async fn on_remote(
        &self,
        bootstrap: &[String],
        interrupts: &mut Interrupts,
    ) -> Result<Report, Error> {
        let addresses = interrupts.guard(discover(bootstrap)).await?;
        let replicas = self.workload.replicas(addresses.len())?;
        let mut client = Client::new(addresses);
        let run = interrupts.guard(self.measure(&mut client, replicas)).await;
        let delete = async { self.topic.delete(&mut client).await.map_err(Error::new) };
        if let Err(cause) = interrupts.guard(delete).await {
            let cause = format!("cannot delete the topic {}: {cause}", self.topic.name.as_str());
            (self.observe)(Progress::NotCleanedUp(Error::new(cause)));
        }
        Ok(Report::new(None, vec![run?]))
    }

    async fn measure(&self, client: &mut Client, replicas: usize) -> Result<Run, Error> {
        let Self { workload, topic, observe } = self;
        topic.create(client, replicas).await.context("cannot create a topic")?;
        // Once this is acknowledged, every leader and follower is ready for the load.
        topic.mark(client, OPENING).await.context("cannot write to the new topic")?;
        let identities = self.identities(client).await?;
        let layout = client.persist(PATIENCE, async |client| client.layout(topic).await).await;
        let layout = layout.context("cannot find the topic's leaders")?;
        if layout.addresses.is_empty() {
            return Err(Error::new("the cluster lists no broker any more"));
        }
        observe(Progress::Prepared { topic: &topic.name, replicas });
        let load = Arc::new(Load {
            workload: (*workload).clone(),
            topic: topic.clone(),
            layout,
            payloads: Arc::new(Payloads::new(workload.record_bytes, fastrand::u64(..))),
            clock: Clock::start(),
            start_unix_ms: unix_time_ms(),
        });
        let writing = || Progress::Writing { elapsed: Duration::from_nanos(load.clock.now_ns()) };
        let (mut producers, consumers) =
            self.showing(writing, write(client, &load, identities)).await?;
        let ledgers = producers.iter_mut().map(|producer| std::mem::take(&mut producer.ledgers));
        let findings = self.read_back(client, &load.payloads, ledgers.collect()).await?;
        Ok(Run::new(workload, replicas, &producers, &consumers, findings))
    }

    async fn identities(&self, client: &mut Client) -> Result<Vec<Identity>, Error> {
        let mut identities = Vec::new();
        for index in 0..self.workload.producers as u16 {
            // As in Kafka's clients. Below acks=all an election may drop an acknowledged batch,
            // and the broker would then refuse every later sequence.
            let idempotence = match self.workload.acks {
                Acks::All => Some(client.producer_id().await.context("cannot get a producer id")?),
                Acks::Leader | Acks::None => None,
            };
            identities.push(Identity { index, idempotence });
        }
        Ok(identities)
    }

    async fn read_back(
        &self,
        client: &mut Client,
        payloads: &Payloads,
        ledgers: Vec<Vec<Ledger>>,
    ) -> Result<Findings, Error> {
        let acked = ledgers.iter().flatten().map(|ledger| ledger.acked.count()).sum();
        let verifier = RefCell::new(Verifier::new(payloads, ledgers));
        let verifying = || Progress::Verifying { read: verifier.borrow().observed(), acked };
        let visit = |partition, value: &[u8]| verifier.borrow_mut().observe(partition, value);
        let read =
            read_until_closed(client, &self.topic, 0..self.topic.partitions, PATIENCE, visit);
        self.showing(verifying, read).await.context("the read-back could not finish")?;
        Ok(verifier.into_inner().finish())
    }

    /// Reports `progress` now and then while `work` runs.
    async fn showing<T>(
        &self,
        progress: impl Fn() -> Progress<'static>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            (self.observe)(progress());
            if let Ok(outcome) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
                return outcome;
            }
        }
    }
}

/// Runs the producers and consumers, and closes every partition behind the producers.
async fn write(
    client: &mut Client,
    load: &Arc<Load>,
    identities: Vec<Identity>,
) -> Result<(Vec<Outcome>, Vec<Latencies>), Error> {
    let consumer = |index| on_thread(format!("consumer-{index}"), consume(load.clone(), index));
    let consumers = try_join_all((0..load.workload.consumers).map(consumer));
    let producer = |identity: Identity| {
        on_thread(format!("producer-{}", identity.index), produce(load.clone(), identity))
    };
    let producers = async {
        let outcomes = try_join_all(identities.into_iter().map(producer)).await?;
        let closed = load.topic.mark(client, CLOSING).await;
        closed.context("the read-back could not start, since the topic takes no more writes")?;
        Ok(outcomes)
    };
    tokio::try_join!(producers, consumers)
}

/// Every broker's address, from the first of `bootstrap` that answers.
async fn discover(bootstrap: &[String]) -> Result<Vec<String>, Error> {
    let mut causes = Vec::new();
    for address in bootstrap {
        match Client::new(vec![address.clone()]).brokers().await {
            Ok(brokers) if !brokers.is_empty() => return Ok(brokers.into_values().collect()),
            Ok(_) => causes.push(format!("{address:?}: it lists no broker")),
            Err(cause) => causes.push(format!("{address:?}: {cause}")),
        }
    }
    Err(Error::with_fix(
        format!("cannot reach a cluster at {}", causes.join("; ")),
        "give --bootstrap-server the HOST:PORT of a plaintext listener, or leave it out to start local brokers",
    ))
}
