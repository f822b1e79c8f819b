//! Tasks.

use std::time::Duration;

use glommio::timer::Timer;
use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

/// A running task. Awaiting it gives its output, dropping it cancels it, and `detach` lets it go.
pub(crate) type Task<T> = glommio::Task<T>;

/// Runs `future` as a task of this shard. It may be polled before this returns, so hold no borrow.
pub(crate) fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    glommio::spawn_local(future)
}

/// Lets the shard run its other tasks, submit their IO and collect what has completed.
///
/// A plain yield would not do: the runtime turns to IO only when no task is runnable, or when a
/// long time slice ends. A timer that is due at once parks this task until that turn.
pub(crate) async fn yield_to_reactor() {
    loop {
        let mut timer = Timer::new(Duration::from_micros(1));
        if futures::poll!(&mut timer).is_pending() {
            futures::pending!();
            return;
        }
    }
}

/// Lets this thread use all the process's CPUs. A thread that a shard spawned inherits the shard's
/// one CPU, and if this fails it only competes with that shard.
pub(crate) fn unpin_thread() {
    _ = sched_getaffinity(Some(getpid())).and_then(|cpus| sched_setaffinity(None, &cpus));
}

/// Runs a test on an executor of its own.
#[cfg(test)]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let builder = glommio::LocalExecutorBuilder::default().io_memory(0);
    builder.make().expect("io_uring is available").run(super::with_timers(future))
}
