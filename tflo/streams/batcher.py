"""Cuts a source into lists of records, by their size and age."""

import contextlib
import numbers
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from typing import Any

from tflo.durations import Duration, nanoseconds
from tflo.options import Getter
from tflo.rows import Tick


def batches(
    source: Any, size: int, within: Duration | None, timestamp: Getter | None, unit: str | None
) -> Any:
    """Check the arguments of `Stream.batch`, and give its sync or async generator."""
    if not isinstance(size, numbers.Integral) or isinstance(size, bool) or size < 1:
        raise ValueError(f"size must be an int of at least 1, but is {size!r}.")
    if unit is not None and timestamp is None:
        raise ValueError("unit is that of the records' times, so batch needs timestamp= too.")
    span = None if within is None else nanoseconds(within, "within")
    time_of = None
    if timestamp is not None:
        from tflo.adapters.timelines import Timeline
        from tflo.plan.fields import Field

        timeline = Timeline(unit, has_duration=span is not None)
        time_of = timeline.follower(Field.of(timestamp, "timestamp"), "the source")
    batcher = _Batcher(int(size), span, time_of)
    cut = _AsyncBatches if isinstance(source, AsyncIterable) else _batches
    return cut(source, batcher)


async def close(*parts: object) -> None:
    """Close an async source and its iterator, which may be one object."""
    for part in {id(part): part for part in parts}.values():
        if hasattr(part, "aclose"):
            await part.aclose()


class _Batcher:
    """Fills the list `open`, and moves it to `closed`. With no `time_of`, `span` is real time."""

    def __init__(self, size: int, span: int | None, time_of: Callable[[Any], Any] | None) -> None:
        self.open: list[Any] = []
        self.closed: deque[list[Any]] = deque()
        self._size, self._span, self._end = size, span, 0
        self._is_timed = span is not None and time_of is None
        self._time_of = (lambda _: time.monotonic_ns()) if self._is_timed else time_of

    def add(self, record: Any) -> None:
        now = self._time_of(record) if self._time_of else None
        if now is not None and self._span:
            if now >= self._end:
                self.close()
            if not self.open:
                self._end = now + self._span
        if type(record) is not Tick:
            self.open.append(record)
            if len(self.open) == self._size:
                self.close()

    def close(self) -> None:
        if self.open:
            self.closed.append(self.open)
            self.open = []

    def seconds_left(self) -> float | None:
        """The seconds until the open batch is due, if real time can close it."""
        return (self._end - time.monotonic_ns()) / 1e9 if self._is_timed and self.open else None


def _batches(source: Iterable[Any], batcher: _Batcher) -> Generator[list[Any], None, None]:
    add, closed = batcher.add, batcher.closed
    try:
        for record in source:
            add(record)
            while closed:
                yield closed.popleft()
    except Exception:
        yield from filter(None, [batcher.open])
        raise
    yield from filter(None, [batcher.open])


class _AsyncBatches(AsyncGenerator[list[Any], None]):
    """An async generator of batches that still gives its held records after a cancellation."""

    def __init__(self, source: AsyncIterable[Any], batcher: _Batcher) -> None:
        self._batcher, self._batches = batcher, _async_batches(source, batcher)

    async def asend(self, value: None) -> list[Any]:
        try:
            return await anext(self._batches)
        except StopAsyncIteration:
            self._batcher.close()
            if self._batcher.closed:
                return self._batcher.closed.popleft()
            raise

    async def athrow(self, *error: Any) -> list[Any]:
        return await self._batches.athrow(*error)

    async def aclose(self) -> None:
        await self._batches.aclose()


async def _async_batches(
    source: AsyncIterable[Any], batcher: _Batcher
) -> AsyncGenerator[list[Any], None]:
    import asyncio

    wanted, changed, closed = asyncio.Event(), asyncio.Event(), batcher.closed
    records, is_reading = aiter(source), True

    async def read() -> None:
        """Runs as a task, so that a batch's time can run out without interrupting a read."""
        nonlocal is_reading
        try:
            async for record in records:
                batcher.add(record)
                if closed or len(batcher.open) == 1:
                    changed.set()
                if closed:
                    wanted.clear()
                if not wanted.is_set():
                    await wanted.wait()
        finally:
            is_reading = False
            await close(records, source)

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: changed.set())
    try:
        while not reader.done():
            wanted.set()
            changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(batcher.seconds_left()):
                    await changed.wait()
            if (left := batcher.seconds_left()) is not None and left <= 0:
                batcher.close()
            while closed:
                wanted.clear()
                yield closed.popleft()
        batcher.close()
        while closed:
            yield closed.popleft()
        reader.result()
    finally:
        if is_reading:
            reader.cancel()
        await asyncio.wait([reader])
        if not reader.cancelled():
            reader.result()
