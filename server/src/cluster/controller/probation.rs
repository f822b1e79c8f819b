//! Keeps a broker fenced that falls silent again and again.
//!
//! Each time that such a broker rejoined an ISR, its next silence would stop writes for a session
//! timeout. So after a second silence it must first run for a share of the time that it was away.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use stave_protocol::BrokerId;

/// A silence counts as a repeat if it begins this soon after the last one ended.
const MEMORY: Duration = Duration::from_secs(60);
const PROBATION_MAX: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Probation(BTreeMap<BrokerId, Silence>);

/// A broker's last silence that outlasted its session.
struct Silence {
    began: Instant,
    ended: Option<Instant>,
    is_repeat: bool,
}

impl Probation {
    pub(super) fn note_silence(&mut self, broker: BrokerId, began: Instant) {
        let last_ended = self.0.get(&broker).and_then(|last| last.ended);
        let is_repeat = last_ended.is_some_and(|ended| began < ended + MEMORY);
        self.0.insert(broker, Silence { began, ended: None, is_repeat });
    }

    /// Takes a heartbeat, and says whether its sender is still on probation.
    pub(super) fn note_heartbeat(&mut self, broker: BrokerId, now: Instant) -> bool {
        self.0.get_mut(&broker).is_some_and(|silence| {
            let ended = *silence.ended.get_or_insert(now);
            silence.is_repeat && now < ended + PROBATION_MAX.min((ended - silence.began) / 4)
        })
    }

    pub(super) fn forget(&mut self, broker: BrokerId) {
        self.0.remove(&broker);
    }
}
