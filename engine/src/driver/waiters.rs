//! The tasks that are waiting for something on one core.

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

/// One task's place. Dropping it gives the place up, so a cancelled wait leaves nothing behind.
pub(super) struct Ticket<'a> {
    waiters: &'a Waiters,
    key: (Wake, u64),
}

impl Waiters {
    pub(super) fn enrol(&self, wake: Wake, waker: &Waker) -> Ticket<'_> {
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
