//! Sockets, tasks and timers on a shard's [runtime](stave_engine::runtime), whose types go no further.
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
#[cfg(test)]
mod tests;
mod thread;
mod timer;
mod writer;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, FromRawFd, IntoRawFd};
use std::rc::Rc;
use std::time::Duration;

pub(crate) use address::{Address, canonical};
pub(crate) use names::{look_up, resolve};
pub(crate) use own_name::{full_name, host_name};
pub(crate) use reader::{FrameReader, FrameTooLarge};
use rustix::net::sockopt;
pub(crate) use socket_info::SocketInfo;
pub(crate) use stave_engine::runtime::{Task, spawn, yield_to_reactor};
use stave_engine::runtime::{Watched, on_glommio, with_reactor};
use stream::Stream;
pub(crate) use stream::{Connection, Leaving};
#[cfg(test)]
pub(crate) use thread::block_on;
pub(crate) use thread::unpin_thread;
pub(crate) use timer::{Sleep, sleep, sleep_until, timeout};
pub(crate) use writer::FrameWriter;

/// Borrowed only within one poll, so the halves may live in different tasks.
type Socket = Rc<RefCell<Stream>>;

/// Runs `work` as a glommio executor's main task, with sockets and timers. The thread looks for work
/// for `spin` before it sleeps.
pub(crate) async fn with_runtime<T>(
    spin: Duration,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    with_reactor(spin, timer::with_timers(work)).await?
}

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
    split(Stream::new(socket.into())?)
}

/// Dials each of a host's addresses until one answers.
pub(crate) async fn connect(address: &Address) -> io::Result<(FrameReader, FrameWriter)> {
    let mut failure = io::ErrorKind::NotFound.into();
    for resolved in names::resolve(address).await? {
        match on_glommio(glommio::net::TcpStream::connect(resolved)).await {
            // SAFETY: the descriptor is an open TCP socket, and its only owner has just given it up.
            Ok(stream) => return adopt(unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) }),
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
pub(crate) struct Acceptor(Watched<TcpListener>);

impl Acceptor {
    pub(crate) fn new(socket: TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Watched::for_reading(socket).map(Self)
    }

    /// The next connection, which any shard may [`adopt`].
    pub(crate) async fn next(&mut self) -> io::Result<TcpStream> {
        let accepted = poll_fn(|context| self.0.poll_read(context, |socket| socket.accept()));
        Ok(accepted.await?.0)
    }
}
