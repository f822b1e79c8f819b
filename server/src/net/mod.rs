//! Sockets, tasks and timers on a shard's executor. The runtime's own types go no further.
//!
//! A connection carries frames: a 4-byte big-endian size, then that many bytes, in the clear or
//! within TLS. It closes once both of its halves are dropped.

mod address;
pub(crate) mod echo;
pub(crate) mod greeting;
mod names;
mod own_name;
mod reader;
mod socket_info;
mod stream;
mod task;
#[cfg(test)]
mod tests;
mod timer;
mod writer;

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, FromRawFd, IntoRawFd};
use std::rc::Rc;
use std::time::Duration;

pub(crate) use address::{Address, canonical};
use glommio::net::{TcpListener, TcpStream};
pub(crate) use names::{look_up, resolve};
pub(crate) use own_name::{full_name, host_name};
pub(crate) use reader::{FrameReader, FrameTooLarge};
use rustix::net::sockopt;
pub(crate) use socket_info::SocketInfo;
use stream::Stream;
pub(crate) use stream::{Connection, Leaving};
#[cfg(test)]
pub(crate) use task::block_on;
pub(crate) use task::{Task, spawn, unpin_thread, yield_to_reactor};
pub(crate) use timer::{Sleep, sleep, sleep_until, timeout, with_timers};
pub(crate) use writer::FrameWriter;

/// Borrowed only within one poll, so the halves may live in different tasks.
type Socket = Rc<RefCell<Stream>>;

/// Has the kernel close a connection after a minute in which the peer's machine has not answered.
///
/// A peer that loses power or its network sends no FIN. The probes also keep an idle connection in
/// the tables of firewalls and NATs, for which the system's default of two hours is too long.
pub(crate) fn keep_alive(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(10))?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    Ok(sockopt::set_socket_keepalive(&socket, true)?)
}

/// Moves a connected socket onto this shard.
pub(crate) fn adopt(socket: impl Into<Connection>) -> io::Result<(FrameReader, FrameWriter)> {
    split(Stream::adopt(socket.into())?)
}

/// Dials each of a host's addresses until one answers.
pub(crate) async fn connect(address: &Address) -> io::Result<(FrameReader, FrameWriter)> {
    let mut failure = io::ErrorKind::NotFound.into();
    for resolved in names::resolve(address).await? {
        match TcpStream::connect(resolved).await {
            Ok(stream) => return split(Stream::new(stream, None)?),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

fn split(stream: Stream) -> io::Result<(FrameReader, FrameWriter)> {
    let socket = Rc::new(RefCell::new(stream));
    Ok((FrameReader::new(socket.clone())?, FrameWriter::new(socket)))
}

/// A listening socket on this shard.
pub(crate) struct Acceptor(TcpListener);

impl Acceptor {
    pub(crate) fn new(socket: std::net::TcpListener) -> Self {
        // SAFETY: the descriptor is a listening TCP socket, and its only owner has just given it up.
        Self(unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) })
    }

    /// The next connection, which any shard may [`adopt`].
    pub(crate) async fn next(&self) -> io::Result<std::net::TcpStream> {
        let descriptor = self.0.accept().await?.into_raw_fd();
        // SAFETY: the descriptor is an open TCP socket, and its only owner has just given it up.
        Ok(unsafe { std::net::TcpStream::from_raw_fd(descriptor) })
    }
}
