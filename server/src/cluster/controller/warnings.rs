//! Warnings that a partition may have lost acknowledged records, or stays offline to lose none.

use std::fmt;

use stave_protocol::BrokerId;

use super::candidates::Unclean;
use super::election::Outcome;
use crate::metadata::Topic;

const NAMES_MAX: usize = 10;

/// The partitions to warn about when one change commits.
#[derive(Default)]
pub(super) struct Warnings {
    no_eligible: Names,
    unclean: Names,
    waiting: Names,
}

#[derive(Default)]
struct Names {
    first: Vec<String>,
    count: usize,
}

impl Names {
    fn push(&mut self, name: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.len() < NAMES_MAX {
            self.first.push(name());
        }
    }
}

impl Warnings {
    /// Notes an election that was unclean, or that left the partition with no eligible replica.
    pub(super) fn observe(
        &mut self,
        topic: &Topic,
        index: i32,
        outcome: &Outcome,
        unclean: Unclean,
    ) {
        let (new, name) = (&outcome.partition, || format!("{}-{index}", topic.name));
        let has_no_eligible =
            new.state.leader.is_none() && new.state.eligible.len() <= new.state.slack.into();
        if outcome.is_unclean {
            self.unclean.push(name);
        } else if has_no_eligible && unclean == Unclean::Forbidden {
            self.no_eligible.push(name);
        }
    }

    pub(super) fn note_wait(&mut self, topic: &Topic, index: i32, awaited: &[BrokerId]) {
        self.waiting.push(|| {
            let brokers = Vec::from_iter(awaited.iter().map(BrokerId::to_string));
            format!("{}-{index} for broker {}", topic.name, brokers.join(" or "))
        });
    }

    pub(super) fn has_waits(&self) -> bool {
        self.waiting.count > 0
    }

    pub(super) fn messages(self) -> impl Iterator<Item = String> {
        let Self { no_eligible, unclean, waiting } = self;
        let no_eligible = (no_eligible.count > 0).then(|| {
            format!(
                "offline: {no_eligible}. Every replica that was known to hold all acknowledged \
                 records has lost its disk or found damage, so any other may lack some or all of \
                 them. To go on with what is left, start the replica that you trust most, and \
                 ask for an unclean election (kafka-leader-election.sh --election-type unclean); \
                 or delete the topic"
            )
        });
        let unclean = (unclean.count > 0).then(|| {
            format!(
                "unclean election: {unclean}. Acknowledged records that the new leader lacks are \
                 lost, and their offsets will be used again"
            )
        });
        let waiting = (waiting.count > 0).then(|| {
            format!(
                "offline and waiting: {waiting}. The eligible replicas that are up may all lack \
                 acknowledged records, because they have restarted or are too few. Start a broker \
                 that is named. If none can return, see what would be elected with `stave cluster \
                 elect --unclean`"
            )
        });
        no_eligible.into_iter().chain(unclean).chain(waiting)
    }
}

impl fmt::Display for Names {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.first.join(", "))?;
        match self.count - self.first.len() {
            0 => Ok(()),
            more => write!(formatter, " and {more} more"),
        }
    }
}
