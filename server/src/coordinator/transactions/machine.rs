//! The coordinator of the transactional ids in one partition of `__transaction_state`.
//!
//! Every change appends the id's whole record. While a transaction is prepared its id changes in no
//! way but by [`Transactions::complete`], so no partition ever has two of its transactions open.
//!
//! That one change is appended only at the next tick, unless another record has replaced it by then.
//! A successor that lacks it sends the markers again, and a prompt producer saves a replicated write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::{mpsc, oneshot};
use futures::future::Shared;
use kafka_protocol::ResponseError as Code;
use stave_engine::TransactionVersion;
use stave_protocol::batch::{Batch, Builder, Marker};

use super::record::{self, Partitions, Producer, State, TransactionRecord};
use crate::config::TransactionConfig;
use crate::coordinator::{Context, Machine};
use crate::metadata::TRANSACTIONS_TOPIC;

const TIMERS_PER_TICK: usize = 256;

#[derive(Clone)]
pub(crate) struct TransactionSetup {
    pub(crate) limits: TransactionConfig,
    /// To [`super::send_markers`]. An id has at most one ending under way.
    pub(crate) endings: mpsc::UnboundedSender<Ending>,
}

/// A decision, which is in the log and may not be committed yet.
pub(crate) struct Ending {
    pub(super) id: Arc<str>,
    pub(super) marker: Marker,
    pub(super) generation: TransactionVersion,
    /// Rises with each of one machine's decisions.
    pub(super) serial: u64,
    pub(super) partitions: Partitions,
    /// Dropping it wakes the requests that are held.
    _concluded: oneshot::Sender<()>,
}

/// Why a request has no result.
#[derive(Clone, Debug)]
pub(super) enum Setback {
    Refused(Code),
    /// Markers are on their way. It may be made again once this is ready.
    Busy(Shared<oneshot::Receiver<()>>),
    /// It must be made again with an unused producer id.
    NeedsId,
}

impl From<Code> for Setback {
    fn from(code: Code) -> Self {
        Self::Refused(code)
    }
}

pub(crate) struct Transactions {
    settings: TransactionSetup,
    records: BTreeMap<Arc<str>, TransactionRecord>,
    /// What each id waits for: its markers if it is prepared, and otherwise a time.
    waits: BTreeMap<Arc<str>, Wait>,
    timers: BTreeSet<(Duration, Arc<str>)>,
    /// The ids that are complete, and prepared in the log.
    unwritten: BTreeSet<Arc<str>>,
    pub(super) decisions: u64,
}

enum Wait {
    Markers(Shared<oneshot::Receiver<()>>),
    Until(Duration),
}

impl Machine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Settings = TransactionSetup;

    fn new(settings: &TransactionSetup) -> Self {
        let (records, waits, timers, unwritten) = Default::default();
        Self { settings: settings.clone(), records, waits, timers, unwritten, decisions: 0 }
    }

    fn replay(&mut self, batch: &Batch) {
        let mut is_whole = true;
        let read = batch.for_each_record(|entry| {
            match (
                entry.key.and_then(record::decode_key),
                entry.value.map(TransactionRecord::decode),
            ) {
                (Some(id), Some(Some(record))) => drop(self.records.insert(id.into(), record)),
                (Some(id), None) => drop(self.records.remove(id)),
                _ => is_whole = false,
            }
        });
        if read.is_err() || !is_whole {
            tracing::warn!("cannot read offset {} of {}", batch.base_offset(), Self::TOPIC);
        }
    }

    fn start(&mut self, context: &mut Context<'_>) {
        for id in Vec::from_iter(self.records.keys().cloned()) {
            self.watch(id, context);
        }
    }

    fn tick(&mut self, context: &mut Context<'_>) {
        for id in std::mem::take(&mut self.unwritten) {
            append(&id, Some(&self.records[&id].encode()), context);
        }
        let due = self.timers.iter().take_while(|(at, _)| *at <= context.now.monotonic);
        for (at, id) in Vec::from_iter(due.take(TIMERS_PER_TICK).cloned()) {
            let record = &self.records[&id];
            if record.state == State::Ongoing {
                tracing::info!("aborting the transaction of {id:?}, which has timed out");
                self.save(&id, record.fenced(Some(record.producer)), context);
            } else {
                append(&id, None, context);
                self.records.remove(&id);
                self.waits.remove(&id);
                self.timers.remove(&(at, id));
            }
        }
    }
}

impl Transactions {
    /// Every partition has the marker of this machine's `ending`.
    pub(super) fn complete(&mut self, ending: &Ending, context: &Context<'_>) {
        let record = self.records.get_mut(&ending.id).expect("a prepared id does not expire");
        let committed = ending.marker.committed;
        assert_eq!(record.state, State::Prepare { committed });
        (record.state, record.updated_ms) = (State::Complete { committed }, context.now.stamp_ms());
        record.partitions.clear();
        self.unwritten.insert(ending.id.clone());
        self.watch(ending.id.clone(), context);
    }

    pub(crate) fn records(&self) -> &BTreeMap<Arc<str>, TransactionRecord> {
        &self.records
    }

    pub(super) fn limits(&self) -> TransactionConfig {
        self.settings.limits
    }

    /// Fails while `id` is prepared.
    pub(super) fn concluded(&self, id: &str) -> Result<(), Setback> {
        match self.waits.get(id) {
            Some(Wait::Markers(concluded)) => Err(Setback::Busy(concluded.clone())),
            _ => Ok(()),
        }
    }

    pub(super) fn save(
        &mut self,
        id: &str,
        mut record: TransactionRecord,
        context: &mut Context<'_>,
    ) {
        record.updated_ms = context.now.stamp_ms();
        append(id, Some(&record.encode()), context);
        let id = self.records.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        self.unwritten.remove(&id);
        let goes_on = record.state == State::Ongoing;
        let old = self.records.insert(id.clone(), record);
        // A transaction keeps its first timer, which no jump of the date can move.
        if !(goes_on && old.is_some_and(|old| old.state == State::Ongoing)) {
            self.watch(id, context);
        }
    }

    /// Starts what the state of `id` calls for: its markers, its timeout or its expiry.
    fn watch(&mut self, id: Arc<str>, context: &Context<'_>) {
        let record = &self.records[&id];
        let after = |since_ms: i64, limit_ms: i32| {
            let passed_ms = context.now.age_ms(since_ms);
            let left_ms = (i64::from(limit_ms) - passed_ms).try_into().unwrap_or(0);
            Wait::Until(context.now.monotonic + Duration::from_millis(left_ms))
        };
        let wait = match record.state {
            State::Ongoing => after(record.started_ms, record.timeout_ms),
            State::Empty | State::Complete { .. } => {
                after(record.updated_ms, self.settings.limits.id_expiration_ms)
            }
            State::Prepare { committed } => {
                let (_concluded, concluded) = oneshot::channel();
                self.decisions += 1;
                let marker = Marker {
                    producer_id: record.producer.id,
                    producer_epoch: record.producer.epoch,
                    coordinator_epoch: context.epoch.0,
                    committed,
                };
                // This fails only when the core is stopping.
                _ = self.settings.endings.unbounded_send(Ending {
                    id: id.clone(),
                    marker,
                    generation: record.generation,
                    serial: self.decisions,
                    partitions: record.partitions.clone(),
                    _concluded,
                });
                Wait::Markers(concluded.shared())
            }
        };
        if let Some(&Wait::Until(at)) = self.waits.get(&id) {
            self.timers.remove(&(at, id.clone()));
        }
        if let Wait::Until(at) = wait {
            self.timers.insert((at, id.clone()));
        }
        self.waits.insert(id, wait);
    }
}

impl TransactionRecord {
    /// Aborted in the next epoch, which only `heir` may claim.
    pub(super) fn fenced(&self, heir: Option<Producer>) -> Self {
        Self {
            producer: Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer },
            previous: heir,
            state: State::Prepare { committed: false },
            generation: TransactionVersion::V2,
            ..self.clone()
        }
    }
}

fn append(id: &str, value: Option<&[u8]>, context: &mut Context<'_>) {
    let mut builder = Builder::default();
    builder.push(context.now.unix_ms, Some(&record::encode_key(id)), value);
    context.write(builder.finish(None));
}
