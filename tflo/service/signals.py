"""Waiting for changes, and between attempts."""

import asyncio
from collections.abc import Callable, Iterator

from tflo.durations import nanoseconds

FIRST_DELAY, LONGEST_DELAY = 0.05, 10.0


class Signal:
    """Wakes those who wait for some state to change. It costs nothing while none does."""

    __slots__ = ("waiters",)

    def __init__(self) -> None:
        self.waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        """Done at the next `wake`."""
        self.waiters.append(asyncio.get_running_loop().create_future())
        return self.waiters[-1]

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until something holds."""
        while not condition():
            await self.wait()

    def wake(self) -> None:
        """Let all who wait look again."""
        if self.waiters:
            waiters, self.waiters = self.waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)


def pass_on_cancellation(error: BaseException) -> None:
    """Raise an error again if it is this task's own cancellation, and not one it awaited."""
    task = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
        raise error


def seconds(duration: object, name: str) -> float:
    """The length in seconds of the duration that a user gave for the option `name`."""
    return nanoseconds(duration, name) / 1e9


def back_off(delay: float = FIRST_DELAY) -> Iterator[float]:
    """The seconds to wait before each further attempt."""
    while True:
        yield delay
        delay = max(delay, min(2 * delay, LONGEST_DELAY))
