//! What each account owes, for all the shards of a broker and without a lock.
//!
//! An account is one number: the time by which its rate will have paid for its bytes. Once that has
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
    throttled: [(AtomicU64, AtomicU64); 2],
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

    /// Books `bytes`, and says how long the account must now wait, in whole milliseconds. A new rate
    /// makes a new account, so a debt does not outlast the quota under which it was run up.
    pub(crate) fn charge(&self, account: Account<'_>, bytes: usize, now: Instant) -> Duration {
        let now_ns = now.saturating_duration_since(self.began_at).as_nanos() as u64;
        let cost_ns = bytes as u128 * 1_000_000_000 / u128::from(account.bytes_per_s.get());
        let cost_ns = u64::try_from(cost_ns).unwrap_or(u64::MAX);
        let add = |paid_at_ns: u64| paid_at_ns.max(now_ns).saturating_add(cost_ns);
        let slot = self.slot(self.hasher.hash_one(account), now_ns);
        let (Ok(before) | Err(before)) =
            slot.paid_at_ns.fetch_update(Relaxed, Relaxed, |before| Some(add(before)));

        let wait = Duration::from_nanos(add(before) - now_ns).saturating_sub(BURST);
        let wait_ms = wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64;
        if wait_ms > 0 {
            let (requests, total_ms) = &self.throttled[account.flow as usize];
            requests.fetch_add(1, Relaxed);
            total_ms.fetch_add(wait_ms, Relaxed);
        }
        Duration::from_millis(wait_ms)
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
