//! Bounds the memory of compiled patterns in one partition of `__consumer_offsets`.
//!
//! Every unfinished pattern has a place in one queue, and only the first few stay compiled between
//! slices. The others are compiled again for each slice, which is enough for a usual pattern. A
//! costly one needs several slices for a single name, so it has to reach the front. It will, since
//! a pattern goes to the back once it has decided a name.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

/// Each takes up to 1.25 MiB, with its cache.
pub(super) const COMPILED_PATTERNS_MAX: usize = 4;

/// The numbers of the places that are taken. A clone is the same queue.
#[derive(Clone, Default)]
pub(in crate::coordinator::groups) struct PatternQueue(Rc<RefCell<BTreeSet<u64>>>);

/// A place in the queue, until it is dropped.
pub(super) struct Place {
    queue: PatternQueue,
    number: u64,
}

impl PatternQueue {
    pub(super) fn join(&self) -> Place {
        let mut numbers = self.0.borrow_mut();
        let number = numbers.last().map_or(0, |last| last + 1);
        numbers.insert(number);
        Place { queue: self.clone(), number }
    }
}

impl Place {
    /// Once this is true it stays true, since nothing joins ahead of a place.
    pub(super) fn is_at_front(&self) -> bool {
        self.queue.0.borrow().range(..self.number).nth(COMPILED_PATTERNS_MAX - 1).is_none()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.queue.0.borrow_mut().remove(&self.number);
    }
}
