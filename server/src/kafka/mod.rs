//! Kafka's protocol, as clients speak it to this broker.
//!
//! [`accept`] deals sockets out to the shards. A `connection` keeps one socket's requests in order,
//! `dispatch` checks each against the table in `apis`, and the API's own module answers it.

mod access;
mod affinity;
mod apis;
mod call;
mod codes;
mod connection;
mod connection_limits;
mod dispatch;
mod early;
mod errors;
mod gate;
mod listener;
mod listing;
mod partitions;
mod software;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;
mod wire;
mod work_quotas;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use self::listener::accept;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::wire::shape::fuzzing::REQUESTS;
use crate::admission::CloseReason;
use crate::net;
use crate::security::{Principal, sasl};
use crate::shard::{Shard, Stopped, WorkTime, probe};

/// What all the requests of one connection share.
struct Session {
    shard: Rc<Shard>,
    /// Decides which of a broker's addresses this client is told.
    listener: Arc<str>,
    peer: Option<IpAddr>,
    principal: RefCell<Principal>,
    /// What the client's last ApiVersions request said of its software.
    is_librdkafka: Cell<bool>,
    gate: gate::Gate,
    flow: connection::FlowControl,
    socket: net::SocketInfo,
    early_batches: early::EarlyBatches,
    affinity: affinity::Affinity,
    fetch_session: RefCell<Option<Box<apis::FetchSession>>>,
    probe_lease: RefCell<Option<probe::Lease>>,
    /// Set once the client has a `request_percentage` quota.
    work_time: std::cell::OnceCell<WorkTime>,
}

impl Session {
    /// Who the client has proved to be.
    fn principal(&self) -> Principal {
        self.principal.borrow().clone()
    }

    /// Whether SASL is done, if the listener has it. There is no session before TLS is.
    fn is_authenticated(&self) -> bool {
        self.gate.is_passed()
    }

    /// Whether the client has taken all that it was sent.
    fn is_caught_up(&self) -> bool {
        self.socket.unsent_bytes() == 0
    }

    /// Whether the client has also shown that it reads: it sent the request that came at `received_at`
    /// only after its last response.
    fn is_known_reader(&self, received_at: Instant) -> bool {
        self.flow.answered_at.get().is_some_and(|at| at <= received_at) && self.is_caught_up()
    }

    /// Starts no more of this connection's requests for a time.
    fn mute(&self, wait: Duration) {
        self.flow.muted_until.update(|until| until.max(Some(Instant::now() + wait)));
    }

    /// Ends only if that is still not so at `deadline`, however busy the client has been.
    async fn handshake_overdue(&self, deadline: Instant) {
        if !self.is_authenticated() {
            net::sleep_until(deadline).await;
        }
        if self.is_authenticated() {
            std::future::pending().await
        }
    }
}

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the request is malformed: {0}")]
    Malformed(#[from] wire::shape::Malformed),
    #[error("version {version} of API {key} is not served")]
    Unsupported { key: i16, version: i16 },
    #[error("the request or its response does not fit its version: {0:?}")]
    Codec(String),
    #[error("the response is larger than a frame can be")]
    ResponseTooLarge,
    #[error("a write with acks=0 failed with error {0}, which only a close can tell the client")]
    UnansweredWrite(i16),
    #[error("authentication failed: {0}")]
    Unauthenticated(#[from] sasl::SaslError),
    #[error(transparent)]
    Tls(io::Error),
    #[error("TLS and SASL were not done within socket.connection.setup.timeout.ms")]
    SlowHandshake,
    #[error("nothing was received or sent for too long")]
    Idle,
    #[error("the client is not reading, while others wait for the memory of its response")]
    NotReading,
    #[error("a request is arriving too slowly, while others wait for memory")]
    SlowRequest,
    #[error("a write is waiting for its client's quota, while others wait for its memory")]
    OverQuota,
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

impl Fault {
    fn close_reason(&self) -> CloseReason {
        match self {
            Self::Io(error)
                if error.get_ref().is_some_and(|cause| cause.is::<net::FrameTooLarge>()) =>
            {
                CloseReason::RequestSize
            }
            Self::Malformed(wire::shape::Malformed::TooManyElements) => CloseReason::RequestSize,
            Self::SlowHandshake => CloseReason::HandshakeTime,
            Self::Unauthenticated(_) | Self::Tls(_) => CloseReason::Authentication,
            Self::SlowRequest | Self::OverQuota => CloseReason::SlowRequest,
            Self::NotReading => CloseReason::UnreadResponse,
            _ => CloseReason::BadRequest,
        }
    }
}
