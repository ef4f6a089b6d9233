"""One cluster for all the tests, and one of its own for each test that breaks it."""

import contextlib

import pytest

from tests.tflo.connect.kafka.brokers import Mock, cluster


@pytest.fixture(scope="session")
def kafka():
    with cluster() as brokers:
        yield brokers


@pytest.fixture
def mock():
    with contextlib.closing(Mock()) as brokers:
        yield brokers
