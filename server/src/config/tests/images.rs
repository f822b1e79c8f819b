//! What Kafka's images, charts and operators give a broker.

use super::*;
use crate::security::tls::tests::Site;

const NO_EFFECT: &str = "these Kafka settings have no effect here: ";

/// The node that these variables and this file make, and its warnings. Each line is `NAME=VALUE`,
/// and a variable's name gets `prefix`.
#[track_caller]
fn start(prefix: &str, variables: &str, file: &str) -> (Config, Vec<String>) {
    let pairs = variables.lines().filter_map(|line| line.trim().split_once('='));
    let pairs = pairs.map(|(name, value)| (format!("{prefix}{name}"), value.replace('⏎', "\n")));
    let variables = Vec::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, format!("log.dir=/data\n{file}")).unwrap();
    let mut told = Vec::new();
    let config = Config::read_and_warn(Some(saved.path()), &variables, &[], |one| told.push(one));
    (config.unwrap(), told)
}

/// Each listener for clients, and then the internal port, as what it binds and what it advertises.
fn ports(config: &Config) -> Vec<String> {
    let clients = config.listeners.iter().map(|one| (&one.bind, &one.advertised));
    let all = clients.chain([(&config.internal, &config.internal_advertised)]);
    all.map(|(bind, advertised)| format!("{bind} as {advertised}")).collect()
}

#[test]
fn listeners_follow_from_the_advertised_ones() {
    let map = "listener.security.protocol.map=IN:PLAINTEXT,HOST:PLAINTEXT";
    let both = "IN://kafka:29092,HOST://localhost:9092";
    let (config, _) = start("KAFKA_", &format!("ADVERTISED_LISTENERS={both}\nLISTENERS="), map);
    assert_eq!(ports(&config)[..2], [":29092 as kafka:29092", ":9092 as localhost:9092"]);
    let in_file = ports(&load(&format!("{map} advertised.listeners={both}")));
    assert_eq!(in_file[..2], [":29092 as kafka:29092", "localhost:9092 as localhost:9092"]);

    let voter = "node.id=1 controller.quorum.voters=11@b:7,1@a:8 advertised.listeners";
    assert_eq!(
        ports(&load(&format!("{voter}=PLAINTEXT://[::2]:1"))),
        [":1 as [::2]:1", ":8 as a:8"]
    );
    assert_eq!(ports(&load(&format!("{voter}=PLAINTEXT://a:1,CONTROLLER://a:2")))[1], ":2 as a:8");
    assert_refused("advertised.listeners=a:1", "advertised.listeners", "write it like");
}

#[test]
fn loopback_is_widened_only_for_the_clients_of_kafkas_images() {
    let local = "ADVERTISED_LISTENERS=PLAINTEXT://localhost:1,CONTROLLER://localhost:2";
    for (prefix, host) in [("KAFKA_", ""), ("STAVE_", "localhost")] {
        let (config, _) = start(prefix, local, "");
        assert_eq!([&config.listeners[0].bind.host, &config.internal.host], [host, "localhost"]);
    }
}

#[test]
fn bitnamis_variable_asks_the_clients_of_one_listener_for_certificates() {
    let variables = [("KAFKA_TLS_SASL_SSL_CLIENT_AUTH".into(), "required".into())];
    let given = crate::config::environment::settings(&variables).unwrap();
    assert_eq!(given["listener.name.sasl_ssl.ssl.client.auth"], "required");
}

#[test]
fn a_lone_bootstrap_server_starts_with_sasl_between_brokers_as_a_lone_voter_does() {
    let config = load(
        "listeners=SASL_PLAINTEXT://:1,CONTROLLER://:2 advertised.listeners=SASL_PLAINTEXT://kafka:1 \
         inter.broker.listener.name=SASL_PLAINTEXT sasl.enabled.mechanisms=SCRAM-SHA-256 \
         controller.quorum.bootstrap.servers=localhost:2",
    );
    assert_eq!(config.internal.host, "127.0.0.1");
}

#[test]
fn only_a_lone_voter_may_have_an_empty_host() {
    let voters = "node.id=1 listeners=PLAINTEXT://:1,CONTROLLER://:2 controller.quorum.voters=1@:2";
    assert_eq!(load(voters).voters[&BrokerId(1)], address("localhost", 2));
    assert_refused(&format!("{voters},2@b:2"), "is not id@host:port", "list the voters");
}

#[test]
fn listeners_that_are_given_or_misspelt_are_never_widened() {
    for name in ["listeners", "listener"] {
        let own = format!("{name}=PLAINTEXT://127.0.0.1:9092");
        let (config, _) = start("KAFKA_", "ADVERTISED_LISTENERS=PLAINTEXT://kafka:1", &own);
        assert_eq!(ports(&config)[0], "127.0.0.1:9092 as kafka:1");
    }
}

#[test]
fn a_volume_that_would_stay_empty_is_reported() {
    let volume = tempfile::tempdir().unwrap();
    let volumes = ["/absent", volume.path().to_str().unwrap()];
    assert!(implied::unused_volume(&Given::new(), &volumes).unwrap().contains(volumes[1]));
    assert_eq!(implied::unused_volume(&Given::new(), &volumes[..1]), None);
    let placed = Given::from([("log.dir".into(), "/data".into())]);
    assert_eq!(implied::unused_volume(&placed, &volumes), None);
}

#[test]
fn apaches_image_with_controllers_apart_from_brokers() {
    let shared = "CONTROLLER_QUORUM_VOTERS=1@c1:9093,2@c2:9093,3@c3:9093
        CONTROLLER_LISTENER_NAMES=CONTROLLER
        INTER_BROKER_LISTENER_NAME=PLAINTEXT
        SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR=1
        JMX_PORT=9101";
    let controller = "NODE_ID=2\nPROCESS_ROLES=controller\nLISTENERS=CONTROLLER://:9093";
    let (config, told) = start("KAFKA_", &format!("{shared}\n{controller}"), "");
    assert_eq!(ports(&config), [":9093 as c2:9093"]);
    assert_eq!(told, [format!("{NO_EFFECT}share.coordinator.state.topic.min.isr")]);

    let broker = "NODE_ID=4
        PROCESS_ROLES=broker
        ADVERTISED_LISTENERS=PLAINTEXT_HOST://localhost:29092,PLAINTEXT://b4:19092
        LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT";
    assert_eq!(
        ports(&start("KAFKA_", &format!("{shared}\n{broker}"), "").0),
        [":29092 as localhost:29092", ":19092 as b4:19092", ":20092 as b4:20092"]
    );
}

#[test]
fn a_single_node_with_tls_between_brokers_keeps_its_internal_port_to_itself() {
    let site = Site::new();
    let variables = "NODE_ID=1
        PROCESS_ROLES=broker,controller
        CONTROLLER_QUORUM_VOTERS=1@broker:29093
        ADVERTISED_LISTENERS=SSL://localhost:9093,SSL-INTERNAL://broker:19093
        LISTENER_SECURITY_PROTOCOL_MAP=SSL:SSL,SSL-INTERNAL:SSL,CONTROLLER:PLAINTEXT
        INTER_BROKER_LISTENER_NAME=SSL-INTERNAL
        SSL_CLIENT_AUTH=required
        LISTENERS=SSL://:9093,SSL-INTERNAL://:19093,CONTROLLER://";
    for host in ["", "broker"] {
        let variables = format!("{variables}{host}:29093");
        let (config, told) = start("KAFKA_", &variables, &site.stores().join("\n"));
        assert_eq!(ports(&config)[2], "127.0.0.1:29093 as 127.0.0.1:29093");
        assert_eq!(config.voters[&BrokerId(1)], config.internal);
        assert!(matches!(&told[..], [only] if only.contains("listens only on 127.0.0.1:29093")));
    }
    let broker = "process.roles=broker node.id=2 controller.quorum.voters=1@broker:29093 \
        listeners=SSL://:1 inter.broker.listener.name=SSL";
    let broker = format!("{broker} {}", site.stores().join(" "));
    assert_refused(&broker, "replication uses the internal port", "CONTROLLER:SSL");
}

#[test]
fn confluents_image_with_its_own_settings_and_a_jaas_line_over_several_lines() {
    let variables = r#"NODE_ID=1
        PROCESS_ROLES=broker,controller
        CONTROLLER_QUORUM_VOTERS=1@broker:29093
        LISTENERS=PLAINTEXT://broker:29092,CONTROLLER://broker:29093,HOST://0.0.0.0:9092
        ADVERTISED_LISTENERS=PLAINTEXT://broker:29092,HOST://localhost:9092
        LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,HOST:SASL_PLAINTEXT
        LISTENER_NAME_HOST_SASL_ENABLED_MECHANISMS=PLAIN
        LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG=org.apache.kafka.common.security.plain.PlainLoginModule required \⏎  user_ann="one" \⏎  user_bob="two";⏎
        CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR=1
        METRIC_REPORTERS=io.confluent.metrics.reporter.ConfluentMetricsReporter
        LOG4J_LOGGERS=kafka.controller=INFO
        REST_HOST_NAME=rest-proxy"#;
    let (config, told) = start("KAFKA_", variables, "");
    assert_eq!(ports(&config)[1], "0.0.0.0:9092 as localhost:9092");
    assert_eq!(config.sasl["HOST"].offers[0].passwords["bob"].0, "two");
    let listed = format!("{NO_EFFECT}confluent.license.topic.replication.factor, metric.reporters");
    assert!(matches!(&told[..], [all, own] if *all == listed && own.contains("metrics.listener")));
}

#[test]
fn bitnamis_image_with_empty_hosts_and_a_listener_named_after_its_protocol() {
    let variables = r#"ENABLE_KRAFT=yes
        VOLUME_DIR=/bitnami/kafka
        CFG_NODE_ID=0
        CFG_PROCESS_ROLES=controller,broker
        CFG_CONTROLLER_QUORUM_VOTERS=0@kafka-0:9093,1@kafka-1:9093,2@kafka-2:9093
        CFG_LISTENERS=PLAINTEXT://:9092,CONTROLLER://:9093,SASL_PLAINTEXT://:9094
        CFG_ADVERTISED_LISTENERS=PLAINTEXT://:9092,SASL_PLAINTEXT://localhost:9094
        CFG_LISTENER_NAME_SASL_PLAINTEXT_SASL_ENABLED_MECHANISMS=PLAIN
        CFG_LISTENER_NAME_SASL_PLAINTEXT_PLAIN_SASL_JAAS_CONFIG=org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="one";"#;
    // The chart's file says where Kafka's own log goes, with a name that is close to `log.dir`.
    let (config, told) = start("KAFKA_", variables, "logs.dir=/opt/bitnami/kafka/logs");
    let own = format!(":9092 as {}:9092", crate::net::full_name());
    assert_eq!(ports(&config), [&own, ":9094 as localhost:9094", ":9093 as kafka-0:9093"]);
    assert_eq!(config.sasl["SASL_PLAINTEXT"].offers[0].passwords["ann"].0, "one");
    assert_eq!(config.log_dirs, [Path::new("/data")]);
    assert!(matches!(&told[..], [only] if only.contains("\"logs.dir\"")), "{told:?}");
}

#[test]
fn strimzis_file_with_ports_in_its_listeners_names_and_stores_for_each() {
    let site = Site::new();
    site.issue("my-kafka", "my-0.brokers.svc");
    let mut file = "node.id=0
        process.roles=broker,controller
        controller.listener.names=CONTROLPLANE-9090
        controller.quorum.voters=0@my-0.brokers.svc:9090,1@my-1.brokers.svc:9090
        listeners=CONTROLPLANE-9090://0.0.0.0:9090,REPLICATION-9091://0.0.0.0:9091,PLAIN-9092://0.0.0.0:9092
        advertised.listeners=CONTROLPLANE-9090://my-0.brokers.svc:9090,REPLICATION-9091://my-0.brokers.svc:9091,PLAIN-9092://my-0.brokers.svc:9092
        listener.security.protocol.map=CONTROLPLANE-9090:SSL,REPLICATION-9091:SSL,PLAIN-9092:PLAINTEXT
        inter.broker.listener.name=REPLICATION-9091
        sasl.enabled.mechanisms=
        ssl.endpoint.identification.algorithm=HTTPS
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:CN=my-kafka;User:CN=my-entity-topic-operator,O=io.strimzi
        config.providers=strimzienv
        config.providers.strimzienv.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
        config.providers.strimzienv.param.allowlist.pattern=.*
        broker.rack=${strimzienv:RACK}
        cruise.control.metrics.topic=strimzi.cruisecontrol.metrics
        log.dirs=/var/lib/kafka/data-0/kafka-log0
        metadata.log.dir=/var/lib/kafka/data-0/kafka-log0\n"
        .to_owned();
    for listener in ["controlplane-9090", "replication-9091"] {
        for setting in site.stores().into_iter().chain(["ssl.client.auth=required".to_owned()]) {
            file += &format!("listener.name.{listener}.{setting}\n");
        }
    }
    let variables = "RACK=zone-a\nKAFKA_HOME=/opt/kafka\nKAFKA_EXPORTER_HOME=/opt/kafka-exporter";
    let (config, told) = start("", variables, &file);
    assert_eq!(ports(&config)[2], "0.0.0.0:9090 as my-0.brokers.svc:9090");
    assert!(config.protection.internal.is_some() && config.directories().len() == 1);
    assert_eq!(config.rack.as_deref(), Some("zone-a"));
    let listed = format!("{NO_EFFECT}cruise.control.metrics.topic");
    assert!(matches!(&told[..], [only] if only.starts_with(&listed)), "{told:?}");
}

#[test]
fn testcontainers_with_a_mapped_port_and_both_names_for_the_id() {
    let variables = "BROKER_ID=1
        NODE_ID=1
        PROCESS_ROLES=broker,controller
        CONTROLLER_QUORUM_VOTERS=1@localhost:9094
        LISTENERS=PLAINTEXT://0.0.0.0:9093,BROKER://0.0.0.0:9092,CONTROLLER://0.0.0.0:9094,TC-0://kafka:19092
        ADVERTISED_LISTENERS=PLAINTEXT://localhost:32771,BROKER://3f2a9c:9092,TC-0://kafka:19092
        LISTENER_SECURITY_PROTOCOL_MAP=BROKER:PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TC-0:PLAINTEXT
        INTER_BROKER_LISTENER_NAME=BROKER
        REST_BOOTSTRAP_SERVERS=PLAINTEXT://0.0.0.0:9093
        OFFSETS_TOPIC_NUM_PARTITIONS=1
        LOG_FLUSH_INTERVAL_MESSAGES=9223372036854775807";
    let (config, told) = start("KAFKA_", variables, "");
    assert_eq!(ports(&config)[0], "0.0.0.0:9093 as localhost:32771");
    assert_eq!(told, [format!("{NO_EFFECT}log.flush.interval.messages")]);
}
