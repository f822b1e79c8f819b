//! A broker with default settings, beside thousands of connections that are idle, slow or never read.
//!
//! Name floods from [`FLOODS`], `plaintext` or `tls`, and a number of connections, or nothing for all:
//! `cargo bench --bench connection_floods -- slow unread-fetch tls 1000`. Each flood gets a new broker, and
//! one normal client. It fails if a broker passes `memory.bytes`, or that client fails or stalls.
//!
//! `STAVE_BINARY` names the broker to measure, in place of the one that is built with this.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/end_to_end/harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod rig;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, thread};

use harness::certificates::Authority;
use harness::client::Client;
use harness::wire::{Socket, batch, fetch_frame, frame};
use harness::{WAIT_TIMEOUT, eventually, listeners};
use kafka_protocol::messages::{ApiKey, MetadataRequest};
use rdkafka::admin::{NewTopic, TopicReplication};
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use stave_bench::{LocalCluster, Port};

/// A name, and what each connection sends. Only [`TRICKLE`] reads anything.
type Flood = (&'static str, fn() -> Vec<u8>);

const FLOODS: [Flood; 12] = [
    ("idle", versions),
    ("part-way", || part_of(4096, 4000)),
    ("slow", || part_of(1 << 20, 10_000)),
    ("stalled", || part_of(100 << 20, 40_000)),
    ("stalled-full", || part_of(1 << 20, 150_000)),
    ("unread-fetch", || fetch_frame(OLD, 0, Duration::ZERO).repeat(20)),
    ("unread-large", || fetch_frame(LARGE, 0, Duration::ZERO).repeat(20)),
    ("unread-metadata", || frame(ApiKey::Metadata as i16, 1, &[0xff; 4]).repeat(20)),
    ("unread-small", || versions().repeat(1000)),
    ("parked", || [fetch_frame(WIDE, 0, WAIT_TIMEOUT), versions().repeat(1000)].concat()),
    (TRICKLE, || fetch_frame(OLD, 0, Duration::ZERO).repeat(20)),
    // The start of a ClientHello of 16,000 bytes, sent in place of a handshake.
    (HANDSHAKE, || [&[0x16, 3, 1, 0x3e, 0x84, 1, 0, 0x3e, 0x80][..], &[0; 15_000]].concat()),
];

/// The first of these read just fast enough to be kept.
const TRICKLE: &str = "trickle";
const TRICKLING_CONNECTIONS: usize = 100;
const HANDSHAKE: &str = "handshake";
const PROTOCOLS: [&str; 2] = ["plaintext", "tls"];
const CONNECTIONS: usize = 5000;
/// How long the whole flood stays.
const HOLD: Duration = Duration::from_secs(6);
/// A topic with more data than the cache holds, one with large batches, and one with no records.
const OLD: &str = "old";
const LARGE: &str = "large";
const WIDE: &str = "wide";
/// The normal client's topic.
const NORMAL: &str = "normal";
/// Its records take turns: one that never waits for memory, one of middling size, and one of nearly the largest.
const RECORD_BYTES: [usize; 3] = [1000, 30_000, 900_000];
/// It has failed if one round takes longer.
const ROUND_MAX: Duration = Duration::from_secs(10);

fn main() {
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = FLOODS.map(|(name, _)| name);
    for word in words.iter().map(String::as_str) {
        let is_known = names.contains(&word) || PROTOCOLS.contains(&word);
        assert!(is_known || word.parse::<usize>().is_ok(), "{word} is not in {names:?}");
    }
    let is_named = |name: &str| words.iter().any(|word| word == name);
    let is_wanted = |name, all: &[&str]| is_named(name) || !all.iter().any(|one| is_named(one));
    let count = words.iter().find_map(|word| word.parse().ok()).unwrap_or(CONNECTIONS);
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();

    println!("{}, {count} connections", rig::executable().display());
    let mut all_held = true;
    for protocol in PROTOCOLS.into_iter().filter(|one| is_wanted(one, &PROTOCOLS)) {
        for flood in FLOODS.into_iter().filter(|(name, _)| is_wanted(name, &names)) {
            if protocol == "tls" || flood.0 != HANDSHAKE {
                print!("{protocol:<9} {:<15} ", flood.0);
                all_held &= measure(flood, protocol == "tls", count);
            }
        }
    }
    assert!(all_held, "a broker passed its budget, or failed its normal client");
}

fn versions() -> Vec<u8> {
    frame(ApiKey::ApiVersions as i16, 0, &[])
}

/// The first `sent_bytes` of a request.
fn part_of(size: u32, sent_bytes: usize) -> Vec<u8> {
    [&size.to_be_bytes()[..], &vec![0; sent_bytes]].concat()
}

fn measure((name, bytes): Flood, has_tls: bool, count: usize) -> bool {
    let (mut cluster, authority) = (rig::start(1, &[]), Authority::new("floods"));
    let (plain, port) = (cluster.address(1), Port::reserve(None).unwrap());
    if has_tls {
        let mut settings = authority.settings(&authority.issue("broker")).to_vec();
        settings.push(format!("listeners={},SSL://{}", listeners(&cluster, 1), port.address()));
        cluster.terminate(1).unwrap();
        cluster.restart(1, &Vec::from_iter(settings.iter().map(String::as_str))).unwrap();
        cluster.wait_until_ready().unwrap();
    }
    fill(&plain);
    let before_mb = resident_mb(&cluster, "VmRSS:");
    let address = if has_tls { port.address() } else { plain.parse().unwrap() };
    let tls = (has_tls && name != HANDSHAKE).then(|| trusting(&authority));

    let (bytes, is_over) = (bytes(), AtomicBool::new(false));
    let mut times = thread::scope(|scope| {
        let normal = scope.spawn(|| write_and_read_back(&plain, &is_over));
        let mut joining = (0..count).filter_map(|_| join(address, tls.as_ref(), &bytes));
        if name == TRICKLE {
            let readers = Vec::from_iter(joining.by_ref().take(TRICKLING_CONNECTIONS));
            scope.spawn(|| trickle(readers, &is_over));
        }
        let flood = Vec::from_iter(joining);
        thread::sleep(HOLD);
        is_over.store(true, Relaxed);
        let times = normal.join().unwrap_or_default();
        drop(flood);
        times
    });
    cluster.check_alive().unwrap_or_else(|error| panic!("{error}"));

    let peak_mb = resident_mb(&cluster, "VmHWM:");
    let budget_mb = ((24 + 80 * cluster.site().shards_per_broker) << 20) as f64 / 1e6;
    print!("RSS {before_mb:.0} MB, peak {peak_mb:.0} of {budget_mb:.0}; normal client: ");
    times.sort();
    match times.last() {
        Some(max) => {
            println!("{} rounds, p50 {:.1?}, max {max:.1?}", times.len(), times[times.len() / 2])
        }
        None => println!("failed"),
    }
    peak_mb <= budget_mb && times.last().is_some_and(|max| *max <= ROUND_MAX)
}

fn resident_mb(cluster: &LocalCluster, field: &str) -> f64 {
    rig::status_mb(cluster.pid(1).unwrap(), field)
}

/// Makes Metadata's answer 26 KB, and leaves the oldest records only on the disk.
fn fill(address: &str) {
    let client = Client::new(address);
    for (topic, partitions) in [(OLD, 1), (LARGE, 1), (NORMAL, 1), (WIDE, 1000)] {
        client.create(&NewTopic::new(topic, partitions, TopicReplication::Fixed(1))).unwrap();
    }
    let mut socket = Socket::connect(address);
    for (topic, bytes, count) in [(OLD, 50_000, 500), (LARGE, 900_000, 5)] {
        let batch = batch(&"x".repeat(bytes), None);
        for _ in 0..count {
            socket.produce(topic, &batch).unwrap();
        }
    }
}

/// Reads about 50 KB a second from each.
fn trickle(mut readers: Vec<TcpStream>, is_over: &AtomicBool) {
    while !is_over.load(Relaxed) {
        readers.iter_mut().for_each(|reader| _ = reader.read(&mut [0; 1024]));
        thread::sleep(Duration::from_millis(20));
    }
}

/// How long each round took: Metadata for all topics, a write with its ack, and the fetch of that.
fn write_and_read_back(address: &str, is_over: &AtomicBool) -> Vec<Duration> {
    let (mut socket, mut times) = (Socket::connect(address), Vec::new());
    for size in RECORD_BYTES.into_iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        let (value, began) = ("x".repeat(size), Instant::now());
        socket.call(&MetadataRequest::default().with_topics(None), 1);
        let offset = socket.produce(NORMAL, &batch(&value, None)).unwrap();
        let read = eventually("the record is read back", || {
            socket.send_fetch(NORMAL, offset, Duration::ZERO);
            socket.receive_fetch().unwrap().pop()
        });
        assert!(read == value.as_bytes(), "another record came back");
        times.push(began.elapsed());
        thread::sleep(Duration::from_millis(10));
    }
    times
}

fn trusting(authority: &Authority) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&authority.file).unwrap()).unwrap();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    builder.with_root_certificates(roots).with_no_client_auth().into()
}

/// Connects, and sends as much of `bytes` as the socket takes. `None` if the broker closes it first.
fn join(address: SocketAddr, tls: Option<&Arc<ClientConfig>>, bytes: &[u8]) -> Option<TcpStream> {
    let mut stream = connect_as_over_ethernet(address);
    let mut sealed = Vec::new();
    if let Some(config) = tls {
        let mut session = ClientConnection::new(config.clone(), address.ip().into()).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        session.complete_io(&mut stream).ok()?;
        session.set_buffer_limit(None);
        session.writer().write_all(bytes).unwrap();
        while session.write_tls(&mut sealed).unwrap() > 0 {}
    }
    stream.set_nonblocking(true).unwrap();
    _ = stream.write_all(if tls.is_some() { &sealed } else { bytes });
    Some(stream)
}

/// With loopback's own segment size, the kernel would take megabytes off the broker for each socket.
fn connect_as_over_ethernet(address: SocketAddr) -> TcpStream {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::sockopt::set_socket_recv_buffer_size(&socket, 4096).unwrap();
    let (descriptor, segment_bytes) = (socket.as_raw_fd(), 1460_i32);
    let value = (&raw const segment_bytes).cast();
    // SAFETY: the descriptor is open, and the value is an integer of four bytes that outlives the call.
    let set =
        unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_MAXSEG, value, 4) };
    assert_eq!(set, 0);
    net::connect(&socket, &address).unwrap();
    socket.into()
}
