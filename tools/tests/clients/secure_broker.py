"""One broker with a listener for each security protocol, and the certificates around it."""

import random
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import datetime

import trustme

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
PROTOCOLS = {
    "SSL": "SSL",
    "MUTUAL": "SSL",
    "SASL_SSL": "SASL_SSL",
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
}
USER, PASSWORD = "ann", "correct h\u00f6rse, battery=staple"


class SecureBroker:
    def __init__(self, directory):
        self.directory = directory
        self.ports = dict(zip(PROTOCOLS, free_ports(len(PROTOCOLS)), strict=True))
        ca, untrusted = trustme.CA(), trustme.CA()
        past = {"not_before": datetime(2000, 1, 1), "not_after": datetime(2001, 1, 1)}
        for name, pem in {
            "ca": ca.cert_pem,
            "other-ca": untrusted.cert_pem,
            "broker": ca.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem,
            "client": ca.issue_cert("client").private_key_and_cert_chain_pem,
            "expired": ca.issue_cert("client", **past).private_key_and_cert_chain_pem,
            "untrusted": untrusted.issue_cert("client").private_key_and_cert_chain_pem,
        }.items():
            pem.write_to_path(self.pem(name))

    def pem(self, name):
        return str(self.directory / f"{name}.pem")

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    @contextmanager
    def running(self, stave):
        settings = {
            "listeners": ",".join(f"{name}://{self.address(name)}" for name in PROTOCOLS),
            "listener.security.protocol.map": ",".join(map(":".join, PROTOCOLS.items())),
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.pem("broker"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.pem("ca"),
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "log.dirs": self.directory / "data",
            "num.shards": 2,
            "num.partitions": 4,
            "offsets.topic.num.partitions": 2,
            "group.initial.rebalance.delay.ms": 0,
        }
        file = self.directory / "server.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        with subprocess.Popen([stave, "serve", file]) as process:
            try:
                while not all(map(is_listening, self.ports.values())):
                    assert process.poll() is None, "the broker has stopped"
                    time.sleep(0.05)
                yield self
            finally:
                process.terminate()


def free_ports(count):
    """Below the ephemeral range, so that no outgoing connection takes one first."""
    ports = set()
    while len(ports) < count:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.randrange(10000, 12000)))
            ports.add(probe.getsockname()[1])
    return ports


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
