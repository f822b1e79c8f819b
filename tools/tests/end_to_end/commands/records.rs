//! `stave produce` and `stave consume`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::Stdio;

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::Producer;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Operator, lines, succeeded};
use crate::harness::client::{ProducerRecord, enqueue, numbered, values};
use crate::harness::command::Job;
use crate::harness::{Cluster, WAIT_TIMEOUT, until};

#[test]
fn lines_keep_their_bytes_in_every_codec_and_both_directions() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(1, &[]);
    let sent = [b"crlf\r".to_vec(), vec![], b"\xff\0\x1b".to_vec(), vec![b'x'; 100_000]];
    let mut expected = Vec::new();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let exit =
            operator.produce(&format!("{topic} --compression {codec} --json"), sent.join(&b'\n'));
        assert_eq!(succeeded(exit), "{\"records\":4,\"acknowledged\":4}\n");
        client.write(&topic, 0, &sent, &[("compression.type", codec)]);
        expected.extend([sent.clone(), sent.clone()].concat());
    }
    client.assert_holds(&topic, 0, &expected);
    let mut consume = operator.command(&format!("consume {topic} --from-beginning --exit-at-end"));
    let output = consume.stdin(Stdio::null()).output().unwrap();
    assert!(
        output.status.success() && output.stdout == [expected.join(&b'\n'), vec![b'\n']].concat()
    );
}

#[test]
fn keys_go_where_another_murmur2_producer_puts_them() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(7, &[]);
    let keys = Vec::from_iter((0..60).map(|number| format!("{}{number}", "é".repeat(number % 5))));
    let input = String::from_iter(keys.iter().map(|key| format!("{key}::a::b\n")));
    succeeded(operator.produce(&format!("{topic} --key-separator :: --header h=1=2"), input));
    let records =
        keys.iter().map(|key| ProducerRecord::to(&topic).key(key.as_bytes()).payload(b"theirs"));
    client.send(records, &[("partitioner", "murmur2"), ("enable.idempotence", "true")]);

    let (mut ours, mut theirs) = (BTreeMap::new(), BTreeMap::new());
    for message in client.read_to_end(&topic, "read_uncommitted") {
        let side = if message.payload() == Some(b"a::b") {
            let header = message.headers().unwrap().get(0);
            assert_eq!((header.key, header.value), ("h", Some(&b"1=2"[..])));
            &mut ours
        } else {
            &mut theirs
        };
        side.insert(message.key().unwrap().to_vec(), message.partition());
    }
    assert_eq!((ours.len(), &ours), (keys.len(), &theirs));
}

#[test]
fn json_tells_null_from_empty_and_text_from_binary() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(1, &[("retention.ms", "-1")]);
    let headers = OwnedHeaders::new()
        .insert(Header { key: "h", value: Some(&b"\xfe"[..]) })
        .insert(Header { key: "h", value: None::<&[u8]> });
    let record = ProducerRecord::to(&topic).key(b"\xff\0").payload(b"two\nlines").headers(headers);
    client.send([record.timestamp(4_000_000)], &[]);
    succeeded(
        operator.produce(&format!("{topic} --key-separator \\t --null-marker NIL"), "\tNIL\n"),
    );

    let consume = format!("consume {topic} --from-beginning --max-messages 2");
    let printed = operator.text(&format!("{consume} --json"));
    let records = Vec::from_iter(printed.lines().map(|line| line.parse::<Value>().unwrap()));
    let first = json!({
        "topic": topic, "partition": 0, "offset": 0, "timestamp_ms": 4_000_000,
        "key": { "base64": "/wA=" }, "value": "two\nlines",
        "headers": [{ "key": "h", "value": { "base64": "/g==" } }, { "key": "h", "value": null }],
    });
    assert_eq!(
        (&records[0], &records[1]["key"], &records[1]["value"]),
        (&first, &json!(""), &Value::Null)
    );
    assert!(operator.text(&format!("{consume} --key-separator =")).ends_with("lines\n=null\n"));
}

#[test]
fn what_is_printed_as_json_is_written_back_unchanged() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(3, &[("retention.ms", "-1")]);
    let binary = json!({ "base64": "/wA=" });
    let headers = json!([{ "key": binary, "value": null }, { "key": "h", "value": binary }]);
    let fields = [
        (4_000_000, binary.clone(), json!("two\nlines"), headers),
        (0, json!(""), Value::Null, json!([])),
        (-1, Value::Null, json!(""), json!([{ "key": "h", "value": "" }])),
    ];
    let records = (0..).zip(fields).map(|(offset, (timestamp_ms, key, value, headers))| {
        json!({
            "topic": topic, "partition": 2, "offset": offset, "timestamp_ms": timestamp_ms,
            "key": key, "value": value, "headers": headers,
        })
    });
    let records = Vec::from_iter(records);
    let input = String::from_iter(records.iter().map(|record| format!("{record}\n\n")));
    let keeping = format!("{topic} --from-json --keep-partitions");
    succeeded(operator.produce(&keeping, input));
    let printed = operator.text(&format!("consume {topic} --from-beginning -e --json"));
    assert_eq!(Vec::from_iter(printed.lines().map(|line| line.parse::<Value>().unwrap())), records);

    let stray = r#"{"partition":3,"key":"k","value":"v"}"#;
    operator.produce(&keeping, stray).assert_refused("line 1 is for partition 3");
    succeeded(operator.produce(&format!("{topic} --from-json --partition 0 --header a=b"), stray));
    let record = client.read(&topic, 0, 1).remove(0);
    assert_eq!((record.key(), record.headers().unwrap().get(0).key), (Some(&b"k"[..]), "a"));
}

#[test]
fn a_consumer_starts_and_stops_where_it_is_told_even_inside_a_batch() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(2, &[]);
    succeeded(operator.produce(&format!("{topic} --partition 1"), lines(0..10)));
    let consume = |flags: &str| operator.run(&format!("consume --topic {topic} {flags}"));
    assert_eq!(succeeded(consume("--partition 1 --offset 3 --max-messages 4")), lines(3..7));
    assert_eq!(succeeded(consume("--partition 0 --offset earliest -e")), "");
    assert_eq!(succeeded(consume("--timeout-ms 50")), "");
    consume("--partition 1 --offset 11").assert_refused("no offset 11");
    consume("--partition 2").assert_refused("no partition 2");
}

#[test]
fn read_committed_passes_over_aborted_records_and_stops_before_open_ones() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(1, &[]);
    let producer = client.transactional(&topic);
    let write = |value: &str| {
        producer.begin_transaction().unwrap();
        enqueue(&producer, ProducerRecord::to(&topic).payload(value.as_bytes()));
        producer.flush(WAIT_TIMEOUT).unwrap();
    };
    write("aborted");
    producer.abort_transaction(WAIT_TIMEOUT).unwrap();
    write("committed");
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();
    write("open");
    let consume = format!("consume {topic} --from-beginning --exit-at-end");
    assert_eq!(operator.text(&consume), "aborted\ncommitted\nopen\n");
    assert_eq!(
        operator.text(&format!("{consume} --isolation-level read_committed")),
        "committed\n"
    );
    producer.abort_transaction(WAIT_TIMEOUT).unwrap();
}

#[test]
fn a_typed_line_arrives_before_the_input_ends_and_ctrl_c_ends_both_sides() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(3, &[]);
    let (input, mut keyboard) = io::pipe().unwrap();
    let producer = Job::reading(&mut operator.command(&format!("produce {topic}")), input);
    let mut consumer =
        Job::start(&mut operator.command(&format!("consume {topic} --from-beginning")));
    for word in ["first", "second"] {
        writeln!(keyboard, "{word}").unwrap();
        consumer.await_word(word);
    }
    producer.signal(Signal::INT);
    consumer.signal(Signal::INT);
    assert_eq!(succeeded(consumer.finish()), "first\nsecond\n");
    assert_eq!(producer.finish().code, Some(130));
}

#[test]
fn a_producer_that_fails_says_how_many_records_it_lost() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(1, &[("max.message.bytes", "20000")]);
    let exit = operator.produce(&topic, format!("0\n{}\n", "x".repeat(30_000)));
    exit.assert_refused("1 of 2 records were not acknowledged");
    let exit = operator.produce(&format!("{topic} --key-separator :"), "k:1\nkeyless\nk:never\n");
    exit.assert_refused("line 2 has no key separator");
    for (acks, value) in [("1", "2\n"), ("0", "3\n")] {
        succeeded(operator.produce(&format!("{topic} --acks {acks}"), value));
    }
    until("all four are committed", || client.watermarks(&topic, 0).1 == 4);
    assert_eq!(values(&client.read(&topic, 0, 4)), numbered("", 4));
}

#[test]
fn blank_lines_among_keyed_records_are_skipped_and_still_count_as_lines() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let topic = client.topic(1, &[]);
    let keyed = format!("{topic} --key-separator :");
    succeeded(operator.produce(&keyed, "a:1\n\r\nb:2\n \n\n"));
    operator.produce(&keyed, "\nc:3\n\nno key\n").assert_refused("line 4 has no key separator");
    client.assert_holds(&topic, 0, &[b"1", b"2", b"3"].map(Vec::from));
}

#[test]
fn retry_for_also_bounds_the_wait_for_a_producer_id() {
    let mut cluster = Cluster::new(&[]);
    let topic = cluster.client().topic(1, &[]);
    cluster.kill(&[2, 3]).unwrap();
    let exit = Operator::of(&cluster).produce(&format!("{topic} --retry-for 2s"), "one\n");
    exit.assert_refused(" in 2s");
}
