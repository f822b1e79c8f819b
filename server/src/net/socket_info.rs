//! What the kernel knows of a connection's queues.

use std::cell::RefCell;
use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::rc::{Rc, Weak};

use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::{RecvFlags, sockopt};

use super::{Socket, Stream};

/// From `linux/sockios.h`.
const SIOCOUTQNSD: Opcode = 0x894b;

/// A handle that does not keep its connection open. A closed connection has empty queues.
pub(crate) struct SocketInfo(Weak<RefCell<Stream>>);

impl SocketInfo {
    pub(super) fn of(socket: &Socket) -> Self {
        Self(Rc::downgrade(socket))
    }

    fn ask<T: Default>(&self, ask: impl FnOnce(&Stream) -> Option<T>) -> T {
        self.0.upgrade().and_then(|socket| ask(&socket.borrow())).unwrap_or_default()
    }

    /// All that has been read since the connection came to this shard.
    pub(crate) fn received_bytes(&self) -> usize {
        self.ask(|stream| Some(stream.received_bytes))
    }

    /// What has arrived and has not been read.
    pub(crate) fn unread_bytes(&self) -> usize {
        self.ask(|stream| rustix::io::ioctl_fionread(stream.descriptor()).ok()) as usize
    }

    /// What the kernel has accepted and cannot send yet, because the peer or the network is behind.
    pub(crate) fn unsent_bytes(&self) -> usize {
        self.ask(|stream| {
            // SAFETY: this request writes one integer.
            unsafe { ioctl(stream.descriptor(), Getter::<SIOCOUTQNSD, c_int>::new()) }.ok()
        }) as usize
    }

    /// Whether the peer has closed or reset the connection, even if its last bytes are still unread.
    pub(crate) fn has_peer_closed(&self) -> bool {
        !self.ask(|stream| {
            let fd = stream.descriptor().as_raw_fd();
            let mut asked = libc::pollfd { fd, events: libc::POLLRDHUP, revents: 0 };
            // SAFETY: poll(2) touches only the one structure, which outlives the call.
            Some(unsafe { libc::poll(&raw mut asked, 1, 0) } <= 0)
        })
    }

    /// Grows the receive buffer so that `bytes` can gather unread. Says whether `tcp_rmem` allowed that.
    ///
    /// `SO_RCVBUF` is capped far lower, and would end autotuning. But the kernel grows a buffer to
    /// fit its low-water mark, and does not shrink it when the mark is lowered again.
    pub(crate) fn make_room_for(&self, bytes: usize) -> bool {
        self.ask(|stream| {
            let socket = stream.descriptor();
            // The buffer is charged for its packets' overhead too, for which half as much again will do.
            for mark in [2 * bytes as c_int, 1] {
                let (fd, value) = (socket.as_raw_fd(), (&raw const mark).cast());
                // SAFETY: the socket is open, and the value is a four-byte integer that outlives the call.
                unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, 4) };
            }
            // The sender hears of the new window at the next read, even one that takes nothing.
            _ = rustix::net::recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
            Some(sockopt::socket_recv_buffer_size(socket).ok()? >= bytes + bytes / 2)
        })
    }
}
