"""The records of all sources, in the order in which a graph takes them."""

import bisect
import heapq
import operator
from typing import Any

import numpy as np

from tflo.adapters.field_paths import value_of
from tflo.adapters.local_times import InputOrder
from tflo.adapters.record_store import record_of
from tflo.adapters.source_rules import SourceRules
from tflo.adapters.times import ORDER_ONLY, nanoseconds_of
from tflo.durations import UNITS
from tflo.engine.python_values import is_missing
from tflo.engine.state import NO_TIME
from tflo.execution import strays
from tflo.execution.machine import Machine
from tflo.native.arrays import Ints
from tflo.plan.fields import Field, Timestamp
from tflo.rows import Tick

Arrival = tuple[str | None, Any]
"""The name of a side source, or None for the main one, and a record."""


class Arrivals(list[Arrival]):
    """The tables' records, and then the others by time, with side records first among equals.

    It shares only `strays` with the merges in `run` and `through`, since they are checked by it.
    """

    def __init__(self, machine: Machine, main: list[Any], sides: dict[str, list[Any]]) -> None:
        self.main, self.sides, plan = main, sides, machine.plan
        self._machine = machine
        self._timestamps: dict[str | None, Timestamp | None] = {None: plan.timestamp}
        self._timestamps |= {source.name: source.timestamp for source in plan.sources}
        inputs: dict[str | None, list[Any]] = dict([*sides.items(), (None, main)])
        tables = [name for name in sides if self._timestamps.get(name) is None]
        timed = [[(name, one) for one in own] for name, own in inputs.items() if name not in tables]
        self += [(name, record) for name in tables for record in sides[name]]
        self += self._merged(timed) if len(timed) > 1 else timed[0]
        self._indexes = {name: [n for n, (s, _) in enumerate(self) if s == name] for name in inputs}

    def span(self, source: str | None, start: int, stop: int) -> slice:
        """Which of a source's records are among the arrivals from `start` up to `stop`."""
        indexes = self._indexes[source]
        return slice(bisect.bisect_left(indexes, start), bisect.bisect_left(indexes, stop))

    def _merged(self, inputs: list[list[Arrival]]) -> list[Arrival]:
        core = self._machine.core
        times = list(map(self._times, inputs))
        start = strays.start_of(core, map(strays.first_time, times))
        ranked = (
            zip(strays.without_strays(core, own_times, start).tolist(), own, strict=True)
            for own_times, own in zip(times, inputs, strict=True)
        )
        return [arrival for _, arrival in heapq.merge(*ranked, key=operator.itemgetter(0))]

    def _times(self, arrivals: list[Arrival]) -> Ints:
        order = InputOrder(NO_TIME, self._machine.core.delay)
        return np.array([self._time(one, order) for one in arrivals], np.int64)

    def _time(self, arrival: Arrival, order: InputOrder) -> int:
        source, record = arrival
        timestamp = self._timestamps[source]
        assert timestamp, "A graph with a side source has a timestamp."
        plan = self._machine.plan
        rules = SourceRules(plan, plan.number_of(source))
        if isinstance(record, Tick):
            value = record.ts
        elif any(is_missing(_value_of(field, record)) for field in rules.needed_keys):
            return NO_TIME
        else:
            value = _value_of(timestamp.field, record)
        if isinstance(time := rules.local_times.plain(value), tuple):
            return order.choose(*time) if time[1:] else time[0]
        return nanoseconds_of(value, UNITS[timestamp.unit] if timestamp.unit else ORDER_ONLY)


def _value_of(field: Field, record: Any) -> Any:
    fields = record_of(record)
    return field.source(fields) if callable(field.source) else value_of(fields, field.source)
