"""Accumulators turn a source's events into boundaries: the values that a reactor fires on."""

import asyncio
import inspect
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tflo.durations import Duration
from tflo.reactor import registry
from tflo.service.signals import seconds


@dataclass(frozen=True)
class AccumulatorContext:
    """The argument of `Accumulator.init`."""

    name: str
    reactor: str
    checkpoint: Any
    """The last result of `Accumulator.checkpoint`, or None at the first start."""


class StateLostError(Exception):
    """An accumulator has failed through no fault of an event, and its state is incomplete."""


class Rejected(NamedTuple):
    """An event that is to become a dead letter. An accumulator returns it among its boundaries."""

    event: Any
    error: BaseException | str
    key: Any = None


class SideEvent(NamedTuple):
    """A record for the side source or table `name` of a window accumulator."""

    name: str
    record: Any


class Deferred:
    """A boundary that is computed only if a fire takes it."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make


class Accumulator:
    """Turns events into boundaries. A subclass with a `name` is registered under that name.

    Each reactor gets an instance of its own. After a restart the events since the last checkpoint
    are processed again, so `process` must give the same boundaries for the same events. To pull
    events from somewhere, define an async generator `events`. It is started again, with back-off,
    when it fails.
    """

    name: ClassVar[str]
    kind: ClassVar[str] = "custom"
    exclusive: ClassVar[bool] = False
    """Whether each boundary is an input to exactly one fire, and is never overwritten."""
    heartbeat: float | None = None
    """The seconds between calls of `on_heartbeat`, or None for no calls."""
    now: int | None = None
    """When the event in hand arrived, in nanoseconds since the epoch, to within a millisecond.

    A replay sees the same time. It is None in a journal that was written without times.
    """

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            registry.current().accumulators[cls.name] = cls

    async def prepare(self, checkpoint: Any) -> None:
        """Do the setup that a retry cannot mend, such as compiling. An error stops the start."""

    async def init(self, context: AccumulatorContext) -> None:
        """Connect, and restore the last checkpoint. It is tried again if it raises."""

    def process(self, event: Any) -> Any:
        """The boundary for an event, or None for none."""
        return event

    def checkpoint(self) -> Any:
        """The state to save. It is called in a thread, while no event is being processed."""
        return None

    def counters(self) -> dict[str, int]:
        """More numbers for the accumulator's summary in `Runtime.accumulators`."""
        return {}

    def boundaries(self, event: Any) -> Iterable[Any]:
        """All the boundaries for an event. If this raises, the event becomes a dead letter."""
        boundary = self.process(event)
        return () if boundary is None else (boundary,)

    def on_heartbeat(self) -> Iterable[Any]:
        """The boundaries that the passing of time gives. A heartbeat is replayed like an event."""
        return ()

    def command(self, name: str, *arguments: Any) -> tuple[Any, Iterable[Any]]:
        """Carry out `ReactorHandle.command`. Returns the answer, and any boundaries.

        A command is replayed like an event. An error is raised in its caller.
        """
        raise ValueError(f"A {self.kind} accumulator has no command {name!r}.")


class Passthrough(Accumulator):
    """The accumulator of a source that has no declaration. Each event is a boundary."""

    kind = "passthrough"

    def boundaries(self, event: Any) -> Iterable[Any]:
        return () if event is None else (event,)


class PollingAccumulator(Accumulator):
    """Calls `poll` every `interval`. A plain function runs in a thread."""

    kind = "polling"
    interval: ClassVar[Duration] = "1s"

    def poll(self) -> Any:
        """A new event, or None for none. It may be async."""
        raise NotImplementedError

    async def events(self) -> AsyncIterator[Any]:
        """The result of each poll. None is no event, and only shows that the source works."""
        loop, period = asyncio.get_running_loop(), seconds(self.interval, "interval")
        while True:
            started = loop.time()
            is_async = inspect.iscoroutinefunction(self.poll)
            yield await (self.poll() if is_async else asyncio.to_thread(self.poll))
            await asyncio.sleep(started + period - loop.time())


class BatchAccumulator(Accumulator):
    """Gathers events until its interval or size is reached, the reactor fires, or a shutdown."""

    kind = "batch"
    exclusive = True
    flush_interval: ClassVar[Duration | None] = None
    max_buffer_size: ClassVar[int | None] = None
    buffer: list[Any]

    def process_batch(self, events: list[Any]) -> Any:
        """The boundary for some events, or None for none."""
        return events

    def boundaries(self, event: Any) -> Iterable[Any]:
        self.buffer.append(event)
        full = self.max_buffer_size is not None and len(self.buffer) >= self.max_buffer_size
        return self.flush() if full else ()

    def flush(self) -> list[Any]:
        """End the batch. Returns the events that make `process_batch` raise, then the boundary."""
        events, self.buffer = self.buffer, []
        try:
            return self._boundary_of(events)
        except Exception as error:
            errors = [self._error_of(event) for event in events]
            good = [event for event, own in zip(events, errors, strict=True) if own is None]
            rejected = [Rejected(e, own) for e, own in zip(events, errors, strict=True) if own]
            if not rejected:
                return [Rejected(event, error) for event in events]
        try:
            return rejected + self._boundary_of(good)
        except Exception as error:
            return rejected + [Rejected(event, error) for event in good]

    def _boundary_of(self, events: list[Any]) -> list[Any]:
        boundary = self.process_batch(list(events)) if events else None
        return [] if boundary is None else [boundary]

    def _error_of(self, event: Any) -> Exception | None:
        try:
            self.process_batch([event])
        except Exception as error:
            return error
        return None


class StateAccumulator(Accumulator):
    """Each event is appended, and the boundary is the whole history as a list."""

    kind = "state"
    capacity: ClassVar[int | None] = None
    _history: deque[Any]

    async def init(self, context: AccumulatorContext) -> None:
        self._history = deque(context.checkpoint or (), self.capacity)

    def process(self, event: Any) -> Any:
        history = self._history
        history.append(event)
        if self.capacity is not None:
            return list(history)
        count = len(history)  # It only grows, so no copy is needed unless a fire takes this one.
        return Deferred(lambda: list(itertools.islice(history, count)))

    def checkpoint(self) -> Sequence[Any]:
        return list(self._history)
