//! The one thread that runs the control plane, away from the data path.

pub(crate) mod greeting;
mod handle;

#[cfg(test)]
pub(crate) use handle::Command;
pub(crate) use handle::{Control, View};

pub(crate) use crate::controller::{ApiError, CreatedTopic, NewTopic, TopicRef};
