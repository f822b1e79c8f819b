//! Where to reach a voter that does not answer at its address in the log. It does no IO.
//!
//! Only a leader can change an address in the log, so voters that have all moved must find each other
//! without it. A *detour* is another address at which a voter has answered a probe, such as a
//! bootstrap server. It changes where messages go, and never who votes.
//!
//! The log's address comes first whenever it works, because a bootstrap server may be a name that
//! balances over several controllers.

use std::collections::BTreeMap;

use stave_protocol::BrokerId;

use super::RaftId;
use crate::net::Address;

pub(super) type Detours = BTreeMap<BrokerId, Address>;

/// Where the members of this node's founding have answered, in one round of probes.
pub(super) struct Sightings {
    /// The voters in this node's log. The round probes each of these addresses.
    recorded: BTreeMap<RaftId, Address>,
    answers: Vec<(RaftId, Address)>,
}

impl Sightings {
    pub(super) fn new(recorded: BTreeMap<RaftId, Address>) -> Self {
        Self { recorded, answers: Vec::new() }
    }

    pub(super) fn handle_answer(&mut self, member: RaftId, at: Address) {
        self.answers.push((member, at));
    }

    /// Whether `member` is a voter that has not answered at its address in the log so far.
    pub(super) fn may_have_moved(&self, member: RaftId) -> bool {
        let recorded = self.recorded.get(&member);
        recorded.is_some_and(|recorded| self.places(member).all(|at| at != recorded))
    }

    /// Ends the detours that are not needed. It begins one only if the round `is_complete`, since
    /// until then the address in the log may yet answer.
    pub(super) fn revise(&self, detours: &mut Detours, is_complete: bool) {
        if !self.recorded.is_empty() {
            detours.retain(|node, _| self.recorded.keys().any(|voter| voter.node == *node));
        }
        for &voter in self.recorded.keys() {
            let still_works = self.places(voter).any(|at| detours.get(&voter.node) == Some(at));
            if !self.may_have_moved(voter) {
                detours.remove(&voter.node);
            } else if is_complete && !still_works {
                detours.extend(self.places(voter).next().map(|at| (voter.node, at.clone())));
            }
        }
    }

    fn places(&self, member: RaftId) -> impl Iterator<Item = &Address> {
        self.answers.iter().filter(move |(id, _)| *id == member).map(|(_, at)| at)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const VOTER: RaftId = RaftId { node: BrokerId(1), directory: Uuid::max() };

    fn at(host: &str) -> Address {
        Address { host: host.to_owned(), port: 9093 }
    }

    /// The voter's detour after a round. Its address in the log is `log`.
    fn after(
        before: Option<&str>,
        answers: &[(RaftId, &str)],
        is_complete: bool,
    ) -> Option<String> {
        let mut sightings = Sightings::new([(VOTER, at("log"))].into());
        answers.iter().for_each(|&(member, host)| sightings.handle_answer(member, at(host)));
        let mut detours = Detours::from_iter(before.map(|host| (VOTER.node, at(host))));
        detours.insert(BrokerId(7), at("no longer a voter"));
        sightings.revise(&mut detours, is_complete);
        let detour = detours.remove(&VOTER.node);
        assert!(detours.is_empty(), "{detours:?}");
        detour.map(|address| address.host)
    }

    #[test]
    fn a_detour_lasts_only_while_the_address_in_the_log_fails() {
        let (a, b, log) = ((VOTER, "a"), (VOTER, "b"), (VOTER, "log"));
        assert_eq!(after(None, &[a, log], true), None);
        assert_eq!(after(None, &[a], false), None);
        assert_eq!(after(None, &[a, b], true).as_deref(), Some("a"));
        assert_eq!(after(Some("b"), &[a, b], true).as_deref(), Some("b"));
        assert_eq!(after(Some("b"), &[a], true).as_deref(), Some("a"));
        assert_eq!(after(Some("a"), &[], true).as_deref(), Some("a"));
        assert_eq!(after(Some("a"), &[a, log], false), None);
    }

    #[test]
    fn only_the_very_member_that_votes_is_followed() {
        let wiped = RaftId { directory: Uuid::from_u128(1), ..VOTER };
        let observer = RaftId { node: BrokerId(2), ..VOTER };
        assert_eq!(after(None, &[(wiped, "a"), (observer, "b")], true), None);
        assert_eq!(after(None, &[(observer, "log"), (VOTER, "a")], true).as_deref(), Some("a"));
    }
}
