"""The keyed z-score without tflo. Each loop yields (key, ts, z), with None for no z.

The three hand-written loops repeat one body on purpose: sharing it would cost the peer a function
call for each record.
"""

from collections import defaultdict, deque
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
