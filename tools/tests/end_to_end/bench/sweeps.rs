//! Sweeps, and the settings of a load, on real brokers.

use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use super::*;

fn topics_in(exit: &Exit) -> Vec<&str> {
    let words = exit.stderr.split([' ', ':']);
    words.filter(|word| word.starts_with("stave-bench-")).collect()
}

#[track_caller]
fn await_deletion(client: &Client, topics: &[&str]) {
    until("its topics are gone", || {
        !client.topic_names().iter().any(|name| topics.contains(&name.as_str()))
    });
}

#[test]
fn a_sweep_gives_each_run_a_topic_and_deletes_it() {
    let cluster = Cluster::shared();
    let lists = "--acks 1,all --partitions 1,2 --repeat 2";
    let (exit, report) = Bench::on(&cluster, &format!("{BRIEF} {lists}")).finish(0);
    let (runs, mut topics) = (report["runs"].as_array().unwrap(), topics_in(&exit));
    runs.iter().for_each(|run| assert_clean(run, 60));
    topics.dedup();
    assert_eq!((runs.len(), topics.len()), (8, 8));
    assert_fields(&report["groups"][2], json!({"acks": "all", "partitions": 1, "runs": [2, 6]}));
    await_deletion(&cluster.client(), &topics);
}

#[test]
fn a_search_fails_when_no_rate_holds_its_p99() {
    let load = "--hold-p99 1us --rate 800 --duration 300ms --warm-up 0s";
    let cluster = Cluster::shared();
    let (exit, report) = Bench::on(&cluster, load).finish(1);
    exit.assert_refused("no rate held a p99 of 1 µs");
    assert_fields(&report["capacity"][0], json!({"rate": null, "failed_rate": 400}));
}

#[test]
fn another_client_reads_the_keys_of_every_codec_under_the_topics_settings() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let load = format!(
            "--compression {codec} --compressible 50 --keys 2 --linger 20ms --partitions 1 \
             --rate 200 --duration 1h --warm-up 1h \
             --topic-config message.timestamp.type=LogAppendTime"
        );
        let mut bench = Bench::on(&cluster, &load);
        let topic = bench.await_acknowledgement(&client);
        let consumer = client.consumer(&[]);
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(&topic, 0, Offset::Beginning).unwrap();
        consumer.assign(&assignment).unwrap();
        let next = || consumer.poll(Duration::ZERO)?.ok().filter(|record| record.key().is_some());
        for key in [0u64, 1, 0] {
            let record = eventually("a record is read", next);
            assert_eq!(record.key(), Some(&key.to_be_bytes()[..]));
            assert_eq!(record.payload().unwrap().len(), 1024);
            assert!(matches!(record.timestamp(), Timestamp::LogAppendTime(_)));
        }
        assert_eq!(bench.job.end_with(Signal::INT).code, Some(130));
    }
}

#[test]
fn a_tuned_load_is_verified_while_a_backlog_is_read() {
    let load = "--rate 200 --duration 2s --warm-up 0s --consumers 1 --backlog 2 --keys 10 \
                --compression zstd --compressible 80 --idempotence off --in-flight 8 --linger 5ms";
    let cluster = Cluster::new(&[]);
    let (_, report) = Bench::on(&cluster, load).finish(0);
    let run = &report["runs"][0];
    assert_clean(run, 400);
    assert_fields(run, json!({"compression": "zstd", "idempotence": false, "backlog_mb": 2}));
    assert!(run["backlog_mb_per_s"].is_f64(), "{run:#}");
    let client = cluster.client();
    until("both its topics are gone", || client.topic_names().is_empty());
}

#[test]
fn a_topic_setting_that_the_cluster_refuses_ends_the_bench_before_its_load() {
    let cluster = Cluster::shared();
    let bootstrap = cluster.bootstrap();
    let exit =
        run(&mut stave(&format!("bench --bootstrap-server {bootstrap} --topic-config no=1")));
    assert_eq!(exit.code, Some(1));
    assert!(exit.stderr.contains("InvalidConfig") && topics_in(&exit).is_empty(), "{exit:#?}");
}

#[test]
fn an_interrupted_run_reports_its_latencies_so_far_as_unverified() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let load = "--rate 100 --duration 1h --warm-up 0s --consumers 1 --acks all,1";
    let mut bench = Bench::on(&cluster, load);
    bench.await_acknowledgement(&client);
    bench.job.signal(Signal::TERM);
    let (exit, report) = bench.finish(143);
    let [run] = &report["runs"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_fields(&report, json!({"incomplete": "interrupted", "groups": []}));
    assert_fields(run, json!({"interrupted": true, "read_back": 0}));
    assert_ascending(&run["ack_latency_us"]);
    assert!(run["duration_s"].as_f64().unwrap() < 3600.0);
    await_deletion(&client, &topics_in(&exit));
}

#[test]
fn an_interrupted_sweep_keeps_its_finished_runs() {
    let cluster = Cluster::shared();
    let mut bench = Bench::on(&cluster, &format!("{BRIEF} --repeat 1000"));
    bench.job.await_word("records/s,");
    bench.job.signal(Signal::INT);
    let (exit, report) = bench.finish(130);
    assert_clean(&report["runs"][0], 60);
    assert_fields(&report["runs"][0], json!({"interrupted": false, "read_back": 60}));
    await_deletion(&cluster.client(), &topics_in(&exit));
}
