//! What a small request can make a broker do, and the manual's table of limits.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use stave_protocol::batch::{BadRecords, PLAIN_DEFAULT_MAX_BYTES};

use super::broker::Broker;
use super::client::{batch, produce, seal_as_zstd};
use crate::admission::memory::{
    CONNECTION_BYTES, LISTINGS_MAX, PROGRESS_BYTES, SMALL_BYTES, STALL_TIMEOUT,
};
use crate::admission::quotas::{ENTITIES_MAX, Ledger, NAME_MAX_BYTES};
use crate::admission::{CloseReason, PendingHandshakes};
use crate::config::Config;
use crate::kafka::call::ELEMENT_BYTES;
use crate::kafka::connection::MAX_IN_FLIGHT_REQUESTS;
use crate::kafka::wire::shape::MAX_ELEMENTS;
use crate::metadata::Format;

/// A batch of a kilobyte or so, whose one record has `mebibytes` of zeroes.
fn squeezed(mebibytes: usize) -> Bytes {
    const RUN_BYTES: usize = 128 << 10;
    let plain = batch(&vec![0; mebibytes << 20]);
    // The record ends in a zero too, so all that follows this start is one long run.
    let (header, start) = plain[..plain.len() - (mebibytes << 20)].split_at(61);
    let block = |size: usize, flags: usize| (size << 3 | flags).to_le_bytes()[..3].to_vec();
    let mut bytes = [header, b"\x28\xb5\x2f\xfd\0\x38", &block(start.len(), 0), start].concat();
    for left in (0..(mebibytes << 20) / RUN_BYTES).rev() {
        bytes.extend(block(RUN_BYTES, 2 | usize::from(left == 0)));
        bytes.push(0);
    }
    seal_as_zstd(bytes)
}

#[test]
fn one_requests_batches_may_decompress_to_only_so_much_together() {
    let broker = Broker::start();
    let (mut client, large) = (broker.client(), squeezed(30));
    let mut batches = vec![(0, large.clone()); 20];
    batches.push((0, batch(b"plain")));
    let answers = client.produce(9, &produce(-1, "own", batches));
    let codes = Vec::from_iter(answers.iter().map(|answer| answer.error_code));
    assert_eq!(codes, [&[0; 2][..], &[Code::MessageTooLarge.code(); 18], &[0]].concat());
    assert_eq!(client.write("own", 0, large), 3);
}

#[test]
fn the_limit_on_a_decompressed_batch_is_a_setting_that_its_refusal_names() {
    for codec in ["compression.type=producer", "compression.type=lz4"] {
        let broker = Broker::start_with(&["max.decompressed.batch.bytes=2000000", codec]);
        let request = produce(-1, "own", [(0, squeezed(1)), (1, squeezed(2))]);
        let answers = broker.client().produce(9, &request);
        assert_eq!((answers[0].error_code, answers[1].error_code), (0, 10));
        let message = answers[1].error_message.as_deref().unwrap();
        assert!(message.contains("2000000") && message.contains("max.decompressed.batch.bytes"));
    }
}

#[test]
fn a_higher_limit_on_a_decompressed_batch_waits_until_every_node_can_read_such_a_batch() {
    let broker = Broker::start_with(&["max.decompressed.batch.bytes=70000000"]);
    let (mut client, request) = (broker.client(), produce(-1, "own", [(0, squeezed(65))]));
    assert_eq!(client.produce(9, &request)[0].error_code, Code::MessageTooLarge.code());
    broker.edit(|image| image.format = Format::V2);
    // A shard takes up new metadata in its own time.
    assert!((0..20).any(|_| client.produce(9, &request)[0].error_code == 0));
}

#[test]
fn the_documented_limits_are_the_real_ones() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/limits.md");
    let page = std::fs::read_to_string(path).unwrap();
    let settings = [
        "listeners=SASL_PLAINTEXT://127.0.0.1:1".into(),
        "sasl.enabled.mechanisms=SCRAM-SHA-256".into(),
    ];
    let config = Config::load(None, &settings).unwrap();
    let before_sasl = config.sasl["SASL_PLAINTEXT"].request_max_bytes;
    assert_eq!(config.plain_batch_max_bytes, PLAIN_DEFAULT_MAX_BYTES);
    let limits = [
        format!("`max.decompressed.batch.bytes`: {} MiB |", config.plain_batch_max_bytes >> 20),
        format!("refusal names | {},000 for each batch", BadRecords::NAMED_MAX / 1000),
        format!("`socket.connection.setup.timeout.ms`: {} s |", config.handshake_max.as_secs()),
        format!("`connections.max.idle.ms`: {} s |", config.connection_idle_max.as_secs()),
        format!("`socket.request.max.bytes`: {} MiB |", config.request_max_bytes >> 20),
        format!("`sasl.server.max.receive.size`: {} KiB |", before_sasl >> 10),
        format!("in a request | {},000 |", MAX_ELEMENTS / 1000),
        format!("on a connection | {MAX_IN_FLIGHT_REQUESTS} |"),
        format!("charged {} KiB", CONNECTION_BYTES >> 10),
        format!("up to {} KiB", SMALL_BYTES >> 10),
        format!("{ELEMENT_BYTES} bytes for each"),
        format!("{} KiB in {} s", PROGRESS_BYTES >> 10, STALL_TIMEOUT.as_secs()),
        format!("{LISTINGS_MAX} on each shard |"),
        format!("greeted it | {}, or", PendingHandshakes::LIMIT_MAX),
        format!("| {},000 in the cluster", ENTITIES_MAX / 1000),
        format!("names of up to {NAME_MAX_BYTES} bytes |"),
        format!("room for {},{} debts", Ledger::SLOTS / 1000, Ledger::SLOTS % 1000),
    ];
    let reasons = CloseReason::ALL.map(|refusal| format!("`{}`", refusal.label()));
    for limit in limits.iter().chain(&reasons) {
        assert!(page.contains(limit), "{limit}");
    }
}
