//! What it costs to validate a produced batch. Throughput counts uncompressed bytes.

#[path = "../src/batch/tests/compress.rs"]
mod compress;

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput};
use stave_protocol::batch::{Builder, Rules, Timestamps, validate};

const NOW_MS: i64 = 1_700_000_000_000;
const RULES: Rules = Rules {
    max_bytes: 1 << 20,
    timestamps: Timestamps::CreateTime { before_max_ms: i64::MAX, after_max_ms: 3_600_000 },
    keys_required: false,
};

/// Records of random words, which compress about as well as logs do.
fn batch(records: usize, record_bytes: usize) -> Bytes {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<[u8; 8]> =
        (0..256).map(|_| std::array::from_fn(|_| random.alphanumeric() as u8)).collect();
    let mut builder = Builder::default();
    for _ in 0..records {
        let text = std::iter::repeat_with(|| words[random.usize(..words.len())]).flatten();
        builder.push(NOW_MS, None, Some(&text.take(record_bytes).collect::<Vec<_>>()));
    }
    builder.finish(None)
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("validate");
    let mut measure = |name: &str, plain_bytes: usize, sent: Bytes| {
        group.throughput(Throughput::Bytes(plain_bytes as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| validate(black_box(sent.clone()), &RULES, NOW_MS).unwrap());
        });
    };
    for (records, record_bytes) in [(1, 100), (1, 1024), (1000, 100), (1000, 1024)] {
        let plain = batch(records, record_bytes);
        measure(&format!("{records}x{record_bytes}B"), plain.len(), plain);
    }
    let plain = batch(100, 1024);
    for encoding in compress::ENCODINGS {
        let name = format!("100x1024B/{}", encoding.0);
        measure(&name, plain.len(), compress::encode(&plain, encoding));
    }
    group.finish();
    criterion.final_summary();
}
