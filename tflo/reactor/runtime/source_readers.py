"""Sources that are pulled from. Each runs once, for all the reactors that read it."""

import asyncio
import contextlib
import inspect
import itertools
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tflo.reactor.api.accumulators import PollingAccumulator, Rejected
from tflo.reactor.api.backends import Message, Partitioned, StreamAccumulator
from tflo.reactor.errors import SerializationError
from tflo.reactor.state.ledger import EVENT, REJECT, Entry, log
from tflo.service.errors import describe
from tflo.service.signals import back_off, pass_on_cancellation

if TYPE_CHECKING:
    from tflo.reactor.runtime.live_reactor import Reactor

Source = AsyncIterable[Any] | Callable[[], AsyncIterable[Any]]
Pulls = dict[str, "asyncio.Task[Any]"]
"""For a source, the read that was under way when its reactors were replaced. It gives the event."""
_PROBATION = 0.05
"""A source that starts and is quiet for so many seconds counts as connected."""


class SourceReader:
    """Runs one source, and starts it again when it fails."""

    def __init__(
        self, name: str, reactors: Sequence["Reactor"], source: Source | None, pulls: Pulls
    ) -> None:
        self._name, self._reactors, self._source = name, reactors, source
        self._accumulator = reactors[0].ledger.accumulators[name]
        self._delays, self._well = back_off(), False
        self._earlier = pulls.pop(name, None)
        self._is_reading = self._is_leaving = False
        for reactor in reactors:
            reactor.report(name, "waiting", pulled=True)
        self.task = asyncio.create_task(self._run())

    async def stop(self, pulls: Pulls | None) -> None:
        """Cancelling a read would end a generator for good, so with `pulls` it is left there."""
        if pulls is not None and self._is_reading and inspect.isasyncgen(self._source):
            self._is_leaving, pulls[self._name] = True, self.task
            return
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)
        if self._earlier and pulls is not None:
            pulls[self._name] = self._earlier
        elif self._earlier:
            await end_pulls({self._name: self._earlier})

    def _report(self, error: BaseException | None = None) -> None:
        if error is not None or not self._well:
            self._well = error is None
            for reactor in self._reactors:
                reactor.report(self._name, describe(error) if error else None, pulled=True)

    async def _run(self) -> Any:
        for reactor in self._reactors:
            await reactor.changed.until(lambda r=reactor: r.has_started)  # type: ignore[misc]
        while not self._is_unread():
            try:
                if isinstance(self._accumulator, StreamAccumulator) and self._source is None:
                    return await self._follow(self._accumulator)
                return await self._iterate()
            except (Exception, asyncio.CancelledError) as error:
                pass_on_cancellation(error)
                if self._is_leaving:
                    raise
                log.warning(
                    "The source %r failed, and will be started again: %s", self._name, error
                )
                self._report(error)
            await asyncio.sleep(next(self._delays))
        return None

    def _is_unread(self) -> bool:
        return self._reactors[0].is_stopped and all(r.is_stopped for r in self._reactors)

    async def _deliver(self, entry: Entry, reactors: Sequence["Reactor"]) -> None:
        """Wait for room at each reactor. At a shutdown, what has left the source goes in anyway."""
        given, turn = 0, None
        try:
            for reactor in reactors:
                try:
                    turn = None if reactor.is_stopped else reactor.line.offer(self._name, entry)
                    if turn:
                        await turn
                except SerializationError as error:
                    reactor.submit(
                        [REJECT, self._name, repr(entry[2]), describe(error), *entry[4:]]
                    )
                given += 1
        except asyncio.CancelledError:
            for reactor in reactors[given + bool(turn and not turn.cancelled()) :]:
                reactor.submit(entry)
            raise

    async def _iterate(self) -> Any:
        source: Any = self._source or self._accumulator.events  # type: ignore[attr-defined]
        first_try = not any(reactor.has_failed(self._name) for reactor in self._reactors)
        if inspect.isasyncgen(source) and source.ag_frame is None and not first_try:
            # A generator that has failed cannot run again. A function that makes one could.
            await asyncio.Future()
        events = aiter(source if isinstance(source, AsyncIterable) else source())
        polls = isinstance(self._accumulator, PollingAccumulator) and self._source is None
        loop, counter = asyncio.get_running_loop(), itertools.count(1)
        probation = loop.call_later(0 if first_try else _PROBATION, bool if polls else self._report)
        try:
            while not self._is_unread():
                self._is_reading = True
                try:
                    pull, self._earlier = self._earlier, None
                    event = await (pull or anext(events))
                except StopAsyncIteration:
                    break
                finally:
                    self._is_reading = False
                if self._is_leaving:
                    return event
                self._report()
                self._delays = back_off()
                if event is not None:
                    await self._deliver([EVENT, self._name, event], self._reactors)
                if not next(counter) & 255:
                    await asyncio.sleep(0)  # The source itself may never wait.
            return self._report()
        finally:
            probation.cancel()
            if hasattr(events, "aclose") and events is not self._source:
                await events.aclose()

    async def _follow(self, accumulator: StreamAccumulator) -> None:
        # Reactors commit on their own, so a crash may have left them at different messages.
        places = [reactor.position_of(self._name) or [0, None] for reactor in self._reactors]
        count, position = min(places, key=lambda place: place[0])
        backend = accumulator.backend()
        parts = backend if isinstance(backend, Partitioned) else None
        if parts:
            position = parts.earliest(*(place[1] for place in places))
        try:
            await backend.open(position)
            self._report()
            while True:
                for message in await backend.read():
                    count, position = count + 1, message.position
                    entry = self._entry(accumulator, message, [count, position])
                    if parts and len(places) > 1:
                        await self._deliver_unseen(entry, parts, places)
                    else:
                        pairs = zip(self._reactors, places, strict=True)
                        await self._deliver(entry, [r for r, p in pairs if p[0] < count])
                for reactor in self._reactors:
                    await reactor.durable()
                if self._is_unread():  # No reactor took them, and a queue would forget them.
                    return
                await backend.commit(position)
                self._delays = back_off()
                await asyncio.sleep(0)
        finally:
            with contextlib.suppress(Exception):
                await backend.close()

    async def _deliver_unseen(
        self, entry: Entry, parts: Partitioned, places: list[list[Any]]
    ) -> None:
        """A count cannot say who has had a message, so each reactor keeps a position of its own."""
        for index, reactor in enumerate(self._reactors):
            count, before = places[index]
            if (after := parts.latest(before, entry[4][1])) != before:
                places[index] = [count + 1, after]
                await self._deliver([*entry[:4], places[index]], [reactor])

    def _entry(self, accumulator: StreamAccumulator, message: Message, place: list[Any]) -> Entry:
        event = message.payload
        if isinstance(event, Rejected):
            return [REJECT, self._name, *event, place]
        try:
            event = accumulator.decode(event) if isinstance(event, bytes | str) else event
        except Exception as error:
            payload = event.encode(errors="replace") if isinstance(event, str) else event
            return [REJECT, self._name, payload, f"It cannot be decoded. {describe(error)}", place]
        return [EVENT, self._name, event, None, place]


async def end_pulls(pulls: Pulls) -> None:
    """Cancel the reads that no feeder has taken over."""
    tasks = [pulls.pop(name) for name in list(pulls)]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def checked_sources(sources: Mapping[str, Source]) -> dict[str, Source]:
    """A copy of a runtime's sources, refusing those that could only fail again and again."""
    for name, source in sources.items():
        is_sync = inspect.isgeneratorfunction(source) or not callable(source)
        if is_sync and not isinstance(source, AsyncIterable):
            raise TypeError(
                f"The source {name!r} must be an async iterable, or a function that makes one. "
                f"Send the events of a list or file with `await runtime.send({name!r}, event)`."
            )
    return dict(sources)


def is_pulled(accumulator: object) -> bool:
    """Whether an accumulator has a source of its own."""
    return isinstance(accumulator, StreamAccumulator) or hasattr(accumulator, "events")
