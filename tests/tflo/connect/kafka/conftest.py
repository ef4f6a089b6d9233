"""One cluster for all the tests, and one of its own for each test that breaks it."""

import contextlib

import pytest

from tests.tflo.connect.kafka.brokers import Mock, cluster
from tflo.runner.checkpoints import Checkpoints
from tflo.store.blobs import Blobs


@pytest.fixture(scope="session")
def kafka():
    with cluster() as brokers:
        yield brokers


@pytest.fixture
def mock():
    with contextlib.closing(Mock()) as brokers:
        yield brokers


@pytest.fixture
def tiny_parts(monkeypatch):
    """Each part has about one key, and takes several rows."""
    monkeypatch.setattr(Checkpoints, "part_bytes", 300)
    monkeypatch.setattr(Blobs, "row_bytes", 400)
