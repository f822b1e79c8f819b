//! Accepts clients, and gives each connection to a shard.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use stave_protocol::ShardId;
use tokio::sync::OwnedSemaphorePermit;

use super::connection_limits::CurrentLimits;
use super::{Fault, Session, connection, dispatch, gate, tls};
use crate::admission::ConnectionPermit;
use crate::admission::memory::{CONNECTION_BYTES, SMALL_BYTES};
use crate::metadata::BrokerStatus;
use crate::net;
use crate::security::Principal;
use crate::security::sasl::Authenticator;
use crate::shard::{Shard, Stopped};

const START_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Accepting fails mostly for want of descriptors, which trying again at once would not bring.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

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
    let mut acceptor = net::Acceptor::new(socket).expect("the kernel can watch a listener");
    let mut limits = CurrentLimits::new(&shard);
    for target in shards.cycle() {
        net::yield_to_reactor().await;
        match acceptor.next().await {
            Ok(socket) => {
                // This fails only if the client has already gone.
                let Ok(peer) = socket.peer_addr().map(net::canonical) else { continue };
                let (limits, permits) = (limits.get(&shard).await, &shard.shared.connections);
                let permit = permits.take(limits, &listener_name, peer.ip(), allowance_bytes);
                let Ok(permit) = permit.inspect_err(|full| full.close_reason().report(peer, full))
                else {
                    continue;
                };
                let wait = permits.pace(limits, &listener_name, Instant::now());
                if !wait.is_zero() {
                    net::sleep(wait).await;
                }
                let client = Client {
                    listener: listener_name.clone(),
                    socket: socket.into(),
                    principal: Principal::default(),
                    sasl: None,
                    is_librdkafka: false,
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
    is_librdkafka: bool,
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
        is_librdkafka,
        permit,
        migration_permit: _migration_permit,
    }: Client,
) {
    // This fails only if the client has already gone.
    let peer = socket.tcp.peer_addr().ok().map(net::canonical);
    let client = peer.map(|address| address.to_string()).unwrap_or_default();
    let (mut reader, writer) = match net::adopt(socket) {
        Ok(halves) => halves,
        Err(error) => return tracing::warn!("cannot serve the client at {client}: {error}"),
    };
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
        is_librdkafka: is_librdkafka.into(),
        gate,
        flow,
        socket: reader.socket_info(),
        early_batches: Default::default(),
        affinity: Default::default(),
        fetch_session: Default::default(),
        probe_lease: Default::default(),
        work_time: Default::default(),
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
    let start = async |frame| dispatch::start(&session, frame).await;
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
                    is_librdkafka: session.is_librdkafka.get(),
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
