//! Settings as an operator gives them, through [`Config::load`].

mod credentials;
mod docs;
mod dynamic;
mod environment;
mod files;
mod images;
mod kafka;
mod limits;
mod network;
mod node_login;
mod protection;
mod providers;
mod sasl;
mod topics;

use super::*;

fn words(settings: &str) -> Vec<String> {
    settings.split_whitespace().map(str::to_owned).collect()
}

fn load(settings: &str) -> Config {
    Config::load(None, &words(settings)).unwrap()
}

fn warnings(settings: &str) -> Vec<String> {
    foreign::warnings(&source::read(None, &[], &words(settings)).unwrap())
}

#[track_caller]
fn assert_refused(settings: &str, cause: &str, fix: &str) {
    let error = Config::load(None, &words(settings)).unwrap_err();
    assert!(error.to_string().contains(cause) && error.fix.contains(fix), "{error:?}");
}

fn address(host: &str, port: u16) -> Address {
    Address { host: host.to_owned(), port }
}

#[test]
fn a_migration_policy_may_be_in_any_case() {
    let setting = "group.consumer.migration.policy=UPGRADE";
    assert_eq!(load(setting).groups.migration_policy, MigrationPolicy::Upgrade);
    assert!(warnings(setting).is_empty());
    for value in ["", "both"] {
        let setting = format!("group.consumer.migration.policy={value}");
        assert_refused(&setting, "no such policy", "bidirectional");
    }
}

#[test]
fn with_no_settings_it_is_one_node_on_loopback() {
    let config = load("");
    let loopback = address("127.0.0.1", 9092);
    let listener = Listener {
        name: "PLAINTEXT".into(),
        protocol: Protocol::Plaintext,
        bind: loopback.clone(),
        advertised: loopback,
    };
    assert_eq!(config.listeners, [listener]);
    assert_eq!(config.voters, BTreeMap::from([(config.node_id, address("127.0.0.1", 0))]));
    assert_eq!(config.log_dirs, [std::env::current_dir().unwrap().join("stave-data")]);
    assert_eq!(
        (config.cluster_defaults.replication_factor, config.cluster_defaults.min_insync_replicas),
        (None, None)
    );
    assert_eq!(config.replica_lag_max, Duration::from_secs(10));
    assert!(config.auto_create_topics && !config.unclean_leader_election && !config.allow_tmpfs);
}

#[test]
fn given_values_reach_their_fields() {
    let config = load(
        "broker.id=7 broker.rack=east log.dir=/d num.shards=3 auto.create.topics.enable=FALSE \
         default.replication.factor=2 min.insync.replicas=2 unclean.leader.election.enable=true \
         connections.max.idle.ms=-1 num.partitions=4 num.partitions=5",
    );
    assert_eq!((config.node_id, config.rack.as_deref()), (BrokerId(7), Some("east")));
    assert_eq!((config.log_dirs[0].as_path(), config.shards), (Path::new("/d"), 3));
    assert_eq!(config.cluster_defaults.replication_factor, Some(2));
    assert_eq!(config.cluster_defaults.min_insync_replicas, Some(2));
    assert_eq!((config.default_partitions, config.connection_idle_max), (5, NEVER));
    assert!(!config.auto_create_topics && config.unclean_leader_election);
    assert_eq!(load("log.dir=/d log.dirs=/e,/f,").log_dirs, ["/e", "/f"].map(Path::new));
}

#[test]
fn a_bad_value_names_the_setting_the_value_and_the_fix() {
    assert_refused("num.shards=0", "num.shards=\"0\"", "from 1 to 1024");
    assert_refused("node.id=", "node.id=\"\"", "a whole number");
    assert_refused("node.id=-0", "node.id=\"-0\"", "from 0 to");
    assert_refused("memory.bytes=1000000", "too little", "or lower num.shards");
    assert_refused("delete.topic.enable=yes", "delete.topic.enable=\"yes\"", "true or false");
    assert_refused("log.retention.hours=1#day", "log.retention.hours=\"1#day\"", "a comment");
    assert_refused("journal.bytes=2000000", "journal.bytes=2000000", "journal.bytes=2002944");
    assert_refused("broker.session.timeout.ms=200", "interval.ms=200", "several heartbeats");
    assert_refused("node.id=1 broker.id=2", "disagree", "remove broker.id");
    for path in ["\"/data\"", "/a,'/b'", "~/data", "$DATA"] {
        assert_refused(&format!("log.dirs={path}"), "no meaning here", "without quotes");
    }
    assert_refused("log.dirs=${DATA}", "placeholder", "${env:NAME}");
    assert_refused("log.dirs=", "no directory", "name one");
    assert_refused("num.shards", "\"num.shards\" is not KEY=VALUE", "--override");
}

#[test]
fn only_kafkas_own_replica_selector_is_accepted() {
    let given = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    assert!(load(given).engine_config().follower_reads && warnings(given).is_empty());
    assert!(!load("").follower_reads && !load("replica.selector.class=").follower_reads);
    assert_refused("replica.selector.class=my.Own", "\"my.Own\"", "RackAwareReplicaSelector");
}

#[test]
fn an_internal_topic_has_settings_of_its_own() {
    let copies = |settings| load(settings).internal_topics["__consumer_offsets"].replication_factor;
    assert_eq!(copies("default.replication.factor=1"), None);
    assert_eq!(copies("offsets.topic.replication.factor=2"), Some(2));

    let config = load("transaction.state.log.min.isr=3");
    let topic = &config.internal_topics["__transaction_state"];
    assert_eq!(topic::check(&topic.settings), Ok(()));
    assert_eq!(topic::min_insync_replicas(&topic.settings), Some(3));
    assert_eq!((topic.partitions, &*topic.settings["cleanup.policy"]), (50, "compact"));
}

#[test]
fn both_ends_of_every_range_fit_their_fields() {
    for &(name, kind, default) in broker::SETTINGS {
        assert!(default.is_none_or(|value| kind.admits(value)), "{name}");
        let kind::Kind::Integer(least, most) = kind else { continue };
        for value in [least, most] {
            if let Err(error) = Config::load(None, &[format!("{name}={value}")]) {
                let fix = &error.fix;
                let relative = ["heartbeats", "num.shards", "raise the other", "ip.overrides"];
                assert!(relative.iter().any(|words| fix.contains(words)), "{error:?}");
            }
        }
    }
}

#[test]
fn a_setting_for_safety_that_is_not_supported_stops_the_start() {
    assert_refused("authorizer.class.name=Standard", "access control", "remove it");
    assert_refused("security.inter.broker.protocol=TLS", "not a protocol", "SASL_SSL");
    assert_refused("zookeeper.connect=zk:2181", "ZooKeeper", "controller.quorum.voters");
    let harmless = load("authorizer.class.name= security.inter.broker.protocol=plaintext");
    assert_eq!(Config { disclosed: load("").disclosed, ..harmless }, load(""));
}

#[test]
fn kafkas_own_authorizer_is_known_by_both_its_names() {
    for class in ["org.apache.kafka.metadata.authorizer.Standard", "kafka.security.authorizer.Acl"]
    {
        let on = format!("authorizer.class.name={class}Authorizer");
        let authorizer =
            load(&format!("{on} super.users=User:CN=a,O=b;User:c;")).authorizer.unwrap();
        assert_eq!(Vec::from_iter(authorizer.super_users), ["User:CN=a,O=b", "User:c"]);
        assert!(!authorizer.is_open);
        let open = format!("{on} allow.everyone.if.no.acl.found=true");
        assert!(load(&open).authorizer.unwrap().is_open && warnings(&open).is_empty());
        assert_refused(&format!("{on} super.users=alice"), "principals", "User:alice;User:bob");
        assert_refused(&format!("{on} super.users=User:a,User:b"), "semicolons", "User:alice;");
    }
    assert_eq!(load("super.users=User:a").authorizer, None);
    assert!(warnings("super.users=User:a")[0].contains("every client may do anything"));
}

#[test]
fn a_misspelt_setting_stops_the_start_only_if_its_loss_is_unsafe() {
    for (given, meant) in [
        ("authoriser.class.name=Standard", "authorizer.class.name"),
        ("zookeeper.conect=zk:2181", "zookeeper.connect"),
        ("min.in.sync.replicas=3", "min.insync.replicas"),
        ("MIN_INSYNC_REPLICAS=2", "min.insync.replicas"),
        ("log.retension.hours=-1", "log.retention.hours"),
        ("retention.ms=9999999999", "log.retention.ms"),
        ("logs.dirs=/data", "log.dirs"),
        ("controller.quorum.voter=1@a:1", "controller.quorum.voters"),
        ("listener=SSL://a:1", "listeners"),
    ] {
        assert_refused(given, &format!("did you mean {meant}?"), "or remove it");
    }
    let harmless = "log.retension.hours=24 min.insync.replica=1 authoriser.class.name= num.shard=1";
    assert_eq!((load(harmless), warnings(harmless).len()), (load(""), 4));
    assert_eq!(load("logs.dirs=/old log.dirs=/new").log_dirs, [Path::new("/new")]);
}

#[test]
fn kafkas_other_settings_share_one_warning_without_their_values() {
    assert_eq!(
        warnings(
            "num.io.threads=8 password.encoder.secret=secret log.preallocate=true log.roll.hours=1"
        ),
        [
            "these Kafka settings have no effect here: log.preallocate, num.io.threads, password.encoder.secret"
        ]
    );
}

#[test]
fn an_unknown_setting_warns_and_suggests_the_nearest_name() {
    for (given, hint) in [
        ("log.retension.hours", "; did you mean log.retention.hours?"),
        ("NUM_SHARDS", "; did you mean num.shards?"),
        ("authoriser.class.name", "; did you mean authorizer.class.name?"),
        ("retention.ms", "; it is a topic's, and a broker's is log.retention.ms"),
        ("metrics.listner", "; did you mean metrics.listener?"),
        ("colour", ""),
    ] {
        let expected = format!("ignoring the unknown setting \"{given}\"{hint}");
        assert_eq!(warnings(&format!("{given}=1")), [expected]);
    }
}

#[test]
fn a_controller_needs_no_directory_but_that_of_its_metadata() {
    let settings = "process.roles=controller listeners=CONTROLLER://:9093 metadata.log.dir=/raft";
    assert_eq!(load(settings).directories(), [Path::new("/raft")]);
}

#[test]
fn a_protection_that_would_not_take_effect_stops_the_start() {
    let map = "listener.security.protocol.map";
    let with_controller = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093";
    assert_refused(&format!("{with_controller} {map}=CONTROLER:SSL"), "listener CONTROLLER", "SSL");
    assert_refused(&format!("{map}=CONTROLLER:SSL"), "is to use SSL", "CONTROLLER://");
    assert_refused("listener.name.a.principal.builder.class=Own", "listener.name.a.", "remove");
}

#[test]
fn no_line_of_a_key_that_was_pasted_without_backslashes_is_logged() {
    for start in ["ssl.keystore.key=", "ssl.keystore.key=\n"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let key = "-----BEGIN PRIVATE KEY-----\nSECRET\n-----END PRIVATE KEY-----";
        std::fs::write(&file, [start, key].concat()).unwrap();
        let read = Config::read_and_warn(Some(file.path()), &[], &[], |line| panic!("{line}"));
        let error = read.unwrap_err().to_string();
        assert!(error.contains("cut short") && !error.contains("SECRET"), "{error}");
    }
}

#[test]
fn the_session_timeout_follows_the_interval_and_the_round_trip_unless_it_is_set() {
    let timeout_ms = |settings, round_trip_ms| {
        let round_trip = std::time::Duration::from_millis(round_trip_ms);
        load(settings).session.timeout(round_trip).as_millis()
    };
    assert_eq!([timeout_ms("", 0), timeout_ms("", 300)], [1200, 2400]);
    assert_eq!(timeout_ms("broker.heartbeat.interval.ms=2000", 0), 9000);
    assert_eq!(timeout_ms("broker.session.timeout.ms=5000", 300), 5000);
}
