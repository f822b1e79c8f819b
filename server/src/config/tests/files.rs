//! Files as people really save them.

use super::*;

const CLEAN: &str =
    "node.id=4\nlog.dirs=/srv/données\nlisteners=PLAINTEXT://a:1,CONTROLLER://a:2\n";

fn load_file(bytes: impl AsRef<[u8]>, overrides: &str) -> Result<Config, Problem> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::load(Some(file.path()), &words(overrides))
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn however_a_file_is_saved_it_means_the_same() {
    let clean = load_file(CLEAN, "").unwrap();
    assert_eq!((clean.node_id, clean.log_dirs[0].to_str()), (BrokerId(4), Some("/srv/données")));
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', " \t\n\n  "),
        CLEAN.replace('\n', "\n\u{feff}"),
        CLEAN.replace('=', ":"),
        CLEAN.replace('=', "  "),
        CLEAN.replace('=', " = "),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ",\\\r\n    "),
        CLEAN.replace(',', ",\\  \n    "),
        CLEAN.replace("://", "\\://"),
        CLEAN.replace('é', "\\u00e9"),
        CLEAN.trim_end().to_owned(),
        format!("{}\\", CLEAN.trim_end()),
        format!("\u{feff}{CLEAN}"),
        format!("# from C:\\users\\me\\\n! node.id=9\n{CLEAN}"),
        format!("node.id=9\n{CLEAN}"),
    ];
    for text in texts {
        assert_eq!(load_file(&text, "").as_ref(), Ok(&clean), "{text:?}");
    }
    let latin1: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    assert_eq!(load_file(latin1, "").as_ref(), Ok(&clean));
    assert_eq!(load_file(utf16(&format!("\u{feff}{CLEAN}")), ""), Ok(clean));
}

#[test]
fn an_override_beats_the_file_and_has_no_escapes() {
    let config = load_file(CLEAN, r"log.dirs=/a=b\u").unwrap();
    assert_eq!((config.node_id, config.log_dirs[0].to_str()), (BrokerId(4), Some(r"/a=b\u")));
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    let cause = |bytes: &[u8]| load_file(bytes, "").unwrap_err().to_string();
    assert!(cause(b"node.id=1\r\nlog.dirs=C:\\users").starts_with("line 2 of"));
    assert!(cause(&utf16(CLEAN)).contains("encoding"));
    assert!(cause(&vec![b'#'; 2 << 20]).contains("larger than 1 MiB"));
    let directory = tempfile::tempdir().unwrap();
    let error = Config::load(Some(&directory.path().join("absent")), &[]).unwrap_err();
    assert!(error.to_string().contains("absent\": No such file"), "{error}");
}

/// The settings in the `server.properties` that Kafka ships, less the line that names the quorum.
const STOCK: &str = "process.roles=broker,controller node.id=1
    listeners=PLAINTEXT://:9092,CONTROLLER://:9093 inter.broker.listener.name=PLAINTEXT
    advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
    controller.listener.names=CONTROLLER
    listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
    num.network.threads=3 num.io.threads=8 socket.send.buffer.bytes=102400
    socket.receive.buffer.bytes=102400 socket.request.max.bytes=104857600
    log.dirs=/tmp/kraft-combined-logs num.partitions=1 num.recovery.threads.per.data.dir=1
    offsets.topic.replication.factor=1 share.coordinator.state.topic.replication.factor=1
    share.coordinator.state.topic.min.isr=1 transaction.state.log.replication.factor=1
    transaction.state.log.min.isr=1 log.retention.hours=168 log.segment.bytes=1073741824
    log.retention.check.interval.ms=300000";

#[test]
fn the_stock_files_of_kafka_3_and_4_give_one_node_and_one_warning() {
    for (quorum, host) in [
        ("controller.quorum.voters=1@localhost:9093", "localhost"),
        ("controller.quorum.bootstrap.servers=localhost:9093", "127.0.0.1"),
    ] {
        let settings = format!("{STOCK} {quorum}");
        let config = load_file(words(&settings).join("\n"), "").unwrap();
        assert_eq!(config.voters, BTreeMap::from([(BrokerId(1), address(host, 9093))]));
        assert_eq!(config.internal, address("", 9093));
        assert_eq!(config.listeners[0].advertised, address("localhost", 9092));
        assert!(matches!(&warnings(&settings)[..], [only] if only.contains("no effect")));
    }
}

#[test]
fn an_empty_file_is_refused_rather_than_starting_some_other_node() {
    assert!(load_file("# nothing\n", "").unwrap_err().to_string().ends_with("has no settings"));
    assert!(load_file("", "node.id=4").is_ok());
}
