//! What an operator must be told: that a partition may have lost acknowledged records.

use std::fmt;

use crate::metadata::{Partition, Topic};

const NAMES_MAX: usize = 10;

/// The losses of one change.
#[derive(Default)]
pub(super) struct Losses {
    stranded: Names,
    unclean: Names,
}

#[derive(Default)]
struct Names {
    first: Vec<String>,
    count: usize,
}

impl Losses {
    /// Takes note of the step from a partition's state in `topic` to `new`.
    pub(super) fn observe(&mut self, topic: &Topic, index: i32, new: &Partition, unclean: bool) {
        let old = &topic.partitions[index as usize];
        let trusted = |id| old.state.isr.contains(&id) || old.eligible.contains(&id);
        let names = match new.state.leader {
            Some(leader) if !trusted(leader) => &mut self.unclean,
            None if new.eligible.is_empty() && !unclean => &mut self.stranded,
            _ => return,
        };
        names.count += 1;
        if names.first.len() < NAMES_MAX {
            names.first.push(format!("{}-{index}", topic.name));
        }
    }

    pub(super) fn warnings(self) -> impl Iterator<Item = String> {
        let Self { stranded, unclean } = self;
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
        stranded.into_iter().chain(unclean)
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
