"""Adds ticks of the wall clock to a quiet source, so that timers still fire."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from tflo.durations import Duration, nanoseconds
from tflo.rows import Tick
from tflo.streams.live_reader import ENDED, PENDING, LiveReader

Item = TypeVar("Item")


def heartbeat(
    source: AsyncIterable[Item], every: Duration = "1s", lag: Duration = "5s"
) -> AsyncGenerator[Item | Tick, None]:
    """Yield a source's records, and a `Tick` whenever it has been quiet for `every`.

    A tick's time is the wall clock less `lag`, so a record that takes longer than `lag` to arrive
    can be late. Nothing is read ahead, a tick never interrupts a read, and the source is closed
    with this generator.
    """
    if not isinstance(source, AsyncIterable):
        raise TypeError(f"heartbeat needs an async iterable, but got a {type(source).__name__}.")
    seconds = nanoseconds(every, "every") / 1e9
    behind = timedelta(microseconds=nanoseconds(lag, "lag", zero=True) // 1000)
    return _beat(source, seconds, behind)


def is_heartbeat(source: object) -> bool:
    """Whether a source came from `heartbeat`, and so is never quiet for long."""
    return getattr(source, "ag_code", None) is _beat.__code__


async def _beat(
    source: AsyncIterable[Any], every: float, lag: timedelta
) -> AsyncGenerator[Any, None]:
    reader = LiveReader(source)
    try:
        await asyncio.sleep(0)  # A task that has not started would not close the source.
        while True:
            reader.start()
            while reader.record is PENDING:
                await reader.wait(every)
                if reader.record is PENDING:
                    yield Tick(datetime.now(UTC) - lag)
            if reader.record is ENDED:
                return
            yield reader.record
    finally:
        await reader.close()
