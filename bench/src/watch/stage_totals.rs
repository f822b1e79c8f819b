//! The stages of the measured writes, summed over the brokers and over each one's restarts.

use futures::future::join_all;
use stave_protocol::stages::{Snapshot, Summary};
use stave_protocol::tags::SNAPSHOT_TAG;
use tokio::sync::Mutex;

use super::poller::Poller;

/// Counts from each broker's first snapshot to its latest, so a dead one keeps what it had.
pub(crate) struct StageTotals(Vec<Mutex<BrokerTotals>>);

/// Locked while its broker is asked, since a snapshot out of order would pass for a restart.
struct BrokerTotals {
    poller: Poller,
    latest: Option<Snapshot>,
    gained: Snapshot,
}

impl StageTotals {
    pub(super) fn new(pollers: Vec<Poller>) -> Self {
        let totals = |poller| BrokerTotals { poller, latest: None, gained: Snapshot::default() };
        Self(pollers.into_iter().map(totals).map(Mutex::new).collect())
    }

    /// Takes a snapshot from every broker that gives one. Cancel-safe.
    pub(crate) async fn update(&self) {
        join_all(self.0.iter().map(async |totals| totals.lock().await.update().await)).await;
    }

    pub(crate) async fn summary(&self) -> Option<Summary> {
        let mut all = Snapshot::default();
        for totals in &self.0 {
            all.add(&totals.lock().await.gained);
        }
        all.summary()
    }
}

impl BrokerTotals {
    async fn update(&mut self) {
        // The broker may have restarted, and a stale connection would lose this snapshot.
        self.poller.disconnect();
        let answer = self.poller.ask::<Snapshot>(SNAPSHOT_TAG).await;
        if let Some(snapshot) = answer.and_then(|answer| answer.tagged)
            && let Some(earlier) = self.latest.replace(snapshot.clone())
        {
            self.gained.add(&snapshot.since(&earlier));
        }
    }
}
