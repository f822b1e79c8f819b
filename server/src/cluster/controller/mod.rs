//! The decisions that change the metadata. Nothing here does IO, reads a clock or is random.
//!
//! A [`Controller`] exists while its node leads the metadata log. It decides each request against a
//! [`Draft`] that runs ahead of the log, and hands the log one [`Change`] at a time. An answer is
//! sent only once a change handed over *after* its request has committed, even an empty change. So
//! every answer was true of the latest metadata, and a deposed controller gives none.

mod acls;
mod admin;
mod api;
mod balance;
mod brokers;
mod candidates;
mod cluster_clock;
mod configs;
mod draft;
mod election;
mod isr;
mod leaders;
mod node_clock;
mod placement;
mod planner;
mod poll;
mod preset;
mod probation;
mod quotas;
mod reassignment;
mod reporter;
mod reports;
mod schema;
mod session;
#[cfg(test)]
mod tests;
mod topics;
mod users;
mod warnings;

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

#[cfg(test)]
pub(crate) use api::new_topic;
pub(crate) use api::{
    Admin, Answer, ApiError, CreatedTopic, Damage, DateReport, DeletedTopic, Election, Heartbeat,
    LogEnd, LogEnds, MorePartitions, Move, NewTopic, OfflinePartition, QuotaChange, Registration,
    ReplicaReport, Request, Resource, TopicRef, UserChange, duplicates, require_format_2,
};
use balance::Balancer;
use brokers::Sessions;
use cluster_clock::ClusterClock;
use draft::Draft;
pub(crate) use node_clock::NodeClock;
pub(crate) use session::{BrokerSession, Deregistered};
use stave_engine::{CommitQuorum, IsrProposal};
use stave_protocol::{BrokerEpoch, BrokerId};
pub(crate) use users::USERS_MAX;
use uuid::Uuid;
use warnings::Warnings;

use crate::metadata::{
    BrokerStatus, Change, ClusterDefaults, Format, Image, MetadataRecord, Preset,
};

const TICK_INTERVAL_MAX: Duration = Duration::from_millis(100);
const PRODUCER_ID_BLOCK: i64 = 1000;
/// Beyond either limit the log is taken to be stuck, and senders are told to retry.
const WAITING_ANSWERS_MAX: usize = 4096;
const WAITING_RECORDS_MAX: usize = 200_000;

/// The settings that a node uses while it is the controller.
#[derive(Clone, Debug)]
pub(crate) struct ControllerConfig {
    /// `broker.session.timeout.ms`, if it is set. Otherwise each broker names its own timeout.
    pub(crate) session_timeout: Option<Duration>,
    /// How many brokers to expect at least, so that a topic which is created while they are still
    /// starting does not default to fewer replicas.
    pub(crate) voters: usize,
    pub(crate) default_partitions: i32,
    pub(crate) cluster_defaults: ClusterDefaults,
    pub(crate) unclean_leader_election: bool,
    pub(crate) commit_quorum: CommitQuorum,
    /// How long an election that is already safe waits for a replica that may be longer still.
    pub(crate) election_grace: Option<Duration>,
    /// How often to return partitions to their preferred leaders.
    pub(crate) leader_balance_interval: Option<Duration>,
}

/// The controller. `T` is whatever its driver needs to send an answer back.
///
/// If a change fails or its fate is unknown, drop the controller, treat every unanswered request as
/// [`Answer::NotController`], and start a new one from the latest image.
pub(crate) struct Controller<T> {
    draft: Draft,
    sessions: Sessions,
    balancer: Balancer,
    clock: ClusterClock,
    /// Answers that wait for the next change.
    waiting: Vec<(T, Answer)>,
    /// Answers that wait for the change that is being committed.
    in_flight: Option<(Vec<(T, Answer)>, Warnings)>,
    ready: VecDeque<(T, Answer)>,
}

impl<T> Controller<T> {
    /// Takes over from a committed image. Every live broker gets a fresh session.
    pub(crate) fn new(
        image: Image,
        founding: Uuid,
        settings: ControllerConfig,
        now: Instant,
    ) -> Self {
        let sessions = Sessions::new(&image, settings.session_timeout, now);
        let mut draft = Draft::new(image, settings, now);
        if draft.image().first_founding.is_nil() {
            draft.push(MetadataRecord::Cluster(founding));
        }
        configs::restore_internal_policies(&mut draft);
        configs::revise_commit_quorums(&mut draft);
        // This node may allow an unclean election that its predecessor did not.
        draft.settle_partitions(|_, _| false);
        let balancer = Balancer::new(now);
        Self {
            draft,
            sessions,
            balancer,
            clock: ClusterClock::new(now),
            waiting: Vec::new(),
            in_flight: None,
            ready: VecDeque::new(),
        }
    }

    pub(crate) fn handle(&mut self, sender: T, request: Request, now: Instant) {
        let backlogged = self.waiting.len() >= WAITING_ANSWERS_MAX
            || self.draft.unsent_records() >= WAITING_RECORDS_MAX;
        let draft = &mut self.draft;
        draft.advance(now);
        let answer = match request {
            Request::Heartbeat(beat) | Request::TimedHeartbeat(beat, _) => {
                let timeout = if let Request::TimedHeartbeat(_, timeout) = request {
                    Some(timeout)
                } else {
                    None
                };
                match self.sessions.heartbeat(draft, beat, now) {
                    // This promises nothing about the metadata, so it need not wait for the log.
                    Answer::Accepted => {
                        let answer = heartbeat_answer(draft, beat);
                        self.sessions.set_timeout(beat.broker, timeout);
                        return self.ready.push_back((sender, answer));
                    }
                    refusal => refusal,
                }
            }
            Request::ShutDown { broker, epoch, moved_in } => {
                match self.sessions.shut_down(draft, broker, epoch, moved_in, now) {
                    // These answers decide only when a process exits, so they need not wait either.
                    answer @ (Answer::Accepted | Answer::Released) => {
                        return self.ready.push_back((sender, answer));
                    }
                    refusal => refusal,
                }
            }
            Request::ReportDate(report) => {
                let answer = Answer::Time(self.clock.report(draft, report, now));
                // A jump of the clock is announced only once committed, for the next controller.
                if draft.unsent_records() == 0 && self.in_flight.is_none() {
                    return self.ready.push_back((sender, answer));
                }
                answer
            }
            Request::ReportReplicas { broker, epoch, reports } => {
                draft.note_reports(broker, epoch, reports);
                return self.ready.push_back((sender, Answer::Accepted));
            }
            // The sender retries, and by then the replicas should have reported their log ends.
            Request::Admin { change: Admin::ElectLeaders { election, topics }, .. }
                if election == Election::Unclean && leaders::awaits_reports(draft, &topics) =>
            {
                return self.ready.push_back((sender, Answer::NotController));
            }
            _ if backlogged => Answer::NotController,
            Request::DescribeOffline => {
                let partitions = leaders::describe_offline(draft);
                Answer::Offline { version: draft.resulting_version(), partitions }
            }
            Request::Register { registration, replaces } => {
                self.sessions.register(draft, registration, replaces, now)
            }
            Request::AlterIsr { broker, epoch, proposals } => Answer::Isr(
                proposals.iter().map(|one| isr::alter(draft, (broker, epoch), one)).collect(),
            ),
            Request::AlterIsrAndSlack { broker, epoch, proposals } => {
                let whole = proposals.into_iter().map(|(one, slack)| IsrProposal { slack, ..one });
                Answer::Isr(whole.map(|one| isr::alter(draft, (broker, epoch), &one)).collect())
            }
            Request::CreateTopics { topics, validate_only } => {
                let results = topics::create(draft, &topics, validate_only);
                Answer::Created { version: draft.resulting_version(), results }
            }
            Request::DeleteTopics { request, topics } => {
                let results = topics::delete(draft, request, &topics);
                Answer::Deleted { version: draft.resulting_version(), results }
            }
            Request::Admin { request, change } => {
                let results = admin::administer(draft, &mut self.sessions, request, &change);
                Answer::Administered { version: draft.resulting_version(), results }
            }
            Request::ProducerIds => {
                let first = draft.image().next_producer_id;
                draft.push(MetadataRecord::NextProducerId(first + PRODUCER_ID_BLOCK));
                Answer::ProducerIds(first..first + PRODUCER_ID_BLOCK)
            }
        };
        if backlogged {
            self.ready.push_back((sender, Answer::NotController));
        } else {
            self.waiting.push((sender, answer));
        }
    }

    /// Gives the last controller only `timeout` to send a heartbeat, since it has probably failed.
    pub(crate) fn handle_predecessor(&mut self, node: BrokerId, timeout: Duration) {
        if self.draft.image().format >= Format::V2 {
            self.sessions.set_timeout(node, Some(timeout));
        }
    }

    /// Fences brokers whose port refused a connection, or was answered by another incarnation.
    pub(crate) fn handle_gone(&mut self, gone: &[(BrokerId, BrokerEpoch)]) {
        self.sessions.end(&mut self.draft, gone);
    }

    /// Upgrades the cluster to the newest format that the voters and all registered brokers know. A
    /// broker that is down counts too, since it may return with the same release.
    pub(crate) fn handle_voters_format(&mut self, voters: Format) {
        let brokers = self.draft.image().brokers.values().map(|broker| Format(broker.version));
        let common = brokers.fold(voters.min(Format::NEWEST), Format::min);
        if common > self.draft.image().format {
            self.draft.push(MetadataRecord::Format(common));
            configs::revise_commit_quorums(&mut self.draft);
            self.draft.settle_partitions(|_, _| false);
        }
    }

    /// Adds to a new cluster's first change what its operator has preset. Call it once the format
    /// is settled, since format 1 has no place for a cluster id.
    pub(crate) fn handle_founding(&mut self, preset: &Preset) {
        preset::apply(&mut self.draft, preset);
    }

    /// Expires sessions and grace periods, and balances leaders. Call each [`Self::tick_interval`].
    pub(crate) fn tick(&mut self, now: Instant) {
        self.draft.advance(now);
        self.sessions.expire(&mut self.draft, now);
        self.draft.review_offline_partitions();
        // Leader moves that queued behind a slow log would all take effect at once.
        if self.draft.unsent_records() == 0 {
            self.balancer.tick(&mut self.draft, now);
        }
    }

    pub(crate) fn tick_interval(&self) -> Duration {
        TICK_INTERVAL_MAX.min(self.draft.settings().session_timeout.unwrap_or(Duration::MAX) / 20)
    }

    /// The next change for the log. There is none until the last one is [`Self::committed`].
    pub(crate) fn poll_change(&mut self) -> Option<Change> {
        let idle = self.waiting.is_empty() && !self.draft.has_pending();
        if idle || self.in_flight.is_some() {
            return None;
        }
        reassignment::revise_minimums(&mut self.draft);
        let (change, warnings) = self.draft.take_change();
        self.in_flight = Some((mem::take(&mut self.waiting), warnings));
        Some(change)
    }

    /// Call when the last change has committed and applied. Returns warnings for the operator.
    pub(crate) fn committed(&mut self) -> Vec<String> {
        let (answers, warnings) = self.in_flight.take().expect("a change was handed to the log");
        self.ready.extend(answers);
        warnings.messages().collect()
    }

    pub(crate) fn poll_answer(&mut self) -> Option<(T, Answer)> {
        self.ready.pop_front()
    }
}

/// Answers an accepted heartbeat. `activate` shows that the broker knows that it is fenced.
fn heartbeat_answer(draft: &Draft, Heartbeat { broker, activate, .. }: Heartbeat) -> Answer {
    let image = draft.image();
    let is_fenced = image.brokers[&broker].status == BrokerStatus::Fenced;
    if is_fenced && !activate && image.format >= Format::V2 {
        Answer::Stale
    } else if draft.reports().lacks_any(image, broker) {
        Answer::ReportsWanted
    } else {
        Answer::Accepted
    }
}
