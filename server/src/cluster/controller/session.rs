//! A broker's side of its session (KIP-631): registration, heartbeats and controlled shutdown.
//!
//! A broker learns its epoch from the metadata, never from an answer. So a lost answer costs
//! nothing, and a broker asks to be unfenced only once it has all the metadata up to its
//! registration. Each step of a controlled shutdown has a timeout, since exiting is always safe.

use std::time::{Duration, Instant};

use stave_protocol::BrokerEpoch;

use super::reporter::Reporter;
use super::{Answer, Heartbeat, Registration, ReplicaReport, Request};
use crate::config::SessionConfig;
use crate::metadata::{BrokerStatus, Format, Image};
use crate::net::Address;

const RETRY_DELAY: Duration = Duration::from_millis(50);
/// A request is given this long to be answered, even if the heartbeat interval is shorter.
const ANSWER_WAIT: Duration = Duration::from_secs(2);
const LEAVING_RETRY_DELAY: Duration = Duration::from_millis(10);
/// Long enough for a Raft election or two. After that, the quorum is taken to be lost.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);
pub(super) const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const DRAIN_TIME: Duration = Duration::from_millis(250);

/// Why this broker must stop.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Deregistered {
    /// Another process has this `node.id`, at this internal address.
    Duplicate(Address),
    /// An operator unregistered the broker while it was fenced.
    Unregistered,
}

pub(crate) struct BrokerSession {
    registration: Registration,
    config: SessionConfig,
    state: RegistrationState,
    /// The version of the latest image.
    seen: u64,
    format: Format,
    /// Whether that image has no other active broker.
    alone: bool,
    send_at: Instant,
    sent_at: Instant,
    /// The last two round trips to this controller. The shorter counts, so that a broker which was
    /// itself stalled does not claim a longer timeout.
    round_trips: [Option<Duration>; 2],
    /// The step of a controlled shutdown, and when it ends at the latest.
    leaving: Option<(Step, Instant)>,
    reporter: Reporter,
    /// When a controller last accepted a request without finding this broker's metadata stale.
    accepted_at: Option<Instant>,
}

/// What the latest image says of this `node.id`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RegistrationState {
    Unregistered { predecessor: Option<BrokerEpoch> },
    Registered { epoch: BrokerEpoch, status: BrokerStatus },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Asking the controller to move this broker's partitions.
    Requesting,
    /// The partitions moved in this metadata version, which the other brokers have yet to see.
    Propagating(u64),
    /// Clients are being sent to the new leaders.
    Draining,
    Done,
}

impl BrokerSession {
    pub(crate) fn new(registration: Registration, config: SessionConfig, now: Instant) -> Self {
        Self {
            registration,
            config,
            state: RegistrationState::Unregistered { predecessor: None },
            seen: 0,
            alone: true,
            format: Format::default(),
            send_at: now,
            sent_at: now,
            round_trips: [None; 2],
            leaving: None,
            reporter: Reporter::default(),
            accepted_at: None,
        }
    }

    /// This process's epoch, once an image has shown it.
    pub(crate) fn epoch(&self) -> Option<BrokerEpoch> {
        match self.state {
            RegistrationState::Unregistered { .. } => None,
            RegistrationState::Registered { epoch, .. } => Some(epoch),
        }
    }

    pub(crate) fn handle_image(&mut self, image: &Image, now: Instant) -> Result<(), Deregistered> {
        let id = self.registration.broker;
        let state = match image.brokers.get(&id) {
            Some(own) if own.incarnation == self.registration.incarnation => {
                self.registration.ends.clear();
                RegistrationState::Registered { epoch: own.epoch, status: own.status }
            }
            Some(other) if self.epoch().is_some() => {
                return Err(Deregistered::Duplicate(other.internal.clone()));
            }
            other => {
                RegistrationState::Unregistered { predecessor: other.map(|other| other.epoch) }
            }
        };
        // A late duplicate request may have registered it again, but a process has only one epoch.
        if self.epoch().is_some_and(|own| image.brokers.get(&id).map(|one| one.epoch) != Some(own))
        {
            return Err(Deregistered::Unregistered);
        }
        // A broker that is shutting down waits to hear that this one has seen its partitions move.
        let awaited = image.brokers.values().any(|one| one.status == BrokerStatus::ShuttingDown);
        if state != self.state || (awaited && image.version > self.seen) {
            self.send_at = now;
        }
        (self.state, self.seen, self.format) = (state, image.version, image.format);
        self.reporter.handle_image(image);
        self.alone = !image.brokers.keys().any(|&other| other != id && image.is_active(other));

        match (self.step(), self.status()) {
            (None | Some(Step::Draining | Step::Done), _) | (_, BrokerStatus::Active) => {}
            (_, status) if self.alone || status == BrokerStatus::Fenced => self.drain(now),
            (Some(Step::Requesting), _) => {
                self.leaving = Some((Step::Propagating(self.seen), now + PROPAGATION_TIMEOUT));
            }
            (Some(Step::Propagating(_)), _) => {}
        }
        Ok(())
    }

    pub(crate) fn handle_new_controller(&mut self, now: Instant) {
        (self.send_at, self.round_trips) = (now, [None; 2]);
    }

    /// A request that could not be delivered counts as [`Answer::NotController`].
    pub(crate) fn handle_answer(
        &mut self,
        answer: Answer,
        now: Instant,
    ) -> Result<(), Deregistered> {
        if matches!(answer, Answer::Accepted | Answer::ReportsWanted | Answer::Stale) {
            self.accepted_at = (answer != Answer::Stale).then_some(now);
            // The controller keeps to a long timeout until a heartbeat names a better one.
            let is_first = self.round_trip().is_none() && self.format >= Format::V2;
            let pause = if is_first { Duration::ZERO } else { self.config.heartbeat_interval };
            self.send_at = self.send_at.min(self.sent_at + pause);
            self.round_trips = [self.round_trips[1], Some(now - self.sent_at)];
        }
        match (answer, self.step()) {
            (Answer::Duplicate(address), _) => return Err(Deregistered::Duplicate(address)),
            (Answer::Unregistered, _) => return Err(Deregistered::Unregistered),
            (Answer::Released, Some(Step::Propagating(_))) => self.drain(now),
            (_, Some(_)) => self.send_at = self.send_at.min(now + LEAVING_RETRY_DELAY),
            (Answer::Accepted | Answer::Stale, None) => {}
            (Answer::ReportsWanted, None) => self.reporter.resend(),
            (_, None) => self.send_at = self.send_at.min(now + RETRY_DELAY),
        }
        Ok(())
    }

    /// Whether the latest image can be taken as current. After a session timeout without an answer,
    /// the broker may be fenced and its partitions led elsewhere.
    pub(crate) fn is_current(&self, now: Instant) -> bool {
        self.current_until().is_some_and(|until| now < until)
    }

    fn current_until(&self) -> Option<Instant> {
        Some(self.accepted_at? + self.config.timeout(self.round_trip().unwrap_or_default()))
    }

    fn round_trip(&self) -> Option<Duration> {
        self.round_trips.into_iter().flatten().min()
    }

    /// Takes a shard's reports on partitions that it has just seen without a leader.
    pub(crate) fn handle_reports(&mut self, reports: Vec<ReplicaReport>) {
        self.reporter.extend(reports);
    }

    /// The reports to send now, beside any other request. There are no more until
    /// [`Self::handle_report_answer`].
    pub(crate) fn poll_report(&mut self) -> Option<Request> {
        let (broker, epoch) = (self.registration.broker, self.epoch()?);
        self.reporter.poll().map(|reports| Request::ReportReplicas { broker, epoch, reports })
    }

    /// If the reports did not arrive, the answer to the next heartbeat asks for them.
    pub(crate) fn handle_report_answer(&mut self, answer: &Answer, now: Instant) {
        self.reporter.answered();
        if *answer != Answer::Accepted {
            self.send_at = self.send_at.min(now + RETRY_DELAY);
        }
    }

    /// Begins a controlled shutdown, which ends with [`Self::has_left`].
    pub(crate) fn leave(&mut self, now: Instant) {
        let can_hand_over = self.status() == BrokerStatus::Active && !self.alone;
        let first = if can_hand_over {
            (Step::Requesting, now + REQUEST_TIMEOUT)
        } else {
            (Step::Done, now)
        };
        self.leaving.get_or_insert(first);
        self.send_at = now;
    }

    /// Whether the shutdown needs nothing more of the controller, and waits only for clients.
    pub(crate) fn is_draining(&self) -> bool {
        self.step() == Some(Step::Draining)
    }

    /// Whether the process should exit. Ask after [`Self::poll_request`].
    pub(crate) fn has_left(&self) -> bool {
        self.step() == Some(Step::Done)
    }

    /// The request to send now, whether or not the last one was answered.
    pub(crate) fn poll_request(&mut self, now: Instant) -> Option<Request> {
        match self.leaving {
            Some((Step::Propagating(_), limit)) if now >= limit => self.drain(now),
            Some((_, limit)) if now >= limit => self.leaving = Some((Step::Done, limit)),
            _ => {}
        }
        if !self.is_current(now) {
            self.accepted_at = None;
        }
        if now < self.send_at {
            return None;
        }
        // One lost heartbeat must not end the session. The retry waits longer, in case the first was
        // only slow.
        let is_first_try = self.accepted_at >= Some(self.sent_at) && self.format >= Format::V2;
        let timeout = self.round_trip().filter(|_| is_first_try).map(|it| self.config.timeout(it));
        let timeout = timeout.or(self.config.fixed_timeout).unwrap_or(Duration::MAX);
        let answer_wait = ANSWER_WAIT.min(timeout / 2);
        (self.sent_at, self.send_at) = (now, now + self.config.heartbeat_interval.max(answer_wait));
        let broker = self.registration.broker;
        Some(match (self.state, self.step()) {
            (_, Some(Step::Draining | Step::Done)) => return None,
            (RegistrationState::Unregistered { predecessor }, _) => {
                Request::Register { registration: self.registration.clone(), replaces: predecessor }
            }
            (RegistrationState::Registered { epoch, status }, None) => {
                let activate = status == BrokerStatus::Fenced;
                let beat = Heartbeat { broker, epoch, activate, seen: self.seen };
                match self.round_trip().filter(|_| self.format >= Format::V2) {
                    Some(trip) => Request::TimedHeartbeat(beat, self.config.timeout(trip)),
                    None => Request::Heartbeat(beat),
                }
            }
            (RegistrationState::Registered { epoch, .. }, Some(Step::Requesting)) => {
                Request::ShutDown { broker, epoch, moved_in: None }
            }
            (RegistrationState::Registered { epoch, .. }, Some(Step::Propagating(version))) => {
                Request::ShutDown { broker, epoch, moved_in: Some(version) }
            }
        })
    }

    /// When to call [`Self::poll_request`] next.
    pub(crate) fn deadline(&self) -> Instant {
        let limits = [self.leaving.map(|(_, limit)| limit), self.current_until()];
        limits.into_iter().flatten().fold(self.send_at, Instant::min)
    }

    fn step(&self) -> Option<Step> {
        self.leaving.map(|(step, _)| step)
    }

    fn status(&self) -> BrokerStatus {
        match self.state {
            RegistrationState::Unregistered { .. } => BrokerStatus::Fenced,
            RegistrationState::Registered { status, .. } => status,
        }
    }

    fn drain(&mut self, now: Instant) {
        self.leaving = Some((Step::Draining, now + DRAIN_TIME));
    }
}
