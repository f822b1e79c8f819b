//! A batch in its topic's codec is the same batch.

use bytes::Bytes;

use super::compress::{ENCODINGS, encode};
use super::{NOW_MS, RULES, parse, records};
use crate::batch::{
    Allowance, BatchError, Builder, Codec, Compression, Recompression, Sequence, validate,
};

/// Words in a seeded order, which a higher level compresses better.
fn plain() -> Bytes {
    let (mut builder, mut rng) = (Builder::default(), fastrand::Rng::with_seed(1));
    let words = ["stave ", "hoop ", "barrel ", "cooper ", "oak ", "bung ", "cask "];
    for index in 0..100 {
        let value = String::from_iter((0..150).map(|_| words[rng.usize(..words.len())]));
        builder.push(NOW_MS + index, Some(b"key"), Some(value.as_bytes()));
    }
    builder.finish_in_transaction(Sequence { producer_id: 7, producer_epoch: 2, first: 9 })
}

fn to(codec: Codec, level: i32) -> Recompression {
    Recompression { compression: Compression { codec, level }, max_bytes: RULES.max_bytes }
}

#[test]
fn any_codec_becomes_any_other_and_nothing_else_changes() {
    let plain = plain();
    for encoding in ENCODINGS {
        let sent = encode(&plain, encoding);
        for codec in Codec::ALL {
            assert_eq!(to(codec, 1).applies_to(&sent), codec as u8 != encoding.1);
            let changed = to(codec, 1).apply(sent.clone()).unwrap();
            let stored = validate(changed.clone(), &RULES, NOW_MS).unwrap();
            assert_eq!(stored.header.codec(), Ok(codec));
            assert!(records(&stored) == records(&parse(plain.clone())));
            assert!(to(Codec::None, 0).apply(changed).unwrap() == plain);
        }
    }
}

#[test]
fn a_higher_level_gives_a_smaller_batch() {
    let plain = plain();
    let size = |codec, level| to(codec, level).apply(plain.clone()).unwrap().len();
    assert!(size(Codec::Gzip, 9) < size(Codec::Gzip, 1));
    assert_eq!(size(Codec::Gzip, -1), size(Codec::Gzip, 6));
    let sizes = [22, 3, -131_072].map(|level| size(Codec::Zstd, level));
    assert!(sizes.is_sorted_by(|smaller, larger| smaller < larger), "{sizes:?}");
}

#[test]
fn damage_is_found_before_a_new_crc_could_hide_it() {
    let mut sent = plain().to_vec();
    sent[500] ^= 1;
    let outcome = to(Codec::Zstd, 3).apply(sent.into());
    assert_eq!(outcome, Err(BatchError::Corrupt("its CRC does not match")));
}

#[test]
fn the_size_limit_holds_before_and_after() {
    let (plain, packed) = (plain(), encode(&plain(), ENCODINGS[5]));
    let within = |codec, max_bytes, sent: &Bytes| {
        Recompression { max_bytes, ..to(codec, 3) }.apply(sent.clone()).map(drop)
    };
    let limit = plain.len() - 1;
    assert_eq!(within(Codec::Zstd, limit, &plain), Err(BatchError::TooLarge { limit }));
    assert_eq!(
        within(Codec::None, limit, &packed),
        Err(BatchError::RecompressedTooLarge { limit })
    );
    assert_eq!(within(Codec::None, limit + 1, &packed), Ok(()));
    let outcome = Allowance::new(1000, 0).spend(|| within(Codec::Lz4, limit, &packed));
    assert_eq!(outcome, Err(BatchError::PlainTooLarge { limit: 1000 }));
}
