//! Threads with an io_uring executor, and each one's share of the process's CPUs.

use std::thread;
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement, PoolPlacement};
use rustix::thread::{CpuSet, sched_getaffinity};
use stave_engine::ShardId;

use crate::StartError;

/// Registered buffers count against memlock three times over, once for each of glommio's rings.
const IO_MEMORY_BYTES: usize = 256 << 10;
/// The longest that busy tasks can keep a core from its completions.
const PREEMPTION: Duration = Duration::from_millis(100);

/// One may be removing a large file when a commit needs a folder synced.
const BLOCKING_THREADS: usize = 2;

fn run<T>(placement: Placement, work: impl Future<Output = T>) -> Result<T, StartError> {
    let builder = LocalExecutorBuilder::new(placement)
        .io_memory(IO_MEMORY_BYTES)
        .preempt_timer(PREEMPTION)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS));
    let executor = builder.make().map_err(|error| {
        StartError::new(
            format!("cannot start an io_uring executor: {error}"),
            "raise the memlock limit (ulimit -l, or LimitMEMLOCK in systemd), or lower num.shards",
        )
    })?;
    Ok(executor.run(work))
}

/// Runs `work` on this thread.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, StartError> {
    run(Placement::Unbound, work)
}

/// Runs a shard on a thread of its own, and tells `failed` why it stopped.
pub(super) fn spawn<F: Future<Output = StartError>>(
    id: ShardId,
    shards: u16,
    work: impl FnOnce() -> F + Send + 'static,
    failed: impl FnOnce(StartError) + Send + 'static,
) {
    let thread = thread::Builder::new().name(format!("shard-{id}"));
    let body = move || {
        let (Ok(error) | Err(error)) = run(placement(id, shards), work());
        failed(error);
    };
    thread.spawn(body).expect("cannot start a thread");
}

/// Pins only when every CPU has a shard. With fewer, other processes are expected on the machine,
/// and the kernel is the better judge of which CPU is free.
fn placement(id: ShardId, shards: u16) -> Placement {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    if cpus.len() == usize::from(shards) {
        Placement::Fixed(cpus[usize::from(id.0)])
    } else {
        Placement::Unbound
    }
}
