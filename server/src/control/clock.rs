//! Drives the [`NodeClock`], and publishes it for the shards.

use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime};

use stave_engine::BrokerId;
use tokio::sync::watch;

use crate::controller::NodeClock;
use crate::metadata::Format;
use crate::quorum::Quorum;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// This machine's date, which may be wrong. Only a [`NodeClock`] should be given it.
pub(crate) fn machine_date_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// Reports this node's date to the controller, and takes the cluster's time from each answer.
pub(super) async fn synchronize(
    node: BrokerId,
    quorum: &Quorum,
    published: &watch::Sender<NodeClock>,
) -> Infallible {
    if quorum.images().wait_for(|image| image.format >= Format::V2).await.is_err() {
        return std::future::pending().await;
    }
    let mut clock = *published.borrow();
    loop {
        let sent_at = Instant::now();
        let answer = quorum.ask(clock.request(node, sent_at, machine_date_ms())).await;
        for warning in clock.handle_answer(&answer, sent_at, Instant::now(), machine_date_ms()) {
            tracing::warn!("{warning}");
        }
        published.send_replace(clock);
        tokio::time::sleep(clock.delay(REPORT_INTERVAL)).await;
    }
}
