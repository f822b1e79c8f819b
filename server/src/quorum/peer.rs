//! Calls to another node's control thread, over a few connections that are kept.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::TlsConnector;

use super::Identity;
use super::wire::{self, Envelope, Message, Reply, Report};
use crate::control::greeting;
use crate::metadata::Address;
use crate::security::tls::{self, Tls};

/// Short, because the kernel's own retries back off for far longer than an election takes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A socket, with or without TLS.
trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

type Stream = BufReader<Box<dyn Duplex>>;

#[derive(Clone)]
pub(super) struct Peer(Arc<Pool>);

struct Pool {
    caller: Arc<Identity>,
    address: Address,
    idle: Mutex<Vec<Stream>>,
    turns: Arc<Semaphore>,
}

impl Peer {
    pub(super) fn new(caller: Arc<Identity>, address: Address, connections_max: usize) -> Self {
        let turns = Arc::new(Semaphore::new(connections_max));
        Self(Arc::new(Pool { caller, address, idle: Mutex::default(), turns }))
    }

    /// Sends a message and waits for its reply. A refusal is an error.
    ///
    /// Once begun, the exchange runs on even if the caller gives up. Raft gives up on a heartbeat
    /// very soon, and each would otherwise leave a stalled node one more connection to accept.
    pub(super) async fn call(&self, message: Message, timeout: Duration) -> io::Result<Reply> {
        let pool = self.0.clone();
        let turn = pool.turns.clone().acquire_owned().await.expect("the semaphore stays open");
        let exchange = tokio::spawn(async move {
            let _turn = turn;
            tokio::time::timeout(timeout, pool.exchange(message)).await?
        });
        match exchange.await?? {
            Reply::Refused(reason) => Err(io::Error::other(reason)),
            reply => Ok(reply),
        }
    }

    pub(super) async fn probe(&self) -> io::Result<Report> {
        match self.call(Message::Probe, PROBE_TIMEOUT).await? {
            Reply::Report(report) => Ok(report),
            _ => Err(wrong_reply()),
        }
    }
}

impl Pool {
    async fn exchange(&self, message: Message) -> io::Result<Reply> {
        let frame = wire::encode(&Envelope { cluster: self.caller.cluster(), message })?;
        let kept = self.idle.lock().expect("no holder panics").pop();
        let attempt = async {
            let mut stream = match kept {
                Some(stream) => stream,
                None => connect(self.caller.tls.as_deref(), &self.address).await?,
            };
            wire::send(&mut stream, &frame).await?;
            Ok((wire::read(&mut stream).await?, stream))
        };
        let outcome = attempt.await;
        let mut idle = self.idle.lock().expect("no holder panics");
        match outcome {
            Ok((reply, stream)) => {
                idle.push(stream);
                Ok(reply)
            }
            Err(error) => {
                // The node has probably restarted, and the other connections are dead too.
                idle.clear();
                Err(error)
            }
        }
    }
}

/// Probes on a new connection, and keeps that open until the future sees it close.
pub(super) async fn attend(
    tls: Option<&Tls>,
    address: &Address,
) -> io::Result<(Report, impl Future<Output = ()>)> {
    let mut stream = connect(tls, address).await?;
    let probe = wire::encode(&Envelope { cluster: None, message: Message::Probe })?;
    wire::send(&mut stream, &probe).await?;
    match tokio::time::timeout(PROBE_TIMEOUT, wire::read(&mut stream)).await?? {
        Reply::Report(report) => Ok((report, async move { drop(stream.read_u8().await) })),
        _ => Err(wrong_reply()),
    }
}

/// Resolves the name anew each time.
async fn connect(tls: Option<&Tls>, address: &Address) -> io::Result<Stream> {
    let attempt = async {
        let tcp = TcpStream::connect((&*address.host, address.port)).await?;
        tcp.set_nodelay(true)?;
        let mut stream: Box<dyn Duplex> = match tls {
            Some(tls) => Box::new(
                secure(tls, address, tcp).await.map_err(|why| tls::dial_failure(address, why))?,
            ),
            None => Box::new(tcp),
        };
        wire::send(&mut stream, &greeting::for_control()).await?;
        Ok(BufReader::new(stream))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, attempt).await?
}

async fn secure(tls: &Tls, address: &Address, tcp: TcpStream) -> io::Result<impl Duplex + use<>> {
    let (config, name) = tls.client(address)?;
    let stream = TlsConnector::from(config).connect(name, tcp).await?;
    tls.principal(stream.get_ref().1.peer_certificates().and_then(<[_]>::first))?;
    Ok(stream)
}

pub(super) fn wrong_reply() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply does not fit the message")
}
