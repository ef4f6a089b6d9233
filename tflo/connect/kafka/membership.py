"""A place in a consumer group.

This consumer fetches nothing. With the messages in another, none that was fetched before a
rebalance can be mistaken for one after it.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from tflo.connect.kafka.cluster import Cluster, close_soon, log
from tflo.connect.kafka.errors import KafkaError

_NOT_PASSING = (
    "GROUP_AUTHORIZATION_FAILED",
    "INVALID_SESSION_TIMEOUT",
    "INCONSISTENT_GROUP_PROTOCOL",
)


class Membership:
    """Follows the group's assignment. `release` is called before a partition goes to another."""

    def __init__(self, cluster: Cluster, group: str, release: Callable[[int], None]) -> None:
        self._cluster = cluster
        self._release: Callable[[int], None] = release
        # A sticky strategy moves few partitions. The newer group protocol refuses the setting.
        is_classic = cluster.config.get("group.protocol", "classic") == "classic"
        defaults = {"partition.assignment.strategy": "cooperative-sticky"} if is_classic else {}
        self._consumer = cluster.consumer(group, defaults, {"auto.offset.reset": "latest"})
        self._fresh: list[Any] = []
        self.partitions: set[int] = set()
        self.has_joined = False
        self._consumer.subscribe([cluster.topic], on_assign=self._gain, on_revoke=self._lose)

    def _gain(self, _: object, places: list[Any]) -> None:
        self.partitions |= {place.partition for place in places}
        self.has_joined, self._fresh = True, self._fresh + places

    def _lose(self, _: object, places: list[Any]) -> None:
        for place in places:
            self.partitions.discard(place.partition)
            self._release(place.partition)

    def poll(self) -> None:
        """Act on any rebalance."""
        message = self._consumer.poll(0)
        if self._fresh:
            self._consumer.pause(self._fresh)
            self._fresh = []
        if message is not None and (error := message.error()):
            problem = f"The consumer group failed: {self._cluster.reason(error)}"
            if error.fatal() or error.name() in _NOT_PASSING:
                raise KafkaError(problem)
            log.warning("%s", problem)

    def commit(self, places: list[Any]) -> None:
        """Show monitoring tools how far the group is. Nothing here reads these offsets."""
        with contextlib.suppress(self._cluster.library.KafkaException):
            self._consumer.commit(offsets=places, asynchronous=True)

    def close(self) -> None:
        """Release every partition, and leave the group."""
        release, self._release = self._release, lambda partition: None
        try:
            for partition in sorted(self.partitions):
                release(partition)
        finally:
            close_soon(self._consumer)
