//! Connections from one broker's shard to another's.
//!
//! After the greeting, which gets the socket to the right shard, the caller introduces itself and its
//! purpose. A follower's shard dials each leader shard that it follows, and from then on the frames
//! are the engine's. The other purpose is [`calls`].

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stave_engine::{DirectDisk, Inbound, Outbound, Peer};
use uuid::Uuid;

use super::calls;
use crate::net::{self, Address, Connection, FrameReader, FrameWriter, Task, greeting};
use crate::security::tls::{self, Tls};
use crate::shard::Shard;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_REDIAL: Duration = Duration::from_millis(5);
const LAST_REDIAL: Duration = Duration::from_millis(500);
const INTRODUCTION_BYTES_MAX: usize = 256;
/// A frame holds at least one batch, and no setting allows a batch of 2 GiB.
const FRAME_BYTES_MAX: usize = u32::MAX as usize;

/// The first frame.
#[derive(Debug, PartialEq, Eq)]
struct Introduction {
    cluster_id: Uuid,
    caller: Peer,
    callee: Peer,
    purpose: Purpose,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Follow,
    Call,
}

/// A frame with its size at the start and a CRC at the end.
pub(super) fn encode(message: &impl Serialize) -> Bytes {
    let body = postcard::to_stdvec(message).expect("plain data always encodes");
    let mut frame = Vec::new();
    frame.put_u32(body.len() as u32 + 4);
    frame.put_slice(&body);
    frame.put_u32(crc32c::crc32c(&body));
    frame.into()
}

/// The next frame that [`encode`] made.
pub(super) async fn receive<T: DeserializeOwned>(
    reader: &mut FrameReader,
    max_bytes: usize,
) -> io::Result<T> {
    let frame = reader.next(max_bytes).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let parts = frame.split_last_chunk();
    let intact = parts.filter(|&(body, crc)| crc32c::crc32c(body) == u32::from_be_bytes(*crc));
    let message = intact.and_then(|(body, _)| postcard::from_bytes(body).ok());
    Ok(message.ok_or(io::ErrorKind::InvalidData)?)
}

/// This shard and its cluster, once the broker is registered.
fn identity(shard: &Shard) -> io::Result<(Uuid, Peer)> {
    let view = shard.control.views().borrow().clone();
    let epoch = view.epoch.ok_or_else(|| io::Error::other("this broker is not registered yet"))?;
    Ok((view.image.cluster_id, Peer { broker: shard.config.node_id, epoch, shard: shard.id }))
}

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
        let began = std::time::Instant::now();
        let Err(error) = follow(&shard, leader).await;
        tracing::debug!(?leader, "a link to a leader ended: {error}");
        pause =
            if began.elapsed() > LAST_REDIAL { FIRST_REDIAL } else { LAST_REDIAL.min(pause * 2) };
        net::sleep(pause).await;
    }
}

async fn follow(shard: &Shard, leader: Peer) -> io::Result<Infallible> {
    let (reader, writer) = dial(shard, leader, Purpose::Follow).await?;
    carry(reader, writer, shard.engine.follow(leader)).await
}

/// A connection whose introduction goes with its first flush.
pub(super) async fn dial(
    shard: &Shard,
    callee: Peer,
    purpose: Purpose,
) -> io::Result<(FrameReader, FrameWriter)> {
    let (cluster_id, caller) = identity(shard)?;
    let address = shard.view.borrow().image.brokers.get(&callee.broker).map(|b| b.internal.clone());
    let address = address.ok_or(io::ErrorKind::NotFound)?;
    let tls = shard.config.protection.internal.as_deref();
    let connected = net::timeout(HANDSHAKE_TIMEOUT, connect(tls, &address)).await;
    let (reader, mut writer) = connected.ok_or(io::ErrorKind::TimedOut)??;
    writer.push_copy(&greeting::for_shard(callee.shard));
    writer.push(encode(&Introduction { cluster_id, caller, callee, purpose }));
    Ok((reader, writer))
}

async fn connect(tls: Option<&Tls>, address: &Address) -> io::Result<(FrameReader, FrameWriter)> {
    let (mut reader, writer) = net::connect(address).await?;
    if let Some(tls) = tls {
        let proof =
            async { tls.principal(reader.handshake(tls.dialling(address)?).await?.as_ref()) };
        proof.await.map_err(|error| tls::dial_failure(address, error))?;
    }
    Ok((reader, writer))
}

/// Takes the sockets that the control thread hands to this shard, once it has checked any TLS.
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
    let Introduction { cluster_id, caller, callee, purpose } =
        first.ok_or(io::ErrorKind::TimedOut)??;
    if (cluster_id, callee) != identity(shard)? {
        return Err(io::Error::other(
            "it was meant for another broker, or another life of this one",
        ));
    }
    match purpose {
        Purpose::Follow => carry(reader, writer, shard.engine.lead(caller)).await,
        Purpose::Call => calls::answer(shard, reader, writer).await,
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

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Introduction {
            cluster_id: Uuid,
            caller: Peer,
            callee: Peer,
            purpose: Purpose,
        }

        enum Purpose {
            Follow,
            Call,
        }
    }
}
