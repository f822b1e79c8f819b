//! A broker's reports on its replicas of partitions that have no leader.
//!
//! They are sent when a shard has a new one, and whenever the answer to a heartbeat asks for them.
//! That one mechanism covers both a lost request and a new controller.

use std::collections::BTreeMap;

use stave_protocol::PartitionId;

use super::ReplicaReport;
use crate::metadata::{Format, Image};

#[derive(Default)]
pub(super) struct Reporter {
    reports: BTreeMap<PartitionId, ReplicaReport>,
    format: Format,
    is_due: bool,
    is_in_flight: bool,
}

impl Reporter {
    pub(super) fn extend(&mut self, reports: Vec<ReplicaReport>) {
        self.is_due |= !reports.is_empty();
        self.reports.extend(reports.into_iter().map(|report| (report.partition, report)));
    }

    /// Drops the reports from past leader epochs. An election always begins a new leader epoch.
    pub(super) fn handle_image(&mut self, image: &Image) {
        self.format = image.format;
        self.reports.retain(|&id, report| {
            image
                .partition(id)
                .is_some_and(|(_, one)| one.state.leader_epoch == report.leader_epoch)
        });
    }

    pub(super) fn resend(&mut self) {
        self.is_due = true;
    }

    /// Returns nothing more until [`Self::answered`].
    pub(super) fn poll(&mut self) -> Option<Vec<ReplicaReport>> {
        if !self.is_due || self.is_in_flight || self.reports.is_empty() || self.format < Format::V2
        {
            return None;
        }
        (self.is_due, self.is_in_flight) = (false, true);
        Some(self.reports.values().copied().collect())
    }

    pub(super) fn answered(&mut self) {
        self.is_in_flight = false;
    }
}
