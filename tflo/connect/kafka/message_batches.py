"""Turns a partition's messages into rows with ids, and into dead letters."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tflo.connect.kafka.cluster import log
from tflo.connect.kafka.errors import PartitionerError
from tflo.connect.kafka.positions import MessageColumns
from tflo.errors import FutureTimeError
from tflo.routers import key_bytes
from tflo.rows import Row
from tflo.serialization.json_writer import to_json
from tflo.service.errors import describe

if TYPE_CHECKING:
    from tflo.graph import Graph

Decoder = Callable[[bytes], Any]
TOMBSTONE = "It is a tombstone: it has no value."
_json = json.JSONDecoder().decode


def from_json(payload: bytes) -> Any:
    """The default decoder."""
    return _json(payload.decode())


@dataclass(frozen=True)
class DeadLetter:
    """A message that gave no row, a timer that was skipped, or a row that could not be sent."""

    id: str
    """`topic:partition:offset` for a message, and its own id for a row. A timer's is that of the
    message that set it off, then `:rejected:n`, and then the generation as in a row's id."""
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
    _id_suffix: str = field(default="", repr=False)
    _problem: str | None = field(default=None, repr=False, compare=False)
    """Why a `KafkaSink` is held up with it. The router may know that sink only by a wrapper."""

    @functools.cached_property
    def ids(self) -> list[str]:
        """For each row `topic:partition:offset:n`: the n-th row that this message set off.

        Once a shard's graph has changed so that it might give other rows, `:g1`, `:g2` and so on
        follow, for the graph's generation.
        """
        start, spans = f"{self.topic}:{self.partition}", itertools.pairwise([0, *self._ends])
        return [
            f"{start}:{offset}:{n}{self._id_suffix}"
            for offset, (first, end) in zip(self._offsets, spans, strict=True)
            for n in range(end - first)
        ]

    def extend(self, later: "Batch") -> None:
        """Add what came of the next messages."""
        self._ends += [len(self.rows) + end for end in later._ends]
        self._offsets += later._offsets
        self.rows += later.rows
        self.dead_letters += later.dead_letters

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        return zip(self.ids, self.rows, strict=True)


class Feed:
    """Feeds a topic's messages to a graph."""

    def __init__(
        self,
        graph: "Graph",
        topic: str,
        decoder: Decoder,
        generation: int | str = 0,
        max_future: int | None = None,
    ) -> None:
        """`max_future` is in nanoseconds."""
        from tflo.runner.runner import Runner

        limit = None if max_future is None else f"{max_future}ns"
        self.runner = Runner(graph, fatal=(PartitionerError,), max_future=limit, name=topic)
        self.runner.expect_checkpoints()
        self._topic, self._decode = topic, decoder
        self._id_suffix = f":g{generation}" if generation else ""
        self.too_far_ahead = 0
        """How many messages have been rejected for `max_future`."""

    def take(
        self,
        partition: int,
        run: MessageColumns,
        arrival: int | None = None,
        limit: int = 2**63 - 1,
    ) -> Batch:
        """Feed some messages of a partition, in their order. None may be later than `limit`."""

        def receipt(index: int) -> tuple[str, bytes | None, bytes | None]:
            name = f"{self._topic}:{partition}:{run.offsets[index]}"
            return name, run.keys[index], run.payloads[index]

        decode = self._decode_any if None in run.payloads else self._decode
        rows, ends, failures = self.runner.feed(run.payloads, receipt, decode, arrival, limit=limit)
        letters, others = [], Counter[int]()
        for index, (error, key, _, _, fields), is_own, kept in failures:
            if is_own and arrival is not None and isinstance(error, FutureTimeError):
                message = run.offsets[index], run.keys[index], run.payloads[index]
                if self._hold(error, message, arrival):
                    continue
                self.too_far_ahead += 1
            source = receipt(index) if is_own else kept
            if source is None:  # It is a timer, or a record that a backfill left in the buffer.
                name = f"{receipt(index)[0]}:rejected:{others[index]}{self._id_suffix}"
                payload = None if fields is None else to_json(fields).encode()
                source = name, None if key is None else key_bytes(key), payload
                others[index] += 1
            name, message_key, payload = source
            reason = TOMBSTONE if payload is None and is_own else describe(error)
            letters.append(DeadLetter(name, message_key, payload, reason))
        if letters:
            first = letters[0]
            log.warning("%d dead letters, from %s on. %s", len(letters), first.id, first.error)
        return Batch(self._topic, partition, rows, letters, run.offsets, ends, self._id_suffix)

    def _hold(self, error: FutureTimeError, message: Any, now: int) -> bool:
        """Keep an early message for later, if this feed does that."""
        return False

    def _decode_any(self, payload: bytes | None) -> Any:
        if payload is None:
            raise ValueError(TOMBSTONE)
        return self._decode(payload)
