//! Relays between the voters, so that a link can be slowed or cut without any privilege.
//!
//! Each voter is told its own set of ports for the others, so the port says who calls. Replication
//! is the exception: every follower dials the address that a leader has for itself, and is known by
//! its introduction. A cut holds bytes back and closes nothing, as TCP does when packets are lost.
//! A broker's death is not hidden: its connections end, and its relays refuse new ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use stave_client::runtime::on_thread;
use stave_client::timeouts::BACKOFF;
use stave_client::{Context, Error};
use stave_protocol::BrokerId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::Port;

const GREETING_BYTES: usize = 12;
/// How a greeting ends when it is for the control thread.
const CONTROL: [u8; 2] = [0xff; 2];
const CHUNK_BYTES: usize = 64 << 10;
/// For each direction of a connection. A sender that fills it waits, which adds to any delay.
const IN_FLIGHT_MAX_BYTES: usize = 16 << 20;
/// What a small chunk counts for, which bounds the number of chunks too.
const CHUNK_COST_MIN_BYTES: usize = 256;

/// What happens to the bytes that one broker sends to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// They pass.
    #[default]
    Open,
    /// Each arrives this much later.
    Delayed(Duration),
    /// Each connection carries this many bytes a second.
    Slow(usize),
    /// They wait until the link is restored.
    Cut,
}

/// A sender and a receiver.
type Direction = (usize, usize);

#[derive(Default)]
struct Conditions {
    links: BTreeMap<Direction, LinkState>,
    /// For each follower, a delay that applies only to the batches that it is sent.
    follower_delays: BTreeMap<usize, Duration>,
    dead: BTreeSet<usize>,
}

impl Conditions {
    /// Never zero, since a timer would round that up to its next tick.
    fn delay(&self, direction: Direction, to_follower: Option<usize>) -> Option<Duration> {
        let delay = match self.links.get(&direction) {
            Some(&LinkState::Delayed(delay)) => delay,
            _ => *self.follower_delays.get(&to_follower?)?,
        };
        (!delay.is_zero()).then_some(delay)
    }
}

/// Dropping it ends every relay.
pub(super) struct Network {
    ports: BTreeMap<Direction, Port>,
    conditions: watch::Sender<Conditions>,
    _thread: Box<dyn Send + Sync>,
}

impl Network {
    /// Takes each voter's internal address, in order of `node.id`.
    pub(super) fn start(voters: &[SocketAddr]) -> Result<Self, Error> {
        let (conditions, watched) = watch::channel(Conditions::default());
        let (mut ports, mut relays) = (BTreeMap::new(), Vec::new());
        for (callee, &target) in (1..).zip(voters) {
            for caller in 1..=voters.len() {
                let port = Port::reserve(None)?;
                let listener = std::net::TcpListener::bind(port.address())
                    .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
                    .context("cannot open a relay")?;
                ports.insert((caller, callee), port);
                relays.push(
                    Relay { caller, callee, target, conditions: watched.clone() }.run(listener),
                );
            }
        }
        let all = async { futures::future::try_join_all(relays).await.context("a relay failed") };
        Ok(Self { ports, conditions, _thread: Box::new(on_thread("relays".into(), all)) })
    }

    /// Where `caller` is to find `callee`, if both are voters.
    pub(super) fn address(&self, caller: usize, callee: usize) -> Option<SocketAddr> {
        self.ports.get(&(caller, callee)).map(Port::address)
    }

    pub(super) fn set(&self, direction: Direction, link: LinkState) {
        assert!(self.ports.contains_key(&direction), "only links between voters have relays");
        self.conditions.send_modify(|now| _ = now.links.insert(direction, link));
    }

    pub(super) fn delay_follower(&self, node: usize, delay: Duration) {
        self.conditions.send_modify(|now| _ = now.follower_delays.insert(node, delay));
    }

    pub(super) fn restore(&self) {
        self.conditions.send_modify(|now| {
            now.links.clear();
            now.follower_delays.clear();
        });
    }

    pub(super) fn set_dead(&self, node: usize, is_dead: bool) {
        self.conditions.send_modify(|now| {
            _ = if is_dead { now.dead.insert(node) } else { now.dead.remove(&node) };
        });
    }
}

#[derive(Clone)]
struct Relay {
    caller: usize,
    callee: usize,
    target: SocketAddr,
    conditions: watch::Receiver<Conditions>,
}

impl Relay {
    async fn run(self, listener: std::net::TcpListener) -> io::Result<()> {
        let address = listener.local_addr()?;
        let mut listener = TcpListener::from_std(listener)?;
        loop {
            self.serve(listener).await?;
            self.until(|now| !now.dead.contains(&self.callee)).await;
            // A child that was just forked may still hold a copy of the old listener.
            listener = loop {
                match TcpListener::bind(address).await {
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse => sleep(BACKOFF).await,
                    bound => break bound?,
                }
            };
        }
    }

    /// Returns when the callee dies.
    async fn serve(&self, listener: TcpListener) -> io::Result<()> {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = self.until(|now| now.dead.contains(&self.callee)) => return Ok(()),
                accepted = listener.accept() => {
                    connections.spawn(self.clone().join(accepted?.0));
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn join(self, mut near: TcpStream) -> io::Result<()> {
        let (opening, follower) = read_opening(&mut near).await?;
        let caller = follower.unwrap_or(self.caller);
        let (outward, back) = ((caller, self.callee), (self.callee, caller));
        self.passable(outward).await;
        let mut far = TcpStream::connect(self.target).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        far.write_all(&opening).await?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        let there = self.carry(outward, None, from_near, to_far);
        let back = self.carry(back, follower, from_far, to_near);
        tokio::select! {
            carried = futures::future::try_join(there, back) => carried.map(drop),
            () = self.until(|now| now.dead.contains(&caller)) => Ok(()),
        }
    }

    /// The end of the stream travels like its bytes, so a cut hides that too.
    async fn carry(
        &self,
        direction: Direction,
        to_follower: Option<usize>,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
    ) -> io::Result<()> {
        let room = &Semaphore::new(IN_FLIGHT_MAX_BYTES);
        let (departures, mut arrivals) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                let permit = room.acquire_many(length.max(CHUNK_COST_MIN_BYTES) as u32).await;
                let _ = departures.send((Instant::now(), buffer[..length].to_vec(), permit));
            }
            Ok(())
        };
        let write = async {
            while let Some((sent_at, chunk, _permit)) = arrivals.recv().await {
                self.passable(direction).await;
                let delay = self.conditions.borrow().delay(direction, to_follower);
                if let Some(delay) = delay {
                    let lifted = self.until(|now| now.delay(direction, to_follower).is_none());
                    _ = timeout_at(sent_at + delay, lifted).await;
                }
                if let Some(bytes_per_second) = self.rate(direction) {
                    sleep(Duration::from_secs_f64(chunk.len() as f64 / bytes_per_second as f64))
                        .await;
                }
                sink.write_all(&chunk).await?;
            }
            self.passable(direction).await;
            sink.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// Waits out a cut.
    async fn passable(&self, direction: Direction) {
        self.until(|now| now.links.get(&direction) != Some(&LinkState::Cut)).await;
    }

    fn rate(&self, direction: Direction) -> Option<usize> {
        match self.conditions.borrow().links.get(&direction) {
            Some(&LinkState::Slow(bytes_per_second)) => Some(bytes_per_second.max(1)),
            _ => None,
        }
    }

    async fn until(&self, holds: impl FnMut(&Conditions) -> bool) {
        if self.conditions.clone().wait_for(holds).await.is_err() {
            // The network is gone, and this thread is about to end.
            std::future::pending().await
        }
    }
}

/// Reads a connection's greeting and, from a follower, its introduction. Returns those bytes and
/// the follower's id.
async fn read_opening(socket: &mut TcpStream) -> io::Result<(Vec<u8>, Option<usize>)> {
    let mut greeting = [0; GREETING_BYTES];
    socket.read_exact(&mut greeting).await?;
    if greeting.ends_with(&CONTROL) {
        return Ok((greeting.into(), None));
    }
    let size = socket.read_u32().await?;
    let mut introduction = vec![0; CHUNK_BYTES.min(size as usize)];
    socket.read_exact(&mut introduction).await?;
    let ((_first_founding, follower), _) =
        postcard::take_from_bytes::<(&[u8], BrokerId)>(&introduction).map_err(io::Error::other)?;
    Ok(([&greeting[..], &size.to_be_bytes(), &introduction].concat(), Some(follower.0 as usize)))
}
