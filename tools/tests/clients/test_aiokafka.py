"""aiokafka against a running cluster. A wait that never ends meets pytest's timeout."""

import asyncio
import functools

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic


def in_event_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


async def create(servers, topic, partitions=1, configs=None):
    admin = AIOKafkaAdminClient(bootstrap_servers=servers)
    await admin.start()
    try:
        response = await admin.create_topics([NewTopic(topic, partitions, 3, None, configs)])
        assert [error for _, error, *_ in response.topic_errors] == [0]
    finally:
        await admin.close()


def consumer(servers, *topics, **settings):
    return AIOKafkaConsumer(
        *topics,
        bootstrap_servers=servers,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        **settings,
    )


async def read_through(servers, topic, last_value, **settings):
    async with consumer(servers, topic, **settings) as reader:
        records = []
        while not records or records[-1].value != last_value:
            records.append(await reader.getone())
        return records


@in_event_loop
async def test_records_come_back_as_they_were_sent(servers, name):
    await create(servers, name)
    sent = [(b"key %d" % n, b"value %d" % n, [("number", b"%d" % n)]) for n in range(100)]
    settings = {"compression_type": "gzip", "enable_idempotence": True}
    async with AIOKafkaProducer(bootstrap_servers=servers, **settings) as producer:
        acks = [await producer.send(name, value, key, headers=more) for key, value, more in sent]
        assert [ack.offset for ack in await asyncio.gather(*acks)] == list(range(100))
    read = await read_through(servers, name, b"value 99")
    assert [(record.key, record.value, list(record.headers)) for record in read] == sent


@in_event_loop
async def test_a_group_resumes_from_its_commit(servers, name):
    await create(servers, name, partitions=3)
    async with AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer:
        for attempt in range(2):
            sent = [b"%d %d" % (attempt, n) for n in range(9)]
            for n, value in enumerate(sent):
                await producer.send_and_wait(name, value, partition=n % 3)
            async with consumer(servers, name, group_id=name) as member:
                assert sorted([(await member.getone()).value for _ in sent]) == sent
                await member.commit()
                committed = [await member.committed(TopicPartition(name, n)) for n in range(3)]
                assert committed == [3 * (attempt + 1)] * 3


@in_event_loop
async def test_an_abort_hides_a_transactions_records_and_offsets(servers, name):
    await create(servers, name)
    partition = TopicPartition(name, 0)
    async with AIOKafkaProducer(bootstrap_servers=servers, transactional_id=name) as producer:
        for value, offset in [(b"first", 1), (b"aborted", 2), (b"last", None)]:
            await producer.begin_transaction()
            await producer.send_and_wait(name, value)
            if offset:
                await producer.send_offsets_to_transaction({partition: offset}, name)
            if value == b"aborted":
                await producer.abort_transaction()
            else:
                await producer.commit_transaction()
    async with consumer(servers, group_id=name) as outsider:
        assert await outsider.committed(partition) == 1
    for level, expected in [
        ("read_committed", [b"first", b"last"]),
        ("read_uncommitted", [b"first", b"aborted", b"last"]),
    ]:
        read = await read_through(servers, name, b"last", isolation_level=level)
        assert [record.value for record in read] == expected


@in_event_loop
async def test_a_compacted_topic_has_each_keys_latest_value(servers, name, compacted, churn):
    await create(servers, name, configs=compacted)
    async with AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer:
        await asyncio.gather(*[await producer.send(name, value, key) for key, value in churn])
    while len(read := await read_through(servers, name, churn[-1][1])) > len(churn) / 2:
        await asyncio.sleep(0.2)
    assert all((record.key, record.value) == churn[record.offset] for record in read)
    assert {record.key: record.value for record in read} == dict(churn)
