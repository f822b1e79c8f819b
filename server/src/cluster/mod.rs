//! The control plane: what decides the cluster's metadata, and what replicates it.
//!
//! | module | job |
//! |---|---|
//! | [`controller`] | Decides each change: registrations, elections, the ISR, topics. It does no IO. |
//! | [`raft`] | The metadata log: an openraft group with its storage, transport and membership |
//! | [`control`] | The one thread that runs both, and the broker's session with the controller |

pub(crate) mod control;
pub(crate) mod controller;
pub(crate) mod raft;
