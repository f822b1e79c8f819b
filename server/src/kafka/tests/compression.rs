//! Topics whose `compression.type` is not `producer`.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ProduceRequest;
use stave_protocol::batch::{Batch, Builder, Codec, Sequence};

use super::broker::Broker;
use super::client::{Client, batch, produce, zstd_batch};
use super::fetch::{fetch, values};

fn numbered(first: i32, value: &[u8]) -> Bytes {
    let mut builder = Builder::default();
    builder.push(1000, None, Some(value));
    builder.finish(Some(Sequence { producer_id: 1, producer_epoch: 0, first }))
}

fn first_stored(client: &mut Client, index: i32, offset: i64) -> Batch {
    let mut response = client.call(12, &fetch("own", [(index, offset)]));
    let mut records = response.responses.remove(0).partitions.remove(0).records.unwrap();
    Batch::split_from(&mut records).unwrap().unwrap()
}

#[test]
fn a_batch_is_stored_in_its_topics_codec_and_untouched_if_it_came_in_it() {
    let broker = Broker::start_with(&["compression.type=zstd"]);
    let (mut client, text) = (broker.client(), "one line ".repeat(1000));
    for (codec, offset) in Codec::ALL.into_iter().zip(0..) {
        assert_eq!(client.write("own", 0, codec.compress_batch(batch(text.as_bytes()))), offset);
        let stored = first_stored(&mut client, 0, offset);
        assert!(stored.is_zstd() && stored.size() < 200, "{codec}");
    }
    assert_eq!(values(&client.call(12, &fetch("own", [(0, 0)]))), [vec![text; 5]]);
    let sent = zstd_batch(&[0; 100]);
    client.write("own", 1, sent.clone());
    assert_eq!(first_stored(&mut client, 1, 0).body, sent[61..]);
}

#[test]
fn pipelined_batches_keep_their_order_whichever_are_recompressed_and_a_retry_is_known() {
    let broker = Broker::start_with(&["compression.type=lz4"]);
    let mut client = broker.client();
    let request = |first: i32| {
        let codec = if first % 3 == 0 { Codec::None } else { Codec::Lz4 };
        let value = vec![b'a'; if first % 30 == 0 { 100_000 } else { 1 }];
        let records = codec.compress_batch(numbered(first, &value));
        produce(-1, "own", [(0, records.clone()), (1, records)])
    };
    let sequences = (0..100).chain([99]);
    sequences.clone().for_each(|first| client.send(9, &request(first)));
    for first in sequences {
        let answers = client.receive::<ProduceRequest>(9).responses.remove(0).partition_responses;
        let written = answers.iter().map(|answer| (answer.error_code, answer.base_offset));
        assert_eq!(Vec::from_iter(written), [(0, first.into()); 2]);
    }
}

#[test]
fn a_request_that_grows_past_all_the_memory_for_it_is_appended_in_order() {
    let broker = Broker::start_with(&["compression.type=uncompressed"]);
    let (mut client, plain) = (broker.client(), batch(&vec![0; 600_000]));
    let packed = Codec::Zstd.compress_batch(plain.clone());
    let batches = (0..24).map(|slot| (slot % 2, packed.clone()));
    let answers = client.produce(9, &produce(-1, "own", batches));
    assert!(answers.iter().map(|answer| answer.base_offset).eq((0..24).map(|slot| slot / 2)));
    assert!(first_stored(&mut client, 1, 11).body == plain[61..]);
}

#[test]
fn a_batch_must_be_within_the_size_limit_as_sent_and_as_stored() {
    let large = numbered(0, &[0; 2000]);
    for (codec, sent) in
        [("zstd", large.clone()), ("uncompressed", Codec::Lz4.compress_batch(large))]
    {
        let codec = format!("compression.type={codec}");
        let broker = Broker::start_with(&[&codec, "message.max.bytes=1000"]);
        let mut client = broker.client();
        let mut code =
            |topic, records| client.produce(9, &produce(-1, topic, [(0, records)]))[0].error_code;
        assert_eq!(code("away", sent.clone()), Code::NotLeaderOrFollower.code());
        assert_eq!(code("own", sent), Code::MessageTooLarge.code());
        // The producer splits the batch, and the one behind it must not overtake the halves.
        assert_eq!(code("own", numbered(1, b"b")), Code::OutOfOrderSequenceNumber.code());
        assert_eq!(code("own", numbered(0, b"a")), 0);
    }
}

#[test]
fn a_damaged_batch_is_refused_and_its_neighbours_are_not() {
    let broker = Broker::start_with(&["compression.type=gzip"]);
    let damaged = Bytes::from([&batch(b"a")[..66], b"zzz"].concat());
    let batches = [(0, batch(b"a")), (1, damaged), (2, Bytes::new()), (3, batch(b"b"))];
    let answers = broker.client().produce(9, &produce(-1, "own", batches));
    assert!(answers.iter().map(|answer| answer.error_code).eq([0, 2, 87, 0]));
}
