//! A broker's side of its session: register, wait to see that in the metadata, then heartbeat.
//!
//! The metadata, and never an answer, tells a broker its epoch. So a lost answer costs nothing, and
//! a broker asks to be active only when it knows everything that came before its registration.

use std::time::{Duration, Instant};

use stave_engine::BrokerEpoch;

use super::{Answer, Registration, Request};
use crate::metadata::{Address, BrokerStatus, Image};

const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Another process runs under this `node.id`, at this internal address. This one must stop.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Duplicate(pub(crate) Address);

pub(crate) struct Member {
    registration: Registration,
    heartbeat_interval: Duration,
    standing: Standing,
    send_at: Instant,
}

/// What the latest image says of this `node.id`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Unregistered { predecessor: Option<BrokerEpoch> },
    Registered { epoch: BrokerEpoch, fenced: bool },
}

impl Member {
    pub(crate) fn new(registration: Registration, interval: Duration, now: Instant) -> Self {
        let standing = Standing::Unregistered { predecessor: None };
        Self { registration, heartbeat_interval: interval, standing, send_at: now }
    }

    /// This process's epoch, once an image has shown it.
    pub(crate) fn epoch(&self) -> Option<BrokerEpoch> {
        match self.standing {
            Standing::Unregistered { .. } => None,
            Standing::Registered { epoch, .. } => Some(epoch),
        }
    }

    pub(crate) fn handle_image(&mut self, image: &Image, now: Instant) -> Result<(), Duplicate> {
        let standing = match image.brokers.get(&self.registration.broker) {
            Some(own) if own.incarnation == self.registration.incarnation => Standing::Registered {
                epoch: own.epoch,
                fenced: own.status == BrokerStatus::Fenced,
            },
            Some(other) if self.epoch().is_some() => return Err(Duplicate(other.internal.clone())),
            other => Standing::Unregistered { predecessor: other.map(|other| other.epoch) },
        };
        if standing != self.standing {
            self.standing = standing;
            self.send_at = now;
        }
        Ok(())
    }

    pub(crate) fn handle_new_controller(&mut self, now: Instant) {
        self.send_at = now;
    }

    /// A request that could not be delivered counts as [`Answer::NotController`].
    pub(crate) fn handle_answer(&mut self, answer: Answer, now: Instant) -> Result<(), Duplicate> {
        match answer {
            Answer::Accepted => {}
            Answer::Duplicate(address) => return Err(Duplicate(address)),
            _ => self.send_at = self.send_at.min(now + RETRY_DELAY),
        }
        Ok(())
    }

    /// The request to send now, whether or not the last one was answered.
    pub(crate) fn poll_request(&mut self, now: Instant) -> Option<Request> {
        if now < self.send_at {
            return None;
        }
        self.send_at = now + self.heartbeat_interval;
        Some(match self.standing {
            Standing::Unregistered { predecessor } => {
                Request::Register { registration: self.registration.clone(), replaces: predecessor }
            }
            Standing::Registered { epoch, fenced } => {
                Request::Heartbeat { broker: self.registration.broker, epoch, activate: fenced }
            }
        })
    }

    /// When [`Self::poll_request`] next has something.
    pub(crate) fn deadline(&self) -> Instant {
        self.send_at
    }
}
