//! Any number of stacks of fixed-size entries, in one scratch file.
//!
//! The file is a sequence of chunks, each of which has some of one stack's entries and says where the
//! chunk below it is. So it is written in order, and a stack needs no index in memory.

use bytes::{Buf, BufMut};

use crate::disk::{Blocks, block_end};

/// How much is buffered for one write.
const WRITE_BYTES: usize = 256 << 10;
/// A chunk starts with the place of the chunk below, and ends with a checksum.
const OVERHEAD_BYTES: usize = 16;

/// Where a chunk is in the file.
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub(crate) position: u64,
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(super) struct Stack {
    /// The highest chunk that has not been read back.
    pub(super) top: Option<Chunk>,
    /// The entries above that chunk, lowest first.
    pub(super) buffer: Vec<u8>,
}

pub(super) struct StackFile {
    pub(super) name: String,
    chunk_bytes: usize,
    written_bytes: u64,
    unwritten: Vec<u8>,
}

impl StackFile {
    pub(super) fn new(name: String, chunk_bytes: usize) -> Self {
        Self { name, chunk_bytes, written_bytes: 0, unwritten: Vec::new() }
    }

    pub(super) fn push(&mut self, stack: &mut Stack, entry: &[u8]) {
        if stack.buffer.len() + entry.len() > self.chunk_bytes {
            self.spill(stack);
        }
        stack.buffer.reserve_exact(self.chunk_bytes - stack.buffer.len());
        stack.buffer.extend_from_slice(entry);
    }

    /// Moves a stack's buffer to the file. It can be read back after the next write.
    pub(super) fn spill(&mut self, stack: &mut Stack) {
        let (entries, start) = (std::mem::take(&mut stack.buffer), self.unwritten.len());
        if entries.is_empty() {
            return;
        }
        let position = self.written_bytes + start as u64;
        let below = stack.top.replace(Chunk { position, bytes: OVERHEAD_BYTES + entries.len() });
        self.unwritten.put_u64_le(below.map_or(0, |chunk| chunk.position));
        self.unwritten.put_u32_le(below.map_or(0, |chunk| chunk.bytes as u32));
        self.unwritten.put_slice(&entries);
        self.unwritten.put_u32_le(checksum(position, &self.unwritten[start..]));
    }

    pub(super) fn is_write_due(&self) -> bool {
        self.unwritten.len() >= WRITE_BYTES
    }

    pub(super) fn take_write(&mut self) -> Option<Blocks> {
        let (bytes, position) = (std::mem::take(&mut self.unwritten), self.written_bytes);
        self.written_bytes += block_end(bytes.len() as u64);
        (!bytes.is_empty()).then(|| Blocks { name: self.name.clone(), position, bytes, padding: 0 })
    }
}

impl Stack {
    /// Takes the bytes of the top chunk back into the buffer. `None` if they are damaged.
    pub(super) fn restore(&mut self, chunk: &[u8]) -> Option<()> {
        let top = self.top.filter(|top| top.bytes == chunk.len())?;
        let (mut rest, crc) = chunk.split_last_chunk()?;
        (checksum(top.position, rest) == u32::from_le_bytes(*crc)).then_some(())?;
        let below = Chunk { position: rest.get_u64_le(), bytes: rest.get_u32_le() as usize };
        self.top = (below.bytes > 0).then_some(below);
        self.buffer = [rest, &self.buffer].concat();
        Some(())
    }

    pub(super) fn pop<const BYTES: usize>(&mut self) -> Option<[u8; BYTES]> {
        let entry = *self.buffer.last_chunk()?;
        self.buffer.truncate(self.buffer.len() - BYTES);
        Some(entry)
    }
}

fn checksum(position: u64, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&position.to_le_bytes()), bytes)
}
