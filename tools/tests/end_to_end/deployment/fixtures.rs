//! Directories that a release wrote, which every later one must open whole.
//!
//! `stopped` had one shard and a clean stop. `killed-1` and `killed-2` are one node's, with two shards,
//! after `kill -9`. Both were restarted halfway, so each log is partly in segments and partly in a journal.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};

use super::fixture_access::Access;
use super::{Site, stop};
use crate::harness::client::{
    Client, ClientSettings, ProducerRecord, first_partition_at, numbered, values,
};
use crate::harness::command::{run, succeeded};
use crate::harness::wire::Socket;
use crate::harness::{WAIT_TIMEOUT, until};

const NEWEST_FORMAT: u8 = 2;
pub(super) const KILLED: &str = "killed-1,killed-2";
/// Nothing may expire, however old the fixtures get.
const FOR_EVER: &str = "log.retention.ms=-1 offsets.retention.minutes=2147483647";
const CODECS: [&str; 4] = ["gzip", "snappy", "lz4", "zstd"];
/// Together with their deletions, enough changes for Raft to take a snapshot.
const PASSING_TOPICS: usize = 70;
const KEYS: usize = 5;
/// Enough for each shard's manifest to be in parts.
const WIDE_PARTITIONS: i32 = 600;
const GROUP_RESOURCE: i8 = 32;
const GROUP_SETTING: (&str, &str) = ("consumer.session.timeout.ms", "50000");

fn archive(format: u8) -> String {
    format!("{}/tests/fixtures/format-{format}.tar.gz", env!("CARGO_MANIFEST_DIR"))
}

/// The first half fills a segment, which gives it an index file.
pub(super) fn plain(half: usize) -> Vec<Vec<u8>> {
    numbered(&format!("{half}{:1000}", ""), [1200, 10][half])
}

fn compressed(half: usize, codec: &str) -> Vec<Vec<u8>> {
    numbered(&format!("{half} {codec:100}"), 10)
}

pub(super) fn unpack(format: u8) -> Site {
    let site = Site::new();
    succeeded(run(Command::new("tar")
        .args(["--no-same-owner", "-xzf", &archive(format), "-C"])
        .arg(site.path(""))));
    site
}

fn create(client: &Client, name: &str, settings: ClientSettings<'_>) {
    let mut topic = NewTopic::new(name, 1, TopicReplication::Fixed(1));
    topic.config = settings.to_vec();
    client.create(&topic).unwrap();
}

fn configure_group(site: &Site, half: usize) {
    let (name, value) = GROUP_SETTING;
    let setting = AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
    let group = AlterConfigsResource::default()
        .with_resource_type(GROUP_RESOURCE)
        .with_resource_name(format!("group-{half}").into())
        .with_configs(vec![setting]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![group]);
    let mut socket = Socket::connect(&site.port.address().to_string());
    assert_eq!(socket.call(&request, 1).responses[0].error_code, 0);
}

fn write_half(site: &Site, client: &Client, half: usize) {
    client.write("trimmed", 0, &numbered(&format!("{half}."), 10), &[]);
    let (offset, address) = (3 + half, site.port.address());
    let trim = site.run(&format!(
        "topic delete-records trimmed --offset {offset} --bootstrap-server {address}"
    ));
    assert_eq!(trim.code, Some(0), "{trim:#?}");

    client.write("wide", WIDE_PARTITIONS - 1, &numbered(&format!("{half}."), 1), &[]);
    client.write("plain", 0, &plain(half), &[("batch.size", "20000")]);
    for codec in CODECS {
        client.write("compressed", 0, &compressed(half, codec), &[("compression.type", codec)]);
    }

    let (keys, versions) = (numbered("key", KEYS), numbered(&format!("{half}."), 10 * KEYS));
    let records = keys.iter().cycle().zip(&versions);
    let records =
        records.map(|(key, value)| ProducerRecord::to("compacted").key(&key[..]).payload(value));
    assert!(client.send(records, &[("enable.idempotence", "true")]).iter().all(Result::is_ok));
    until("it is compacted", || client.read_to_end("compacted", "read_committed").len() == KEYS);

    let offsets = first_partition_at("plain", Offset::Offset(7 + half as i64));
    let consumer = client.consumer(&[("group.id", &format!("group-{half}"))]);
    until("it commits", || consumer.commit(&offsets, CommitMode::Sync).is_ok());

    let producer = client.transactional("writer");
    for fate in ["committed", "aborted", "open"] {
        producer.begin_transaction().unwrap();
        let value = format!("{fate}{half}");
        let record = ProducerRecord::to("transactional").payload(value.as_bytes());
        producer.send(record).map_err(|(error, _)| error).unwrap();
        producer.flush(WAIT_TIMEOUT).unwrap();
        match fate {
            "committed" => producer.commit_transaction(WAIT_TIMEOUT).unwrap(),
            "aborted" => producer.abort_transaction(WAIT_TIMEOUT).unwrap(),
            _ => {}
        }
    }
}

#[test]
#[ignore = "it writes the archive of a new format"]
fn write_fixtures() {
    let archive = archive(NEWEST_FORMAT);
    assert!(
        !fs::exists(&archive).unwrap(),
        "an archive is never replaced: give the new format its own"
    );
    let site = Site::new();
    let access = Access::new(&site);
    for (directories, shards) in [("stopped", 1), (KILLED, 2)] {
        for half in 0..2 {
            let (job, client) = site.start(&format!(
                "log.dirs={directories} num.shards={shards} {}",
                access.settings()
            ));
            access.write_half(half);
            configure_group(&site, half);
            if half == 0 {
                create(&client, "plain", &[("segment.bytes", "1048576")]);
                let compact = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "100")];
                create(&client, "compacted", &compact);
                create(&client, "trimmed", &[]);
                let wide = NewTopic::new("wide", WIDE_PARTITIONS, TopicReplication::Fixed(1));
                client.create(&wide.set("commit.quorum", "majority")).unwrap();
                for _ in 0..PASSING_TOPICS {
                    create(&client, "passing", &[]);
                    client.delete("passing").unwrap();
                }
                // These two are only in Raft's log.
                create(&client, "compressed", &[]);
                create(&client, "transactional", &[]);
            }
            write_half(&site, &client, half);
            if directories != KILLED {
                stop(job);
            }
        }
    }
    assert!(site.files().values().any(|bytes| bytes.starts_with(b"STAVEMNP")));
    let mut tar = Command::new("tar");
    tar.args(["--exclude=reserve", "--sort=name", "--owner=0", "--group=0", "-czf", &archive]);
    succeeded(run(tar.args(["stopped", "killed-1", "killed-2"]).current_dir(site.path(""))));
    assert!(fs::metadata(archive).unwrap().len() < 256 << 10);
}

fn opens_whole(directories: &str) {
    for (format, shards) in (1..=NEWEST_FORMAT).flat_map(|format| [1, 2, 3].map(|n| (format, n))) {
        let site = unpack(format);
        let access = Access::new(&site);
        let settings =
            format!("log.dirs={directories} num.shards={shards} {FOR_EVER} {}", access.settings());
        let (_job, client) = site.start(&settings);
        access.assert_whole(format);
        let mut names = client.topic_names();
        names.retain(|name| !name.starts_with("__"));
        names.sort();
        if format >= 2 {
            assert_eq!(names.pop().unwrap(), "wide");
            assert_has_what_format_2_added(&site, &client);
        }
        assert_eq!(names, ["compacted", "compressed", "plain", "transactional", "trimmed"]);
        assert_eq!(client.watermarks("trimmed", 0), (4, 20));

        // A new producer id must not be one that the logs remember.
        let more = numbered("more", 2);
        client.write("plain", 0, &more, &[]);
        let read = |topic| client.read_to_end(topic, "read_committed");
        assert!(values(&read("plain")) == [plain(0), plain(1), more].concat());
        let halves = (0..2).flat_map(|half| CODECS.map(|codec| compressed(half, codec)));
        assert_eq!(values(&read("compressed")), Vec::from_iter(halves.flatten()));
        let kept = read("compacted");
        assert_eq!(values(&kept), numbered("1.", 10 * KEYS)[9 * KEYS..]);
        assert_eq!((kept[0].offset(), kept[0].key()), (19 * KEYS as i64, Some(&b"key0"[..])));

        // Only a coordinator that remembers the open transaction can abort it.
        let _successor = client.transactional("writer");
        assert_eq!(values(&read("transactional")), [b"committed0", b"committed1"]);
        assert_eq!(client.committed("group-0", "plain", 1), [Some(7)]);
        assert_eq!(client.committed("group-1", "plain", 1), [Some(8)]);

        // A lone node knows the newest format, so it moves to it, and older releases then stop.
        let identity = site.path(directories.split(',').next().unwrap()).join("identity");
        until("it is in the newest format", || fs::read(&identity).unwrap()[8] == NEWEST_FORMAT);
    }
}

fn assert_has_what_format_2_added(site: &Site, client: &Client) {
    client.assert_holds("wide", WIDE_PARTITIONS - 1, &[b"0.0".to_vec(), b"1.0".to_vec()]);
    let address = site.port.address();
    let described = site.run(&format!("topic describe wide --bootstrap-server {address}"));
    assert!(described.stdout.contains("commit quorum majority"), "{described:#?}");
    for name in ["group-0", "group-1"] {
        let group = DescribeConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(name.into())
            .with_configuration_keys(Some(vec![GROUP_SETTING.0.into()]));
        let request = DescribeConfigsRequest::default().with_resources(vec![group]);
        let results = Socket::connect(&address.to_string()).call(&request, 4).results;
        assert_eq!(results[0].configs[0].value.as_deref(), Some(GROUP_SETTING.1));
    }
}

#[test]
fn a_directory_from_a_clean_stop_opens_whole_with_any_number_of_shards() {
    opens_whole("stopped");
}

#[test]
fn directories_from_a_crash_open_whole_with_any_number_of_shards() {
    opens_whole(KILLED);
}

/// Raises the version, and mends the checksum, as docs/internals/formats.md lays them out.
fn make_newer(name: &str, bytes: &mut [u8]) {
    bytes[8] = 200;
    let (at, body) = match name.rsplit('/').next().unwrap() {
        "identity" | "snapshot" => (bytes.len() - 4, 0..0),
        "log" => (18, 0..0),
        _ => (16, 20..20 + u32::from_le_bytes(bytes[12..16].try_into().unwrap()) as usize),
    };
    let checksum = crc32c::crc32c_append(crc32c::crc32c(&bytes[..at]), &bytes[body]);
    bytes[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn a_newer_format_in_any_kind_of_file_is_refused_and_no_byte_changes() {
    let site = unpack(1);
    let original = site.files();
    let kinds =
        "1/identity 2/identity /layout .manifest .journal .log .index metadata/log /snapshot";
    for kind in kinds.split(' ') {
        let is_wanted = |name: &&String| name.starts_with("killed") && name.ends_with(kind);
        let name = original.keys().rfind(is_wanted).expect(kind);
        let mut newer = original.clone();
        make_newer(name, newer.get_mut(name).unwrap());
        fs::write(site.path(name), &newer[name]).unwrap();

        let mut serve = site.serve(&format!("log.dirs={KILLED},added num.shards=3"));
        for exit in [run(&mut serve), site.run(&format!("log verify {KILLED}"))] {
            exit.assert_refused("format version 200");
            exit.assert_refused(name);
        }
        assert!(site.files() == newer, "a file changed when {name} was newer");
        fs::write(site.path(name), &original[name]).unwrap();
    }
}
