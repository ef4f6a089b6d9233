"""Turns a partition's messages into rows with ids, and into dead letters."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tflo.adapters.rows import Row
from tflo.connect.kafka.clients import log
from tflo.connect.kafka.errors import PartitionerError
from tflo.errors import GraphStateError, SnapshotError
from tflo.reactor.ledger import describe

if TYPE_CHECKING:
    from tflo.graph import Graph

Decoder = Callable[[bytes], Any]
TOMBSTONE = "It is a tombstone: it has no value."
_FEWEST_BYTES_KEPT = 1 << 23
_OVERHEAD = 40  # what keeping a message costs, besides its bytes
_json = json.JSONDecoder().decode


def from_json(payload: bytes) -> Any:
    """The default decoder."""
    return _json(payload.decode())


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
        self._graph, self._topic, self._decode = graph, topic, decoder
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

    def take(self, partition: int, messages: list[Any]) -> Batch:
        """Feed some messages of a partition, in their order."""
        if self._size > max(_FEWEST_BYTES_KEPT, len(self._base)):
            self._shorten()
        kind = type(messages[0])
        batch = Batch(self._topic, partition, _offsets=list(map(kind.offset, messages)))
        payloads = list(map(kind.value, messages))
        rows, ends, push, decode = batch.rows, batch._ends, self._graph.push, self._decode
        while (start := len(ends)) < len(payloads):
            problem = None
            try:
                for index in range(start, len(payloads)):
                    if (payload := payloads[index]) is None:
                        problem = TOMBSTONE
                        break
                    rows += push(decode(payload))
                    ends.append(len(rows))
            except Exception as error:
                is_ours = isinstance(error, PartitionerError | MemoryError | GraphStateError)
                if is_ours or (self._graph.is_broken and not self._base):
                    raise
                problem = describe(error)
            self._keep(payloads[start : len(ends)])
            if problem:
                self._reject(batch, messages[len(ends)], problem)
        if letters := batch.dead_letters:
            first = letters[0]
            log.warning("%d dead letters, from %s on. %s", len(letters), first.id, first.error)
        return batch

    def _keep(self, payloads: list[bytes]) -> None:
        self._since += payloads
        self._size += sum(map(len, payloads)) + _OVERHEAD * len(payloads)

    def _reject(self, batch: Batch, message: Any, problem: str) -> None:
        name = f"{self._topic}:{batch.partition}:{message.offset()}"
        batch.dead_letters.append(DeadLetter(name, message.key(), message.value(), problem))
        batch._ends.append(len(batch.rows))
        if self._graph.is_broken:
            self._graph.restore(self._base)
            for payload in self._since:
                self._graph.push(self._decode(payload))
            self._shorten()
