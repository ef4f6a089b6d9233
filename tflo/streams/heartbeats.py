"""Ticks of the wall clock for a source that has gone quiet. No other module reads that clock."""

import asyncio
import contextvars
import types
from collections.abc import AsyncGenerator, AsyncIterable, Generator
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from tflo.durations import Duration, nanoseconds
from tflo.rows import Tick

Item = TypeVar("Item")
PENDING: Any = object()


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


async def _beat(
    source: AsyncIterable[Any], every: float, lag: timedelta
) -> AsyncGenerator[Any, None]:
    reader = LiveReader(source)
    try:
        await asyncio.sleep(0)  # A task that has not started would not close the source.
        while True:
            try:
                record = reader.start()
            except StopAsyncIteration:
                return
            while record is PENDING:
                try:
                    record = await reader.wait(every)
                except StopAsyncIteration:
                    return
                if record is PENDING:
                    yield Tick(datetime.now(UTC) - lag)
            yield record
    finally:
        await reader.close()


class LiveReader:
    """Reads a source in one task of its own, so that its timeouts never cancel the consumer.

    Switching tasks costs many times what a graph spends on a record. So a read starts in the
    caller, on behalf of that task, through asyncio's hooks for task implementations. The task takes
    over only if the read has to wait.
    """

    def __init__(self, source: AsyncIterable[Any]) -> None:
        self._source, self._records = source, aiter(source)
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._handover: asyncio.Future[tuple[Any, Any]] = self._loop.create_future()
        self._arrival: asyncio.Future[None] = self._loop.create_future()
        self._record = PENDING
        self._closing = self._ending = False
        self._task = self._loop.create_task(self._serve(), context=self._context)
        self._task.add_done_callback(self._wake)

    def start(self) -> Any:
        """Begin a read, and give its record if that needs no waiting."""
        if self._handover.done():  # The task was cancelled, which `wait` reports.
            return PENDING
        loop, caller = self._loop, asyncio.current_task(self._loop)
        assert caller is not None
        read = anext(self._records).__await__()
        asyncio._leave_task(loop, caller)
        asyncio._enter_task(loop, self._task)
        try:
            awaited = self._context.run(next, read)
        except StopIteration as stop:
            return stop.value
        finally:
            asyncio._leave_task(loop, self._task)
            asyncio._enter_task(loop, caller)
        _mark(awaited, blocking=False)
        self._handover.set_result((read, awaited))
        return PENDING

    async def wait(self, seconds: float) -> Any:
        """Give the record of the read that has begun, if it comes in time."""
        if self._record is PENDING and not self._task.done():
            self._arrival = self._loop.create_future()
            timer = self._loop.call_later(seconds, self._wake)
            try:
                await self._arrival
            finally:
                timer.cancel()
        record, self._record = self._record, PENDING
        if record is PENDING and self._task.done():
            self._task.result()
            raise StopAsyncIteration
        return record

    async def close(self) -> None:
        """Cancel any read, and wait until the source is closed."""
        self._closing = True
        if not self._ending:
            self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()

    def _wake(self, _: object = None) -> None:
        if not self._arrival.done():
            self._arrival.set_result(None)

    async def _serve(self) -> None:
        try:
            while not self._closing:
                cancellation = None
                try:
                    await self._handover
                except asyncio.CancelledError as error:
                    if self._handover.cancelled():
                        raise
                    cancellation = error
                read, awaited = self._handover.result()
                self._record = await _finish(read, awaited, cancellation)
                self._handover = self._loop.create_future()
                self._wake()
        except StopAsyncIteration:
            pass
        finally:
            self._ending = True
            for closable in {id(part): part for part in (self._records, self._source)}.values():
                if hasattr(closable, "aclose"):
                    await closable.aclose()


def _mark(awaited: Any, blocking: bool) -> None:
    """Set the flag by which a future says that it is on its way to a task."""
    if asyncio.isfuture(awaited):
        awaited._asyncio_future_blocking = blocking


@types.coroutine
def _finish(read: Any, awaited: Any, error: BaseException | None) -> Generator[Any, None, Any]:
    """Go on with a read that stopped at `awaited`, and may have been cancelled since."""
    if error and asyncio.isfuture(awaited) and awaited.cancel():
        error = None  # It comes back from the future.
    while True:
        if error is None:
            _mark(awaited, blocking=True)
            try:
                yield awaited
            except BaseException as thrown:
                error = thrown
        try:
            awaited, error = next(read) if error is None else read.throw(error), None
        except StopIteration as stop:
            return stop.value
