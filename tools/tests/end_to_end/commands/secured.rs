//! The commands and the bench with `--command-config`, against a listener of each protocol.

use std::fs;
use std::net::TcpStream;

use serde_json::Value;
use stave_bench::{DataDirectory, Port};

use super::{lines, succeeded};
use crate::harness::certificates::{Authority, Identity};
use crate::harness::command::{Exit, Job, run, run_with_input, scratch, stave};
use crate::harness::until;

const LISTENERS: [&str; 5] = ["PLAINTEXT", "SSL", "MUTUAL", "SASL_SSL", "SASL_PLAINTEXT"];
const PASSWORD: &str = "open-sesame";
const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// One broker, on which all but the user `guest` may do anything.
struct Broker {
    _job: Job,
    ports: [Port; 5],
    authority: Authority,
    directory: DataDirectory,
}

impl Broker {
    fn start() -> Self {
        let (authority, directory) = (Authority::new("CA"), scratch());
        let ports = LISTENERS.map(|_| Port::reserve(None).unwrap());
        let listeners = LISTENERS.iter().zip(&ports);
        let listeners =
            Vec::from_iter(listeners.map(|(name, port)| format!("{name}://{}", port.address())));
        let users = format!(
            "plain.sasl.jaas.config={JAAS} user_ann=\"{PASSWORD}\" user_guest=\"{PASSWORD}\";"
        );
        let settings = format!(
            "listeners={}\n{}\n\
             listener.security.protocol.map=MUTUAL:SSL\n\
             listener.name.mutual.ssl.client.auth=required\n\
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n\
             listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN\n\
             listener.name.sasl_ssl.{users}\n\
             listener.name.sasl_plaintext.{users}\n\
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
             super.users=User:ANONYMOUS;User:CN=ann;User:ann\n\
             log.dirs=data\nnum.shards=2\njournal.bytes=4194304\noffsets.topic.num.partitions=2\n\
             transaction.state.log.num.partitions=2\ngroup.consumer.heartbeat.interval.ms=200",
            listeners.join(","),
            authority.settings(&authority.issue_for("broker", &["127.0.0.1"])).join("\n"),
        );
        fs::write(directory.path().join("server.properties"), settings).unwrap();
        let job = Job::start(stave("serve server.properties").current_dir(directory.path()));
        let broker = Self { _job: job, ports, authority, directory };
        until("the broker listens", || {
            broker.ports.iter().all(|port| TcpStream::connect(port.address()).is_ok())
        });
        until("it answers", || {
            broker.run("PLAINTEXT", "client.id=test", "topic list").code == Some(0)
        });
        broker
    }

    fn run(&self, listener: &str, settings: &str, line: &str) -> Exit {
        self.run_with_input(listener, settings, line, "")
    }

    /// The command runs in the broker's directory.
    fn run_with_input(&self, listener: &str, settings: &str, line: &str, input: &str) -> Exit {
        let files = scratch();
        let properties = files.path().join("client.properties");
        fs::write(&properties, settings).unwrap();
        let (name, host) = listener.split_once('@').unwrap_or((listener, "127.0.0.1"));
        let port = &self.ports[LISTENERS.iter().position(|one| *one == name).unwrap()];
        let mut command =
            stave(&format!("{line} --bootstrap-server {host}:{}", port.address().port()));
        command.arg("--command-config").arg(properties);
        let exit = run_with_input(command.current_dir(self.directory.path()), input);
        assert!(!format!("{exit:?}").contains(PASSWORD), "{exit:#?}");
        exit
    }

    fn ssl(&self) -> String {
        let trusted = self.authority.file.display();
        format!(
            "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location={trusted}\n"
        )
    }

    fn mutual(&self, identity: &Identity) -> String {
        format!(
            "{}ssl.keystore.type=PEM\nssl.keystore.location={}\n",
            self.ssl(),
            identity.file.display()
        )
    }

    /// In Java's spelling.
    fn sasl_ssl(&self, mechanism: &str, user: &str, password: &str) -> String {
        let login = format!("sasl.jaas.config={JAAS} username=\"{user}\" password=\"{password}\";");
        format!("{}security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n{login}\n", self.ssl())
    }

    fn give_scram_password(&self) {
        succeeded(self.run_with_input("SSL", &self.ssl(), "user set ann", PASSWORD));
    }
}

/// In librdkafka's spelling.
fn sasl_plaintext(mechanism: &str) -> String {
    format!(
        "security.protocol=sasl_plaintext\nsasl.mechanisms={mechanism}\nsasl.username=ann\nsasl.password={PASSWORD}"
    )
}

#[test]
fn records_pass_by_every_protocol_and_mechanism() {
    let broker = Broker::start();
    broker.give_scram_password();
    let ann = broker.authority.issue("ann");
    let in_two_files = format!(
        "security.protocol=ssl\nssl.ca.location={}\nssl.certificate.location={}\nssl.key.location={}",
        broker.authority.file.display(),
        ann.certificate_file.display(),
        ann.key_file.display()
    );
    let ways = [
        ("SSL", broker.ssl()),
        ("MUTUAL", broker.mutual(&ann)),
        ("MUTUAL", in_two_files),
        ("SASL_SSL", broker.sasl_ssl("PLAIN", "ann", PASSWORD)),
        ("SASL_SSL", broker.sasl_ssl("SCRAM-SHA-256", "ann", PASSWORD)),
        ("SASL_SSL", broker.sasl_ssl("SCRAM-SHA-512", "ann", PASSWORD)),
        ("SASL_PLAINTEXT", sasl_plaintext("PLAIN")),
    ];
    for (topic, (listener, settings)) in ways.iter().enumerate() {
        let text = |line: String| succeeded(broker.run(listener, settings, &line));
        text(format!("topic create {topic} --partitions 2"));
        let produce = format!("produce {topic} --partition 1");
        succeeded(broker.run_with_input(listener, settings, &produce, &lines(0..10_000)));
        let consume =
            format!("consume {topic} --group {topic} --from-beginning --max-messages 10000");
        assert!(text(consume) == lines(0..10_000), "{settings}");
    }

    let settings = broker.sasl_ssl("SCRAM-SHA-512", "ann", PASSWORD);
    let bench = "bench --duration 200ms --warm-up 0s --consumers 1 --json out.json --html out.html";
    assert!(succeeded(broker.run("SASL_SSL", &settings, bench)).contains("SASL_SSL for clients"));
    for name in ["out.json", "out.html"] {
        let saved = fs::read_to_string(broker.directory.path().join(name)).unwrap();
        assert!(saved.contains("SASL_SSL") && !saved.contains(PASSWORD));
    }
}

#[test]
fn each_refusal_has_its_cause_and_a_fix() {
    let (broker, untrusted) = (Broker::start(), Authority::new("Other"));
    broker.give_scram_password();
    let wrong = format!("{PASSWORD}!");
    let trusting_another =
        format!("security.protocol=SSL\nssl.ca.location={}", untrusted.file.display());
    let plaintext = || "security.protocol=PLAINTEXT".to_owned();
    for (listener, settings, cause) in [
        ("SASL_SSL", broker.sasl_ssl("PLAIN", "ann", &wrong), "the password is wrong"),
        ("SASL_SSL", broker.sasl_ssl("SCRAM-SHA-256", "ann", &wrong), "the password is wrong"),
        ("SASL_SSL", broker.sasl_ssl("SCRAM-SHA-512", "nobody", PASSWORD), "the password is wrong"),
        ("SASL_PLAINTEXT", sasl_plaintext("SCRAM-SHA-256"), "does not take SCRAM-SHA-256"),
        ("SSL", trusting_another, "unknown CA"),
        ("SSL@localhost", broker.ssl(), "for another host"),
        ("MUTUAL", broker.ssl(), "wants a certificate"),
        ("MUTUAL", broker.mutual(&untrusted.issue("ann")), "does not trust"),
        ("MUTUAL", broker.mutual(&broker.authority.issue_expired("ann")), "has expired"),
        ("SSL", plaintext(), "TLS"),
        ("PLAINTEXT", broker.ssl(), "may be a plaintext one"),
        ("SASL_PLAINTEXT", plaintext(), "wants SASL"),
        ("SASL_SSL", broker.ssl(), "wants SASL"),
        ("PLAINTEXT", sasl_plaintext("PLAIN"), "does not use SASL"),
    ] {
        for command in ["topic list", "bench"] {
            broker.run(listener, &settings, command).assert_refused(cause);
        }
    }

    succeeded(broker.run("SSL", &broker.ssl(), "topic create orders"));
    let guest = broker.sasl_ssl("PLAIN", "guest", PASSWORD);
    for command in [
        "topic create other",
        "topic delete orders",
        "produce orders",
        "consume orders",
        "group describe g",
        "cluster describe",
        "bench",
    ] {
        broker
            .run_with_input("SASL_SSL", &guest, command, "line\n")
            .assert_refused("AuthorizationFailed");
    }
}

#[test]
fn the_bench_can_put_tls_on_its_own_cluster() {
    let directory = scratch();
    let line = "bench --tls --duration 200ms --warm-up 0s --consumers 1 --json out.json";
    let text = succeeded(run(stave(line).current_dir(directory.path())));
    assert!(text.contains("TLS for clients, and mutual TLS between brokers"), "{text}");
    let report: Value =
        serde_json::from_slice(&fs::read(directory.path().join("out.json")).unwrap()).unwrap();
    assert_eq!(report["security_protocol"], "SSL");
    assert_eq!(report["runs"][0]["read_back"], 200);
    run(&mut stave("bench --tls --fault slow-follower")).assert_refused("which TLS hides");
}
