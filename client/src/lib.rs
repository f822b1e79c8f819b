//! A Kafka client with only what Stave's benchmark and commands need. It runs on Tokio.
//!
//! [`Bootstrap`] says how to reach a cluster, a [`Connection`] talks to one broker, and a
//! [`Client`] sends a request to whichever broker answers.
//!
//! | module | job |
//! |---|---|
//! | [`admin`] | Blocking calls that inspect and change a cluster |
//! | [`consumer`] | Fetching from a topic's leaders, and membership of a KIP-848 group |
//! | [`producer`] | Routing batches to leaders, retries and transactions |
//! | [`runtime`] | Event loops, threads, signals and clocks |
//! | [`timeouts`] | How long calls and retries may take |

pub mod admin;
mod bootstrap;
mod commit;
mod connection;
pub mod consumer;
mod coordinator;
mod error;
mod metadata;
pub mod producer;
pub mod runtime;
mod security;
pub mod timeouts;
mod topic;

pub use bootstrap::Bootstrap;
pub use commit::{CommitQuorum, CommitRule};
pub use connection::{Api, Connection};
pub use error::{ClientError, Context, Error, authorization_fix, unanswered};
pub use metadata::{Client, Layout, addresses as broker_addresses, discover};
#[doc(hidden)]
pub use security::{Authority, Issued};
pub use topic::{Positions, Topic};
