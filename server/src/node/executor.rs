//! Threads with an io_uring executor, and each one's share of the process's CPUs.

use std::thread;
use std::time::Duration;

use glommio::{CpuLocation, LocalExecutorBuilder, Placement, PoolPlacement};
use rustix::thread::{CpuSet, sched_getaffinity};
use stave_protocol::{BrokerId, Problem, ShardId};

use crate::config::Config;
use crate::net;

/// Registered buffers count against memlock three times over, once for each of glommio's rings.
const IO_MEMORY_BYTES: usize = 256 << 10;
/// The longest that busy tasks can keep a shard from the completions on glommio's rings, and
/// that a file which was dropped stays open.
const PREEMPTION: Duration = Duration::from_millis(100);

/// One thread may be removing a large file when a commit needs a directory synced.
const BLOCKING_THREADS: usize = 2;

/// See [`ask_for_short_slices`].
const SLICE: Duration = Duration::from_micros(500);

fn run<T>(
    placement: Placement,
    busy_poll: Duration,
    work: impl Future<Output = T>,
) -> Result<T, Problem> {
    // glommio too spins only on a thread that it has pinned.
    let busy_poll = if placement == Placement::Unbound { Duration::ZERO } else { busy_poll };
    let builder = LocalExecutorBuilder::new(placement)
        .io_memory(IO_MEMORY_BYTES)
        .preempt_timer(PREEMPTION)
        .spin_before_park(busy_poll)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS));
    let executor = builder.make().map_err(|error| {
        Problem::new(
            format!("cannot start an io_uring executor: {error}"),
            "raise the memlock limit (ulimit -l, or LimitMEMLOCK in systemd), or lower num.shards",
        )
    })?;
    executor.run(net::with_runtime(busy_poll, work)).map_err(|error| {
        Problem::new(
            format!("cannot start an event loop: {error}"),
            "raise the limits on open files and threads (ulimit -n and -u, or LimitNOFILE and TasksMax in systemd)",
        )
    })
}

/// Runs `work` on this thread.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Problem> {
    run(Placement::Unbound, Duration::ZERO, work)
}

/// Runs a shard on a thread of its own, and tells `failed` why it stopped.
pub(super) fn spawn<F: Future<Output = Problem>>(
    id: ShardId,
    config: &Config,
    work: impl FnOnce() -> F + Send + 'static,
    failed: impl FnOnce(Problem) + Send + 'static,
) {
    let thread = thread::Builder::new().name(format!("shard-{id}"));
    let (node, shards, busy_poll) = (config.node_id, config.shards, config.busy_poll);

    let body = move || {
        ask_for_short_slices();
        let (Ok(error) | Err(error)) = run(placement(node, id, shards), busy_poll, work());
        failed(error);
    };
    thread.spawn(body).expect("cannot start a thread");
}

/// From Linux 6.12, a thread with a shorter time slice takes a busy CPU as soon as it wakes, for no
/// larger a share of it. A write wakes several threads in turn, and each would otherwise wait out
/// another program's slice. Older kernels ignore this, and so does a real-time policy.
fn ask_for_short_slices() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: all zeroes is a valid `sched_attr`, and each call touches only its `size` bytes.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Pins only when every CPU has a shard. With fewer, other processes are expected on the machine,
/// and the kernel is the better judge of which CPU is free.
///
/// A partition has the same shard on each broker. So each node starts at another CPU, or brokers that
/// share a machine would handle a write's replicas one after the other.
fn placement(node: BrokerId, id: ShardId, shards: u16) -> Placement {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    if cpus.len() == usize::from(shards) {
        // `Placement::Fixed` parses the topology in sysfs, and panics on that of some virtual machines
        // and containers. `Fenced` uses only the CPU's number. Pinning the thread by hand would not
        // do, since glommio ignores `spin_before_park` in an executor that it has not pinned.
        let cpu = cpus[(node.0.unsigned_abs() as usize + usize::from(id.0)) % cpus.len()];
        let location = CpuLocation { cpu, core: cpu, package: 0, numa_node: 0, cache_domain: 0 };
        Placement::Fenced([location].into_iter().collect())
    } else {
        Placement::Unbound
    }
}
