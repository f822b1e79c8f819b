//! Threads.

use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

/// Lets this thread use all the process's CPUs. A thread that a shard spawned inherits the shard's
/// one CPU, and if this fails it only competes with that shard.
pub(crate) fn unpin_thread() {
    _ = sched_getaffinity(Some(getpid())).and_then(|cpus| sched_setaffinity(None, &cpus));
}

/// Runs a test on an executor of its own.
#[cfg(test)]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let builder = glommio::LocalExecutorBuilder::default().io_memory(0);
    let work = super::with_runtime(std::time::Duration::ZERO, future);
    builder.make().expect("io_uring is available").run(work).unwrap()
}
