//! How to reach a cluster. Every connection is dialled through one of these.

use std::net::Ipv6Addr;
use std::str::FromStr;

use super::{ClientError, Connection};

/// How to reach a cluster: parse it from `HOST:PORT,...`, as in Kafka's `bootstrap.servers`.
#[derive(Clone, Debug)]
pub struct Bootstrap {
    /// Never empty.
    addresses: Vec<String>,
}

impl Bootstrap {
    pub(crate) fn plaintext(addresses: Vec<String>) -> Self {
        assert!(!addresses.is_empty(), "a client needs an address");
        Self { addresses }
    }

    /// The same cluster, reached in the same way, at other addresses if there are any.
    pub(crate) fn at(&self, addresses: impl IntoIterator<Item = String>) -> Self {
        let (mut moved, addresses) = (self.clone(), Vec::from_iter(addresses));
        if !addresses.is_empty() {
            moved.addresses = addresses;
        }
        moved
    }

    pub(crate) fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// Puts the first address last.
    pub(super) fn rotate(&mut self) {
        self.addresses.rotate_left(1);
    }

    /// Connects to any broker of the cluster, whether or not it is among the addresses.
    pub(crate) async fn dial(&self, address: &str) -> Result<Connection, ClientError> {
        Connection::open(address).await
    }
}

impl FromStr for Bootstrap {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let addresses = entries.map(parse_address).collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            return Err("expected HOST:PORT".into());
        }
        Ok(Self::plaintext(addresses))
    }
}

/// Like Kafka's clients, it ignores a listener's name in front.
fn parse_address(entry: &str) -> Result<String, String> {
    let address = entry.split_once("://").map_or(entry, |(_, address)| address);
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'))
    {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => {
            !host.is_empty() && host.chars().all(|one| one.is_alphanumeric() || "-._".contains(one))
        }
    };
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Ok(address.to_owned())
        }
        _ => Err(format!("{entry:?} is not HOST:PORT, such as broker-1:9092 or [::1]:9092")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_names_and_both_kinds_of_address() {
        let parsed: Bootstrap = "a.b-c:1, 10.0.0.1:2,PLAINTEXT://[::1]:3,".parse().unwrap();
        assert_eq!(parsed.addresses(), ["a.b-c:1", "10.0.0.1:2", "[::1]:3"]);
        for bad in
            ["", ",", "a", "a:", ":1", "a:0", "a:65536", "::1:9092", "[a]:1", "a b:1", "a:1,b"]
        {
            assert!(bad.parse::<Bootstrap>().is_err(), "{bad}");
        }
    }
}
