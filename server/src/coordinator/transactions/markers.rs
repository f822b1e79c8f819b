//! Writes the markers of each decided transaction to its partitions.
//!
//! No marker is sent before its decision is committed. Then each leading shard gets one call, which
//! is retried until the markers are below the HW or this shard is no longer the coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use kafka_protocol::ResponseError as Code;
use stave_engine::{Appended, PartitionError, TransactionVersion};
use stave_protocol::batch::Marker;
use stave_protocol::{LeaderEpoch, PartitionId};

use super::{
    ANSWER_TIMEOUT, Call, Decision, Host, Reply, Target, Transactions, before, leader,
    state_partition,
};
use crate::coordinator::{Context, Tentative};
use crate::metadata::{Image, OFFSETS_TOPIC};

const BACKOFF_MIN: Duration = Duration::from_millis(5);
const BACKOFF_MAX: Duration = Duration::from_millis(200);

/// The markers of one [`Decision`] that one shard is to write.
#[derive(Debug)]
pub(crate) struct MarkerRequest {
    pub(super) marker: Marker,
    pub(super) txn_version: TransactionVersion,
    pub(super) serial: u64,
    pub(super) partitions: Vec<(PartitionId, LeaderEpoch)>,
}

/// Writes the markers for all of one shard's decisions, for as long as the future is polled.
pub(crate) async fn send_markers(host: &impl Host) {
    let queue = host.coordinators().queue.take().expect("a shard has one sender of markers");
    // After an error, the next coordinator finds the decision in the log and finishes it.
    queue.for_each_concurrent(None, async |decision| _ = complete(host, &decision).await).await;
}

async fn complete(host: &impl Host, decision: &Decision) -> Result<(), Code> {
    host.coordinators().transactions.committed(step_in_epoch(host, decision, |_, _| ())?).await?;
    let (mut unmarked, mut pause) = (partitions(&host.image(), decision), BACKOFF_MIN);
    loop {
        let requests = requests_by_leader(&host.image(), decision, &unmarked).into_iter();
        let calls =
            requests.map(|(target, request)| host.call(target, Call::WriteMarkers(request)));
        for reply in join_all(calls).await {
            if let Some(Reply::MarkersWritten(marked)) = reply {
                marked.iter().for_each(|partition| _ = unmarked.remove(partition));
            }
        }
        let image = host.image();
        unmarked.retain(|&partition| image.partition(partition).is_some());
        if unmarked.is_empty() {
            return step_in_epoch(host, decision, |machine, context| {
                machine.complete(decision, context)
            })
            .map(drop);
        }
        host.sleep(pause).await;
        pause = BACKOFF_MAX.min(pause * 2);
        _ = step_in_epoch(host, decision, |_, _| ())?;
    }
}

/// Runs `event` only if the coordinator epoch is still the one that made the decision.
fn step_in_epoch(
    host: &impl Host,
    decision: &Decision,
    event: impl FnOnce(&mut Transactions, &mut Context<'_>),
) -> Result<Tentative<()>, Code> {
    let partition = state_partition(&host.image(), &decision.id)?;
    let epoch = LeaderEpoch(decision.marker.coordinator_epoch);
    host.engine().bounds(partition, Some(epoch)).map_err(|_| Code::NotCoordinator)?;
    host.coordinators().transactions.step(partition, event)
}

/// The decision's partitions, without those of deleted topics.
fn partitions(image: &Image, decision: &Decision) -> BTreeSet<PartitionId> {
    let topics = decision.partitions.iter().filter_map(|(name, indexes)| {
        let topic = *image.topic_ids.get(name)?;
        Some(indexes.iter().map(move |&index| PartitionId { topic, index }))
    });
    topics.flatten().collect()
}

fn requests_by_leader(
    image: &Image,
    &Decision { marker, txn_version, serial, .. }: &Decision,
    partitions: &BTreeSet<PartitionId>,
) -> BTreeMap<Target, MarkerRequest> {
    let mut requests = BTreeMap::new();
    for &partition in partitions {
        if let Some((target, epoch)) = leader(image, partition) {
            let empty = MarkerRequest { marker, txn_version, serial, partitions: Vec::new() };
            requests.entry(target).or_insert(empty).partitions.push((partition, epoch));
        }
    }
    requests
}

/// The partition leader's side. Returns the partitions that no longer need the marker.
pub(super) async fn write(host: &impl Host, request: MarkerRequest) -> Vec<PartitionId> {
    let (mut marked, mut appended) = (Vec::new(), Vec::new());
    for &(partition, epoch) in &request.partitions {
        match append(host, &request, partition, epoch) {
            Ok(marker) => appended.push((partition, marker)),
            // The partition has seen a later producer epoch, so this transaction is not open there.
            Err(PartitionError::InvalidProducerEpoch) => marked.push(partition),
            Err(_) => {}
        }
    }
    let mut expiry = host.sleep(ANSWER_TIMEOUT);
    for (partition, marker) in appended {
        if before(&mut expiry, host.engine().acknowledged(&marker)).await == Some(Ok(())) {
            marked.push(partition);
        }
    }
    marked
}

fn append(
    host: &impl Host,
    &MarkerRequest { marker, txn_version, serial, .. }: &MarkerRequest,
    partition: PartitionId,
    epoch: LeaderEpoch,
) -> Result<Appended, PartitionError> {
    let append = || host.engine().append_marker_once(partition, epoch, marker, txn_version, serial);
    append_with(host, partition, marker, append)
}

/// Runs `append`, which writes `marker`. In `__consumer_offsets` the groups also apply the marker.
pub(super) fn append_with(
    host: &impl Host,
    partition: PartitionId,
    marker: Marker,
    append: impl FnOnce() -> Result<Appended, PartitionError>,
) -> Result<Appended, PartitionError> {
    if host.image().topic_ids.get(OFFSETS_TOPIC) != Some(&partition.topic) {
        return append();
    }
    // Append and apply in one step, so the offsets are visible with the marker (KAFKA-17507).
    let step = host.coordinators().groups.step(partition, |groups, _| {
        append().inspect(|appended| {
            if !appended.is_retry() {
                groups.end_transaction(marker);
            }
        })
    });
    step.map_err(|_| PartitionError::NotLeader)?.value
}
