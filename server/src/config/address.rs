//! Parses the `host:port` addresses in settings.

use std::net::{IpAddr, Ipv6Addr};

use crate::net::Address;

/// Reads `host:port` or `[IPv6]:port`. The host may be empty.
pub(super) fn address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|host| host.parse::<Ipv6Addr>().is_ok())?,
        None => is_word(host).then_some(host)?,
    };
    Some(Address { host: host.to_owned(), port: port.parse().ok().filter(|&port| port != 0)? })
}

pub(super) fn is_word(text: &str) -> bool {
    text.len() <= 255
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Judges by the text alone, since any other name may later resolve to another address.
pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Whether a socket that is bound to `host` listens on every interface.
pub(super) fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}
