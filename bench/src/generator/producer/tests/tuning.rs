//! Each setting changes what a producer sends.

use std::collections::BTreeSet;

use stave_protocol::batch::Codec;

use super::*;
use crate::workload::Tuning;

fn tuned(rate: &str, partitions: usize, tuning: Tuning) -> Workload {
    Workload { tuning, ..Workload::example(rate, partitions) }
}

/// Each batch of a whole load with when it left, if the producer wakes only when it asks to.
fn batches(workload: &Workload) -> Vec<(u64, usize, Bytes)> {
    let ((mut producer, _), mut sent, mut now_ns) = (producer(workload), Vec::new(), 0);
    loop {
        while let Some(Action::Send(broker, request)) = producer.poll_action(now_ns) {
            producer.router.handle_answer(broker, &answer(&request, None), now_ns);
            sent.extend(request.into_iter().map(|(partition, batch)| (now_ns, partition, batch)));
        }
        if producer.is_finished(now_ns) {
            assert_eq!(producer.finish(now_ns).lateness.percentiles().max, 0);
            return sent;
        }
        now_ns = producer.wake_ns(now_ns);
    }
}

/// When each batch left, in milliseconds, and how many records it had.
fn departures(workload: &Workload) -> Vec<(u64, usize)> {
    let sent = batches(workload).into_iter();
    sent.map(|(sent_ns, _, batch)| (sent_ns / MS, records(&batch).len())).collect()
}

#[test]
fn a_batch_lingers_from_its_first_record() {
    let lingering = |linger_us| tuned("1000", 1, Tuning { linger_us, ..Tuning::default() });
    assert_eq!(departures(&lingering(0)), Vec::from_iter((0..1000).map(|ms| (ms, 1))));
    assert_eq!(departures(&lingering(299_500)), [(299, 300), (599, 300), (899, 300), (1199, 100)]);
}

#[test]
fn a_full_batch_does_not_linger() {
    let tuning = Tuning { linger_us: 900_000, batch_size: 32_500, ..Tuning::default() };
    assert_eq!(departures(&tuned("1000", 1, tuning)), [(399, 400), (799, 400), (1700, 200)]);
}

#[test]
fn a_batch_comes_close_to_its_size_and_passes_it_only_with_a_single_record() {
    let first_batch = |batch_size| {
        let tuning = Tuning { batch_size, keys: Some(1), ..Tuning::default() };
        requests(&mut producer(&tuned("max", 1, tuning)).0, FIRST, 0).remove(0).remove(0).1
    };
    for batch_size in [2000, 16_384, 1_000_000] {
        assert!((batch_size * 8 / 10..=batch_size).contains(&first_batch(batch_size).len()));
    }
    assert_eq!(records(&first_batch(1)).len(), 1);
}

#[test]
fn a_connection_has_as_many_requests_in_flight_as_it_may() {
    for (in_flight, partitions) in [(1, 1), (1, 4), (3, 4), (20, 1)] {
        let workload = tuned("1000", partitions, Tuning { in_flight, ..Tuning::default() });
        let (mut producer, _) = producer(&workload);
        acknowledge_all(&mut producer, 10 * MS);
        let sent = (11..99).flat_map(|ms| requests(&mut producer, FIRST, ms * MS));
        assert_eq!(sent.count(), in_flight);
    }
}

#[test]
fn each_codec_is_named_in_the_batch_and_shrinks_only_compressible_values() {
    for (attributes, compression) in (0..).zip(Codec::ALL) {
        for compressible_percent in [0, 75] {
            let tuning = Tuning { compression, compressible_percent, ..Tuning::default() };
            let workload = Workload { record_bytes: 1000, ..tuned("1000", 1, tuning) };
            let (mut producer, payloads) = producer(&workload);
            let (_, batch) = requests(&mut producer, FIRST, 19 * MS).remove(0).remove(0);
            assert_eq!(batch[21..23], [0, attributes]);
            let shrinks = compression != Codec::None && compressible_percent > 0;
            let expected = if shrinks { 4000..9000 } else { 18_000..21_000 };
            assert!(expected.contains(&batch.len()), "{compression}: {}", batch.len());
            let stamps =
                records(&batch).into_iter().map(|(_, value)| payloads.read(0, None, &value));
            assert!(stamps.map(|stamp| stamp.unwrap().sequence).eq(0..20));
        }
    }
}

#[test]
fn there_are_as_many_keys_as_asked_for_and_each_stays_in_one_partition() {
    let homes = |keys| -> BTreeSet<_> {
        let sent = batches(&tuned("100", 3, Tuning { keys, ..Tuning::default() })).into_iter();
        sent.map(|(_, partition, batch)| (records(&batch).remove(0).0, partition)).collect()
    };
    assert!(homes(None).iter().all(|(key, _)| key.is_none()));
    let keys: Vec<_> = homes(Some(10)).into_iter().map(|(key, _)| key.unwrap()).collect();
    assert_eq!(keys, Vec::from_iter((0..10u64).map(u64::to_be_bytes)));
}

#[test]
fn only_an_idempotent_batch_has_a_sequence() {
    for (idempotence, expected) in [(None, Some(1)), (Some(false), None)] {
        let (_, _, mut batch) =
            batches(&Workload { idempotence, ..Workload::example("2", 1) }).remove(1);
        let sequence = Batch::split_from(&mut batch).unwrap().unwrap().sequence();
        assert_eq!(sequence.map(|sequence| sequence.first), expected);
    }
}
