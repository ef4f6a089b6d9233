"""The record jobs without tflo. Each loop yields (key, ts, value), with None for no value.

The three z-score loops repeat one body on purpose: sharing it would cost the peer a function
call for each record.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from datetime import timedelta
from math import sqrt
from typing import Any

from benchmarks.data import Reading

Score = tuple[Any, Any, float | None]


class _Window:
    __slots__ = ("samples", "squares", "total")

    def __init__(self) -> None:
        self.samples: deque[tuple[Any, float]] = deque()
        self.total = self.squares = 0.0


def over_dicts(records: Iterable[dict[str, Any]], length: Any) -> Iterator[Score]:
    windows: defaultdict[Any, _Window] = defaultdict(_Window)
    for record in records:
        key, ts, x = record["key"], record["ts"], record["value"]
        window = windows[key]
        samples = window.samples
        samples.append((ts, x))
        total, squares = window.total + x, window.squares + x * x
        cutoff = ts - length
        while samples[0][0] <= cutoff:
            old = samples.popleft()[1]
            total -= old
            squares -= old * old
        window.total, window.squares = total, squares
        n = len(samples)
        mean = total / n
        variance = (squares - total * mean) / (n - 1) if n > 1 else 0.0
        yield key, ts, (x - mean) / sqrt(variance) if variance > 0.0 else None


def over_objects(records: Iterable[Reading], length: Any) -> Iterator[Score]:
    windows: defaultdict[Any, _Window] = defaultdict(_Window)
    for record in records:
        key, ts, x = record.key, record.ts, record.value
        window = windows[key]
        samples = window.samples
        samples.append((ts, x))
        total, squares = window.total + x, window.squares + x * x
        cutoff = ts - length
        while samples[0][0] <= cutoff:
            old = samples.popleft()[1]
            total -= old
            squares -= old * old
        window.total, window.squares = total, squares
        n = len(samples)
        mean = total / n
        variance = (squares - total * mean) / (n - 1) if n > 1 else 0.0
        yield key, ts, (x - mean) / sqrt(variance) if variance > 0.0 else None


async def over_async_dicts(
    records: AsyncIterable[dict[str, Any]], length: Any
) -> AsyncIterator[Score]:
    windows: defaultdict[Any, _Window] = defaultdict(_Window)
    async for record in records:
        key, ts, x = record["key"], record["ts"], record["value"]
        window = windows[key]
        samples = window.samples
        samples.append((ts, x))
        total, squares = window.total + x, window.squares + x * x
        cutoff = ts - length
        while samples[0][0] <= cutoff:
            old = samples.popleft()[1]
            total -= old
            squares -= old * old
        window.total, window.squares = total, squares
        n = len(samples)
        mean = total / n
        variance = (squares - total * mean) / (n - 1) if n > 1 else 0.0
        yield key, ts, (x - mean) / sqrt(variance) if variance > 0.0 else None


def with_river(records: Iterable[dict[str, Any]], length: timedelta) -> Iterator[Score]:
    # River takes about a second to import, and only one row needs it.
    from river import stats, utils

    windows: defaultdict[Any, Any] = defaultdict(lambda: utils.TimeRolling(stats.Var, length))
    for record in records:
        key, ts, x = record["key"], record["ts"], record["value"]
        window = windows[key]
        window.update(x, t=ts)
        # Var keeps the mean as well, so one window serves both.
        variance = window.obj.get()
        yield key, ts, (x - window.obj.mean.get()) / sqrt(variance) if variance > 0.0 else None


def session_means(records: Iterable[dict[str, Any]], gap: int) -> Iterator[Score]:
    """The mean of each session, as soon as its gap is exceeded."""
    # In order of their last samples, which is also the order in which they close.
    sessions: OrderedDict[Any, list[Any]] = OrderedDict()
    ts, due = 0, -1
    for record in records:
        key, ts = record["key"], record["ts"]
        while ts > due and sessions:
            oldest = next(iter(sessions))
            due, total, count = sessions[oldest]
            if ts > due:
                del sessions[oldest]
                yield oldest, due, total / count
        session = sessions.get(key)
        if session is None:
            sessions[key] = [ts + gap, record["value"], 1]
        else:
            session[0] = ts + gap
            session[1] += record["value"]
            session[2] += 1
            sessions.move_to_end(key)
    for key, (_, total, count) in sessions.items():
        yield key, ts, total / count


def detectors(
    records: Iterable[dict[str, Any]], on: float, off: float, quiet: int
) -> Iterator[Score]:
    """1 when a key's alarm goes on, -1 when it goes off, and 0 when the key falls silent."""
    deadlines: OrderedDict[Any, int] = OrderedDict()
    alarmed: set[Any] = set()
    due = -1
    for record in records:
        key, ts, x = record["key"], record["ts"], record["value"]
        while ts > due and deadlines:
            oldest = next(iter(deadlines))
            due = deadlines[oldest]
            if ts > due:
                del deadlines[oldest]
                yield oldest, due, 0.0
        deadlines[key] = ts + quiet
        deadlines.move_to_end(key)
        if x >= on:
            if key not in alarmed:
                alarmed.add(key)
                yield key, ts, 1.0
        elif x < off and key in alarmed:
            alarmed.remove(key)
            yield key, ts, -1.0
