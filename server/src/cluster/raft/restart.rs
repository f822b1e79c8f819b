//! What a voter does before it trusts its own disk again.
//!
//! Its files may be an older copy, and it cannot tell. It would then have forgotten its votes and
//! the entries that it helped to commit. A leader that knew it notices, and has it [join as a new
//! member](super::admission), but after an outage there is no such leader. So at every start a
//! voter first probes the others. It adopts the greatest of their votes, which is at least any that
//! it gave, and votes for no candidate whose log is shorter than one of theirs.
//!
//! A lone voter has only its observers to ask. If all that fails, and the cluster does lose committed
//! entries, a node that has applied them notices when it next hears from a leader.

use std::time::Duration;

use openraft::Vote;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use stave_protocol::Problem;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::joining::WARNING_INTERVAL;
use super::probing::Reports;
use super::wire::{Details, Report};
use super::{Quorum, StopReason, Types};

/// How long to wait for every voter. Without a limit, one dead voter would block every restart.
const GRACE_MIN: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// The shortest log with which a candidate can get this node's vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LogFloor {
    /// The other voters have not answered yet. Until they do, this node takes no part in Raft.
    Unknown,
    At(Option<LogIdOf<Types>>),
}

impl Quorum {
    /// Returns once this node's log is as long as that of every voter that answers.
    pub(super) async fn catch_up_after_restart(&self) -> Result<(), StopReason> {
        let mut warn_at = Instant::now() + WARNING_INTERVAL;
        while self.identity.is_controller || self.is_voter() {
            let reports = self.ask_every_voter().await?;
            let founding = self.identity.founding();
            let others =
                reports.values().filter(|one| founding.is_none() || one.founding == founding);
            let voters = others.filter_map(|one| one.details.as_ref()).filter(|one| one.is_voter);
            let voters: Vec<&Details> = voters.collect();
            // A node with no founding may be about to join a cluster other than these voters'.
            let is_member = founding.is_some()
                || voters.iter().any(|one| one.voters.contains_key(&self.identity.id));
            if !is_member {
                break;
            }
            if *self.log_floor.borrow() == LogFloor::Unknown
                && let Some(vote) =
                    voters.iter().map(|one| one.vote).max_by_key(|one| one.leader_id)
            {
                self.adopt_vote(vote).await;
            }
            let longest = voters.iter().filter_map(|one| one.last_log).max();
            if self.last_log() >= longest {
                break;
            }
            if Instant::now() >= warn_at {
                warn_at = Instant::now() + WARNING_INTERVAL;
                let has_it =
                    |one: &&Report| one.details.as_ref().is_some_and(|it| it.last_log == longest);
                let nodes =
                    Vec::from_iter(reports.values().filter(has_it).map(|one| one.id.node.0));
                tracing::warn!(
                    "voters {nodes:?} have later metadata: this node votes for no shorter log"
                );
            }
            self.log_floor.send_replace(LogFloor::At(longest));
            self.wake_timers.notify_one();
            sleep(5 * RETRY_DELAY).await;
        }
        if self.voters().keys().eq([&self.identity.id]) {
            self.check_against_observers().await?;
        }
        self.log_floor.send_replace(LogFloor::At(None));
        self.wake_timers.notify_one();
        Ok(())
    }

    /// A lone voter has every entry that was ever committed, unless its files are an older copy.
    async fn check_against_observers(&self) -> Result<(), Problem> {
        let is_ahead =
            |one: &Report| one.details.as_ref().is_some_and(|it| it.applied > self.last_log());
        let Some(report) = self.probe_members().await.into_iter().find(is_ahead) else {
            return Ok(());
        };
        Err(Problem::new(
            format!(
                "this is the only voter, and its files are an older copy: node {} has later metadata",
                report.id.node
            ),
            "put its latest files back; or run `stave recover` on it, which loses the later changes",
        ))
    }

    /// Rejects a leader whose log contradicts an applied entry, which Raft assumes cannot happen.
    pub(super) fn check_history(
        &self,
        request: &AppendEntriesRequest<Types>,
    ) -> Result<(), &'static str> {
        let Some(applied) = self.applied() else { return Ok(()) };
        let mut sent =
            request.prev_log_id.iter().chain(request.entries.iter().map(|it| &it.log_id));
        if !sent.any(|&id| contradicts(id, applied)) {
            return Ok(());
        }
        tracing::error!(
            "the controller lacks metadata that was committed up to entry {}: voters were restored \
             from older copies, and the last changes to topics and settings are lost",
            applied.index
        );
        self.diverged.notify_one();
        Err("this node has applied other entries")
    }

    pub(super) fn is_long_enough(&self, last_log: Option<LogIdOf<Types>>) -> bool {
        matches!(*self.log_floor.borrow(), LogFloor::At(floor) if last_log >= floor)
    }

    pub(super) async fn until_log_floor_is_known(&self) {
        _ = self.log_floor.subscribe().wait_for(|&floor| floor != LogFloor::Unknown).await;
    }

    async fn ask_every_voter(&self) -> Result<Reports, StopReason> {
        let give_up_at = Instant::now() + GRACE_MIN.max(self.identity.timeouts.fetch);
        let mut reports = Reports::new();
        loop {
            let round = self.probe_voters(|_| false).await?;
            reports.extend(round.reports);
            // The bootstrap servers stand in for the voters until this node's log names them.
            let is_complete = self.awaited_voters().iter().all(|node| reports.contains_key(node))
                && (!self.voters().is_empty() || round.at_servers.iter().all(Option::is_some));
            if is_complete || Instant::now() >= give_up_at {
                return Ok(reports);
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Copies another voter's vote. No candidate is told, so this elects nobody.
    async fn adopt_vote(&self, vote: VoteOf<Types>) {
        let mut leader = vote.leader_id;
        if self.log.vote().is_some_and(|own| own.leader_id >= leader) {
            return;
        }
        // Raft takes a vote for this node to mean that it is a candidate, so use the next id up.
        if leader.node_id == self.identity.id {
            leader.node_id.directory = Uuid::max();
        }
        self.release_lease().await;
        let request = VoteRequest::new(Vote::new(leader.term, leader.node_id), self.last_log());
        _ = self.raft.vote(request).await;
    }
}

/// Whether no log can have both of these entries, where `id` is no further on than `applied`.
fn contradicts(id: LogIdOf<Types>, applied: LogIdOf<Types>) -> bool {
    (id.index < applied.index && id > applied) || (id.index == applied.index && id != applied)
}
