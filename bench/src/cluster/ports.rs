//! Loopback ports for brokers.
//!
//! They lie below the kernel's ephemeral range, so that no outgoing connection takes one while
//! its broker is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use stave_client::Error;
use tokio::net::TcpSocket;

/// Where Linux starts its ephemeral range by default.
const EPHEMERAL_START: u16 = 32768;
const RANDOM_START: std::ops::Range<u16> = 12000..30000;

/// A free loopback port, which no other local cluster takes while this lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// A name in the abstract socket namespace: a lock that has the same scope as the port and
    /// that ends with its process.
    _claim: UnixDatagram,
}

impl Port {
    /// The first free port from `first` upwards, or from a random one.
    pub fn reserve(first: Option<u16>) -> Result<Self, Error> {
        let first = first.unwrap_or_else(|| fastrand::u16(RANDOM_START));
        let mut cause = io::Error::from(io::ErrorKind::AddrInUse);
        for number in first..EPHEMERAL_START {
            match Self::claim(number) {
                Ok(port) => return Ok(port),
                Err(error) => cause = error,
            }
        }
        Err(Error::new(format!("no loopback port is free from {first} upwards: {cause}")))
    }

    /// The port on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    fn claim(number: u16) -> io::Result<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("stave-port-{number}"))?;
        let port = Self { number, _claim: UnixDatagram::bind_addr(&name)? };
        // The probe does not listen, so a copy of it in a forked child cannot block the broker.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(port.address())?;
        Ok(port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_reserved_or_listened_on_is_passed_over() {
        let first = Port::reserve(None).unwrap();
        let number = first.number;
        assert!(Port::reserve(Some(number)).unwrap().number > number);
        let _listener = std::net::TcpListener::bind(first.address()).unwrap();
        drop(first);
        assert!(Port::reserve(Some(number)).unwrap().number > number);
    }
}
