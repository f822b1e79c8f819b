//! The HTTP endpoint of real brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use stave_bench::ClusterOptions;
use stave_protocol::machine::Drive;
use stave_protocol::stages::Stage;

use crate::harness::client::{Client, ProducerRecord, numbered};
use crate::harness::command::{Job, run, scratch, stave};
use crate::harness::wire::Socket;
use crate::harness::{Cluster, WAIT_TIMEOUT, eventually, until};

fn cluster(brokers: usize) -> Cluster {
    let shape = ClusterOptions { brokers, metrics: true, ..ClusterOptions::default() };
    Cluster::shaped(shape, &["num.shards=2", "auto.leader.rebalance.enable=false"])
}

/// The status and body of the answer, if there is one.
fn exchange(address: &str, request: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let mut answer = String::new();
    // A server that refuses a request may reset the connection before it has read all of it.
    _ = stream.write_all(request.as_bytes());
    _ = stream.read_to_string(&mut answer);
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

fn get(address: &str, path: &str) -> Option<(u16, String)> {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

#[track_caller]
pub(crate) fn await_answer(address: &str, path: &str, status: u16, reason: &str) {
    until(&format!("{path} says {reason}"), || {
        get(address, path).is_some_and(|answer| answer.0 == status && answer.1.contains(reason))
    });
}

/// A page of metrics, once it has each of `expected`.
#[track_caller]
pub(crate) fn await_metrics(address: &str, expected: &[(&str, f64)]) -> String {
    eventually(&format!("the metrics have {expected:?}"), || {
        let (_, page) = get(address, "/metrics")?;
        let found = values(&page);
        expected.iter().all(|(series, value)| found.get(series) == Some(value)).then_some(page)
    })
}

/// The present value of one series.
pub(crate) fn current(address: &str, series: &str) -> f64 {
    eventually(series, || values(&get(address, "/metrics")?.1).get(series).copied())
}

fn values(page: &str) -> BTreeMap<&str, f64> {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series, value.parse().unwrap())).collect()
}

#[test]
fn a_scrape_counts_each_write_in_every_stage_and_has_what_the_manual_lists() {
    let cluster = cluster(3);
    let client = cluster.client();
    let topic = client.topic_on(&[&[1, 2, 3][..]; 4], &[]);
    for partition in 0..4 {
        client.write(&topic, partition, &numbered("record ", 5), &[("batch.num.messages", "1")]);
    }
    let [records_in, records_out] =
        ["in", "out"].map(|way| format!("stave_records_{way}_total{{topic=\"{topic}\"}}"));
    let expected =
        [("stave_write_seconds_count", 20.0), ("stave_led_partitions", 4.0), (&records_in, 20.0)];
    let page = await_metrics(&cluster.metrics_address(1), &expected);
    assert_eq!(client.read(&topic, 0, 5).len(), 5);
    await_metrics(&cluster.metrics_address(1), &[(&records_out, 5.0)]);
    let found = values(&page);
    for (stage, _) in Stage::ALL.map(Stage::names) {
        for replica in if stage.starts_with("follower") { 2..=3 } else { 1..=1 } {
            let labels = format!("stage=\"{stage}\",replica=\"{replica}\"");
            assert_eq!(found[&*format!("stave_write_stage_seconds_count{{{labels}}}")], 20.0);
        }
    }
    let log_bytes = format!("stave_log_bytes{{topic=\"{topic}\"}}");
    for bytes in [&*log_bytes, "stave_disk_free_bytes", "process_resident_memory_bytes"] {
        assert!(found[bytes] > 1000.0, "{bytes}");
    }

    // The buckets put a least and a greatest value on the sum, to within the recorder's 1%.
    let (mut least, mut most, mut below) = (0.0, 0.0, (0.0, 0.0));
    for line in
        page.lines().filter_map(|line| line.strip_prefix("stave_write_seconds_bucket{le=\""))
    {
        let (bound, count) = line.split_once("\"} ").unwrap();
        let (bound, count) =
            (bound.parse::<f64>().unwrap().min(3600.0), count.parse::<f64>().unwrap());
        least += (count - below.1) * below.0;
        most += (count - below.1) * bound;
        below = (bound, count);
    }
    assert!((least * 0.99..most * 1.01).contains(&found["stave_write_seconds_sum"]), "{page}");

    let rows = include_str!("../../../docs/reference/metrics.md").lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        (!name.starts_with('/')).then_some((name, rest.split_once(' ')?.0))
    });
    // Some metrics are only on the controller or on a group's coordinator, or only after an error.
    let command = |line: String| {
        run(&mut stave(&format!("{line} --bootstrap-server {}", cluster.bootstrap())))
    };
    assert_eq!(
        command(format!("consume {topic} --from-beginning --max-messages 1 --group g")).code,
        Some(0)
    );
    assert_eq!(command(format!("topic create {topic}")).code, Some(1));
    let mut documented = BTreeSet::from_iter(rows);
    if Drive::under(&cluster.data_directory(1)).device.is_none() {
        documented.remove(&("stave_disk_busy_seconds_total", "counter"));
    }
    until("the pages have what the manual lists, and no more", || {
        let pages = String::from_iter(
            (1..=3).map(|node| get(&cluster.metrics_address(node), "/metrics").unwrap().1),
        );
        let families =
            pages.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        let families = BTreeSet::from_iter(families);
        eprintln!(
            "they differ in {:?}",
            Vec::from_iter(families.symmetric_difference(&documented))
        );
        families == documented
            && pages.contains("{api=\"CreateTopics\",error=\"TopicAlreadyExists\"} 1\n")
    });

    until("only the controller says that it is", || {
        let controller = Socket::connect(&cluster.address(1)).controller();
        (1..=3).all(|node| {
            let (_, page) = get(&cluster.metrics_address(node), "/metrics").unwrap();
            page.contains("\nstave_controller 1\n") == (node == controller)
        })
    });
}

#[test]
fn every_partition_of_a_wide_topic_counts_once_in_a_single_series() {
    let mut cluster = cluster(3);
    let client = Client::new(&cluster.address(1));
    let topic = client.topic_on(&[&[1, 2, 3][..]; 700], &[]);
    cluster.terminate(3).unwrap();
    let records =
        (0..700).map(|index| ProducerRecord::to(&topic).partition(index).payload(&b"one"[..]));
    assert!(client.send(records, &[("enable.idempotence", "true")]).iter().all(Result::is_ok));
    let lag = format!("stave_follower_lag_records{{topic=\"{topic}\",replica=\"3\"}}");
    let page = await_metrics(&cluster.metrics_address(1), &[(&lag, 700.0)]);
    assert_eq!(page.matches("{topic=").count(), 7, "{page}");
}

#[test]
fn a_broker_that_stops_and_returns_shows_in_the_isr_counts_and_the_lag() {
    let mut cluster = cluster(3);
    let (client, address) = (Client::new(&cluster.address(1)), cluster.metrics_address(1));
    let [topic, ..] = [&[1, 2, 3][..], &[3, 1], &[3]].map(|on| client.topic_on(&[on], &[]));
    let lag = |node| format!("stave_follower_lag_records{{topic=\"{topic}\",replica=\"{node}\"}}");
    await_metrics(&address, &[("stave_led_partitions", 1.0), ("stave_ready", 1.0)]);

    cluster.terminate(3).unwrap();
    client.write(&topic, 0, &numbered("missed ", 7), &[]);
    let absent = [
        ("stave_isr_shrinks_total", 2.0),
        ("stave_isr_expansions_total", 0.0),
        ("stave_leader_changes_total", 1.0),
        ("stave_under_replicated_partitions", 2.0),
        ("stave_under_min_isr_partitions", 0.0),
        ("stave_offline_partitions", 1.0),
        (&*lag(2), 0.0),
        (&*lag(3), 7.0),
    ];
    await_metrics(&address, &absent);

    cluster.restart(3, &[]).unwrap();
    let returned = [
        ("stave_isr_expansions_total", 2.0),
        ("stave_under_replicated_partitions", 0.0),
        ("stave_offline_partitions", 0.0),
        (&*lag(3), 0.0),
    ];
    await_metrics(&address, &returned);
}

#[test]
fn a_broker_is_live_but_not_ready_while_it_recovers_and_until_it_has_a_quorum() {
    let mut cluster = cluster(2);
    let address = cluster.metrics_address(1);
    cluster.kill(&[1, 2]).unwrap();
    // Recovery cannot open a file for writing while we hold a read lease on it, and the check of formats
    // that comes before it only reads. With no owner, we get no signal.
    let journal = File::open(cluster.data_directory(1).join("journals/1-0.journal")).unwrap();
    // SAFETY: the descriptor is open, and both commands take a plain number.
    let set = |how, value: i32| unsafe { libc::fcntl(journal.as_raw_fd(), how, value) } == 0;
    until("the lease is ours", || set(libc::F_SETLEASE, libc::F_RDLCK) && set(libc::F_SETOWN, 0));
    cluster.restart(1, &[]).unwrap();
    await_answer(&address, "/readyz", 503, "recovering");
    await_answer(&address, "/healthz", 200, "recovering");
    assert!(!await_metrics(&address, &[("stave_ready", 0.0)]).contains("stave_write_seconds"));

    assert!(set(libc::F_SETLEASE, libc::F_UNLCK));
    await_answer(&address, "/healthz", 200, "every shard answers");
    await_answer(&address, "/readyz", 503, "not registered");
    cluster.restart(2, &[]).unwrap();
    await_answer(&address, "/readyz", 200, "active");
}

#[test]
fn bad_requests_are_refused_and_silent_callers_are_dropped() {
    let cluster = cluster(1);
    let address = cluster.metrics_address(1);
    let status = |request: &str| exchange(&address, request).unwrap().0;
    assert_eq!(status("GET /nothing HTTP/1.1\r\n\r\n"), 404);
    assert_eq!(status("POST /metrics HTTP/1.1\r\n\r\n"), 405);
    assert_eq!(status("\0\0\0\x10 not HTTP\r\n\r\n"), 400);
    assert_eq!(status(&format!("GET / HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(40_000))), 431);
    assert_eq!(
        exchange(&address, "HEAD /metrics?a=b HTTP/1.0\r\n\r\n"),
        Some((200, String::new()))
    );

    // More than it serves at once.
    let silent = Vec::from_iter((0..40).map(|_| TcpStream::connect(&address).unwrap()));
    await_answer(&address, "/healthz", 200, "every shard answers");
    silent[0].set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_metrics_port_that_is_taken_or_malformed_stops_the_start() {
    let (directory, port) = (scratch(), stave_bench::Port::reserve(None).unwrap());
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    for (value, cause) in [(&*taken, "already in use"), ("9404", "not host:port")] {
        let mut serve = stave(&format!(
            "serve --override listeners=PLAINTEXT://{} --override metrics.listener={value}",
            port.address()
        ));
        let exit = run(serve.current_dir(directory.path()));
        exit.assert_refused(cause);
        assert!(exit.stderr.contains("metrics.listener"), "{exit:#?}");
    }
}

#[test]
fn dev_prints_where_its_metrics_are() {
    let parent = scratch();
    let mut job = Job::start(stave("dev --brokers 1 --data-dir").arg(parent.path()));
    let url = job.await_word("http://");
    let address = url.strip_prefix("http://").and_then(|rest| rest.strip_suffix("/metrics"));
    await_metrics(address.unwrap(), &[("stave_ready", 1.0), ("stave_controller", 1.0)]);
}
