//! Tells how much of a flush was really a wait for a CPU, and seldom asks the kernel.
//!
//! Reading a thread's time in the run queue is a system call, and one for every commit would take
//! 2% of a quiet broker's CPU time. But a commit that takes its usual time cannot have waited for long.
//! So the counter is read only around a sample of the commits, and after a late one.

use std::time::Duration;

/// One commit in this many is measured exactly, and so is each that follows a long wait.
const SAMPLE_EVERY: u32 = 24;
/// A commit is late, and a wait is long, beyond an eighth of the usual time and this, or half of that time.
const MARGIN_EXTRA: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Stopwatch {
    /// A moving average of the commits that were measured, without their waits. The late ones draw it
    /// up, so few commits are late even on a disk whose times vary.
    usual: Duration,
    /// How much the counter has lately grown from one commit that was on time to the next.
    background: Duration,
    /// The counter, when it was last read.
    waited: Duration,
    /// The commits since then. `None` if the next is to be measured exactly.
    unmeasured: Option<u32>,
}

impl Stopwatch {
    /// `read` gives the thread's whole wait for a CPU so far.
    pub(super) fn start(&mut self, read: impl FnOnce() -> Duration) {
        match self.unmeasured {
            None => self.waited = read(),
            Some(commits) if commits + 1 == SAMPLE_EVERY => {
                self.background = self.growth_to(read()) / SAMPLE_EVERY;
                self.unmeasured = None;
            }
            Some(_) => {}
        }
    }

    /// Takes the commit's whole `time`, and gives the part in which the thread waited for a CPU.
    pub(super) fn stop(&mut self, time: Duration, read: impl FnOnce() -> Duration) -> Duration {
        let margin = (self.usual / 8 + MARGIN_EXTRA).min(self.usual / 2);
        let waited = match self.unmeasured {
            None => self.growth_to(read()).min(time),
            Some(commits) if time > self.usual + margin => {
                let earlier = self.background * (commits + 1);
                self.growth_to(read()).saturating_sub(earlier).min(time - self.usual)
            }
            Some(commits) => {
                self.unmeasured = Some(commits + 1);
                return Duration::ZERO;
            }
        };
        self.unmeasured = (waited <= margin).then_some(0);
        // One stall must not make the next commits' waits for a CPU look usual.
        let own = (time - waited).min(2 * self.usual + Duration::from_micros(10));
        self.usual = (self.usual * 7 + own) / 8;
        waited
    }

    fn growth_to(&mut self, waited: Duration) -> Duration {
        waited.saturating_sub(std::mem::replace(&mut self.waited, waited))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A thread whose times are in microseconds.
    #[derive(Default)]
    struct Thread {
        stopwatch: Stopwatch,
        waited: u64,
        reads: Cell<usize>,
    }

    impl Thread {
        fn after(commits: usize, flush: u64) -> Self {
            let mut thread = Self::default();
            (0..commits).for_each(|_| _ = thread.commit(5, flush, 5));
            thread.reads.set(0);
            thread
        }

        /// It waits for a CPU `before` the commit, and `during` it. Gives what is made of the latter.
        fn commit(&mut self, before: u64, flush: u64, during: u64) -> u128 {
            let read = |waited| {
                self.reads.update(|reads| reads + 1);
                Duration::from_micros(waited)
            };
            self.waited += before;
            self.stopwatch.start(|| read(self.waited));
            self.waited += during;
            self.stopwatch
                .stop(Duration::from_micros(flush + during), || read(self.waited))
                .as_micros()
        }
    }

    #[test]
    fn ordinary_commits_seldom_read_the_counter() {
        let mut thread = Thread::after(2000, 300);
        (0..2400).for_each(|_| _ = thread.commit(5, 300, 5));
        assert_eq!(thread.reads.get(), 200);
    }

    #[test]
    fn a_disk_whose_times_vary_does_not_make_it_read_often() {
        let (mut thread, mut random) = (Thread::after(2000, 300), fastrand::Rng::with_seed(1));
        (0..2400).for_each(|_| _ = thread.commit(5, random.u64(200..700), 5));
        assert!(thread.reads.get() < 480, "{}", thread.reads.get());
    }

    #[test]
    fn a_single_long_wait_is_not_the_disks_and_a_single_stall_is() {
        assert!(Thread::after(2000, 300).commit(5, 300, 20_000).abs_diff(20_000) < 350);
        assert!(Thread::after(2000, 300).commit(5, 20_000, 5) < 350);
    }

    #[test]
    fn ordinary_waits_between_commits_do_not_add_up_to_explain_a_stall() {
        for commits in 100..100 + SAMPLE_EVERY {
            let mut thread = Thread::after(2000, 300);
            (0..commits).for_each(|_| _ = thread.commit(300, 300, 5));
            assert!(thread.commit(300, 5000, 5) < 50);
        }
    }

    #[test]
    fn a_wait_is_noticed_beside_a_flush_that_is_longer() {
        assert!(Thread::after(2000, 5000).commit(5, 5000, 2000).abs_diff(2000) < 50);
    }

    #[test]
    fn a_starved_thread_is_measured_exactly_even_if_its_disk_turns_slow() {
        let mut thread = Thread::after(2000, 300);
        thread.commit(4000, 300, 3000);
        assert!((0..200).all(|_| thread.commit(4000, 300, 3000) == 3000));
        assert!((0..200).all(|_| thread.commit(4000, 2000, 3000) == 3000));
    }

    #[test]
    fn a_wait_is_noticed_again_once_a_slow_disk_has_become_quick() {
        let mut thread = Thread::after(2000, 5000);
        (0..2000).for_each(|_| _ = thread.commit(5, 300, 5));
        assert!(thread.commit(5, 300, 1000) >= 950);
    }
}
