//! Calls to another node's control thread, over a small pool of connections.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stave_protocol::BrokerId;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::host::Duplex;
use super::wire::{self, Envelope, Message, Reply, Report};
use super::{Host, Identity};
use crate::net::{Address, greeting};

/// One connection, with at most one message in flight.
pub(super) struct Connection {
    stream: BufReader<Box<dyn Duplex>>,
    probe_timeout: Duration,
}

impl Connection {
    /// `limit` is the timeout for connecting, and for each probe.
    pub(super) async fn open(
        host: &dyn Host,
        address: &Address,
        limit: Duration,
    ) -> io::Result<Self> {
        let attempt = async {
            let mut stream = host.connect(address).await?;
            wire::send(&mut stream, &greeting::for_control()).await?;
            Ok(Self { stream: BufReader::new(stream), probe_timeout: limit })
        };
        timeout(limit, attempt).await?
    }

    /// The reply, and how long it took.
    async fn exchange(&mut self, envelope: &Envelope) -> io::Result<(Reply, Duration)> {
        let sent_at = Instant::now();
        wire::send(&mut self.stream, &wire::encode(envelope)?).await?;
        Ok((wire::read(&mut self.stream).await?, sent_at.elapsed()))
    }

    /// The node's report, and the round trip.
    pub(super) async fn probe(&mut self) -> io::Result<(Report, Duration)> {
        let probe = Envelope { founding: None, message: Message::Probe };
        as_report(timeout(self.probe_timeout, self.exchange(&probe)).await??)
    }

    pub(super) async fn closed(&mut self) -> io::Error {
        self.stream.read_u8().await.err().unwrap_or_else(wrong_reply)
    }
}

#[derive(Clone)]
pub(super) struct Peer(Arc<Pool>);

struct Pool {
    caller: Arc<Identity>,
    address: Address,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl Peer {
    pub(super) fn new(caller: Arc<Identity>, address: Address, connections_max: usize) -> Self {
        let permits = Arc::new(Semaphore::new(connections_max));
        Self(Arc::new(Pool { caller, address, idle: Mutex::default(), permits }))
    }

    pub(super) fn address(&self) -> &Address {
        &self.0.address
    }

    /// Sends a message and waits for its reply. A refusal is an error.
    pub(super) async fn call(&self, message: Message, limit: Duration) -> io::Result<Reply> {
        match self.timed_call(message, limit).await?.0 {
            Reply::Refused(reason) => Err(io::Error::other(reason)),
            reply => Ok(reply),
        }
    }

    pub(super) async fn probe(&self) -> io::Result<Report> {
        Ok(self.timed_probe().await?.0)
    }

    /// The report, and the round trip without the time to connect.
    pub(super) async fn timed_probe(&self) -> io::Result<(Report, Duration)> {
        as_report(self.timed_call(Message::Probe, self.0.caller.timeouts.probe()).await?)
    }

    /// The exchange runs to its end even if the caller is cancelled. Otherwise each cancelled call
    /// would drop its connection, and leave a stalled node one more to accept.
    async fn timed_call(&self, message: Message, limit: Duration) -> io::Result<(Reply, Duration)> {
        let pool = self.0.clone();
        let permit = pool.permits.clone().acquire_owned().await.expect("the semaphore stays open");
        let exchange = tokio::spawn(async move {
            let _permit = permit;
            let outcome = timeout(limit, pool.exchange(message))
                .await
                .unwrap_or_else(|late| Err(late.into()));
            if outcome.is_err() {
                // The node has probably restarted, and the other connections are dead too.
                pool.idle.lock().expect("no holder panics").clear();
            }
            outcome
        });
        exchange.await?
    }
}

impl Pool {
    async fn exchange(&self, message: Message) -> io::Result<(Reply, Duration)> {
        let Self { caller, address, .. } = self;
        let kept = self.idle.lock().expect("no holder panics").pop();
        let mut connection = match kept {
            Some(connection) => connection,
            None => Connection::open(&*caller.host, address, caller.timeouts.probe()).await?,
        };
        let reply = connection.exchange(&Envelope { founding: caller.founding(), message }).await?;
        self.idle.lock().expect("no holder panics").push(connection);
        Ok(reply)
    }
}

fn as_report((reply, round_trip): (Reply, Duration)) -> io::Result<(Report, Duration)> {
    match reply {
        Reply::Report(report) => Ok((*report, round_trip)),
        _ => Err(wrong_reply()),
    }
}

pub(super) fn wrong_reply() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply does not match the message")
}

impl Identity {
    pub(super) fn peer(self: &Arc<Self>, node: BrokerId, recorded: &Address, limit: usize) -> Peer {
        Peer::new(self.clone(), self.locate(node, recorded), limit)
    }
}
