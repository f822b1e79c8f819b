//! Both ends of the network probe, on the sockets and the executor that a broker uses.
//!
//! Each end first sends a frame with its own magic number and the version. After that the listener
//! answers every frame with that frame's size, as a broker answers a batch with a few bytes.

mod dialer;
mod listener;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;

pub use self::dialer::exchange;
pub use self::listener::Listener;
pub use super::kernel::check_kernel;
use crate::net::{self, FrameWriter};

const DIALER_MAGIC: &[u8] = b"STAVEPNG";
const LISTENER_MAGIC: &[u8] = b"STAVEPOG";
const VERSION: &[u8] = &1_u16.to_le_bytes();
const GREETING_MAX_BYTES: usize = 64;
const MESSAGE_MAX_BYTES: usize = 4 << 20;

/// For a connection or a greeting.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// For a message and its answer, which may have a slow link to cross.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Prefers IPv4, so that both ends take a name to mean the same address.
fn resolve(address: &str) -> io::Result<SocketAddr> {
    let first = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    first.ok_or(io::ErrorKind::AddrNotAvailable.into())
}

fn greeting(magic: &[u8]) -> Bytes {
    [magic, VERSION].concat().into()
}

fn size_of_frame(frame: &[u8]) -> [u8; 4] {
    (frame.len() as u32).to_be_bytes()
}

async fn send(writer: &mut FrameWriter, frame: Bytes) -> io::Result<()> {
    writer.push_copy(&size_of_frame(&frame));
    writer.push(frame);
    writer.flush().await
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    net::timeout(limit, work).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}
