//! A broker whose only listener has SASL: its first user, `stave user`, and its secrets.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeConfigsRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::Signal;
use serde_json::{Value, json};
use stave_bench::{DataDirectory, Port};

use crate::harness::command::{Exit, Job, paths_under, run, run_with_input, scratch, stave};
use crate::harness::wire::Socket;
use crate::harness::{WAIT_TIMEOUT, eventually};
use crate::metrics::await_metrics;

const JAAS: &str = "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config";
const MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
const ADMINS: &str = "first-4dmin-pw";
const ANNS: &str = "stored pw, é=";

struct Node {
    directory: DataDirectory,
    port: Port,
    metrics: Port,
}

impl Node {
    fn new() -> Self {
        let reserve = || Port::reserve(None).unwrap();
        let node = Self { directory: scratch(), port: reserve(), metrics: reserve() };
        let settings = format!(
            "listeners=SASL_PLAINTEXT://{}\nmetrics.listener={}\nlog.dirs=data\nnum.shards=2\n\
             journal.bytes=1048576\nconnection.failed.authentication.delay.ms=0\n\
             sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN\n\
             {JAAS}={MODULE} \\\n  user_admin=\"{ADMINS}\";",
            node.port.address(),
            node.metrics.address()
        );
        fs::write(node.path("server.properties"), settings).unwrap();
        let client = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n\
             sasl.jaas.config={MODULE} username=\"admin\" password=\"{ADMINS}\";"
        );
        fs::write(node.path("admin.properties"), client).unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = stave(line);
        command.current_dir(self.directory.path());
        command
    }

    fn start(&self, log_level: &str) -> Job {
        let job = Job::start(self.command("serve server.properties").env("RUST_LOG", log_level));
        self.connect();
        job
    }

    fn connect(&self) -> Socket {
        eventually("the broker answers", || Socket::answering(&self.port.address().to_string()))
    }

    fn log_in(&self, user: &str, password: &str) -> Option<Socket> {
        let mut socket = self.connect();
        socket.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1);
        let token = format!("\0{user}\0{password}").into();
        let response = socket.call(&SaslAuthenticateRequest::default().with_auth_bytes(token), 1);
        (response.error_code == 0).then_some(socket)
    }

    /// `stave user`, as the administrator.
    fn user(&self, line: &str, input: &str) -> Exit {
        let address = self.port.address();
        let line =
            format!("user {line} --bootstrap-server {address} --command-config admin.properties");
        run_with_input(&mut self.command(&line), input)
    }

    #[track_caller]
    fn json(&self, line: &str, input: &str) -> Value {
        let exit = self.user(&format!("{line} --json"), input);
        serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{exit:#?}"))
    }
}

#[test]
fn the_first_administrator_makes_a_user_who_outlives_a_crash_until_it_is_deleted() {
    let node = Node::new();
    let broker = node.start("info,openraft=off");
    assert_eq!(node.json("list", ""), json!({ "users": [] }));
    for input in ["", "\n", "two\nlines\n", &"x".repeat(5000)] {
        node.user("set ann", input).assert_refused("cannot read the password");
    }
    node.json("set ann", "an older one");
    let credential = |mechanism| json!({ "mechanism": mechanism, "iterations": 5000 });
    let both = ["SCRAM-SHA-256", "SCRAM-SHA-512"].map(credential);
    let ann = json!({ "name": "ann", "credentials": both });
    assert_eq!(node.json("set ann --iterations 5000", &format!("\u{feff}{ANNS}\r\n")), ann);

    drop(broker);
    let _broker = node.start("info,openraft=off");
    assert_eq!(node.json("list", ""), json!({ "users": [ann] }));
    assert!(node.user("list", "").stdout.contains("ann   SCRAM-SHA-512  5000"));
    assert!(node.log_in("ann", "an older one").is_none());
    let librdkafka: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", node.port.address().to_string())
        .set("security.protocol", "SASL_PLAINTEXT")
        .set("sasl.mechanism", "PLAIN")
        .set("sasl.username", "ann")
        .set("sasl.password", ANNS)
        .create()
        .unwrap();
    assert_eq!(librdkafka.fetch_metadata(None, WAIT_TIMEOUT).unwrap().brokers().len(), 1);

    let deleted = |deleted| json!({ "name": "ann", "deleted": deleted });
    assert_eq!(node.json("delete ann --mechanism SCRAM-SHA-256", ""), deleted(true));
    assert!(node.log_in("ann", ANNS).is_some());
    assert_eq!(node.json("delete ann", ""), deleted(true));
    assert!(node.log_in("ann", ANNS).is_none());
    node.user("delete ann", "").assert_refused("there is no stored user ann");
    assert_eq!(node.json("delete ann --if-exists", ""), deleted(false));
}

#[test]
fn a_jaas_file_has_the_first_user_and_a_listener_without_any_is_reported() {
    const LOCKED: &str = "nobody can log in to the listener SASL_PLAINTEXT";
    let node = Node::new();
    let settings = fs::read_to_string(node.path("server.properties")).unwrap();
    fs::write(node.path("server.properties"), settings.split_once(JAAS).unwrap().0).unwrap();
    let client = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512";
    fs::write(node.path("admin.properties"), client).unwrap();
    let sections = format!(
        "KafkaServer {{ {MODULE} user_admin=\"{ADMINS}\"; }};\n\
         KafkaClient {{ {MODULE} username=\"admin\" password=\"{ADMINS}\"; }};"
    );
    fs::write(node.path("jaas.conf"), sections).unwrap();
    let with_file = |line: &str| {
        let mut command = node.command(line);
        command.env("KAFKA_OPTS", "-Djava.security.auth.login.config=jaas.conf");
        command
    };
    let is_reported = |mut doctor: Command| run(&mut doctor).stdout.contains(LOCKED);
    let doctor = "doctor server.properties --json";
    assert!(is_reported(node.command(doctor)) && !is_reported(with_file(doctor)));

    let broker = node.start("warn");
    eventually("the broker warns", || broker.printed("stderr").contains(LOCKED).then_some(()));
    drop(broker);

    let broker = Job::start(&mut with_file("serve server.properties"));
    assert!(node.log_in("admin", ADMINS).is_some());
    let address = node.port.address();
    let set =
        format!("user set ann --bootstrap-server {address} --command-config admin.properties");
    let set = run_with_input(&mut with_file(&set), ANNS);
    assert_eq!(set.code, Some(0), "{set:#?}");
    assert!(!broker.end_with(Signal::TERM).stderr.contains(LOCKED));
    assert!(!is_reported(node.command(doctor)));
}

#[test]
fn no_secret_is_in_the_log_the_metrics_the_settings_an_error_or_the_data() {
    const GUESS: &str = "a-wr0ng-guess";
    const SALTED: &str = "a salted password of 32 bytes...";
    let node = Node::new();
    let broker = node.start("trace");
    let mut shown = Vec::new();

    let set = node.user("set ann", ANNS);
    assert!(node.log_in("ann", ANNS).is_some(), "{set:#?}");
    // The second has the password where the name belongs.
    assert!(node.log_in("ann", GUESS).is_none() && node.log_in(ANNS, "ann").is_none());
    let mut admin = node.log_in("admin", ADMINS).unwrap();
    let upsertion = ScramCredentialUpsertion::default()
        .with_name("bob".into())
        .with_mechanism(1)
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(SALTED.into());
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
    assert_eq!(admin.call(&request, 0).results[0].error_code, 0);

    let resource = DescribeConfigsResource::default().with_resource_type(4);
    let resource = resource.with_resource_name("1".into()).with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_include_synonyms(true);
    let settings = admin.call(&request.with_resources(vec![resource]), 4).results.remove(0).configs;
    assert!(settings.iter().any(|setting| &*setting.name == JAAS && setting.is_sensitive));
    shown.push(("DescribeConfigs", format!("{settings:?}")));
    shown.push(("the metrics", await_metrics(&node.metrics.address().to_string(), &[])));
    let log = broker.end_with(Signal::TERM).stderr;
    assert!(log.contains("TRACE") && log.contains("the password of the user \"ann\" is wrong"));
    shown.extend([("the log", log), ("stave user", set.stdout + &set.stderr)]);

    let doctor = run(&mut node.command("doctor server.properties"));
    shown.push(("stave doctor", doctor.stdout + &doctor.stderr));
    for mistake in [
        format!("{JAAS}={MODULE} user_admin=\"{ADMINS}\""),
        format!("{JAAS}={MODULE} user_admin {ADMINS};"),
        format!("sasl.enabled.mechanisms=PLAIN {JAAS}={MODULE} user_admin=\"{ADMINS}\";"),
        format!("connections.max.reauth.ms=0 {JAAS}={MODULE} user_admin=\"{ADMINS}\";"),
    ] {
        for command in ["serve", "doctor"] {
            let line = format!("{command} server.properties --override");
            let exit = run(node.command(&line).arg(&mistake));
            assert_eq!(exit.code, Some(1), "{exit:#?}");
            shown.push(("a refusal to start", exit.stdout + &exit.stderr));
        }
    }

    let shown = shown.into_iter().map(|(place, text)| (PathBuf::from(place), text.into_bytes()));
    let secrets = [ADMINS, ANNS, GUESS, SALTED].map(spellings).concat();
    for (place, bytes) in shown.chain(files(&node.path("data"))) {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!secrets.iter().any(|secret| text.contains(secret)), "{place:?} has a secret");
    }
    let raft = files(&node.path("data/metadata"));
    assert!(raft.iter().any(|(_, bytes)| String::from_utf8_lossy(bytes).contains("bob")));
    for (path, _) in raft {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

/// As text, as `Debug` shows bytes, and in base64.
fn spellings(secret: &str) -> Vec<String> {
    let numbers = format!("{:?}", secret.as_bytes()).trim_matches(['[', ']']).to_owned();
    vec![secret.to_owned(), numbers, BASE64.encode(secret)]
}

fn files(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = paths_under(directory).into_iter();
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}
