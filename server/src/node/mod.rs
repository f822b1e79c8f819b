//! A running broker: one control thread, and one thread for each shard. A node that is only a
//! controller has just the first, and needs no io_uring.

mod doctor;
pub(crate) mod executor;
mod kernel;
mod lockout;
pub mod offline;
mod polling;
pub(crate) mod port;
pub mod probe;
mod shard_thread;
mod signals;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use stave_engine::{DiskError, Recovery, RecoveryError, Reserve};
use stave_protocol::{Problem, ShardId};

pub use self::doctor::{Check, CheckStatus, doctor};
use self::shard_thread::ShardThread;
use self::signals::Event;
use crate::cluster::control::{self, Control};
use crate::cluster::controller::LogEnd;
use crate::cluster::raft::read_metadata;
use crate::config::{Config, Risk};
use crate::data_dir::{DataDir, cannot_recover};
use crate::metrics::Monitor;
use crate::security::tls;
use crate::shard::{self, BrokerShared};

/// How many accepted replication links may wait for their shard to take them.
const WAITING_LINKS: usize = 256;
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Runs a broker until SIGTERM or SIGINT, or until it cannot go on. Its threads end with the process.
pub fn serve(config: Config) -> Result<(), Problem> {
    signals::supervise(move |events| start(Arc::new(config), events))
}

fn start(config: Arc<Config>, events: &flume::Sender<Event>) -> Result<Control, Problem> {
    if config.is_broker {
        kernel::check_kernel()?;
    } else {
        kernel::raise_limits();
    }
    let data_dir = Arc::new(DataDir::open(&config, read_metadata)?);
    let mut listeners = Vec::new();
    for listener in &config.listeners {
        listeners.push((listener.name.as_str().into(), port::bind(&listener.bind)?));
    }
    let internal = port::bind_for("listeners, under the name CONTROLLER", &config.internal)?;
    let monitor = Monitor::new(&config, data_dir.reserves().to_vec());
    if let Some(address) = &config.metrics {
        monitor.clone().serve(port::bind_for("metrics.listener", address)?)?;
    }

    for Risk { cause, fix } in config.risks() {
        tracing::warn!("{cause}: {fix}");
    }
    tls::keep_fresh(config.protection.ports().cloned());
    for reserve in data_dir.reserves() {
        let reserve = reserve.clone();
        thread::spawn(move || watch_space(&reserve));
    }

    let start_control = |links| {
        let (control, thread) = control::start(config.clone(), data_dir.clone(), internal, links)?;
        monitor.watch_control(control.clone());
        let ending = events.clone();
        thread::spawn(move || {
            _ = ending.send(Event::Ended(thread.join().expect("the control thread panicked")));
        });
        Ok::<_, Problem>(control)
    };
    if !config.is_broker {
        tracing::info!(node = %config.node_id, "started as a controller on {:?}", config.log_dirs);
        return start_control(Vec::new());
    }

    // A directory has its logs before it joins a cluster, so a member without them has lost them.
    // After that the quorum does not wait for recovery, and a slow disk delays no other broker.
    let first_recovery = match data_dir.member_info().founding {
        None => Some(recover(&config, &data_dir)?),
        Some(_) if data_dir.has_layout() => None,
        Some(_) => return Err(cannot_recover(RecoveryError::NoLayout)),
    };
    let (link_senders, link_receivers): (Vec<_>, Vec<_>) =
        (0..config.shards).map(|_| flume::bounded(WAITING_LINKS)).unzip();
    let control = start_control(link_senders)?;
    let mut recovery = first_recovery.map_or_else(|| recover(&config, &data_dir), Ok)?;
    let ends = LogEnd::all(&recovery);
    match recovery.damage() {
        Some(damage) => control.recovered(damage.shards.clone(), damage.shards_then, ends),
        None => control.recovered(Vec::new(), config.shards, ends),
    }

    let (mailboxes, inboxes) = shard::mailboxes(config.shards);
    let shared = BrokerShared::new(&config);
    let shares = std::mem::take(&mut recovery.shards).into_iter().zip(inboxes).zip(link_receivers);
    let mut recovery = Some(recovery);
    for (id, ((recovered, inbox), links)) in (0..).map(ShardId).zip(shares) {
        let thread = ShardThread {
            id,
            config: config.clone(),
            data_dir: data_dir.clone(),
            control: control.clone(),
            mailboxes: mailboxes.clone(),
            shared: shared.clone(),
            inbox,
            links,
            recovered,
            may_poll: polling::has_cpus_for(&config),
            listeners: std::mem::take(&mut listeners),
            recovery: recovery.take(),
        };
        let ending = events.clone();
        executor::spawn(
            id,
            &config,
            move || thread.run(),
            move |error| {
                _ = ending.send(Event::Ended(Err(error)));
            },
        );
    }
    monitor.watch_shards(mailboxes);
    lockout::watch(config.clone(), &control);
    tracing::info!(node = %config.node_id, shards = config.shards, "started on {:?}", config.log_dirs);
    Ok(control)
}

fn recover(config: &Config, data_dir: &DataDir) -> Result<Recovery, Problem> {
    let recovery = executor::block_on(async {
        let salt = uuid::Uuid::new_v4().as_u64_pair().1;
        let disk = data_dir.disk(1);
        let recovery =
            stave_engine::recover(&disk, config.shards, config.journal_bytes, salt).await;
        disk.close().await;
        recovery
    })?;
    recovery.map_err(cannot_recover)
}

fn watch_space(reserve: &Reserve) {
    loop {
        thread::sleep(SPACE_CHECK_INTERVAL);
        if let Err(error) = reserve.refresh() {
            tracing::warn!("cannot check the disk's free space: {error}");
            thread::sleep(100 * SPACE_CHECK_INTERVAL);
        }
    }
}

fn disk_failure(error: &DiskError) -> Problem {
    if error.is_full() {
        Problem::new(error, "free some space, then start the broker again")
    } else {
        Problem::new(error, "check the disk and its permissions, then start the broker again")
    }
}
