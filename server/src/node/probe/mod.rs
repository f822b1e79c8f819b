//! Both ends of the network probe, on the sockets and the executor that a broker uses.
//!
//! Each end first sends a frame with its own magic number and the version. The messages after
//! that are those of [`crate::net::echo`].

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

const DIALER_MAGIC: &[u8] = b"STAVEPNG";
const LISTENER_MAGIC: &[u8] = b"STAVEPOG";
const VERSION: &[u8] = &1_u16.to_le_bytes();
const GREETING_MAX_BYTES: usize = 64;

/// For a connection or a greeting.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Prefers IPv4, so that both ends take a name to mean the same address.
fn resolve(address: &str) -> io::Result<SocketAddr> {
    let first = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    first.ok_or(io::ErrorKind::AddrNotAvailable.into())
}

fn greeting(magic: &[u8]) -> Bytes {
    [magic, VERSION].concat().into()
}
