//! Compression, for Stave's own producer and for the batches that compaction filters. Each codec is
//! framed as Java's client frames it, which every other client reads too.

use std::io::{self, Write};

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zerocopy::{FromBytes, IntoBytes};

use super::Codec;
use super::snappy::XERIAL_MAGIC;
use crate::batch::Header;

/// Below gzip's default, since the shard serves nobody meanwhile.
const GZIP_LEVEL: u32 = 3;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// The stream's version, and the oldest that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];

impl Codec {
    /// Compresses a whole batch that a [`Builder`](crate::batch::Builder) has finished.
    pub fn compress_batch(self, plain: Bytes) -> Bytes {
        if self == Self::None {
            return plain;
        }
        let (mut header, records) = Header::read_from_prefix(&plain).expect("it is a batch");
        let body = self.compress(records.to_vec());
        header.attributes |= self as i16;
        header.length = ((Header::BYTES - Header::LENGTH_END + body.len()) as i32).into();
        header.crc = header.checksum(&body).into();
        [header.as_bytes(), &body].concat().into()
    }

    pub(in crate::batch) fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        let compressed = match self {
            Self::None => return plain,
            Self::Gzip => gzip(&plain),
            Self::Snappy => xerial(&plain),
            Self::Lz4 => lz4(&plain),
            Self::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
        };
        compressed.expect("any bytes compress into memory")
    }
}

fn gzip(plain: &[u8]) -> io::Result<Vec<u8>> {
    let level = flate2::Compression::new(GZIP_LEVEL);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
    encoder.write_all(plain)?;
    encoder.finish()
}

fn xerial(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = [XERIAL_MAGIC, &XERIAL_VERSIONS].concat();
    let mut encoder = snap::raw::Encoder::new();
    for chunk in plain.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(chunk)?;
        stream.extend((block.len() as u32).to_be_bytes());
        stream.extend(block);
    }
    Ok(stream)
}

fn lz4(plain: &[u8]) -> io::Result<Vec<u8>> {
    let options = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(options, Vec::new());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}
