//! SASL: a client proves that it knows a user's password, by SCRAM or by PLAIN.
//!
//! An [`Authenticator`] decides everything for one connection, with no IO, clock or randomness.
//! Nothing that it sends tells an unknown user from a wrong password. Key stretching takes
//! milliseconds, so it is handed back as a [`Check`], for [`stretch`] to run away from the shards.

mod authenticator;
mod credential;
mod directory;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod nodes;
mod plain;
mod schema;
mod scram;
mod stretcher;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub(crate) use authenticator::{Asked, Authenticator};
pub(crate) use credential::{Credential, NAME_MAX_BYTES, Users, random};
pub(crate) use directory::StoredUsers;
pub(crate) use nodes::{Halves, NodeLogin};
pub(crate) use stave_protocol::scram::{Hash, Mechanism};
pub(crate) use stretcher::stretch;

/// Bounds what a connection keeps between two tokens, and what a shard hashes for one.
const TOKEN_MAX_BYTES: usize = 8 << 10;

/// How one listener authenticates.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    /// This is never empty.
    pub(crate) offers: Vec<Offer>,
    /// The largest request from a client that is not authenticated.
    pub(crate) request_max_bytes: usize,
    /// From a failed attempt to its answer.
    pub(crate) failure_delay: Duration,
}

/// A mechanism that a listener offers.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) mechanism: Mechanism,
    /// The users of its JAAS line.
    pub(crate) passwords: Passwords,
    /// How long until the client must authenticate again, if ever.
    pub(crate) lifetime: Option<Duration>,
}

pub(crate) type Passwords = BTreeMap<String, Secret<String>>;

/// A value that `Debug` does not show. Its `==` is for whole settings and images, not for logins.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret<T>(pub(crate) T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}

pub(crate) enum Step {
    /// The client is to answer this.
    Challenge(Vec<u8>),
    Decided(Verdict),
    Slow(Check),
}

/// Work that is too slow for a shard's thread.
pub(crate) type Check = Box<dyn FnOnce() -> Verdict + Send>;

pub(crate) type Verdict = Result<Proof, SaslError>;

/// A client has shown that it knows this user's password.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Proof {
    pub(crate) user: String,
    /// The broker's last token.
    pub(crate) reply: Vec<u8>,
}

/// Why a connection is refused, in words for the log. It quotes nothing that the client chose,
/// since a name that is not a user's may be a password in the wrong field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SaslError {
    #[error("the password of the user {0:?} is wrong")]
    WrongPassword(String),
    #[error(
        "the user has no password for this mechanism: see `stave user list`, and the user_NAME entries of the listener's sasl.jaas.config or JAAS file"
    )]
    UnknownUser,
    #[error("{0}")]
    BadToken(&'static str),
    #[error("the authorization id is not the user's name")]
    OtherIdentity,
    #[error("the mechanism is not enabled")]
    UnsupportedMechanism,
    #[error("the user or the mechanism is not the one that this connection began with")]
    Changed,
    #[error("a request came before SASL was complete: check the client's security.protocol")]
    OutOfTurn,
    #[error("the session is older than connections.max.reauth.ms")]
    Expired,
    #[error("the broker cannot check passwords")]
    Unavailable,
}

impl SaslError {
    /// What the client is told.
    pub(crate) fn public_message(&self) -> String {
        match self {
            Self::WrongPassword(_) | Self::UnknownUser => {
                "Authentication failed: invalid user name or password".to_owned()
            }
            other => format!("Authentication failed: {other}"),
        }
    }
}
