//! Keeps a shard's links: it dials each leader's shard that it follows, and accepts links from others.
//!
//! The frames of a replication link are the engine's. Any other link is handed to its module.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use stave_engine::{DirectDisk, Inbound, Outbound, Peer};

use super::link::{HANDSHAKE_TIMEOUT, Introduction, Purpose, dial, identity, receive};
use super::{calls, lag, probe};
use crate::net::{self, Connection, FrameReader, FrameWriter, Task};
use crate::shard::Shard;

const FIRST_REDIAL: Duration = Duration::from_millis(5);
const LAST_REDIAL: Duration = Duration::from_millis(500);
const INTRODUCTION_BYTES_MAX: usize = 256;
/// A frame holds at least one batch, and no setting allows a batch of 2 GiB.
const FRAME_BYTES_MAX: usize = u32::MAX as usize;

/// Keeps one task dialling each shard that this one follows.
pub(crate) async fn dial_leaders(shard: Rc<Shard>) {
    let (mut leaders, mut tasks) = (BTreeSet::new(), BTreeMap::<Peer, Task<()>>::new());
    loop {
        leaders = shard.engine.leaders(&leaders).await;
        tasks.retain(|leader, _| leaders.contains(leader));
        for &leader in &leaders {
            tasks
                .entry(leader)
                .or_insert_with(|| net::spawn(keep_following(shard.clone(), leader)));
        }
    }
}

async fn keep_following(shard: Rc<Shard>, leader: Peer) {
    let mut pause = FIRST_REDIAL;
    loop {
        let began = Instant::now();
        let Err(error) = follow(&shard, leader).await;
        tracing::debug!(?leader, "a link to a leader ended: {error}");
        pause = LAST_REDIAL.min(pause * 2);
        if began.elapsed() > LAST_REDIAL {
            pause = FIRST_REDIAL;
            if error.kind() != io::ErrorKind::TimedOut {
                let version = shard.control.views().borrow().image.version;
                *shard.shared.broken_link.lock().expect("no holder panics") =
                    Some((Instant::now(), version));
            }
        }
        net::sleep(pause).await;
    }
}

async fn follow(shard: &Shard, leader: Peer) -> io::Result<Infallible> {
    let (reader, writer) = dial(shard, leader, Purpose::Follow).await?;
    carry(reader, writer, shard.engine.follow(leader)).await
}

/// Takes the sockets that the control thread hands to this shard, once it has checked any TLS
/// and SASL.
pub(crate) async fn accept(shard: Rc<Shard>, sockets: flume::Receiver<Connection>) {
    while let Ok(socket) = sockets.recv_async().await {
        let shard = shard.clone();
        let link = async move {
            let Err(error) = serve(&shard, socket).await;
            tracing::debug!("a link from another broker ended: {error}");
        };
        net::spawn(link).detach();
    }
}

async fn serve(shard: &Rc<Shard>, socket: Connection) -> io::Result<Infallible> {
    let (mut reader, writer) = net::adopt(socket)?;
    let first = net::timeout(HANDSHAKE_TIMEOUT, receive(&mut reader, INTRODUCTION_BYTES_MAX)).await;
    let Introduction { first_founding, caller, callee, purpose } =
        first.ok_or(io::ErrorKind::TimedOut)??;
    if (first_founding, callee) != identity(shard)? {
        return Err(io::Error::other(
            "it was meant for another broker, or another incarnation of this one",
        ));
    }
    match purpose {
        Purpose::Follow => carry(reader, writer, shard.engine.lead(caller)).await,
        Purpose::Call => calls::answer(shard, reader, writer).await,
        Purpose::Probe => probe::answer(reader, writer).await,
        Purpose::Watermarks => lag::answer(shard, reader, writer).await,
    }
}

/// Each way has its own task, so that neither is polled for the other's sake.
async fn carry(
    mut reader: FrameReader,
    mut writer: FrameWriter,
    (inbound, mut outbound): (Inbound<DirectDisk>, Outbound<DirectDisk>),
) -> io::Result<Infallible> {
    let inbound = Rc::new(inbound);
    let link = inbound.clone();
    let receiving = net::spawn(async move {
        loop {
            let frame = reader.next_with_progress(FRAME_BYTES_MAX, || link.receive_part()).await?;
            let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)?;
            link.receive(frame)
                .inspect_err(|error| tracing::warn!("{error}"))
                .map_err(io::Error::other)?;
        }
    });
    let sending = net::spawn(async move {
        loop {
            outbound.next_frame().await.into_iter().for_each(|chunk| writer.push(chunk));
            writer.flush().await?;
        }
    });
    tokio::select! {
        ended = receiving => ended,
        ended = sending => ended,
        () = inbound.maintain() => Err(io::Error::other("it fell silent, or was replaced")),
    }
}
