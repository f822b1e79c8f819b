//! Hands records to a sink on another thread, and remembers how far the sink has got.
//!
//! A sink may block for as long as it likes while heartbeats and signals are still served. A
//! position moves only after a flush, so a commit never covers a record that was not printed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use kafka_protocol::messages::fetch_response::PartitionData;
use stave_client::consumer::read_answer;
use stave_client::{Context, Error, Positions};
use stave_protocol::Offset;
use stave_protocol::batch::Record;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

/// Where records go. Each method says whether it succeeded, and the reading ends if not.
pub(crate) trait Sink: Send + 'static {
    /// Takes one record, and may buffer it.
    fn record(&mut self, partition: usize, record: Record<'_>) -> bool;

    /// Passes on all that it has buffered.
    fn flush(&mut self) -> bool;
}

pub(super) struct Printer {
    /// Locked from before a delivery is handed to its thread until it has ended.
    sink: Arc<Mutex<dyn Sink>>,
    pub(super) progress: watch::Sender<Progress>,
}

#[derive(Clone)]
pub(super) struct Progress {
    /// The next offset of each partition that is being read.
    pub(super) positions: Positions,
    /// How many more records are wanted.
    pub(super) records_left: u64,
    pub(super) last_record_at: Instant,
}

impl Printer {
    pub(super) fn new(sink: impl Sink, records_max: u64) -> Self {
        let (positions, last_record_at) = (BTreeMap::new(), Instant::now());
        let progress = Progress { positions, records_left: records_max, last_record_at };
        Self { sink: Arc::new(Mutex::new(sink)), progress: watch::Sender::new(progress) }
    }

    pub(super) fn positions(&self) -> Positions {
        self.progress.borrow().positions.clone()
    }

    /// Waits for a delivery whose [`Self::print`] was dropped.
    pub(super) async fn settle(&self) {
        drop(self.sink.lock().await);
    }

    /// Prints the records of `answers` that are below their partition's end, if it has one.
    pub(super) async fn print(
        &self,
        answers: Vec<PartitionData>,
        ends: Arc<Positions>,
    ) -> Result<(), Error> {
        let (mut sink, shared) = (self.sink.clone().lock_owned().await, self.progress.clone());
        let delivery = tokio::task::spawn_blocking(move || {
            let mut progress = shared.borrow().clone();
            let (records_left, mut is_open) = (progress.records_left, true);
            let outcome = answers.into_iter().try_for_each(|answer| {
                let partition = answer.partition_index as usize;
                let Some(next) = progress.positions.get_mut(&partition) else { return Ok(()) };
                let end = ends.get(&partition).copied().unwrap_or(Offset(i64::MAX));
                let read = read_answer(next, answer, |record| {
                    if !is_open || progress.records_left == 0 || record.offset >= end {
                        return ControlFlow::Break(());
                    }
                    is_open = sink.record(partition, record);
                    progress.records_left -= 1;
                    ControlFlow::Continue(())
                });
                read.map(drop)
            });
            if is_open && sink.flush() {
                if progress.records_left < records_left {
                    progress.last_record_at = Instant::now();
                }
                shared.send_replace(progress);
            } else {
                shared.send_modify(|progress| progress.records_left = 0);
            }
            outcome
        });
        delivery.await.context("the printer failed")?.context("cannot read a record")
    }
}
