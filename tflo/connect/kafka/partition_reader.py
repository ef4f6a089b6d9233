"""Reads partitions from given offsets, skips nothing, and knows whether the brokers answer."""

import contextlib
import itertools
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tflo.connect.kafka.cluster import Cluster, close_soon, log
from tflo.connect.kafka.errors import KafkaError, OffsetError, OutageError

Offsets = dict[int, int]
"""For each partition, the offset of the next message to read."""
PAUSE = 0.1
"""The longest wait, in seconds, for a message."""
# Messages are unpacked in chunks too small to set off the garbage collector.
_CHUNK, _CHUNKS, _MOST_BYTES = 250, 16, 1 << 22
_TIMEOUT = 2.0
_PROBE_EVERY, _RETRY_AFTER = 5.0, 0.5
# By default a full queue stops the fetcher for a second, and a probe waits behind a long fetch.
_DEFAULTS = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}


class MessageColumns(NamedTuple):
    """Some messages of one partition, as columns."""

    offsets: list[int]
    keys: list[bytes | None]
    payloads: list[Any]
    """Bytes, or None for a tombstone."""

    def extend(self, kind: Any, messages: list[Any]) -> int:
        """Add the client's messages, and give the size of their payloads."""
        self.offsets.extend(map(kind.offset, messages))
        self.keys.extend(map(kind.key, messages))
        self.payloads.extend(map(kind.value, messages))
        return sum(map(len, messages))


def checked_offsets(offsets: Mapping[int, int] | None) -> Offsets:
    """A copy of the offsets that a user gave, or ValueError."""
    if not isinstance(offsets, Mapping | None) or not all(
        hasattr(n, "__index__") and n >= 0 for pair in (offsets or {}).items() for n in pair
    ):
        raise ValueError(f"offsets must be a dict of partition to offset, but is {offsets!r}.")
    return {int(partition): int(offset) for partition, offset in (offsets or {}).items()}


class PartitionReader:
    """A consumer that joins no group. Every call blocks, so use it from one thread at a time."""

    def __init__(self, cluster: Cluster, group: str, skip_removed: bool) -> None:
        self._cluster, self._library, self._skips = cluster, cluster.library, skip_removed
        self._consumer = cluster.consumer(group, _DEFAULTS, {"auto.offset.reset": "error"})
        self._probe_at = 0.0
        self.offsets: Offsets = {}
        self.count = 0
        """How many partitions the topic has, or 0 until that is known."""
        self.problem: str | None = None

    def topic_partitions(self, offsets: Mapping[int, int]) -> list[Any]:
        """Offsets as the client's `TopicPartition` objects."""
        return [self._library.TopicPartition(self._cluster.topic, *p) for p in offsets.items()]

    @contextlib.contextmanager
    def _as_outage(self) -> Iterator[None]:
        """Turn an error of the client into OutageError."""
        try:
            yield
        except self._library.KafkaException as error:
            if not self.offsets:
                self._consumer.consume(_CHUNK, 0)  # It lets the client report the cause.
            raise self._outage(error) from None

    def _outage(self, error: Any) -> OutageError:
        cluster = self._cluster
        reasons = "; ".join(filter(None, [cluster.reason(error), cluster.last_error]))
        return OutageError(f"The topic {cluster.topic!r} cannot be read: {reasons}")

    def _offsets_in(self, answers: list[Any]) -> Offsets:
        for place in answers:
            if place.error:
                raise self._outage(place.error)
        return {place.partition: place.offset for place in answers}

    def _ends(self, partitions: Collection[int], end: int) -> Offsets:
        """The first or the end offset of each partition, as `end` asks."""
        with self._as_outage():
            asked = self.topic_partitions(dict.fromkeys(partitions, end))
            return self._offsets_in(self._consumer.offsets_for_times(asked, _TIMEOUT))

    def committed(self, partitions: Collection[int]) -> Offsets:
        """The offsets that the group has committed."""
        with self._as_outage():
            asked = self.topic_partitions(dict.fromkeys(partitions, self._library.OFFSET_INVALID))
            found = self._offsets_in(self._consumer.committed(asked, _TIMEOUT))
        return {partition: offset for partition, offset in found.items() if offset >= 0}

    def commit(self, offsets: Offsets) -> None:
        """Commit offsets to the group, without waiting for an answer."""
        with self._as_outage():
            self._consumer.commit(offsets=self.topic_partitions(offsets), asynchronous=True)

    def add(self, partitions: Collection[int], offsets: Mapping[int, int]) -> None:
        """Read these partitions too. One with no offset starts as `auto.offset.reset` says."""
        firsts = self._ends(partitions, self._library.OFFSET_BEGINNING)
        ends = self._ends(partitions, self._library.OFFSET_END)
        at_end = self._cluster.config.get("auto.offset.reset") in ("latest", "largest", "end")
        starts = {p: offsets.get(p, (ends if at_end else firsts)[p]) for p in partitions}
        starts = {p: self._checked(p, starts[p], firsts[p], ends[p]) for p in partitions}
        with self._as_outage():
            self._consumer.incremental_assign(self.topic_partitions(starts))
        self.offsets |= starts

    def _checked(self, partition: int, offset: int, first: int, end: int) -> int:
        """The offset to read from, or OffsetError if the partition does not hold `offset`."""
        where = f"partition {partition} of {self._cluster.topic!r}"
        if offset > end:
            raise OffsetError(
                f"Reading should go on at offset {offset}, but {where} ends at {end}. If the "
                "topic has been made anew or cut short, start anew too, with another group."
            )
        if offset < first:
            removed = (
                f"Retention has removed the unread offsets {offset} to {first - 1} of {where}."
            )
            if not self._skips:
                raise OffsetError(f"{removed} To go on without them, pass skip_removed=True.")
            log.error("%s They are skipped.", removed)
        return max(offset, first)

    def remove(self, partition: int) -> None:
        """Stop reading a partition, and drop what has been fetched of it."""
        if partition in self.offsets:
            self._consumer.incremental_unassign(self.topic_partitions({partition: 0}))
            del self.offsets[partition]

    def probe(self) -> None:
        """Count the partitions, or raise OutageError unless their leaders answer."""
        topic = self._cluster.topic
        with self._as_outage():
            found = self._consumer.list_topics(topic, _TIMEOUT).topics[topic]
        if found.error:
            raise self._outage(found.error)
        self.count = len(found.partitions)
        if self.offsets:
            self._ends(self.offsets, self._library.OFFSET_END)
        self.problem, self._cluster.last_error = None, ""
        self._probe_at = time.monotonic() + _PROBE_EVERY

    def fail(self, error: OutageError) -> None:
        """Record an outage. It is the reader's `problem` until a probe succeeds."""
        if not self.problem:
            log.warning("%s", error)
        self.problem, self._probe_at = str(error), time.monotonic() + _RETRY_AFTER

    def read(self) -> dict[int, MessageColumns]:
        """The next messages by partition, or none after a short wait."""
        try:
            is_suspect = self._cluster.last_error and not self.problem
            if is_suspect or time.monotonic() >= self._probe_at:
                self.probe()
        except OutageError as error:
            self.fail(error)
        runs: dict[int, MessageColumns] = {}
        kind, size = self._library.Message, 0
        for _ in range(_CHUNKS):
            # With a timeout, `consume` would wait for a whole chunk.
            messages = self._consumer.consume(_CHUNK, 0)
            if not messages and not runs and (first := self._consumer.poll(PAUSE)) is not None:
                messages = [first]
            if errors := list(filter(None, map(kind.error, messages))):
                self._rewind(errors[0])
                return {}
            for partition, group in itertools.groupby(messages, kind.partition):
                size += runs.setdefault(partition, MessageColumns([], [], [])).extend(
                    kind, list(group)
                )
            if not messages or size > _MOST_BYTES:
                break
            del messages, group
        self.offsets |= {partition: run.offsets[-1] + 1 for partition, run in runs.items()}
        return runs

    def _rewind(self, error: Any) -> None:
        """Assign the partitions again, since an error may have stopped one or skipped messages."""
        if error.fatal():
            raise KafkaError(f"The consumer has failed: {self._cluster.reason(error)}")
        if error.code() == self._library.KafkaError._AUTO_OFFSET_RESET:
            with contextlib.suppress(OutageError):
                firsts = self._ends(self.offsets, self._library.OFFSET_BEGINNING)
                ends = self._ends(self.offsets, self._library.OFFSET_END)
                for p, offset in self.offsets.items():
                    self.offsets[p] = self._checked(p, offset, firsts[p], ends[p])
        self.fail(self._outage(error))
        self._consumer.incremental_unassign(self.topic_partitions(self.offsets))
        time.sleep(PAUSE)
        self._consumer.incremental_assign(self.topic_partitions(self.offsets))

    def add_rest(self, offsets: Mapping[int, int]) -> None:
        """Read every partition that the topic is known to have."""
        if not self.count or len(self.offsets) == self.count:
            return
        check_partitions(offsets, self.count)
        if self.offsets:  # The others have been added to the topic, so all that they hold is new.
            offsets = dict.fromkeys(range(self.count), 0)
        self.add([p for p in range(self.count) if p not in self.offsets], offsets)

    def close(self) -> None:
        """Disconnect."""
        close_soon(self._consumer)


def check_partitions(offsets: Mapping[int, int], count: int) -> None:
    """Raise if there is an offset for a partition that the topic lacks."""
    if offsets and max(offsets) >= count:
        raise OffsetError(
            f"There is an offset for partition {max(offsets)}, but the topic has only {count}."
        )
