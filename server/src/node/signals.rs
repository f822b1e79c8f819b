//! The signals that stop a broker.
//!
//! The main thread handles the signals and touches no file, so a stalled disk cannot keep the
//! process from exiting. Exiting at any moment is as safe as a crash.

use std::io;
use std::time::Duration;

use stave_protocol::Problem;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::control::Control;

/// Longer than the steps of a controlled shutdown together, for a control thread that is stuck.
const SHUTDOWN_MAX: Duration = Duration::from_secs(5);

/// What the other threads tell the main one.
pub(super) enum Event {
    Started(Control),
    Ended(Result<(), Problem>),
}

/// Runs `start` on a thread of its own, and returns when the process should end.
pub(super) fn supervise(
    start: impl FnOnce(&flume::Sender<Event>) -> Result<Control, Problem> + Send + 'static,
) -> Result<(), Problem> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        let mut next_signal = async || {
            tokio::select! {
                _ = terminate.recv() => "SIGTERM",
                _ = interrupt.recv() => "SIGINT",
            }
        };
        let (sender, events) = flume::bounded(1);
        let starting = move || {
            _ = sender
                .send(start(&sender).map_or_else(|why| Event::Ended(Err(why)), Event::Started));
        };
        std::thread::Builder::new().name("start".to_owned()).spawn(starting).map_err(failed)?;

        let mut started = None;
        let name = loop {
            tokio::select! {
                biased;
                event = events.recv_async() => match event.expect("every thread says why it ends") {
                    Event::Started(control) => started = Some(control),
                    Event::Ended(outcome) => return outcome,
                },
                name = next_signal() => break name,
            }
        };
        tracing::info!("stopping on {name}");
        let Some(control) = started else { return Ok(()) };
        tokio::select! {
            () = control.leave() => {}
            name = next_signal() => tracing::info!("stopping at once on {name}"),
            () = tokio::time::sleep(SHUTDOWN_MAX) => tracing::warn!("the shutdown took too long"),
        }
        Ok(())
    })
}

fn failed(error: io::Error) -> Problem {
    Problem::new(
        format!("cannot start the broker: {error}"),
        "raise this user's limits on threads and open files",
    )
}
