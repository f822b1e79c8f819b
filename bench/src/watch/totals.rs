//! What each broker counts during a load: the stages of its writes, and its usage.

use std::collections::BTreeMap;

use futures::future::join_all;
use stave_protocol::BrokerId;
use stave_protocol::stages::Snapshot;
use stave_protocol::tags::{SNAPSHOT_TAG, USAGE_TAG};
use stave_protocol::usage::{Load, Usage};
use tokio::sync::Mutex;

use super::poller::Poller;

/// Counts from each broker's first snapshot to its latest, so a dead one keeps what it had.
pub(crate) struct Totals(Vec<Mutex<Counting>>);

/// Locked while its broker is asked, since a snapshot out of order would pass for a restart.
struct Counting {
    poller: Poller,
    latest_snapshot: Option<Snapshot>,
    totals: BrokerTotals,
}

/// All of it is empty for a broker that is not Stave.
#[derive(Clone, Default)]
pub(crate) struct BrokerTotals {
    /// The measured writes that it led, over all its restarts.
    pub(crate) writes: Snapshot,
    /// At the start of the warm-up.
    first_usage: Option<Usage>,
    /// At the end of the warm-up, or after the broker's last restart.
    measured_from: Option<Usage>,
    last_usage: Option<Usage>,
}

impl Totals {
    pub(super) fn new(pollers: Vec<Poller>) -> Self {
        let counting =
            |poller| Counting { poller, latest_snapshot: None, totals: Default::default() };
        Self(pollers.into_iter().map(counting).map(Mutex::new).collect())
    }

    /// Notes how things stand before the warm-up.
    pub(super) async fn begin(&self) {
        join_all(self.0.iter().map(async |one| one.lock().await.read_usage().await)).await;
    }

    /// Takes a snapshot from every broker that gives one. Cancel-safe.
    pub(crate) async fn update(&self) {
        join_all(self.0.iter().map(async |one| one.lock().await.update().await)).await;
    }

    pub(crate) async fn by_broker(&self) -> BTreeMap<BrokerId, BrokerTotals> {
        let mut all = BTreeMap::new();
        for counting in &self.0 {
            let counting = counting.lock().await;
            all.insert(counting.poller.broker, counting.totals.clone());
        }
        all
    }
}

impl Counting {
    async fn update(&mut self) {
        // The broker may have restarted, and a stale connection would lose this snapshot.
        self.poller.disconnect();
        let answer = self.poller.ask::<Snapshot>(SNAPSHOT_TAG).await;
        let Some(snapshot) = answer.and_then(|answer| answer.tagged) else { return };
        if let Some(earlier) = self.latest_snapshot.replace(snapshot.clone()) {
            self.totals.writes.add(&snapshot.since(&earlier));
        }
        self.read_usage().await;
        let BrokerTotals { measured_from, last_usage, .. } = &mut self.totals;
        let incarnation = |usage: &Option<Usage>| usage.as_ref().map(|usage| usage.incarnation);
        if incarnation(measured_from) != incarnation(last_usage) {
            measured_from.clone_from(last_usage);
        }
    }

    async fn read_usage(&mut self) {
        if let Some(usage) =
            self.poller.ask::<Usage>(USAGE_TAG).await.and_then(|answer| answer.tagged)
        {
            self.totals.first_usage.get_or_insert_with(|| usage.clone());
            self.totals.last_usage = Some(usage);
        }
    }
}

impl BrokerTotals {
    /// Over the measured load.
    pub(crate) fn load(&self) -> Option<Load> {
        self.last_usage.as_ref()?.since(self.measured_from.as_ref()?)
    }

    /// The first and the last, so with the warm-up between them.
    pub(crate) fn usage(&self) -> Option<(&Usage, &Usage)> {
        self.first_usage.as_ref().zip(self.last_usage.as_ref())
    }

    /// Whether this broker saw the controller fence `other`.
    pub(crate) fn saw_fenced(&self, other: BrokerId) -> bool {
        self.usage().is_some_and(|(first, last)| {
            first.incarnation == last.incarnation
                && last.fencings.get(&other) > first.fencings.get(&other)
        })
    }
}
