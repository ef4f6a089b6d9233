"""Lets reactors finish their work before a stop: all together, as each may send to the others."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence

from tflo.reactor.runtime.live_reactor import Reactor
from tflo.reactor.runtime.reactor_core import WAITING
from tflo.reactor.state.ledger import log

_START_SECONDS = 10.0
"""How long a drain waits for accumulators to start, when no store would keep their events."""


async def drain(reactors: Sequence[Reactor]) -> None:
    """Wait until no reactor has a fire due, and no event has come since the batches were ended."""
    await asyncio.gather(*map(_wait_for_start, reactors))
    before = None
    while (taken := _events_taken(reactors)) != before or not all(map(_is_at_rest, reactors)):
        before = taken
        for reactor in reactors:
            await reactor.flush()
        for reactor in reactors:
            await reactor.changed.until(functools.partial(_is_at_rest, reactor))


def _events_taken(reactors: Sequence[Reactor]) -> int:
    return sum(sum(reactor.ledger.events.values()) for reactor in reactors)


def _is_at_rest(reactor: Reactor) -> bool:
    return not reactor.is_open or reactor.is_idle()


async def _wait_for_start(reactor: Reactor) -> None:
    def holds_events() -> bool:
        return bool(reactor.deferred) and not (reactor.has_started or reactor.journal)

    def has_failed() -> bool:
        problems = (problem for (_, pulled), problem in reactor.problems.items() if not pulled)
        return reactor.is_stopped or any(problem != WAITING for problem in problems)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            await reactor.changed.until(lambda: not holds_events() or has_failed())
    if holds_events():
        log.error(
            "The reactor %r never started and has no store, so %d entries are dropped.",
            reactor.spec.name,
            len(reactor.deferred or ()),
        )
