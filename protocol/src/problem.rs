//! An error in words for the user.

use std::fmt::Display;

/// Why something cannot be done. It displays as the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    /// What is wrong.
    pub cause: String,
    /// What the user can do about it. Empty if no fix is known.
    pub fix: String,
}

impl Problem {
    /// Takes what is wrong, and what the user can do about it.
    pub fn new(cause: impl Display, fix: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string() }
    }

    /// The fix, unless none is known.
    pub fn fix(&self) -> Option<&str> {
        Some(self.fix.as_str()).filter(|fix| !fix.is_empty())
    }
}
