//! The HTTP endpoint: metrics for Prometheus, liveness and readiness.
//!
//! The endpoint has its own thread, which starts before recovery and never waits for the disk.
//! Shards do no work for it until they are asked, and must answer within a timeout.

mod changes;
mod clients;
mod health;
mod http;
mod load;
mod page;
mod quorum;
mod requests;
mod scrape;
#[cfg(test)]
mod tests;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use stave_engine::Reserve;
use stave_protocol::machine::Drive;
use stave_protocol::{BrokerId, Problem, ShardId};
use tokio::sync::{Mutex, SetOnce};

use self::changes::Changes;
use self::health::NotReady;
use crate::cluster::control::{Control, View};
use crate::config::Config;
use crate::shard::{Mailboxes, Shard};

/// A shard that takes longer than this to answer counts as stuck.
const SHARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The endpoint's view of a broker. Each part is attached as it starts.
pub(crate) struct Monitor {
    broker: BrokerId,
    /// Zero if the node is only a controller.
    shards: u16,
    reserves: Vec<Arc<Reserve>>,
    drives: Vec<Drive>,
    control: SetOnce<Control>,
    mailboxes: OnceLock<Mailboxes>,
    changes: Mutex<Changes>,
    /// Scrapes run one at a time, so that a shard has at most one to work on.
    scraping: Mutex<()>,
}

impl Monitor {
    pub(crate) fn new(config: &Config, reserves: Vec<Arc<Reserve>>) -> Arc<Self> {
        Arc::new(Self {
            broker: config.node_id,
            shards: if config.is_broker { config.shards } else { 0 },
            reserves,
            drives: config.directories().iter().map(|path| Drive::under(path)).collect(),
            control: SetOnce::new(),
            mailboxes: OnceLock::new(),
            changes: Mutex::default(),
            scraping: Mutex::default(),
        })
    }

    /// Answers on `listener` until the process ends.
    pub(crate) fn serve(self: Arc<Self>, listener: TcpListener) -> Result<(), Problem> {
        self.spawn(listener).map_err(|error| {
            Problem::new(
                format!("cannot start the metrics thread: {error}"),
                "raise this user's limits on threads and open files",
            )
        })
    }

    pub(crate) fn watch_control(&self, control: Control) {
        assert!(self.control.set(control).is_ok(), "a broker starts once");
    }

    /// Recovery is over, and the shards are expected to answer from now on.
    pub(crate) fn watch_shards(&self, mailboxes: Mailboxes) {
        assert!(self.mailboxes.set(mailboxes).is_ok(), "a broker starts once");
    }

    fn spawn(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let run = async move { tokio::join!(self.count_changes(), http::accept(listener, &self)) };
        std::thread::Builder::new()
            .name("metrics".to_owned())
            .spawn(move || runtime.block_on(run))?;
        Ok(())
    }

    async fn count_changes(&self) {
        let mut views = self.control.wait().await.views();
        let mut old = views.borrow_and_update().clone();
        while views.changed().await.is_ok() {
            let new = views.borrow_and_update().clone();
            if old.epoch.is_some() {
                self.changes.lock().await.count(self.broker, &old.image, &new.image);
            }
            old = new;
        }
    }

    fn is_full(&self) -> bool {
        self.reserves.iter().any(|reserve| reserve.is_full())
    }

    /// `None` until this process has registered, since earlier metadata may be about a previous
    /// incarnation. On a node that is only a controller, `None` until the Raft leader is known.
    fn view(&self) -> Option<View> {
        let view = self.control.get()?.views().borrow().clone();
        let is_current =
            if self.shards == 0 { view.controller.is_some() } else { view.epoch.is_some() };
        is_current.then_some(view)
    }

    async fn ask<T: Send + 'static>(
        &self,
        id: ShardId,
        ask: impl FnOnce(&Shard) -> T + Send + 'static,
    ) -> Result<T, NotReady> {
        let mailboxes = self.mailboxes.get().ok_or(NotReady::Recovering)?;
        let answer = tokio::time::timeout(SHARD_TIMEOUT, mailboxes.ask(id, ask)).await;
        answer.ok().and_then(Result::ok).ok_or(NotReady::Stuck(id))
    }

    /// The output of `work` for each shard, or the error of the first shard that has one.
    async fn for_every_shard<T, F: Future<Output = Result<T, NotReady>>>(
        &self,
        work: impl Fn(ShardId) -> F,
    ) -> Result<Vec<T>, NotReady> {
        join_all((0..self.shards).map(ShardId).map(work)).await.into_iter().collect()
    }
}
