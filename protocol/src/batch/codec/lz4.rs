//! One LZ4 frame of independent blocks, which is all that Java's client can read.
//!
//! The frame is walked here because `lz4_flex`'s frame decoder takes a missing end mark for the
//! end, and allocates the block size that the header claims.

use bytes::Buf;
use twox_hash::XxHash32;

use super::Output;
use crate::batch::BatchError;

const MALFORMED: BatchError = BatchError::Invalid("its lz4 data is malformed");
const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();
/// Each byte of a match's length adds at most this much.
const EXPANSION_MAX: usize = 255;

const VERSION_ONE: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const OPTIONS: u8 = INDEPENDENT_BLOCKS | BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
/// In a block's length: the block is not compressed.
const STORED: u32 = 1 << 31;

struct Descriptor {
    flags: u8,
    block_max_bytes: usize,
    content_bytes: Option<u64>,
}

pub(super) fn decompress(body: &[u8], output: &mut Output<'_>) -> Result<(), BatchError> {
    let mut rest = body.strip_prefix(&MAGIC).ok_or(MALFORMED)?;
    let frame = descriptor(&mut rest).ok_or(MALFORMED)?;
    if frame.flags & INDEPENDENT_BLOCKS == 0 {
        return Err(BatchError::Invalid("its lz4 blocks are linked, which Java cannot read"));
    }
    loop {
        match rest.try_get_u32_le().map_err(|_| MALFORMED)? {
            0 => break,
            length => {
                let written = block(&frame, length, &mut rest, output).ok_or(MALFORMED)?;
                output.advance(written)?;
            }
        }
    }
    let plain = output.plain();
    let is_whole = frame.content_bytes.is_none_or(|bytes| bytes == plain.len() as u64)
        && (frame.flags & CONTENT_CHECKSUM == 0 || checksum_follows(plain, &mut rest))
        && rest.is_empty();
    is_whole.then_some(()).ok_or(MALFORMED)
}

fn descriptor(rest: &mut &[u8]) -> Option<Descriptor> {
    let start = *rest;
    let flags = rest.try_get_u8().ok().filter(|flags| flags & !OPTIONS == VERSION_ONE)?;
    let block_max_bytes = match rest.try_get_u8().ok()? {
        0x40 => 64 << 10,
        0x50 => 256 << 10,
        0x60 => 1 << 20,
        0x70 => 4 << 20,
        _ => return None,
    };
    let content_bytes =
        if flags & CONTENT_SIZE == 0 { None } else { Some(rest.try_get_u64_le().ok()?) };
    let hash = XxHash32::oneshot(0, &start[..start.len() - rest.len()]);
    let is_intact = rest.try_get_u8().ok()? == (hash >> 8) as u8;
    is_intact.then_some(Descriptor { flags, block_max_bytes, content_bytes })
}

/// Writes one block into the output's room, and gives its plain size.
fn block(
    frame: &Descriptor,
    length: u32,
    rest: &mut &[u8],
    output: &mut Output<'_>,
) -> Option<usize> {
    let data = rest.split_off(..(length & !STORED) as usize)?;
    if data.len() > frame.block_max_bytes
        || (frame.flags & BLOCK_CHECKSUMS != 0 && !checksum_follows(data, rest))
    {
        return None;
    }
    if length & STORED != 0 {
        output.room(data.len())[..data.len()].copy_from_slice(data);
        return Some(data.len());
    }
    let most = frame.block_max_bytes.min(data.len() * EXPANSION_MAX);
    lz4_flex::block::decompress_into(data, &mut output.room(most)[..most]).ok()
}

fn checksum_follows(data: &[u8], rest: &mut &[u8]) -> bool {
    rest.try_get_u32_le() == Ok(XxHash32::oneshot(0, data))
}
