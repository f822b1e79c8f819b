//! Incidents in which processes, machines and links fail, and every disk keeps what it had.

use std::rc::Rc;
use std::time::Duration;

use stave_protocol::BrokerId;
use tokio::time::sleep;

use super::world::{World, ms};

impl World {
    /// Any number of faults at once. Nothing need work in the meantime, and nothing may be lost.
    pub(super) async fn random_faults(self: &Rc<Self>) {
        for _ in 0..self.draw(2..12) {
            let any = || self.pick(self.nodes()).unwrap();
            let node = self.controller().filter(|_| self.one_in(2)).unwrap_or_else(any);
            let faults = &self.site.network.faults;
            match self.draw(0..8) {
                0 | 1 => self.crash(node),
                2 => {
                    let cut = if self.one_in(2) { (node, any()) } else { (any(), node) };
                    self.record("one-way cuts", cut);
                    faults.send_modify(|faults| _ = faults.cuts.insert(cut));
                }
                3 => self.partition(&[node, any()]),
                4 => {
                    self.record("blocked ports", node);
                    self.block_port(node, self.nodes());
                }
                5 => {
                    self.crash(node);
                    self.start(node);
                }
                _ => {
                    tracing::info!("== all is mended");
                    self.heal();
                }
            }
            sleep(self.limit(ms(1000), 8).mul_f64((self.draw(0..100) as f64 / 100.0).powi(2)))
                .await;
        }
        self.heal();
    }

    fn crash(&self, node: BrokerId) {
        if self.one_in(2) {
            self.record("kills", node);
            self.kill(node);
        } else {
            self.record("power cuts", node);
            self.cut_power(node);
        }
    }

    fn block_port(&self, node: BrokerId, callers: Vec<BrokerId>) {
        let callers = callers.into_iter().filter(|&caller| caller != node);
        let pairs = callers.map(|caller| (caller, node));
        self.site.network.faults.send_modify(|faults| faults.blocked_ports.extend(pairs));
    }

    /// Cuts `side` off from the other nodes, both ways.
    pub(super) fn partition(&self, side: &[BrokerId]) {
        self.record("partitions", side);
        let others = self.nodes().into_iter().filter(|node| !side.contains(node));
        let cuts =
            others.flat_map(|other| side.iter().flat_map(move |&one| [(one, other), (other, one)]));
        self.site.network.faults.send_modify(|faults| faults.cuts.extend(cuts));
    }

    /// The controller alone fails, and another must take over quickly.
    pub(super) async fn fail_over(&self) {
        let old = self.await_controller().await;
        self.record("failovers", old);
        let limit = match self.draw(0..3) {
            0 => {
                self.kill(old);
                self.limit(ms(300), 40)
            }
            1 => {
                self.cut_power(old);
                self.limit(ms(1200), 40)
            }
            _ => {
                self.partition(&[old]);
                self.limit(ms(1200), 40)
            }
        };
        tokio::join!(self.expect_successor(old, limit), self.expect_fenced_alone(old));
    }

    /// A broker other than the controller falls silent.
    pub(super) async fn silence_a_broker(&self) {
        let controller = self.await_controller().await;
        let brokers = self.nodes().into_iter().filter(|id| self.machines[id].is_broker);
        let Some(node) = self.pick(brokers.filter(|&id| id != controller)) else { return };
        self.record("silent brokers", node);
        self.partition(&[node]);
        self.expect_fenced_alone(node).await;
    }

    /// A broker that has just failed must be fenced within 2 s on a LAN, and no other with it.
    async fn expect_fenced_alone(&self, node: BrokerId) {
        self.ledger.borrow_mut().fenced.clear();
        let is_fenced =
            async || !self.machines[&node].is_broker || self.ledger.borrow().fenced.contains(&node);
        self.expect("the broker is fenced", self.limit(ms(1800), 40), is_fenced).await;
        self.expect_none_fenced_but(Some(node), self.limit(ms(1500), 10)).await;
    }

    pub(super) async fn expect_none_fenced_but(&self, failed: Option<BrokerId>, time: Duration) {
        sleep(time).await;
        let fenced = &self.ledger.borrow().fenced;
        assert!(fenced.iter().all(|&one| Some(one) == failed), "{fenced:?} were fenced");
    }

    /// The controller's heartbeats still arrive, but no broker can reach it.
    pub(super) async fn block_the_controllers_port(&self) {
        let old = self.await_controller().await;
        let brokers =
            Vec::from_iter(self.nodes().into_iter().filter(|id| self.machines[id].is_broker));
        if brokers.iter().any(|broker| self.voters().contains(broker)) {
            self.record("controllers that could not be dialled", old);
            self.block_port(old, self.nodes());
            self.expect_successor(old, self.limit(ms(4000), 40)).await;
        } else {
            self.record("controllers that only the brokers could not dial", old);
            self.block_port(old, brokers);
            self.expect_successor(old, self.limit(ms(6000), 40)).await;
        }
    }

    async fn expect_successor(&self, old: BrokerId, limit: Duration) {
        let other = self.pick(self.nodes().into_iter().filter(|&node| node != old)).unwrap();
        let has_taken_over = async || {
            let status = self.control(other).unwrap().quorum_status(limit).await;
            status.is_ok_and(|status| status.leader != old)
        };
        self.expect("another node is the controller", limit, has_taken_over).await;
    }

    /// No node may go on saying that there is a controller.
    pub(super) async fn lose_the_majority(&self) {
        let (controller, voters) = (self.await_controller().await, self.voters());
        self.record("losses of the majority", controller);
        let others = voters.iter().filter(|&&node| node != controller);
        others.take(voters.len().div_ceil(2)).for_each(|&node| self.crash(node));
        let has_none = |node| self.view(node).is_none_or(|view| view.controller.is_none());
        let none_has = async || self.nodes().into_iter().all(has_none);
        self.expect("no node names a controller", self.limit(ms(6000), 20), none_has).await;
    }

    pub(super) async fn await_controller(&self) -> BrokerId {
        let limit = self.limit(ms(20_000), 100);
        self.expect("there is a controller", limit, async || self.controller().is_some()).await;
        self.controller().unwrap()
    }
}
