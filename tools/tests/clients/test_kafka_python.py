"""kafka-python against a running cluster. A wait that never ends meets pytest's timeout."""

import time
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition


def create(servers, topic, partitions=1, configs=None):
    options = {"num_partitions": partitions, "replication_factor": 3, "configs": configs or {}}
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        admin.create_topics({topic: options}, wait_for_metadata=True)


def consumer(servers, *topics, **settings):
    return KafkaConsumer(
        *topics,
        bootstrap_servers=servers,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        **settings,
    )


def read_through(servers, topic, last_value, **settings):
    with consumer(servers, topic, **settings) as reader:
        records = []
        while not records or records[-1].value != last_value:
            records.append(next(reader))
        return records


def test_records_come_back_as_they_were_sent(servers, name):
    create(servers, name)
    sent = [(b"key %d" % n, b"value %d" % n, [("number", b"%d" % n)]) for n in range(100)]
    with KafkaProducer(bootstrap_servers=servers, compression_type="gzip") as producer:
        acks = [producer.send(name, value, key, headers) for key, value, headers in sent]
        assert [ack.get().offset for ack in acks] == list(range(100))
    read = read_through(servers, name, b"value 99")
    assert [(record.key, record.value, record.headers) for record in read] == sent


def test_a_group_resumes_from_its_commit(servers, name):
    create(servers, name, partitions=3)
    with KafkaProducer(bootstrap_servers=servers) as producer:
        for attempt in range(2):
            sent = [b"%d %d" % (attempt, n) for n in range(9)]
            for n, value in enumerate(sent):
                producer.send(name, value, partition=n % 3).get()
            with consumer(servers, name, group_id=name) as member:
                assert sorted(record.value for record in islice(member, 9)) == sent
                member.commit()
                committed = [member.committed(TopicPartition(name, n)) for n in range(3)]
                assert committed == [3 * (attempt + 1)] * 3


def test_an_abort_hides_a_transactions_records_and_offsets(servers, name):
    create(servers, name)
    partition = TopicPartition(name, 0)
    with (
        KafkaProducer(bootstrap_servers=servers, transactional_id=name) as producer,
        consumer(servers, group_id=name) as outsider,
    ):
        producer.init_transactions()
        for value, offset in [(b"first", 1), (b"aborted", 2), (b"last", None)]:
            producer.begin_transaction()
            producer.send(name, value).get()
            if offset:
                offsets = {partition: OffsetAndMetadata(offset, "", -1)}
                producer.send_offsets_to_transaction(offsets, outsider.group_metadata())
            if value == b"aborted":
                producer.abort_transaction()
            else:
                producer.commit_transaction()
        assert outsider.committed(partition) == 1
    for level, expected in [
        ("read_committed", [b"first", b"last"]),
        ("read_uncommitted", [b"first", b"aborted", b"last"]),
    ]:
        read = read_through(servers, name, b"last", isolation_level=level)
        assert [record.value for record in read] == expected


def test_a_compacted_topic_has_each_keys_latest_value(servers, name, compacted, churn):
    create(servers, name, configs=compacted)
    with KafkaProducer(bootstrap_servers=servers) as producer:
        for ack in [producer.send(name, value, key) for key, value in churn]:
            ack.get()
    while len(read := read_through(servers, name, churn[-1][1])) > len(churn) / 2:
        time.sleep(0.2)
    assert all((record.key, record.value) == churn[record.offset] for record in read)
    assert {record.key: record.value for record in read} == dict(churn)
