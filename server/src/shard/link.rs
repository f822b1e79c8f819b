//! Opens a connection from one broker's shard to another's.
//!
//! After the greeting, which gets the socket to the right shard, the caller introduces itself and
//! says what the link is for.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stave_engine::Peer;
use stave_protocol::{BrokerId, ShardId};
use uuid::Uuid;

use super::Shard;
use crate::config::Protection;
use crate::net::{self, Address, FrameReader, FrameWriter, greeting};
use crate::security::sasl::Halves;
use crate::security::tls;

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// The first frame.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Introduction {
    /// Not the cluster id, which an operator may give to several clusters.
    pub(super) first_founding: Uuid,
    pub(super) caller: Peer,
    pub(super) callee: Peer,
    pub(super) purpose: Purpose,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Follow,
    Call,
    /// A broker from before format 2 closes a link for this or the next, and no harm is done.
    Probe,
    Watermarks,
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
pub(super) fn identity(shard: &Shard) -> io::Result<(Uuid, Peer)> {
    let view = shard.control.views().borrow().clone();
    let epoch = view.epoch.ok_or_else(|| io::Error::other("this broker is not registered yet"))?;
    Ok((view.image.first_founding, Peer { broker: shard.config.node_id, epoch, shard: shard.id }))
}

/// A connection whose introduction goes with its first flush.
pub(super) async fn dial(
    shard: &Shard,
    callee: Peer,
    purpose: Purpose,
) -> io::Result<(FrameReader, FrameWriter)> {
    let (first_founding, caller) = identity(shard)?;
    let address = shard.view.borrow().image.brokers.get(&callee.broker).map(|b| b.internal.clone());
    let address = address.ok_or(io::ErrorKind::NotFound)?;
    let connected =
        net::timeout(HANDSHAKE_TIMEOUT, connect(&shard.config.protection, &address)).await;
    let (reader, mut writer) = connected.ok_or(io::ErrorKind::TimedOut)??;
    writer.push_copy(&greeting::for_shard(callee.shard));
    writer.push(encode(&Introduction { first_founding, caller, callee, purpose }));
    Ok((reader, writer))
}

/// [`dial`], for a purpose that any of a broker's shards can serve.
pub(super) async fn dial_broker(
    shard: &Shard,
    broker: BrokerId,
    purpose: Purpose,
) -> io::Result<(FrameReader, FrameWriter)> {
    let epoch = shard.view.borrow().image.brokers.get(&broker).map(|broker| broker.epoch);
    let epoch =
        epoch.ok_or_else(|| io::Error::other(format!("the cluster has no broker {broker}")))?;
    dial(shard, Peer { broker, epoch, shard: ShardId(0) }, purpose).await
}

async fn connect(
    protection: &Protection,
    address: &Address,
) -> io::Result<(FrameReader, FrameWriter)> {
    let (mut reader, mut writer) = net::connect(address).await?;
    if let Some(tls) = &protection.internal {
        let proof =
            async { tls.principal(reader.handshake(tls.dialling(address)?).await?.as_ref()) };
        proof.await.map_err(|error| tls::dial_failure(address, error))?;
    }
    if let Some(login) = &protection.login {
        login.call(address, &mut Halves(&mut reader, &mut writer)).await?;
    }
    Ok((reader, writer))
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Introduction {
            first_founding: Uuid,
            caller: Peer,
            callee: Peer,
            purpose: Purpose,
        }

        enum Purpose {
            Follow,
            Call,
            // Format 2.
            Probe,
            Watermarks,
        }
    }
}
