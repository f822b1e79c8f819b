//! Compresses a finished batch, as Kafka's clients do by default for each codec.

use std::io::{self, Write};

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use crate::workload::Compression;

// Where the fields of a v2 batch start. The length and the CRC each cover all that follows them.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
pub(crate) const BATCH_HEADER_BYTES: usize = 61;

/// Compresses a finished batch.
pub fn compress(plain: Bytes, codec: Compression) -> Bytes {
    let (header, records) = plain.split_at(BATCH_HEADER_BYTES);
    let body = match codec {
        Compression::None => return plain,
        Compression::Gzip => gzip(records),
        Compression::Snappy => snap::raw::Encoder::new().compress_vec(records).map_err(Into::into),
        Compression::Lz4 => lz4(records),
        Compression::Zstd => zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL),
    };
    let mut batch = [header, &body.expect("compressing into memory cannot fail")].concat();
    let length = (batch.len() - LEADER_EPOCH) as u32;
    batch[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    batch[ATTRIBUTES + 1] |= codec as u8;
    let crc = crc32c::crc32c(&batch[ATTRIBUTES..]);
    batch[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

fn gzip(records: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(records)?;
    encoder.finish()
}

fn lz4(records: &[u8]) -> io::Result<Vec<u8>> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(records)?;
    Ok(encoder.finish()?)
}
