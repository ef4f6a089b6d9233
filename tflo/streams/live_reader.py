"""Reads an async source so that a caller can stop waiting without interrupting the read."""

import asyncio
import contextvars
import types
from collections.abc import AsyncIterable, Generator
from typing import Any

from tflo.streams.batcher import close

PENDING, ENDED = object(), object()


class LiveReader:
    """Reads a source in one task, so that the source's timeouts never cancel the consumer.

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
        self.record: Any = PENDING
        """The outcome of the latest read: a record, `ENDED`, or `PENDING` until it is known."""
        self._failure: Exception | None = None
        self._closing = self._ending = False
        self._task = self._loop.create_task(self._serve(), context=self._context)
        self._task.add_done_callback(self._wake)

    def start(self) -> None:
        """Begin a read, which sets `record` at once if it can. `wait` raises its errors."""
        self.record = PENDING
        if self._handover.done():  # The task was cancelled.
            return
        loop, caller = self._loop, asyncio.current_task(self._loop)
        assert caller is not None
        asyncio._leave_task(loop, caller)
        asyncio._enter_task(loop, self._task)
        try:
            read = anext(self._records).__await__()
            awaited = self._context.run(next, read)
        except StopIteration as stop:
            self.record = stop.value
        except StopAsyncIteration:
            self.record = ENDED
        except Exception as error:
            self._failure = error
        else:
            _mark(awaited, blocking=False)
            self._handover.set_result((read, awaited))
        finally:
            asyncio._leave_task(loop, self._task)
            asyncio._enter_task(loop, caller)

    async def wait(self, seconds: float | None = None) -> None:
        """Wait until `record` is known or the time is up, or raise the source's error."""
        if self._failure:
            raise self._failure
        if self.record is PENDING and not self._task.done():
            self._arrival = self._loop.create_future()
            timer = None if seconds is None else self._loop.call_later(seconds, self._wake)
            try:
                await self._arrival
            finally:
                if timer:
                    timer.cancel()
        if self.record is PENDING and self._task.done():
            self._task.result()
            self.record = ENDED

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
                self.record = await _finish(read, awaited, cancellation)
                self._handover = self._loop.create_future()
                self._wake()
        except StopAsyncIteration:
            pass
        finally:
            self._ending = True
            await close(self._records, self._source)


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
