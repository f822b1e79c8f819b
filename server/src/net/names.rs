//! Host names, looked up away from the shards. Nothing is remembered, so a name may move.
//!
//! The runtime would use the threads that sync directories, and a slow name server would delay commits.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::{io, thread};

use tokio::sync::oneshot;

use super::Address;

const THREADS: usize = 4;
const QUEUED_MAX: usize = 256;

type Question = (Address, oneshot::Sender<io::Result<Vec<SocketAddr>>>);

/// The threads start when the first name is asked for.
static QUESTIONS: LazyLock<flume::Sender<Question>> = LazyLock::new(|| {
    let (sender, questions) = flume::bounded::<Question>(QUEUED_MAX);
    for questions in vec![questions; THREADS] {
        thread::spawn(move || {
            super::unpin_thread();
            for (address, reply) in questions.iter().filter(|(_, reply)| !reply.is_closed()) {
                _ = reply.send(look_up(&address));
            }
        });
    }
    sender
});

/// Every address of a host, IPv4 first. It blocks.
pub(crate) fn look_up(address: &Address) -> io::Result<Vec<SocketAddr>> {
    let mut found = Vec::from_iter((address.host.as_str(), address.port).to_socket_addrs()?);
    found.sort_by_key(SocketAddr::is_ipv6);
    Ok(found)
}

pub(crate) async fn resolve(address: &Address) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = address.host.parse::<IpAddr>() {
        return Ok(vec![(ip, address.port).into()]);
    }
    let (reply, answer) = oneshot::channel();
    QUESTIONS.send_async((address.clone(), reply)).await.map_err(io::Error::other)?;
    answer.await.map_err(io::Error::other)?
}
