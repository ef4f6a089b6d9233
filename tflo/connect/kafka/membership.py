"""This process's membership of a consumer group.

The member's consumer fetches nothing. Another consumer reads the messages, so one that was fetched
before a rebalance cannot be mistaken for one from after it.
"""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from tflo.connect.kafka.cluster import Cluster, close_soon, log
from tflo.connect.kafka.errors import KafkaError

_PERMANENT_ERRORS = (
    "GROUP_AUTHORIZATION_FAILED",
    "INVALID_SESSION_TIMEOUT",
    "INCONSISTENT_GROUP_PROTOCOL",
)
_LEAVING_SECONDS = 1.0


class GroupMember:
    """Follows the group's assignment. `release` is called before a partition goes to another."""

    def __init__(self, cluster: Cluster, group: str, release: Callable[[int], None]) -> None:
        self._cluster = cluster
        self._release: Callable[[int], None] = release
        # A sticky strategy moves few partitions. The newer group protocol refuses the setting.
        is_classic = cluster.config.get("group.protocol", "classic") == "classic"
        defaults = {"partition.assignment.strategy": "cooperative-sticky"} if is_classic else {}
        self._consumer = cluster.consumer(group, defaults, {"auto.offset.reset": "latest"})
        self._unpaused: list[Any] = []
        self.partitions: set[int] = set()
        self.has_joined = self._has_left = False
        self._consumer.subscribe(
            [cluster.topic], on_assign=self._on_assign, on_revoke=self._on_revoke
        )

    def _on_assign(self, _: object, topic_partitions: list[Any]) -> None:
        self.partitions |= {place.partition for place in topic_partitions}
        self.has_joined, self._unpaused = True, self._unpaused + topic_partitions

    def _on_revoke(self, _: object, topic_partitions: list[Any]) -> None:
        for place in topic_partitions:
            self.partitions.discard(place.partition)
            self._release(place.partition)
        self._has_left = not self.partitions

    def poll(self) -> None:
        """Act on any rebalance."""
        message = self._consumer.poll(0)
        if self._unpaused:
            self._consumer.pause(self._unpaused)
            self._unpaused = []
        if message is not None and (error := message.error()):
            problem = f"The consumer group failed: {self._cluster.reason(error)}"
            if error.fatal() or error.name() in _PERMANENT_ERRORS:
                raise KafkaError(problem)
            log.warning("%s", problem)

    def commit(self, topic_partitions: list[Any]) -> None:
        """Commit offsets for monitoring tools. tflo itself goes by the offsets in the store."""
        with contextlib.suppress(self._cluster.library.KafkaException):
            self._consumer.commit(offsets=topic_partitions, asynchronous=True)

    def close(self) -> None:
        """Release every partition, and leave the group."""
        release, self._release = self._release, lambda partition: None
        try:
            for partition in sorted(self.partitions):
                release(partition)
        finally:
            close_soon(self._leave)

    def _leave(self) -> None:
        """Let any rebalance end, and close the consumer.

        If librdkafka closes while an assignment waits for its callback, a second callback can wait
        for ever, and it holds the GIL. After an unsubscription's revocation, no assignment comes.
        """
        is_static = bool(self._cluster.config.get("group.instance.id"))  # It stays in the group.
        deadline = time.monotonic() + _LEAVING_SECONDS

        def is_settled() -> bool:
            return self.has_joined if is_static else self._has_left

        try:
            with contextlib.suppress(self._cluster.library.KafkaException):
                if not is_static:
                    self._has_left = False
                    self._consumer.unsubscribe()
                self._consumer.poll(0)
                while not is_settled() and time.monotonic() < deadline:
                    self._consumer.poll(0.005)
        finally:
            self._consumer.close()
