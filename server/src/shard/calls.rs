//! Calls from one shard to another, for transactions. Within a broker they take no socket.
//!
//! A shard has one connection to each shard of another broker that it has called lately. Calls on it
//! are numbered, and are answered in any order. The callee answers each within its own time limit,
//! so a call that outlasts that proves the connection dead.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use stave_engine::{DirectDisk, Engine, Peer};
use tokio::sync::Semaphore;

use super::link::{self, Purpose};
use crate::coordinator::transactions::{ANSWER_TIMEOUT, Call, Host, Reply, Target};
use crate::coordinator::{Coordinators, transactions};
use crate::net::{self, FrameReader, FrameWriter, Task};
use crate::shard::Shard;

/// The most calls in flight on one connection. Further calls wait at the caller.
const CALLS_MAX: usize = 1024;
/// A call names each partition once, in about 25 bytes, and a request has at most 200,000.
const FRAME_BYTES_MAX: usize = 8 << 20;
const CALL_TIMEOUT: Duration = ANSWER_TIMEOUT.saturating_add(Duration::from_secs(2));
/// The caller closes a connection after this, and the callee after twice as long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

type Waiting = (Call, oneshot::Sender<Reply>);

#[derive(Default)]
pub(crate) struct Links(RefCell<BTreeMap<Peer, Link>>);

struct Link {
    calls: flume::Sender<Waiting>,
    _task: Task<()>,
}

impl Host for Rc<Shard> {
    type Disk = DirectDisk;

    fn engine(&self) -> &Engine<DirectDisk> {
        &self.engine
    }

    fn coordinators(&self) -> &Coordinators<DirectDisk> {
        &self.coordinators
    }

    async fn call(&self, Target { broker, shard }: Target, call: Call) -> Option<Reply> {
        if broker != self.config.node_id {
            let epoch = self.image().brokers.get(&broker)?.epoch;
            return call_peer(self, Peer { broker, epoch, shard }, call).await;
        }
        self.run_on(shard, async move |shard| transactions::answer(&shard, call).await).await.ok()
    }

    async fn producer_id(&self) -> Option<i64> {
        self.control.producer_id().await.ok()
    }

    fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + Unpin {
        net::sleep(wait)
    }
}

async fn call_peer(shard: &Rc<Shard>, peer: Peer, call: Call) -> Option<Reply> {
    let (calls, (reply, answer)) = (link_to(shard, peer), oneshot::channel());
    let exchange = async {
        calls.send_async((call, reply)).await.ok()?;
        answer.await.ok()
    };
    let answered = net::timeout(CALL_TIMEOUT, exchange).await;
    if answered.is_none() {
        shard.links.0.borrow_mut().retain(|_, link| !link.calls.same_channel(&calls));
    }
    answered?
}

/// The queue of calls to `peer`, which is dialled if there is no live connection.
fn link_to(shard: &Rc<Shard>, peer: Peer) -> flume::Sender<Waiting> {
    let is_live = |link: &Link| !link.calls.is_disconnected();
    if let Some(link) = shard.links.0.borrow().get(&peer).filter(|link| is_live(link)) {
        return link.calls.clone();
    }
    let ((calls, waiting), caller) = (flume::bounded(CALLS_MAX), shard.clone());
    let _task = net::spawn(async move {
        let Err(error) = carry(&caller, peer, &waiting).await;
        tracing::debug!(?peer, "a link for calls ended: {error}");
        // The queue lives as long as any sender, so drain it to fail its callers at once.
        waiting.drain().for_each(drop);
    });
    let mut links = shard.links.0.borrow_mut();
    links.retain(|_, link| is_live(link));
    links.insert(peer, Link { calls: calls.clone(), _task });
    calls
}

/// The caller's end of a connection.
async fn carry(
    shard: &Shard,
    peer: Peer,
    waiting: &flume::Receiver<Waiting>,
) -> io::Result<Infallible> {
    let (mut reader, mut writer) = link::dial(shard, peer, Purpose::Call).await?;
    let (permits, unanswered) = (Semaphore::new(CALLS_MAX), RefCell::new(BTreeMap::new()));
    let sending = async {
        let mut number = 0_u64;
        loop {
            let permit = permits.acquire().await.expect("the semaphore stays open");
            let next = net::timeout(IDLE_TIMEOUT, waiting.recv_async()).await;
            let (call, reply) = next.and_then(Result::ok).ok_or(io::ErrorKind::TimedOut)?;
            number += 1;
            unanswered.borrow_mut().insert(number, (reply, permit));
            writer.push(link::encode(&(number, call)));
            if waiting.is_empty() || permits.available_permits() == 0 {
                writer.flush().await?;
            }
        }
    };
    let receiving = async {
        loop {
            let (number, answer) = link::receive(&mut reader, FRAME_BYTES_MAX).await?;
            let (reply, _permit) =
                unanswered.borrow_mut().remove(&number).ok_or(io::ErrorKind::InvalidData)?;
            _ = reply.send(answer);
        }
    };
    tokio::select! {
        ended = sending => ended,
        ended = receiving => ended,
    }
}

/// The callee's end.
pub(super) async fn answer(
    shard: &Rc<Shard>,
    reader: FrameReader,
    mut writer: FrameWriter,
) -> io::Result<Infallible> {
    let calls = stream::try_unfold(reader, async |mut reader| {
        let next =
            net::timeout(2 * IDLE_TIMEOUT, link::receive(&mut reader, FRAME_BYTES_MAX)).await;
        let numbered: (u64, Call) = next.ok_or(io::ErrorKind::TimedOut)??;
        io::Result::Ok(Some((numbered, reader)))
    });
    let reply =
        async |(number, call)| Ok(link::encode(&(number, transactions::answer(shard, call).await)));
    let replies = calls.map_ok(reply).try_buffer_unordered(CALLS_MAX).ready_chunks(CALLS_MAX);
    let mut replies = std::pin::pin!(replies);
    while let Some(ready) = replies.next().await {
        for frame in ready {
            writer.push(frame?);
        }
        net::timeout(CALL_TIMEOUT, writer.flush()).await.ok_or(io::ErrorKind::TimedOut)??;
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
