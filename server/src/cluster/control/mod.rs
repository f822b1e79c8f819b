//! The one thread that runs the control plane, away from the data path.
//!
//! It joins the [`Quorum`], runs the controller whenever this node leads, keeps the broker's
//! session, and publishes each [`View`]. It also owns the internal port.

mod clock;
mod commands;
mod handle;
mod leading;
mod misdirected;
mod node;
mod port;
mod session;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod watchdog;
mod watching;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

#[cfg(test)]
pub(crate) use handle::Command;
pub(crate) use handle::{Control, View};
#[cfg(test)]
pub(crate) use leading::settings as controller_settings;
use node::Node;
use stave_protocol::Problem;
use tokio::runtime;

#[cfg(test)]
pub(crate) use super::controller::CreatedTopic;
pub(crate) use super::controller::{ApiError, NewTopic, TopicRef};
use super::raft::{self, Host, RecoveryAction, RecoveryPlan, Store, System};
use crate::cluster::raft::read_metadata;
use crate::config::Config;
use crate::data_dir::DataDir;
use crate::net::Connection;

/// The control thread. It returns `Ok` after a controlled shutdown, or else why the node must stop.
pub(crate) type ControlThread = JoinHandle<Result<(), Problem>>;

/// Opens the metadata and starts the control thread.
/// A connection to `internal` that asks for a shard goes to that shard's entry in `links`.
pub(crate) fn start(
    config: Arc<Config>,
    data_dir: Arc<DataDir>,
    internal: TcpListener,
    links: Vec<flume::Sender<Connection>>,
) -> Result<(Control, ControlThread), Problem> {
    launch(config, data_dir, internal, links, std::future::pending())
}

/// `halt` ends the thread without a controlled shutdown.
fn launch(
    config: Arc<Config>,
    data_dir: Arc<DataDir>,
    internal: TcpListener,
    links: Vec<flume::Sender<Connection>>,
    halt: impl Future<Output = ()> + Send + 'static,
) -> Result<(Control, ControlThread), Problem> {
    let runtime =
        runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let preset = data_dir.preset().clone();
    let host = system(&config, data_dir);
    let context = runtime.enter();
    let store = Store::open(&host)?;
    let port = internal.local_addr().map_err(cannot_start)?.port();
    internal.set_nonblocking(true).map_err(cannot_start)?;
    let internal = tokio::net::TcpListener::from_std(internal).map_err(cannot_start)?;
    drop(context);
    let (control, channels) = Control::channel();

    let run = async move || {
        let accept =
            async |quorum| port::accept(&internal, &config.protection, quorum, &links).await;
        let node = Node { config: &config, preset: &preset, host, port, channels };
        node.run(store, accept, halt).await
    };
    let thread = thread::Builder::new().name("control".to_owned());
    Ok((control, thread.spawn(move || runtime.block_on(run())).map_err(cannot_start)?))
}

/// Plans `stave recover` for a stopped node, and carries it out if `execute` is true.
pub fn recover(
    config: &Config,
    action: RecoveryAction,
    execute: bool,
) -> Result<RecoveryPlan, Problem> {
    let runtime =
        runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let host = system(config, Arc::new(DataDir::open_used(config, read_metadata)?));
    runtime.block_on(raft::recover(config, &host, leading::settings(config), action, execute))
}

fn system(config: &Config, data_dir: Arc<DataDir>) -> Arc<dyn Host> {
    let (tls, login) = (config.protection.internal.clone(), config.protection.login.clone());
    Arc::new(System { data_dir, tls, login })
}

/// The time for the state machines. It is tokio's, so that the simulator sets it.
fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

fn cannot_start(error: io::Error) -> Problem {
    Problem::new(
        format!("cannot start the control thread: {error}"),
        "raise this user's limits on threads and open files",
    )
}
