//! Clients that take too much, each beside one that does not.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, ApiKey, DescribeClientQuotasRequest};
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stave_bench::{ClusterOptions, Port};

use crate::harness::certificates::Authority;
use crate::harness::client::numbered;
use crate::harness::wire::{Socket, fetch_frame, frame};
use crate::harness::{Cluster, WAIT_TIMEOUT, eventually, listeners, until};
use crate::metrics::{await_metrics, current};

fn broker(overrides: &[&str]) -> Cluster {
    let shape = ClusterOptions { brokers: 1, metrics: true, ..ClusterOptions::default() };
    Cluster::shaped(shape, overrides)
}

fn refusals(cluster: &Cluster, reason: &str) -> f64 {
    current(&cluster.metrics_address(1), &format!("stave_refusals_total{{reason=\"{reason}\"}}"))
}

fn connect_from(source: Ipv4Addr, address: &str) -> TcpStream {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &SocketAddr::from((source, 0))).unwrap();
    net::connect(&socket, &address.parse::<SocketAddr>().unwrap()).unwrap();
    socket.into()
}

fn is_answered(stream: &mut TcpStream) -> bool {
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let sent = stream.write_all(&frame(ApiKey::ApiVersions as i16, 0, &[]));
    let mut size = [0; 4];
    sent.and_then(|()| stream.read_exact(&mut size))
        .and_then(|()| stream.read_exact(&mut vec![0; u32::from_be_bytes(size) as usize]))
        .is_ok()
}

#[test]
fn an_address_past_its_limit_is_refused_with_few_log_lines_and_others_are_served() {
    let cluster = broker(&["max.connections.per.ip.overrides=127.0.0.2:2"]);
    let connect = || connect_from(Ipv4Addr::new(127, 0, 0, 2), &cluster.address(1));
    let mut allowed = vec![connect(), connect()];
    assert!(allowed.iter_mut().all(is_answered));
    assert!((0..500).all(|_| !is_answered(&mut connect())));
    assert!(Socket::answering(&cluster.address(1)).is_some());
    assert_eq!(refusals(&cluster, "connections_per_ip"), 500.0);
    let lines = cluster.log(1).matches("max.connections.per.ip or").count();
    assert!((1..500).contains(&lines), "{lines}");

    await_metrics(
        &cluster.metrics_address(1),
        &[("stave_connections{listener=\"PLAINTEXT\"}", 2.0)],
    );
    allowed.pop();
    until("the address may connect again", || is_answered(&mut connect()));
}

#[test]
fn a_handshake_has_a_time_limit_and_a_listener_without_one_has_none() {
    let (mut cluster, authority) = (broker(&[]), Authority::new("limits"));
    let ports = [(); 2].map(|()| Port::reserve(None).unwrap());
    let [tls, sasl] = ports.each_ref().map(|port| port.address().to_string());
    let mut settings = authority.settings(&authority.issue("broker")).to_vec();
    settings.extend([
        format!("listeners={},SSL://{tls},SASL_PLAINTEXT://{sasl}", listeners(&cluster, 1)),
        "sasl.enabled.mechanisms=SCRAM-SHA-256".to_owned(),
        "socket.connection.setup.timeout.ms=100".to_owned(),
    ]);
    cluster.terminate(1).unwrap();
    cluster.restart(1, &Vec::from_iter(settings.iter().map(String::as_str))).unwrap();
    cluster.wait_until_ready().unwrap();

    let mut plain = TcpStream::connect(cluster.address(1)).unwrap();
    assert!(is_answered(&mut plain));
    for address in [tls, sasl] {
        let mut silent = TcpStream::connect(address).unwrap();
        silent.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        silent.read_to_end(&mut Vec::new()).unwrap();
    }
    until("both are counted", || refusals(&cluster, "handshake_time") == 2.0);
    assert!(is_answered(&mut plain));
}

#[test]
fn slow_senders_and_clients_that_never_read_are_dropped_and_a_normal_client_goes_on() {
    // The least memory: 256 KiB for each pool.
    let cluster = broker(&["num.shards=1", "memory.bytes=71303168"]);
    let client = cluster.client();
    let (topic, records) = (client.topic_on(&[&[1]], &[]), numbered(&"x".repeat(20_000), 10));
    client.write(&topic, 0, &records, &[("batch.num.messages", "1")]);
    let flood = |count, bytes: &[u8]| {
        let join = |_| {
            let mut stream = TcpStream::connect(cluster.address(1)).unwrap();
            stream.write_all(bytes).unwrap();
            stream
        };
        Vec::from_iter((0..count).map(join))
    };
    // Only one at a time can have memory, so dropping them in turn would take 200 s.
    let _slow = flood(100, &[&(1_u32 << 20).to_be_bytes()[..], &[0; 5000]].concat());
    let _not_reading = flood(10, &fetch_frame(&topic, 0, Duration::ZERO).repeat(500));

    let other = client.topic_on(&[&[1]], &[]);
    client.write(&other, 0, &records, &[("batch.num.messages", "1")]);
    client.assert_holds(&other, 0, &records);
    until("both kinds are dropped", || {
        refusals(&cluster, "slow_request") >= 98.0 && refusals(&cluster, "unread_response") >= 1.0
    });
}

#[test]
fn unidentified_connections_on_the_internal_port_make_way_for_a_node() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let shape = ClusterOptions { brokers: 2, non_voters: 1, metrics: true, ..Default::default() };
    let mut cluster = Cluster::shaped(shape, &[]);
    let internal = listeners(&cluster, 1).rsplit_once("//").unwrap().1.to_owned();
    cluster.terminate(2).unwrap();
    let mut unidentified = Vec::new();
    until("the oldest is closed", || {
        unidentified.extend((0..50).map(|_| TcpStream::connect(&internal).unwrap()));
        refusals(&cluster, "internal_port") > 0.0
    });
    cluster.restart_and_wait(2);
}

#[test]
fn a_quota_outlasts_a_restart_and_slows_librdkafka_without_losing_a_record() {
    let mut cluster = broker(&["num.shards=2"]);
    let everyone =
        EntityData::default().with_entity_type("client-id".into()).with_entity_name(None);
    let keys = ["producer_byte_rate", "consumer_byte_rate"];
    let rates = keys.map(|key| OpData::default().with_key(key.into()).with_value(100_000.0));
    let entry = EntryData::default().with_entity(vec![everyone]).with_ops(rates.to_vec());
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    assert_eq!(Socket::connect(&cluster.address(1)).call(&request, 1).entries[0].error_code, 0);
    cluster.kill(&[1]).unwrap();
    cluster.restart(1, &[]).unwrap();
    let mut socket = eventually("the broker answers", || Socket::answering(&cluster.address(1)));
    assert_eq!(socket.call(&DescribeClientQuotasRequest::default(), 1).entries.unwrap().len(), 1);

    // Each record is more than a second's worth, so it is throttled on a machine of any speed.
    let client = cluster.client();
    let (topic, records) = (client.topic_on(&[&[1]], &[]), numbered(&"x".repeat(105_000), 2));
    client.write(&topic, 0, &records, &[("batch.num.messages", "1")]);
    client.assert_holds(&topic, 0, &records);
    for key in keys {
        let series = format!("stave_throttled_requests_total{{quota=\"{key}\"}}");
        assert!(current(&cluster.metrics_address(1), &series) >= 2.0, "{key}");
    }
}
