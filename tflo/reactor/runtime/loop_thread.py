"""A runtime's state belongs to the thread of its event loop. Calls from other threads go there."""

import asyncio
import functools
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar, cast

from tflo.service.errors import ReactorError

Method = TypeVar("Method", bound=Callable[..., Any])
_CHECK_SECONDS = 0.1


class LoopBound:
    """An object whose methods may be marked `on_loop`."""

    _loop: asyncio.AbstractEventLoop | None = None
    _thread = 0

    def _bind_to_running_loop(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def _is_elsewhere(self) -> bool:
        return threading.get_ident() != self._thread and bool(
            self._loop and self._loop.is_running()
        )

    def _refuse_other_loops(self) -> None:
        if self._is_elsewhere():
            raise ReactorError(
                "This must be awaited on the runtime's event loop. From another thread, such as "
                "that of a blocking node, use asyncio.run_coroutine_threadsafe with that loop."
            )


def on_loop(method: Method) -> Method:
    """Let any thread call a plain method of a `LoopBound`. It waits while the loop runs it."""

    @functools.wraps(method)
    def call(self: LoopBound, *arguments: Any, **options: Any) -> Any:
        if not (self._is_elsewhere() and (loop := self._loop)):
            return method(self, *arguments, **options)

        async def there() -> Any:
            return method(self, *arguments, **options)

        answer = asyncio.run_coroutine_threadsafe(there(), loop)
        while not futures.wait([answer], _CHECK_SECONDS).done:
            if loop.is_closed():
                raise ReactorError("The runtime's event loop has ended.")
        return answer.result()

    return cast("Method", call)
