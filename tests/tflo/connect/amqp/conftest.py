"""One broker for all the tests, each of which has queues and exchanges of its own."""

import pytest

from tests.tflo.connect.amqp.broker import running_broker
from tests.tflo.connect.amqp.rig import Rig


@pytest.fixture(scope="session")
def broker():
    with running_broker() as running:
        yield running


@pytest.fixture
def rig(broker, tmp_path, monkeypatch):
    monkeypatch.setattr("tflo.connect.amqp.worker._PATROL_SECONDS", 0.1)
    made = Rig(broker.url, tmp_path)
    yield made
    made.close()
