//! Settings from environment variables.

use std::os::unix::ffi::OsStringExt;

use super::*;

fn variables(text: &str) -> Vec<(OsString, OsString)> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn names(text: &str) -> Vec<String> {
    source::read(None, &variables(text), &[]).unwrap().into_keys().collect()
}

#[test]
fn the_environment_beats_the_file_and_an_override_beats_both() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "node.id=1\nnum.shards=1\nnum.partitions=1\nbroker.rack=file").unwrap();
    let environment =
        variables("STAVE_NODE_ID=3 KAFKA_NODE_ID=2 KAFKA_NUM_SHARDS=2 STAVE_NUM_PARTITIONS=3");
    let config = Config::read(Some(file.path()), &environment, &words("num.partitions=4"));
    assert_eq!(config, Ok(load("broker.rack=file num.shards=2 node.id=3 num.partitions=4")));
}

#[test]
fn a_variable_is_spelt_as_in_kafkas_images() {
    let spelt = "KAFKA_A_B__C___D KAFKA_CFG_LOG_DIRS STAVE_LISTENERS STAVE_LISTENER ";
    assert_eq!(names(&spelt.replace(' ', "=1 ")), ["a.b_c-d", "listener", "listeners", "log.dirs"]);
}

#[test]
fn every_setting_can_be_a_variable() {
    let for_topics = topic::SETTINGS.iter().flat_map(|setting| setting.broker).map(|row| row.0);
    let own = broker::SETTINGS.iter().map(|row| row.0);
    for name in own.chain(for_topics).chain(foreign::UNSAFE.iter().map(|row| row.0)) {
        assert_eq!(names(&format!("STAVE_{}=1", name.to_uppercase().replace('.', "_"))), [name]);
    }
}

#[test]
fn variables_for_scripts_services_and_tests_are_not_settings() {
    let others = "KAFKA_OPTS KAFKA_HEAP_OPTS KAFKA_HOME KAFKA_VERSION KAFKA_JMX_HOSTNAME \
        KAFKA_LOG4J_ROOT_LOGLEVEL KAFKA_PORT KAFKA_PORT_9092_TCP_ADDR \
        KAFKA_SERVICE_HOST STAVE_SERVICE_PORT_CLIENTS STAVE_METRICS_SERVICE_HOST STAVE_0_PORT \
        STAVE_SEEDS STAVE_BINARY STAVE_SOAK STAVE_SOAK_APPLICATION STAVE_BOOTSTRAP STAVE_ NODE_ID ";
    assert_eq!(names(&others.replace(' ', "=1 ")), [""; 0]);
}

#[test]
fn the_cluster_id_comes_from_the_variable_of_any_image() {
    let id = |text| Config::read(None, &variables(text), &[]).map(|config| config.cluster_id);
    for text in [
        "CLUSTER_ID=a!",
        "KAFKA_KRAFT_CLUSTER_ID=a! CLUSTER_ID=b",
        "KAFKA_CLUSTER_ID=a! KAFKA_KRAFT_CLUSTER_ID=b",
        "KAFKA_CLUSTER_ID= KAFKA_KRAFT_CLUSTER_ID= CLUSTER_ID=a!",
    ] {
        assert_eq!(id(text), Ok(Some("a!".to_owned())), "{text}");
        assert_eq!(names(text), ["cluster.id"]);
    }
    assert_eq!(id("CLUSTER_ID="), Ok(None));
    assert_refused(&format!("cluster.id={}", "a".repeat(256)), "255 bytes", "CLUSTER_ID");
}

#[test]
fn a_variable_is_checked_as_a_line_of_the_file_is() {
    let cause = |variables: &[_]| Config::read(None, variables, &[]).unwrap_err().to_string();
    assert!(cause(&variables("KAFKA_AUTHORIZER_CLASS_NAME=x")).contains("access control"));
    assert!(cause(&variables("STAVE_MIN_IN_SYNC_REPLICAS=3")).contains("min.insync.replicas?"));
    assert!(cause(&variables("STAVE_NUM_SHARDS=many")).contains("num.shards"));
    let latin1 = OsString::from_vec(b"/donn\xe9es".to_vec());
    assert!(cause(&[("STAVE_LOG_DIRS".into(), latin1)]).contains("STAVE_LOG_DIRS"));
}

#[test]
fn a_backslash_is_an_escape_in_kafkas_variables_and_not_in_staves() {
    let read = |name: &str, value: &str| source::read(None, &[(name.into(), value.into())], &[]);
    for (written, meant) in [
        ("a \\\n   b \\ \r\n  #c\n", "a b #c"),
        (r"a \ b", "a  b"),
        (r"a\nb\\w\u00e9\", "a\nb\\wé"),
        ("a\\\\\nb=c", "a\\\nb=c"),
    ] {
        assert_eq!(read("KAFKA_A_B", written).unwrap()["a.b"], meant);
        assert_eq!(read("STAVE_A_B", written).unwrap()["a.b"], written.trim());
    }
    let error = read("KAFKA_CFG_A_B", r"secret\user").unwrap_err().to_string();
    assert!(error.contains("KAFKA_CFG_A_B") && !error.contains("secret"), "{error}");
}

#[test]
fn an_empty_variable_does_not_erase_what_the_file_says() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "broker.rack=file").unwrap();
    let read = |text| Config::read(Some(file.path()), &variables(text), &[]);
    assert!(read("KAFKA_BROKER_RACK=").unwrap_err().to_string().contains("broker.rack"));
    assert_eq!(read("KAFKA_METRICS_LISTENER=").unwrap().rack.as_deref(), Some("file"));
}
