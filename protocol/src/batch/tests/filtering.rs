//! What compaction makes of one batch.

use fastrand::Rng;

use super::compress::{ENCODINGS, encode};
use super::*;
use crate::batch::{Header, codec, validate};
use crate::{LeaderEpoch, Offset};

/// A record with a header, in varints of one byte.
fn record(offset: u8, timestamp_delta: u8) -> Vec<u8> {
    let place = [0, 2 * timestamp_delta, 2 * offset];
    let fields = [&place[..], &[2, b'k', 2, offset], &[2, 2, b'h', 2, !offset]].concat();
    [&[2 * fields.len() as u8][..], &fields].concat()
}

#[test]
fn a_filtered_batch_has_the_bytes_of_the_records_that_stay_in_the_same_codec() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let deltas = Vec::from_iter((0..rng.u8(1..60)).map(|offset| (offset, rng.u8(..60))));
        let plain = |deltas: &[(u8, u8)]| {
            Vec::from_iter(deltas.iter().flat_map(|&(offset, delta)| record(offset, delta)))
        };
        let whole = Batch { body: plain(&deltas).into(), ..dated(&vec![NOW_MS; deltas.len()]) };
        let wire = encode(&sealed(&whole), ENCODINGS[seed as usize % ENCODINGS.len()]);
        let broker_dates = rng.bool();
        let timestamps = if broker_dates { Timestamps::LogAppendTime } else { RULES.timestamps };
        let batch = validate(wire, &Rules { timestamps, ..RULES }, NOW_MS + 100).unwrap();

        let mut kept = deltas.clone();
        kept.retain(|_| rng.bool());
        let stays = |offset: i64| kept.iter().any(|&(kept, _)| i64::from(kept) == offset);
        let filtered = batch.filtered(|record| stays(record.offset.0)).unwrap();
        assert!(parse(sealed(&filtered)) == filtered, "its length and its CRC are right");
        assert_eq!(filtered.end_offset(), batch.end_offset());

        let mut expected = records(&batch);
        expected.retain(|&(offset, ..)| stays(offset));
        assert_eq!(records(&filtered), expected);
        let newest_ms = expected.iter().map(|&(_, timestamp_ms, ..)| timestamp_ms).max();
        assert_eq!(filtered.header.newest_ms(), newest_ms.unwrap_or(-1));
        assert!(kept.is_empty() || filtered.header.attributes == batch.header.attributes);
        let has_the_bytes = |bytes: &[u8]| {
            assert_eq!(bytes, plain(&kept));
            Ok(())
        };
        codec::with_plain(filtered.header.codec().unwrap(), &filtered.body, 1 << 20, has_the_bytes)
            .unwrap();
        for from in 0..batch.end_offset().0 {
            let has_one = expected.iter().any(|&(offset, ..)| offset >= from);
            assert_eq!(filtered.has_record_from(Offset(from)), has_one);
        }
    }
}

#[test]
fn only_a_filler_is_clipped() {
    let filler = |start, end| Batch::filler(Offset(start)..Offset(end), LeaderEpoch(3));
    let mut clipped = filler(0, 100);
    clipped.clip(&(Offset(10)..Offset(200)));
    assert!(clipped == filler(10, 100) && clipped.is_intact() && clipped.size() == Header::BYTES);

    let mut emptied = dated(&[1, 2, 3]).emptied();
    emptied.header.producer_id = 7.into();
    emptied.clip(&(Offset(1)..Offset(2)));
    assert_eq!((emptied.base_offset(), emptied.end_offset()), (Offset(0), Offset(3)));
}
