//! Takes each decision to the transaction's partitions, as markers.
//!
//! No marker leaves before its decision is committed. Then all leave at once, in one call for each
//! leading core, and are sent again until each is below HW or this core is coordinator no more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use kafka_protocol::ResponseError as Code;
use stave_engine::{Appended, PartitionError, TransactionVersion};
use stave_protocol::batch::Marker;
use stave_protocol::{LeaderEpoch, PartitionId};

use super::{ANSWER_LIMIT, Call, Ending, Host, Reply, Target, Transactions, before, home, leader};
use crate::coordinator::{Context, Tentative};
use crate::metadata::{Image, OFFSETS_TOPIC};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_millis(200);

/// One core's part of an [`Ending`].
#[derive(Debug)]
pub(crate) struct Order {
    pub(super) marker: Marker,
    pub(super) generation: TransactionVersion,
    pub(super) serial: u64,
    pub(super) partitions: Vec<(PartitionId, LeaderEpoch)>,
}

/// Sees the endings of one core's machines through, for as long as it is polled.
pub(crate) async fn send_markers(host: &impl Host) {
    let endings = host.coordinators().endings.take().expect("a core has one sender of markers");
    // After an error the ending is the next coordinator's, which finds it in the log.
    endings.for_each_concurrent(None, async |ending| _ = conclude(host, &ending).await).await;
}

async fn conclude(host: &impl Host, ending: &Ending) -> Result<(), Code> {
    host.coordinators().transactions.settled(in_office(host, ending, |_, _| ())?).await?;
    let (mut unmarked, mut pause) = (partitions(&host.image(), ending), FIRST_PAUSE);
    loop {
        let orders = orders(&host.image(), ending, &unmarked).into_iter();
        let calls = orders.map(|(target, order)| host.call(target, Call::Mark(order)));
        for reply in join_all(calls).await {
            if let Some(Reply::Marked(marked)) = reply {
                marked.iter().for_each(|partition| _ = unmarked.remove(partition));
            }
        }
        let image = host.image();
        unmarked.retain(|&partition| image.partition(partition).is_some());
        if unmarked.is_empty() {
            return in_office(host, ending, |machine, context| machine.complete(ending, context))
                .map(drop);
        }
        host.sleep(pause).await;
        pause = LAST_PAUSE.min(pause * 2);
        _ = in_office(host, ending, |_, _| ())?;
    }
}

/// A step of the very machine that made the decision.
fn in_office(
    host: &impl Host,
    ending: &Ending,
    event: impl FnOnce(&mut Transactions, &mut Context<'_>),
) -> Result<Tentative<()>, Code> {
    let partition = home(&host.image(), &ending.id)?;
    let epoch = LeaderEpoch(ending.marker.coordinator_epoch);
    host.engine().bounds(partition, Some(epoch)).map_err(|_| Code::NotCoordinator)?;
    host.coordinators().transactions.step(partition, event)
}

/// Without those of deleted topics.
fn partitions(image: &Image, ending: &Ending) -> BTreeSet<PartitionId> {
    let topics = ending.partitions.iter().filter_map(|(name, indexes)| {
        let topic = *image.topic_ids.get(name)?;
        Some(indexes.iter().map(move |&index| PartitionId { topic, index }))
    });
    topics.flatten().collect()
}

fn orders(
    image: &Image,
    &Ending { marker, generation, serial, .. }: &Ending,
    partitions: &BTreeSet<PartitionId>,
) -> BTreeMap<Target, Order> {
    let mut orders = BTreeMap::new();
    for &partition in partitions {
        if let Some((target, epoch)) = leader(image, partition) {
            let empty = Order { marker, generation, serial, partitions: Vec::new() };
            orders.entry(target).or_insert(empty).partitions.push((partition, epoch));
        }
    }
    orders
}

/// The leader's side. Gives the partitions that need the marker no more.
pub(super) async fn write(host: &impl Host, order: Order) -> Vec<PartitionId> {
    let (mut marked, mut appended) = (Vec::new(), Vec::new());
    for &(partition, epoch) in &order.partitions {
        match append(host, &order, partition, epoch) {
            Ok(marker) => appended.push((partition, marker)),
            // The producer has gone on to a later epoch here, so this transaction is not open.
            Err(PartitionError::InvalidProducerEpoch) => marked.push(partition),
            Err(_) => {}
        }
    }
    let mut expiry = host.sleep(ANSWER_LIMIT);
    for (partition, marker) in appended {
        if before(&mut expiry, host.engine().acknowledged(&marker)).await == Some(Ok(())) {
            marked.push(partition);
        }
    }
    marked
}

fn append(
    host: &impl Host,
    &Order { marker, generation, serial, .. }: &Order,
    partition: PartitionId,
    epoch: LeaderEpoch,
) -> Result<Appended, PartitionError> {
    let append = || host.engine().append_marker_once(partition, epoch, marker, generation, serial);
    if host.image().topic_ids.get(OFFSETS_TOPIC) != Some(&partition.topic) {
        return append();
    }
    // In one step, so that the offsets count before anyone hears of the marker (KAFKA-17507).
    let step = host.coordinators().groups.step(partition, |groups, _| {
        append().inspect(|appended| {
            if !appended.is_retry() {
                groups.end_transaction(marker);
            }
        })
    });
    step.map_err(|_| PartitionError::NotLeader)?.value
}
