//! Fetch sessions (KIP-227): after its first fetch, a consumer names only the partitions that it
//! has moved in, and is told only of those that have news.
//!
//! A session belongs to its connection, which has at most one. Anything unusual simply closes it: a
//! partition that is unknown or denied, a quota that is overdrawn, or a lack of memory. That response
//! still has the session's id, since franz-go never asks for another session once it gets id 0. The
//! next fetch gets FETCH_SESSION_ID_NOT_FOUND, after which every client begins a new session.
//!
//! A session that goes unused is evicted, since other requests may keep its connection open forever.
//!
//! A fetch without a session is served as one that is closed after its first response.

use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{FetchRequest, TopicName};
use stave_engine::Bounds;
use stave_protocol::{Offset, PartitionId, ShardId, TopicId};
use uuid::Uuid;

use super::progress::{Progress, Slot};
use super::read::{Cursor, Limits};
use super::size;
use super::subscription::{self, Changes, Reply, ShardFetch};
use crate::admission::memory::{Reservation, SMALL_BYTES};
use crate::kafka::Session;
use crate::kafka::call::Call;
use crate::kafka::partitions::{self, TOPIC_IDS_SINCE};
use crate::kafka::wire::text;
use crate::net;
use crate::security::acl::Acls;
use crate::shard::{Shard, Stopped};

/// The epoch of a fetch that asks for a new session, and that of one which wants none.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

/// What a session is taken to need for each partition, each topic and each shard.
const PARTITION_BYTES: usize = 384;
const TOPIC_BYTES: usize = 128;
const SUBSCRIPTION_BYTES: usize = 1536;

/// A session is evicted after one to two of these without a fetch. Kafka's may be evicted after one.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(120);

/// A topic as the client names it.
pub(super) struct NamedTopic {
    pub(super) name: TopicName,
    pub(super) id: Uuid,
    /// `None` if it is unknown or denied.
    pub(super) found: Option<TopicId>,
}

#[derive(Default)]
struct Owner {
    /// `None` until the subscription's task has been started.
    fetches: Option<flume::Sender<ShardFetch>>,
    changes: Changes,
}

#[derive(Default)]
pub(in crate::kafka) struct FetchSession {
    /// Zero for a fetch without a session.
    id: i32,
    stays_open: bool,
    next_epoch: i32,
    /// What every fetch of a session must share: the isolation level, and naming topics by id.
    mode: (i8, bool),
    pub(super) topics: Vec<NamedTopic>,
    topic_indexes: HashMap<TopicId, u32>,
    topics_bytes: usize,
    /// The version of the metadata and the ACLs against which `topics` were last checked.
    checked: (u64, Option<Arc<Acls>>),
    owners: BTreeMap<ShardId, Owner>,
    pub(super) partitions: usize,
    next_turn: u64,
    memory: Option<Reservation>,
    /// Whether there has been no fetch since the last check for that.
    is_idle: bool,
    /// Dropping this ends the task that makes those checks.
    idle_checks: Option<oneshot::Sender<()>>,
}

/// The subscriptions' work on one fetch, which stops when this is dropped.
pub(super) struct Running {
    pub(super) replies: flume::Receiver<Reply>,
    pub(super) cancellations: Vec<oneshot::Sender<()>>,
}

impl FetchSession {
    /// Takes the session that a request continues from its connection, or else makes a new one.
    pub(super) fn of(call: &Call, request: &FetchRequest) -> Result<Box<Self>, Code> {
        let mode = (request.isolation_level, call.version >= TOPIC_IDS_SINCE);
        let mut current = call.session.fetch_session.borrow_mut();
        let named = current.take_if(|current| current.id == request.session_id);
        let mut session = match (request.session_epoch, named) {
            (FINAL_EPOCH, _) => Box::default(),
            (INITIAL_EPOCH, _) => {
                *current = None;
                Box::new(Self { id: fastrand::i32(1..), stays_open: true, ..Self::default() })
            }
            (_, None) => return Err(Code::FetchSessionIdNotFound),
            (epoch, Some(named)) if epoch != named.next_epoch => {
                *current = Some(named);
                return Err(Code::InvalidFetchSessionEpoch);
            }
            (_, Some(named)) if named.mode.1 != mode.1 => {
                return Err(Code::FetchSessionTopicIdError);
            }
            (_, Some(named)) if named.mode != mode => return Err(Code::FetchSessionIdNotFound),
            (_, Some(named)) => named,
        };
        (session.mode, session.next_epoch) = (mode, session.next_epoch.checked_add(1).unwrap_or(1));
        session.check_topics(call).then_some(session).ok_or(Code::FetchSessionIdNotFound)
    }

    /// Whether each topic still exists, and may still be read.
    fn check_topics(&mut self, call: &Call) -> bool {
        let image = &call.session.shard.view.borrow().image;
        let acls = call.bound().map(|(_, acls)| Arc::clone(acls));
        let (version, old_acls) = std::mem::replace(&mut self.checked, (image.version, acls));
        let address = |acls: &Option<Arc<Acls>>| acls.as_ref().map(Arc::as_ptr);
        let is_unchanged = |topic: &NamedTopic| {
            call.data_topic(image, &topic.name, topic.id).ok().map(|now| now.id) == topic.found
        };
        (version, address(&old_acls)) == (image.version, address(&self.checked.1))
            || self.topics.iter().all(is_unchanged)
    }

    /// Takes in a request's partitions. Those that no shard can read get their errors in `progress`.
    pub(super) fn update(&mut self, call: &Call, request: &FetchRequest, progress: &mut Progress) {
        let shard = &call.session.shard;
        let image = &shard.view.borrow().image;
        for asked in &request.topics {
            let known = call.data_topic(image, &asked.topic, asked.topic_id);
            let topic =
                self.index_of(&asked.topic, asked.topic_id, known.ok().map(|topic| topic.id));
            self.stays_open &= known.is_ok();
            for asked in &asked.partitions {
                // A client names a partition again once it has had records from it. That puts the
                // partition last in later responses, so that all get their turn at the size limit.
                self.next_turn += 1;
                let max_bytes = size(asked.partition_max_bytes);
                let slot = Slot { turn: self.next_turn, topic, index: asked.partition, max_bytes };
                match partitions::partition(known, asked.partition) {
                    Ok(partition) => self.changes(shard, partition).cursors.push(Cursor {
                        slot,
                        partition,
                        epoch: partitions::epoch(asked.current_leader_epoch),
                        last_fetched_epoch: partitions::epoch(asked.last_fetched_epoch),
                        offset: Offset(asked.fetch_offset),
                        room_bytes: max_bytes,
                        seen: None,
                    }),
                    Err(code) => {
                        progress.record(slot, Err(code));
                        self.stays_open = false;
                    }
                }
            }
        }
        for forgotten in request.forgotten_topics_data.iter().filter(|_| request.session_epoch > 0)
        {
            let known =
                partitions::data_topic(image, call.version, &forgotten.topic, forgotten.topic_id);
            let known = known.ok().filter(|topic| self.topic_indexes.contains_key(&topic.id));
            for (topic, &index) in known.iter().cycle().zip(&forgotten.partitions) {
                let partition = PartitionId { topic: topic.id, index };
                self.changes(shard, partition).forgotten.push(partition);
            }
        }
        let named = self.owners.values().map(|owner| owner.changes.cursors.len()).sum();
        self.partitions = self.partitions.max(named);
    }

    fn index_of(&mut self, name: &str, id: Uuid, found: Option<TopicId>) -> u32 {
        let next = self.topics.len() as u32;
        let index = found.map_or(next, |found| *self.topic_indexes.entry(found).or_insert(next));
        if index == next {
            // The name is copied, since it is a slice of the whole request.
            self.topics.push(NamedTopic { name: TopicName(text(name)), id, found });
            self.topics_bytes += TOPIC_BYTES + name.len();
        }
        index
    }

    fn changes(&mut self, shard: &Shard, partition: PartitionId) -> &mut Changes {
        &mut self.owners.entry(partition.shard(shard.config.shards)).or_default().changes
    }

    /// Has every shard with some of the partitions begin to read.
    pub(super) async fn start(
        &mut self,
        shard: &Rc<Shard>,
        limits: Limits,
    ) -> Result<Running, Stopped> {
        let (sender, replies) = flume::bounded(self.owners.len());
        let mut cancellations = Vec::with_capacity(self.owners.len());
        for (&id, owner) in &mut self.owners {
            let (cancellation, answered) = oneshot::channel();
            cancellations.push(cancellation);
            let (changes, limits) = (std::mem::take(&mut owner.changes), limits.clone());
            let fetch = ShardFetch { changes, limits, replies: sender.clone(), answered };
            if let Some(fetches) = &owner.fetches {
                fetches.send_async(fetch).await.map_err(|_| Stopped)?;
            } else {
                let (fetches, receiver) = flume::bounded(1);
                owner.fetches.insert(fetches).try_send(fetch).map_err(|_| Stopped)?;
                shard.spawn_on(id, |shard| subscription::serve(shard, receiver)).await?;
            }
        }
        Ok(Running { replies, cancellations })
    }

    /// Notes what a response tells the client, so that later ones need not repeat it.
    pub(super) fn note_reported(&mut self, shard: &Shard, slot: Slot, bounds: Bounds) {
        if let Some(topic) = self.topics[slot.topic as usize].found.filter(|_| self.stays_open) {
            let partition = PartitionId { topic, index: slot.index };
            self.changes(shard, partition).reported.push((partition, bounds));
        }
    }

    /// Gives the session back to its connection, if it can stay open. Returns the response's id.
    pub(super) fn keep(mut self: Box<Self>, call: &Call, is_new: bool) -> i32 {
        let (id, pool) = (self.id, &call.session.shard.memory.long_polls);
        let bytes = self.partitions * PARTITION_BYTES
            + self.topics_bytes
            + self.owners.len() * SUBSCRIPTION_BYTES;
        let held_bytes = self.memory.as_ref().map_or(0, Reservation::bytes);
        if !self.stays_open {
            return id;
        } else if bytes > held_bytes.max(SMALL_BYTES) {
            let Some(mut more) = pool.try_reserve_spare(bytes - held_bytes) else {
                return if is_new { 0 } else { id };
            };
            self.memory.take().into_iter().for_each(|held| more.merge(held));
            self.memory = Some(more);
        }
        // The Java client leaves partitions out while it has their records, and then adds them again.
        self.memory.iter_mut().for_each(|memory| memory.shrink_to(2 * bytes));
        self.is_idle = false;
        if self.idle_checks.is_none() {
            let (sender, closed) = oneshot::channel();
            self.idle_checks = Some(sender);
            net::spawn(check_for_idleness(Rc::downgrade(&call.session), closed)).detach();
        }
        call.session.fetch_session.replace(Some(self));
        id
    }
}

/// Runs until the session is closed. A connection does not have its session while a fetch waits.
async fn check_for_idleness(connection: Weak<Session>, mut closed: oneshot::Receiver<()>) {
    while net::timeout(IDLE_CHECK_INTERVAL, &mut closed).await.is_none()
        && let Some(connection) = connection.upgrade()
    {
        evict_if_idle(&mut connection.fetch_session.borrow_mut());
    }
}

fn evict_if_idle(kept: &mut Option<Box<FetchSession>>) {
    kept.take_if(|session| std::mem::replace(&mut session.is_idle, true));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::memory::Pool;

    #[test]
    fn a_session_gives_back_its_memory_after_a_whole_interval_without_a_fetch() {
        let pool = Pool::new(100);
        let session =
            FetchSession { memory: pool.try_reserve_spare(50), ..FetchSession::default() };
        let mut kept = Some(Box::new(session));
        evict_if_idle(&mut kept);
        assert_eq!((kept.is_some(), pool.spare_bytes()), (true, 0));
        evict_if_idle(&mut kept);
        assert_eq!((kept.is_some(), pool.spare_bytes()), (false, 50));
    }
}
