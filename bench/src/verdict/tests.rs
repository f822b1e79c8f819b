//! Verdicts on made-up runs of three brokers, in which each leads a third of the writes.

use std::time::Duration;

use stave_protocol::stages::{Leg, Recorder, Timeline, Times, Write};
use stave_protocol::usage::{ShardLoad, ShardUsage, Usage};

use super::*;

const BROKERS: [BrokerId; 3] = [BrokerId(1), BrokerId(2), BrokerId(3)];

fn us(microseconds: u64) -> Duration {
    Duration::from_micros(microseconds)
}

/// `change` gets each healthy leg, with its leader's id and the number of its write out of 200.
fn run(change: impl Fn(i32, usize, &mut Leg)) -> Evidence {
    let (mut evidence, mut latencies) = (Evidence::default(), Times::default());
    for leader in BROKERS {
        let mut recorder = Recorder::new(leader);
        for number in 0..200 {
            let mut legs = Vec::from(BROKERS.map(|replica| {
                let way = (replica != leader).then_some(us(100));
                let mut leg = Leg { replica, way, wait: us(20), write: us(300), cpu_wait: us(10) };
                change(leader.0, number, &mut leg);
                leg
            }));
            legs.sort_by_key(Leg::total);
            let (total, last_replica, zero) = (legs[2].total(), legs[2].replica, us(0));
            let timeline = Timeline { legs, last_replica, watermark: zero, since_release: zero };
            recorder.record(&Write {
                decode: zero,
                hop: zero,
                append: zero,
                timeline,
                response: zero,
                total,
            });
            latencies.record(total + us(100));
        }
        evidence.writes.insert(leader, recorder.snapshot());
        let shards = vec![ShardLoad { busy: 0.2, cpu_wait: 0.02 }];
        evidence.loads.insert(leader, Load { shards, wake_delay_us: 10.0, ..Load::default() });
    }
    let latencies = latencies.distribution();
    evidence.client = ClientEvidence {
        typical_us: latencies.trimmed_mean_us(TYPICAL),
        p50_us: latencies.quantile_us(0.5),
        p99_us: latencies.quantile_us(0.99),
        acked: 600,
        lateness_us: 30.0,
        running: 0.1,
        round_trips_us: BROKERS.map(|id| (id, 100.0)).into(),
        ..ClientEvidence::default()
    };
    evidence
}

fn slow_disk(broker: i32, flush_us: u64) -> impl Fn(i32, usize, &mut Leg) {
    move |_, _, leg| leg.write = if leg.replica.0 == broker { us(flush_us) } else { leg.write }
}

fn slow_links(is_slow: impl Fn(i32, i32) -> bool, way_us: u64) -> impl Fn(i32, usize, &mut Leg) {
    move |leader, _, leg| {
        leg.way = leg.way.map(|way| if is_slow(leader, leg.replica.0) { us(way_us) } else { way });
    }
}

fn starve(evidence: &mut Evidence, broker: i32) {
    let load = evidence.loads.get_mut(&BrokerId(broker)).unwrap();
    (load.shards[0].cpu_wait, load.wake_delay_us) = (0.6, 2000.0);
}

#[track_caller]
fn assert_blames(evidence: &Evidence, cause: Cause, broker: Option<i32>, phrase: &str) {
    let verdict = Verdict::of(evidence);
    assert_eq!((verdict.cause, verdict.broker), (cause, broker.map(BrokerId)), "{verdict:#?}");
    assert_eq!(verdict.mixed, verdict.text.contains("evidence is mixed"), "{verdict:#?}");
    assert!(
        verdict.text.contains(phrase) && verdict.mixed == phrase.contains("mixed"),
        "{verdict:#?}"
    );
    assert_eq!(verdict.text.matches(". ").count(), 1, "two sentences: {verdict:#?}");
}

#[test]
fn a_healthy_run_blames_nobody_and_says_what_a_write_costs() {
    let evidence = Evidence { floor_us: Some(400.0), ..run(|_, _, _| ()) };
    assert_blames(&evidence, Cause::None, None, "its time in the brokers is 74% disk");
}

#[test]
fn a_slow_disk_is_named_whether_it_is_a_little_slow_or_very() {
    for flush_us in [900, 50_000] {
        assert_blames(
            &run(slow_disk(2, flush_us)),
            Cause::Disk,
            Some(2),
            "Broker 2's disk is slow",
        );
    }
    assert_blames(&run(slow_disk(2, 450)), Cause::None, None, "Nothing stands out");
}

#[test]
fn slow_links_are_held_against_the_broker_that_they_share() {
    let blames = |is_slow: fn(i32, i32) -> bool, broker, phrase| {
        assert_blames(&run(slow_links(is_slow, 2000)), Cause::Network, broker, phrase);
    };
    blames(|_, to| to == 3, Some(3), "between broker 3 and the others");
    blames(|from, _| from == 1, Some(1), "between broker 1 and the others");
    blames(|from, to| from == 2 || to == 2, Some(2), "between broker 2 and the others");
    blames(|from, to| (from, to) == (1, 3), Some(3), "from broker 1 to broker 3");
    blames(|from, to| from + to == 4, None, "between brokers 1 and 3");
}

#[test]
fn a_starved_broker_is_not_taken_for_a_slow_link_or_a_slow_disk() {
    let mut evidence = run(|leader, number, leg| {
        slow_links(|from, to| from == 3 || to == 3, 4000)(leader, number, leg);
        if leg.replica.0 == 3 && number % 3 == 0 {
            (leg.wait, leg.write) = (us(9000), us(9000));
        }
    });
    starve(&mut evidence, 3);
    assert_blames(&evidence, Cause::Cpu, Some(3), "waited for one 60% of the time");
}

#[test]
fn a_broker_that_keeps_being_stopped_or_loses_its_machine_or_is_saturated_is_short_of_cpu() {
    let with = |change: &dyn Fn(&mut Load)| {
        let mut evidence = run(slow_links(|from, to| from == 1 || to == 1, 8000));
        change(evidence.loads.get_mut(&BrokerId(1)).unwrap());
        evidence
    };
    let mut timer = Times::default();
    (0..20).for_each(|tick| timer.record(us(tick % 2 * 10_000)));
    let pausing = with(&|load| load.timer_delays = timer.distribution());
    assert_blames(&pausing, Cause::Cpu, Some(1), "kept pausing");
    assert_blames(&with(&|load| load.steal = Some(0.5)), Cause::Cpu, Some(1), "hypervisor's share");
    assert_blames(
        &with(&|load| load.shards[0].busy = 0.97),
        Cause::Cpu,
        Some(1),
        "at work for 97%",
    );
}

#[test]
fn two_faults_of_like_size_are_mixed_evidence_and_a_small_one_beside_a_large_one_is_not() {
    let both = |way_us| {
        run(move |leader, number, leg| {
            slow_disk(1, 10_000)(leader, number, leg);
            slow_links(|from, to| (from, to) == (2, 3), way_us)(leader, number, leg);
        })
    };
    assert_blames(&both(8000), Cause::Disk, Some(1), "mixed, since the network from broker 2");
    assert_blames(&both(1000), Cause::Disk, Some(1), "disk is slow");

    let mut evidence = run(slow_disk(1, 10_000));
    starve(&mut evidence, 1);
    assert_blames(&evidence, Cause::Cpu, Some(1), "mixed, since broker 1's disk is slow");
}

#[test]
fn stalls_are_held_against_a_broker_only_if_they_recur() {
    let mut evidence = run(|leader, number, leg| {
        if number < 8 {
            slow_disk(2, 80_000)(leader, number, leg);
        }
    });
    assert_blames(&evidence, Cause::None, None, "Nothing stands out");
    evidence.client.tail_recurs = true;
    assert_blames(&evidence, Cause::Disk, Some(2), "one write in a hundred waits 80 ms");
}

#[test]
fn a_late_client_is_to_blame_unless_the_brokers_wait_as_long_for_a_cpu() {
    let mut evidence = run(|_, _, _| ());
    let late =
        ClientEvidence { typical_us: 6000.0, lateness_us: 2500.0, ..evidence.client.clone() };
    evidence.client = ClientEvidence { cpu_wait: 0.6, wake_delay_us: 2000.0, ..late };
    assert_blames(&evidence, Cause::Client, None, "records left 2.5 ms late");
    (1..=3).for_each(|broker| starve(&mut evidence, broker));
    assert_blames(&evidence, Cause::Cpu, None, "CPUs are the limit");
}

#[test]
fn a_client_that_is_late_though_it_never_waits_long_for_a_cpu_is_still_to_blame() {
    let mut evidence = run(|_, _, _| ());
    let late = ClientEvidence { typical_us: 6000.0, lateness_us: 2500.0, ..evidence.client };
    evidence.client = ClientEvidence { cpu_wait: 0.06, wake_delay_us: 10.0, ..late };
    assert_blames(&evidence, Cause::Client, None, "records left 2.5 ms late");
}

#[test]
fn hardware_that_is_slow_everywhere_is_the_cause_with_no_broker_to_blame() {
    assert_blames(&run(|_, _, leg| leg.write = us(8000)), Cause::Disk, None, "every broker alike");
    assert_blames(&run(slow_links(|_, _| true, 8000)), Cause::Network, None, "every link alike");
    let both = run(|_, _, leg| (leg.write, leg.way) = (us(4000), leg.way.map(|_| us(4000))));
    assert_blames(&both, Cause::None, None, "evidence is mixed");
}

#[test]
fn brokers_of_another_kind_leave_only_the_client_and_its_links_to_judge() {
    let mut evidence = Evidence { client: run(|_, _, _| ()).client, ..Evidence::default() };
    assert_blames(&evidence, Cause::None, None, "did not say where that went");
    evidence.client.round_trips_us.insert(BrokerId(2), 9000.0);
    assert_blames(&evidence, Cause::None, None, "did not say");
    evidence.client.p99_us = 9500.0;
    assert_blames(&evidence, Cause::Network, Some(2), "between the client and broker 2");
}

#[test]
fn a_broker_that_left_the_isr_is_named_with_why_beside_any_other_cause() {
    let departures = vec![Departure { broker: BrokerId(3), reason: Reason::DiskStalled }];
    let alone = Evidence { departures: departures.clone(), ..run(|_, _, _| ()) };
    assert_blames(&alone, Cause::Disk, Some(3), "Broker 3 left the ISR, because its disk");
    let beside = Evidence { departures, ..run(slow_disk(1, 9000)) };
    assert_blames(&beside, Cause::Disk, Some(1), "; broker 3 left the ISR, because");
}

#[test]
fn the_reason_for_leaving_the_isr_is_the_most_particular_that_the_broker_shows() {
    let first = Usage { shards: vec![ShardUsage::default()], ..Usage::default() };
    let reason = |change: &dyn Fn(&mut Usage), was_fenced| {
        let mut last = Usage { uptime: us(5_000_000), ..first.clone() };
        change(&mut last);
        Reason::from(Some((&first, &last)), was_fenced)
    };
    let mut timer = Times::default();
    timer.record(us(2_000_000));
    assert_eq!(
        reason(&|last| last.shards[0].timer_delays = timer.distribution(), true),
        Reason::Paused
    );
    assert_eq!(reason(&|last| last.shards[0].disk_stalls = 1, true), Reason::DiskStalled);
    assert_eq!(
        reason(&|last| last.incarnation = "1".repeat(32).parse().unwrap(), true),
        Reason::Restarted
    );
    assert_eq!([true, false].map(|is| reason(&|_| (), is)), [Reason::Fenced, Reason::FellBehind]);
    assert_eq!(Reason::from(None, false), Reason::Unknown);
}

#[test]
fn a_starved_follower_that_no_write_waits_for_is_no_cause() {
    let mut recorder = Recorder::new(BrokerId(1));
    let (leader, zero) = (BrokerId(1), us(0));
    let legs =
        vec![Leg { replica: leader, way: None, wait: zero, write: us(8000), cpu_wait: zero }];
    let timeline = Timeline { legs, last_replica: leader, watermark: zero, since_release: zero };
    recorder.record(&Write {
        decode: zero,
        hop: zero,
        append: zero,
        timeline,
        response: zero,
        total: us(8000),
    });
    let mut evidence =
        Evidence { writes: [(leader, recorder.snapshot())].into(), ..run(|_, _, _| ()) };
    starve(&mut evidence, 3);
    assert_blames(&evidence, Cause::Disk, Some(1), "The disk is the limit");
}

#[test]
fn time_outside_the_brokers_is_not_put_down_to_their_hardware() {
    let with = |typical_us, trip_us| {
        let mut evidence = run(|_, _, _| ());
        evidence.client.typical_us = typical_us;
        evidence.client.round_trips_us = BROKERS.map(|id| (id, trip_us)).into();
        evidence
    };
    assert_blames(&with(21_000.0, 20_000.0), Cause::Network, None, "The client's network");
    assert_blames(
        &with(21_000.0, 100.0),
        Cause::None,
        None,
        "mixed, since most of the time passes outside",
    );
    let transactions = Evidence { is_transactional: true, ..with(21_000.0, 100.0) };
    assert_blames(&transactions, Cause::None, None, "mixed, since most of a transaction's time");
}

#[test]
fn stalls_on_every_disk_and_records_that_failed_are_not_passed_over() {
    let mut evidence =
        run(|_, number, leg| leg.write = if number < 8 { us(80_000) } else { leg.write });
    (evidence.client.tail_recurs, evidence.client.failed) = (true, 7);
    assert_blames(
        &evidence,
        Cause::Disk,
        None,
        "the slowest writes' time in the brokers is 100% disk",
    );
    assert_blames(&evidence, Cause::Disk, None, "leave out 7 unacknowledged");
    assert_blames(&Evidence::default(), Cause::None, None, "no measured record was acknowledged");
}
