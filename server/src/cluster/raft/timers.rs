//! When a node starts an election, whether it would vote for another, and whether it has a
//! controller at all. Nothing here does IO or reads a clock.
//!
//! openraft's own timers are fixed when it starts, so they would suit either a LAN or a slow link.
//! They are switched off, and these take their place. Each is a configured minimum, plus a multiple
//! of the round trip and the flush that this node has measured. Raft's safety rests on none of them.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::QuorumTimeouts;

const HEARTBEAT_INTERVAL_MAX: Duration = Duration::from_millis(60);
const CALL_TIMEOUT_MIN: Duration = Duration::from_secs(2);
/// How often a follower probes whether its leader still has a majority.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A leader that answers no probe for this long is given up, even if its heartbeats arrive.
const UNANSWERED_MIN: Duration = Duration::from_secs(2);
/// A leader that no majority has answered for this long stops being the controller.
const NO_MAJORITY_MIN: Duration = Duration::from_secs(3);
/// Measurements and back-off add no more than this to an election's timeout.
const ELECTION_EXTENSION_MAX: Duration = Duration::from_secs(10);
/// The time for the other voters to see too that the leader's port refuses connections.
const CAMPAIGN_DELAY: Duration = Duration::from_millis(5);
/// The voters then campaign one after another, this far apart.
const CAMPAIGN_GAP: Duration = Duration::from_millis(40);

impl QuorumTimeouts {
    pub(super) fn heartbeat_interval(&self) -> Duration {
        HEARTBEAT_INTERVAL_MAX.min(self.fetch / 4)
    }

    /// The timeout of a call whose reply waits for a flush.
    pub(super) fn call(&self) -> Duration {
        self.request.max(CALL_TIMEOUT_MIN)
    }

    /// The timeout of a connection attempt or a probe. It is short, because TCP's own retries back
    /// off for far longer than an election takes.
    pub(super) fn probe(&self) -> Duration {
        (self.request / 2).max(CALL_TIMEOUT_MIN)
    }
}

/// What Raft's vote says of the current term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Leader,
    Follower,
    /// The term has no leader yet, as far as this node knows.
    Undecided,
}

pub(super) struct Timers {
    timeouts: QuorumTimeouts,
    rng: fastrand::Rng,
    /// From 0 to 1, and drawn again for each election.
    jitter: f64,
    /// The last two round trips. The shorter counts, so one late answer does not slow a failover.
    round_trips: [Option<Duration>; 2],
    flush: Duration,

    role: Role,
    term: u64,
    /// When the vote last changed. `None` while it is the one that was on disk.
    voted_at: Option<Instant>,
    started_at: Instant,
    campaigned_at: Option<Instant>,
    /// When this node last heard of an election that its vote does not show yet.
    election_heard_at: Option<Instant>,
    /// Whether this node led the term before the current one.
    was_deposed: bool,
    /// How many terms in a row have ended almost as soon as they began.
    failed_elections: u32,

    /// When the last call from a leader ended.
    heard_at: Option<Instant>,
    /// Calls from the leader that wait for this node's disk. The leader is not silent meanwhile.
    calls_running: usize,
    /// When the leader last said that it has a majority, on a connection that this node dialled.
    answered_at: Option<Instant>,
    /// When the leader's port refused a connection, if it has not answered since.
    refused_at: Option<Instant>,
}

impl Timers {
    pub(super) fn new(
        timeouts: QuorumTimeouts,
        seed: u64,
        term: u64,
        role: Role,
        now: Instant,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            timeouts,
            jitter: rng.f64(),
            rng,
            round_trips: [None; 2],
            flush: Duration::ZERO,
            role,
            term,
            voted_at: None,
            started_at: now,
            campaigned_at: None,
            election_heard_at: None,
            was_deposed: false,
            failed_elections: 0,
            heard_at: None,
            calls_running: 0,
            answered_at: None,
            refused_at: None,
        }
    }

    pub(super) fn handle_round_trip(&mut self, round_trip: Duration) {
        self.round_trips = [self.round_trips[1], Some(round_trip)];
    }

    pub(super) fn handle_flush(&mut self, flush: Duration) {
        self.flush = flush;
    }

    /// Raft's vote has changed: this node has campaigned, voted, won, or learnt of a leader.
    pub(super) fn handle_vote(&mut self, term: u64, role: Role, now: Instant) {
        if term > self.term {
            let was_brief = self.is_term_young(now);
            self.failed_elections = if was_brief { self.failed_elections + 1 } else { 0 };
            self.was_deposed = self.role == Role::Leader;
        }
        (self.term, self.role, self.voted_at) = (term, role, Some(now));
        (self.campaigned_at, self.answered_at, self.refused_at) = (None, None, None);
        (self.election_heard_at, self.jitter) = (None, self.rng.f64());
    }

    /// Another node campaigns for `term`, or is about to. This node's vote changes only after a
    /// flush, and a second campaign in the meantime would depose the winner.
    pub(super) fn handle_election(&mut self, term: u64, now: Instant) {
        if term > self.term {
            self.election_heard_at = Some(now);
        }
    }

    pub(super) fn handle_leader_call(&mut self) {
        self.calls_running += 1;
    }

    pub(super) fn handle_leader_call_end(&mut self, now: Instant) {
        self.calls_running -= 1;
        self.heard_at = Some(now);
    }

    pub(super) fn handle_leader_answer(&mut self, now: Instant) {
        (self.answered_at, self.refused_at) = (Some(now), None);
        if !self.is_term_young(now) {
            self.failed_elections = 0;
        }
    }

    pub(super) fn handle_leader_refusal(&mut self, now: Instant) {
        self.refused_at.get_or_insert(now);
    }

    /// This node has asked for pre-votes.
    pub(super) fn handle_candidacy(&mut self, now: Instant) {
        (self.campaigned_at, self.jitter) = (Some(now), self.rng.f64());
    }

    /// When a voter should next ask for pre-votes. `rank` is its place in the order of candidates.
    pub(super) fn campaign_at(&self, rank: u32, now: Instant) -> Option<Instant> {
        let election = self.election_timeout();
        let backoff = self.timeouts.election_backoff_max.max(election / 2).mul_f64(self.jitter);
        let due = match (self.role, self.refused_at) {
            (Role::Leader, _) => return None,
            (Role::Undecided, _) => match self.voted_at {
                // The others may have deposed it because they cannot dial it, so they go first.
                Some(voted_at) if self.was_deposed => voted_at + 4 * election + backoff,
                Some(voted_at) => voted_at + election + backoff,
                None => self.started_at + backoff,
            },
            (Role::Follower, Some(at)) => {
                at + CAMPAIGN_DELAY + (CAMPAIGN_GAP + self.round_trip()) * rank
            }
            (Role::Follower, None) => {
                let silence = self.silence_timeout();
                let lost_at = (self.last_heard(now) + silence).min(self.unanswered_at());
                lost_at + (silence / 3).mul_f64(self.jitter)
            }
        };
        let last_election = self.campaigned_at.max(self.election_heard_at);
        Some(last_election.map_or(due, |at| due.max(at + election + backoff)))
    }

    /// Whether to refuse votes because the leader is alive. The lease ends before this node would
    /// campaign itself, so that the first candidate finds the other voters ready.
    pub(super) fn has_lease(&self, now: Instant) -> bool {
        self.has_leader(now) && now < self.last_heard(now) + self.silence_timeout() * 2 / 3
    }

    /// Whether to refuse a pre-vote because an election may still be won.
    pub(super) fn is_awaiting_result(&self, now: Instant) -> bool {
        let is_recent = |at| now < at + self.election_timeout() * 2 / 3;
        self.election_heard_at.is_some_and(is_recent)
            || (self.role == Role::Undecided && self.voted_at.is_some_and(is_recent))
    }

    /// Until when to delay AppendEntries from a leader that this node cannot dial and is
    /// campaigning against. Each such call would cancel the round of pre-votes.
    pub(super) fn pre_voting_until(&self, now: Instant) -> Option<Instant> {
        let until = self.campaigned_at? + self.election_timeout() * 2 / 3;
        (self.role == Role::Follower && now < until && !self.has_leader(now)).then_some(until)
    }

    /// Whether a follower has a controller: one that sends it the log, and that it can reach.
    pub(super) fn has_leader(&self, now: Instant) -> bool {
        self.role == Role::Follower
            && (self.heard_at.is_some() || self.calls_running > 0)
            && self.refused_at.is_none()
            && now < self.unanswered_at().min(self.last_heard(now) + self.unanswered_timeout())
    }

    /// Whether a follower hears from the leader of `term`, and yet gets no answer when it asks.
    pub(super) fn cannot_dial_leader(&self, term: u64, now: Instant) -> bool {
        let is_heard = self.heard_at.is_some_and(|at| now < at + self.silence_timeout());
        (self.role, self.term) == (Role::Follower, term) && is_heard && !self.has_leader(now)
    }

    /// Whether a leader may act as the controller. `silence` is the time since it sent the last call
    /// that a majority has answered.
    pub(super) fn has_majority(&self, silence: Option<Duration>, now: Instant) -> bool {
        let limit = NO_MAJORITY_MIN.max(self.silence_timeout() * 3 / 2) + 4 * self.flush;
        silence.unwrap_or(now - self.since()) < limit
    }

    /// Whether this node has neither campaigned nor voted since it started.
    pub(super) fn is_fresh(&self) -> bool {
        self.campaigned_at.is_none() && self.voted_at.is_none()
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.round_trips.into_iter().flatten().min().unwrap_or_default()
    }

    /// A leader sends a node one heartbeat at a time, so they are a round trip apart at best.
    fn silence_timeout(&self) -> Duration {
        self.timeouts.fetch + 3 * self.round_trip()
    }

    /// Candidate and voter each flush the vote before they go on, and again once it has won. The
    /// back-off applies only while a term has no leader, so that it never delays a failover.
    fn election_timeout(&self) -> Duration {
        let least = self.timeouts.election;
        let measured = least + 4 * (self.round_trip() + self.flush);
        let doublings = if self.role == Role::Undecided { self.failed_elections } else { 0 };
        let backed_off = measured.saturating_mul(1 << doublings.min(16));
        backed_off.min(least + ELECTION_EXTENSION_MAX)
    }

    fn is_term_young(&self, now: Instant) -> bool {
        self.voted_at.is_some_and(|at| now < at + 4 * self.election_timeout())
    }

    fn unanswered_timeout(&self) -> Duration {
        UNANSWERED_MIN.max(self.silence_timeout() + PROBE_INTERVAL) + 2 * self.round_trip()
    }

    fn unanswered_at(&self) -> Instant {
        self.answered_at.unwrap_or(self.since()) + self.unanswered_timeout()
    }

    fn last_heard(&self, now: Instant) -> Instant {
        if self.calls_running > 0 {
            now
        } else {
            self.since().max(self.heard_at.unwrap_or(self.since()))
        }
    }

    fn since(&self) -> Instant {
        self.voted_at.unwrap_or(self.started_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    const DEFAULTS: QuorumTimeouts = QuorumTimeouts {
        fetch: ms(350),
        election: ms(150),
        election_backoff_max: ms(100),
        request: ms(5000),
        retry_backoff: ms(10),
    };

    /// A follower that has just heard from its leader, and had an answer from it.
    fn follower(timeouts: QuorumTimeouts, now: Instant) -> Timers {
        let mut timers = Timers::new(timeouts, 1, 1, Role::Follower, now);
        hear(&mut timers, now);
        timers.handle_leader_answer(now);
        timers
    }

    fn hear(timers: &mut Timers, now: Instant) {
        timers.handle_leader_call();
        timers.handle_leader_call_end(now);
    }

    fn wait(timers: &Timers, now: Instant) -> Duration {
        timers.campaign_at(0, now).unwrap() - now
    }

    #[test]
    fn silence_is_tolerated_for_as_long_as_the_setting_and_the_measured_round_trip_say() {
        let now = Instant::now();
        let mut timers = follower(DEFAULTS, now);
        assert!((ms(350)..ms(470)).contains(&wait(&timers, now)));
        assert!(timers.has_lease(now + ms(200)) && !timers.has_lease(now + ms(250)));

        timers.handle_round_trip(ms(0));
        timers.handle_round_trip(ms(300));
        assert!(wait(&timers, now) < ms(470), "one late answer changes nothing");
        timers.handle_round_trip(ms(300));
        assert!(wait(&timers, now) >= ms(1250));

        let configured = follower(QuorumTimeouts { fetch: ms(8000), ..DEFAULTS }, now);
        assert!(wait(&configured, now) >= ms(8000) && configured.has_leader(now + ms(7000)));
    }

    #[test]
    fn a_followers_own_slow_flush_is_not_the_leaders_silence() {
        let now = Instant::now();
        let mut timers = follower(DEFAULTS, now);
        timers.handle_leader_call();
        assert!(timers.has_lease(now + ms(1000)) && wait(&timers, now + ms(1000)) >= ms(350));
    }

    #[test]
    fn a_leader_that_cannot_be_dialled_is_given_up_though_its_heartbeats_come() {
        let start = Instant::now();
        let (mut timers, now) = (follower(DEFAULTS, start), start + ms(2200));
        hear(&mut timers, now);
        assert!(!timers.has_leader(now) && !timers.has_lease(now));
        assert!(timers.cannot_dial_leader(1, now) && !timers.cannot_dial_leader(2, now));
        assert!(timers.campaign_at(0, now).unwrap() <= now);
        timers.handle_candidacy(now);
        assert_eq!(timers.pre_voting_until(now), Some(now + ms(100)));
        timers.handle_leader_answer(now);
        assert!(timers.has_lease(now) && timers.pre_voting_until(now).is_none());
    }

    #[test]
    fn a_voter_neither_campaigns_nor_backs_a_rival_while_its_vote_is_being_flushed() {
        let start = Instant::now();
        let (mut timers, now) = (follower(DEFAULTS, start), start + ms(500));
        timers.handle_election(1, now);
        assert!(timers.campaign_at(0, now).unwrap() <= now && !timers.is_awaiting_result(now));
        timers.handle_election(2, now);
        assert!(wait(&timers, now) >= ms(150) && timers.is_awaiting_result(now));
    }

    #[test]
    fn a_deposed_leader_lets_the_others_campaign_first() {
        let now = Instant::now();
        let mut timers = Timers::new(DEFAULTS, 1, 1, Role::Leader, now);
        timers.handle_vote(2, Role::Undecided, now);
        assert!(wait(&timers, now) >= ms(600));
    }

    #[test]
    fn voters_campaign_in_order_once_the_leaders_port_refuses_them() {
        let now = Instant::now();
        let mut timers = follower(DEFAULTS, now);
        timers.handle_leader_refusal(now);
        hear(&mut timers, now);
        assert!(!timers.has_lease(now));
        assert_eq!(
            [0, 1].map(|rank| timers.campaign_at(rank, now).unwrap() - now),
            [ms(5), ms(45)]
        );
    }

    #[test]
    fn elections_that_keep_failing_get_more_time_until_one_lasts() {
        let mut now = Instant::now();
        let mut timers = follower(DEFAULTS, now);
        for (term, least) in (2..).zip([150, 300, 600, 1200]) {
            timers.handle_vote(term, Role::Undecided, now);
            assert!(wait(&timers, now) >= ms(least) && timers.is_awaiting_result(now));
            now += wait(&timers, now);
        }
        timers.handle_vote(5, Role::Follower, now);
        assert_eq!(timers.election_timeout(), ms(150), "this leader's loss is met at once");
        now += ms(60_000);
        timers.handle_leader_answer(now);
        timers.handle_vote(6, Role::Undecided, now);
        assert!(wait(&timers, now) <= ms(250));
    }

    #[test]
    fn a_leader_that_no_majority_answers_stops_being_the_controller() {
        let now = Instant::now();
        let mut timers = follower(DEFAULTS, now);
        timers.handle_vote(2, Role::Leader, now);
        assert!(timers.has_majority(None, now) && !timers.has_majority(None, now + ms(3000)));
        assert!(timers.has_majority(Some(ms(2900)), now + ms(60_000)));
        assert!(!timers.has_majority(Some(ms(3000)), now + ms(60_000)));
    }
}
