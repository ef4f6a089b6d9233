"""How a member leaves its group."""

import threading
import time

import pytest

from tflo.connect.kafka import membership
from tflo.connect.kafka.cluster import Cluster

STATIC = {"group.instance.id": "one"}


@pytest.mark.parametrize(("config", "unpolled_seconds"), [({}, 0.5), (STATIC, 0), (STATIC, 0.5)])
def test_an_assignment_is_served_before_the_consumer_closes(
    mock, monkeypatch, config, unpolled_seconds
):
    """Otherwise librdkafka may wait for ever in a callback."""
    monkeypatch.setattr(membership, "_LEAVING_SECONDS", 10)
    cluster = Cluster(mock.topic(2), None, mock.config | config)
    member = membership.GroupMember(cluster, "group", lambda partition: None)
    consumer, seen, closed = member._consumer, [], threading.Event()

    class Watched:
        def __getattr__(self, name):
            return getattr(consumer, name)

        def close(self):
            seen.append((member.has_joined, set(member.partitions)))
            consumer.close()
            seen.append(member.has_joined)
            closed.set()

    member._consumer = Watched()
    time.sleep(unpolled_seconds)
    member.close()
    assert closed.wait(30)
    (had_joined, partitions), has_joined = seen
    assert had_joined == has_joined
    assert partitions == ({0, 1} if config else set())
