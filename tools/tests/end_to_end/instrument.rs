//! `stave bench` tells the truth about a fault whose size and place are known.
//!
//! A loaded machine only makes things slower, so a lower bound must hold in every run, and an upper
//! bound in one of a few.

use serde::Deserialize;
use serde_json::Value;
use stave_bench::{FaultRecord, Port, Sample};
use stave_protocol::BrokerId;
use stave_protocol::stages::{CriticalPath, Stage, Summary};

use crate::bench::{Bench, assert_clean};
use crate::harness::Cluster;
use crate::harness::command::{run, stave};

const ATTEMPTS: usize = 5;

/// Noise spoils some attempts, and an instrument that is wrong spoils them all.
#[track_caller]
fn in_some_attempt(mut attempt: impl FnMut() -> Result<(), String>) {
    let failures = Vec::from_iter((0..ATTEMPTS).map_while(|_| attempt().err()));
    assert!(failures.len() < ATTEMPTS, "{failures:#?}");
}

/// The runs of a command that succeeds.
fn runs<const N: usize>(arguments: &str) -> [Value; N] {
    let (_, report) = Bench::start(&format!("--warm-up 500ms {arguments}")).finish(0);
    field::<Vec<Value>>(&report, "runs").try_into().unwrap()
}

#[track_caller]
fn field<'a, T: Deserialize<'a>>(parent: &'a Value, name: &str) -> T {
    T::deserialize(&parent[name]).unwrap()
}

fn warns(run: &Value, of: &str) -> bool {
    field::<Vec<&str>>(run, "warnings").iter().any(|warning| warning.contains(of))
}

fn share_as_last(path: &CriticalPath, broker: BrokerId) -> f64 {
    path.last_replicas.iter().filter(|last| last.broker == broker).map(|last| last.share).sum()
}

/// Whether some sample shows the struck broker with records that no other replica has.
fn victim_was_ahead(run: &Value) -> bool {
    let victim = field::<FaultRecord>(run, "fault").broker;
    field::<Vec<Sample>>(run, "replication").iter().any(|sample| {
        let own = sample.replicas.iter().find(|replica| replica.broker == victim);
        let others = sample.replicas.iter().filter(|replica| replica.broker != victim);
        own.zip(others.map(|other| other.end).max()).is_some_and(|(own, end)| own.durable_end > end)
    })
}

#[test]
fn a_given_cluster_shows_its_stages_and_every_replica() {
    // Stages count every client's writes, so no other test may use these brokers.
    let cluster = Cluster::new(&["num.shards=2"]);
    let (_, report) = Bench::on(&cluster, "--rate 100 --duration 2s --partitions 5").finish(0);
    let run = &report["runs"][0];
    let stages: Summary = field(run, "stages");
    for broker in (1..=3).map(BrokerId) {
        for stage in [Stage::JournalWrite, Stage::FollowerWrite] {
            assert!(stages.stages.iter().any(|row| (row.stage, row.broker) == (stage, broker)));
        }
    }
    let samples: Vec<Sample> = field(run, "replication");
    assert!(samples.iter().all(|sample| sample.partition < 3));
    assert!(
        samples.iter().any(|sample| sample.replicas.len() == 3 && sample.high_watermark.is_some())
    );
    assert!(run["fault"].is_null() && !warns(run, "relays"));
}

#[test]
fn a_critical_path_sums_to_within_five_percent_of_the_brokers_total() {
    let cluster = Cluster::new(&["num.shards=2"]);
    in_some_attempt(|| {
        let (_, report) = Bench::on(&cluster, "--rate 200 --duration 2s").finish(0);
        let Summary { typical, slowest, .. } = field(&report["runs"][0], "stages");
        [typical, slowest].iter().try_for_each(|path| {
            let sum_us = path.steps.iter().map(|step| step.us).sum::<f64>();
            let is_close = (sum_us / path.total_us - 1.0).abs() <= 0.05;
            is_close.then_some(()).ok_or_else(|| format!("{sum_us} µs in {path:?}"))
        })
    });
}

#[test]
fn a_slow_followers_delay_is_put_on_the_way_to_it() {
    // So thin a load that a delayed record still has a request to itself, and most are delayed.
    let [run] = runs("--fault slow-follower --rate 30 --duration 4s --partitions 1");
    assert_clean(&run, 120);
    let (stages, fault): (Summary, FaultRecord) = (field(&run, "stages"), field(&run, "fault"));
    let way = stages
        .stages
        .iter()
        .find(|row| (row.stage, row.broker) == (Stage::FollowerWay, fault.broker));
    assert!(way.unwrap().p50_us >= 49_000.0, "{stages:#?}");
    assert!(warns(&run, "relays"));
    let step = stages.typical.steps.iter().find(|step| step.stage == Stage::FollowerWay);
    assert!(step.unwrap().us >= 25_000.0, "{stages:#?}");
    assert!(share_as_last(&stages.typical, fault.broker) > 0.5, "{stages:#?}");
}

#[test]
fn a_paused_followers_second_shows_at_its_length_and_weight() {
    in_some_attempt(pause_a_follower);
}

/// Asserts the lower bounds, and gives whether the upper ones held.
fn pause_a_follower() -> Result<(), String> {
    // The follower is not to be fenced, however long a busy machine makes the pause.
    let fault =
        "--fault pause-follower --fault-length 1s --override broker.session.timeout.ms=9000";
    let [run] = runs(&format!("{fault} --rate 50 --duration 4s --partitions 1"));
    assert_clean(&run, 200);
    // A quarter of the records fall due in the pause and wait for its end, a tenth for over 0.6 s.
    let latency_us = |name| field::<u64>(&run["ack_latency_us"], name);
    assert!(latency_us("max") >= 900_000 && latency_us("p90") >= 500_000, "{run:#}");
    let (stages, fault): (Summary, FaultRecord) = (field(&run, "stages"), field(&run, "fault"));
    let pause_us = 1e6 * (fault.events[1].at_s - fault.events[0].at_s);
    assert!(pause_us >= 1e6, "{fault:#?}");
    assert!(stages.slowest.total_us >= 900_000.0, "{stages:#?}");
    let on_victim = stages.stages.iter().filter(|row| row.broker == fault.broker);
    assert!(on_victim.map(|row| row.max_us).sum::<f64>() >= 900_000.0, "{stages:#?}");
    assert!(share_as_last(&stages.slowest, fault.broker) > 0.0 && !warns(&run, "relays"));

    let [p50, p90, max] = ["p50", "p90", "max"].map(|name| latency_us(name) as f64);
    let pauses = [p50, p90, max, stages.slowest.total_us].map(|us| us / pause_us);
    let is_close = pauses.iter().zip([0.3, 0.95, 1.5, 1.5]).all(|(&found, most)| found <= most);
    is_close.then_some(()).ok_or_else(|| format!("p50, p90, max, slowest path: {pauses:?} pauses"))
}

#[test]
fn a_killed_leader_keeps_its_stages_and_the_smaller_isr_is_reported() {
    let [run] = runs("--fault kill-leader --rate 100 --duration 4s --partitions 1");
    assert_clean(&run, 400);
    let (stages, fault): (Summary, FaultRecord) = (field(&run, "stages"), field(&run, "fault"));
    let appends = stages.stages.iter().filter(|row| row.stage == Stage::Append);
    let leaders = Vec::from_iter(appends.map(|row| row.broker));
    assert!(leaders.contains(&fault.broker) && leaders.len() > 1, "{stages:#?}");
    assert!(field::<usize>(&run, "smallest_isr") < 3 && warns(&run, "ISR shrank"), "{run:#}");
    assert_eq!(field::<Vec<Sample>>(&run, "replication").last().unwrap().isr.len(), 3);
    assert_eq!(
        run["verdict"]["left_isr"],
        serde_json::json!([{"broker": fault.broker, "reason": "restarted"}])
    );
}

#[test]
fn an_isolated_leader_loses_records_with_acks_1_while_idempotent_acks_all_keeps_each_once() {
    let [one, all] = runs("--acks 1,all --fault isolate-then-kill-leader --rate 200 --duration 4s");
    assert!(field::<u64>(&one, "lost") > 0 && victim_was_ahead(&one), "{one:#}");
    assert_clean(&all, 800);
}

#[test]
fn an_isolated_leader_makes_retries_repeat_records_without_idempotence() {
    let [run] = runs("--idempotence off --fault isolate-then-kill-leader --rate 200 --duration 4s");
    assert!(field::<u64>(&run, "duplicated") > 0 && run["lost"] == 0, "{run:#}");
}

#[test]
fn a_fault_that_cannot_happen_is_refused() {
    let port = Port::reserve(None).unwrap();
    let given = format!("kill-leader --bootstrap-server {}", port.address());
    for (arguments, cause) in [
        (given.as_str(), "own brokers"),
        ("pause-follower --replication-factor 1", "a follower"),
        ("slow-follower --duration 1s", "a longer load"),
    ] {
        run(&mut stave(&format!("bench --fault {arguments}"))).assert_refused(cause);
    }
    assert_eq!(run(&mut stave("bench --fault flood")).code, Some(2));
}
