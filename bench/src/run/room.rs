//! Keeps a benchmark from filling the brokers' disks.
//!
//! Each directory keeps a part of what it had free when the benchmark began. A run may write what
//! would fit above that even if all its replicas were on the one disk, as they are on one machine. If
//! they are not, the disk fills more slowly than that, and each later reading allows more.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kafka_protocol::messages::DescribeLogDirsRequest;
use stave_client::{Bootstrap, Client};

use crate::generator::{Bound, Budget};
use crate::workload::{Rate, Workload};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const DELETION_WAIT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// A directory keeps a tenth of its size, or this if that is more, or half of its free space if that is less.
const KEPT_MIN_BYTES: u64 = 1 << 30;
/// What a run may write on brokers that do not tell their free space.
const BLIND_BYTES: u64 = 1_000_000_000;
/// What `--rate max` is assumed to write, to judge whether a warm-up fits.
const MAX_RATE_BYTES_PER_S: f64 = 1e9;

pub(super) struct Room {
    bootstrap: Bootstrap,
    replicas: u64,
    /// By a broker's address and one of its directories.
    kept_bytes: RefCell<BTreeMap<(String, String), u64>>,
    /// By the address of each broker that has told its free space in the current run.
    shares: RefCell<BTreeMap<String, Share>>,
    /// What the first run was allowed.
    first_room: OnceCell<u64>,
}

/// What one broker's fullest directory allows.
#[derive(Clone, Copy)]
struct Share {
    /// What it had to spare when the run began.
    first_spare: u64,
    /// What the run may write in all.
    allowed: u64,
}

impl Share {
    fn new(spare: u64, replicas: u64) -> Self {
        Self { first_spare: spare, allowed: spare / replicas }
    }

    /// Takes a reading that was made some time after `written` bytes had been sent.
    fn update(&mut self, spare: u64, written: u64, replicas: u64) {
        // A follower that lags has yet to store what was written, so only used space counts as stored.
        let stored = written.min(self.first_spare.saturating_sub(spare));
        self.allowed = if spare == 0 { 0 } else { self.allowed.max(stored + spare / replicas) };
    }
}

impl Room {
    /// `bootstrap` has the address of every broker.
    pub(super) fn new(bootstrap: Bootstrap, replicas: usize) -> Self {
        let (kept_bytes, shares, first_room) = Default::default();
        Self { bootstrap, replicas: replicas as u64, kept_bytes, shares, first_room }
    }

    /// The budget for a new run. It waits briefly for the last run's topic to give its space back.
    pub(super) async fn budget(&self, workload: &Workload) -> Budget {
        let ask = async |address: &String| {
            let spare = self.spare_bytes(&mut self.client(address)).await?;
            Some((address.clone(), Share::new(spare, self.replicas)))
        };
        let started = Instant::now();
        loop {
            let answers = join_all(self.bootstrap.addresses().iter().map(ask)).await;
            self.shares.replace(answers.into_iter().flatten().collect());
            let room = self.least_allowed();
            if room >= self.first_room.get_or_init(|| room) / 10 * 9
                || started.elapsed() > DELETION_WAIT
            {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL / 5).await;
        }
        let given = workload.max_write_mb.map(|size| (size.saturating_mul(1_000_000), Bound::Flag));
        let cautious = self.shares.borrow().is_empty().then_some((BLIND_BYTES, Bound::Caution));
        Budget::new(self.least_allowed(), given.or(cautious))
    }

    /// Follows the brokers' free space for as long as it is polled, unless none of them tells it.
    pub(super) async fn watch(&self, budget: &Budget) -> Infallible {
        let follow = async |address: &String| -> Infallible {
            let mut client = self.client(address);
            loop {
                let written = budget.written();
                tokio::time::sleep(POLL_INTERVAL).await;
                let Some(spare) = self.spare_bytes(&mut client).await else { continue };
                let new = Share::new(spare, self.replicas);
                self.shares.borrow_mut().entry(address.clone()).or_insert(new).update(
                    spare,
                    written,
                    self.replicas,
                );
                budget.set_room(self.least_allowed());
            }
        };
        if !self.shares.borrow().is_empty() {
            join_all(self.bootstrap.addresses().iter().map(follow)).await;
        }
        std::future::pending().await
    }

    fn client(&self, address: &str) -> Client {
        Client::new(self.bootstrap.at([address.to_owned()]))
    }

    fn least_allowed(&self) -> u64 {
        self.shares.borrow().values().map(|share| share.allowed).min().unwrap_or(u64::MAX)
    }

    /// What a broker has free beyond what it keeps, if it tells its free space (KIP-827).
    async fn spare_bytes(&self, client: &mut Client) -> Option<u64> {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        let response = client.call(&request, ANSWER_TIMEOUT).await.ok()?;
        let spare = response.results.iter().filter_map(|directory| {
            let size = u64::try_from(directory.total_bytes).ok()?;
            let free = u64::try_from(directory.usable_bytes).ok()?;
            let key = (client.bootstrap().addresses()[0].clone(), directory.log_dir.to_string());
            let kept = *self.kept_bytes.borrow_mut().entry(key).or_insert(kept_bytes(size, free));
            Some(free.saturating_sub(kept))
        });
        spare.min()
    }
}

fn kept_bytes(size: u64, free: u64) -> u64 {
    (size / 10).max(KEPT_MIN_BYTES).min(free / 2)
}

/// Whether the warm-up is sure to leave at least half of the budget for the measured load.
pub(super) fn has_room_for_warm_up(workload: &Workload, budget: &Budget) -> bool {
    let bytes_per_s = match workload.rate {
        Rate::PerSecond(rate) => {
            MAX_RATE_BYTES_PER_S.min(rate.get() as f64 * workload.record_bytes as f64)
        }
        Rate::Max => MAX_RATE_BYTES_PER_S,
    };
    // A long warm-up is there for a reason, and the budget may grow while it runs.
    let judged = workload.warm_up.min(POLL_INTERVAL * 2);
    bytes_per_s * judged.as_secs_f64() <= budget.allowed().0 as f64 / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_keeps_a_tenth_and_a_small_or_nearly_full_one_half_of_what_is_free() {
        const GB: u64 = 1_000_000_000;
        assert_eq!(kept_bytes(1000 * GB, 900 * GB), 100 * GB);
        assert_eq!(kept_bytes(1000 * GB, 20 * GB), 10 * GB);
        assert_eq!(kept_bytes(GB / 2, GB / 4), GB / 8);
    }

    #[test]
    fn a_broker_allows_more_only_as_it_stores_what_was_written() {
        let after = |spare, written| {
            let mut share = Share::new(900, 3);
            share.update(spare, written, 3);
            share.allowed
        };
        let [own_disk, shared_disk, lagging, filled] = [(600, 300), (300, 200), (900, 300), (0, 1)];
        assert_eq!(
            [own_disk, shared_disk, lagging, filled].map(|(spare, written)| after(spare, written)),
            [500, 300, 300, 0]
        );
    }

    #[test]
    fn a_budget_ends_at_the_lesser_of_its_bounds_and_names_that_one() {
        let budget = Budget::new(100, Some((150, Bound::Flag)));
        budget.spend(100).unwrap();
        assert!(budget.spend(1).unwrap_err().to_string().contains("could fill"));
        budget.set_room(1000);
        budget.spend(40).unwrap();
        assert!(budget.spend(40).unwrap_err().to_string().contains("--max-write"));
    }
}
