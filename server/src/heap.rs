//! Keeps the process's resident memory within its budget while the heap fragments.
//!
//! Under a flood, glibc's heaps come to hold twice as many free bytes as used ones, between
//! allocations that live on. glibc returns such pages to the kernel only when it is asked to. That
//! takes about 10 ms, and the pages fault when they are next used, so it is done only near the budget.

use std::thread;
use std::time::Duration;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

/// Starts a thread that runs until the process ends.
pub(crate) fn keep_within(budget_bytes: u64) {
    let watch = move || {
        let mut after_trim = 0;
        while let Some(resident) = resident_bytes() {
            if resident > trim_threshold(budget_bytes, after_trim) {
                #[cfg(target_env = "gnu")]
                // SAFETY: this only releases free pages, under the allocator's own locks.
                unsafe {
                    libc::malloc_trim(0);
                }
                after_trim = resident_bytes().unwrap_or(resident);
            }
            after_trim = after_trim.min(resident);
            thread::sleep(CHECK_INTERVAL);
        }
    };
    thread::Builder::new().name("heap".into()).spawn(watch).expect("cannot start a thread");
}

/// State such as a large cluster's metadata comes on top of the budget, and no trim removes it. A
/// broker with that much in use trims again only after it has grown further.
fn trim_threshold(budget_bytes: u64, after_trim: u64) -> u64 {
    let margin = budget_bytes / 8;
    (budget_bytes - margin).max(after_trim + margin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trim_comes_just_below_the_budget_and_is_not_repeated_for_memory_that_is_in_use() {
        assert_eq!([0, 400, 900].map(|left| trim_threshold(800, left)), [700, 700, 1000]);
    }
}
