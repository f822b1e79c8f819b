//! What holds for any batch and for any bytes. The seed is fixed, so a failure repeats.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{option, prop_oneof};

use super::compress::{ENCODINGS, Encoding, encode, seal};
use super::{NOW_MS, Owned, RULES, dated, records};
use crate::batch::{Builder, validate};

fn some_records() -> impl Strategy<Value = Vec<Owned>> {
    let field = || option::of(prop_oneof![vec(any::<u8>(), 0..20), vec(0..2u8, 0..200)]);
    vec((-1..2 * NOW_MS, field(), field()), 1..12).prop_map(|records| {
        (0..).zip(records).map(|(offset, (time, key, value))| (offset, time, key, value)).collect()
    })
}

fn some_encoding() -> impl Strategy<Value = Encoding> {
    select(&ENCODINGS[..])
}

fn build(records: &[Owned]) -> Builder {
    let mut builder = Builder::default();
    for (_, timestamp_ms, key, value) in records {
        builder.push(*timestamp_ms, key.as_deref(), value.as_deref());
    }
    builder
}

/// Whatever passes must be readable, and must agree with its header.
fn assert_refused_or_sound(bytes: bytes::Bytes) {
    if let Ok(batch) = validate(bytes, &RULES, NOW_MS) {
        let records = records(&batch);
        assert!(batch.is_intact());
        assert_eq!(records.len() as i32, batch.header.last_offset_delta.get() + 1);
        let newest_ms = records.iter().map(|record| record.1).fold(-1, i64::max);
        assert_eq!(newest_ms, batch.header.max_timestamp.get());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_built_batch_round_trips(sent in some_records(), encoding in some_encoding()) {
        let builder = build(&sent);
        let (size, count) = (builder.size(), builder.records());
        let plain = builder.finish(None);
        prop_assert_eq!((plain.len(), sent.len()), (size, count));

        let bytes = encode(&plain, encoding);
        let batch = validate(bytes.clone(), &RULES, NOW_MS).unwrap();
        prop_assert_eq!([batch.header_bytes(), batch.body()].concat(), bytes);
        prop_assert_eq!(records(&batch), sent);
    }

    #[test]
    fn a_mutated_batch_is_refused_or_sound(
        sent in some_records(),
        encoding in some_encoding(),
        changes in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = encode(&build(&sent).finish(None), encoding).to_vec();
        for (position, byte) in changes {
            *position.get_mut(&mut bytes) = byte;
        }
        assert_refused_or_sound(bytes.clone().into());
        assert_refused_or_sound(seal(bytes));
    }

    #[test]
    fn random_bytes_are_refused_or_sound(
        noise in vec(prop_oneof![any::<u8>(), 0..4u8], 0..120),
        encoding in some_encoding(),
    ) {
        let batch = [dated(&[NOW_MS]).header_bytes(), &noise].concat();
        let (name, codec, _) = encoding;
        assert_refused_or_sound(noise.into());
        assert_refused_or_sound(encode(&batch, encoding));
        assert_refused_or_sound(encode(&batch, (name, codec, <[u8]>::to_vec)));
    }
}
