"""Lets reactors finish their work together, since each may still send to the others."""

import asyncio
import contextlib
from collections.abc import Sequence

from tflo.reactor.runtime.live_reactor import Reactor
from tflo.reactor.state.ledger import log

_START_SECONDS = 10.0
"""How long events that only memory holds wait for their accumulators to start."""


async def drain(reactors: Sequence[Reactor]) -> None:
    """Wait until no reactor has anything due, and no event has come since its batches ended."""
    await asyncio.gather(*map(_start, reactors))
    before = None
    while (taken := _taken(reactors)) != before or not all(map(_rests, reactors)):
        before = taken
        for reactor in reactors:
            await reactor.flush()
        for reactor in reactors:
            await reactor.changed.until(lambda r=reactor: _rests(r))  # type: ignore[misc]


def _taken(reactors: Sequence[Reactor]) -> int:
    return sum(sum(reactor.ledger.events.values()) for reactor in reactors)


def _rests(reactor: Reactor) -> bool:
    return not reactor.is_open or reactor.is_idle()


async def _start(reactor: Reactor) -> None:
    def holds_events() -> bool:
        return bool(reactor.deferred) and not (reactor.has_started or reactor.journal)

    def has_failed() -> bool:
        problems = (problem for (_, pulled), problem in reactor.problems.items() if not pulled)
        return reactor.is_stopped or any(problem != "waiting" for problem in problems)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            await reactor.changed.until(lambda: not holds_events() or has_failed())
    if holds_events():
        log.error(
            "The reactor %r never started and has no store, so %d entries are dropped.",
            reactor.spec.name,
            len(reactor.deferred or ()),
        )
