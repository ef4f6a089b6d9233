"""Splits a backfill's state over the partitions, and checks the split against the messages."""

import reprlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tflo.connect.kafka.errors import PartitionerError
from tflo.connect.kafka.partitioners import Partitioner, function_of

if TYPE_CHECKING:
    from tflo.graph import Graph

Snapshots = bytes | Sequence[bytes]
Compile = Callable[..., "Graph"]


class BackfillSplit:
    """A backfill's snapshots, and the partition that the partitioner gives each of their keys."""

    def __init__(
        self, snapshots: Snapshots, compile_graph: Compile, partitioner: Partitioner, count: int
    ) -> None:
        self._snapshots, self._compile = snapshots, compile_graph
        name = partitioner if isinstance(partitioner, str) else "a function"
        self.split = f"{name} over {count} partitions"
        self.homes: dict[Any, int] = {}
        self._place, self._count = function_of(partitioner), count
        compile_graph(router=self).restore(snapshots)

    def owns(self, key: Any) -> bool:
        """Record a key's partition. A graph that is restored with this router keeps no key."""
        home = self.homes[key] = self._place(key, self._count)
        if home not in range(self._count):
            raise PartitionerError(f"The partitioner gave {home!r}, of {self._count} partitions.")
        return False

    def graph(self, partition: int, saved: bytes | None) -> "Graph":
        """A partition's graph, with its saved state or else its share of the backfill's."""
        share = _PartitionRouter(self, partition)
        graph = self._compile(router=share)
        graph.restore(saved or self._snapshots)
        share.is_live = True
        return graph


class _PartitionRouter:
    """The router of one partition's graph. A key that the backfill lacks may come anywhere."""

    def __init__(self, backfill: BackfillSplit, partition: int) -> None:
        self._backfill, self._partition, self.is_live = backfill, partition, False

    def owns(self, key: Any) -> bool:
        home = self._backfill.homes.get(key, self._partition)
        if home != self._partition and self.is_live:
            raise PartitionerError(
                f"The key {reprlib.repr(key)} came in partition {self._partition}, but its state "
                f"from the backfill is in partition {home}, by {self._backfill.split}. Set "
                'partitioner to the producer\'s: "murmur2" for Java, "crc32" for librdkafka, or a '
                "function."
            )
        return home == self._partition
