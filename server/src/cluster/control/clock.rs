//! Drives the [`NodeClock`], and publishes it for the shards.

use std::convert::Infallible;
use std::time::Duration;

use stave_protocol::BrokerId;
use tokio::sync::watch;

use super::now;
use crate::cluster::controller::NodeClock;
use crate::cluster::raft::Quorum;
use crate::metadata::Format;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Reports this node's date to the controller, and takes the cluster's time from each answer.
pub(super) async fn synchronize(
    node: BrokerId,
    quorum: &Quorum,
    published: &watch::Sender<NodeClock>,
) -> Infallible {
    if quorum.images().wait_for(|image| image.format >= Format::V2).await.is_err() {
        return std::future::pending().await;
    }
    let (mut clock, host) = (*published.borrow(), &quorum.identity().host);
    loop {
        let sent_at = now();
        let answer = quorum.ask(clock.request(node, sent_at, host.date_ms())).await;
        for warning in clock.handle_answer(&answer, sent_at, now(), host.date_ms()) {
            tracing::warn!("{warning}");
        }
        published.send_replace(clock);
        tokio::time::sleep(clock.delay(REPORT_INTERVAL)).await;
    }
}
