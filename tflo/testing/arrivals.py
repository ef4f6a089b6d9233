"""The records of all sources, in the order in which a graph takes them."""

import bisect
import heapq
from typing import Any

from tflo.adapters.record_store import record_of
from tflo.adapters.times import ORDER_ONLY, nanoseconds_of
from tflo.durations import UNITS
from tflo.plan.fields import Timestamp
from tflo.plan.plan import Plan
from tflo.rows import Tick

Arrival = tuple[str | None, Any]
"""The name of a side source, or None for the main one, and a record."""


class Arrivals(list[Arrival]):
    """The tables' records, and then the others by time, with side records first among equals.

    It shares no code with the merges in `run` and `through`, since it is what they are checked by.
    """

    def __init__(self, plan: Plan, main: list[Any], sides: dict[str, list[Any]]) -> None:
        self.main, self.sides = main, sides
        self._timestamps: dict[str | None, Timestamp | None] = {None: plan.timestamp}
        self._timestamps |= {source.name: source.timestamp for source in plan.sources}
        inputs: dict[str | None, list[Any]] = dict([*sides.items(), (None, main)])
        tables = [name for name in sides if self._timestamps.get(name) is None]
        timed = [[(name, one) for one in own] for name, own in inputs.items() if name not in tables]
        self += [(name, record) for name in tables for record in sides[name]]
        self += heapq.merge(*timed, key=self._time) if len(timed) > 1 else timed[0]
        self._indexes = {name: [n for n, (s, _) in enumerate(self) if s == name] for name in inputs}

    def span(self, source: str | None, start: int, stop: int) -> slice:
        """Which of a source's records are among the arrivals from `start` up to `stop`."""
        indexes = self._indexes[source]
        return slice(bisect.bisect_left(indexes, start), bisect.bisect_left(indexes, stop))

    def _time(self, arrival: Arrival) -> int:
        source, record = arrival
        timestamp = self._timestamps[source]
        assert timestamp, "A graph with a side source has a timestamp."
        if isinstance(record, Tick):
            value = record.ts
        elif callable(timestamp.field.source):
            value = timestamp.field.source(record_of(record))
        else:
            value = record_of(record)[timestamp.field.source]
        return nanoseconds_of(value, UNITS[timestamp.unit] if timestamp.unit else ORDER_ONLY)
