"""Says why a reactor is degraded, and sums up its state for monitoring."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from tflo.reactor.runtime import executor
from tflo.reactor.runtime.fire_log import FIRE_SECONDS
from tflo.reactor.runtime.reactor_core import WAITING, ReactorCore
from tflo.reactor.state.dead_letters import MOST_IN_MEMORY
from tflo.reactor.state.fires import Fire

_QUIET_ATTEMPTS = 3
"""A fire that needs more attempts than this has met more than a passing fault."""
_BLOCKED_SECONDS = 1.0
"""A shorter wait for room is only back-pressure at work."""
_BEHIND_SECONDS = 60.0
_MANY_FIRES, _MANY_BEHIND_SECONDS = 1_000, 5.0
"""A subscriber with so many fires to get is far behind sooner."""


def causes(reactor: ReactorCore) -> Iterator[str]:
    """Yield a sentence or two for each thing that is wrong."""
    ledger = reactor.ledger
    for (source, _), problem in reactor.problems.items():
        yield f"The source {source!r} is not working: {problem}"
    if reactor.error:
        yield reactor.error
    if reactor.journal and reactor.journal.error:
        yield reactor.journal.error
    for source in ledger.mostly_refused():
        yield f"Most recent events of {source!r} were refused. {ledger.last_refusals[source]}"
    for source in reactor.senders.waiting:
        if (waited := reactor.senders.longest_wait(source)) >= _BLOCKED_SECONDS:
            why = "The reactor is paused." if reactor.paused else "Its queue is full."
            yield f"Senders to {source!r} have been blocked for {waited:.0f} s. {why}"
    if reactor.fires.are_mostly_failing():
        yield f"Most recent fires failed. {reactor.fires.last_failure}"
    oldest = next(iter(ledger.parked.values()), None)
    if oldest and getattr(oldest, "attempts", 0) > _QUIET_ATTEMPTS:
        yield f"The key {oldest.key!r} is stuck: fire {oldest.id} keeps failing."
    for fire, (graph, since) in reactor.awaited.items():
        # A fire is queued until it has ended, and is parked once others have had to go round it.
        is_in_the_way = ledger.queued > 1 or ledger.parked
        if is_in_the_way and (took := time.monotonic() - since) >= executor.HUNG_SECONDS:
            yield f"The graph {graph!r} has been running for {took:.0f} s on {_named(fire)}."
    yield from _subscriber_causes(reactor)
    if ledger.letters.dropped and ledger.letters.count >= MOST_IN_MEMORY:
        yield (
            f"With no store only {MOST_IN_MEMORY:,} dead letters are kept, and "
            f"{ledger.letters.dropped:,} older ones were dropped. Replay or discard them."
        )


def _named(fire: Fire) -> str:
    return f"fire {fire.id}" + ("" if fire.key is None else f" of the key {fire.key!r}")


def _subscriber_causes(reactor: ReactorCore) -> Iterator[str]:
    for name, subscription in reactor.subscriptions.items():
        if subscription.error:
            yield f"The subscriber {name!r} is failing. {subscription.error}"
        elif oldest := subscription.oldest:
            lag, waited = subscription.lag, time.time() - oldest.time
            if waited >= (_MANY_BEHIND_SECONDS if lag >= _MANY_FIRES else _BEHIND_SECONDS):
                yield (
                    f"The subscriber {name!r} is {lag:,} fires behind: {_named(oldest)} has "
                    f"waited for {waited:.0f} s."
                )
    for name in filter(reactor.is_owed_fires, reactor.ledger.subscribers):
        yield (
            f"The sink {name!r} is no longer subscribed, but has not taken all of its fires. "
            "Subscribe a sink under that name to deliver them, or unsubscribe it to give them up."
        )
    for name, (count, error) in reactor.ledger.deliveries.refused.items():
        if count := min(count, reactor.ledger.letters.count):  # With no store, some are dropped.
            yield (
                f"The sink {name!r} has not taken {count:,} fires, which are dead letters until "
                f"they are replayed or discarded. {error}"
            )


def figures(reactor: ReactorCore) -> dict[str, Any]:
    """The numbers of `ReactorHandle.status`."""
    ledger, fires = reactor.ledger, reactor.fires
    subscribers: dict[str, dict[str, Any]] = {
        name: {
            "lag": fires.length - position + len(ledger.deliveries.outbox.get(name, ())),
            "error": None,
        }
        for name, position in ledger.subscribers.items()
    } | {name: {"lag": s.lag, "error": s.error} for name, s in reactor.subscriptions.items()}
    for name in subscribers.keys() & ledger.deliveries.refused.keys():
        subscribers[name]["error"] = (
            subscribers[name]["error"] or ledger.deliveries.refused[name][1]
        )
    counts = list(itertools.accumulate(fires.histogram))
    return {
        "queued": ledger.queued,
        "retrying": len(ledger.parked),
        "fires": fires.length,
        "failed": fires.failed,
        "refused": sum(ledger.refused.values()),
        "dead_letters": ledger.letters.count,
        "dead_letters_dropped": ledger.letters.dropped,
        "keys": 0 if reactor.spec.key is None else len(ledger.criteria.slots),
        "blocked_senders": sum(map(reactor.senders.count, reactor.senders.waiting)),
        "subscribers": subscribers,
        "fire_seconds": {
            "sum": fires.seconds,
            "count": counts[-1],
            "buckets": [list(pair) for pair in zip(FIRE_SECONDS, counts, strict=False)],
        },
    }


def accumulator_summaries(reactor: ReactorCore) -> Iterator[dict[str, Any]]:
    """Yield a reactor's rows of `Runtime.accumulators`."""
    ledger = reactor.ledger
    for name, accumulator in ledger.accumulators.items():
        problem = reactor.problems.get((name, False)) or reactor.problems.get((name, True))
        error = None if problem == WAITING else problem
        yield {
            "name": name,
            "reactor": reactor.spec.name,
            "kind": accumulator.kind,
            "health": "Disconnected" if error else "Starting" if problem else "Live",
            "error": error,
            "events": ledger.events[name],
            "boundaries": ledger.boundaries[name],
            "refused": ledger.refused.get(name, 0),
            "blocked_senders": reactor.senders.count(name),
            **accumulator.counters(),
        }
