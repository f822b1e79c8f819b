//! Warnings about other nodes' connections. A node redials many times a second, so each is said once
//! in a while.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const REPEAT_AFTER: Duration = Duration::from_secs(10);
/// While this many are recent, others go unsaid.
const RECENT_MAX: usize = 64;

pub(crate) fn complain(message: String) {
    static RECENT: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    let mut recent = RECENT.lock().expect("no holder panics");
    recent.retain(|_, said_at| said_at.elapsed() < REPEAT_AFTER);
    if recent.len() < RECENT_MAX && !recent.contains_key(&message) {
        recent.insert(message.clone(), Instant::now());
        drop(recent);
        tracing::warn!("{message}");
    }
}
