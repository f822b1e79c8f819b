//! What the control plane needs of its machine: the network, a thread for the disk, the identity
//! file, random ids and the date. Everything else in it runs unchanged under the simulator.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::BoxFuture;
use stave_engine::Reserve;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_rustls::TlsConnector;
use uuid::Uuid;

use crate::data_dir::{DataDir, MemberInfo};
use crate::net::Address;
use crate::security::sasl::NodeLogin;
use crate::security::tls::{self, Tls};

/// A socket, with or without TLS.
pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) trait Host: Send + Sync {
    /// Opens a connection to another node's internal port, through any TLS and SASL.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Duplex>>>;

    /// Starts work that waits for the disk, so that it never delays a heartbeat.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// The data directory that has Raft's files, and its reserve.
    fn metadata(&self) -> (&Path, Arc<Reserve>);

    /// What the identity file says now.
    fn member_info(&self) -> MemberInfo;

    /// Changes the identity file, durably. It waits for the disk.
    fn amend(&self, change: &dyn Fn(&mut MemberInfo)) -> io::Result<()>;

    fn random_id(&self) -> Uuid;

    /// This machine's date, which may be wrong.
    fn date_ms(&self) -> i64;
}

impl dyn Host {
    /// Runs blocking disk work on another thread, and returns its result.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = oneshot::channel();
        self.spawn_blocking(Box::new(move || drop(sender.send(work()))));
        result.await.map_err(|_| io::Error::other("the thread that writes the metadata ended"))?
    }
}

/// The machine that this process runs on.
pub(crate) struct System {
    pub(crate) data_dir: Arc<DataDir>,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) login: Option<Arc<NodeLogin>>,
}

impl Host for System {
    /// Resolves the name anew each time.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Duplex>>> {
        let attempt = async move {
            let tcp = TcpStream::connect((&*address.host, address.port)).await?;
            tcp.set_nodelay(true)?;
            crate::net::keep_alive(&tcp)?;
            let mut stream: Box<dyn Duplex> = match &self.tls {
                Some(tls) => secure(tls, address, tcp)
                    .await
                    .map_err(|why| tls::dial_failure(address, why))?,
                None => Box::new(tcp),
            };
            if let Some(login) = &self.login {
                login.call(address, &mut stream).await?;
            }
            Ok(stream)
        };
        attempt.boxed()
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn metadata(&self) -> (&Path, Arc<Reserve>) {
        self.data_dir.metadata()
    }

    fn member_info(&self) -> MemberInfo {
        self.data_dir.member_info()
    }

    fn amend(&self, change: &dyn Fn(&mut MemberInfo)) -> io::Result<()> {
        self.data_dir.amend(change)
    }

    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn date_ms(&self) -> i64 {
        machine_date_ms()
    }
}

/// This machine's wall clock, which may be wrong. Pass it only to a `NodeClock`.
pub(crate) fn machine_date_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

async fn secure(tls: &Tls, address: &Address, tcp: TcpStream) -> io::Result<Box<dyn Duplex>> {
    let (config, name) = tls.client(address)?;
    let stream = TlsConnector::from(config).connect(name, tcp).await?;
    tls.principal(stream.get_ref().1.peer_certificates().and_then(<[_]>::first))?;
    Ok(Box::new(stream))
}
