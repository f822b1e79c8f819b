//! The messages of a network probe. One end sends frames, and the other answers each with its size,
//! as a broker answers a batch with a few bytes.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{FrameReader, FrameWriter, timeout};

pub(crate) const MESSAGE_MAX_BYTES: usize = 4 << 20;
/// For a message and its answer, which may have a slow link to cross.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends a message each time that `begin` gives an instant, with at most `depth` of them unanswered.
/// When the message is answered, `end` gets that instant.
pub(crate) async fn send(
    reader: &mut FrameReader,
    writer: &mut FrameWriter,
    message_bytes: usize,
    depth: usize,
    mut begin: impl AsyncFnMut() -> Option<Instant>,
    end: impl Fn(Instant),
) -> io::Result<()> {
    let mut message = vec![0; message_bytes];
    fastrand::fill(&mut message);
    let (size, message) = (size_of_frame(&message), Bytes::from(message));
    let mut unanswered = VecDeque::with_capacity(depth);
    loop {
        while unanswered.len() < depth
            && let Some(began) = begin().await
        {
            unanswered.push_back(began);
            within(MESSAGE_TIMEOUT, send_frame(writer, message.clone())).await?;
        }
        let Some(began) = unanswered.pop_front() else { return Ok(()) };
        match within(MESSAGE_TIMEOUT, reader.next(size.len())).await? {
            Some(reply) if reply == size[..] => end(began),
            Some(_) => return Err(io::Error::other("it answered another message")),
            None => return Err(io::Error::other("it closed the connection")),
        }
    }
}

/// Answers until the connection closes or falls silent.
pub(crate) async fn answer(mut reader: FrameReader, mut writer: FrameWriter) -> io::Result<()> {
    while let Some(message) = within(MESSAGE_TIMEOUT, reader.next(MESSAGE_MAX_BYTES)).await? {
        let reply = Bytes::copy_from_slice(&size_of_frame(&message));
        within(MESSAGE_TIMEOUT, send_frame(&mut writer, reply)).await?;
    }
    Ok(())
}

pub(crate) async fn send_frame(writer: &mut FrameWriter, frame: Bytes) -> io::Result<()> {
    writer.push_copy(&size_of_frame(&frame));
    writer.push(frame);
    writer.flush().await
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(limit, work).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

fn size_of_frame(frame: &[u8]) -> [u8; 4] {
    (frame.len() as u32).to_be_bytes()
}
