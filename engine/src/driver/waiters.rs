//! The tasks that are waiting for something on one shard.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::Waker;

use crate::replicas::Wake;

#[derive(Default)]
pub(super) struct Waiters(RefCell<State>);

#[derive(Default)]
struct State {
    wakers: BTreeMap<(Wake, u64), Waker>,
    tickets: u64,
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
        let wakers = &mut self.0.borrow_mut().wakers;
        let waiting = wakers.extract_if((wake, 0)..=(wake, u64::MAX), |_, _| true);
        waiting.for_each(|(_, waker)| waker.wake());
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.waiters.0.borrow_mut().wakers.remove(&self.key);
    }
}
