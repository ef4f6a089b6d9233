"""Merges a stream's main source with its side sources, in the order in which `run` takes frames.

Each source's next record waits in the graph (`adapters/lookahead.py`), not here. So a merge may be
dropped at any moment, and another one goes on where it stopped.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tflo.adapters.lookahead import BY_RANK, NextRecord, take_first
from tflo.adapters.records.port import RecordPort
from tflo.adapters.source_rules import SourceRules
from tflo.adapters.timelines import Timeline
from tflo.execution.machine import Machine
from tflo.plan.fields import Timestamp
from tflo.rows import END, Tick

_SOURCE = operator.attrgetter("source")


class Inlet:
    """One source of a merge. `name` is None for the main one."""

    def __init__(self, machine: Machine, name: str | None, place: float) -> None:
        plan = machine.plan
        self.name, self._place, self._lookahead = name, place, machine.lookahead
        timestamp = SourceRules(plan, plan.number_of(name)).timestamp
        self.is_table = name is not None and timestamp is None
        self._time_of = _time_reader(timestamp)
        self._has_own_unit = bool(
            timestamp and plan.timestamp and timestamp.unit != plan.timestamp.unit
        )
        self._delay = plan.options.policy.delay

    def hold(self, record: Any) -> None:
        """Let a record wait for its turn."""
        if self.is_table:  # It has no time, so its ticks say nothing of the other sources.
            if type(record) is not Tick:
                self._lookahead.append(NextRecord((-math.inf, -math.inf), self.name, record))
            return
        time = self._time_of(record)
        if type(record) is Tick:
            if self._has_own_unit and time != -math.inf:  # The graph would read it in its own unit.
                record = Tick(np.datetime64(int(time), "ns"))
            # Under `Buffer`, another source may yet go back by the delay. The tick waits for that.
            time += self._delay
        self._lookahead.append(NextRecord((time, self._place), self.name, record))

    def is_shown(self) -> bool:
        """Whether a record of this source waits for its turn."""
        return self.name in map(_SOURCE, self._lookahead)


def _time_reader(timestamp: Timestamp | None) -> Callable[[Any], float]:
    """A function that gives a record's time. One with no usable time goes first, to the graph."""
    if timestamp is None:
        return lambda record: -math.inf
    timeline = Timeline(timestamp.unit, has_duration=False)
    follow = timeline.follower(timestamp.field, "the source", checks_order=False)

    def time_of(record: Any) -> Any:
        try:
            return follow(record)
        except Exception:  # The graph reads the time too, and raises or goes by its policy.
            return -math.inf

    return time_of


class SourceMerge:
    """The records that wait in a graph, and then those of some sources, by time."""

    def __init__(self, machine: Machine, main: Any, sides: Mapping[str, Any]) -> None:
        self._machine, self._lookahead = machine, machine.lookahead
        earlier = sorted(self._lookahead, key=BY_RANK)
        names = [*sides, *(source.name for source in machine.plan.sources), None]
        inlets = {name: Inlet(machine, name, n) for n, name in enumerate(dict.fromkeys(names))}
        self._lookahead.clear()
        for held in earlier:  # They may be from a snapshot, or from a merge in another order.
            inlets[held.source].hold(held.record)
        given = [(inlets[name], source) for name, source in (*sides.items(), (None, main))]
        self._sources = sorted(given, key=lambda pair: not pair[0].is_table)
        self._source_of_last: str | None = None

    def feeder(
        self, port: RecordPort, sink: Callable[[Any], object], bare: bool
    ) -> Callable[[Any], None]:
        """A function that feeds the graph the record that the merge gave last, or `END`."""
        plan = self._machine.plan
        names = [None, *(source.name for source in plan.sources)]
        feeders = {name: port.feeder(sink, bare=bare, source=name) for name in names}
        return lambda record: feeders[None if record is END else self._source_of_last](record)

    def _take(self) -> Any:
        _, self._source_of_last, record = take_first(self._lookahead)
        return record

    def _read(self, inlet: Inlet, records: Iterator[Any]) -> bool:
        """Make a sync source show its next record. The result is False once it has ended."""
        while not inlet.is_shown():
            if (record := next(records, END)) is END:
                return False
            inlet.hold(record)
        return True

    def __iter__(self) -> Iterator[Any]:
        unended = {inlet: iter(source) for inlet, source in self._sources}
        while True:
            for inlet, records in list(unended.items()):
                if not self._read(inlet, records):
                    del unended[inlet]
                elif inlet.is_table:
                    break
            if not self._lookahead:
                return
            yield self._take()
