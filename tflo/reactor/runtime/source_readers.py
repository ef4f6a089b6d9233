"""Reads the sources that are pulled from. Each runs once, for all the reactors that use it."""

import asyncio
import contextlib
import inspect
import itertools
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import Any

from tflo.reactor.api.accumulators import PollingAccumulator, Rejected
from tflo.reactor.api.backends import Message, Partitioned, StreamAccumulator
from tflo.reactor.errors import SerializationError
from tflo.reactor.runtime.reactor_core import WAITING, ReactorCore
from tflo.reactor.state.ledger import EVENT, REJECT, Entry, log
from tflo.rows import detached
from tflo.service.errors import describe
from tflo.service.signals import back_off, cancel, pass_on_cancellation

Source = AsyncIterable[Any] | Callable[[], AsyncIterable[Any]]
Pulls = dict[str, asyncio.Task[Any]]
"""For each source, the read that was under way at an upgrade. Its result is the next event."""
_PROBATION = 0.05
"""A source that starts and is quiet for so many seconds counts as connected."""


class SourceReader:
    """Runs one source, and starts it again with back-off when it fails."""

    def __init__(
        self, name: str, reactors: Sequence[ReactorCore], source: Source | None, pulls: Pulls
    ) -> None:
        self._name, self._reactors, self._source = name, reactors, source
        self._accumulator = reactors[0].ledger.accumulators[name]
        self._delays, self._is_connected = back_off(), False
        self._inherited_read = pulls.pop(name, None)
        self._is_reading = self._is_leaving = False
        for reactor in reactors:
            reactor.report(name, WAITING, pulled=True)
        self.task = asyncio.create_task(self._run())

    async def stop(self, pulls: Pulls | None) -> None:
        """Stop reading. Cancelling a generator's read would end it, so `pulls` takes that over."""
        if pulls is not None and self._is_reading and inspect.isasyncgen(self._source):
            self._is_leaving, pulls[self._name] = True, self.task
            return
        await cancel([self.task])
        if self._inherited_read and pulls is not None:
            pulls[self._name] = self._inherited_read
        elif self._inherited_read:
            await cancel([self._inherited_read])

    def _report(self, error: BaseException | None = None) -> None:
        if error is not None or not self._is_connected:
            self._is_connected = error is None
            for reactor in self._reactors:
                reactor.report(self._name, describe(error) if error else None, pulled=True)

    async def _run(self) -> Any:
        for reactor in self._reactors:
            await reactor.changed.until(lambda r=reactor: r.has_started)  # type: ignore[misc]
        while not self._all_stopped():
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

    def _all_stopped(self) -> bool:
        return self._reactors[0].is_stopped and all(r.is_stopped for r in self._reactors)

    async def _deliver(self, entry: Entry, reactors: Sequence[ReactorCore]) -> None:
        """Give an entry to each reactor when it has room, or at once if the reader is stopped."""
        given, turn = 0, None
        try:
            for reactor in reactors:
                try:
                    turn = None if reactor.is_stopped else reactor.senders.offer(self._name, entry)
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
        """Deliver the events of an async iterable."""
        source: Any = self._source or self._accumulator.events  # type: ignore[attr-defined]
        first_try = not any(reactor.has_failed(self._name) for reactor in self._reactors)
        if inspect.isasyncgen(source) and source.ag_frame is None and not first_try:
            # A generator that has failed cannot run again. A function that makes one could.
            await asyncio.Future()
        events = aiter(source if isinstance(source, AsyncIterable) else source())
        polls = isinstance(self._accumulator, PollingAccumulator) and self._source is None
        loop, counter = asyncio.get_running_loop(), itertools.count(1)
        # A poll reports for itself, with None if it has no event.
        on_silence = (lambda: None) if polls else self._report
        probation = loop.call_later(0 if first_try else _PROBATION, on_silence)
        try:
            while not self._all_stopped():
                self._is_reading = True
                try:
                    pull, self._inherited_read = self._inherited_read, None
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
                    await self._deliver([EVENT, self._name, detached(event)], self._reactors)
                if next(counter) % 256 == 0:
                    await asyncio.sleep(0)  # The source itself may never wait.
            return self._report()
        finally:
            probation.cancel()
            if hasattr(events, "aclose") and events is not self._source:
                await events.aclose()

    async def _follow(self, accumulator: StreamAccumulator) -> None:
        # Reactors commit on their own, so a crash may have left them at different messages.
        """Deliver a stream's messages, and commit each batch once it is durable."""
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
                messages = list(await backend.read())
                if messages:  # The last position is still held while the backend reads on.
                    messages[-1] = Message(messages[-1].payload, detached(messages[-1].position))
                for message in messages:
                    count, position = count + 1, message.position
                    entry = self._entry(accumulator, message, [count, position])
                    if parts and len(places) > 1:
                        await self._deliver_unseen(entry, parts, places)
                    else:
                        pairs = zip(self._reactors, places, strict=True)
                        await self._deliver(entry, [r for r, p in pairs if p[0] < count])
                for reactor in self._reactors:
                    await reactor.durable()
                if self._all_stopped():  # A commit would drop messages that no reactor took.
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
        """Deliver a message of a partitioned stream to the reactors whose positions lack it."""
        for index, reactor in enumerate(self._reactors):
            count, before = places[index]
            if (after := parts.latest(before, entry[4][1])) != before:
                places[index] = [count + 1, after]
                await self._deliver([*entry[:4], places[index]], [reactor])

    def _entry(self, accumulator: StreamAccumulator, message: Message, place: list[Any]) -> Entry:
        event = message.payload
        if isinstance(event, Rejected):
            return [REJECT, self._name, detached(event.event), event.error, place]
        try:
            event = accumulator.decode(event) if isinstance(event, bytes | str) else detached(event)
        except Exception as error:
            payload = event.encode(errors="replace") if isinstance(event, str) else event
            return [REJECT, self._name, payload, f"It cannot be decoded. {describe(error)}", place]
        return [EVENT, self._name, event, None, place]


def checked_sources(sources: Mapping[str, Source]) -> dict[str, Source]:
    """A copy of a runtime's sources. One that is not async raises TypeError."""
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
