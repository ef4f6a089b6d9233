"""The bridge from the window engine: an accumulator that feeds a stream graph."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from tflo.absent import Absent
from tflo.errors import SnapshotError
from tflo.options import GraphOptions
from tflo.reactor.api.accumulators import Accumulator, Rejected
from tflo.streams.stream import stream

if TYPE_CHECKING:
    from tflo.graph import Build, Graph

_FEWEST_BETWEEN_SNAPSHOTS = 20_000


def _is_late(value: Any) -> bool:
    parts = (
        value.values() if type(value) is dict else value if isinstance(value, tuple) else [value]
    )
    return any(part is Absent.Late for part in parts)


class WindowAccumulator(Accumulator):
    """Each row is a boundary.

    A user's function that raises in mid-step leaves a graph unusable. So the events since a
    snapshot are kept, and the graph is made again from those that were good.
    """

    kind = "window"
    exclusive = True
    build: ClassVar[Any]
    options: ClassVar[GraphOptions]

    async def prepare(self, checkpoint: Any) -> None:
        self._late: list[Any] = []
        self._graph: Graph = await asyncio.to_thread(self._compile, checkpoint)
        self._since: list[Any] = []
        self._most = _FEWEST_BETWEEN_SNAPSHOTS

    def _compile(self, checkpoint: bytes | None) -> "Graph":
        from tflo.graph import compile as compile_graph

        options: Any = {**self.options, "on_late": self._late.append}
        graph = compile_graph(type(self).build, **options)
        self._unsaved: SnapshotError | None = None
        try:
            graph.fingerprint()
        except SnapshotError as error:  # It has no source, which matters only to a store.
            self._unsaved, graph = error, compile_graph(type(self).build, **options, version="")
        self._base = checkpoint or graph.snapshot()
        graph.restore(self._base)
        graph.prepare()
        return graph

    def check_saveable(self) -> None:
        """Raise unless a snapshot of the graph can be told from one of another."""
        if self._unsaved:
            raise self._unsaved

    def boundaries(self, event: Any) -> Iterable[Any]:
        try:
            rows = self._graph.push(event)
        except Exception:
            self._late.clear()
            if self._graph.is_broken:
                self._rebuild()
            raise
        self._since.append(event)
        return self._with_late(rows) if self._late or len(self._since) > self._most else rows

    def take_batch(self, events: list[Any]) -> tuple[int, Iterable[Any]]:
        """Feed events up to the first that raises. Give how many that was, and their boundaries."""
        rows: list[Any] = []
        before = self._graph.stats.records
        with contextlib.suppress(Exception):  # `boundaries` will meet it again.
            rows.extend(stream(events).through(self._graph))
        good = events[: self._graph.stats.records - before]
        if self._graph.is_broken:
            self._rebuild()
            return self.take_batch(good)
        self._since += good
        return len(good), self._with_late(rows)

    def _with_late(self, rows: list[Any]) -> list[Any]:
        """The rows, and the late events as dead letters. It also takes a snapshot if one is due."""
        if len(self._since) > self._most:
            self._most = 2 * len(self._since)
            with contextlib.suppress(SnapshotError):
                self.checkpoint()
        late, self._late[:] = self._late.copy(), []
        rows = [row for row in rows if not _is_late(row.value)] if late else rows
        for event in late:
            reason: Exception | str = "The record is late: it is out of order, or has no time."
            try:
                (self.options.get("on_late") or bool)(event)
            except Exception as error:
                reason = error
            rows.append(Rejected(event, reason))
        return rows

    def _rebuild(self) -> None:
        self._graph.restore(self._base)
        for event in self._since:
            self._graph.push(event)
        self._late.clear()
        # Where bad events are frequent, a short way back is worth a snapshot.
        if 8 * len(self._since) > self._graph.stats.keys:
            with contextlib.suppress(SnapshotError):
                self.checkpoint()

    def checkpoint(self) -> bytes:
        self._base, self._since = self._graph.snapshot(), []
        self._most = max(_FEWEST_BETWEEN_SNAPSHOTS, len(self._base) // 32)
        return self._base


def window_accumulator(
    name: str, build: "Build", **options: Unpack[GraphOptions]
) -> type[WindowAccumulator]:
    """Register an accumulator that feeds its events to a stream graph. The options are `compile`'s.

    Each `Row` is a boundary. A late event, or one that the graph refuses, becomes a dead letter.
    Shutting down never flushes the graph.
    """
    members = {"name": name, "build": staticmethod(build), "options": options}
    return type("Windows", (WindowAccumulator,), members)
