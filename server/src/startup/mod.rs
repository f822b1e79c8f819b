//! What a broker claims and checks before it serves: the kernel, its ports and its data directories.
//!
//! Each failure names its cause and its fix, and leaves existing data as it was.

mod data_dir;
mod descriptors;
mod doctor;
mod file_system;
mod identity;
mod kernel;
mod port;
#[cfg(test)]
mod tests;

use std::fmt::Display;

pub(crate) use data_dir::{DataDir, LOCK, cannot_recover};
pub(crate) use descriptors::{descriptors_for_clients, descriptors_for_strangers};
pub use doctor::{Check, CheckStatus, doctor};
pub(crate) use identity::{Affiliation, Survey};
pub use kernel::check_kernel;
pub(crate) use kernel::raise_limits;
pub(crate) use port::{bind, bind_for};
use stave_protocol::Problem;

/// Why a broker cannot start or go on. It displays as the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct StartError {
    cause: String,
    fix: String,
}

impl From<Problem> for StartError {
    fn from(Problem { cause, fix }: Problem) -> Self {
        Self { cause, fix }
    }
}

impl StartError {
    pub(crate) fn new(cause: impl Display, fix: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string() }
    }

    /// What the operator can do about it.
    pub fn fix(&self) -> &str {
        &self.fix
    }
}
