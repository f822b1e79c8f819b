//! How a journal group reaches the real disk: by a blocking write if the shard is quiet, and with
//! pauses if the disk has a cap.
//!
//! Each time that glommio sleeps and wakes, it makes about eight system calls. So a quiet shard gives
//! its commit to a ring of its own, and sleeps in the one call that submits it. Its other tasks wait
//! meanwhile, so that is only for a short time, and only while commits are too rare for much else
//! to arrive.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use glommio::io::{DmaBuffer, DmaFile};
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode};

use super::pacing::Pacer;

/// The longest that a shard's other tasks are kept waiting.
const BLOCK_MAX: Duration = Duration::from_millis(2);
const BLOCKING_BYTES_MAX: usize = 64 << 10;

pub(super) struct Committer {
    /// `None` while it has a write, and on a kernel before 5.11, which cannot limit the wait.
    ring: Cell<Option<Box<IoUring>>>,
    /// Moving averages of a commit's time, and of the idle time before one.
    busy: Cell<Duration>,
    idle: Cell<Duration>,
    /// When the last commit began and ended.
    last: Cell<(Instant, Instant)>,
    pacer: Cell<Pacer>,
}

impl Committer {
    pub(super) fn new() -> Self {
        let ring = IoUring::new(1).ok().filter(|ring| ring.params().is_feature_ext_arg());
        let ((busy, idle, pacer), now) = (Default::default(), Instant::now());
        Self { ring: ring.map(Box::new).into(), busy, idle, last: (now, now).into(), pacer }
    }

    pub(super) async fn write(
        &self,
        file: &DmaFile,
        buffer: DmaBuffer,
        position: u64,
        may_block: bool,
    ) -> io::Result<usize> {
        let began = Instant::now();
        let idle = began - self.last.get().1;
        add_sample(&self.idle, idle);
        let is_quiet = self.busy.get() < BLOCK_MAX / 2 && self.idle.get() > 2 * self.busy.get();
        let blocks = may_block && is_quiet && buffer.len() <= BLOCKING_BYTES_MAX;
        let written = match blocks.then(|| self.ring.take()).flatten() {
            Some(mut ring) => {
                let written = write_blocking(&mut ring, file, buffer, position).await?;
                self.ring.set(Some(ring));
                written
            }
            None => file.write_at(buffer, position).await.map_err(super::direct::cause)?,
        };
        let ended = Instant::now();
        self.last.set((began, ended));
        add_sample(&self.busy, ended - began);
        self.pacer.update(|pacer| pacer.note(idle, ended - began));
        Ok(written)
    }

    /// How long to wait after the last commit.
    pub(super) fn pause(&self) -> Duration {
        let (began, ended) = self.last.get();
        self.pacer.get().interval.saturating_sub(ended - began)
    }
}

/// One long pause or stall counts for no more than a few short ones.
fn add_sample(average: &Cell<Duration>, sample: Duration) {
    average.set((average.get() * 7 + sample.min(2 * BLOCK_MAX)) / 8);
}

/// A write that blocks the thread for up to [`BLOCK_MAX`].
async fn write_blocking(
    ring: &mut IoUring,
    file: &impl AsRawFd,
    buffer: DmaBuffer,
    position: u64,
) -> io::Result<usize> {
    // If this future ends before the write does, the buffer must never be reused.
    let buffer = ManuallyDrop::new(buffer);
    let write = opcode::Write::new(Fd(file.as_raw_fd()), buffer.as_ptr(), buffer.len() as u32);
    // SAFETY: the buffer is freed only after the completion. The file is open whenever this submits.
    unsafe { ring.submission().push(&write.offset(position).build()) }.expect("the ring is empty");
    let (mut wait, mut pause) = (BLOCK_MAX, BLOCK_MAX / 8);
    loop {
        let limit = Timespec::from(std::mem::take(&mut wait));
        let outcome = ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit));
        if let Some(completion) = ring.completion().next() {
            drop(ManuallyDrop::into_inner(buffer));
            let result = completion.result();
            return usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        }
        if let Err(error) = outcome
            && !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EAGAIN))
        {
            return Err(error);
        }
        // The disk has stalled. glommio cannot wait for another ring, so this looks at intervals.
        glommio::timer::sleep(pause).await;
        pause = (pause + pause / 8).min(10 * BLOCK_MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use futures::future::join;

    use super::*;

    /// A pipe that is full stands in for the disk, and only another task of the thread empties it.
    #[test]
    fn a_write_that_stalls_lets_the_other_tasks_run_and_ends_when_the_disk_does() {
        glommio::LocalExecutorBuilder::default().io_memory(0).make().unwrap().run(async {
            let Some(mut ring) = Committer::new().ring.take() else { return };
            let ((mut reader, writer), page) = (io::pipe().unwrap(), [0; 4096]);
            rustix::io::ioctl_fionbio(&writer, true).unwrap();
            let mut filled = 0;
            while let Ok(bytes) = rustix::io::write(&writer, &page) {
                filled += bytes;
            }
            rustix::io::ioctl_fionbio(&writer, false).unwrap();
            let mut buffer = glommio::allocate_dma_buffer(page.len());
            buffer.as_bytes_mut().fill(7);
            let drain = async { reader.read_exact(&mut vec![0; filled]).unwrap() };
            let (written, ()) = join(write_blocking(&mut ring, &writer, buffer, 0), drain).await;
            let mut found = page;
            reader.read_exact(&mut found).unwrap();
            assert_eq!((written.unwrap(), found), (4096, [7; 4096]));
        });
    }
}
