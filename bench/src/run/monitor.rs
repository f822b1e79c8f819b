//! What runs beside the producers: the watcher, and the workload's fault.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use stave_client::producer::Acks;
use stave_client::{CommitQuorum, Error};
use stave_protocol::BrokerId;
use stave_protocol::stages::Snapshot;
use tokio::time::sleep;

use crate::cluster::LocalCluster;
use crate::fault::FaultRecord;
use crate::generator::Load;
use crate::report::{BrokerLoad, Run};
use crate::watch::{BrokerTotals, History, Membership, ReplicaLag, Sample, Watcher};

/// How long a stopped load waits for the brokers' last stages.
const STAGES_GRACE: Duration = Duration::from_millis(500);

/// What was seen beside one load.
pub(super) struct Observations {
    pub(super) brokers: BTreeMap<BrokerId, BrokerTotals>,
    pub(super) membership: Membership,
    smallest_isr: Option<usize>,
    fault: Option<FaultRecord>,
    replication: Vec<Sample>,
    warnings: Vec<String>,
}

impl Observations {
    /// Completes `run`, whose topic has `replicas` of each partition.
    pub(super) fn add_to(self, run: &mut Run, replicas: usize) {
        let shrunk = self.smallest_isr.filter(|&isr| isr < replicas && run.acks == Acks::All);
        let effect = match run.quorum() {
            CommitQuorum::Isr => "some writes waited for fewer disks",
            CommitQuorum::Majority => "fewer replicas could complete the quorum",
        };
        run.warnings.extend(
            shrunk.map(|isr| format!("an ISR shrank to {isr} of {replicas} replicas, so {effect}")),
        );
        let relayed =
            self.fault.as_ref().map(|fault| fault.kind).filter(|kind| kind.needs_relays());
        run.warnings.extend(relayed.map(|kind| {
            format!("for {kind} the brokers reach each other through relays, which add latency to the whole run")
        }));
        run.warnings.extend(self.warnings);
        let mut writes = Snapshot::default();
        self.brokers.values().for_each(|totals| writes.add(&totals.writes));
        run.stages = writes.summary();
        let load = |(&broker, totals): (_, &BrokerTotals)| {
            Some(BrokerLoad { broker, load: totals.load()? })
        };
        run.loads = self.brokers.iter().filter_map(load).collect();
        run.smallest_isr = self.smallest_isr;
        run.fault = self.fault;
        run.slowest_replica =
            ReplicaLag::of_slowest(&self.replication, &run.measured_s(), run.quorum());
        run.replication = self.replication;
    }
}

/// Runs `producers`, and the workload's fault if `cluster` is the bench's own. Returns once they
/// have ended and the fault has healed, or soon after the load is stopped.
pub(super) async fn run_monitored<T>(
    load: &Load,
    cluster: Option<&RefCell<LocalCluster>>,
    producers: impl Future<Output = Result<T, Error>>,
) -> Result<(T, Observations), Error> {
    let watcher = Watcher::new(load);
    let measured = async {
        let outcome = tokio::select! {
            outcome = producers => outcome?,
            never = watcher.keep_totals() => match never {},
        };
        watcher.load_ended.send_replace(true);
        tokio::select! {
            () = watcher.totals.update() => {}
            () = async { load.stopped().await; sleep(STAGES_GRACE).await } => {}
        }
        Ok::<_, Error>((outcome, watcher.totals.by_broker().await))
    };
    let fault = async {
        let Some((fault, cluster)) = load.workload.fault.zip(cluster) else { return Ok(None) };
        let record = fault.inject(cluster, &watcher).await;
        if record.is_none() {
            watcher.warn(format!("{fault} did not happen: the load ended before it could strike"));
        }
        Ok(record)
    };
    let mut history = History::default();
    let ((outcome, brokers), fault) = tokio::select! {
        biased;
        never = watcher.keep_history(&mut history) => match never {},
        both = async { tokio::try_join!(measured, fault) } => both?,
    };
    let membership = std::mem::take(&mut history.membership);
    let (smallest_isr, replication) = history.finish();
    let warnings = watcher.warnings.take();
    Ok((outcome, Observations { brokers, membership, smallest_isr, fault, replication, warnings }))
}
