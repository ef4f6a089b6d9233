"""Turns a partition's messages into rows with ids, and into dead letters."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tflo.connect.kafka.cluster import log
from tflo.connect.kafka.errors import PartitionerError
from tflo.connect.kafka.partition_reader import MessageColumns
from tflo.errors import GraphStateError, SnapshotError
from tflo.rows import Row
from tflo.serialization import codec
from tflo.service.errors import describe

if TYPE_CHECKING:
    from tflo.graph import Graph

Decoder = Callable[[bytes], Any]
TOMBSTONE = "It is a tombstone: it has no value."
_FEWEST_BYTES_KEPT = 1 << 23
_MOST_BREAKS = 100
_OVERHEAD = 40  # what keeping a message costs, besides its bytes
_SCALARS = frozenset({str, int, float, bool, type(None)})
_json = json.JSONDecoder().decode


def from_json(payload: bytes) -> Any:
    """The default decoder."""
    return _json(payload.decode())


def _saveable(decoder: Decoder, payload: bytes) -> Any:
    """A pattern keeps whole records, so one that no snapshot can hold must not get in."""
    record = decoder(payload)
    if type(record) is dict and not _SCALARS.issuperset(map(type, record.values())):
        codec.pack([[record]])  # It lies this deep in a snapshot.
    return record


@dataclass(frozen=True)
class DeadLetter:
    """A message that gave no row, or a row that could not be sent."""

    id: str
    """`topic:partition:offset` for a message, and its own id for a row."""
    key: bytes | None
    payload: bytes | None
    error: str


@dataclass
class Batch:
    """What came of some messages of one partition. Iterating gives pairs of an id and a row."""

    topic: str
    partition: int
    rows: list[Row] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    _offsets: list[int] = field(default_factory=list, repr=False)
    _ends: list[int] = field(default_factory=list, repr=False)
    _problem: str | None = field(default=None, repr=False, compare=False)
    """Why a `KafkaSink` is held up with it. The router may know that sink only by a wrapper."""

    @functools.cached_property
    def ids(self) -> list[str]:
        """For each row `topic:partition:offset:n`: the n-th row that this message set off."""
        start, spans = f"{self.topic}:{self.partition}", itertools.pairwise([0, *self._ends])
        return [
            f"{start}:{offset}:{n}"
            for offset, (first, end) in zip(self._offsets, spans, strict=True)
            for n in range(end - first)
        ]

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        return zip(self.ids, self.rows, strict=True)


class Feed:
    """Feeds messages to a graph.

    An error in mid-step leaves a graph unusable. So the good payloads since a snapshot are kept,
    and the graph is made again from them.
    """

    def __init__(self, graph: "Graph", topic: str, decoder: Decoder) -> None:
        self._graph, self._topic, self._plan = graph, topic, graph._machine.plan
        keeps = self._plan.keeps_records
        self._decode = functools.partial(_saveable, decoder) if keeps else decoder
        self._breaks = 0
        self._base = b""
        self._since: list[bytes] = []
        self._size = 0
        graph.prepare()
        self._shorten()

    def snapshot(self) -> bytes:
        """The graph's state, which is also the one to go back to from now on."""
        self._base, self._since, self._size = self._graph.snapshot(), [], 0
        return self._base

    def _shorten(self) -> None:
        self._base, self._since, self._size = b"", [], 0
        with contextlib.suppress(SnapshotError):  # Then there is no way back.
            self.snapshot()

    def take(self, partition: int, run: MessageColumns) -> Batch:
        """Feed some messages of a partition, in their order."""
        if self._size > max(_FEWEST_BYTES_KEPT, len(self._base)):
            self._shorten()
        batch, payloads = Batch(self._topic, partition, _offsets=run.offsets), run.payloads
        rows, ends, decode = batch.rows, batch._ends, self._decode
        feed = self._feeder(rows)
        while (start := len(ends)) < len(payloads):
            problem = None
            try:
                for index in range(start, len(payloads)):
                    if (payload := payloads[index]) is None:
                        problem = TOMBSTONE
                        break
                    feed(decode(payload))
                    ends.append(len(rows))
            except Exception as error:
                self._breaks = self._breaks if index == start else 0
                if not self._is_the_messages_fault(error):
                    error.add_note(f"At offset {run.offsets[index]} of partition {partition}.")
                    raise
                problem = describe(error)
            self._keep(payloads[start : len(ends)])
            if problem:
                self._reject(batch, run, len(ends), problem)
            else:
                self._breaks = 0
        if letters := batch.dead_letters:
            first = letters[0]
            log.warning("%d dead letters, from %s on. %s", len(letters), first.id, first.error)
        return batch

    def _is_the_messages_fault(self, error: Exception) -> bool:
        """A buffered record or a timer that raises would fail every later message too."""
        if not self._graph.is_broken:
            return not isinstance(error, PartitionerError | MemoryError | GraphStateError)
        self._breaks += 1
        is_stuck = self._plan.has_clock and self._breaks > _MOST_BREAKS
        is_lost = not self._base or isinstance(error, MemoryError)
        return not (self._plan.options.buffers or is_stuck or is_lost)

    def _feeder(self, rows: list[Row]) -> Callable[[Any], None]:
        graph = self._graph
        if graph._pending:  # A snapshot may hold rows that were not yet taken.
            return lambda record: rows.extend(graph.push(record))
        return graph._port.feeder(rows.append)

    def _keep(self, payloads: list[bytes]) -> None:
        self._since += payloads
        self._size += sum(map(len, payloads)) + _OVERHEAD * len(payloads)

    def _reject(self, batch: Batch, run: MessageColumns, index: int, problem: str) -> None:
        name = f"{self._topic}:{batch.partition}:{run.offsets[index]}"
        batch.dead_letters.append(DeadLetter(name, run.keys[index], run.payloads[index], problem))
        batch._ends.append(batch._ends[-1] if batch._ends else 0)
        del batch.rows[batch._ends[-1] :]
        if self._graph.is_broken:
            self._graph.restore(self._base)
            for payload in self._since:
                self._graph.push(self._decode(payload))
            self._shorten()
