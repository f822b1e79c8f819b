use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::broker::{Broker, topic_id};
use super::client::{Client, batch, versions};
use super::fetch::{fetch, values};
use crate::kafka::wire::topic_name;
use crate::security::acl::tests::{allow, index};
use crate::security::acl::{Operation, ResourceType};

struct Reader {
    client: Client,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Reader {
    /// Opens a session at the start of all four partitions of `own`.
    fn open(broker: &Broker, version: i16) -> Self {
        let mut reader = Self { client: broker.client(), version, id: 0, epoch: 0 };
        let first = reader.call(now((0..4).map(|index| (index, 0))));
        assert!(first.session_id > 0 && named(&first) == [0, 1, 2, 3]);
        Self { id: first.session_id, ..reader }
    }

    fn send(&mut self, request: FetchRequest) {
        self.client
            .send(self.version, &request.with_session_id(self.id).with_session_epoch(self.epoch));
        self.epoch += 1;
    }

    fn call(&mut self, request: FetchRequest) -> FetchResponse {
        self.send(request);
        self.client.receive::<FetchRequest>(self.version)
    }
}

fn now(from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    fetch("own", from).with_max_wait_ms(0)
}

fn named(response: &FetchResponse) -> Vec<i32> {
    assert_eq!(response.error_code, 0);
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| partition.partition_index).collect()
}

#[test]
fn a_session_tells_only_of_news_and_repeats_records_until_the_client_moves_on() {
    for version in versions::<FetchRequest>().filter(|&version| version >= 7) {
        let (broker, mut writer) = Broker::start_with_client();
        let mut reader = Reader::open(&broker, version);
        assert_eq!(named(&reader.call(now([]))), [0; 0]);
        for index in 0..4 {
            reader.send(FetchRequest::default().with_min_bytes(1).with_max_wait_ms(i32::MAX));
            writer.write("own", index, batch(b"a"));
            let woken = reader.client.receive::<FetchRequest>(version);
            assert_eq!((named(&woken), woken.session_id), (vec![index], reader.id));
            assert_eq!(values(&woken), [["a"]]);
            assert_eq!(values(&reader.call(now([]))), [["a"]]);
            assert_eq!(named(&reader.call(now([(index, 1)]))), [0; 0]);
        }
        assert_eq!(values(&reader.call(now([(2, 0)]))), [["a"]]);
        assert_eq!(reader.call(now([(2, 9)])).responses[0].partitions[0].error_code, 1);
    }
}

#[test]
fn a_forgotten_partition_is_silent_until_it_is_added_again() {
    let (broker, mut writer) = Broker::start_with_client();
    let mut reader = Reader::open(&broker, 13);
    let forgotten =
        ForgottenTopic::default().with_topic(topic_name("own")).with_topic_id(topic_id("own").0);
    reader.call(now([]).with_forgotten_topics_data(vec![forgotten.with_partitions(vec![0, 1])]));
    (1..3).for_each(|index| _ = writer.write("own", index, batch(b"a")));
    assert_eq!(named(&reader.call(now([]))), [2]);
    assert_eq!(named(&reader.call(now([(0, 0), (1, 0), (2, 1)]))), [0, 1]);
}

#[test]
fn partitions_take_turns_when_a_response_holds_one_batch() {
    let (broker, mut writer) = Broker::start_with_client();
    let mut reader = Reader::open(&broker, 12);
    (0..8).for_each(|number| _ = writer.write("own", number % 4, batch(b"a")));
    let mut moved = None;
    for number in 0..8 {
        let response = reader.call(now(moved).with_max_bytes(1));
        let served = values(&response).iter().position(|values| !values.is_empty()).unwrap();
        assert_eq!(named(&response)[served], number % 4);
        moved = Some((number % 4, i64::from(number / 4 + 1)));
    }
}

#[test]
fn a_wrong_id_epoch_or_kind_of_topic_name_gets_kafkas_error() {
    let broker = Broker::start();
    let Reader { mut client, id, .. } = Reader::open(&broker, 12);
    let mut code = |version, id, epoch| {
        client.call(version, &now([]).with_session_id(id).with_session_epoch(epoch)).error_code
    };
    assert_eq!([code(12, id ^ 1, 1), code(12, id, 2), code(12, id, 1)], [70, 71, 0]);
    assert_eq!([code(13, id, 2), code(12, id, 2)], [106, 70]);

    let mut reader = Reader::open(&broker, 12);
    let closed =
        reader.client.call(12, &now([(0, 0)]).with_session_id(reader.id).with_session_epoch(-1));
    assert_eq!((closed.session_id, named(&closed)), (0, vec![0]));
    assert_eq!(reader.call(now([])).error_code, 70);
}

#[test]
fn a_session_ends_a_wait_when_its_partitions_move_away() {
    let broker = Broker::start();
    let mut reader = Reader::open(&broker, 12);
    reader.send(fetch("own", []));
    broker.lead("own", &[2, 1]);
    assert_eq!(reader.client.receive::<FetchRequest>(12).responses[0].partitions[0].error_code, 6);
}

#[test]
fn a_session_reads_nothing_once_its_right_is_revoked() {
    let broker = Broker::start_with(&[super::access::scene::AUTHORIZER]);
    let allowing = |topic| index(&[allow(Operation::All, ResourceType::Topic, topic)]).into();
    broker.edit(|image| image.acls = allowing("own"));
    let mut reader = Reader::open(&broker, 12);
    broker.client().write("own", 0, batch(b"secret"));
    broker.edit(|image| image.acls = allowing("other"));
    let refused = reader.call(now([]));
    assert_eq!((refused.error_code, refused.responses.len()), (70, 0));
}

#[test]
fn an_unknown_partition_or_topic_closes_a_session_after_its_response() {
    let broker = Broker::start();
    for request in [now([(9, 0)]), fetch("missing", []).with_max_wait_ms(0)] {
        let mut reader = Reader::open(&broker, 12);
        assert_eq!(reader.call(request).session_id, reader.id);
        assert_eq!(reader.call(now([])).error_code, 70);
    }
}

#[test]
fn a_session_frees_what_it_took_and_is_declined_with_no_spare_memory() {
    let broker = Broker::start();
    let offer = |request: FetchRequest| broker.client().call(12, &request.with_session_epoch(0));
    let spare_bytes = || broker.take_memory(|memory| memory.long_polls.spare_bytes());
    let (before, reader) = (spare_bytes(), Reader::open(&broker, 12));
    assert_ne!(spare_bytes(), before);
    drop(reader);
    while spare_bytes() != before {
        std::thread::yield_now();
    }
    let _all =
        broker.take_memory(|memory| memory.long_polls.try_reserve(memory.long_polls.spare_bytes()));
    let declined = offer(now((0..4).map(|index| (index, 0))));
    assert_eq!((declined.session_id, named(&declined)), (0, vec![0, 1, 2, 3]));
}
