//! One test for each rule that a produced batch must meet.

use bytes::Bytes;

use super::compress::{ENCODINGS, encode};
use super::{NOW_MS, RULES, dated, parse, records, sealed};
use crate::batch::RecordFault::{self, NoKey, TooNew, TooOld};
use crate::batch::{
    Allowance, BadRecord, BadRecords, Batch, BatchError, Builder, Header, PLAIN_DEFAULT_MAX_BYTES,
    Rules, Sequence, Timestamps, validate,
};

fn check(batch: &Batch) -> Result<Batch, BatchError> {
    validate(sealed(batch), &RULES, NOW_MS)
}

fn with_header(change: impl FnOnce(&mut Header)) -> Result<Batch, BatchError> {
    let mut batch = dated(&[NOW_MS, NOW_MS]);
    change(&mut batch.header);
    check(&batch)
}

/// A batch of one record, given as the bytes after its length.
fn with_record(fields: &[u8]) -> Result<Batch, BatchError> {
    let body = [&[2 * fields.len() as u8], fields].concat().into();
    check(&Batch { body, ..dated(&[NOW_MS]) })
}

#[track_caller]
fn assert_invalid(outcome: Result<Batch, BatchError>, why: &str) {
    assert!(matches!(outcome, Err(BatchError::Invalid(said)) if said.contains(why)), "{outcome:?}");
}

#[track_caller]
fn bad_records(outcome: Result<Batch, BatchError>) -> BadRecords {
    match outcome {
        Err(BatchError::Records(bad)) => *bad,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn named(outcome: Result<Batch, BatchError>) -> Vec<(i32, RecordFault)> {
    bad_records(outcome).named.iter().map(|record| (record.index, record.fault)).collect()
}

#[test]
fn a_good_batch_passes_unchanged_and_uncopied() {
    let mut batch = dated(&[NOW_MS, NOW_MS - 5]);
    batch.header.base_offset.set(40);
    batch.header.leader_epoch.set(3);
    let sent = sealed(&batch);
    let passed = validate(sent.clone(), &RULES, NOW_MS).unwrap();
    assert_eq!(passed.header_bytes(), &sent[..Header::BYTES]);
    assert_eq!(passed.body().as_ptr(), sent[Header::BYTES..].as_ptr());
    assert_eq!(records(&passed).iter().map(|record| record.0).collect::<Vec<_>>(), [40, 41]);
}

#[test]
fn the_builder_writes_kafkas_layout() {
    let mut builder = Builder::default();
    builder.push(1000, None, Some(b"a"));
    builder.push(900, Some(b"k"), None);
    let batch =
        parse(builder.finish(Some(Sequence { producer_id: 7, producer_epoch: 2, first: 9 })));
    assert_eq!(&batch.body[..], b"\x0e\0\0\0\x01\x02a\0\x10\0\xc7\x01\x02\x02k\x01\0");
    let header = batch.header;
    assert_eq!((header.base_timestamp.get(), header.max_timestamp.get()), (1000, 1000));
    assert_eq!((header.producer_id.get(), header.producer_epoch.get()), (7, 2));
    assert_eq!((header.base_sequence.get(), header.record_count.get()), (9, 2));
    assert!(batch.is_intact());
}

#[test]
fn anything_but_exactly_one_batch_is_refused() {
    let one = sealed(&dated(&[NOW_MS]));
    let outcome = |bytes: Vec<u8>| validate(bytes.into(), &RULES, NOW_MS);
    assert_invalid(outcome(Vec::new()), "no records");
    assert_invalid(outcome(one.repeat(2)), "only one batch");
    assert_invalid(outcome([&one[..], &[0]].concat()), "only one batch");
    for length in 1..one.len() {
        assert_eq!(outcome(one[..length].to_vec()), Err(BatchError::Corrupt("it is cut short")));
    }
}

#[test]
fn an_older_format_is_named_even_when_it_is_shorter_than_a_header() {
    assert_invalid(with_header(|header| header.magic = 1), "v2");
    assert_invalid(validate(Bytes::from_static(&[0; 26]), &RULES, NOW_MS), "v2");
}

#[test]
fn any_flipped_byte_under_the_crc_is_corrupt() {
    let sent = sealed(&dated(&[NOW_MS]));
    for position in Header::CRC_START..sent.len() {
        let mut bytes = sent.to_vec();
        bytes[position] ^= 1;
        let outcome = validate(bytes.into(), &RULES, NOW_MS);
        assert_eq!(outcome, Err(BatchError::Corrupt("its CRC does not match")));
    }
}

#[test]
fn the_size_limit_counts_the_header_and_is_inclusive() {
    let sent = sealed(&dated(&[NOW_MS]));
    let within = |max_bytes| validate(sent.clone(), &Rules { max_bytes, ..RULES }, NOW_MS);
    assert!(within(sent.len()).is_ok());
    assert_eq!(within(sent.len() - 1), Err(BatchError::TooLarge { limit: sent.len() - 1 }));
}

#[test]
fn the_count_must_agree_with_the_offsets_and_the_records() {
    let counted = |count: i32, last_delta: i32| {
        with_header(|header| {
            header.record_count.set(count);
            header.last_offset_delta.set(last_delta);
        })
    };
    assert_invalid(counted(0, -1), "counts no records");
    assert_invalid(counted(i32::MIN, i32::MAX), "counts no records");
    assert_invalid(counted(2, 2), "disagree");
    assert_invalid(counted(1, 0), "bytes follow");
    assert_invalid(counted(i32::MAX, i32::MAX - 1), "fewer records");
}

#[test]
fn offsets_must_count_up_from_zero() {
    assert_eq!(named(with_record(b"\0\0\x02\x01\x01\0")), [(0, RecordFault::Offset)]);
    let twice = dated(&[NOW_MS]).body.repeat(2).into();
    let outcome = check(&Batch { body: twice, ..dated(&[NOW_MS, NOW_MS]) });
    assert_eq!(named(outcome), [(1, RecordFault::Offset)]);
}

#[test]
fn headers_may_repeat_and_have_null_values() {
    let batch = with_record(b"\0\0\0\x01\x02v\x04\x02h\x021\x02h\x01").unwrap();
    assert_eq!(records(&batch), [(0, NOW_MS, None, Some(b"v".to_vec()))]);
}

#[test]
fn a_record_with_bad_framing_is_refused() {
    let cases: [(&str, &[u8]); 11] = [
        ("no fields", b""),
        ("no count of headers", b"\0\0\0\x01\x01"),
        ("a key past the end", b"\0\0\0\x7e\x01\0"),
        ("a length below -1", b"\0\0\0\x03\x01\0"),
        ("a negative count of headers", b"\0\0\0\x01\x01\x01"),
        ("a missing header", b"\0\0\0\x01\x01\x02"),
        ("a null header key", b"\0\0\0\x01\x01\x02\x01\x01"),
        ("a spare byte", b"\0\0\0\x01\x01\0\0"),
        ("a 33-bit varint", b"\0\0\x80\x80\x80\x80\x10\x01\x01\0"),
        ("a 65-bit varlong", b"\0\x80\x80\x80\x80\x80\x80\x80\x80\x80\x02\0\x01\x01\0"),
        ("a timestamp that overflows", b"\0\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\0\x01\x01\0"),
    ];
    for (case, fields) in cases {
        assert_eq!(
            with_record(fields),
            Err(BatchError::Invalid("a record is malformed")),
            "{case}"
        );
    }
}

#[test]
fn a_client_may_not_set_a_brokers_attributes_or_an_unknown_codec() {
    let marked = |attributes| with_header(|header| header.attributes.set(attributes));
    assert_invalid(marked(Header::CONTROL), "control");
    assert_invalid(marked(Header::DELETE_HORIZON), "horizon");
    assert_invalid(marked(5), "codec");
}

#[test]
fn a_producer_needs_an_epoch_and_a_sequence() {
    let from = |id, epoch, sequence, attributes| {
        with_header(|header| {
            header.producer_id.set(id);
            header.producer_epoch.set(epoch);
            header.base_sequence.set(sequence);
            header.attributes.set(attributes);
        })
    };
    assert!(from(0, 0, i32::MAX, Header::TRANSACTIONAL).is_ok());
    assert!(from(-1, 0, 0, 0).is_ok());
    assert_invalid(from(-2, 0, 0, 0), "producer id");
    assert_invalid(from(1, -1, 0, 0), "epoch");
    assert_invalid(from(1, 0, -1, 0), "sequence");
    assert_invalid(from(-1, -1, -1, Header::TRANSACTIONAL), "no producer");
}

#[test]
fn a_wrong_max_timestamp_or_type_is_corrected_with_the_crc() {
    let right = dated(&[NOW_MS, NOW_MS + 9, NOW_MS - 3]);
    for (claimed_ms, attributes) in [(-1, 0), (NOW_MS, 0), (i64::MAX, Header::LOG_APPEND_TIME)] {
        let mut wrong = right.clone();
        wrong.header.max_timestamp.set(claimed_ms);
        wrong.header.attributes.set(attributes);
        assert_eq!(check(&wrong), Ok(right.clone()));
    }
}

#[test]
fn timestamps_must_be_within_the_limits_or_absent() {
    let timestamps = Timestamps::CreateTime { before_max_ms: 10, after_max_ms: 20 };
    let at =
        |times: &[i64]| validate(sealed(&dated(times)), &Rules { timestamps, ..RULES }, NOW_MS);
    assert!(at(&[NOW_MS - 10, NOW_MS + 20, -1]).is_ok());
    assert_eq!(at(&[-1]).unwrap().header.max_timestamp.get(), -1);
    assert_eq!(named(at(&[NOW_MS, NOW_MS - 11])), [(1, TooOld(NOW_MS - 11))]);
    assert_eq!(named(at(&[NOW_MS, NOW_MS + 21])), [(1, TooNew(NOW_MS + 21))]);
}

#[test]
fn log_append_time_dates_every_record_by_the_broker() {
    let rules = Rules { timestamps: Timestamps::LogAppendTime, ..RULES };
    let batch = validate(sealed(&dated(&[5, 2 * NOW_MS])), &rules, NOW_MS).unwrap();
    assert!(batch.is_intact());
    assert_eq!(records(&batch).iter().map(|record| record.1).collect::<Vec<_>>(), [NOW_MS; 2]);
}

#[test]
fn a_compacted_topic_needs_keys_whatever_the_codec() {
    let rules = Rules { keys_required: true, ..RULES };
    for encoding in ENCODINGS {
        let keyed = |key| {
            let mut builder = Builder::default();
            builder.push(NOW_MS, key, None);
            validate(encode(&builder.finish(None), encoding), &rules, NOW_MS)
        };
        assert_eq!(keyed(Some(b"")).unwrap().is_zstd(), encoding.0 == "zstd");
        assert_eq!(named(keyed(None)), [(0, NoKey)]);
    }
}

/// Offers a compacted topic a record for each pair: whether it has a key, and how far ahead it is.
fn to_compacted(rows: impl IntoIterator<Item = (bool, i64)>) -> Result<Batch, BatchError> {
    let timestamps = Timestamps::CreateTime { before_max_ms: 10, after_max_ms: 10 };
    let mut builder = Builder::default();
    for (has_key, ahead_ms) in rows {
        builder.push(NOW_MS + ahead_ms, has_key.then_some(&b"key"[..]), None);
    }
    validate(builder.finish(None), &Rules { timestamps, keys_required: true, ..RULES }, NOW_MS)
}

#[test]
fn each_bad_record_is_named_once_and_a_missing_key_comes_before_a_timestamp() {
    let outcome = to_compacted([(true, 0), (false, 11), (true, 11), (true, 0), (true, -11)]);
    assert_eq!(bad_records(outcome.clone()).cause.index, 2);
    assert_eq!(named(outcome), [(1, NoKey), (2, TooNew(NOW_MS + 11)), (4, TooOld(NOW_MS - 11))]);
    assert_eq!(bad_records(to_compacted([(false, 11)])).cause.fault, NoKey);
}

#[test]
fn records_past_those_that_are_named_still_count_and_still_decide_the_code() {
    let bad = bad_records(to_compacted([(false, 0); 1500].into_iter().chain([(true, 11)])));
    assert!(bad.named.iter().map(|record| record.index).eq(0..BadRecords::NAMED_MAX as i32));
    assert_eq!(bad.cause, BadRecord { index: 1500, fault: TooNew(NOW_MS + 11) });
    assert!(bad.to_string().contains("1501 invalid records"));
}

#[test]
fn only_a_batch_that_is_being_produced_is_held_to_the_limit_on_plain_bytes() {
    let mut builder = Builder::default();
    builder.push(NOW_MS, Some(b"old"), Some(&vec![0; PLAIN_DEFAULT_MAX_BYTES]));
    builder.push(NOW_MS, Some(b"new"), None);
    let sent = encode(&builder.finish(None), ENCODINGS[5]);
    let within = |limit| Allowance::new(limit, 0).spend(|| validate(sent.clone(), &RULES, NOW_MS));

    let refusal = within(PLAIN_DEFAULT_MAX_BYTES).unwrap_err();
    assert_eq!(refusal, BatchError::PlainTooLarge { limit: PLAIN_DEFAULT_MAX_BYTES });
    assert!(refusal.to_string().contains("max.decompressed.batch.bytes"));
    let stored = within(PLAIN_DEFAULT_MAX_BYTES + 100).unwrap();
    let mut count = 0;
    assert_eq!((stored.for_each_record(|_| count += 1), count), (Ok(()), 2));
    assert_eq!(stored.filtered(|record| record.value.is_none()).unwrap().records(), 1);
}

#[test]
fn a_visitor_may_read_another_compressed_batch() {
    let batch = parse(encode(&sealed(&dated(&[1, 2])), ENCODINGS[5]));
    let other = parse(encode(&sealed(&dated(&[7, 8, 9])), ENCODINGS[5]));
    let mut seen = Vec::new();
    let outcome =
        batch.for_each_record(|record| seen.push((record.timestamp_ms, records(&other).len())));
    assert_eq!((outcome, seen), (Ok(()), vec![(1, 3), (2, 3)]));
}
