//! The internal port. A connection's greeting says which thread is to have it.
//!
//! With TLS or SASL, the caller must prove to be a node before its greeting is read.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::misdirected;
use crate::admission::{CloseReason, HandshakePermit, PendingHandshakes};
use crate::cluster::raft::Quorum;
use crate::config::Protection;
use crate::net::greeting::Target;
use crate::net::{Connection, greeting};
use crate::security::sasl::NodeLogin;
use crate::security::tls::{self, Tls};

/// The limit on this thread's connections. A shard's link counts only until it is handed over.
const CONNECTIONS_MAX: usize = 4096;
/// The timeout of the TLS handshake, of the login and of the greeting, each on its own.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

type Link = flume::Sender<Connection>;

/// Accepts connections for ever. Dropping the future closes those that it serves.
pub(super) async fn accept(
    listener: &TcpListener,
    protection: &Protection,
    quorum: Arc<Quorum>,
    links: &[Link],
) -> Infallible {
    let links: Arc<[Link]> = links.into();
    let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    let (mut handshakes, mut connections) = (PendingHandshakes::new(), JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        let permit = permits.clone().acquire_owned().await.expect("the semaphore stays open");
        let (stream, caller) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept on the internal port: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        let place = handshakes.enter().await;
        let (tls, login) = (protection.internal.clone(), protection.login.clone());
        let (quorum, links) = (quorum.clone(), links.clone());
        connections.spawn(async move {
            let _permit = permit;
            if let Err(error) =
                admit(stream, place, tls.as_deref(), login.as_deref(), &quorum, &links).await
                && error.kind() == io::ErrorKind::InvalidData
            {
                CloseReason::InternalPort.report(caller, error);
            }
        });
    }
}

async fn admit(
    stream: TcpStream,
    mut place: HandshakePermit,
    tls: Option<&Tls>,
    login: Option<&NodeLogin>,
    quorum: &Quorum,
    links: &[Link],
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    crate::net::keep_alive(&stream)?;
    let Some(tls) = tls else {
        let release = |stream: TcpStream| Ok(stream.into_std()?.into());
        return route(stream, place, login, release, quorum, links).await;
    };
    let handshake = TlsAcceptor::from(tls.server()).accept(stream);
    let stream = place.hold(timeout(GREETING_TIMEOUT, handshake)).await??;
    let stream = stream.map_err(tls::explain_between_nodes)?;
    tls.principal(stream.get_ref().1.peer_certificates().and_then(<[_]>::first))?;
    let release = |stream: TlsStream<TcpStream>| {
        let (tcp, session) = stream.into_inner();
        Ok(Connection { tcp: tcp.into_std()?, tls: Some(Box::new(session.into())) })
    };
    route(stream, place, login, release, quorum, links).await
}

/// Serves the stream or passes it to a shard. `release` detaches it from this thread's runtime.
async fn route<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    mut place: HandshakePermit,
    login: Option<&NodeLogin>,
    release: impl FnOnce(S) -> io::Result<Connection>,
    quorum: &Quorum,
    links: &[Link],
) -> io::Result<()> {
    if let Some(login) = login {
        place.hold(timeout(GREETING_TIMEOUT, login.answer(&mut stream))).await???;
    }
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    // Unbuffered, so that what follows the greeting is still there for its new owner.
    let mut bytes = [0; greeting::BYTES];
    place.hold(timeout(GREETING_TIMEOUT, stream.read_exact(&mut bytes))).await???;
    if misdirected::is_kafka_client(bytes) {
        _ = place.hold(timeout(GREETING_TIMEOUT, misdirected::turn_away(&mut stream, bytes))).await;
    }
    drop(place);
    match greeting::parse(bytes).map_err(|error| invalid(error.to_string()))? {
        Target::Control => quorum.serve(stream).await,
        Target::Shard(shard) => {
            let link = links.get(usize::from(shard.0));
            let link = link.ok_or_else(|| invalid(format!("there is no shard {shard}")))?;
            let connection = release(stream)?;
            link.send_async(connection).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }
}
