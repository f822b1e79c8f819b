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

/// A dead broker is reported repeatedly, since a request that it sent earlier can unfence it.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// A broker listens before it gets an epoch, so a later refused connection ends that epoch.
pub(super) type BrokerAtEpoch = (BrokerId, BrokerEpoch);

/// Watches every broker that is not fenced, and reports those that are gone.
pub(super) async fn watch_brokers(
    quorum: &Quorum,
    gone: mpsc::Sender<BrokerAtEpoch>,
) -> Infallible {
    let mut images = quorum.images();
    let (mut watched, mut watches) = (BTreeMap::new(), FuturesUnordered::new());
    loop {
        let image = images.borrow_and_update().clone();
        let live = image.brokers.iter().filter(|(_, one)| one.status != BrokerStatus::Fenced);
        let live: BTreeMap<_, _> = live.map(|(&id, one)| ((id, one.epoch), one)).collect();
        watched.retain(|key, _| live.contains_key(key));
        for (key, broker) in live {
            watched.entry(key).or_insert_with(|| {
                // Dropping the handle ends the watch.
                let watch = watch(quorum, key, broker.clone(), &gone);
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

async fn watch(
    quorum: &Quorum,
    key: BrokerAtEpoch,
    broker: Broker,
    gone: &mpsc::Sender<BrokerAtEpoch>,
) {
    loop {
        quorum.until_gone(key.0, &broker.internal, broker.incarnation).await;
        _ = gone.send(key).await;
        tokio::time::sleep(REPEAT_DELAY).await;
    }
}
