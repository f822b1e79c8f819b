//! One benchmark, from start to end: a cluster, each run of the sweep, and the cleanup.
//!
//! Whatever ends a sweep early, the runs that it made are reported.

mod backlog;
mod evidence;
mod monitor;
mod room;
mod threads;
mod topics;
mod trial;

use std::cell::RefCell;
use std::time::Duration;

use room::Room;
use stave_client::consumer::delete_group;
use stave_client::runtime::{Interrupts, block_on};
use stave_client::{Client, Error, Topic, discover};
use trial::Trial;

use crate::cluster::{LocalCluster, Site, Target};
use crate::report::{Report, Run, Survey};
use crate::sweep::{Plan, Sweep};
use crate::workload::Workload;

/// What a benchmark is doing.
#[derive(Debug)]
pub enum Progress<'a> {
    /// Its own brokers are starting.
    Starting(&'a Site),
    /// The old data for the backlog reader is being written.
    Filling {
        /// Bytes so far.
        written: u64,
        /// Bytes in all.
        total: u64,
    },
    /// A run's topic is ready, and its load begins.
    Prepared {
        /// The load.
        workload: &'a Workload,
        /// The topic's name.
        topic: &'a str,
        /// Its replication factor.
        replicas: usize,
    },
    /// The load is running.
    Writing {
        /// The load.
        workload: &'a Workload,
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
    /// A run has its results.
    Finished(&'a Run),
    /// A topic or a group may be left on the cluster.
    NotCleanedUp(Error),
}

/// Makes each run of `sweep` on one cluster. Fails only if there is no run to report: see
/// [`Report::check`] for whether the benchmark finished and passed.
///
/// Takes over SIGINT, SIGTERM and SIGHUP. The first ends the sweep, and a second its cleanup.
pub fn run(
    target: &Target,
    sweep: &Sweep,
    survey: &Survey,
    observe: &dyn Fn(Progress<'_>),
) -> Result<Report, Error> {
    let mut plan = sweep.plan_on(target)?;
    block_on(async {
        let mut bench = Bench::start(target, &sweep.workload, observe).await?;
        let mut runs = Vec::new();
        let ending = bench.follow(&mut plan, survey, &mut runs).await;
        if runs.is_empty() {
            ending.clone()?;
        }
        let mut report =
            Report::new(bench.cluster.as_ref().map(|own| own.borrow().site_for_report()), runs);
        report.security_protocol = Some(bench.client.bootstrap().security_protocol().to_owned());
        report.brokers = bench.given_brokers;
        report.add_survey(survey);
        report
            .warnings
            .extend(bench.cluster.iter().flat_map(|own| own.borrow().override_warnings()));
        report.capacity = plan.capacity();
        report.incomplete = ending.as_ref().err().map(Error::to_string);
        report.ended_by = ending.err();
        Ok(report)
    })
}

struct Bench<'a> {
    /// The cluster, if the benchmark started it.
    cluster: Option<RefCell<LocalCluster>>,
    /// The brokers' addresses, if the cluster was already running.
    given_brokers: Vec<String>,
    client: Client,
    replicas: usize,
    room: Room,
    interrupts: Interrupts,
    observe: &'a dyn Fn(Progress<'_>),
}

impl<'a> Bench<'a> {
    async fn start(
        target: &Target,
        workload: &Workload,
        observe: &'a dyn Fn(Progress<'_>),
    ) -> Result<Self, Error> {
        let mut interrupts = Interrupts::listen()?;
        let (replicas, bootstrap, cluster) = match target {
            Target::Local(options) => {
                let replicas = workload.replicas(options.brokers)?;
                let options =
                    workload.fault.map_or_else(|| options.clone(), |fault| fault.cluster(options));
                let mut cluster = LocalCluster::launch(&options)?;
                observe(Progress::Starting(cluster.site()));
                interrupts.guard(cluster.ready()).await?;
                (replicas, cluster.client_bootstrap(), Some(RefCell::new(cluster)))
            }
            Target::Remote(bootstrap) => {
                let addresses = interrupts.guard(discover(bootstrap)).await?;
                (workload.replicas(addresses.len())?, bootstrap.at(addresses), None)
            }
        };
        let given_brokers =
            if cluster.is_none() { bootstrap.addresses().to_vec() } else { Vec::new() };
        Ok(Self {
            cluster,
            given_brokers,
            room: Room::new(bootstrap.clone(), replicas),
            client: Client::new(bootstrap),
            replicas,
            interrupts,
            observe,
        })
    }

    async fn follow(
        &mut self,
        plan: &mut Plan,
        survey: &Survey,
        runs: &mut Vec<Run>,
    ) -> Result<(), Error> {
        while let Some(mut workload) = plan.next_workload() {
            let budget =
                self.interrupts.guard(async { Ok(self.room.budget(&workload).await) }).await?;
            let skips_warm_up = !room::has_room_for_warm_up(&workload, &budget);
            if skips_warm_up {
                workload.warm_up = Duration::ZERO;
            }
            let trial = Trial::new(&workload, self.replicas, budget, survey, self.observe);
            let run = self.measure(&trial).await;
            let is_last = !run.as_ref().is_ok_and(|run| run.ended_by.is_none());
            // Brokers that are about to be removed take their topics with them.
            if !(is_last && self.cluster.is_some()) {
                if let Some((topic, members)) = trial.group() {
                    self.delete_group(topic, members).await;
                }
                for topic in trial.topics() {
                    self.delete(topic).await;
                }
            }
            let mut run = run?;
            if skips_warm_up {
                run.warnings.push(
                    "there was no warm-up, since it could have used up what the run may write"
                        .into(),
                );
            }
            let ended_by = run.ended_by.take();
            (self.observe)(Progress::Finished(&run));
            plan.handle_run(&run);
            runs.push(run);
            ended_by.map_or_else(|| self.interrupts.check(), Err)?;
        }
        Ok(())
    }

    async fn measure(&mut self, trial: &Trial<'_>) -> Result<Run, Error> {
        let run = trial.measure(&mut self.client, self.cluster.as_ref(), &mut self.interrupts);
        let run = tokio::select! {
            run = run => run,
            never = self.room.watch(&trial.budget) => match never {},
        };
        // A dead broker's log explains more than the client's error that followed them.
        let death = self.cluster.as_ref().and_then(|own| own.borrow_mut().check_alive().err());
        let Some(death) = death else { return run };
        let Ok(mut run) = run else { return Err(death) };
        run.ended_by = Some(death);
        Ok(run)
    }

    async fn delete_group(&mut self, topic: &Topic, members: usize) {
        let bootstrap = self.client.bootstrap().clone();
        let delete = async { delete_group(topic, members, bootstrap).await.map_err(Error::new) };
        if let Err(cause) = self.interrupts.wind_down(delete, || ()).await {
            let cause = format!("cannot delete the group {}: {cause}", topic.name.as_str());
            (self.observe)(Progress::NotCleanedUp(Error::new(cause)));
        }
    }

    async fn delete(&mut self, topic: &Topic) {
        let delete = async { topics::delete(topic, &mut self.client).await.map_err(Error::new) };
        if let Err(cause) = self.interrupts.wind_down(delete, || ()).await {
            let cause = format!("cannot delete the topic {}: {cause}", topic.name.as_str());
            (self.observe)(Progress::NotCleanedUp(Error::new(cause)));
        }
    }
}
