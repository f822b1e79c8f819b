//! The coordinator of the transactional ids in one partition of `__transaction_state`.
//!
//! Every change appends the id's whole record. While a transaction is prepared, only
//! [`Transactions::complete`] changes its id, so no partition has two of its transactions open.
//!
//! The completion is appended at the next tick, unless a newer record has replaced it, which saves
//! a replicated write. A new coordinator that lacks the completion sends the markers again.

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
    /// The queue to [`super::send_markers`]. An id has at most one decision in progress.
    pub(crate) queue: mpsc::UnboundedSender<Decision>,
}

/// A decision to commit or abort. Its record is in the log, but may not be below the HW yet.
pub(crate) struct Decision {
    pub(super) id: Arc<str>,
    pub(super) marker: Marker,
    pub(super) txn_version: TransactionVersion,
    /// Rises with each decision of one state machine.
    pub(super) serial: u64,
    pub(super) partitions: Partitions,
    /// Dropping this wakes the requests that wait for the markers.
    _completed: oneshot::Sender<()>,
}

/// Why a request has no result.
#[derive(Clone, Debug)]
pub(super) enum RequestError {
    Refused(Code),
    /// Markers are being written. Retry the request once this future is ready.
    Busy(Shared<oneshot::Receiver<()>>),
    /// Retry the request with an unused producer id.
    NeedsId,
}

impl From<Code> for RequestError {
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
    /// The ids whose completion has not been appended yet.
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
            self.schedule(id, context);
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
    /// Completes a transaction, once every one of its partitions has the marker.
    pub(super) fn complete(&mut self, decision: &Decision, context: &Context<'_>) {
        let record = self.records.get_mut(&decision.id).expect("a prepared id does not expire");
        let committed = decision.marker.committed;
        assert_eq!(record.state, State::Prepare { committed });
        (record.state, record.updated_ms) = (State::Complete { committed }, context.now.stamp_ms());
        record.partitions.clear();
        self.unwritten.insert(decision.id.clone());
        self.schedule(decision.id.clone(), context);
    }

    pub(crate) fn records(&self) -> &BTreeMap<Arc<str>, TransactionRecord> {
        &self.records
    }

    pub(super) fn limits(&self) -> TransactionConfig {
        self.settings.limits
    }

    /// Fails while `id` is prepared.
    pub(super) fn check_not_prepared(&self, id: &str) -> Result<(), RequestError> {
        match self.waits.get(id) {
            Some(Wait::Markers(completed)) => Err(RequestError::Busy(completed.clone())),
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
        // A transaction keeps its first timer, so a jump of the wall clock cannot move its timeout.
        if !(goes_on && old.is_some_and(|old| old.state == State::Ongoing)) {
            self.schedule(id, context);
        }
    }

    /// Starts what the state of `id` calls for: its markers, its timeout or its expiry.
    fn schedule(&mut self, id: Arc<str>, context: &Context<'_>) {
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
                let (_completed, completed) = oneshot::channel();
                self.decisions += 1;
                let marker = Marker {
                    producer_id: record.producer.id,
                    producer_epoch: record.producer.epoch,
                    coordinator_epoch: context.epoch.0,
                    committed,
                };
                // This fails only when the shard is stopping.
                _ = self.settings.queue.unbounded_send(Decision {
                    id: id.clone(),
                    marker,
                    txn_version: record.txn_version,
                    serial: self.decisions,
                    partitions: record.partitions.clone(),
                    _completed,
                });
                Wait::Markers(completed.shared())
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
    /// This record, aborted with a bumped epoch. Only `previous` may resume in that epoch.
    pub(super) fn fenced(&self, previous: Option<Producer>) -> Self {
        Self {
            producer: Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer },
            previous,
            state: State::Prepare { committed: false },
            txn_version: TransactionVersion::V2,
            ..self.clone()
        }
    }
}

fn append(id: &str, value: Option<&[u8]>, context: &mut Context<'_>) {
    let mut builder = Builder::default();
    builder.push(context.now.unix_ms, Some(&record::encode_key(id)), value);
    context.write(builder.finish(None));
}
