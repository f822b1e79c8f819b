//! How far a follower is behind, in time.
//!
//! Lag is the age of the oldest record that a follower lacks. Counting records would not do: one
//! large batch puts every healthy follower far behind for a moment.

use std::collections::VecDeque;
use std::time::Duration;

use stave_protocol::Offset;

/// Lag is measured to this fraction of its limit, and never overstated.
const STEPS: u32 = 16;

/// When a leader's log reached each of its recent ends.
pub(super) struct AppendTimes {
    /// At most one for each step of time. The first also stands for everything before it.
    samples: VecDeque<(Offset, Duration)>,
    step_ends: Duration,
    limit: Duration,
}

impl AppendTimes {
    /// Each follower has `limit` from `now` to show that it holds what came before `end`.
    pub(super) fn new(end: Offset, now: Duration, limit: Duration) -> Self {
        Self { samples: VecDeque::from([(end, now)]), step_ends: now, limit }
    }

    pub(super) fn record(&mut self, end: Offset, now: Duration) {
        if now < self.step_ends {
            self.samples.pop_back();
        } else {
            self.step_ends = now + self.limit / STEPS;
        }
        self.samples.push_back((end, now));
        if self.samples.len() > STEPS as usize + 3 {
            self.samples.pop_front();
        }
    }

    /// `durable_end` is `None` for a follower that has not been heard from.
    pub(super) fn is_lagging(&self, durable_end: Option<Offset>, now: Duration) -> bool {
        let lacking = self.samples.iter().find(|&&(end, _)| durable_end < Some(end));
        lacking.is_some_and(|&(_, appended)| now.saturating_sub(appended) > self.limit)
    }
}
