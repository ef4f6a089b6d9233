"""`KafkaSource`: a whole topic into one graph."""

from collections.abc import AsyncGenerator, Mapping
from typing import TYPE_CHECKING

from tflo.connect.kafka.cluster import Cluster, Config
from tflo.connect.kafka.errors import OutageError
from tflo.connect.kafka.message_batches import Batch, Decoder, Feed, from_json
from tflo.connect.kafka.partition_reader import (
    MessageColumns,
    Offsets,
    PartitionReader,
    checked_offsets,
)
from tflo.service.blocking_thread import BlockingThread
from tflo.service.health import Health

if TYPE_CHECKING:
    from tflo.graph import Graph


class KafkaSource:
    """Reads every partition of a topic. It joins no group and commits nothing.

    Args:
        topic: The topic's name.
        servers: The brokers, as "host:port,host:port". The default is $TFLO_KAFKA_SERVERS.
        config: librdkafka's own settings, such as those for TLS and SASL.
        decoder: Makes a record of a message's bytes. The default reads JSON.
        offsets: For each partition, where to start. The default is its first message.
        skip_removed: Go on, and log an error, where retention has removed unread messages.
    """

    def __init__(
        self,
        topic: str,
        *,
        servers: str | None = None,
        config: Config | None = None,
        decoder: Decoder = from_json,
        offsets: Mapping[int, int] | None = None,
        skip_removed: bool = False,
    ) -> None:
        self._cluster = Cluster(topic, servers, config)
        self._decoder, self._skips = checked_decoder(decoder), skip_removed
        self._offsets = checked_offsets(offsets)
        self._reader: PartitionReader | None = None

    @property
    def offsets(self) -> Offsets:
        """The next offset of each partition. Save it as the cursor of the graph's snapshot."""
        return dict(self._offsets)

    @property
    def problem(self) -> str | None:
        """Why the source is `Degraded`, or None."""
        return self._reader.problem if self._reader else None

    @property
    def health(self) -> Health:
        """`Starting`, `Live`, `Degraded` while the brokers do not answer, or `Stopped`."""
        if self._reader is None:
            return Health.Stopped
        if self.problem:
            return Health.Degraded
        return Health.Live if self._reader.offsets else Health.Starting

    async def through(self, graph: "Graph") -> AsyncGenerator[Batch, None]:
        """Feed a graph for ever, and yield what comes of each batch of messages.

        Between two batches the graph is idle and agrees with `offsets`, so it may be saved.
        """
        if self._reader:
            raise RuntimeError("This source is already being read.")
        thread, topic = BlockingThread("tflo-kafka"), self._cluster.topic
        try:
            await thread(self._open)
            feed = await thread(Feed, graph, topic, self._decoder)
            while True:
                for partition, run in (await thread(self._read)).items():
                    yield await thread(self._take, feed, partition, run)
        finally:
            await thread.finish(self._close)

    def _open(self) -> None:
        group = self._cluster.config.get("group.id", "tflo")
        self._reader = PartitionReader(self._cluster, group, self._skips)

    def _read(self) -> dict[int, MessageColumns]:
        assert self._reader
        try:
            self._reader.add_rest(self._offsets)
        except OutageError as error:
            self._reader.fail(error)
        self._offsets = self._offsets | self._reader.offsets
        return self._reader.read()

    def _take(self, feed: Feed, partition: int, run: MessageColumns) -> Batch:
        batch = feed.take(partition, run)
        self._offsets[partition] = run.offsets[-1] + 1
        return batch

    def _close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()


def checked_decoder(decoder: Decoder) -> Decoder:
    """The decoder, if it can be called. Otherwise every message would become a dead letter."""
    if not callable(decoder):
        raise TypeError(f"decoder must be a function of a message's bytes, but is {decoder!r}.")
    return decoder
