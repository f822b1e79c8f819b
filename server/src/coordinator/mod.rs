//! A shard's group and transaction coordinators, which the simulator drives in the same way.

pub(crate) mod groups;
mod runtime;
pub(crate) mod transactions;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::mpsc;
use futures::future::LocalBoxFuture;
use stave_engine::{Disk, Engine};

use self::groups::Groups;
use self::runtime::Coordinator;
pub(crate) use self::runtime::{Context, Machine, Tentative, partition_for};
use self::transactions::{Decision, Transactions};
use crate::config::{GroupConfig, TransactionConfig};
use crate::metadata::Image;

pub(crate) struct Coordinators<D> {
    pub(crate) groups: Coordinator<Groups, D>,
    pub(crate) transactions: Coordinator<Transactions, D>,
    /// The receiver, until [`transactions::send_markers`] takes it.
    pub(crate) queue: Cell<Option<mpsc::UnboundedReceiver<Decision>>>,
}

/// Finds the coordinator for a type of state machine among a shard's coordinators.
pub(crate) trait HostedMachine: Machine + Sized + 'static {
    fn coordinator<D>(coordinators: &Coordinators<D>) -> &Coordinator<Self, D>;
}

impl HostedMachine for Groups {
    fn coordinator<D>(coordinators: &Coordinators<D>) -> &Coordinator<Self, D> {
        &coordinators.groups
    }
}

impl HostedMachine for Transactions {
    fn coordinator<D>(coordinators: &Coordinators<D>) -> &Coordinator<Self, D> {
        &coordinators.transactions
    }
}

impl<D: Disk + 'static> Coordinators<D> {
    pub(crate) fn new(
        engine: &Rc<Engine<D>>,
        groups: GroupConfig,
        limits: TransactionConfig,
    ) -> Rc<Self> {
        let (queue, receiver) = mpsc::unbounded();
        Rc::new(Self {
            groups: Coordinator::new(engine.clone(), groups),
            transactions: Coordinator::new(
                engine.clone(),
                transactions::TransactionSetup { limits, queue },
            ),
            queue: Cell::new(Some(receiver)),
        })
    }

    /// Takes an image that the engine has just applied. Returns a task to spawn for each partition
    /// that the shard has come to lead. For `pause`, see [`Coordinator::load`].
    pub(crate) fn update(
        self: &Rc<Self>,
        image: &Arc<Image>,
        pause: impl AsyncFn(bool) + Clone + 'static,
    ) -> Vec<LocalBoxFuture<'static, ()>> {
        let mut loads = Vec::new();
        self.update_one::<Groups>(image, &pause, &mut loads);
        self.update_one::<Transactions>(image, &pause, &mut loads);
        loads
    }

    fn update_one<M: HostedMachine>(
        self: &Rc<Self>,
        image: &Arc<Image>,
        pause: &(impl AsyncFn(bool) + Clone + 'static),
        loads: &mut Vec<LocalBoxFuture<'static, ()>>,
    ) {
        for (partition, epoch) in M::coordinator(self).update(image) {
            let (all, pause) = (self.clone(), pause.clone());
            let load = async move { M::coordinator(&all).load(partition, epoch, pause).await };
            loads.push(load.boxed_local());
        }
    }

    /// Runs the timers. A few calls a second are enough.
    pub(crate) fn tick(&self) {
        self.groups.tick();
        self.transactions.tick();
    }
}
