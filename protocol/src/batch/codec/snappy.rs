//! Snappy: one raw block, as librdkafka sends it, or the blocks of Java's xerial stream.

use bytes::Buf;

use super::Output;
use crate::batch::BatchError;

const MALFORMED: BatchError = BatchError::Invalid("its snappy data is malformed");
pub(super) const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;
/// Snappy's densest element is a copy of 64 bytes, written in three.
const EXPANSION_MAX: usize = 22;

pub(super) fn decompress(body: &[u8], output: &mut Output<'_>) -> Result<(), BatchError> {
    if !body.starts_with(XERIAL_MAGIC) {
        return block(body, output);
    }
    let mut rest = body.get(XERIAL_HEADER_BYTES..).ok_or(MALFORMED)?;
    while !rest.is_empty() {
        let length = rest.try_get_u32().map_err(|_| MALFORMED)?;
        block(rest.split_off(..length as usize).ok_or(MALFORMED)?, output)?;
    }
    Ok(())
}

fn block(compressed: &[u8], output: &mut Output<'_>) -> Result<(), BatchError> {
    // The decoder wants all its room at once, so a claim counts only if these bytes could meet it.
    let claimed = snap::raw::decompress_len(compressed).map_err(|_| MALFORMED)?;
    if claimed > compressed.len() * EXPANSION_MAX {
        return Err(MALFORMED);
    }
    output.admit(claimed)?;
    let written = snap::raw::Decoder::new().decompress(compressed, output.room(claimed));
    output.advance(written.map_err(|_| MALFORMED)?)
}
