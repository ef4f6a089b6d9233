"""Reads partitions from given positions, skips nothing, and knows whether the brokers answer."""

import contextlib
import itertools
import time
from collections.abc import Collection, Mapping
from typing import Any

from tflo.connect.kafka.cluster import Cluster, close_soon, log
from tflo.connect.kafka.errors import KafkaError, OffsetError, OutageError
from tflo.connect.kafka.positions import MessageColumns, Position, check_partitions
from tflo.connect.kafka.topic_metadata import TopicMetadata

PAUSE = 0.1
"""The longest wait, in seconds, for a message."""
# Messages are unpacked in chunks too small to set off the garbage collector.
_CHUNK, _CHUNKS, _MOST_BYTES = 250, 16, 1 << 22
_PROBE_EVERY, _RETRY_AFTER = 5.0, 0.5
# By default a full queue stops the fetcher for a second, and a probe waits behind a long fetch.
_DEFAULTS = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}


class PartitionReader:
    """A consumer that joins no group. Every call blocks, so use it from one thread at a time."""

    def __init__(self, cluster: Cluster, group: str, skip_removed: bool) -> None:
        self._cluster, self._library, self._skips = cluster, cluster.library, skip_removed
        self._consumer = cluster.consumer(group, _DEFAULTS, {"auto.offset.reset": "error"})
        self._probe_at = 0.0
        self._unverified: set[int] = set()
        """The partitions whose marked message is being fetched again."""
        self.topic = TopicMetadata(cluster, self._consumer)
        self.positions: dict[int, Position] = {}
        self.problem: str | None = None
        self.is_connected = False
        """Whether the brokers know the topic, though some partitions may have a `problem`."""

    def _where(self, partition: int) -> str:
        return f"partition {partition} of {self._cluster.topic!r}"

    def commit(self, topic_partitions: list[Any]) -> None:
        """Commit offsets to the group, without waiting for an answer."""
        try:
            self._consumer.commit(offsets=topic_partitions, asynchronous=True)
        except self._library.KafkaException as error:
            raise self.topic.outage(error) from None

    def probe(self, wanted: Collection[int] | None = ()) -> dict[int, range]:
        """See whether the leaders answer, if that is due or there are partitions to be added.

        It gives the offsets held by each `wanted` partition that is not being read yet, and whose
        leader answers. None stands for all of the topic. An outage becomes the `problem`.
        """
        began = time.monotonic()
        is_urgent = not self.problem and (self._cluster.last_error or self._missing(wanted))
        if not is_urgent and began < self._probe_at:
            return {}
        try:
            self.topic.refresh()
        except OutageError as error:
            self.is_connected = False
            self._fail(error)
            return {}
        self.is_connected, missing = True, self._missing(wanted)
        held: dict[int, range] = {}
        failure = None
        for partitions in self.topic.by_leader({*self.positions, *missing}):
            try:
                ends, new = self.topic.ends(partitions), missing.intersection(partitions)
                firsts = self.topic.firsts(new) if new else {}
                held |= {p: range(first, ends[p]) for p, first in firsts.items()}
            except OutageError as error:
                failure = error
        if failure:  # Waiting for one leader must not take most of the time of the others.
            self._fail(failure, min(2 * (time.monotonic() - began), _PROBE_EVERY))
        else:
            self.topic.settle()
            self.problem, self._cluster.last_error = None, ""
            self._probe_at = time.monotonic() + _PROBE_EVERY
        return held

    def _missing(self, wanted: Collection[int] | None) -> set[int]:
        return set(range(self.topic.count) if wanted is None else wanted) - self.positions.keys()

    def _fail(self, error: OutageError, pause: float = 0.0) -> None:
        """Record an outage. It is the reader's `problem` until a probe succeeds."""
        if not self.problem:
            log.warning("%s", error)
        pause = 0.0 if self.topic.is_slow else max(pause, _RETRY_AFTER)
        self.problem, self._probe_at = str(error), time.monotonic() + pause

    def add(self, held: Mapping[int, range], starts: Mapping[int, Position], at_end: bool) -> None:
        """Read the partitions that a probe has given. One with no start begins at either end."""
        positions = {
            p: self._checked(p, starts.get(p, Position(span.stop if at_end else span.start)), span)
            for p, span in held.items()
        }
        if positions:
            self._assign(positions)

    def add_rest(self, starts: Mapping[int, Position], known: int) -> None:
        """Read every partition whose leader answers.

        `known` is how many partitions there were when reading first began, or 0 if that is now.
        All that a later partition holds is new, whatever `auto.offset.reset` says.
        """
        held = self.probe(None)
        if self.topic.count:
            check_partitions(starts, self.topic.count)
        added = {p: Position(0) for p in held if 0 < known <= p}
        self.add(held, {**added, **starts}, self._cluster.starts_at_end and not known)

    def _assign(self, positions: Mapping[int, Position]) -> None:
        offsets = {p: (one.mark or one).offset for p, one in positions.items()}
        self._consumer.incremental_assign(self._cluster.topic_partitions(offsets))
        self.positions.update(positions)
        self._unverified |= {p for p, one in positions.items() if one.mark}

    def _checked(self, partition: int, position: Position, held: range) -> Position:
        """The position to read from, or OffsetError if the partition does not hold its offset."""
        offset, where = position.offset, self._where(partition)
        if offset > held.stop:
            raise OffsetError(
                f"Reading should go on at offset {offset}, but {where} ends at {held.stop}. If the "
                "topic has been made anew or truncated, start anew too, with another group."
            )
        if offset < held.start:
            removed = (
                f"Retention has removed the unread offsets {offset} to {held.start - 1} of {where}."
            )
            if not self._skips:
                raise OffsetError(f"{removed} To go on without them, pass skip_removed=True.")
            log.error("%s They are skipped.", removed)
        if position.mark and position.mark.offset >= held.start:
            return position
        return Position(max(offset, held.start))

    def remove(self, partition: int) -> None:
        """Stop reading a partition, and drop what has been fetched of it."""
        if partition in self.positions:
            self._consumer.incremental_unassign(self._cluster.topic_partitions({partition: 0}))
            del self.positions[partition]
            self._unverified.discard(partition)

    def read(self) -> dict[int, MessageColumns]:
        """The next messages by partition, or none after a short wait. Probe between the calls."""
        runs: dict[int, MessageColumns] = {}
        kind, size = self._library.Message, 0
        for _ in range(_CHUNKS):
            # With a timeout, `consume` would wait for a whole chunk.
            messages = self._consumer.consume(_CHUNK, 0)
            if not messages and not runs and (first := self._consumer.poll(PAUSE)) is not None:
                messages = [first]
            if failed := list(itertools.compress(messages, map(kind.error, messages))):
                self._rewind(failed)
                return {}
            for partition, group in itertools.groupby(messages, kind.partition):
                if partition not in runs:
                    runs[partition] = MessageColumns()
                size += runs[partition].extend(kind, list(group))
            if not messages or size > _MOST_BYTES:
                break
            del messages, group
        return self._advance(runs)

    def _advance(self, runs: dict[int, MessageColumns]) -> dict[int, MessageColumns]:
        """Move the positions past these messages, and past the commit markers that have come."""
        for partition in self._unverified & runs.keys():
            runs[partition].drop_marked(self.positions[partition], self._where(partition))
            if runs[partition].offsets:
                self._unverified.remove(partition)
        moved = {}
        asked = self._cluster.topic_partitions(dict.fromkeys(self.positions, 0))
        for place in self._consumer.position(asked) if asked else ():
            partition, before = place.partition, self.positions[place.partition]
            run = runs.get(partition)
            if run is None and place.offset <= before.offset:
                continue
            run = run or MessageColumns()
            last = run.after(-1) if run.offsets else before
            run.end = Position(max(last.offset, place.offset), last.mark)
            if run.end != before:
                moved[partition], self.positions[partition] = run, run.end
        return moved

    def _rewind(self, failed: list[Any]) -> None:
        """Assign the partitions again, since an error may have stopped one or skipped messages.

        Truncation comes as an offset reset too. It matters only if it has reached messages that
        were read, and fetching the marked message again shows that.
        """
        positions = dict(self.positions)
        for message in failed:
            error, partition = message.error(), message.partition()
            if error.fatal():
                raise KafkaError(f"The consumer has failed: {self._cluster.reason(error)}")
            if error.name() == "_AUTO_OFFSET_RESET" and partition in positions:
                with contextlib.suppress(OutageError):
                    self.topic.refresh()
                    first, end = self.topic.firsts([partition]), self.topic.ends([partition])
                    held = range(first[partition], end[partition])
                    positions[partition] = self._checked(partition, positions[partition], held)
        self._fail(self.topic.outage(failed[0].error()))
        for partition in positions:
            self.remove(partition)
        time.sleep(PAUSE)
        self._assign(positions)

    def close(self) -> None:
        """Disconnect."""
        self.topic.close()
        close_soon(self._consumer.close)
