//! One run: a fresh topic, the load on it, and the read-back.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use stave_client::consumer::form_group;
use stave_client::producer::{TransactionVersion, TransactionalProducer};
use stave_client::runtime::Interrupts;
use stave_client::timeouts::RETRY_TIMEOUT;
use stave_client::{Client, CommitQuorum, Context, Error, Layout, Topic};

use super::backlog::Backlog;
use super::threads::{self, Participants, Written};
use super::topics::TopicQuorum;
use super::{Progress, evidence, topics};
use crate::cluster::LocalCluster;
use crate::generator::{Budget, Generator, Identity, Load, read_until_closed};
use crate::report::{Run, Survey};
use crate::verdict::Verdict;
use crate::verifier::{Findings, Ledger, Verifier};
use crate::workload::payload::{OPENING, Payloads};
use crate::workload::{Tuning, Workload};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Trial<'a> {
    workload: &'a Workload,
    replicas: usize,
    topic: Topic,
    backlog: Option<Arc<Backlog>>,
    pub(super) budget: Arc<Budget>,
    survey: &'a Survey,
    observe: &'a dyn Fn(Progress<'_>),
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        workload: &'a Workload,
        replicas: usize,
        budget: Budget,
        survey: &'a Survey,
        observe: &'a dyn Fn(Progress<'_>),
    ) -> Self {
        let is_transactional = workload.tuning.transaction_records.is_some();
        let topic = Topic { is_transactional, ..topics::with_fresh_name(workload.partitions) };
        let backlog = workload.tuning.backlog_mb.map(|size_mb| Backlog::new(size_mb, replicas));
        let (backlog, budget) = (backlog.map(Arc::new), Arc::new(budget));
        Self { workload, replicas, topic, backlog, budget, survey, observe }
    }

    /// The topics that this run may have created.
    pub(super) fn topics(&self) -> impl Iterator<Item = &Topic> {
        std::iter::once(&self.topic).chain(self.backlog.iter().map(|backlog| &backlog.topic))
    }

    /// The topic that its group is named after, and the number of members, if it has a group.
    pub(super) fn group(&self) -> Option<(&Topic, usize)> {
        self.workload.tuning.group.then_some((&self.topic, self.workload.consumers))
    }

    /// Runs the load. After a signal or a failure, returns the unverified results so far, or fails
    /// if there are none.
    pub(super) async fn measure(
        &self,
        client: &mut Client,
        cluster: Option<&RefCell<LocalCluster>>,
        interrupts: &mut Interrupts,
    ) -> Result<Run, Error> {
        let Self { workload, replicas, topic, observe, .. } = self;
        // A deletion could overtake a creation that was dropped half way.
        let create = unless_dead(cluster, self.create_topics(client));
        let created = interrupts.wind_down(create, || ()).await?;
        interrupts.check()?;
        let prepare = unless_dead(cluster, self.prepare(client));
        let (layout, version) = interrupts.guard(prepare).await?;
        let participants =
            interrupts.guard(unless_dead(cluster, self.participants(client, &layout, version)));
        let participants = participants.await?;
        observe(Progress::Prepared { workload, topic: &topic.name, replicas: *replicas });
        let throttles_before = client.bootstrap().throttles();
        let load = Arc::new(Load::start(workload, topic, layout, self.budget.clone()));
        let writing = || Progress::Writing { workload, elapsed: load.elapsed() };
        let mut written = {
            let write = threads::write(&load, client, cluster, participants, self.backlog.as_ref());
            let mut write = std::pin::pin!(self.showing(writing, write));
            match interrupts.guard(unless_dead(cluster, write.as_mut().map(Ok))).await {
                Ok(written) => written?,
                Err(cause) => {
                    // A stopped load ends promptly, so a second signal can wait for the cleanup.
                    load.stop(cause);
                    write.await?
                }
            }
        };
        let throttles = client.bootstrap().throttles() - throttles_before;
        if written.producers.iter().all(|producer| producer.sent == 0) {
            load.check()?;
        }
        let ledgers = written.producers.iter_mut().map(|one| std::mem::take(&mut one.ledgers));
        let read_back = self.read_back(client, &load.payloads, ledgers.collect());
        let findings = match load.check() {
            Ok(()) => interrupts.guard(unless_dead(cluster, read_back)).await,
            Err(cause) => Err(cause),
        };
        let mut run = self.results(created.quorum, written, findings);
        run.warnings.extend(created.warning());
        run.transaction_version = version.map(|version| version as u8);
        if throttles > 0 {
            run.warnings.push(format!(
                "a quota held the load back {throttles} times, so these figures measure the quota"
            ));
        }
        Ok(run)
    }

    /// Returns the commit quorum of the load's topic.
    async fn create_topics(&self, client: &mut Client) -> Result<TopicQuorum, Error> {
        let quorum = topics::create_for(self.workload, &self.topic, client, self.replicas).await?;
        if let Some(backlog) = &self.backlog {
            let tuning = Tuning::default();
            let created = topics::create(&backlog.topic, client, self.replicas, &tuning, None);
            created.await.context("cannot create a topic for the backlog")?;
        }
        Ok(quorum)
    }

    async fn prepare(
        &self,
        client: &mut Client,
    ) -> Result<(Layout, Option<TransactionVersion>), Error> {
        let topic = &self.topic;
        // Once this is acknowledged, every leader and follower is ready for the load.
        topics::write_to_all(topic, client, OPENING)
            .await
            .context("cannot write to the new topic")?;
        if let Some(backlog) = &self.backlog {
            backlog.fill(client, &self.budget, self.observe).await?;
        }
        let layout = client.persist(RETRY_TIMEOUT, async |client| client.layout(topic).await).await;
        let layout = layout.context("cannot find the topic's leaders")?;
        if layout.addresses.is_empty() {
            return Err(Error::new("the cluster lists no broker any more"));
        }
        if !topic.is_transactional {
            return Ok((layout, None));
        }
        let offered = TransactionVersion::offered(client)
            .await
            .context("cannot ask for the cluster's features")?;
        Ok((layout, Some(offered)))
    }

    async fn participants(
        &self,
        client: &mut Client,
        layout: &Layout,
        version: Option<TransactionVersion>,
    ) -> Result<Participants, Error> {
        let mut participants = Participants { producers: Vec::new(), members: Vec::new() };
        for index in 0..self.workload.producers as u16 {
            let (mut idempotence, mut session) = (None, None);
            if let Some(version) = version {
                let started =
                    TransactionalProducer::start(&self.topic, layout, index, version).await;
                session = Some(started.context("cannot start a transactional producer")?);
            } else if self.workload.is_idempotent() {
                idempotence = Some(
                    client.producer_id(RETRY_TIMEOUT).await.context("cannot get a producer id")?,
                );
            }
            participants.producers.push((Identity { index, idempotence }, session));
        }
        if let Some((topic, members)) = self.group() {
            let formed = form_group(topic, members, &layout.bootstrap).await;
            participants.members = formed.context("cannot form a KIP-848 group")?;
        }
        Ok(participants)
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
        let from = self.topic.beginning();
        let read = read_until_closed(
            client.bootstrap(),
            &self.topic,
            from,
            RETRY_TIMEOUT,
            |partition, record| {
                verifier.borrow_mut().observe(
                    partition,
                    record.key,
                    record.value.unwrap_or_default(),
                );
            },
        );
        self.showing(verifying, read).await.context("the read-back could not finish")?;
        Ok(verifier.into_inner().finish())
    }

    fn results(
        &self,
        commit_quorum: Option<CommitQuorum>,
        written: Written,
        findings: Result<Findings, Error>,
    ) -> Run {
        let Written {
            producers,
            consumers,
            elapsed,
            busiest,
            busiest_producer,
            backlog_mb_per_s,
            observations,
        } = written;
        let duration = self.workload.duration.min(elapsed.saturating_sub(self.workload.warm_up));
        let as_run = Workload { duration, commit_quorum, ..self.workload.clone() };
        let found = findings.as_ref().copied().unwrap_or_default();
        let mut run = Run::new(&as_run, self.replicas, &producers, &consumers, found);
        run.interrupted = findings.is_err();
        run.ended_by = findings.err();
        run.backlog_mb_per_s = backlog_mb_per_s;
        run.generator = Generator::new(&producers, busiest);
        run.warnings.extend(run.generator.warning(run.ack_latency_us.p99));
        let rule = self.workload.commit_rule(commit_quorum, self.replicas);
        run.warnings.extend(rule.no_gain_note(self.replicas));
        let evidence =
            evidence::gather(&run, &producers, busiest_producer, &observations, self.survey);
        run.verdict = Some(Verdict::of(&evidence));
        observations.add_to(&mut run, self.replicas);
        run
    }

    /// Reports `progress` now and then while `work` runs.
    async fn showing<'p, T>(
        &self,
        progress: impl Fn() -> Progress<'p>,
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

/// Runs `work` unless one of the bench's own brokers dies first.
async fn unless_dead<T>(
    cluster: Option<&RefCell<LocalCluster>>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let Some(cluster) = cluster else { return work.await };
    tokio::select! {
        outcome = work => outcome,
        death = LocalCluster::death(cluster) => Err(death),
    }
}
