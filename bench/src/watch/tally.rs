//! The stages of the measured writes, summed over the brokers and over each one's restarts.

use futures::future::join_all;
use stave_protocol::stages::{Snapshot, Summary};
use stave_protocol::tags::SNAPSHOT_TAG;
use tokio::sync::Mutex;

use super::inquiry::Inquirer;

/// Counts from each broker's first snapshot to its latest, so a dead one keeps what it had.
pub(crate) struct Tally(Vec<Mutex<Account>>);

/// Locked while its broker is asked, since a snapshot out of order would pass for a restart.
struct Account {
    inquirer: Inquirer,
    latest: Option<Snapshot>,
    gained: Snapshot,
}

impl Tally {
    pub(super) fn new(inquirers: Vec<Inquirer>) -> Self {
        let account = |inquirer| Account { inquirer, latest: None, gained: Snapshot::default() };
        Self(inquirers.into_iter().map(account).map(Mutex::new).collect())
    }

    /// Takes a snapshot from every broker that gives one. Cancel-safe.
    pub(crate) async fn update(&self) {
        join_all(self.0.iter().map(async |account| account.lock().await.update().await)).await;
    }

    pub(crate) async fn summary(&self) -> Option<Summary> {
        let mut all = Snapshot::default();
        for account in &self.0 {
            all.add(&account.lock().await.gained);
        }
        all.summary()
    }
}

impl Account {
    async fn update(&mut self) {
        // The broker may have restarted, and a connection to its last run would cost this snapshot.
        self.inquirer.hang_up();
        let answer = self.inquirer.ask::<Snapshot>(SNAPSHOT_TAG).await;
        if let Some(snapshot) = answer.and_then(|answer| answer.tagged)
            && let Some(earlier) = self.latest.replace(snapshot.clone())
        {
            self.gained.add(&snapshot.since(&earlier));
        }
    }
}
