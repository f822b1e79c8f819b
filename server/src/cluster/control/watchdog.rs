//! Tells the control thread when one of the broker's shards is stuck.
//!
//! The broker then sends no heartbeats, so the controller fences it and moves its partitions. A shard
//! whose timer is late because it has a lot to compute, such as a hundred thousand new partitions, is
//! given much longer than one that does not run at all.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stave_protocol::ShardId;

const STOPPED_MAX: Duration = Duration::from_millis(400);
const COMPUTING_MAX: Duration = Duration::from_secs(8);

#[derive(Clone, Default)]
pub(crate) struct Watchdog(Arc<Mutex<Vec<Watched>>>);

struct Watched {
    id: ShardId,
    ticks: Arc<ShardTicks>,
    cpu_clock: libc::clockid_t,
    /// That clock at the last check.
    cpu_time: (libc::time_t, libc::c_long),
    is_stuck: bool,
}

/// A shard's side of the watchdog. It takes no lock, which a stuck shard might hold.
pub(crate) struct ShardTicks {
    origin: Instant,
    last_ms: AtomicU64,
}

impl ShardTicks {
    pub(crate) fn tick(&self, now: Instant) {
        self.last_ms.store((now - self.origin).as_millis() as u64, Ordering::Relaxed);
    }

    fn last(&self) -> Instant {
        self.origin + Duration::from_millis(self.last_ms.load(Ordering::Relaxed))
    }
}

impl Watchdog {
    /// Watches the calling thread, which must tick several times within [`STOPPED_MAX`].
    pub(crate) fn watch_this_thread(&self, id: ShardId) -> Arc<ShardTicks> {
        let mut cpu_clock = 0;
        // SAFETY: the thread is alive, and the pointer is valid for the call.
        assert_eq!(unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut cpu_clock) }, 0);
        let ticks = Arc::new(ShardTicks { origin: Instant::now(), last_ms: AtomicU64::new(0) });
        let watched =
            Watched { id, ticks: ticks.clone(), cpu_clock, cpu_time: (0, 0), is_stuck: false };
        self.0.lock().expect("no holder panics").push(watched);
        ticks
    }

    pub(super) fn is_any_stuck(&self, now: Instant) -> bool {
        let mut shards = self.0.lock().expect("no holder panics");
        shards.iter_mut().for_each(|shard| shard.check(now));
        shards.iter().any(|shard| shard.is_stuck)
    }
}

impl Watched {
    fn check(&mut self, now: Instant) {
        let (shard, silence) = (self.id, now.saturating_duration_since(self.ticks.last()));
        // Only a shard that is late costs a system call.
        let has_run = silence > STOPPED_MAX / 2 && self.has_run_since_last_check();
        let is_stuck = silence > if has_run { COMPUTING_MAX } else { STOPPED_MAX };
        match (std::mem::replace(&mut self.is_stuck, is_stuck), is_stuck) {
            (false, true) => {
                tracing::warn!(%shard, "a shard has not answered for {silence:.1?}: this broker sends no heartbeat until it does")
            }
            (true, false) => tracing::info!(%shard, "the shard runs again"),
            _ => {}
        }
    }

    fn has_run_since_last_check(&mut self) -> bool {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is valid for the call. The call fails if the thread has ended.
        let is_alive = unsafe { libc::clock_gettime(self.cpu_clock, &mut time) } == 0;
        let cpu_time = (time.tv_sec, time.tv_nsec);
        std::mem::replace(&mut self.cpu_time, cpu_time) != cpu_time && is_alive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_that_computes_is_given_longer_than_one_that_has_stopped() {
        let (watchdog, late) = (Watchdog::default(), Duration::from_secs(1));
        let ticks = watchdog.watch_this_thread(ShardId(0));
        assert!(!watchdog.is_any_stuck(ticks.origin + late));
        assert!(watchdog.is_any_stuck(ticks.origin + COMPUTING_MAX + late));
        ticks.tick(ticks.origin + COMPUTING_MAX);
        assert!(!watchdog.is_any_stuck(ticks.origin + COMPUTING_MAX));

        let (watchdog, stop) = (Watchdog::default(), std::sync::Barrier::new(2));
        std::thread::scope(|scope| {
            scope.spawn(|| (watchdog.watch_this_thread(ShardId(1)), stop.wait()));
            let now = Instant::now() + 4 * late;
            let is_found = (0..10_000).any(|_| {
                std::thread::sleep(Duration::from_micros(200));
                watchdog.is_any_stuck(now)
            });
            stop.wait();
            assert!(is_found);
        });
    }
}
