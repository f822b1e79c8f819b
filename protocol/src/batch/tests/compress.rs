//! Compresses batches as producers do. The benchmark shares this file, so it works on bytes alone.

use std::io::Write;

use bytes::Bytes;

const HEADER_BYTES: usize = 61;

/// A name, the codec's number in a batch's attributes, and its compressor.
pub(crate) type Encoding = (&'static str, u8, fn(&[u8]) -> Vec<u8>);

pub(crate) const ENCODINGS: [Encoding; 6] = [
    ("none", 0, <[u8]>::to_vec),
    ("gzip", 1, gzip),
    ("snappy", 2, snappy),
    ("xerial", 2, xerial),
    ("lz4", 3, lz4),
    ("zstd", 4, zstandard),
];

pub(crate) fn encode(batch: &[u8], (_, codec, compress): Encoding) -> Bytes {
    let mut bytes = [&batch[..HEADER_BYTES], &compress(&batch[HEADER_BYTES..])].concat();
    bytes[22] |= codec;
    seal(bytes)
}

/// Sets a batch's length and CRC.
pub(crate) fn seal(mut batch: Vec<u8>) -> Bytes {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

pub(crate) fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

pub(crate) fn xerial(plain: &[u8]) -> Vec<u8> {
    let mut stream = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in plain.chunks(32 << 10).map(snappy) {
        stream.extend((block.len() as u32).to_be_bytes());
        stream.extend(block);
    }
    stream
}

pub(crate) fn lz4(plain: &[u8]) -> Vec<u8> {
    lz4_with(plain, lz4_flex::frame::FrameInfo::new())
}

/// In blocks of 64 KiB, as Kafka's clients write.
pub(crate) fn lz4_with(plain: &[u8], options: lz4_flex::frame::FrameInfo) -> Vec<u8> {
    let options = options.block_size(lz4_flex::frame::BlockSize::Max64KB);
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(options, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// As a stream, so the frame has a window and no content size.
pub(crate) fn zstandard(plain: &[u8]) -> Vec<u8> {
    zstd::encode_all(plain, 1).unwrap()
}
