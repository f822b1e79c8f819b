//! Spaces commits out on a disk that caps its operations a second, as cloud volumes do.
//!
//! Committing at once spends such a cap early, and the disk then stalls for many milliseconds. The
//! same records in fewer, larger groups stay under it. So a shard that commits often and keeps meeting
//! stalls slows to just under the rate that the disk gave it, and speeds up again while there are
//! none. A disk that does not stall gets no pause at all.

use std::time::Duration;

/// How much is judged at once.
const WINDOW: Duration = Duration::from_millis(250);
/// A commit is a stall if it takes this long, and this many times the quickest in its window.
const STALL_MIN: Duration = Duration::from_millis(5);
const STALL_FACTOR: u32 = 10;
/// Pacing begins after this many windows with stalls in a row. A checkpoint causes fewer.
const WINDOWS_TO_BEGIN: u32 = 3;
/// Commits are never spaced further apart than this.
const INTERVAL_MAX: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Default)]
pub(super) struct Pacer {
    /// The least time from the start of one commit to the start of the next.
    pub(super) interval: Duration,
    /// How many of the last windows have had stalls, or have had none.
    stalled_windows: u32,
    clear_windows: u32,
    elapsed: Duration,
    commits: u32,
    stalled: Duration,
    quickest: Option<Duration>,
}

impl Pacer {
    /// Takes a commit that took `busy`, after the journal had been `idle`.
    pub(super) fn note(mut self, idle: Duration, busy: Duration) -> Self {
        let quickest = self.quickest.unwrap_or(busy).min(busy);
        (self.elapsed, self.commits) = (self.elapsed + idle + busy, self.commits + 1);
        self.quickest = Some(quickest);
        if busy >= STALL_MIN.max(STALL_FACTOR * quickest) {
            self.stalled += busy;
        }
        if self.elapsed < WINDOW {
            return self;
        }
        let sustainable = self.elapsed / self.commits * 9 / 8;
        let mut next = Self { interval: self.interval, ..Self::default() };
        if self.stalled > self.elapsed / 8 && sustainable < 2 * INTERVAL_MAX {
            next.stalled_windows = WINDOWS_TO_BEGIN.min(self.stalled_windows + 1);
            if next.stalled_windows == WINDOWS_TO_BEGIN || !self.interval.is_zero() {
                next.interval = sustainable.min(INTERVAL_MAX);
            }
        } else {
            // It speeds up gently at first, since the cap is probably still there.
            next.clear_windows = (self.clear_windows + 1).min(256);
            next.interval = self.interval * (256 - next.clear_windows) / 256;
            if next.interval <= quickest.max(sustainable / 2) {
                next.interval = Duration::ZERO;
            }
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLUSH: Duration = Duration::from_micros(200);

    /// Commits without a break for ten seconds, on a disk that allows `cap` in each tenth of one.
    /// Returns the share of the last eight that went in stalls.
    fn run(pacer: &mut Pacer, cap: u32) -> f64 {
        let (mut now, mut stalled, mut tenth) = (Duration::ZERO, Duration::ZERO, (0, 0));
        while now.as_secs() < 10 {
            let number = now.as_millis() as u64 / 100;
            tenth = if tenth.0 == number { (number, tenth.1 + 1) } else { (number, 1) };
            let stall = match tenth.1 > cap {
                true => Duration::from_millis(100 * (number + 1)) - now,
                false => Duration::ZERO,
            };
            stalled += if now.as_secs() >= 2 { stall } else { Duration::ZERO };
            let idle = pacer.interval.saturating_sub(FLUSH + stall);
            *pacer = pacer.note(idle, FLUSH + stall);
            now += idle + FLUSH + stall;
        }
        stalled.as_secs_f64() / 8.0
    }

    #[test]
    fn commits_slow_down_only_while_the_disk_has_a_cap() {
        let mut pacer = Pacer::default();
        run(&mut pacer, u32::MAX);
        assert_eq!(pacer.interval, Duration::ZERO);
        // Without a pause, four fifths of the time would go in stalls.
        assert!(run(&mut pacer, 100) < 0.1);
        run(&mut pacer, u32::MAX);
        assert_eq!(pacer.interval, Duration::ZERO);
    }
}
