//! All of one core's coordinators. A shard and a simulated broker drive them in the same way.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::mpsc;
use futures::future::LocalBoxFuture;
use stave_engine::{Disk, Engine};

use super::groups::Groups;
use super::transactions::{Ending, Transactions};
use super::{Coordinator, Machine, transactions};
use crate::config::{GroupConfig, TransactionConfig};
use crate::metadata::Image;

pub(crate) struct Coordinators<D> {
    pub(crate) groups: Coordinator<Groups, D>,
    pub(crate) transactions: Coordinator<Transactions, D>,
    /// Until [`transactions::send_markers`] takes it.
    pub(crate) endings: Cell<Option<mpsc::UnboundedReceiver<Ending>>>,
}

/// A kind of machine that every core has a coordinator for.
pub(crate) trait Hosted: Machine + Sized + 'static {
    fn among<D>(coordinators: &Coordinators<D>) -> &Coordinator<Self, D>;
}

impl Hosted for Groups {
    fn among<D>(coordinators: &Coordinators<D>) -> &Coordinator<Self, D> {
        &coordinators.groups
    }
}

impl Hosted for Transactions {
    fn among<D>(coordinators: &Coordinators<D>) -> &Coordinator<Self, D> {
        &coordinators.transactions
    }
}

impl<D: Disk + 'static> Coordinators<D> {
    pub(crate) fn new(
        engine: &Rc<Engine<D>>,
        groups: GroupConfig,
        limits: TransactionConfig,
    ) -> Rc<Self> {
        let (endings, receiver) = mpsc::unbounded();
        Rc::new(Self {
            groups: Coordinator::new(engine.clone(), groups),
            transactions: Coordinator::new(
                engine.clone(),
                transactions::TransactionSetup { limits, endings },
            ),
            endings: Cell::new(Some(receiver)),
        })
    }

    /// Takes metadata that the core has just acted on. Gives a task to spawn for each partition
    /// that it has come to lead. For `pause`, see [`Coordinator::load`].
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

    fn update_one<M: Hosted>(
        self: &Rc<Self>,
        image: &Arc<Image>,
        pause: &(impl AsyncFn(bool) + Clone + 'static),
        loads: &mut Vec<LocalBoxFuture<'static, ()>>,
    ) {
        for (partition, epoch) in M::among(self).update(image) {
            let (all, pause) = (self.clone(), pause.clone());
            let load = async move { M::among(&all).load(partition, epoch, pause).await };
            loads.push(load.boxed_local());
        }
    }

    /// Runs the timers. A few calls a second are enough.
    pub(crate) fn tick(&self) {
        self.groups.tick();
        self.transactions.tick();
    }
}
