//! How to reach a cluster. Every connection is dialled through one of these.

use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::connection::SOFTWARE_NAME;
use super::security::{ClientProperties, Security};
use crate::connection::{Connection, Dialer};
use crate::error::{ClientError, Error};

/// How to reach a cluster: parse it from `HOST:PORT,...`, as in Kafka's `bootstrap.servers`.
#[derive(Clone, Debug)]
pub struct Bootstrap {
    /// This is never empty.
    addresses: Vec<String>,
    dialer: Arc<Dialer>,
}

impl Default for Bootstrap {
    /// Kafka's usual port on this machine, in plaintext.
    fn default() -> Self {
        Self::plaintext(vec!["127.0.0.1:9092".into()])
    }
}

impl Bootstrap {
    /// Reads TLS, SASL and `client.id` from a Kafka client's properties file. The addresses come
    /// from `given`, or else from the file's `bootstrap.servers`, or else are the default.
    pub fn from_properties(file: &Path, given: Option<&Self>) -> Result<Self, Error> {
        let settings = ClientProperties::read(file)?;
        let addresses = match (given, settings.get("bootstrap.servers")) {
            (Some(given), _) => given.addresses.clone(),
            (None, Some(list)) => {
                let wrong = |_| {
                    let fix = "write it like broker-1:9092,[::1]:9092";
                    settings.fault("bootstrap.servers is not a list of HOST:PORT", fix)
                };
                list.parse::<Self>().map_err(wrong)?.addresses
            }
            (None, None) => Self::default().addresses,
        };
        let client_id = settings.get("client.id").unwrap_or(SOFTWARE_NAME);
        if i16::try_from(client_id.len()).is_err() {
            return Err(settings.fault("client.id is too long", "keep it under 32,768 bytes"));
        }
        Ok(Self::new(addresses, client_id, Security::new(&settings)?))
    }

    pub(crate) fn plaintext(addresses: Vec<String>) -> Self {
        Self::new(addresses, SOFTWARE_NAME, Security::default())
    }

    fn new(addresses: Vec<String>, client_id: &str, security: Security) -> Self {
        assert!(!addresses.is_empty(), "a client needs an address");
        let client_id = client_id.to_owned().into();
        Self { addresses, dialer: Arc::new(Dialer { client_id, security, throttles: 0.into() }) }
    }

    /// The value of `security.protocol`.
    pub fn security_protocol(&self) -> &'static str {
        self.security().protocol()
    }

    pub(crate) fn security(&self) -> &Security {
        &self.dialer.security
    }

    /// How many answers, on all connections so far, have said that the client is over a quota.
    pub fn throttles(&self) -> u64 {
        self.dialer.throttles.load(Ordering::Relaxed)
    }

    /// The same cluster, reached in the same way, at other addresses if there are any.
    pub fn at(&self, addresses: impl IntoIterator<Item = String>) -> Self {
        let (mut moved, addresses) = (self.clone(), Vec::from_iter(addresses));
        if !addresses.is_empty() {
            moved.addresses = addresses;
        }
        moved
    }

    /// Each `host:port`, in the order in which they are tried.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// Puts the first address last.
    pub(crate) fn rotate(&mut self) {
        self.addresses.rotate_left(1);
    }

    /// Connects to any broker of the cluster, whether or not it is among the addresses.
    pub async fn dial(&self, address: &str) -> Result<Connection, ClientError> {
        Connection::open(&self.dialer, address).await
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

/// Like Kafka's clients, this ignores a listener's name such as `PLAINTEXT://`.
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
