//! What the controller's `/metrics` says of the metadata quorum and of the brokers.

use std::time::Duration;

use super::page::Page;
use crate::cluster::raft::QuorumStatus;
use crate::metadata::{BrokerStatus, Image};

/// A voter counts as silent after this, as it does for `stave cluster describe`.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) fn add(page: &mut Page, status: &QuorumStatus, image: &Image) {
    page.gauge("stave_quorum_epoch", "Rises with each election of a controller.", status.term);
    let voters = Vec::from_iter(status.members.iter().filter(|member| member.is_voter));
    page.gauge("stave_quorum_voters", "The nodes that vote.", voters.len() as u64);
    // The controller's own entry gives the time by its clock.
    let now = voters.iter().filter_map(|voter| voter.heard_at).max().unwrap_or_default();
    let silent = voters.iter().filter(|voter| voter.heard_at.is_none_or(|at| now - at > SILENCE));
    page.gauge("stave_quorum_silent_voters", "Voters that do not answer.", silent.count() as u64);
    let lags = voters.iter().filter_map(|voter| {
        let lag = status.committed.saturating_sub(voter.entries?);
        Some((vec![("voter", voter.node.to_string())], lag))
    });
    page.gauges("stave_quorum_voter_lag_entries", "Committed entries that a voter lacks.", lags);
    let fenced = image.brokers.values().filter(|broker| broker.status == BrokerStatus::Fenced);
    page.gauge(
        "stave_fenced_brokers",
        "Registered brokers that are fenced.",
        fenced.count() as u64,
    );
}
