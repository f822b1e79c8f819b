//! When a topic acknowledges a write with acks=all, according to its settings.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A topic's `commit.quorum`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CommitQuorum {
    /// Every in-sync replica must have the write. Brokers without the setting count as this.
    #[default]
    Isr,
    /// As many in-sync replicas as the minimum ISR must have it.
    Majority,
}

impl CommitQuorum {
    /// The name of the topic setting.
    pub const SETTING: &str = "commit.quorum";
}

impl FromStr for CommitQuorum {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |quorum: &Self| text.trim().eq_ignore_ascii_case(&quorum.to_string());
        [Self::Isr, Self::Majority].into_iter().find(is_named).ok_or("expected isr or majority")
    }
}

impl fmt::Display for CommitQuorum {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Isr => "isr",
            Self::Majority => "majority",
        })
    }
}

/// The settings of a topic that decide how many replicas a write needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitRule {
    /// None on brokers without the setting.
    pub quorum: Option<CommitQuorum>,
    /// The topic's `min.insync.replicas`.
    pub min_insync_replicas: usize,
}

impl CommitRule {
    /// The name of the topic setting behind [`Self::min_insync_replicas`].
    pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";

    /// From a topic's settings, with their defaults. None if `min.insync.replicas` is missing.
    pub(crate) fn from_settings(settings: &BTreeMap<String, String>) -> Option<Self> {
        Some(Self {
            quorum: settings.get(CommitQuorum::SETTING).and_then(|text| text.parse().ok()),
            min_insync_replicas: settings.get(Self::MIN_INSYNC_REPLICAS)?.parse().ok()?,
        })
    }

    pub(crate) fn is_majority(self) -> bool {
        self.quorum == Some(CommitQuorum::Majority)
    }

    /// The smallest ISR that takes a write with acks=all. A broker never asks for more replicas
    /// than the partition has.
    pub fn min_isr(self, replication_factor: usize) -> usize {
        let majority = if self.is_majority() { replication_factor / 2 + 1 } else { 1 };
        self.min_insync_replicas.max(majority).min(replication_factor)
    }

    /// A note for the user if the topic has `majority`, and a write still needs every replica.
    pub fn no_gain_note(self, replication_factor: usize) -> Option<String> {
        if !self.is_majority() || self.min_isr(replication_factor) < replication_factor {
            return None;
        }
        let reason = match replication_factor {
            1 => "one replica: it needs three or more".to_owned(),
            2 => "two replicas: a write needs both, and is refused while one is down".to_owned(),
            _ => format!(
                "min.insync.replicas={} and {replication_factor} replicas: a write needs them all",
                self.min_insync_replicas
            ),
        };
        Some(format!("commit.quorum=majority gains nothing with {reason}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(quorum: Option<&str>, min_insync_replicas: usize) -> CommitRule {
        let minimum = (CommitRule::MIN_INSYNC_REPLICAS.into(), min_insync_replicas.to_string());
        let quorum = quorum.map(|name| (CommitQuorum::SETTING.into(), name.into()));
        CommitRule::from_settings(&quorum.into_iter().chain([minimum]).collect()).unwrap()
    }

    #[test]
    fn only_majority_raises_the_minimum_isr_and_the_replica_count_caps_it() {
        let minimums = |rule: CommitRule| [1, 2, 3, 4, 5].map(|replicas| rule.min_isr(replicas));
        assert_eq!(minimums(rule(None, 1)), [1; 5]);
        assert_eq!(minimums(rule(Some("isr"), 2)), [1, 2, 2, 2, 2]);
        assert_eq!(minimums(rule(Some("majority"), 1)), [1, 2, 2, 3, 3]);
        assert_eq!(minimums(rule(Some("majority"), 4)), [1, 2, 3, 4, 4]);
    }

    #[test]
    fn majority_gains_nothing_where_a_write_needs_every_replica() {
        let noted = |rule: CommitRule| [1, 2, 3, 4].map(|count| rule.no_gain_note(count).is_some());
        assert_eq!(noted(rule(Some("majority"), 1)), [true, true, false, false]);
        assert_eq!(noted(rule(Some("majority"), 3)), [true, true, true, false]);
        assert_eq!(noted(rule(Some("isr"), 3)), [false; 4]);
        assert_eq!(noted(rule(None, 3)), [false; 4]);
    }
}
