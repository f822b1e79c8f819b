//! Compression, for Stave's own producer, for a topic's `compression.type`, and for the batches that
//! compaction filters. Each codec is framed as Java's client frames it, which every other client
//! reads too.

use std::borrow::Cow;
use std::io::{self, Write};

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zerocopy::{FromBytes, IntoBytes};
use zstd::zstd_safe::CParameter;

use super::Codec;
use super::snappy::XERIAL_MAGIC;
use crate::batch::Header;

/// Below gzip's default, since a shard that compacts serves nobody meanwhile.
const GZIP_QUICK_LEVEL: i32 = 3;
/// 2 MiB, as at the default level. zstd sizes its tables by the window, and with the highest level's
/// own window a large batch would take most of a gigabyte.
const ZSTD_WINDOW_LOG: u32 = 21;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// The stream's version, and the oldest that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];

/// A codec, and how hard it tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    /// The codec.
    pub codec: Codec,
    /// As in `compression.gzip.level` or `compression.zstd.level`. The other codecs ignore it.
    pub level: i32,
}

impl Codec {
    /// Compresses a whole batch that a [`Builder`](crate::batch::Builder) has finished.
    pub fn compress_batch(self, plain: Bytes) -> Bytes {
        if self == Self::None {
            return plain;
        }
        let (header, records) = Header::read_from_prefix(&plain).expect("it is a batch");
        self.seal(header, &self.quick().compress(records))
    }

    /// The whole batch with this header and a `body` in this codec.
    pub(in crate::batch) fn seal(self, mut header: Header, body: &[u8]) -> Bytes {
        header.attributes.set((header.attributes.get() & !Header::CODEC) | self as i16);
        header.length = ((Header::BYTES - Header::LENGTH_END + body.len()) as i32).into();
        header.crc = header.checksum(body).into();
        [header.as_bytes(), body].concat().into()
    }

    /// The level for work that no setting describes.
    pub(in crate::batch) fn quick(self) -> Compression {
        let level =
            if self == Self::Gzip { GZIP_QUICK_LEVEL } else { zstd::DEFAULT_COMPRESSION_LEVEL };
        Compression { codec: self, level }
    }
}

impl Compression {
    pub(in crate::batch) fn compress<'a>(self, plain: impl Into<Cow<'a, [u8]>>) -> Cow<'a, [u8]> {
        let plain = plain.into();
        let compressed = match self.codec {
            Codec::None => return plain,
            Codec::Gzip => gzip(&plain, self.level),
            Codec::Snappy => xerial(&plain),
            Codec::Lz4 => lz4(&plain),
            Codec::Zstd => zstandard(&plain, self.level),
        };
        compressed.expect("any bytes compress into memory").into()
    }
}

/// The level -1 is gzip's default.
fn gzip(plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let level = u32::try_from(level).map(flate2::Compression::new).unwrap_or_default();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
    encoder.write_all(plain)?;
    encoder.finish()
}

fn zstandard(plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    compressor.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG))?;
    compressor.compress(plain)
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
