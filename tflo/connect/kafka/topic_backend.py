"""The backend of `stream_accumulator(type="kafka")`."""

import itertools
from typing import Any

from tflo.connect.kafka.cluster import Cluster, Config, checked_group
from tflo.connect.kafka.errors import OutageError
from tflo.connect.kafka.message_batches import TOMBSTONE
from tflo.connect.kafka.partition_reader import PartitionReader
from tflo.reactor.api.accumulators import Rejected
from tflo.reactor.api.backends import Message
from tflo.service.blocking_thread import BlockingThread


class KafkaBackend:
    """Reads every partition, since a reactor has one owner.

    A position is the topic's name and then each partition's next offset. The group's committed
    offsets follow the store's, and count only where the store has none.
    """

    def __init__(
        self,
        topic: str,
        group: str,
        servers: str | None = None,
        config: Config | None = None,
        skip_removed: bool = False,
    ) -> None:
        self._cluster, self._group = Cluster(topic, servers, config), checked_group(group)
        self._skips, self._thread = skip_removed, BlockingThread("tflo-kafka")
        self._reader: PartitionReader | None = None

    def _is_ours(self, position: Any) -> bool:
        return isinstance(position, list | tuple) and position[0] == self._cluster.topic

    def _merged(self, choose: Any, positions: Any) -> list[Any] | None:
        offsets = [position[1:] for position in positions if self._is_ours(position)]
        columns = itertools.zip_longest(*offsets, fillvalue=0)
        return [self._cluster.topic, *map(choose, columns)] if offsets else None

    def earliest(self, *positions: Any) -> Any:
        """The furthest position that none of these is behind in any partition."""
        return self._merged(min, positions)

    def latest(self, *positions: Any) -> Any:
        """The position that has reached all of these in every partition."""
        return self._merged(max, positions)

    async def open(self, position: Any) -> None:
        """Connect. It raises while the brokers are down, or if retention removed the position."""
        await self._thread(self._open, position)

    def _open(self, position: Any) -> None:
        reader = self._reader = PartitionReader(self._cluster, self._group, self._skips)
        reader.probe()
        partitions = range(reader.count)
        if self._is_ours(position):  # A partition that it lacks has been added since.
            reader.add_rest(dict.fromkeys(partitions, 0) | dict(enumerate(position[1:])))
        else:
            reader.add_rest(reader.committed(partitions))

    async def read(self) -> list[Message]:
        """The next messages."""
        while not (messages := await self._thread(self._read)):
            pass
        return messages

    def _read(self) -> list[Message]:
        reader, messages = self._reader, []
        assert reader
        if reader.problem:
            raise OutageError(reader.problem)
        reader.add_rest({})
        position = [self._cluster.topic, *(reader.offsets[p] for p in range(reader.count))]
        for partition, run in reader.read().items():
            for offset, payload in zip(run.offsets, run.payloads, strict=True):
                position[1 + partition] = offset + 1
                event = Rejected(None, TOMBSTONE) if payload is None else payload
                messages.append(Message(event, position.copy()))
        return messages

    async def commit(self, position: Any) -> None:
        """Commit the offsets to the group."""
        assert self._reader
        await self._thread(self._reader.commit, dict(enumerate(position[1:])))

    async def close(self) -> None:
        """Disconnect."""
        await self._thread.finish(self._close)

    def _close(self) -> None:
        if self._reader:
            self._reader.close()
