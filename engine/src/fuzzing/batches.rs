//! A producer's batch. One that is accepted must be readable, and must stay so when it is
//! recompressed or compacted.

use bytes::Bytes;
use stave_protocol::batch::{
    Batch, Builder, Codec, Compression, Header, Recompression, Sequence, validate,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::fuzzing::Target;
use crate::testing::config;

/// A record batch, in any codec.
pub const BATCHES: Target = Target { name: "batches", run, seeds };

fn run(input: &[u8]) -> bool {
    _ = Batch::split_from(&mut input.to_vec().into());
    let Ok((mut header, body)) = Header::read_from_prefix(input) else { return false };
    header.length = ((input.len() - Header::LENGTH_END) as i32).into();
    header.crc = header.checksum(body).into();
    let (sealed, rules) = (Bytes::from([header.as_bytes(), body].concat()), config(0).batch);
    let compression = Compression { codec: Codec::ALL[input.len() % Codec::ALL.len()], level: 1 };
    let validated = validate(sealed.clone(), &rules, 0);
    if let Ok(other) = (Recompression { compression, max_bytes: rules.max_bytes }).apply(sealed) {
        assert_eq!(validate(other, &rules, 0).err().as_ref(), validated.as_ref().err());
    }
    let Ok(mut batch) = validated else { return false };
    batch.header.base_offset = 0.into();

    let offsets = |batch: &Batch| {
        let mut offsets = Vec::new();
        let read = batch.for_each_record(|record| {
            record.headers().for_each(drop);
            offsets.push(record.offset.0);
        });
        assert!(read.is_ok() && batch.is_intact());
        offsets
    };
    let all = 0..i64::from(header.record_count.get());
    assert!(offsets(&batch).into_iter().eq(all.clone()));
    let filtered = batch.filtered(|record| record.offset.0 % 2 == 0).expect("it was readable");
    assert!(offsets(&filtered).into_iter().eq(all.step_by(2)));
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let mut builder = Builder::default();
    builder.push(5, Some(b"key"), Some(b"value value value"));
    builder.push(7, None, None);
    let plain = builder.finish(Some(Sequence { producer_id: 1, producer_epoch: 0, first: 0 }));
    let codecs = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let mut seeds = codecs.map(|codec| codec.compress_batch(plain.clone()).to_vec()).to_vec();
    // Snappy as librdkafka writes it, without the 20 bytes of Java's framing.
    let (header, framed) = seeds[2].split_at(Header::BYTES);
    seeds.push([header, &framed[20..]].concat());
    seeds
}
