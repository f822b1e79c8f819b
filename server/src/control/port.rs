//! The internal port. A connection's greeting says which thread is to have it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::greeting::{self, Target};
use crate::quorum::Quorum;

/// Those that this thread holds. A shard's links count only until they are handed over.
const CONNECTIONS_MAX: usize = 4096;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

type Link = flume::Sender<std::net::TcpStream>;

pub(super) async fn accept(listener: TcpListener, quorum: Arc<Quorum>, links: Vec<Link>) {
    let links: Arc<[Link]> = links.into();
    let seats = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    loop {
        let seat = seats.clone().acquire_owned().await.expect("the semaphore stays open");
        let (stream, caller) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept on the internal port: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        let (quorum, links) = (quorum.clone(), links.clone());
        tokio::spawn(async move {
            let _seat = seat;
            if let Err(error) = route(stream, &quorum, &links).await
                && error.kind() == io::ErrorKind::InvalidData
            {
                tracing::warn!("closed a connection from {caller} to the internal port: {error}");
            }
        });
    }
}

async fn route(mut stream: TcpStream, quorum: &Quorum, links: &[Link]) -> io::Result<()> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    // Unbuffered, so that what follows the greeting is still in the socket for its new owner.
    let mut bytes = [0; greeting::BYTES];
    tokio::time::timeout(GREETING_TIMEOUT, stream.read_exact(&mut bytes)).await??;
    match greeting::parse(bytes).map_err(|error| invalid(error.to_string()))? {
        Target::Control => quorum.serve(stream).await,
        Target::Shard(shard) => {
            let link = links.get(usize::from(shard.0));
            let link = link.ok_or_else(|| invalid(format!("there is no shard {shard}")))?;
            link.send_async(stream.into_std()?).await.map_err(io::Error::other)
        }
    }
}
