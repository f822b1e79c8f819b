//! The group state machine on a log in memory, with a clock that the test moves.

mod classic;
pub(crate) mod classic_consumer;
mod consumer;
mod members;
mod migration;
mod offsets;
mod patterns;
pub(crate) mod requests;

use std::sync::Arc;

use bytes::Bytes;
use futures::channel::oneshot::{self, Receiver};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use stave_engine::{PartitionError, PartitionState};
use stave_protocol::batch::{Builder, Marker};
use stave_protocol::{LeaderEpoch, Offset, TopicId};
use uuid::Uuid;

use super::*;
use crate::metadata::{Format, MetadataRecord, Partition, Tombstone, Topic};
use crate::security::acl::Subject;

const G: &str = "g";
const OUTSIDER: (&str, i32) = ("", -1);
const DAY: Duration = Duration::from_secs(24 * 3600);

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone)]
enum Entry {
    Batch(Batch),
    Marker(Marker),
}

struct Rig {
    groups: Groups,
    log: Vec<Entry>,
    /// The error that the next append gets.
    refusal: Option<PartitionError>,
    image: Arc<Image>,
    now: Duration,
    tokens: u128,
    /// Who sends the next heartbeats.
    subject: Option<Subject>,
}

fn placed(batch: &[u8], position: i64) -> Batch {
    let mut bytes = Bytes::from([&position.to_be_bytes(), &batch[8..]].concat());
    Batch::split_from(&mut bytes).unwrap().unwrap()
}

pub(crate) fn topic_record(id: TopicId, name: &str, partitions: usize) -> MetadataRecord {
    let state = PartitionState::default();
    let partitions = vec![Partition::new(state); partitions].into_iter().collect();
    let (name, settings) = (name.into(), BTreeMap::new());
    let topic = Topic {
        id,
        name,
        settings,
        min_insync_replicas: 1,
        commit_quorum: Default::default(),
        partitions,
    };
    MetadataRecord::Topic(topic.into())
}

fn answer<T>(mut receiver: Receiver<T>) -> T {
    receiver.try_recv().unwrap().expect("it is answered")
}

impl Rig {
    /// Kafka's settings but for the initial delay, and the topics `t` and `u` with four partitions.
    fn new() -> Self {
        let settings = crate::config::Config::load(None, &[]).unwrap().groups;
        let groups = Groups::new(&GroupConfig { initial_rebalance_delay: seconds(0), ..settings });
        let (log, image, now) = Default::default();
        let mut rig = Self { groups, log, refusal: None, image, now, tokens: 0, subject: None };
        rig.change_metadata(MetadataRecord::Format(Format::NEWEST));
        rig.create_topic("t", 4);
        rig.create_topic("u", 4);
        rig
    }

    fn token(&mut self) -> Uuid {
        self.tokens += 1;
        Uuid::from_u128(self.tokens)
    }

    fn change_metadata(&mut self, record: MetadataRecord) {
        let image = Arc::make_mut(&mut self.image);
        image.apply_record(&record);
        image.version += 1;
    }

    fn create_topic(&mut self, name: &str, partitions: usize) {
        let id = TopicId(self.token());
        self.change_metadata(topic_record(id, name, partitions));
    }

    fn delete_topic(&mut self, name: &str) {
        let (id, name) = (self.image.topic_ids[name], name.into());
        self.change_metadata(MetadataRecord::DeleteTopic(Tombstone {
            id,
            name,
            request: Uuid::nil(),
        }));
    }

    fn step<T>(&mut self, event: impl FnOnce(&mut Groups, &mut Context<'_>) -> T) -> T {
        let log = &mut |batch: Bytes, _| {
            self.refusal.take().map_or(Ok(()), Err)?;
            let position = self.log.len() as i64;
            self.log.push(Entry::Batch(placed(&batch, position)));
            Ok(Offset(position))
        };
        let unix_ms = 1_800_000_000_000 + self.now.as_millis() as i64;
        let now = Moment::agreed(self.now, unix_ms);
        event(
            &mut self.groups,
            &mut Context { now, image: &self.image, epoch: LeaderEpoch(0), log },
        )
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.step(Groups::tick);
    }

    fn caller(&mut self, version: i16) -> Caller {
        Caller::new("client", "/127.0.0.1".into(), version, self.token())
    }

    fn join(&mut self, version: i16, request: &JoinGroupRequest) -> Receiver<JoinGroupResponse> {
        let (caller, (reply, answer)) = (self.caller(version), oneshot::channel());
        self.step(|groups, context| groups.join(context, &caller, request, reply));
        answer
    }

    fn sync(&mut self, request: &SyncGroupRequest) -> Receiver<SyncGroupResponse> {
        let (reply, answer) = oneshot::channel();
        self.step(|groups, context| groups.sync(context, request, reply));
        answer
    }

    fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, Code> {
        let caller = self.caller(1).with_subject(self.subject.clone());
        let heard =
            self.step(|groups, context| groups.consumer_heartbeat(context, &caller, request));
        heard.map_err(|error| Code::try_from_code(error.code).unwrap())
    }

    fn commit(&mut self, by: (&str, i32), partition: (&str, i32), offset: i64) -> Result<(), Code> {
        let commit = requests::commit(G, by, partition, offset);
        self.step(|groups, context| groups.commit(context, &commit))?[0]
    }

    fn commit_in(&mut self, producer: i64, commit: &Commit) -> PartitionResults {
        self.step(|groups, context| {
            groups.commit_in_transaction(context, commit, (producer, 0), None)
        })
    }

    fn end_transaction(&mut self, producer_id: i64, committed: bool) {
        let marker = Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, committed };
        self.log.push(Entry::Marker(marker));
        self.groups.end_transaction(marker);
    }

    fn fetch(&self, partition: (&str, i32), require_stable: bool) -> Result<Option<i64>, Code> {
        Ok(self.groups.fetch(&self.image, G, partition, require_stable)?.map(|found| found.offset))
    }

    fn state(&self) -> Option<String> {
        self.groups.list().first().map(|group| group.group_state.to_string())
    }

    /// Replays the log into a new state machine, both compacted and whole, and checks that the new
    /// state equals the old.
    #[track_caller]
    fn fail_over(&mut self) {
        let live = self.durable_state();
        for log in [self.compacted(), self.log.clone()] {
            self.load(&log);
            assert_eq!(self.durable_state(), live);
        }
    }

    fn load(&mut self, log: &[Entry]) {
        self.groups = Groups::new(&self.groups.settings);
        for entry in log {
            match entry {
                Entry::Batch(batch) => self.groups.replay(batch),
                Entry::Marker(marker) => self.groups.end_transaction(*marker),
            }
        }
        self.step(Groups::start);
    }

    /// The state that must survive a change of coordinator.
    fn durable_state(&self) -> Vec<String> {
        let groups = self.groups.groups.iter().map(|(name, group)| {
            let members = match &group.membership {
                Membership::Classic(group) => {
                    format!("{:?}", (group.stored_at_ms, group.describe()))
                }
                Membership::Consumer(group) => group.durable_state(),
            };
            format!("{name} {:?} {members}", group.offsets)
        });
        groups.collect()
    }

    /// The log as compaction may leave it: below the LSO, no tombstone, marker or superseded
    /// record.
    fn compacted(&self) -> Vec<Entry> {
        let mut open_since = BTreeMap::new();
        for entry in &self.log {
            match entry {
                Entry::Marker(marker) => _ = open_since.remove(&marker.producer_id),
                Entry::Batch(batch) => {
                    let Some(sequence) = batch.sequence() else { continue };
                    open_since.entry(sequence.producer_id).or_insert(batch.base_offset());
                }
            }
        }
        let last_stable = open_since.into_values().min().unwrap_or(Offset(i64::MAX));
        let (mut log, mut overtaken) = (Vec::new(), BTreeSet::new());
        let (mut has_committed, mut is_cleaned) = (BTreeMap::new(), false);
        for entry in self.log.iter().rev() {
            let batch = match entry {
                Entry::Batch(batch) if batch.base_offset() < last_stable => batch,
                Entry::Batch(_) => {
                    log.push(entry.clone());
                    continue;
                }
                Entry::Marker(marker) => {
                    has_committed.insert(marker.producer_id, marker.committed);
                    log.extend((!is_cleaned).then(|| entry.clone()));
                    continue;
                }
            };
            is_cleaned = true;
            let sequence = batch.sequence();
            let counts =
                sequence.is_none_or(|it| has_committed.get(&it.producer_id) == Some(&true));
            let mut records = Vec::new();
            let copy = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
            batch.for_each_record(|it| records.push((copy(it.key), copy(it.value)))).unwrap();
            for (key, value) in records.into_iter().rev() {
                if counts && overtaken.insert(key.clone()) && value.is_some() {
                    let mut alone = Builder::default();
                    alone.push(0, key.as_deref(), value.as_deref());
                    log.push(Entry::Batch(placed(&alone.finish(sequence), batch.base_offset().0)));
                }
            }
        }
        log.reverse();
        log
    }
}

#[test]
fn the_documented_limits_are_the_real_ones() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/groups.md");
    let page = std::fs::read_to_string(path).unwrap();
    for limit in [
        format!("| {},000 |", GROUPS_MAX / 1000),
        format!("| {NAME_MAX_BYTES} bytes |"),
        format!("| {} MiB |", STATE_MAX_BYTES >> 20),
    ] {
        assert!(page.contains(&limit), "{limit}");
    }
}
