//! The controller's connection to each broker, by which it learns at once that a process has ended.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use stave_protocol::{BrokerEpoch, BrokerId};
use tokio::sync::mpsc;

use crate::cluster::raft::Quorum;
use crate::metadata::{Broker, BrokerStatus};

/// A request that a process sent before it ended can bring its session back.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// One run of a broker. It listened before it had this epoch, so a later refusal is about this run.
pub(super) type Life = (BrokerId, BrokerEpoch);

/// Watches every broker that is not fenced, and reports those that are gone.
pub(super) async fn watch_brokers(quorum: &Quorum, gone: mpsc::Sender<Life>) -> Infallible {
    let mut images = quorum.images();
    let (mut watched, mut watches) = (BTreeMap::new(), FuturesUnordered::new());
    loop {
        let image = images.borrow_and_update().clone();
        let live = image.brokers.iter().filter(|(_, one)| one.status != BrokerStatus::Fenced);
        let live: BTreeMap<_, _> = live.map(|(&id, one)| ((id, one.epoch), one)).collect();
        watched.retain(|life, _| live.contains_key(life));
        for (life, broker) in live {
            watched.entry(life).or_insert_with(|| {
                // Dropping the handle ends the watch.
                let watch = watch(quorum, life, broker.clone(), &gone);
                let (watch, handle) = futures::FutureExt::remote_handle(watch);
                watches.push(watch);
                handle
            });
        }
        drop(image);
        tokio::select! {
            Ok(()) = images.changed() => {}
            Some(()) = watches.next() => {}
            else => std::future::pending().await,
        }
    }
}

async fn watch(quorum: &Quorum, life: Life, broker: Broker, gone: &mpsc::Sender<Life>) {
    loop {
        quorum.until_gone(life.0, &broker.internal, broker.incarnation).await;
        _ = gone.send(life).await;
        tokio::time::sleep(REPEAT_DELAY).await;
    }
}
