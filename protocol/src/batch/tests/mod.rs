//! Tests of whole batches, and what they share.

pub(super) mod compress;
mod filtering;
mod properties;
mod recompression;
mod validation;

use bytes::Bytes;

use super::{Batch, Builder, Rules, Timestamps};

const NOW_MS: i64 = 1_700_000_000_000;
const RULES: Rules = Rules {
    max_bytes: 1 << 20,
    timestamps: Timestamps::CreateTime { before_max_ms: i64::MAX, after_max_ms: i64::MAX },
    keys_required: false,
};

fn parse(mut bytes: Bytes) -> Batch {
    Batch::split_from(&mut bytes).unwrap().unwrap()
}

/// A batch with one keyed record for each timestamp.
fn dated(timestamps_ms: &[i64]) -> Batch {
    let mut builder = Builder::default();
    for &timestamp_ms in timestamps_ms {
        builder.push(timestamp_ms, Some(b"key"), Some(b"value"));
    }
    parse(builder.finish(None))
}

/// The batch on the wire, with the length and CRC that suit whatever was done to it.
fn sealed(batch: &Batch) -> Bytes {
    compress::seal([batch.header_bytes(), &batch.body].concat())
}

type Owned = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>);

fn records(batch: &Batch) -> Vec<Owned> {
    let mut all = Vec::new();
    let outcome = batch.for_each_record(|record| {
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        all.push((record.offset.0, record.timestamp_ms, key, value));
    });
    assert_eq!(outcome, Ok(()));
    all
}
