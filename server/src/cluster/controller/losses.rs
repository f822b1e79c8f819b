//! What an operator must be told: that a partition may have lost acknowledged records, or stays
//! offline so that it loses none.

use std::fmt;

use stave_protocol::BrokerId;

use super::candidates::Unclean;
use super::election::Outcome;
use crate::metadata::Topic;

const NAMES_MAX: usize = 10;

/// The losses of one change.
#[derive(Default)]
pub(super) struct Losses {
    stranded: Names,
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

impl Losses {
    /// Takes note of the step from a partition's state in `topic` to `outcome`.
    pub(super) fn observe(
        &mut self,
        topic: &Topic,
        index: i32,
        outcome: &Outcome,
        unclean: Unclean,
    ) {
        let (new, name) = (&outcome.partition, || format!("{}-{index}", topic.name));
        let is_stranded = new.state.leader.is_none() && new.eligible.is_empty();
        if outcome.is_unclean {
            self.unclean.push(name);
        } else if is_stranded && unclean == Unclean::Forbidden {
            self.stranded.push(name);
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

    pub(super) fn warnings(self) -> impl Iterator<Item = String> {
        let Self { stranded, unclean, waiting } = self;
        let stranded = (stranded.count > 0).then(|| {
            format!(
                "offline: {stranded}. Every replica that was known to hold all acknowledged \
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
                "offline and waiting: {waiting}. The only eligible replica that is up has \
                 restarted, and may lack acknowledged records without knowing it. Start a broker \
                 that is named. If none can return, see what would be elected with `stave cluster \
                 elect --unclean`"
            )
        });
        stranded.into_iter().chain(unclean).chain(waiting)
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
