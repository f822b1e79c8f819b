//! Connections between nodes, with the delays and faults that TCP would show.
//!
//! Bytes are never lost or reordered. A cut holds them back until it heals, as retransmission does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use stave_protocol::BrokerId;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Faults {
    /// Nothing gets from the first node to the second.
    pub(super) cuts: BTreeSet<(BrokerId, BrokerId)>,
    /// The first node cannot dial the second's internal port. The second's own connections work.
    pub(super) blocked_ports: BTreeSet<(BrokerId, BrokerId)>,
    /// These machines have no power, so they do not even refuse a connection.
    pub(super) powered_off: BTreeSet<BrokerId>,
}

/// One incarnation of a node, as the network knows it.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) node: BrokerId,
    /// Closes when the process ends.
    pub(super) port: mpsc::UnboundedSender<DuplexStream>,
}

/// One direction of a connection.
#[derive(Clone, Copy)]
struct Path {
    from: BrokerId,
    to: BrokerId,
    /// Whether `from` dialled.
    is_outbound: bool,
}

pub(super) struct Network {
    pub(super) faults: watch::Sender<Faults>,
    state: Mutex<State>,
}

struct State {
    rng: Rng,
    round_trip: Duration,
    listeners: BTreeMap<BrokerId, Endpoint>,
    messages: u64,
}

impl Network {
    pub(super) fn new(rng: Rng) -> Self {
        let (round_trip, listeners) = (Duration::ZERO, BTreeMap::new());
        let state = State { rng, round_trip, listeners, messages: 0 };
        Self { faults: watch::Sender::default(), state: Mutex::new(state) }
    }

    pub(super) fn set_round_trip(&self, round_trip: Duration) {
        self.state.lock().unwrap().round_trip = round_trip;
    }

    /// How many messages have been sent, attempts to connect included.
    pub(super) fn messages(&self) -> u64 {
        self.state.lock().unwrap().messages
    }

    pub(super) fn listen(&self, endpoint: Endpoint) {
        self.state.lock().unwrap().listeners.insert(endpoint.node, endpoint);
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        caller: &Endpoint,
        to: BrokerId,
    ) -> io::Result<DuplexStream> {
        let there = Path { from: caller.node, to, is_outbound: true };
        let back = Path { from: to, to: caller.node, is_outbound: false };
        self.travel(there).await;
        let callee = self.state.lock().unwrap().listeners.get(&to).cloned();
        let callee = callee.filter(|callee| !callee.port.is_closed());
        self.travel(back).await;
        let callee = callee.ok_or(io::ErrorKind::ConnectionRefused)?;

        let ((callers, near), (far, callees)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
        let ((sent, answers), (answered, messages)) = (split(near), split(far));
        tokio::spawn(self.clone().carry(there, caller.clone(), sent, messages));
        tokio::spawn(self.clone().carry(back, callee.clone(), answered, answers));
        _ = callee.port.send(callees);
        Ok(callers)
    }

    /// Delivers what `sender` writes, and then that it has closed the connection or has ended.
    async fn carry(
        self: Arc<Self>,
        path: Path,
        sender: Endpoint,
        mut source: ReadHalf<DuplexStream>,
        mut sink: WriteHalf<DuplexStream>,
    ) {
        loop {
            let mut bytes = Vec::with_capacity(4096);
            tokio::select! {
                biased;
                () = sender.port.closed() => {}
                _ = read_all_written(&mut source, &mut bytes) => {}
            }
            self.travel(path).await;
            if bytes.is_empty() || sink.write_all(&bytes).await.is_err() {
                return drop(sink.shutdown().await);
            }
        }
    }

    async fn travel(&self, Path { from, to, is_outbound }: Path) {
        let delay = {
            let state = &mut *self.state.lock().unwrap();
            state.messages += 1;
            (state.round_trip / 2).mul_f64(0.9 + 0.2 * state.rng.f64())
        };
        let is_open = |faults: &Faults| {
            !(faults.cuts.contains(&(from, to))
                || (is_outbound && faults.blocked_ports.contains(&(from, to)))
                || faults.powered_off.contains(&from)
                || faults.powered_off.contains(&to))
        };
        _ = self.faults.subscribe().wait_for(is_open).await;
        sleep(delay).await;
    }
}

/// Reads all that has been written, so that a long message takes no more trips than a short one.
async fn read_all_written(source: &mut ReadHalf<DuplexStream>, bytes: &mut Vec<u8>) {
    _ = source.read_buf(bytes).await;
    while source
        .read_buf(bytes)
        .now_or_never()
        .is_some_and(|read| read.is_ok_and(|count| count > 0))
    {}
}
