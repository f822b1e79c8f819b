//! The one thread that runs the control plane, away from the data path.
//!
//! It joins the [`Quorum`], runs the controller whenever this node leads, keeps the broker's
//! session, and publishes each [`View`]. It also owns the internal port.

mod clock;
mod commands;
pub(crate) mod greeting;
mod handle;
mod leading;
mod port;
mod session;
#[cfg(test)]
mod tests;
mod watching;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::runtime;

pub(crate) use clock::machine_date_ms;
#[cfg(test)]
pub(crate) use handle::Command;
use handle::Ends;
pub(crate) use handle::{Control, View};
#[cfg(test)]
pub(crate) use leading::settings as controller_settings;

use crate::StartError;
use crate::config::Config;
#[cfg(test)]
pub(crate) use crate::controller::CreatedTopic;
pub(crate) use crate::controller::{ApiError, NewTopic, TopicRef};
use crate::net::Connection;
use crate::quorum::{Identity, Quorum, Store, find_voters};
use crate::startup::DataDir;

/// The control thread. It ends when the broker should: with `Ok` once it has left, else with the reason.
pub(crate) type ControlThread = JoinHandle<Result<(), StartError>>;

/// Opens the metadata and starts the control thread.
/// A connection to `internal` that asks for a shard goes to that shard's entry in `links`.
pub(crate) fn start(
    config: Arc<Config>,
    data_dir: Arc<DataDir>,
    internal: TcpListener,
    links: Vec<flume::Sender<Connection>>,
) -> Result<(Control, ControlThread), StartError> {
    launch(config, data_dir, internal, links, std::future::pending())
}

/// `halt` ends the thread without a controlled shutdown.
fn launch(
    config: Arc<Config>,
    data_dir: Arc<DataDir>,
    internal: TcpListener,
    links: Vec<flume::Sender<Connection>>,
    halt: impl Future<Output = ()> + Send + 'static,
) -> Result<(Control, ControlThread), StartError> {
    let runtime =
        runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let (directory, reserve) = data_dir.metadata();
    let store = Store::open(directory, reserve, data_dir.cluster_id().is_some())?;
    let port = internal.local_addr().map_err(cannot_start)?.port();
    internal.set_nonblocking(true).map_err(cannot_start)?;
    let (control, Ends { views, clock, recovery, mut leaving, commands }) = Control::channel();

    let run = async move || {
        let internal = tokio::net::TcpListener::from_std(internal).map_err(cannot_start)?;
        let mut halt = std::pin::pin!(halt);
        let voters = tokio::select! {
            biased;
            voters = find_voters(&config) => voters?,
            Ok(()) = leaving.changed() => return Ok(()),
            () = &mut halt => return Ok(()),
        };
        let identity = Arc::new(Identity::new(&config, voters, data_dir, port));
        tracing::info!("other nodes reach this one at {}", identity.address);
        let (quorum, calls) = Quorum::start(identity, store).await?;
        let quorum = Arc::new(quorum);
        let tls = config.protection.internal.clone();
        tokio::spawn(port::accept(internal, tls, quorum.clone(), links));
        tokio::spawn(commands::serve(commands, quorum.clone(), config.node_id, views.subscribe()));
        let session = async {
            if config.is_broker {
                session::keep(&config, &quorum, recovery, leaving, clock.subscribe(), &views).await
            } else {
                session::observe(&quorum, leaving, &views).await
            }
        };
        let outcome = tokio::select! {
            () = halt => Ok(()),
            error = quorum.watch_raft() => Err(error),
            outcome = session => outcome,
            never = quorum.succeed_dead_leaders() => match never {},
            never = clock::synchronize(config.node_id, &quorum, &clock) => match never {},
            never = leading::serve(&config, &quorum, calls) => match never {},
        };
        // This is what lets the process exit, so it must not wait for the disk.
        drop(views);
        quorum.stop().await;
        outcome
    };
    let thread = thread::Builder::new().name("control".to_owned());
    Ok((control, thread.spawn(move || runtime.block_on(run())).map_err(cannot_start)?))
}

fn cannot_start(error: io::Error) -> StartError {
    StartError::new(
        format!("cannot start the control thread: {error}"),
        "raise this user's limits on threads and open files",
    )
}
