//! Kafka's protocol, as clients speak it to this broker.
//!
//! [`accept`] deals sockets out to the shards. A `connection` keeps one socket's requests in order,
//! `call` checks each against the table in `apis`, and the API's own module answers it.

mod access;
mod affinity;
mod apis;
mod call;
mod codes;
mod connection;
mod early;
mod gate;
mod listing;
mod partitions;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;
mod wire;

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use stave_protocol::ShardId;
use tokio::sync::OwnedSemaphorePermit;

#[cfg(any(test, feature = "fuzzing"))]
pub use self::wire::shape::fuzzing::REQUESTS;
use crate::admission::memory::{CONNECTION_BYTES, SMALL_BYTES};
use crate::admission::{CloseReason, ConnectionPermit};
use crate::metadata::BrokerStatus;
use crate::net;
use crate::security::Principal;
use crate::security::sasl::{self, Authenticator};
use crate::shard::{Shard, Stopped};

const START_CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// Accepting fails mostly for want of descriptors, which trying again at once would not bring.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// More than a socket's buffers take by default, with nobody reading.
const KNOWN_READER_BYTES: usize = 512 << 10;

/// What all the requests of one connection share.
struct Session {
    shard: Rc<Shard>,
    /// Decides which of a broker's addresses this client is told.
    listener: Arc<str>,
    peer: Option<IpAddr>,
    principal: RefCell<Principal>,
    gate: gate::Gate,
    flow: connection::FlowControl,
    socket: net::SocketInfo,
    /// What was sent to the client before the connection moved to this shard.
    earlier_sent_bytes: usize,
    early_batches: early::EarlyBatches,
    affinity: affinity::Affinity,
}

impl Session {
    /// Who the client has proved to be.
    fn principal(&self) -> Principal {
        self.principal.borrow().clone()
    }

    /// Whether SASL is done, if the listener has it. There is no session before TLS is.
    fn is_authenticated(&self) -> bool {
        self.gate.is_passed()
    }

    /// Whether the client has taken all that it was sent.
    fn is_caught_up(&self) -> bool {
        self.socket.unsent_bytes() == 0
    }

    /// Whether the client has also shown that it reads large responses.
    fn is_known_reader(&self) -> bool {
        self.sent_bytes() >= KNOWN_READER_BYTES && self.is_caught_up()
    }

    fn sent_bytes(&self) -> usize {
        self.earlier_sent_bytes + self.socket.flushed_bytes()
    }

    /// Starts no more of this connection's requests for a time.
    fn mute(&self, wait: Duration) {
        self.flow.muted_until.update(|until| until.max(Some(Instant::now() + wait)));
    }

    /// Ends only if that is still not so at `deadline`, however busy the client has been.
    async fn handshake_overdue(&self, deadline: Instant) {
        if !self.is_authenticated() {
            net::sleep_until(deadline).await;
        }
        if self.is_authenticated() {
            std::future::pending().await
        }
    }
}

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the request is malformed: {0}")]
    Malformed(#[from] wire::shape::Malformed),
    #[error("version {version} of API {key} is not served")]
    Unsupported { key: i16, version: i16 },
    #[error("the request or its response does not fit its version: {0:?}")]
    Codec(String),
    #[error("the response is larger than a frame can be")]
    ResponseTooLarge,
    #[error("a write with acks=0 failed with error {0}, which only a close can tell the client")]
    UnansweredWrite(i16),
    #[error("authentication failed: {0}")]
    Unauthenticated(#[from] sasl::SaslError),
    #[error(transparent)]
    Tls(io::Error),
    #[error("TLS and SASL were not done within socket.connection.setup.timeout.ms")]
    SlowHandshake,
    #[error("nothing was received or sent for too long")]
    Idle,
    #[error("the client is not reading, while others wait for the memory of its response")]
    NotReading,
    #[error("a request is arriving too slowly, while others wait for memory")]
    SlowRequest,
    #[error("a write is waiting for its client's quota, while others wait for its memory")]
    OverQuota,
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

impl Fault {
    fn close_reason(&self) -> CloseReason {
        match self {
            Self::Io(error)
                if error.get_ref().is_some_and(|cause| cause.is::<net::FrameTooLarge>()) =>
            {
                CloseReason::RequestSize
            }
            Self::Malformed(wire::shape::Malformed::TooManyElements) => CloseReason::RequestSize,
            Self::SlowHandshake => CloseReason::HandshakeTime,
            Self::Unauthenticated(_) | Self::Tls(_) => CloseReason::Authentication,
            Self::SlowRequest | Self::OverQuota => CloseReason::SlowRequest,
            Self::NotReading => CloseReason::UnreadResponse,
            _ => CloseReason::BadRequest,
        }
    }
}

/// Serves one listener, dealing its connections out to the shards in turn.
///
/// Clients wait in the socket's backlog until every shard knows that this broker is active. Before
/// that, a shard's metadata may be empty or old, and would tell them that their topics are gone,
/// or judge them by ACLs that have since changed.
pub(crate) async fn accept(shard: Rc<Shard>, listener_name: Arc<str>, socket: TcpListener) {
    let shards = (0..shard.config.shards).map(ShardId);
    for target in shards.clone() {
        if shard.run_on(target, until_active).await.is_err() {
            return;
        }
    }
    let has_tls = shard.config.protection.listeners.contains_key(&*listener_name);
    let allowance_bytes = if has_tls { 2 * CONNECTION_BYTES } else { CONNECTION_BYTES };
    let acceptor = net::Acceptor::new(socket);
    for target in shards.cycle() {
        net::yield_to_reactor().await;
        match acceptor.next().await {
            Ok(socket) => {
                // This fails only if the client has already gone.
                let Ok(peer) = socket.peer_addr() else { continue };
                let permit =
                    shard.shared.connections.take(&listener_name, peer.ip(), allowance_bytes);
                let Ok(permit) = permit.inspect_err(|full| full.close_reason().report(peer, full))
                else {
                    continue;
                };
                let client = Client {
                    listener: listener_name.clone(),
                    socket: socket.into(),
                    principal: Principal::default(),
                    sasl: None,
                    sent_bytes: 0,
                    permit,
                    migration_permit: None,
                };
                if hand_over(&shard, target, client).await.is_err() {
                    return;
                }
            }
            Err(error) => {
                tracing::warn!(listener = %listener_name, %error, "cannot accept a connection");
                net::sleep(ACCEPT_RETRY_INTERVAL).await;
            }
        }
    }
}

async fn until_active(shard: Rc<Shard>) {
    let is_active = || {
        let view = shard.view.borrow();
        let broker = view.image.brokers.get(&shard.config.node_id);
        view.epoch.is_some() && broker.is_some_and(|broker| broker.status != BrokerStatus::Fenced)
    };
    while !is_active() {
        net::sleep(START_CHECK_INTERVAL).await;
    }
}

/// A connection as it passes from shard to shard.
struct Client {
    listener: Arc<str>,
    socket: net::Connection,
    principal: Principal,
    /// If it has moved here, how far its SASL is.
    sasl: Option<Authenticator>,
    sent_bytes: usize,
    permit: ConnectionPermit,
    /// If it has moved here, its share of the shard's limit on such connections.
    migration_permit: Option<OwnedSemaphorePermit>,
}

async fn hand_over(shard: &Rc<Shard>, target: ShardId, client: Client) -> Result<(), Stopped> {
    shard.spawn_on(target, |shard| serve(shard, client).boxed_local()).await
}

async fn serve(
    shard: Rc<Shard>,
    Client {
        listener,
        socket,
        principal,
        sasl,
        sent_bytes,
        permit,
        migration_permit: _migration_permit,
    }: Client,
) {
    // Either fails only if the client has already gone.
    let peer = socket.tcp.peer_addr().ok();
    let client = peer.map(|address| address.to_string()).unwrap_or_default();
    let Ok((mut reader, writer)) = net::adopt(socket) else { return };
    reader.limit_read_ahead(SMALL_BYTES);
    let handshake_deadline = Instant::now() + shard.config.handshake_max;
    // Unboxed, its state would double what every connection takes for good.
    let handshake = Box::pin(tls::handshake(&shard.config, &listener, &mut reader));
    let principal = match net::timeout(shard.config.handshake_max, handshake).await {
        Some(Ok(proved)) => proved.unwrap_or(principal),
        Some(Err(fault)) => return report(&client, fault),
        None => return report(&client, Fault::SlowHandshake),
    };
    let gate = gate::Gate::new(&shard.config, &listener, sasl);
    let flow = connection::FlowControl::new(
        gate.request_bytes.clone(),
        shard.config.connection_idle_max,
        shard.memory.clone(),
    );
    let session = Rc::new(Session {
        shard: shard.clone(),
        listener: listener.clone(),
        peer: peer.map(|address| address.ip()),
        principal: principal.into(),
        gate,
        flow,
        socket: reader.socket_info(),
        earlier_sent_bytes: sent_bytes,
        early_batches: Default::default(),
        affinity: Default::default(),
    });
    let mut destination = None;
    let may_leave = || {
        let better = session
            .affinity
            .favourite()
            .filter(|&target| target != shard.id && session.early_batches.is_empty());
        destination = better.and_then(|target| Some((target, shard.migration_permit(target)?)));
        destination.is_some()
    };
    let start = async |frame| call::start(&session, frame).await;
    let outcome = tokio::select! {
        biased;
        end = connection::serve(reader, writer, &session.flow, may_leave, start) => end,
        () = session.handshake_overdue(handshake_deadline) => Err(Fault::SlowHandshake),
    };
    match outcome {
        Ok(None) => {}
        Ok(Some(socket)) => {
            let (target, migration_permit) = destination.expect("it left for somewhere");
            _ = hand_over(
                &shard,
                target,
                Client {
                    listener,
                    socket,
                    principal: session.principal(),
                    sasl: session.gate.carry(),
                    sent_bytes: session.sent_bytes(),
                    permit,
                    migration_permit: Some(migration_permit),
                },
            )
            .await;
        }
        Err(fault) => report(&client, fault),
    }
}

fn report(client: &str, fault: Fault) {
    match fault {
        Fault::Io(error) if error.kind() != io::ErrorKind::InvalidData => {
            tracing::debug!(client, %error, "lost a connection");
        }
        Fault::Idle | Fault::Stopped(_) => tracing::debug!(client, %fault, "closed a connection"),
        _ => fault.close_reason().report(client, fault),
    }
}
