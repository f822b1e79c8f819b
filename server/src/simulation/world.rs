//! What every part of one run shares.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use stave_protocol::PartitionId;

use super::Counts;
use super::compaction::Table;
use super::executor::{Executor, Process};
use super::ledger::Ledger;
use super::network::Network;
use super::node::Node;
use super::quorum::Quorum;
use super::scenario::Plan;

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) executor: Rc<Executor>,
    pub(super) rng: RefCell<Rng>,
    pub(super) network: Network,
    pub(super) quorum: Quorum,
    /// A node's index is its broker id.
    pub(super) nodes: Vec<Node>,
    pub(super) ledger: RefCell<Ledger>,
    pub(super) table: Table,
    pub(super) counts: RefCell<Counts>,
    pub(super) narrate: bool,
    /// The controller wants an `Instant`. Only distances from this one matter.
    pub(super) origin: Instant,
}

pub(super) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

impl World {
    pub(super) fn now(&self) -> Duration {
        self.executor.now()
    }

    pub(super) fn instant(&self) -> Instant {
        self.origin + self.now()
    }

    pub(super) fn draw(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub(super) fn one_in(&self, chances: u64) -> bool {
        self.draw(0..chances) == 0
    }

    pub(super) fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        self.rng.borrow_mut().choice(items).cloned()
    }

    pub(super) fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + Unpin + use<> {
        self.executor.sleep(wait)
    }

    pub(super) fn sleep_ms(&self, range: Range<u64>) -> impl Future<Output = ()> + Unpin + use<> {
        self.sleep(Duration::from_micros(self.draw(range.start * 1000..range.end * 1000)))
    }

    pub(super) fn spawn<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        process: Process,
        task: impl FnOnce(Rc<Self>) -> F,
    ) {
        self.executor.spawn(process, task(self.clone()));
    }

    pub(super) fn count(&self, what: &'static str, times: u64) {
        *self.counts.borrow_mut().entry(what).or_default() += times;
    }

    pub(super) fn note(&self, event: impl Display) {
        if self.narrate {
            println!("{:>10.3} ms  {event}", self.now().as_secs_f64() * 1e3);
        }
    }

    pub(super) fn partitions(&self) -> Vec<PartitionId> {
        let image = self.quorum.latest();
        let topics = image.topics.values();
        let of = |topic: &std::sync::Arc<crate::metadata::Topic>| {
            let (id, count) = (topic.id, topic.partitions.len() as i32);
            (0..count).map(move |index| PartitionId { topic: id, index })
        };
        topics.flat_map(of).collect()
    }
}
