//! TLS for clients, with rustls itself as the client, and mutual TLS between nodes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use kafka_protocol::messages::MetadataRequest;
use rdkafka::producer::Producer;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use stave_bench::{DataDirectory, Port};

use crate::harness::certificates::{Authority, Identity};
use crate::harness::client::{Client, ProducerRecord, enqueue, numbered, values};
use crate::harness::command::{Job, scratch, stave};
use crate::harness::wire::{Socket, batch};
use crate::harness::{Cluster, WAIT_TIMEOUT, eventually, until};

const QUICK: &str = "journal.bytes=4194304 memory.bytes=200000000 num.shards=2";
const MUTUAL: &str = "listener.security.protocol.map=CONTROLLER:SSL";
/// Asks the internal port for its first shard.
const GREETING: &[u8] = b"STAVPEER\0\x01\0\0";

fn certificates(path: &Path) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap).collect()
}

fn session(
    trusted: &Authority,
    own: Option<&Identity>,
    version: &'static SupportedProtocolVersion,
) -> ClientConnection {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&trusted.file));
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let config = match own {
        None => builder.with_no_client_auth(),
        Some(Identity { file, .. }) => {
            let key = PrivateKeyDer::from_pem_file(file).unwrap();
            builder.with_client_auth_cert(certificates(file), key).unwrap()
        }
    };
    ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap()
}

/// Each of `settings` may hold several, separated by spaces.
fn serve(directory: &Path, stores: &[String], settings: &[&str]) -> Job {
    let mut serve = stave("serve");
    let words = settings.iter().flat_map(|some| some.split_whitespace());
    for setting in stores.iter().map(String::as_str).chain(words) {
        serve.args(["--override", setting]);
    }
    Job::start(serve.current_dir(directory))
}

/// A broker with a listener that has TLS, and one that does not.
struct Broker {
    job: Job,
    secure: Port,
    plain: Port,
    _directory: DataDirectory,
}

impl Broker {
    fn start(stores: [String; 4], settings: &str) -> Self {
        let (directory, [secure, plain]) =
            (scratch(), [(); 2].map(|()| Port::reserve(None).unwrap()));
        let listeners =
            format!("listeners=SSL://{},PLAINTEXT://{}", secure.address(), plain.address());
        let job = serve(directory.path(), &stores, &[&listeners, QUICK, settings]);
        let broker = Self { job, secure, plain, _directory: directory };
        eventually("the broker answers", || Socket::answering(&broker.plain.address().to_string()));
        broker
    }

    fn dial(&self, session: ClientConnection) -> Option<Socket> {
        Socket::answering_with_tls(&self.secure.address().to_string(), session)
    }

    #[track_caller]
    fn await_log(&self, words: &str) {
        until(&format!("it logs {words:?}"), || self.job.printed("stderr").contains(words));
    }
}

#[test]
fn records_of_every_size_pass_through_tls_to_every_shard() {
    let authority = Authority::new("authority");
    let broker = Broker::start(authority.settings(&authority.issue("broker")), "");
    let client = Client::new(&broker.plain.address().to_string());
    for version in [&TLS13, &TLS12] {
        let mut socket = broker.dial(session(&authority, None, version)).unwrap();
        // Each series of writes is long enough to draw the connection to its partition's shard.
        for topic in [(); 2].map(|()| client.topic_on(&[&[1]], &[])) {
            let sizes = [1; 40].into_iter().chain([16_000, 17_000, 70_000, 700_000, 1]);
            let written = Vec::from_iter(sizes.map(|size| "x".repeat(size)));
            for (offset, value) in (0..).zip(&written) {
                assert_eq!(socket.produce(&topic, &batch(value, None)), Ok(offset));
            }
            let mut read = Vec::new();
            while read.len() < written.len() {
                socket.send_fetch(&topic, read.len() as i64, WAIT_TIMEOUT);
                read.extend(socket.receive_fetch().unwrap());
            }
            assert!(read.iter().eq(written.iter().map(String::as_bytes)));
        }
    }
}

#[test]
fn a_client_without_a_good_certificate_or_on_the_wrong_port_is_refused_with_the_cause() {
    let (authority, other) = (Authority::new("authority"), Authority::new("other"));
    let settings = "ssl.client.auth=required ssl.enabled.protocols=TLSv1.3 \
                    ssl.principal.mapping.rules=RULE:CN=(app.*)/$1/";
    let broker = Broker::start(authority.settings(&authority.issue("broker")), settings);
    let good = authority.issue("app");
    assert!(broker.dial(session(&authority, Some(&good), &TLS13)).is_some());
    for (own, cause) in [
        (None, "showed no certificate"),
        (Some(other.issue("app")), "not from an authority in the trust store"),
        (Some(authority.issue_expired("app")), "has expired"),
        (Some(authority.issue("guest")), "gives no name to \"CN=guest\""),
    ] {
        assert!(broker.dial(session(&authority, own.as_ref(), &TLS13)).is_none());
        broker.await_log(cause);
    }
    assert!(broker.dial(session(&authority, Some(&good), &TLS12)).is_none());
    assert!(broker.dial(session(&other, Some(&good), &TLS13)).is_none());

    let mut plain = TcpStream::connect(broker.secure.address()).unwrap();
    plain.write_all(&crate::harness::wire::frame(18, 0, &[])).unwrap();
    broker.await_log("sent plaintext, and this port needs TLS");
    let misdirected = session(&authority, None, &TLS13);
    assert!(Socket::answering_with_tls(&broker.plain.address().to_string(), misdirected).is_none());
    broker.await_log("began a TLS handshake, and this port has no TLS");
}

#[test]
fn new_files_serve_new_connections_and_a_bad_one_changes_nothing() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (store, retired) = (old.issue("broker"), old.issue("app"));
    let broker = Broker::start(old.settings(&store), "ssl.client.auth=required");
    let renewed = fs::read(new.issue("broker").file).unwrap();
    fs::write(&store.file, &renewed[..renewed.len() - 100]).unwrap();
    broker.await_log("keeps its old certificates");
    let mut earlier = broker.dial(session(&old, Some(&retired), &TLS13)).unwrap();

    fs::write(&store.file, renewed).unwrap();
    fs::copy(&new.file, &old.file).unwrap();
    let app = new.issue("app");
    eventually("it reloads", || broker.dial(session(&new, Some(&app), &TLS13)));
    assert!(broker.dial(session(&new, Some(&retired), &TLS13)).is_none());
    assert_eq!(earlier.call(&MetadataRequest::default(), 8).brokers.len(), 1);
}

fn internal_address(cluster: &Cluster, node: usize) -> String {
    let log = cluster.log(node);
    let (_, rest) = log.split_once("other nodes reach this one at ").unwrap();
    rest.lines().next().unwrap().to_owned()
}

#[test]
fn three_nodes_with_mutual_tls_replicate_fail_over_and_refuse_outsiders() {
    let (authority, other) = (Authority::new("authority"), Authority::new("other"));
    let node = authority.issue("node");
    let stores = authority.settings(&node);
    // No session can run out, so only a refused connection can reveal a death.
    let settings = [MUTUAL, "super.users=User:CN=node", "broker.session.timeout.ms=3600000"];
    let mut cluster =
        Cluster::new(&Vec::from_iter(stores.iter().map(String::as_str).chain(settings)));
    let client = cluster.client();

    let topics = [1, 2, 3]
        .map(|first| client.topic_on(&[&[first, first % 3 + 1, (first + 1) % 3 + 1]], &[]));
    let producer = client.transactional("across");
    producer.begin_transaction().unwrap();
    let large = vec![7; 900_000];
    for topic in &topics {
        enqueue(&producer, ProducerRecord::to(topic).payload(&large[..]));
    }
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();

    let internal = internal_address(&cluster, 1);
    for (own, cause) in [
        (None, "showed no certificate"),
        (Some(other.issue("node")), "not from an authority in the trust store"),
        (Some(authority.issue("app")), "User:CN=app is not in super.users"),
    ] {
        let tcp = TcpStream::connect(&internal).unwrap();
        tcp.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let mut stream = StreamOwned::new(session(&authority, own.as_ref(), &TLS13), tcp);
        assert!(stream.write_all(GREETING).and_then(|()| stream.read_exact(&mut [0])).is_err());
        until(&format!("it logs {cause:?}"), || cluster.log(1).contains(cause));
    }
    TcpStream::connect(&internal).unwrap().write_all(GREETING).unwrap();
    until("it refuses plaintext", || cluster.log(1).contains("this port needs TLS"));
    until("it gives the fix", || cluster.log(1).contains("such as CONTROLLER:SSL"));

    topics.iter().for_each(|topic| drop(client.await_full_isr(topic)));
    let controller = Socket::connect(&cluster.address(1)).controller();
    let victim = controller % 3 + 1;
    cluster.kill(&[victim]).unwrap();
    let client = cluster.client();
    for topic in &topics {
        client.write(topic, 0, &numbered("after", 1), &[]);
        let read = values(&client.read_to_end(topic, "read_committed"));
        assert!(read == [large.clone(), b"after0".to_vec()]);
    }
}

#[test]
fn a_broker_finds_its_controller_only_under_the_name_in_its_certificate() {
    let authority = Authority::new("authority");
    let (directory, ports) = (scratch(), [(); 5].map(|()| Port::reserve(None).unwrap()));
    let start = |host: &str, own: &Port, settings: String| {
        let stores = authority.settings(&authority.issue_for("node", &[host]));
        let advertised =
            format!("advertised.listeners=CONTROLLER://{host}:{}", own.address().port());
        serve(directory.path(), &stores, &[QUICK, MUTUAL, &advertised, &settings])
    };
    let at = ports[0].address();
    let _controller = start(
        "localhost",
        &ports[0],
        format!("process.roles=controller listeners=CONTROLLER://{at}"),
    );
    let broker = |node: usize, host: &str| {
        let (client, own) = (ports[2 * node - 3].address(), &ports[2 * node - 2]);
        let settings = format!(
            "process.roles=broker node.id={node} log.dirs={node} num.shards=1 \
             controller.quorum.bootstrap.servers={host}:{} \
             listeners=PLAINTEXT://{client},CONTROLLER://{}",
            at.port(),
            own.address()
        );
        start("127.0.0.1", own, settings)
    };
    let (_joins, misled) = (broker(2, "localhost"), broker(3, "127.0.0.1"));
    until("it refuses the name", || misled.printed("stderr").contains("not valid for name"));
    let mut socket = eventually("one joins", || Socket::answering(&ports[1].address().to_string()));
    assert_eq!(socket.call(&MetadataRequest::default(), 8).brokers.len(), 1);
}
