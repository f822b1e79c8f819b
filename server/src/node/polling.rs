//! Keeps a shard awake while a flush or a follower's report is due, if it has its CPU to itself.
//!
//! A thread that sleeps for such an answer adds the time that its CPU takes to wake. Polling saves
//! that, and costs nothing that anyone else wants: the shard yields on every turn, and stops polling
//! for a while once other threads take a good part of those turns. An idle shard sleeps.

use std::rc::Rc;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use rustix::thread::sched_getaffinity;
use rustix::time::{ClockId, clock_gettime};

use crate::config::Config;
use crate::net;
use crate::shard::Shard;

/// An answer that takes longer than this gains little from polling.
const POLL_MAX: Duration = Duration::from_millis(1);
/// How much polling is judged at once, and the share of it that others may take.
const SAMPLE: Duration = Duration::from_millis(4);
const OTHERS_SHARE_MAX: f64 = 0.25;
/// A turn of the event loop that takes longer than this has done some work.
const IDLE_TURN_MAX: Duration = Duration::from_micros(20);
const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(10);

/// Whether each shard could have a CPU. Call it from a thread that is not pinned.
///
/// Brokers on one machine share its CPUs, unless each has been confined to some of them. Under a
/// container's CPU quota there must be one to spare, or polling would use the quota up.
pub(super) fn has_cpus_for(config: &Config) -> bool {
    let usable = available_parallelism().map_or(0, usize::from);
    let allowed = sched_getaffinity(None).map_or(0, |allowed| allowed.count() as usize);
    // SAFETY: the call takes no pointer.
    let is_confined =
        (allowed as libc::c_long) < unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    let brokers = if is_confined { 1 } else { config.voters_on_loopback().max(1) };
    usable >= brokers * usize::from(config.shards) + usize::from(allowed > usable)
}

/// Decides from the time that polling has lost to other threads whether to go on.
#[derive(Default)]
struct Contention {
    polled: Duration,
    own: Duration,
    pause: Duration,
}

impl Contention {
    /// Takes the length of one wait, and the shard's CPU time in it. Says how long to stop polling.
    fn note(&mut self, polled: Duration, own: Duration) -> Option<Duration> {
        (self.polled, self.own) = (self.polled + polled, self.own + own);
        if self.polled < SAMPLE {
            return None;
        }
        let own_share =
            std::mem::take(&mut self.own).div_duration_f64(std::mem::take(&mut self.polled));
        if own_share >= 1.0 - OTHERS_SHARE_MAX {
            self.pause /= 2;
            return None;
        }
        self.pause = (4 * self.pause).clamp(PAUSE_MIN, PAUSE_MAX);
        Some(self.pause)
    }
}

pub(super) async fn poll_for_answers(shard: Rc<Shard>) {
    let (engine, mut contention) = (&shard.engine, Contention::default());
    loop {
        engine.until_commit_begins().await;
        let (began, cpu_before) = (Instant::now(), thread_cpu_time());
        let (mut polled, mut turns, mut quickest_turn) = (Duration::ZERO, 0, POLL_MAX);
        while engine.is_answer_due() && polled < POLL_MAX {
            net::yield_to_reactor().await;
            std::thread::yield_now();
            let before = std::mem::replace(&mut polled, began.elapsed());
            (turns, quickest_turn) = (turns + 1, quickest_turn.min(polled - before));
        }
        // Other tasks run within these turns. The quickest shows what a turn costs with no work.
        shard.meter.note_idle_polling(quickest_turn.min(IDLE_TURN_MAX) * turns);
        // A wait that gave up was wasted: the disk is slow, or the shard too busy to need polling.
        let useful =
            if engine.is_answer_due() { Duration::ZERO } else { thread_cpu_time() - cpu_before };
        if let Some(pause) = contention.note(began.elapsed(), useful) {
            net::sleep(pause).await;
        }
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("a CPU time is not negative")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_stops_for_ever_longer_on_a_shared_cpu_and_returns_once_that_is_free() {
        let mut contention = Contention::default();
        assert!((0..100).all(|_| contention.note(POLL_MAX, POLL_MAX * 9 / 10).is_none()));
        let pauses = (0..24).filter_map(|_| contention.note(POLL_MAX, POLL_MAX / 2));
        assert!(pauses.map(|pause| pause.as_millis()).eq([50, 200, 800, 3200, 10_000, 10_000]));
        assert!((0..100).all(|_| contention.note(POLL_MAX, POLL_MAX).is_none()));
        assert_eq!(contention.note(SAMPLE, Duration::ZERO), Some(PAUSE_MIN));
    }
}
