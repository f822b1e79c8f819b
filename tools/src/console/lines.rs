//! The input, line by line. A thread reads it, so that waiting for a line holds up no retry.

use std::io::{self, Read};
use std::mem;

use bytes::{Buf, BytesMut};
use stave_client::{Context, Error};
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 64 << 10;
/// Far above what a topic takes by default. It bounds the memory for input with no newline in it.
const LINE_MAX_BYTES: usize = 32 << 20;

pub(super) struct Lines {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    unread: BytesMut,
    /// This much of `unread` is known to hold no newline.
    searched: usize,
    has_ended: bool,
}

impl Lines {
    pub(super) fn start(mut input: impl Read + Send + 'static) -> Result<Self, Error> {
        let (sender, chunks) = mpsc::channel(4);
        let read = move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match input.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    outcome => outcome.map(|count| buffer[..count].to_vec()),
                };
                if sender.blocking_send(chunk).is_err() {
                    return;
                }
            }
        };
        let thread = std::thread::Builder::new().name("input".into()).spawn(read);
        thread.context("cannot start a thread")?;
        Ok(Self { chunks, unread: BytesMut::new(), searched: 0, has_ended: false })
    }

    /// The next line without its newline, if all of it has been read. The last needs no newline.
    pub(super) fn take(&mut self) -> Option<BytesMut> {
        let searched = mem::take(&mut self.searched);
        match self.unread[searched..].iter().position(|&byte| byte == b'\n') {
            Some(at) => {
                let line = self.unread.split_to(searched + at);
                self.unread.advance(1);
                Some(line)
            }
            None if self.has_ended && !self.unread.is_empty() => Some(self.unread.split()),
            None => {
                self.searched = self.unread.len();
                None
            }
        }
    }

    /// Whether every line has been taken.
    pub(super) fn is_exhausted(&self) -> bool {
        self.has_ended && self.unread.is_empty()
    }

    /// Waits for more input. Call it when [`Self::take`] gives nothing. Cancel-safe.
    pub(super) async fn fill(&mut self) -> Result<(), Error> {
        if self.searched > LINE_MAX_BYTES {
            return Err(Error::with_fix(
                format_args!("a line is longer than {} MiB", LINE_MAX_BYTES >> 20),
                "give one record on each line",
            ));
        }
        match self.chunks.recv().await {
            Some(chunk) => self.unread.extend_from_slice(&chunk.context("cannot read the input")?),
            None => self.has_ended = true,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn all(input: impl Read + Send + 'static) -> Result<Vec<BytesMut>, Error> {
        let (mut lines, mut taken) = (Lines::start(input)?, Vec::new());
        while !lines.is_exhausted() {
            lines.fill().await?;
            taken.extend(std::iter::from_fn(|| lines.take()));
        }
        Ok(taken)
    }

    #[tokio::test]
    async fn lines_are_the_same_wherever_a_read_ends() {
        let input = b"a\r\n\n\xff\0b\nlast";
        for cut in 0..=input.len() {
            let lines = all(Read::chain(&input[..cut], &input[cut..])).await.unwrap();
            assert_eq!(lines, [&b"a\r"[..], b"", b"\xff\0b", b"last"]);
        }
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        assert!(all(io::repeat(b'x')).await.unwrap_err().to_string().contains("longer than"));
    }
}
