//! librdkafka reads what the cleaner leaves: gaps, filtered batches, tombstones and markers.

use std::collections::BTreeMap;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::Producer;

use crate::harness::client::{Client, ClientSettings, ProducerRecord, enqueue};
use crate::harness::{Cluster, WAIT_TIMEOUT, eventually};

const COMPACTED: ClientSettings<'_> = &[
    ("cleanup.policy", "compact"),
    ("segment.bytes", "1048576"),
    ("min.cleanable.dirty.ratio", "0.01"),
];
/// They fill two segments even when compressed.
const RECORDS: usize = 3000;
const VALUE_BYTES: usize = 1000;

type Entry = (Vec<u8>, Option<Vec<u8>>);

/// Most keys come back again and again, so the few that do not are left in filtered batches.
fn churn() -> Vec<Entry> {
    let entry = |number: usize| {
        let key = if number.is_multiple_of(97) { 10 + number } else { number % 10 };
        // A fifth of it compresses, since a client sends a batch plain if that is smaller.
        let mut value = vec![0; VALUE_BYTES];
        fastrand::fill(&mut value[VALUE_BYTES / 5..]);
        (key.to_string().into_bytes(), Some(value))
    };
    (0..RECORDS).map(entry).collect()
}

fn record<'a>(topic: &'a str, (key, value): &'a Entry) -> ProducerRecord<'a> {
    ProducerRecord { payload: value.as_deref(), ..ProducerRecord::to(topic).key(key) }
}

fn entry(message: &OwnedMessage) -> Entry {
    (message.key().unwrap().to_vec(), message.payload().map(<[u8]>::to_vec))
}

/// What a reader gets once the cleaner has removed half of `written`, which must lose no key's value.
fn await_cleaning(client: &Client, topic: &str, written: &[Entry]) -> Vec<OwnedMessage> {
    let log = eventually("the cleaner has run", || {
        let log = client.read_to_end(topic, "read_committed");
        (log.len() < written.len() / 2).then_some(log)
    });
    let latest = BTreeMap::from_iter(log.iter().map(entry));
    assert!(latest == BTreeMap::from_iter(written.iter().cloned()), "a key has the wrong value");
    log
}

#[test]
fn each_keys_latest_record_stays_at_its_offset_under_every_codec() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let mut written = churn();
    written.insert(100, (b"10".to_vec(), None));
    let topics = ["none", "gzip", "snappy", "lz4", "zstd"].map(|codec| {
        let topic = client.topic(1, COMPACTED);
        let settings =
            [("enable.idempotence", "true"), ("batch.size", "100000"), ("compression.type", codec)];
        let outcomes = client.send(written.iter().map(|one| record(&topic, one)), &settings);
        assert!(outcomes.iter().all(Result::is_ok));
        topic
    });
    for topic in topics {
        for message in await_cleaning(&client, &topic, &written) {
            assert!(entry(&message) == written[message.offset() as usize], "{}", message.offset());
        }
    }
}

// KAFKA-13727: compaction let aborted records through.
#[test]
fn an_aborted_record_neither_appears_nor_replaces_a_committed_one() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topic = client.topic(1, COMPACTED);
    let (producer, written) = (client.transactional(&topic), churn());
    for committed in written.chunks(RECORDS / 10) {
        let aborted = Vec::from_iter(committed.iter().map(|(key, _)| (key.clone(), None)));
        for (entries, commits) in [(committed, true), (&aborted, false)] {
            producer.begin_transaction().unwrap();
            for one in entries {
                enqueue(&producer, record(&topic, one));
            }
            producer.flush(WAIT_TIMEOUT).unwrap();
            match commits {
                true => producer.commit_transaction(WAIT_TIMEOUT).unwrap(),
                false => producer.abort_transaction(WAIT_TIMEOUT).unwrap(),
            }
        }
    }
    let log = await_cleaning(&client, &topic, &written);
    assert!(log.iter().all(|message| message.payload().is_some()));
}
