//! Each codec's dialects, and the limits on memory.

use lz4_flex::frame::{BlockMode, FrameInfo};

use super::*;
use crate::batch::tests::compress::{gzip, lz4, lz4_with, snappy, xerial, zstandard};

type Compress = fn(&[u8]) -> Vec<u8>;

const CODECS: [(Codec, Compress); 5] = [
    (Codec::Gzip, gzip),
    (Codec::Snappy, snappy),
    (Codec::Snappy, xerial),
    (Codec::Lz4, lz4),
    (Codec::Zstd, zstandard),
];

fn decompress(codec: Codec, body: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let mut copy = Vec::new();
    let outcome = with_plain(codec, &Bytes::copy_from_slice(body), limit, |plain| {
        copy.extend_from_slice(plain);
        Ok(())
    });
    outcome.map(|()| copy)
}

fn plain(codec: Codec, body: &[u8]) -> Result<Vec<u8>, BatchError> {
    decompress(codec, body, PLAIN_MAX_BYTES)
}

/// The size of the buffer that decompressing `body` takes, from nothing.
fn buffer_bytes(codec: Codec, body: &[u8], limit: usize) -> usize {
    let mut scratch = Scratch::default();
    let _ = scratch.decompress(codec, &Bytes::copy_from_slice(body), limit);
    scratch.buffer.capacity()
}

/// Several blocks for any codec: some that compress very well, and some that do not at all.
fn sample() -> Vec<u8> {
    let mut bytes = vec![0; 300_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes[130_000..200_000]);
    bytes
}

#[test]
fn the_limit_on_plain_bytes_is_exact() {
    let sample = sample();
    for (codec, compress) in CODECS {
        let (body, limit) = (compress(&sample), sample.len() - 1);
        assert_eq!(decompress(codec, &body, limit), Err(BatchError::PlainTooLarge { limit }));
        assert!(decompress(codec, &body, limit + 1).unwrap() == sample, "{codec:?}");
    }
}

#[test]
fn decompression_stops_within_a_block_of_the_limit() {
    for (codec, compress) in CODECS {
        let bytes = buffer_bytes(codec, &compress(&vec![0; 1 << 20]), 100_000);
        assert!(bytes <= 100_000 + (64 << 10), "{codec:?} took {bytes}");
    }
}

#[test]
fn a_buffer_is_kept_unless_it_grew_large() {
    let kept_after = |bytes: usize| {
        assert_eq!(plain(Codec::Zstd, &zstandard(&vec![7; bytes])).unwrap().len(), bytes);
        SCRATCH.take().unwrap().buffer.capacity()
    };
    assert!(kept_after(1 << 20) >= 1 << 20);
    assert_eq!(kept_after(KEPT_MAX_BYTES + 1), 0);
}

#[test]
fn a_stream_that_is_cut_or_padded_is_refused_and_spoils_nothing() {
    let text = b"a stave, a stave, a stave and a hoop";
    for (codec, compress) in CODECS {
        let body = compress(text);
        for length in 0..body.len() {
            // A stream of no members or blocks is empty, and then fails the count of records.
            assert_eq!(plain(codec, &body[..length]).unwrap_or_default(), b"", "{codec:?}");
            assert_eq!(plain(codec, &body).unwrap(), text);
        }
        assert!(plain(codec, &[&body[..], &[0]].concat()).is_err(), "{codec:?}");
    }
}

#[test]
fn gzip_members_and_zstd_frames_may_follow_one_another() {
    for (codec, compress) in [CODECS[0], CODECS[4]] {
        let body = [compress(b"one "), compress(b""), compress(b"two")].concat();
        assert_eq!(plain(codec, &body).unwrap(), b"one two");
    }
}

#[test]
fn the_gzip_decoder_lets_go_of_a_body_that_it_refuses() {
    let body = Bytes::from(vec![1; 100]);
    assert!(with_plain(Codec::Gzip, &body, 100, |_| Ok(())).is_err());
    assert!(body.is_unique());
}

#[test]
fn lz4_may_have_checksums_and_a_content_size() {
    let sample = sample();
    for options in 0..8 {
        let frame = FrameInfo::new()
            .block_checksums(options & 1 != 0)
            .content_checksum(options & 2 != 0)
            .content_size((options & 4 != 0).then_some(sample.len() as u64));
        assert!(plain(Codec::Lz4, &lz4_with(&sample, frame)).unwrap() == sample, "{options}");
    }
}

#[test]
fn either_lz4_checksum_catches_any_changed_byte() {
    for frame in [FrameInfo::new().block_checksums(true), FrameInfo::new().content_checksum(true)] {
        let body = lz4_with(b"checked", frame);
        for position in 0..body.len() {
            let mut changed = body.clone();
            changed[position] ^= 4;
            assert!(plain(Codec::Lz4, &changed).is_err(), "{position}");
        }
    }
}

#[test]
fn an_lz4_content_size_must_be_true() {
    let sized =
        |text: &[u8]| lz4_with(text, FrameInfo::new().content_size(Some(text.len() as u64)));
    let spliced = [&sized(b"four")[..15], &sized(b"three")[15..]].concat();
    assert!(plain(Codec::Lz4, &spliced).is_err());
}

#[test]
fn linked_lz4_blocks_are_refused() {
    let body = lz4_with(b"linked", FrameInfo::new().block_mode(BlockMode::Linked));
    assert!(plain(Codec::Lz4, &body).unwrap_err().to_string().contains("linked"));
}

/// A zstd frame of one stored byte, after the given descriptor and sizes.
fn zstd_frame(header: &[u8]) -> Vec<u8> {
    [b"\x28\xb5\x2f\xfd", header, b"\x09\0\0x"].concat()
}

#[test]
fn a_zstd_window_may_be_what_the_highest_level_uses_and_no_more() {
    assert_eq!(plain(Codec::Zstd, &zstd_frame(&[0, 17 << 3])).unwrap(), b"x");
    let error = plain(Codec::Zstd, &zstd_frame(&[0, (17 << 3) + 1])).unwrap_err();
    assert!(error.to_string().contains("window"));
}

#[test]
fn a_claimed_size_allocates_nothing() {
    let claims = [
        ("32 MiB of snappy", Codec::Snappy, b"\x80\x80\x80\x10\0x".to_vec()),
        ("a zstd window of 128 MiB", Codec::Zstd, zstd_frame(&[0, 17 << 3])),
        ("32 MiB of zstd", Codec::Zstd, zstd_frame(&[0xa0, 0, 0, 0, 2])),
        (
            "lz4 blocks of 4 MiB",
            Codec::Lz4,
            b"\x04\x22\x4d\x18\x60\x70\x73\x02\0\0\0\x10x".to_vec(),
        ),
    ];
    for (claim, codec, body) in claims {
        assert!(buffer_bytes(codec, &body, PLAIN_MAX_BYTES) <= 1024, "{claim}");
    }
}
