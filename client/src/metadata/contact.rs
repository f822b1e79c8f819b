//! The first contact with a cluster, and why it failed.
//!
//! A broker that is addressed in the wrong protocol only hangs up, as one that dies does. Later on
//! that is worth a retry. Here it is not, and the moment at which it hung up tells the cause.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use stave_protocol::{BrokerId, Problem};

use super::Client;
use crate::bootstrap::Bootstrap;
use crate::error::{ClientError, Error};

const WRONG_PORT: &str = "give --bootstrap-server the port of a listener for clients, not the controller's or the one for metrics";

/// Why one address is of no use.
pub(crate) struct Unreachable {
    address: String,
    problem: Problem,
    /// Whether something accepted the connection. The fix for such an address is the one to show.
    is_listening: bool,
}

/// A client that is connected to `address`, and the brokers that its metadata lists.
pub(crate) async fn contact(
    bootstrap: &Bootstrap,
    address: &str,
) -> Result<(Client, BTreeMap<BrokerId, String>), Unreachable> {
    let failure = |error, is_greeted| Unreachable::new(bootstrap, address, &error, is_greeted);
    let connection = bootstrap.dial(address).await.map_err(|error| failure(error, false))?;
    let mut client =
        Client { bootstrap: bootstrap.at([address.to_owned()]), connection: Some(connection) };
    let brokers = client.brokers().await.map_err(|error| failure(error, true))?;
    Ok((client, brokers))
}

impl Unreachable {
    /// For a broker that lists no broker, not even itself.
    pub(crate) fn empty(address: &str) -> Self {
        let problem = Problem::new("it lists no broker", "wait until the cluster has formed");
        Self { address: address.to_owned(), problem, is_listening: true }
    }

    /// One error for all the addresses that were tried, with each cause once.
    pub(crate) fn sum_up(what: &str, failures: Vec<Self>) -> Error {
        let causes =
            failures.chunk_by(|one, next| one.problem.cause == next.problem.cause).map(|alike| {
                let addresses = Vec::from_iter(alike.iter().map(|one| one.address.as_str()));
                format!("{}: {}", addresses.join(", "), alike[0].problem.cause)
            });
        let cause = format!("cannot reach {what} at {}", Vec::from_iter(causes).join("; "));
        let telling = failures.into_iter().max_by_key(|failure| failure.is_listening);
        Error::with_fix(cause, telling.map(|failure| failure.problem.fix).unwrap_or_default())
    }

    /// `is_greeted` if the broker has answered ApiVersions, and any SASL is done.
    fn new(bootstrap: &Bootstrap, address: &str, error: &ClientError, is_greeted: bool) -> Self {
        let (security, text) = (bootstrap.security(), error.to_string());
        let kind = if let ClientError::Io(cause) = error { Some(cause.kind()) } else { None };
        let is_hang_up = matches!(
            kind,
            Some(
                ErrorKind::ConnectionReset
                    | ErrorKind::BrokenPipe
                    | ErrorKind::UnexpectedEof
                    | ErrorKind::Other
            )
        );
        let (cause, fix) = match kind {
            None => (&*text, error.access_fix().unwrap_or(WRONG_PORT)),
            Some(ErrorKind::ConnectionRefused) => (
                "nothing listens there",
                "start a broker with `stave serve`, or give --bootstrap-server the HOST:PORT of one",
            ),
            Some(ErrorKind::TimedOut) => (
                "no answer in time",
                "check that this is a Kafka port and read the broker's log: a broker that is starting answers once it has joined its cluster",
            ),
            _ if !is_hang_up => (&*text, "check the host in --bootstrap-server"),
            _ if is_greeted && security.login.is_none() => (
                "it hung up after the greeting, as a listener does that wants SASL",
                "give --command-config a file with a user, a password and security.protocol=SASL_SSL or SASL_PLAINTEXT",
            ),
            _ if is_greeted => ("it hung up after the login", "read the broker's log"),
            _ if security.tls.is_some() => (
                "it hung up on TLS, so the port may be a plaintext one",
                "give --bootstrap-server the port of a TLS listener, or set security.protocol to that of this one",
            ),
            _ => (
                "it hung up, so it may not be a Kafka port, or may want TLS",
                "give --bootstrap-server the port of a listener for clients, and for TLS give --command-config a file with security.protocol=SSL or SASL_SSL",
            ),
        };
        let is_listening = kind.is_none() || is_hang_up;
        Self { address: address.to_owned(), problem: Problem::new(cause, fix), is_listening }
    }
}

/// Every broker's address, from the first of `bootstrap` that answers.
pub async fn discover(bootstrap: &Bootstrap) -> Result<Vec<String>, Error> {
    let mut failures = Vec::new();
    for address in bootstrap.addresses() {
        match contact(bootstrap, address).await {
            Ok((_, brokers)) if !brokers.is_empty() => return Ok(brokers.into_values().collect()),
            Ok(_) => failures.push(Unreachable::empty(address)),
            Err(failure) => failures.push(failure),
        }
    }
    Err(Unreachable::sum_up("a cluster", failures))
}
