//! Keys and users from a JAAS file, and from the variables of Kafka's images.

use std::fs;
use std::os::unix::fs::symlink;

use stave_protocol::settings::jaas::MODULES;
use tempfile::TempDir;

use super::*;
use crate::security::sasl::Mechanism;
use crate::security::tls::ClientAuth;
use crate::security::tls::tests::Site;

const FIXTURES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../protocol/src/settings/store/fixtures");
const TWO_LISTENERS: &str = "KAFKA_LISTENERS=INTERNAL://127.0.0.1:1,OUTSIDE://127.0.0.1:2 \
    KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=INTERNAL:SASL_PLAINTEXT,OUTSIDE:SASL_PLAINTEXT";
const JAAS_FILE: &str = "KAFKA_OPTS=-Djava.security.auth.login.config=HERE/kafka_jaas.conf";
const SSL: &str = "KAFKA_LISTENERS=SSL://127.0.0.1:1";

/// A directory for mounted files, which variables call `HERE`.
struct Container(TempDir);

impl Container {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        fs::create_dir(directory.path().join("certs")).unwrap();
        Self(directory)
    }

    fn save(&self, name: &str, text: &str) {
        let text = text.replace("PLAIN", MODULES[0]).replace("SCRAM", MODULES[1]);
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn copy(&self, from: impl AsRef<Path>, name: &str) {
        fs::copy(Path::new(FIXTURES).join(from), self.0.path().join(name)).unwrap();
    }

    /// The settings, and their warnings as lines.
    fn read(&self, variables: &[&str], overrides: &[String]) -> Result<(Config, String), Problem> {
        let variables = variables.join(" ").replace("HERE", &self.0.path().display().to_string());
        let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let environment = Vec::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
        let mut told = Vec::new();
        let config = Config::read_and_warn(None, &environment, overrides, |one| told.push(one))?;
        Ok((config, told.join("\n")))
    }

    #[track_caller]
    fn assert_refused(&self, variables: &[&str], expected: &str) {
        let said = format!("{:?}", self.read(variables, &[]).unwrap_err());
        assert!(said.contains(expected) && !said.contains("hunter2"), "{said}");
    }
}

fn users(config: &Config) -> Vec<String> {
    let mut all = Vec::new();
    for (listener, policy) in &config.sasl {
        for offer in &policy.offers {
            let users =
                offer.passwords.iter().map(|(name, secret)| format!(" {name}={}", secret.0));
            all.push(format!("{listener} {}{}", offer.mechanism.name(), String::from_iter(users)));
        }
    }
    all
}

fn first_users(config: &Config) -> Vec<String> {
    let all = config.first_users.iter().map(|(&hash, passwords)| {
        let users = passwords.iter().map(|(name, secret)| format!(" {name}={}", secret.0));
        format!("{}{}", Mechanism::Scram(hash).name(), String::from_iter(users))
    });
    all.collect()
}

fn requires_certificates(config: &Config) -> bool {
    matches!(config.protection.listeners["SSL"].profile().client_auth, ClientAuth::Required(_))
}

#[test]
fn a_line_comes_before_a_listeners_section_and_that_before_the_common_one() {
    let container = Container::new();
    container.save(
        "kafka_jaas.conf",
        r#"KafkaServer {
             PLAIN required username="node" password="own" user_a="1\"\\";
             SCRAM required user_s="2";
             PLAIN required user_a="later" user_b="3";
           };
           outside.KafkaServer { PLAIN required user_c="4"; };
           Client { org.apache.zookeeper.server.auth.DigestLoginModule required user_z="${x}"; };"#,
    );
    let variables = [TWO_LISTENERS, JAAS_FILE, "KAFKA_SASL_ENABLED_MECHANISMS=PLAIN,SCRAM-SHA-256"];
    let (config, told) = container.read(&variables, &[]).unwrap();
    let internal = [r#"INTERNAL PLAIN a=1"\ b=3"#, "INTERNAL SCRAM-SHA-256 s=2"];
    assert_eq!(users(&config), [internal, ["OUTSIDE PLAIN c=4", "OUTSIDE SCRAM-SHA-256"]].concat());
    assert_eq!(told, "");

    let line =
        format!("listener.name.OUTSIDE.plain.sasl.jaas.config={} required user_d=x;", MODULES[0]);
    assert_eq!(users(&container.read(&variables, &[line]).unwrap().0)[2], "OUTSIDE PLAIN d=x");
}

#[test]
fn a_jaas_file_is_read_only_if_it_is_needed_and_what_it_cannot_do_is_reported() {
    let container = Container::new();
    let variables = [TWO_LISTENERS, JAAS_FILE, "KAFKA_SASL_ENABLED_MECHANISMS=PLAIN"];
    container.read(&[JAAS_FILE], &[]).unwrap();
    container.assert_refused(&variables, "No such file");
    for (text, expected) in [
        ("KafkaServer {\nx.Ldap required a=hunter2; };", "login module on line 2"),
        ("KafkaServer { PLAIN required user_hunter2=\"\"; };", "is empty or too long"),
    ] {
        container.save("kafka_jaas.conf", text);
        container.assert_refused(&variables, expected);
    }
    for (text, expected) in [
        ("KafkaClient { PLAIN required; };", "no section KafkaServer or outside.KafkaServer"),
        ("OUTSIDE.KafkaServer { PLAIN required user_a=b; };", "reads only outside.KafkaServer"),
        ("KafkaServer { PLAIN required;\nx.Krb5 required user_a=b; };", "line 2 is not supported"),
    ] {
        container.save("kafka_jaas.conf", text);
        let (config, told) = container.read(&variables, &[]).unwrap();
        assert_eq!(users(&config), ["INTERNAL PLAIN", "OUTSIDE PLAIN"]);
        assert!(told.contains(expected), "{told}");
    }
}

#[test]
fn bitnamis_users_reach_the_listeners_that_they_are_for() {
    let container = Container::new();
    container.save("passwords", "1\"; 2\n");
    let variables = "KAFKA_CLIENT_USERS=a,b KAFKA_CLIENT_PASSWORDS_FILE=HERE/passwords \
        KAFKA_INTER_BROKER_PASSWORD=3 KAFKA_CONTROLLER_PASSWORD=4 \
        KAFKA_CFG_LISTENER_NAME_OUTSIDE_SASL_ENABLED_MECHANISMS=SCRAM-SHA-512";
    let (config, told) = container.read(&[TWO_LISTENERS, variables], &[]).unwrap();
    let expected = [
        "INTERNAL PLAIN a=1\" b=2 user=3",
        "INTERNAL SCRAM-SHA-256",
        "INTERNAL SCRAM-SHA-512",
        "OUTSIDE SCRAM-SHA-512",
    ];
    assert_eq!((users(&config), told), (expected.map(str::to_owned).into(), String::new()));
    assert_eq!(first_users(&config), ["SCRAM-SHA-256 a=1\" b=2", "SCRAM-SHA-512 a=1\" b=2"]);
    let uneven = "KAFKA_CLIENT_USERS=a,b KAFKA_CLIENT_PASSWORDS=hunter2";
    container.assert_refused(&[TWO_LISTENERS, uneven], "2 names");

    container.save("kafka_jaas.conf", "KafkaServer { PLAIN required user_c=x; };");
    let (config, _) = container.read(&[TWO_LISTENERS, "KAFKA_MOUNTED_CONF_DIR=HERE"], &[]).unwrap();
    assert_eq!(users(&config)[0], "INTERNAL PLAIN c=x");
}

#[test]
fn bitnamis_users_are_in_no_scram_line_where_they_would_outlive_a_change() {
    let variables = "KAFKA_CLIENT_USERS=a KAFKA_CLIENT_PASSWORDS=1 KAFKA_INTER_BROKER_PASSWORD=3 \
        KAFKA_CFG_SASL_ENABLED_MECHANISMS=SCRAM-SHA-512";
    let lines = [("internal", "user_b=x"), ("outside", "")].map(|(listener, users)| {
        let name = format!("listener.name.{listener}.scram-sha-512.sasl.jaas.config");
        format!("{name}={} required {users};", MODULES[1])
    });
    let (config, told) = Container::new().read(&[TWO_LISTENERS, variables], &lines).unwrap();
    assert_eq!(users(&config), ["INTERNAL SCRAM-SHA-512 b=x", "OUTSIDE SCRAM-SHA-512"]);
    assert_eq!(first_users(&config), ["SCRAM-SHA-512 a=1 user=3"]);
    assert_eq!(told, "");

    let (config, _) = Container::new().read(&[TWO_LISTENERS, variables], &[]).unwrap();
    assert_eq!(users(&config), ["INTERNAL SCRAM-SHA-512", "OUTSIDE SCRAM-SHA-512"]);
    assert_eq!(first_users(&config), ["SCRAM-SHA-512 a=1 user=3"]);
}

#[test]
fn bitnamis_users_are_stored_only_for_scram_and_also_by_a_node_that_is_only_a_controller() {
    let (container, clients) = (Container::new(), "KAFKA_CLIENT_USERS=a KAFKA_CLIENT_PASSWORDS=1");
    let stored = |node: &str, mechanism: &str| {
        let offered = format!("KAFKA_CFG_SASL_ENABLED_MECHANISMS={mechanism}");
        first_users(&container.read(&[node, clients, &offered], &[]).unwrap().0)
    };
    let controller = "KAFKA_PROCESS_ROLES=controller KAFKA_LISTENERS=CONTROLLER://127.0.0.1:1 \
        KAFKA_NODE_ID=1 KAFKA_CONTROLLER_QUORUM_VOTERS=1@127.0.0.1:1";
    for node in [TWO_LISTENERS, controller] {
        assert_eq!(stored(node, "SCRAM-SHA-256"), ["SCRAM-SHA-256 a=1"]);
        assert_eq!(stored(node, "PLAIN"), [""; 0]);
    }
    assert_eq!(stored("", "SCRAM-SHA-256"), [""; 0]);

    let many = String::from_iter((0..=1000).map(|number| format!("{number},")));
    let many = format!("KAFKA_CLIENT_USERS={many} KAFKA_CLIENT_PASSWORDS={many}");
    container.assert_refused(&[TWO_LISTENERS, &many], "more than 1000 users");
    let long = format!("KAFKA_CLIENT_USERS={} KAFKA_CLIENT_PASSWORDS=hunter2", "a".repeat(256));
    container.assert_refused(&[controller, &long], "too long");
}

#[test]
fn a_mounted_jaas_file_comes_before_bitnamis_variables_and_a_named_one_after_them() {
    let container = Container::new();
    container.save("kafka_jaas.conf", "KafkaServer { PLAIN required user_c=x; };");
    let variables = "KAFKA_CLIENT_USERS=a KAFKA_CLIENT_PASSWORDS=1 \
        KAFKA_CFG_SASL_ENABLED_MECHANISMS=PLAIN,SCRAM-SHA-512";
    let read = |file: &str| container.read(&[TWO_LISTENERS, variables, file], &[]).unwrap();
    let (config, told) = read("KAFKA_MOUNTED_CONF_DIR=HERE");
    assert_eq!(users(&config)[0], "INTERNAL PLAIN c=x");
    assert_eq!(first_users(&config), ["SCRAM-SHA-512 a=1"]);
    assert!(told.contains("give the listener outside no JAAS line"), "{told}");
    assert_eq!(users(&read(JAAS_FILE).0)[0], "INTERNAL PLAIN a=1");
}

#[test]
fn bitnamis_user_between_brokers_is_stored_for_the_mechanism_that_brokers_are_given() {
    let stored = |mechanism: &str| {
        let variables = format!(
            "KAFKA_CLIENT_USERS=a KAFKA_CLIENT_PASSWORDS=1 KAFKA_INTER_BROKER_PASSWORD=3 \
             KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL={mechanism}"
        );
        first_users(&Container::new().read(&[TWO_LISTENERS, &variables], &[]).unwrap().0)
    };
    assert_eq!(stored("SCRAM-SHA-512"), ["SCRAM-SHA-256 a=1", "SCRAM-SHA-512 a=1 user=3"]);
    assert_eq!(stored("PLAIN"), ["SCRAM-SHA-256 a=1", "SCRAM-SHA-512 a=1"]);
}

#[test]
fn a_lone_password_is_for_bitnamis_default_user_and_a_lone_name_has_no_password() {
    let container = Container::new();
    let (config, _) = container.read(&[TWO_LISTENERS, "KAFKA_CLIENT_PASSWORDS=1"], &[]).unwrap();
    assert_eq!(users(&config)[0], "INTERNAL PLAIN user=1");
    container.assert_refused(&[TWO_LISTENERS, "KAFKA_CLIENT_PASSWORDS=hunter2,2"], "0 names");
    container.assert_refused(&[TWO_LISTENERS, "KAFKA_CLIENT_USERS=user"], "0 passwords");
}

#[test]
fn bitnamis_clients_are_no_nodes_though_the_controllers_line_lists_them() {
    let mut given = words(
        "controller.listener.names=C listener.security.protocol.map=C:SASL_PLAINTEXT \
         sasl.mechanism.controller.protocol=PLAIN",
    );
    given.push(format!(
        "listener.name.c.plain.sasl.jaas.config={} required username=node password=own \
         user_app=one user_peer=two;",
        MODULES[0]
    ));
    let mut given = source::read(None, &[], &given).unwrap();
    let environment = [("KAFKA_CLIENT_USERS", "app,peer"), ("KAFKA_CLIENT_PASSWORDS", "one,other")];
    let environment = environment.map(|(name, value)| (name.into(), value.into()));
    crate::config::credentials::fill_in(&mut given, &environment, &mut |one| panic!("{one}"))
        .unwrap();
    let settings = BrokerSettings::check(&given).unwrap();
    let (_, nodes) = crate::config::node_login::users(&settings, "C").unwrap();
    assert_eq!(Vec::from_iter(nodes.into_keys()), ["node", "peer"]);
}

#[test]
fn a_mounted_file_of_settings_is_read_only_with_the_variables_of_an_image() {
    let container = Container::new();
    container.save("server.properties", "broker.rack=file\nnum.partitions=7");
    let variables = ["KAFKA_MOUNTED_CONF_DIR=HERE KAFKA_CFG_BROKER_RACK=variable"];
    let (config, told) = container.read(&variables, &[]).unwrap();
    assert_eq!((config.rack.as_deref(), config.default_partitions), (Some("variable"), 7));
    assert!(told.contains("server.properties\" is read"), "{told}");

    let apaches = container.0.path().join("server.properties");
    for (variable, is_read) in [
        ("CLUSTER_ID", true),
        ("KAFKA_NODE_ID", true),
        ("KAFKA_HOME", false),
        ("STAVE_NODE_ID", false),
    ] {
        let mut told = Vec::new();
        let variables = [(variable.into(), "1".into())];
        let found = implied::mounted_file(&variables, &apaches, &mut |one| told.push(one));
        assert_eq!((found.unwrap().is_some(), told.len()), (is_read, 1), "{variable}");
    }
}

#[test]
fn a_mount_that_cannot_be_searched_is_not_taken_for_absent() {
    // Root may enter any directory, so a link to itself stands in for one that is forbidden.
    for (name, target, variables, cause) in [
        ("server.properties", "server.properties", "KAFKA_CFG_NODE_ID=1", "cannot tell whether"),
        ("server.properties", "absent", "KAFKA_CFG_NODE_ID=1", "is a link to a file that does not"),
        ("kafka_jaas.conf", "kafka_jaas.conf", TWO_LISTENERS, "kafka_jaas.conf\\\" is mounted"),
        ("certs/kafka.keystore.jks", "kafka.keystore.jks", SSL, "keystore.jks\\\" is mounted"),
        ("certs/kafka.truststore.jks", "absent", SSL, "truststore.jks\\\" is a link"),
    ] {
        let container = Container::new();
        symlink(target, container.0.path().join(name)).unwrap();
        container.assert_refused(&["KAFKA_MOUNTED_CONF_DIR=HERE", variables], cause);
    }

    let container = Container::new();
    let directory = container.0.path().join("config");
    symlink("config", &directory).unwrap();
    let apaches = directory.join("server.properties");
    let find = |variable: &str| {
        implied::mounted_file(&[(variable.into(), "1".into())], &apaches, &mut |one| {
            panic!("{one}")
        })
    };
    assert!(find("KAFKA_NODE_ID").unwrap_err().cause.contains("cannot tell whether"));
    assert_eq!(find("STAVE_NODE_ID"), Ok(None));
    assert!(implied::unused_volume(&Given::new(), &[directory.to_str().unwrap()]).is_some());
}

#[test]
fn a_broken_link_in_place_of_the_mounted_directory_stops_the_start() {
    let container = Container::new();
    symlink("absent", container.0.path().join("config")).unwrap();
    let variables = ["KAFKA_MOUNTED_CONF_DIR=HERE/config KAFKA_CFG_NODE_ID=1"];
    container.assert_refused(&variables, "config\\\" is a link");
}

#[test]
fn the_controllers_listener_gets_only_bitnamis_user_for_controllers() {
    let given = "controller.listener.names=C listener.security.protocol.map=C:SASL_PLAINTEXT \
                 sasl.mechanism.controller.protocol=PLAIN";
    let mut given = source::read(None, &[], &words(given)).unwrap();
    let names = ["KAFKA_CONTROLLER_PASSWORD", "KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS"];
    let environment = names.map(|name| (name.into(), "x".into()));
    crate::config::credentials::fill_in(&mut given, &environment, &mut |one| panic!("{one}"))
        .unwrap();
    let options = r#""password"="x" "user_controller_user"="x" "username"="controller_user";"#;
    let expected = format!("{} required {options}", MODULES[0]);
    assert_eq!(given["listener.name.c.plain.sasl.jaas.config"], expected);
}

#[test]
fn the_clients_in_a_jaas_file_are_no_nodes_even_to_a_node_that_is_only_a_controller() {
    let nodes = |text: &str, more: &str| {
        let container = Container::new();
        container.save("jaas.conf", text);
        let given = "process.roles=controller listeners=C://:1 controller.listener.names=C \
                     listener.security.protocol.map=C:SASL_PLAINTEXT \
                     sasl.mechanism.controller.protocol=PLAIN";
        let mut given = source::read(None, &[], &[words(given), words(more)].concat()).unwrap();
        let path = container.0.path().join("jaas.conf");
        let option = format!("-Djava.security.auth.login.config={}", path.display());
        let environment = [("KAFKA_OPTS".into(), option.into())];
        crate::config::credentials::fill_in(&mut given, &environment, &mut |one| panic!("{one}"))
            .unwrap();
        let settings = BrokerSettings::check(&given).unwrap();
        let (_, nodes) = crate::config::node_login::users(&settings, "C").unwrap();
        Vec::from_iter(nodes.into_keys())
    };
    let own = r#"PLAIN required username="admin" password="a" user_admin="a""#;
    let common = format!(r#"KafkaServer {{ {own} user_app="b" user_peer="c"; }};"#);
    assert_eq!(nodes(&common, ""), ["admin"]);
    assert_eq!(nodes(&common, "super.users=User:peer"), ["admin", "peer"]);

    let apart = format!(
        r#"c.KafkaServer {{ {own} user_app="b" user_peer="c" user_web="d" user_job="e"; }};
           KafkaServer {{ PLAIN required user_app="b" user_peer="another"; }};
           outside.KafkaServer {{ SCRAM required user_web="d"; PLAIN required user_job="${{x}}"; }};"#
    );
    assert_eq!(nodes(&apart, ""), ["admin", "peer"]);
}

#[test]
fn apaches_variables_name_the_stores_and_the_files_with_their_passwords() {
    let container = Container::new();
    container.copy("keytool.jks", "keys");
    container.copy("trust.p12", "trust");
    for (name, password) in [("a", "sésame€\n"), ("b", "barley\r\n"), ("c", "sesame")] {
        container.save(name, password);
    }
    let variables = "KAFKA_SSL_KEYSTORE_FILENAME=HERE/keys KAFKA_SSL_TRUSTSTORE_FILENAME=HERE/trust \
        KAFKA_SSL_KEYSTORE_CREDENTIALS=HERE/a KAFKA_SSL_KEY_CREDENTIALS=HERE/b \
        KAFKA_SSL_TRUSTSTORE_CREDENTIALS=HERE/c KAFKA_SSL_CLIENT_AUTH=required";
    let (config, told) = container.read(&[SSL, variables], &[]).unwrap();
    assert!(requires_certificates(&config) && told.is_empty(), "{told}");

    let misplaced = "KAFKA_SSL_KEY_CREDENTIALS=hunter2";
    container.assert_refused(&[SSL, variables, misplaced], "that KAFKA_SSL_KEY_CREDENTIALS names");
    container.read(&[variables, misplaced], &[]).unwrap();
    container.assert_refused(&[SSL, "KAFKA_SSL_KEYSTORE_FILENAME=no"], "/etc/kafka/secrets/no");
    let (_, told) = container.read(&[SSL, variables], &Site::new().stores()).unwrap();
    assert!(told.contains("KAFKA_SSL_KEYSTORE_FILENAME does not decide"), "{told}");
}

#[test]
fn bitnamis_mounted_stores_are_found_and_require_clients_certificates() {
    let container = Container::new();
    container.copy("keytool.p12", "certs/kafka.keystore.jks");
    container.copy("trust.jks", "certs/kafka.truststore.jks");
    let base = "KAFKA_MOUNTED_CONF_DIR=HERE KAFKA_CERTIFICATE_PASSWORD=sesame";
    let requires =
        |more| requires_certificates(&container.read(&[SSL, base, more], &[]).unwrap().0);
    assert!(requires(""));
    assert!(!requires("KAFKA_TLS_CLIENT_AUTH=none") && !requires("KAFKA_CFG_SSL_CLIENT_AUTH=none"));
    let both = "KAFKA_TLS_CLIENT_AUTH=required KAFKA_CFG_SSL_CLIENT_AUTH=none";
    container.assert_refused(&[SSL, base, both], "disagree");

    let site = Site::new();
    let stores = site.stores();
    let [keys, trust] = [0, 1].map(|at| stores[at].split_once('=').unwrap().1);
    let pem = fs::read_to_string(keys).unwrap();
    let (key, chain) = pem.split_at(pem.find("-----BEGIN CERTIFICATE").unwrap());
    fs::write(container.0.path().join("certs/kafka.keystore.key"), key).unwrap();
    fs::write(container.0.path().join("certs/kafka.keystore.pem"), chain).unwrap();
    container.copy(trust, "certs/kafka.truststore.pem");
    fs::remove_file(container.0.path().join("certs/kafka.keystore.jks")).unwrap();
    assert!(requires("KAFKA_TLS_TYPE=pem"));
}
