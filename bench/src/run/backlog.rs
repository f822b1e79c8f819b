//! Old data in a topic of its own, and a reader that goes through it over and over during a load.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stave_client::runtime::on_thread;
use stave_client::timeouts::RETRY_TIMEOUT;
use stave_client::{Bootstrap, Client, Context, Error, Topic};

use super::{Progress, topics};
use crate::generator::{Budget, Load, read_until_closed};
use crate::workload::payload::CLOSING;

/// Each record is a batch of its own, as large as a busy producer's.
const RECORD_BYTES: usize = 250_000;

pub(super) struct Backlog {
    pub(super) topic: Topic,
    size_bytes: u64,
    /// The value of every record.
    value: Vec<u8>,
    read_bytes: AtomicU64,
}

impl Backlog {
    pub(super) fn new(size_mb: u64, partitions: usize) -> Self {
        let mut value = vec![0; RECORD_BYTES];
        fastrand::fill(&mut value);
        let topic = topics::with_fresh_name(partitions);
        Self { topic, size_bytes: size_mb * 1_000_000, value, read_bytes: AtomicU64::new(0) }
    }

    pub(super) async fn fill(
        &self,
        client: &mut Client,
        budget: &Budget,
        observe: &dyn Fn(Progress<'_>),
    ) -> Result<(), Error> {
        const ATTEMPT: &str = "cannot write the backlog";
        for written in (0..self.size_bytes).step_by(RECORD_BYTES * self.topic.partitions) {
            observe(Progress::Filling { written, total: self.size_bytes });
            budget.spend(RECORD_BYTES * self.topic.partitions)?;
            topics::write_to_all(&self.topic, client, Some(&self.value)).await.context(ATTEMPT)?;
        }
        topics::write_to_all(&self.topic, client, CLOSING).await.context(ATTEMPT)
    }

    /// Reads, on a thread of its own, for as long as `work` takes. A failure stops the load.
    pub(super) async fn read_during<T>(
        self: &Arc<Self>,
        load: &Load,
        work: impl Future<Output = T>,
    ) -> T {
        let (backlog, bootstrap) = (self.clone(), load.bootstrap());
        let reader = on_thread("backlog".into(), async move {
            loop {
                backlog.read_once(&bootstrap).await?;
            }
        });
        let mut work = std::pin::pin!(work);
        tokio::select! {
            outcome = &mut work => outcome,
            () = load.unless_stopped(reader) => work.await,
        }
    }

    pub(super) fn read_mb(&self) -> f64 {
        self.read_bytes.load(Ordering::Relaxed) as f64 / 1e6
    }

    async fn read_once(&self, bootstrap: &Bootstrap) -> Result<(), Error> {
        let (from, mut is_intact) = (self.topic.beginning(), true);
        let read = read_until_closed(bootstrap, &self.topic, from, RETRY_TIMEOUT, |_, record| {
            let value = record.value.unwrap_or_default();
            is_intact &= value == self.value;
            self.read_bytes.fetch_add(value.len() as u64, Ordering::Relaxed);
        });
        read.await.context("cannot read the backlog")?;
        is_intact.then_some(()).ok_or_else(|| Error::new("a record of the backlog is corrupt"))
    }
}
