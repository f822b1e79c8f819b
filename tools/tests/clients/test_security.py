"""librdkafka and kafka-python over TLS and SASL. A wait that never ends meets pytest's timeout."""

import os
import re
import socket
import ssl
import struct
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import confluent_kafka
import kafka
import pytest
from confluent_kafka import admin

from secure_broker import MECHANISMS, PASSWORD, PROTOCOLS, USER, SecureBroker

SASL_LISTENERS = ["SASL_SSL", "SASL_PLAINTEXT"]
# They span many TLS records, and the partitions lie on both shards.
VALUES = [b"%-40000d" % n for n in range(8)]


@dataclass
class Way:
    """How a client comes in."""

    listener: str
    mechanism: str | None = None
    password: str = PASSWORD
    trusts: str = "ca"
    shows: str | None = None

    def __str__(self):
        return "-".join(filter(None, [self.listener, self.mechanism, self.shows, self.trusts]))

    def for_librdkafka(self, broker):
        settings = {
            "bootstrap.servers": broker.address(self.listener),
            "security.protocol": PROTOCOLS[self.listener],
        }
        if "SSL" in PROTOCOLS[self.listener]:
            settings["ssl.ca.location"] = broker.pem(self.trusts)
        if self.shows:
            settings["ssl.certificate.location"] = broker.pem(self.shows)
            settings["ssl.key.location"] = broker.pem(self.shows)
        if self.mechanism:
            settings["sasl.mechanisms"] = self.mechanism
            settings |= {"sasl.username": USER, "sasl.password": self.password}
        return settings

    def for_kafka_python(self, broker):
        return {
            "bootstrap_servers": broker.address(self.listener),
            "security_protocol": PROTOCOLS[self.listener],
            "ssl_cafile": broker.pem(self.trusts),
            "ssl_certfile": self.shows and broker.pem(self.shows),
            "ssl_keyfile": self.shows and broker.pem(self.shows),
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": USER,
            "sasl_plain_password": self.password,
        }


WAYS = [Way("SSL"), Way("MUTUAL", shows="client")] + [
    Way(listener, mechanism) for listener in SASL_LISTENERS for mechanism in MECHANISMS
]
WRONG_PASSWORDS = [Way(way.listener, way.mechanism, "wrong") for way in WAYS if way.mechanism]
# With the words of OpenSSL, which both clients use.
REFUSALS = [(way, "invalid user name or password") for way in WRONG_PASSWORDS] + [
    (Way("SSL", trusts="other-ca"), "certificate verify failed"),
    (Way("MUTUAL", shows="untrusted"), "alert (unknown ca|certificate required)"),
    (Way("MUTUAL", shows="expired"), "alert certificate expired"),
    (Way("MUTUAL"), "alert certificate required"),
]


@pytest.fixture(scope="module")
def broker():
    # A broker refuses tmpfs, which /tmp may be.
    with (
        tempfile.TemporaryDirectory(dir=Path(os.environ["STAVE"]).parent) as directory,
        SecureBroker(Path(directory)).running(os.environ["STAVE"]) as broker,
    ):
        client = admin.AdminClient(Way("SSL").for_librdkafka(broker))
        for mechanism in [admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512]:
            info = admin.ScramCredentialInfo(mechanism, 4096)
            change = admin.UserScramCredentialUpsertion(USER, info, PASSWORD.encode())
            client.alter_user_scram_credentials([change])[USER].result()
        del client
        yield broker


@pytest.fixture
def topic(broker, name):
    with kafka.KafkaAdminClient(**Way("SSL").for_kafka_python(broker)) as client:
        options = {"num_partitions": 4, "replication_factor": 1}
        client.create_topics({name: options}, wait_for_metadata=True)
    return name


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_librdkafka_produces_and_consumes_in_a_group(broker, topic, way):
    settings, errors = way.for_librdkafka(broker), []
    producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
    for n, value in enumerate(VALUES):
        producer.produce(topic, value, partition=n % 4, on_delivery=lambda e, _: errors.append(e))
    producer.flush()
    assert errors == [None] * len(VALUES)
    settings |= {"group.id": topic, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    with closing(confluent_kafka.Consumer(settings | {"enable.auto.commit": False})) as member:
        member.subscribe([topic])
        assert sorted(record.value() for record in member.consume(len(VALUES), 100)) == VALUES
        member.commit(asynchronous=False)
        assert [one.offset for one in member.committed(member.assignment())] == [2] * 4


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_kafka_python_produces_and_consumes_in_a_group(broker, topic, way):
    settings = way.for_kafka_python(broker)
    with kafka.KafkaProducer(**settings) as producer:
        for ack in [producer.send(topic, value, partition=n % 4) for n, value in enumerate(VALUES)]:
            ack.get()
    settings |= {"group_id": topic, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
    with kafka.KafkaConsumer(topic, enable_auto_commit=False, **settings) as member:
        assert sorted(record.value for record in islice(member, len(VALUES))) == VALUES
        member.commit()
        assert [member.committed(one) for one in member.assignment()] == [2] * 4


@pytest.mark.parametrize(("way", "cause"), REFUSALS, ids=str)
def test_librdkafka_is_refused_and_learns_why(broker, way, cause):
    errors = []
    settings = way.for_librdkafka(broker) | {"error_cb": lambda error: errors.append(error.str())}
    producer = confluent_kafka.Producer(settings)
    while not any(re.search(cause, error) for error in errors):
        producer.poll(0.05)
    with pytest.raises(confluent_kafka.KafkaException):
        producer.list_topics(timeout=0.2)


@pytest.mark.parametrize(("way", "cause"), REFUSALS, ids=str)
def test_kafka_python_is_refused_and_learns_why(broker, way, cause, caplog):
    said = ""
    while not re.search(cause, said):
        with pytest.raises(kafka.errors.KafkaError) as raised:
            kafka.KafkaAdminClient(bootstrap_timeout_ms=300, **way.for_kafka_python(broker))
        said = f"{raised.value} {caplog.text}"


@pytest.mark.parametrize("listener", SASL_LISTENERS)
def test_a_request_before_authentication_only_closes_the_connection(broker, listener):
    link = socket.create_connection(("127.0.0.1", broker.ports[listener]))
    if listener == "SASL_SSL":
        context = ssl.create_default_context(cafile=broker.pem("ca"))
        link = context.wrap_socket(link, server_hostname="127.0.0.1")
    # Metadata v1, with no client id, for every topic.
    request, answer = struct.pack(">hhihi", 3, 1, 7, -1, -1), b""
    with link, suppress(ConnectionResetError):
        link.sendall(struct.pack(">i", len(request)) + request)
        answer = link.recv(1)
    assert answer == b""
