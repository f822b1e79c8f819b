//! The long-running tasks of one shard.

use std::cell::Cell;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stave_engine::{DirectDisk, Engine, Recovered, Recovery};
use stave_protocol::{Problem, ShardId};

use super::{disk_failure, polling};
use crate::cluster::control::Control;
use crate::cluster::controller::NodeClock;
use crate::cluster::raft::machine_date_ms;
use crate::config::Config;
use crate::coordinator::transactions;
use crate::data_dir::DataDir;
use crate::shard::updates::Updates;
use crate::shard::{BrokerShared, Inbox, Mailboxes, Shard, peers};
use crate::{kafka, net};

const TICK: Duration = Duration::from_millis(100);

/// What a shard takes with it to its thread.
pub(super) struct ShardThread {
    pub(super) id: ShardId,
    pub(super) config: Arc<Config>,
    pub(super) data_dir: Arc<DataDir>,
    pub(super) control: Control,
    pub(super) mailboxes: Mailboxes,
    pub(super) shared: Arc<BrokerShared>,
    pub(super) inbox: Inbox,
    pub(super) links: flume::Receiver<net::Connection>,
    pub(super) recovered: Recovered,
    pub(super) may_poll: bool,
    /// The first shard accepts clients for all.
    pub(super) listeners: Vec<(Arc<str>, TcpListener)>,
    /// The first shard also ends the recovery.
    pub(super) recovery: Option<Recovery>,
}

impl ShardThread {
    /// Returns only when the disk fails.
    pub(super) async fn run(self) -> Problem {
        let config = &self.config;
        let (settings, disk) = (config.engine_config(), || self.data_dir.disk(config.shards));
        let clock = Clock::new(Cell::new(self.control.clock()));
        let now = {
            let clock = clock.clone();
            move || clock.get().read(Instant::now(), machine_date_ms())
        };
        let engine = Rc::new(Engine::new(settings, self.recovered, disk(), now));
        let shard = Shard::new(
            self.id,
            config.clone(),
            engine.clone(),
            self.control,
            self.mailboxes,
            self.shared,
        );

        net::spawn(follow_metadata(shard.clone(), clock.clone())).detach();
        net::spawn(propose(shard.clone())).detach();
        net::spawn(tick(shard.clone(), clock)).detach();
        if self.may_poll {
            net::spawn(polling::poll_for_answers(shard.clone())).detach();
        }
        let sender = shard.clone();
        net::spawn(async move { transactions::send_markers(&sender).await }).detach();
        net::spawn(peers::dial_leaders(shard.clone())).detach();
        net::spawn(peers::accept(shard.clone(), self.links)).detach();
        net::spawn(shard.clone().serve(self.inbox)).detach();
        for (name, socket) in self.listeners {
            net::spawn(kafka::accept(shard.clone(), name, socket)).detach();
        }
        if let Some(recovery) = self.recovery {
            net::spawn(end_recovery(shard.control.clone(), recovery, disk())).detach();
        }
        disk_failure(&engine.run().await)
    }
}

/// The shard's copy of the node's clock, so that reading it takes no lock.
type Clock = Rc<Cell<NodeClock>>;

async fn tick(shard: Rc<Shard>, clock: Clock) {
    let ticks = shard.control.watchdog.watch_this_thread(shard.id);
    loop {
        let due_at = Instant::now() + TICK;
        net::sleep_until(due_at).await;
        let now = Instant::now();
        ticks.tick(now);
        shard.meter.note_timer_delay(now - due_at);
        clock.set(shard.control.clock());
        shard.engine.tick();
        shard.coordinators.tick();
    }
}

async fn follow_metadata(shard: Rc<Shard>, clock: Clock) {
    let (config, mut views) = (&shard.config, shard.control.views());
    let mut updates = Updates::new(config.node_id, shard.id, config.shards);
    views.mark_changed();
    while views.changed().await.is_ok() {
        let view = views.borrow_and_update().clone();
        if view.epoch.is_some() {
            // The first such view gives the shard its replicas, which need the cluster's time.
            clock.set(shard.control.clock());
            let (expiration, backoff) = config.engine_intervals(&view.image);
            shard.engine.set_intervals(expiration, backoff);
            let defaults = config.topic_defaults.overlaid(&view.image, config.node_id);
            let reports =
                updates.apply(&shard.engine, &view.image, |topic| defaults.log_config(topic));
            shard.update_coordinators(&view.image);
            shard.control.report_replicas(reports);
        }
        shard.engine.set_metadata_current(view.is_current);
        let (new, old) = (view.image.clone(), shard.view.replace(view).image);
        shard.meter.note_fencings(&old, &new);
        shard.requests.borrow_mut().forget_deleted_topics(&old, &new);
    }
}

async fn propose(shard: Rc<Shard>) {
    loop {
        let proposals = shard.engine.proposals().await;
        let outcomes = shard.control.alter_isr(proposals.clone()).await;
        for (proposal, outcome) in proposals.iter().zip(outcomes) {
            shard.engine.handle_isr_outcome(proposal, outcome);
        }
    }
}

/// The controller knows of any damage once the broker is registered.
async fn end_recovery(control: Control, recovery: Recovery, disk: DirectDisk) {
    if control.views().wait_for(|view| view.epoch.is_some()).await.is_ok()
        && let Err(error) = recovery.forget_damage(&disk).await
    {
        tracing::warn!("the next start will report the same damage again: {error}");
    }
}
