//! The tasks that are waiting for something on one shard.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use stave_protocol::PartitionId;

use crate::replicas::Wake;

#[derive(Default)]
pub(super) struct Waiters(RefCell<State>);

#[derive(Default)]
struct State {
    wakers: BTreeMap<(Wake, u64), Waker>,
    tickets: u64,
    /// Which watches have each partition, and which partitions have news for each watch.
    watches: BTreeSet<(PartitionId, u64)>,
    news: BTreeMap<u64, BTreeSet<PartitionId>>,
}

/// One task's registration. Dropping it unregisters the task, so a cancelled wait leaks nothing.
pub(super) struct Ticket<'a> {
    waiters: &'a Waiters,
    key: (Wake, u64),
}

impl Waiters {
    pub(super) fn register(&self, wake: Wake, waker: &Waker) -> Ticket<'_> {
        let state = &mut *self.0.borrow_mut();
        state.tickets += 1;
        let key = (wake, state.tickets);
        state.wakers.insert(key, waker.clone());
        Ticket { waiters: self, key }
    }

    pub(super) fn wake(&self, wake: Wake) {
        let State { wakers, watches, news, .. } = &mut *self.0.borrow_mut();
        let mut wake_all = |wake| {
            let waiting = wakers.extract_if((wake, 0)..=(wake, u64::MAX), |_, _| true);
            waiting.for_each(|(_, waker)| waker.wake());
        };
        wake_all(wake);
        if let Wake::Partition(partition) = wake {
            for &(_, watch) in watches.range((partition, 0)..=(partition, u64::MAX)) {
                news.entry(watch).or_default().insert(partition);
                wake_all(Wake::Watch(watch));
            }
        }
    }

    pub(super) fn new_watch(&self) -> u64 {
        let state = &mut *self.0.borrow_mut();
        state.tickets += 1;
        state.tickets
    }

    pub(super) fn watch(&self, partition: PartitionId, watch: u64) {
        self.0.borrow_mut().watches.insert((partition, watch));
    }

    pub(super) fn unwatch(&self, partition: PartitionId, watch: u64) {
        self.0.borrow_mut().watches.remove(&(partition, watch));
    }

    pub(super) fn has_news(&self, watch: u64) -> bool {
        self.0.borrow().news.contains_key(&watch)
    }

    pub(super) fn take_news(&self, watch: u64) -> BTreeSet<PartitionId> {
        self.0.borrow_mut().news.remove(&watch).unwrap_or_default()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.waiters.0.borrow_mut().wakers.remove(&self.key);
    }
}
