//! Why a benchmark or a local cluster did not finish, in words for the user.

use std::any::Any;
use std::fmt::Display;

use crate::client::ClientError;

/// Why a benchmark or a local cluster did not finish.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A signal ended it, and it cleaned up.
    #[error("interrupted")]
    Interrupted {
        /// The signal's number.
        signal: i32,
    },
    /// Something went wrong.
    #[error("{cause}")]
    Failed {
        /// What happened.
        cause: String,
        /// What the user can do about it, where that is known.
        fix: Option<String>,
    },
}

impl Error {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self::Failed { cause: cause.to_string(), fix: None }
    }

    pub(crate) fn with_fix(cause: impl Display, fix: impl Display) -> Self {
        Self::Failed { cause: cause.to_string(), fix: Some(fix.to_string()) }
    }

    /// What the user can do about it, where that is known.
    pub fn fix(&self) -> Option<&str> {
        match self {
            Self::Interrupted { .. } => None,
            Self::Failed { fix, .. } => fix.as_deref(),
        }
    }
}

/// Says what was being attempted when a lower layer failed, and keeps the fix for a client's access.
pub(crate) trait Context<T> {
    fn context(self, attempt: impl Display) -> Result<T, Error>;
}

impl<T, E: Display + Any> Context<T> for Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T, Error> {
        self.map_err(|cause| {
            let fix = (&cause as &dyn Any).downcast_ref().and_then(ClientError::access_fix);
            Error::Failed { cause: format!("{attempt}: {cause}"), fix: fix.map(str::to_owned) }
        })
    }
}
