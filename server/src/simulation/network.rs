//! The network: delays, one-way cuts, lost messages and reset connections.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use stave_engine::{Inbound, IsrProposal, MemoryDisk, Outbound};

use super::executor::Process;
use super::{World, ms};

#[derive(Default)]
pub(super) struct Network {
    /// No message gets from the first process of a pair to the second.
    pub(super) cuts: RefCell<Vec<(Process, Process)>>,
    /// Whether messages are sometimes lost or very late.
    pub(super) unreliable: Cell<bool>,
}

/// One end of a connection. As with TCP, frames arrive in order or the connection ends.
pub(super) struct Socket {
    route_in: (Process, Process),
    outgoing: UnboundedSender<(Duration, Bytes)>,
    incoming: UnboundedReceiver<(Duration, Bytes)>,
}

pub(super) fn connection(near: Process, far: Process) -> (Socket, Socket) {
    let (out, back) = (mpsc::unbounded(), mpsc::unbounded());
    let near_end = Socket { route_in: (far, near), outgoing: out.0, incoming: back.1 };
    (near_end, Socket { route_in: (near, far), outgoing: back.0, incoming: out.1 })
}

impl World {
    fn fault_strikes(&self, chances: u64, what: &'static str) -> bool {
        let happens = self.network.unreliable.get() && self.one_in(chances);
        if happens {
            self.count(what, 1);
        }
        happens
    }

    fn latency(&self) -> Duration {
        let most_us = if self.fault_strikes(60, "late messages") { 400_000 } else { 2000 };
        Duration::from_micros(self.draw(20..most_us))
    }

    fn is_cut(&self, route: (Process, Process)) -> bool {
        self.network.cuts.borrow().contains(&route)
    }

    /// Carries one message, and says whether it arrived.
    pub(super) async fn travel(&self, from: Process, to: Process) -> bool {
        self.sleep(self.latency()).await;
        !self.is_cut((from, to)) && !self.fault_strikes(50, "lost messages")
    }

    /// Carries a link's frames until it ends.
    pub(super) async fn carry(
        self: &Rc<Self>,
        Socket { route_in, outgoing, mut incoming }: Socket,
        (inbound, mut outbound): (Inbound<MemoryDisk>, Outbound<MemoryDisk>),
    ) {
        let sending = async {
            loop {
                let mut frame = Bytes::from(outbound.next_frame().await.concat());
                frame.advance(4);
                _ = outgoing.unbounded_send((self.now() + self.latency(), frame));
            }
        };
        let receiving = async {
            loop {
                let next = incoming.next().await;
                if let Some((arrival, _)) = next {
                    self.sleep(arrival.saturating_sub(self.now())).await;
                }
                while self.is_cut(route_in) {
                    self.sleep(ms(50)).await;
                }
                match next {
                    Some((_, frame)) if !self.fault_strikes(300, "reset connections") => {
                        inbound.receive(frame).expect("engines keep to the protocol");
                    }
                    _ => break,
                }
            }
        };
        tokio::select! {
            biased;
            () = inbound.maintain() => {}
            () = receiving => {}
            () = sending => {}
        }
    }
}

pub(super) async fn cut_during(
    world: &World,
    routes: Vec<(Process, Process)>,
    outage: impl Future,
) -> bool {
    world.network.cuts.borrow_mut().extend(&routes);
    outage.await;
    world.network.cuts.borrow_mut().retain(|route| !routes.contains(route));
    true
}

/// Sometimes holds back a proposal that adds a replica, and cuts that replica off meanwhile.
pub(super) async fn delay_isr_addition(world: &World, leader: Process, proposal: &IsrProposal) {
    let image = world.quorum.latest();
    let isr = &image.partition(proposal.partition).unwrap().1.state.isr;
    if let Some((joiner, _)) = proposal.isr.iter().find(|(broker, _)| !isr.contains(broker))
        && world.network.unreliable.get()
        && world.one_in(6)
    {
        world.count("fault: held ISR addition", 1);
        cut_during(
            world,
            vec![(leader, Process::Broker(joiner.0 as usize))],
            world.sleep_ms(300..1000),
        )
        .await;
    }
}
