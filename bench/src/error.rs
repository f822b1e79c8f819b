//! Why a benchmark or a local cluster did not finish, in words for the user.

use std::fmt::Display;

/// Why a benchmark or a local cluster did not finish.
#[derive(Clone, Debug, thiserror::Error)]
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

/// Says what was being attempted when a lower layer failed.
pub(crate) trait Context<T> {
    fn context(self, attempt: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::new(format_args!("{attempt}: {cause}")))
    }
}
