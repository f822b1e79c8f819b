//! Durable overwrites of a temporary file, as a journal's commits are. They block their thread.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Instant;

use stave_protocol::machine::ThreadClock;
use stave_protocol::probe::{Timing, Trial};

use super::stopwatch::Stopwatch;

const FILE_NAME: &str = ".stave-probe";
const BLOCK_BYTES: usize = 4096;
/// The file has room for this many writes, unless that would make it too large.
const SLOTS: usize = 64;
const FILE_MAX_BYTES: usize = 8 << 20;
/// The disk must have this much free, so that a probe never takes space that the logs need.
const FREE_MIN_BYTES: u64 = 64 << 20;

pub(super) fn measure(directory: &Path, trial: Trial) -> io::Result<Timing> {
    let space = rustix::fs::statvfs(directory)?;
    if space.f_bavail.saturating_mul(space.f_frsize) < FREE_MIN_BYTES {
        let cause = format!("the disk has under {} MiB free", FREE_MIN_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::StorageFull, cause));
    }
    let bytes = trial.bytes.next_multiple_of(BLOCK_BYTES);
    let slots = SLOTS.min(FILE_MAX_BYTES / bytes);
    let mut noise = vec![0; slots * bytes + BLOCK_BYTES];
    // Some devices take a short cut for zeroes, and direct IO needs an aligned buffer.
    fastrand::fill(&mut noise);
    let aligned = &noise[noise.as_ptr().align_offset(BLOCK_BYTES)..][..slots * bytes];

    let file = nameless_file(&directory.join(FILE_NAME))?;
    file.write_all_at(aligned, 0)?;
    let (stopwatch, clock) =
        (Stopwatch::start(Trial { bytes, ..trial }), ThreadClock::of_this_thread());
    for (slot, blocks) in aligned.chunks(bytes).enumerate().cycle() {
        let Some(due_at) = stopwatch.next_due() else { break };
        std::thread::sleep(due_at.saturating_duration_since(Instant::now()));
        let (before, began) = (clock.read(), Instant::now());
        file.write_all_at(blocks, (slot * bytes) as u64)?;
        let time = began.elapsed();
        stopwatch.record(time.saturating_sub(clock.read().waiting - before.waiting));
    }
    Ok(stopwatch.finish())
}

/// The file loses its name before it has any blocks, so the kernel frees them even after a crash.
fn nameless_file(path: &Path) -> io::Result<File> {
    let flags = libc::O_DIRECT | libc::O_DSYNC | libc::O_NOFOLLOW;
    let file =
        File::options().write(true).create(true).truncate(true).custom_flags(flags).open(path);
    // An open that is refused for O_DIRECT has still created the file.
    let removed = fs::remove_file(path);
    file.and_then(|file| removed.map(|()| file))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn even_the_shortest_trial_makes_one_write_and_leaves_no_file() {
        let directory = tempfile::tempdir().unwrap();
        let trial =
            Trial { bytes: 100, depth: 1, interval: Duration::ZERO, duration: Duration::ZERO };
        assert_eq!(measure(directory.path(), trial).unwrap().operations, 1);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
