//! What happens to a producer is what its run reports.

use super::*;
use crate::report::Run;

/// Ten seconds at a record a millisecond, with one side paused for the fifth of them.
fn with_a_pause(of_the_generator: bool) -> (Run, Outcome) {
    let workload = Workload { duration: Duration::from_secs(10), ..Workload::example("1000", 3) };
    let ((mut producer, _), mut unanswered) = (producer(&workload), Vec::new());
    for ms in 0..10_000 {
        if !(4000..5000).contains(&ms) {
            for request in unanswered.drain(..) {
                producer.router.handle_answer(FIRST, &answer(&request, None), ms * MS);
            }
            acknowledge_all(&mut producer, ms * MS);
        } else if !of_the_generator {
            unanswered.extend(requests(&mut producer, FIRST, ms * MS));
        }
    }
    assert!(producer.is_finished(10_000 * MS));
    let outcome = producer.finish(10_000 * MS);
    (Run::new(&workload, 3, std::slice::from_ref(&outcome), &[], Findings::default()), outcome)
}

#[test]
fn a_one_second_pause_shows_at_its_real_length_and_weight() {
    for of_the_generator in [false, true] {
        let (run, _) = with_a_pause(of_the_generator);
        assert_eq!((run.sent, run.acked), (10_000, 10_000));
        // A tenth of the records waited, evenly from a millisecond to the whole second.
        let latency = run.ack_latency_us;
        let in_ms = [latency.p90, latency.p99, latency.p999, latency.max].map(|us| us / 1000);
        assert_eq!(in_ms, [0, 900, 990, 1000]);
        assert_eq!(run.ack_gap_max_us / 10_000, 100);
        for &(percentile, latency_us) in &run.ack_curve_us {
            let expected_ms = (100.0 * (percentile - 90.0)).max(0.0);
            assert!((latency_us as f64 / 1000.0 - expected_ms).abs() < 2.0, "at {percentile}");
        }
        let acked: Vec<_> = run.intervals.iter().map(|interval| interval.acked).collect();
        assert_eq!(acked, [&[100; 40][..], &[0; 10], &[1100], &[100; 49]].concat());
        assert_eq!((run.intervals[50].at_s, run.intervals[50].max_us / 1000), (5.0, 1000));
    }
}

#[test]
fn only_the_generators_own_pause_is_its_lateness() {
    let lateness_ms = |of_the_generator| {
        let lateness = with_a_pause(of_the_generator).1.lateness.percentiles();
        (lateness.p99 / 1000, lateness.max / 1000)
    };
    assert_eq!((lateness_ms(false), lateness_ms(true)), ((0, 0), (900, 1000)));
}

#[test]
fn dropped_and_repeated_records_are_counted() {
    let workload = Workload { idempotence: Some(false), ..Workload::example("1000", 1) };
    let ((mut producer, payloads), mut log) = (producer(&workload), Vec::new());
    for ms in (9..1000).step_by(10) {
        let mut must_reset = ms == 499;
        while let Some(Action::Send(_, request)) = producer.poll_action(ms * MS) {
            // Two batches of ten are acknowledged and not kept, and one loses its answer.
            if ![199, 299].contains(&ms) {
                log.extend(records(&request[0].1));
            }
            if std::mem::take(&mut must_reset) {
                producer.router.handle_disconnect(FIRST, "reset");
                producer.router.handle_leaders(&[Some(FIRST)], ms * MS);
            } else {
                producer.router.handle_answer(FIRST, &answer(&request, None), ms * MS);
            }
        }
    }
    let mut verifier = Verifier::new(&payloads, vec![producer.finish(LATER).ledgers]);
    log.iter().for_each(|(key, value)| verifier.observe(0, key.as_deref(), value));
    let expected = Findings { read_back: 990, lost: 20, duplicated: 10, ..Findings::default() };
    assert_eq!(verifier.finish(), expected);
}

#[test]
fn repeats_fail_a_run_only_if_it_was_idempotent() {
    let (mut run, _) = with_a_pause(false);
    (run.findings.duplicated, run.findings.reordered) = (1, 1);
    assert!(run.check().is_err());
    run.idempotence = false;
    assert!(run.check().is_ok());
}

#[test]
fn a_producer_that_is_stopped_counts_only_what_was_due_by_then() {
    let workload = Workload { warm_up: Duration::from_secs(1), ..Workload::example("1000", 1) };
    let sent_by = |ms| producer(&workload).0.finish(ms * MS).sent;
    assert_eq!([500, 1249, 5000].map(sent_by), [0, 250, 1000]);
}
