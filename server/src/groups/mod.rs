//! Consumer groups and their offsets: the state machine of one partition of `__consumer_offsets`.

mod codec;
mod commits;
mod offsets;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use stave_engine::batch::Batch;

pub(crate) use commits::{Commit, NewOffset, Verdicts};
use offsets::{Committed, Offsets, Place};
use records::Key;

use crate::coordinator::{Context, Machine, OFFSETS_TOPIC};

const COMMIT_MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) session_timeout_min: Duration,
    pub(crate) session_timeout_max: Duration,
    pub(crate) classic_members_max: usize,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) consumer_members_max: usize,
    pub(crate) offset_metadata_max_bytes: usize,
    pub(crate) retention: Duration,
    pub(crate) retention_check_interval: Duration,
}

pub(crate) struct Groups {
    settings: Settings,
    groups: BTreeMap<String, Group>,
    /// Where each producer has offsets that wait for its marker.
    transactions: BTreeMap<i64, BTreeSet<(String, Place)>>,
}

#[derive(Default)]
struct Group {
    offsets: Offsets,
}

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Settings = Settings;

    fn new(settings: &Settings) -> Self {
        Self { settings: *settings, groups: BTreeMap::new(), transactions: BTreeMap::new() }
    }

    fn replay(&mut self, batch: &Batch) {
        if let Some(marker) = batch.marker() {
            return self.end_transaction(marker);
        }
        let producer = batch.sequence().map(|sequence| sequence.producer_id);
        _ = batch.for_each_record(|record| {
            if let Some((group, Key::Offset(topic, index))) = record.key.and_then(Key::decode)
                && let Some(committed) = record.value.and_then(Committed::decode)
            {
                let place = (topic.to_owned(), index);
                self.put_offset(group, place, committed, batch.base_offset(), producer);
            }
        });
    }

    fn start(&mut self, _: &mut Context<'_>) {}

    fn tick(&mut self, _: &mut Context<'_>) {}
}

impl Groups {
    fn entry(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    fn forget_if_vacant(&mut self, name: &str) {
        if self.groups.get(name).is_some_and(|group| group.offsets.0.is_empty()) {
            self.groups.remove(name);
        }
    }

    fn admit_commit(&mut self, _: &Context<'_>, commit: &Commit, _: bool) -> Result<(), Code> {
        if commit.generation < 0 { Ok(()) } else { Err(Code::GroupIdNotFound) }
    }
}
