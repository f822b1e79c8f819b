//! Listening sockets.
//!
//! They have SO_REUSEADDR, so that a broker can restart at once, and never SO_REUSEPORT, which
//! would let a second broker share the port in silence.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use stave_protocol::Problem;

use crate::net::Address;

/// Every client reconnects at once after a restart. The kernel cuts this to `somaxconn`.
const BACKLOG: i32 = 4096;
/// The kernel ends a dead process's io_uring in the background, and its ports are taken until then.
const REBIND_MAX: Duration = Duration::from_secs(3);
const LISTENERS: &str = "listeners";

/// Listens on one of `listeners`. The socket is blocking.
pub(crate) fn bind(address: &Address) -> Result<TcpListener, Problem> {
    bind_for(LISTENERS, address)
}

/// Listens on an address from `setting`, which an error tells the operator to change. An empty host
/// is every interface, in IPv4 and, if the kernel has it, IPv6.
pub(crate) fn bind_for(setting: &str, address: &Address) -> Result<TcpListener, Problem> {
    // One address only: trying the next would hide that the port is taken on the first.
    let resolved = resolve(address).map_err(|error| {
        Problem::new(
            format!("cannot resolve the host {:?} in {setting}: {error}", address.host),
            "correct the name, or use one of this machine's IP addresses",
        )
    })?;
    // Debian's installer maps the machine's own name to 127.0.1.1.
    if resolved.ip().is_loopback()
        && address.host != "localhost"
        && address.host.parse::<IpAddr>().is_err()
    {
        tracing::warn!(
            "{:?} in {setting} is {} here, which no other machine can reach",
            address.host,
            resolved.ip()
        );
    }
    listen(resolved).map_err(|error| explain(setting, resolved, &error))
}

fn resolve(address: &Address) -> io::Result<SocketAddr> {
    if address.host.is_empty() {
        let any = match open((Ipv6Addr::UNSPECIFIED, 0).into()) {
            Ok(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            Err(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        };
        return Ok((any, address.port).into());
    }
    let first = crate::net::look_up(address)?.first().copied();
    first.ok_or_else(|| io::Error::other("it has no address"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let began = Instant::now();
    loop {
        match open(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && began.elapsed() < REBIND_MAX => {
                std::thread::sleep(REBIND_MAX / 300)
            }
            opened => return opened,
        }
    }
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        // As in Java, `[::]` takes IPv4 too, whatever the sysctl `net.ipv6.bindv6only` says.
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

fn explain(setting: &str, address: SocketAddr, error: &io::Error) -> Problem {
    let port = address.port();
    let refuse =
        |why: &str, fix: &str| Problem::new(format!("cannot listen on {address}: {why}"), fix);
    let advertise = match setting {
        LISTENERS => ", and the one that clients dial in advertised.listeners",
        _ => "",
    };
    match error.kind() {
        ErrorKind::AddrInUse => refuse(
            "the port is already in use",
            &format!(
                "stop the program that holds it (`ss -ltnp 'sport = {port}'` names it), \
                 or choose another port in {setting}"
            ),
        ),
        ErrorKind::AddrNotAvailable => refuse(
            "the address is not one of this machine's",
            &format!("put a local address or 0.0.0.0 in {setting}{advertise}"),
        ),
        ErrorKind::PermissionDenied => refuse(
            "permission denied",
            &format!("choose a port from 1024 up in {setting}, or grant CAP_NET_BIND_SERVICE"),
        ),
        _ => refuse(&error.to_string(), &format!("choose another address in {setting}")),
    }
}

#[cfg(test)]
mod tests {
    use rustix::net::sockopt::{socket_reuseaddr, socket_reuseport};

    use super::*;

    fn loopback(port: u16) -> Address {
        Address { host: "127.0.0.1".to_owned(), port }
    }

    #[test]
    fn a_port_can_be_reused_after_a_restart_but_never_shared() {
        let first = bind(&loopback(0)).unwrap();
        assert_eq!((socket_reuseaddr(&first), socket_reuseport(&first)), (Ok(true), Ok(false)));
        let taken = first.local_addr().unwrap();
        let error = bind(&loopback(taken.port())).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("cannot listen on {taken}: the port is already in use")
        );
        assert!(error.fix.contains("another port"));
    }

    #[test]
    fn a_foreign_address_and_a_low_port_have_fixes_of_their_own() {
        let fix = |code| {
            explain(LISTENERS, ([127, 0, 0, 1], 1).into(), &io::Error::from_raw_os_error(code)).fix
        };
        assert!(fix(libc::EADDRNOTAVAIL).contains("advertised.listeners"));
        assert!(fix(libc::EACCES).contains("1024"));
    }

    #[test]
    fn a_port_that_is_about_to_be_freed_is_waited_for() {
        // Another test's outgoing connection could take an ephemeral port on 127.0.0.1.
        let holder = TcpListener::bind("127.0.0.77:0").unwrap();
        let address = holder.local_addr().unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(20));
            drop(holder);
        });
        assert_eq!(listen(address).unwrap().local_addr().unwrap(), address);
    }
}
