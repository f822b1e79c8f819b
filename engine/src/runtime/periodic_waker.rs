//! Gets a shard out of a sleep that glommio should not have begun.
//!
//! If its preemption timer has fired before it runs a single task, glommio takes itself for idle and
//! sleeps, although tasks are ready. That happens when the thread loses its CPU for the whole of
//! that timer, just after setting it. Nothing would end that sleep, since sockets and timers are the
//! reactor's. A timer on the same thread could be among the tasks that are left behind.

use std::convert::Infallible;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::Waker;
use std::time::Duration;
use std::{io, thread};

/// Well within the time after which a silent broker is fenced.
const INTERVAL: Duration = Duration::from_millis(250);

/// A thread that calls one of glommio's wakers at intervals, until this is dropped. That disturbs
/// the shard only if glommio is asleep.
pub(super) struct PeriodicWaker {
    _running: mpsc::Sender<Infallible>,
}

impl PeriodicWaker {
    pub(super) fn start(waker: Waker) -> io::Result<Self> {
        let (_running, stopped) = mpsc::channel();
        thread::Builder::new().name("periodic-waker".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                waker.wake_by_ref();
            }
        })?;
        Ok(Self { _running })
    }
}
