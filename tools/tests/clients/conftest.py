"""What the tests of both Python clients share. `run` starts the cluster."""

import os
import uuid

import pytest


@pytest.fixture
def servers():
    return os.environ["STAVE_BOOTSTRAP"].split(",")


@pytest.fixture
def name():
    """A name for the test's topic, group and transactional id."""
    return f"python-{uuid.uuid4().hex}"


@pytest.fixture
def compacted():
    return {
        "cleanup.policy": "compact",
        "segment.bytes": "1048576",
        "min.cleanable.dirty.ratio": "0.01",
    }


@pytest.fixture
def churn():
    """Keys and values for four segments. A few keys come only once, and one is deleted."""
    keys = (b"once %d" % n if n % 97 == 0 else b"%d" % (n % 10) for n in range(4000))
    records = [(key, b"%-1000d" % n) for n, key in enumerate(keys)]
    records[100] = (b"once 0", None)
    return records
