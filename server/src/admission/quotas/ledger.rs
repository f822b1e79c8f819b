//! What each account owes, for all the shards of a broker and without a lock.
//!
//! An account is one number: the time by which its rate will have paid for its use. Once that has
//! passed, the account is as good as new and its slot is free, so the table has a fixed size and
//! needs no sweeping. An account that finds no free slot shares one, which can only slow it down.
//! Two shards that claim a slot in the same instant may book one request to the wrong account.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Account, Flow};

/// How far an account may run ahead of its rate before it has to wait.
const BURST: Duration = Duration::from_secs(1);
/// As in Kafka, where it is 11 windows of a second. Topics are often created many at a time.
const MUTATIONS_BURST: Duration = Duration::from_secs(11);
/// The wait for request time has a limit, so many connections together could owe ever more. As in
/// Kafka, no more than this is remembered.
const REQUEST_TIME_MEMORY: Duration = Duration::from_secs(11);
/// A request is served only while its account would wait no longer than this, so a debt is at most
/// this and one request from each shard. Connections that share a quota and pause as they are told
/// seldom get this far.
const DEBT_MAX: Duration = Duration::from_secs(5);
/// An account is in one of this many neighbouring slots.
const GROUP_SLOTS: usize = 8;

pub(crate) struct Ledger<S = RandomState> {
    began_at: Instant,
    /// Keyed in a broker, so that nobody can choose a client id that lands on another's slot.
    hasher: S,
    /// Allocated for the first account.
    slots: OnceLock<Box<[Slot]>>,
    /// For each flow, how many requests were throttled, and for how many milliseconds in all.
    throttled: [(AtomicU64, AtomicU64); Flow::ALL.len()],
}

#[derive(Default)]
struct Slot {
    account: AtomicU64,
    paid_at_ns: AtomicU64,
}

impl Ledger {
    pub(crate) const SLOTS: usize = 1 << 16;
}

impl<S: BuildHasher + Default> Ledger<S> {
    pub(crate) fn new(now: Instant) -> Self {
        let (hasher, slots, throttled) = Default::default();
        Self { began_at: now, hasher, slots, throttled }
    }

    /// Books `amount`, and says how long the account must now wait, in whole milliseconds. A new rate
    /// makes a new account, so a debt does not outlast the quota under which it was run up.
    pub(crate) fn book(&self, account: Account<'_>, amount: usize, now: Instant) -> Duration {
        let now_ns = now.saturating_duration_since(self.began_at).as_nanos() as u64;
        let (burst, most_ns) = match account.flow {
            Flow::Produce | Flow::Fetch => (BURST, u64::MAX),
            Flow::RequestTime => (BURST, now_ns + REQUEST_TIME_MEMORY.as_nanos() as u64),
            Flow::Mutations => (MUTATIONS_BURST, u64::MAX),
        };
        let cost_ns = cost_ns(account, amount);
        let add = |paid_at_ns: u64| paid_at_ns.max(now_ns).saturating_add(cost_ns).min(most_ns);
        let slot = self.slot(self.hasher.hash_one(account), now_ns);
        let (Ok(before) | Err(before)) =
            slot.paid_at_ns.fetch_update(Relaxed, Relaxed, |before| Some(add(before)));

        let wait = Duration::from_nanos(add(before) - now_ns).saturating_sub(burst);
        Duration::from_millis(wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64)
    }

    /// Takes back an amount that was booked for work that was then not done.
    pub(crate) fn refund(&self, account: Account<'_>, amount: usize, now: Instant) {
        let now_ns = now.saturating_duration_since(self.began_at).as_nanos() as u64;
        let less = |before: u64| Some(before.saturating_sub(cost_ns(account, amount)));
        let slot = self.slot(self.hasher.hash_one(account), now_ns);
        _ = slot.paid_at_ns.fetch_update(Relaxed, Relaxed, less);
    }

    /// Counts a request that is told to wait.
    pub(crate) fn count_throttle(&self, flow: Flow, wait: Duration) {
        let (requests, total_ms) = &self.throttled[flow as usize];
        requests.fetch_add(1, Relaxed);
        total_ms.fetch_add(wait.as_millis() as u64, Relaxed);
    }

    /// Whether the account owes so much that nothing more may be booked to it for now.
    pub(crate) fn is_overdrawn(&self, account: Account<'_>, now: Instant) -> bool {
        let now_ns = now.saturating_duration_since(self.began_at).as_nanos() as u64;
        let paid_at_ns = self.slot(self.hasher.hash_one(account), now_ns).paid_at_ns.load(Relaxed);
        Duration::from_nanos(paid_at_ns.saturating_sub(now_ns)) > BURST + DEBT_MAX
    }

    /// How many requests have been told to wait, and for how long in all.
    pub(crate) fn throttled(&self, flow: Flow) -> (u64, Duration) {
        let (requests, total_ms) = &self.throttled[flow as usize];
        (requests.load(Relaxed), Duration::from_millis(total_ms.load(Relaxed)))
    }

    fn slot(&self, account: u64, now_ns: u64) -> &Slot {
        let slots =
            self.slots.get_or_init(|| (0..Ledger::SLOTS).map(|_| Slot::default()).collect());
        let first = account as usize % (Ledger::SLOTS / GROUP_SLOTS) * GROUP_SLOTS;
        let group = &slots[first..first + GROUP_SLOTS];
        if let Some(own) = group.iter().find(|slot| slot.account.load(Relaxed) == account) {
            return own;
        }
        let least = group.iter().min_by_key(|slot| slot.paid_at_ns.load(Relaxed));
        let least = least.expect("a group has slots");
        if least.paid_at_ns.load(Relaxed) <= now_ns {
            least.account.store(account, Relaxed);
        }
        least
    }
}

/// How long the account's rate takes to pay for `amount`.
fn cost_ns(Account { flow, rate, .. }: Account<'_>, amount: usize) -> u64 {
    match flow {
        Flow::Produce | Flow::Fetch => {
            u64::try_from(amount as u128 * 1_000_000_000 / u128::from(rate.get()))
                .unwrap_or(u64::MAX)
        }
        Flow::RequestTime => (amount as f64 * 100.0 / flow.value(rate)) as u64,
        Flow::Mutations => (amount as f64 * 1e9 / flow.value(rate)) as u64,
    }
}
