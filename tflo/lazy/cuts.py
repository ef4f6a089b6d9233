"""Cuts the batches of several inputs at equal times, for a series of calls of `run`.

`run` merges its inputs as `heapq.merge` does: by each record's *merge time*, which is the latest
time of its own input so far, and then by the inputs' order. Each cut is the next stretch of that
order, so the calls together take the records just as one call would.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tflo.engine.state import NO_TIME
from tflo.execution.machine import Machine
from tflo.lazy.merge_times import times_of, times_or_none
from tflo.lazy.pieces import length_of, rows_of
from tflo.lazy.queries import Piece, Queries
from tflo.native.arrays import Ints
from tflo.plan.plan import Plan

__all__ = ["Cut", "cuts", "times_of"]


class Cut(NamedTuple):
    """The inputs of one call. Each is the next rows of one batch, and may have none."""

    frame: Any
    sources: dict[str, Any]
    at: Any
    """The queries that this call must answer, or None if the run has no queries."""
    queries: Ints | None
    """The row numbers of those queries among all."""
    is_last: bool


class _Cursor:
    """An input's current batch, and how many of its rows have been given out."""

    def __init__(self, plan: Plan, name: str | None, batches: Iterable[Any], timed: bool) -> None:
        self._plan, self.name, self._batches, self._timed = plan, name, iter(batches), timed
        self._batch: Any = None
        self._times = self._merge_times = np.empty(0, np.int64)
        self._start, self.latest = 0, NO_TIME
        self.has_ended = False

    def fill(self) -> None:
        """If all rows have been given out, read on until there are more or the input ends."""
        while self._start == len(self._times) and not self.has_ended:
            batch = next(self._batches, None)
            self.has_ended = batch is None
            if batch is not None:
                self._load(batch)

    def _load(self, batch: Any) -> None:
        self._batch, self._start = batch, 0
        if self._timed:
            self._times = times_or_none(self._plan, batch, self.name)
            self._merge_times = np.maximum(np.maximum.accumulate(self._times), self.latest)
            self.latest = int(self._merge_times.max(initial=self.latest))
        else:
            self._times = self._merge_times = np.full(length_of(batch), NO_TIME)

    def take(self, bound: int, inclusive: bool) -> Piece:
        """Give out the rows whose merge times are before a bound."""
        stop = int(self._merge_times.searchsorted(bound, "right" if inclusive else "left"))
        rows = slice(self._start, max(self._start, stop))
        self._start = rows.stop
        is_whole = rows == slice(0, len(self._times))
        frame = self._batch if is_whole else rows_of(self._batch, rows)
        return Piece(self.name, frame, self._times[rows], self._merge_times[rows])


def cuts(
    graph: Any,
    main: Iterable[Any],
    sources: Mapping[str, Iterable[Any]],
    at: Any = None,
    *,
    inclusive: bool = False,
    live: bool = False,
) -> Iterator[Cut]:
    """The inputs for a series of calls of a graph's `run`. Make each call before taking the next.

    Each input is at least one frame in memory, and `at` is one frame. Only one batch of each is
    held, and the next one that shows whether a cut is the last. With `live`, no batch is read
    before it is needed, and the last cut has no records.
    """
    machine: Machine = graph._machine
    plan = machine.plan
    names = sorted(sources, key=lambda name: not plan.sources[plan.number_of(name) - 1].is_table)
    cursors = [_Cursor(plan, name, sources[name], timed=True) for name in names]
    cursors.append(_Cursor(plan, None, main, timed=bool(sources) or at is not None))
    queries = None if at is None else Queries(machine, at, inclusive)
    is_last = False
    while not is_last:
        for cursor in cursors:
            cursor.fill()
        # No unread record can come before the end of the batch that ends first.
        ends = [(one.latest, n) for n, one in enumerate(cursors) if not one.has_ended]
        bound, first = min(ends, default=(NO_TIME, 0))
        pieces = [cursor.take(bound, inclusive=n <= first) for n, cursor in enumerate(cursors)]
        if not live:
            cursors[first].fill()
        is_last = all(cursor.has_ended for cursor in cursors)
        rows = queries.due(pieces, is_last) if queries else None
        sides = {name: piece.frame for name, piece in zip(names, pieces, strict=False)}
        yield Cut(
            pieces[-1].frame, sides, None if rows is None else rows_of(at, rows), rows, is_last
        )
