"""Takes events from senders, and gives each to the reactors that read its source."""

import asyncio
from collections.abc import Iterable
from threading import get_ident
from typing import Any

from tflo.reactor.api.accumulators import SideEvent
from tflo.reactor.runtime.executor import in_fire
from tflo.reactor.runtime.fire_log import acting_for
from tflo.reactor.runtime.live_reactor import Reactor
from tflo.reactor.runtime.loop_thread import LoopBound
from tflo.reactor.state.ledger import EVENT, EVENTS, REJECT, Entry
from tflo.rows import detached
from tflo.service.errors import ReactorError, UnknownNameError
from tflo.service.signals import Signal


class Intake(LoopBound):
    """The sending side of a `Runtime`, which says what reactors there are and when they accept."""

    def __init__(self) -> None:
        self._sent = 0
        self._readers: dict[str, list[Reactor]] = {}
        """For each source, the reactors that read it."""
        self._only_reader: dict[str, Reactor] = {}
        self._draining: list[Reactor] = []
        self._running = self._accepting = False
        self._changed = Signal()

    def _unknown(self, source: str) -> UnknownNameError:
        return UnknownNameError(
            f"No reactor reads a source {source!r}. They read {sorted(self._readers)}."
        )

    async def send(
        self,
        source: str,
        event: Any,
        id: Any = None,  # noqa: A002
        *,
        side: str | None = None,
    ) -> None:
        """Give an event to a source. It waits while the queue is full, then until it is durable.

        The event is copied, so the caller may change or reuse it afterwards. An event whose `id`
        is among a reactor's last 100,000 is ignored, so it is safe to send one again. `side` names
        the side source or table of a window accumulator that the event is for.
        """
        event = detached(event)
        if side is not None:
            self._check_side(source, side)
            event = SideEvent(side, event)
        alone = (
            self._only_reader.get(source)
            if self._accepting and get_ident() == self._thread
            else None
        )
        taken = alone and id is None and alone.take(source, event)
        if taken is not True:
            if isinstance(taken, asyncio.Future):
                return await taken
            entry = _entry(source, event, id)
            if not alone or alone.is_stopped or in_fire.get():
                return await self._submit(source, entry)
            if turn := alone.senders.offer(source, entry):
                await turn
            if alone.journal:
                return await alone.reach(alone.journal.length)
        self._sent += 1
        if self._sent % 1024 == 0:
            await asyncio.sleep(0)  # A sender that never has to wait would starve the loop.
        return None

    async def send_many(
        self,
        source: str,
        events: Iterable[Any],
        ids: Iterable[Any] | None = None,
        *,
        side: str | None = None,
    ) -> None:
        """Like `send` for each event, with one wait. All of them are accepted, or none is.

        `ids` has an id, or None, for each event.
        """
        batch = list(map(detached, events))
        if side is not None:
            self._check_side(source, side)
            batch = [SideEvent(side, event) for event in batch]
        if ids is not None:
            ids = [i if i is None else _checked_id(i) for i in ids]
            if len(ids) != len(batch):
                raise ValueError(f"There are {len(batch)} events, but {len(ids)} ids.")
        await self._submit(source, [EVENTS, source, batch, ids])

    def _check_side(self, source: str, side: object) -> None:
        if not isinstance(side, str):
            raise TypeError(f"side is the name of a side source or table, but is {side!r}.")
        if any(source not in reactor.windows for reactor in self._readers.get(source, ())):
            raise ValueError(
                f"The source {source!r} is no window accumulator, so it has no side {side!r}."
            )

    async def reject(self, source: str, payload: Any, reason: str) -> None:
        """Keep something that came for a source, but is not a valid event, as a dead letter."""
        await self._submit(source, [REJECT, source, detached(payload), reason])

    async def _submit(self, source: str, entry: Entry) -> None:
        """The general way in: for several readers, from inside a node, or during an upgrade."""
        self._refuse_other_loops()
        sender = acting_for.get()
        await self._changed.until(
            lambda: self._accepting or not self._running or sender in self._draining
        )
        if not self._running and sender not in self._draining:
            raise ReactorError("The runtime is not running. Use it in `async with`.")
        at_once = in_fire.get() or sender in self._draining
        readers = self._readers.get(source)
        if readers is None:
            raise self._unknown(source)
        for reactor in readers:
            if reactor.has_ended:
                raise reactor.stopped_error()
        turns = [r.submit(entry) if at_once else r.senders.offer(source, entry) for r in readers]  # type: ignore[func-returns-value]
        await (asyncio.gather(*filter(None, turns)) if any(turns) else asyncio.sleep(0))
        for reactor, length in [(r, r.journal.length) for r in readers if r.journal]:
            await reactor.reach(length)


def _entry(source: str, event: Any, identity: object) -> Entry:
    if identity is None:
        return [EVENT, source, event]
    return [EVENT, source, event, _checked_id(identity)]


def _checked_id(identity: object) -> object:
    if type(identity) not in (str, int, bytes):
        raise TypeError(f"An event's id is a str, int or bytes, but this one is {identity!r}.")
    return identity
