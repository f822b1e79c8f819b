//! [`Error`] is for the user. [`ClientError`] is the failure of one request, which may be retried.

use std::any::Any;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use stave_protocol::Problem;

use crate::timeouts::BACKOFF;

/// Why a command or a benchmark did not finish.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A signal ended it, and it cleaned up.
    #[error("interrupted")]
    Interrupted {
        /// The signal's number.
        signal: i32,
    },
    /// Something went wrong.
    #[error(transparent)]
    Failed(#[from] Problem),
}

impl Error {
    /// A failure with no known fix.
    pub fn new(cause: impl Display) -> Self {
        Self::with_fix(cause, "")
    }

    /// A failure, and what the user can do about it.
    pub fn with_fix(cause: impl Display, fix: impl Display) -> Self {
        Self::Failed(Problem::new(cause, fix))
    }

    /// What the user can do about it, where that is known.
    pub fn fix(&self) -> Option<&str> {
        match self {
            Self::Interrupted { .. } => None,
            Self::Failed(problem) => problem.fix(),
        }
    }
}

/// Says what was being attempted when a lower layer failed, and keeps the fix of an access error.
pub trait Context<T> {
    /// Puts `attempt` in front of the error's message.
    fn context(self, attempt: impl Display) -> Result<T, Error>;
}

impl<T, E: Display + Any> Context<T> for Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T, Error> {
        self.map_err(|cause| {
            let fix = (&cause as &dyn Any).downcast_ref().and_then(ClientError::access_fix);
            Error::with_fix(format_args!("{attempt}: {cause}"), fix.unwrap_or_default())
        })
    }
}

/// The pause after CONCURRENT_TRANSACTIONS. It is short, since waiting for the previous
/// transaction's markers counts as latency.
const MARKERS_PAUSE: Duration = Duration::from_millis(1);

/// Why one request to a broker failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The connection failed or timed out.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The broker answered with an error code.
    #[error("the broker answers {error}{}", .message.as_ref().map(|text| format!(" ({text:?})")).unwrap_or_default())]
    Refused {
        /// The code.
        error: ResponseError,
        /// The broker's explanation, if it sent one.
        message: Option<String>,
    },
    /// The response is malformed, or the two sides share no version of the API.
    #[error("{0}")]
    Protocol(String),
    /// One side does not accept the other's TLS or SASL, and no retry will change that.
    #[error(transparent)]
    Denied(Problem),
}

impl ClientError {
    pub(crate) fn denied(cause: impl Display, fix: impl Display) -> Self {
        Self::Denied(Problem::new(cause, fix))
    }

    /// The fix, if authentication or authorization failed.
    pub(crate) fn access_fix(&self) -> Option<&str> {
        match self {
            Self::Denied(problem) => Some(&problem.fix),
            Self::Refused { error, .. } => authorization_fix(*error),
            Self::Io(_) | Self::Protocol(_) => None,
        }
    }

    /// Fails unless a response's error code is zero.
    pub fn check(code: i16, message: Option<&str>) -> Result<(), Self> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        Err(Self::Refused { error, message: message.map(str::to_owned) })
    }

    /// Whether the broker answered with this error code.
    pub fn is(&self, expected: ResponseError) -> bool {
        matches!(self, Self::Refused { error, .. } if *error == expected)
    }

    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Io(_) => true,
            Self::Refused { error, .. } => {
                error.is_retriable() || *error == ResponseError::ConcurrentTransactions
            }
            Self::Protocol(_) | Self::Denied(_) => false,
        }
    }

    /// How long to wait before trying again.
    pub(crate) fn pause(&self) -> Duration {
        if self.is(ResponseError::ConcurrentTransactions) { MARKERS_PAUSE } else { BACKOFF }
    }
}

/// The fix, if `code` is an authorization failure.
pub fn authorization_fix(code: ResponseError) -> Option<&'static str> {
    Some(match code {
        ResponseError::TopicAuthorizationFailed => {
            "have an administrator allow this user that operation on the topic, with `stave acl add`"
        }
        ResponseError::GroupAuthorizationFailed => {
            "have an administrator allow this user that operation on the group, with `stave acl add`"
        }
        ResponseError::TransactionalIdAuthorizationFailed => {
            "have an administrator allow this user to write with the transactional id, with `stave acl add`"
        }
        ResponseError::ClusterAuthorizationFailed => {
            "give --command-config an administrator's file, or have one allow this user that operation on the cluster"
        }
        _ => return None,
    })
}

impl From<ResponseError> for ClientError {
    fn from(error: ResponseError) -> Self {
        Self::Refused { error, message: None }
    }
}

/// The error for a response that omits a topic or a partition of the request.
pub fn unanswered() -> ClientError {
    ClientError::Protocol("the broker's answer leaves out part of the request".into())
}
