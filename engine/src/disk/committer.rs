//! How a journal group reaches the real disk: through a ring of its own, and with pauses if the disk
//! has a cap.
//!
//! The [reactor](crate::runtime) can wait for that ring, so a commit needs no turn of glommio's loop.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use glommio::io::{DmaBuffer, DmaFile};
use io_uring::types::Fd;
use io_uring::{IoUring, opcode};

use super::pacing::Pacer;
use crate::runtime::{Watched, file_io, yield_to_reactor};

pub(super) struct Committer {
    /// `None` while it has a write, and if there is no reactor or no ring. glommio's are used then.
    ring: Cell<Option<Box<Watched<IoUring>>>>,
    /// When the last commit began and ended.
    last: Cell<(Instant, Instant)>,
    pacer: Cell<Pacer>,
}

impl Committer {
    pub(super) fn new() -> Self {
        let ring = IoUring::new(1).and_then(Watched::for_reading);
        let warn = |error: &_| {
            tracing::warn!(
                "commits will be slower, since the journal has no ring of its own: {error}"
            )
        };
        let (ring, now) = (ring.inspect_err(warn).ok(), Instant::now());
        Self { ring: ring.map(Box::new).into(), last: (now, now).into(), pacer: Cell::default() }
    }

    pub(super) async fn write(
        &self,
        file: &DmaFile,
        buffer: DmaBuffer,
        position: u64,
    ) -> io::Result<usize> {
        let began = Instant::now();
        let written = match self.ring.take() {
            Some(mut ring) => {
                let written = write_on(&mut ring, file, buffer, position).await?;
                self.ring.set(Some(ring));
                written
            }
            None => file_io(file.write_at(buffer, position)).await?,
        };
        let ended = Instant::now();
        let (_, last_ended) = self.last.replace((began, ended));
        self.pacer.update(|pacer| pacer.note(began - last_ended, ended - began));
        Ok(written)
    }

    /// How long to wait after the last commit.
    pub(super) fn pause(&self) -> Duration {
        let (began, ended) = self.last.get();
        self.pacer.get().interval.saturating_sub(ended - began)
    }
}

async fn write_on(
    ring: &mut Watched<IoUring>,
    file: &impl AsRawFd,
    buffer: DmaBuffer,
    position: u64,
) -> io::Result<usize> {
    // If this future ends before the write does, the buffer must never be reused.
    let buffer = ManuallyDrop::new(buffer);
    let write = opcode::Write::new(Fd(file.as_raw_fd()), buffer.as_ptr(), buffer.len() as u32);
    // SAFETY: the buffer is freed only after the completion. The file is open whenever this submits.
    let pushed = unsafe { ring.source().submission().push(&write.offset(position).build()) };
    pushed.expect("the ring is empty");
    loop {
        match ring.source().submit() {
            Ok(1..) => break,
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN)) => {
                return Err(error);
            }
            _ => yield_to_reactor().await,
        }
    }
    let take =
        |ring: &mut IoUring| ring.completion().next().ok_or(io::ErrorKind::WouldBlock.into());
    let result = poll_fn(|context| ring.poll_read(context, take)).await?.result();
    drop(ManuallyDrop::into_inner(buffer));
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use futures::future::join;

    use super::*;

    /// A pipe that is full stands in for the disk, and only another task of the thread empties it.
    #[test]
    fn a_write_that_stalls_lets_the_other_tasks_run_and_ends_when_the_disk_does() {
        crate::runtime::tests::block_on(async {
            let mut ring = Committer::new().ring.take().unwrap();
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
            let (written, ()) = join(write_on(&mut ring, &writer, buffer, 0), drain).await;
            let mut found = page;
            reader.read_exact(&mut found).unwrap();
            assert_eq!((written.unwrap(), found), (4096, [7; 4096]));
        });
    }
}
