"""Merges a stream's main source with its side sources, in the order in which `run` takes frames.

Each source's next record waits in the graph (`adapters/lookahead.py`), not here. So a merge may be
dropped at any moment, and another one goes on where it stopped.
"""

import ctypes
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tflo.adapters.local_times import InputOrder
from tflo.adapters.lookahead import NextRecord
from tflo.adapters.records import ranking
from tflo.adapters.records.port import RecordPort
from tflo.adapters.source_rules import SourceRules
from tflo.adapters.times import as_instant
from tflo.engine.python_values import is_missing
from tflo.engine.state import NEVER, NO_TIME
from tflo.execution import strays
from tflo.execution.machine import Machine
from tflo.rows import END, Tick

_TABLES_PLACE = -1
_SOURCE = operator.attrgetter("source")


def compile_merge() -> None:
    """Compile now what the first merge would wait for. An event loop calls it in a thread."""
    ranking.hold.compiled()
    ranking.time_of.compiled()


class Inlet:
    """One source of a merge. `name` is None for the main one."""

    def __init__(self, machine: Machine, port: RecordPort, name: str | None, place: int) -> None:
        plan = machine.plan
        self.name, self._lookahead = name, machine.lookahead
        rules = SourceRules(plan, plan.number_of(name))
        timestamp = rules.timestamp
        self.is_table = name is not None and timestamp is None
        self._follows_order, self._order = rules.local_times.follows_order, InputOrder(NO_TIME, 0)
        self._ranker = ranking.Ranker(
            port=port.address_for(name),
            place=_TABLES_PLACE if self.is_table else place,
            name=id(name),
            waiting=id(machine.lookahead),
            next_record=id(NextRecord),
            is_missing=id(is_missing),
        )
        self._port = port  # The ranker points into it.
        self._hold = functools.partial(ranking.hold.compiled(), ctypes.addressof(self._ranker))
        self._has_own_unit = bool(
            timestamp and plan.timestamp and timestamp.unit != plan.timestamp.unit
        )
        self._delay, self._core = plan.options.policy.delay, machine.core
        self._judged: tuple[NextRecord | None, int, int] = None, 0, strays.GOOD
        """The record that was judged last, how many were then held, and the verdict."""

    def _time_of(self, record: Any) -> int:
        """A record's time. One with no usable time or a null key has `NO_TIME`, and goes first."""
        first: int = ranking.time_of(self._ranker, record)
        second = self._ranker.second
        return first if second == NO_TIME else self._order.choose(first, second)

    def hold(self, record: Any) -> None:
        """Let a record wait for its turn."""
        is_tick = type(record) is Tick
        if not (is_tick or self._follows_order):
            self._hold(True, NO_TIME, record)
            return
        if is_tick and self.is_table:  # It has no time, so it says nothing of the other sources.
            return
        if self._follows_order:
            own = [n.rank[0] - self._delay for n in self._lookahead if n.source == self.name]
            self._order = InputOrder(max([self._core.watermark, *own]), self._delay)
        time = self._time_of(record)
        if is_tick and time != NO_TIME:
            if self._has_own_unit:  # The graph would read it in its own unit.
                record = Tick(as_instant(time))
            # Under `Buffer`, another source may yet go back by the delay. The tick waits for that.
            time = min(time + self._delay, NEVER)
        self._hold(False, time, record)

    def judge(self, start: int) -> int:
        """The verdict of `strays` on the next record. If it is a stray, it gets the next turn."""
        own = [held for held in self._lookahead if held.source == self.name]
        limit = start + self._core.max_jump
        if not own or own[0].rank[0] <= limit or type(own[0].record) is Tick:
            return strays.GOOD
        if self._judged[0] is own[0] and self._judged[1] == len(own):
            return self._judged[2]
        self._order = InputOrder(self._core.watermark, self._delay)
        times = [self._time_of(held.record) for held in own]
        verdict = strays.verdict(self._core, times) if times[0] > limit else strays.GOOD
        self._judged = own[0], len(own), verdict
        if verdict == strays.STRAY:
            strays.make_late(self._core, start)
            self._lookahead[:] = [held for held in self._lookahead if held.source != self.name]
            self._hold(False, NO_TIME, own[0].record)
            for held in own[1:]:
                self.hold(held.record)
        return verdict

    def is_shown(self) -> bool:
        """Whether a record of this source waits for its turn."""
        return self.name in map(_SOURCE, self._lookahead)


class SourceMerge:
    """The records that wait in a graph, and then those of some sources, by time."""

    def __init__(
        self, machine: Machine, port: RecordPort, main: Any, sides: Mapping[str, Any]
    ) -> None:
        self._machine, self._port, self._lookahead = machine, port, machine.lookahead
        earlier = self._lookahead.copy()
        names = [*sides, *(source.name for source in machine.plan.sources), None]
        places = enumerate(dict.fromkeys(names))
        inlets = {name: Inlet(machine, port, name, place) for place, name in places}
        self._lookahead.clear()
        for held in earlier:  # They may be from a snapshot, or from a merge in another order.
            inlets[held.source].hold(held.record)
        given = [(inlets[name], source) for name, source in (*sides.items(), (None, main))]
        self._sources = sorted(given, key=lambda pair: not pair[0].is_table)
        self._source_of_last: str | None = None
        self._inlets, self._max_jump = list(inlets.values()), machine.core.max_jump

    def feeder(self, sink: Callable[[Any], object], bare: bool) -> Callable[[Any], None]:
        """A function that feeds the graph the record that the merge gave last, or `END`."""
        names = [inlet.name for inlet in self._inlets]
        feeders = {name: self._port.feeder(sink, bare=bare, source=name) for name in names}
        return lambda record: feeders[self._source_of_last](record)  # noqa: PLW0108

    def _take(self) -> Any:
        first = self._lookahead.pop(0)
        self._source_of_last = first.source
        return first.record

    def _is_steady(self, unended: Mapping[Inlet, Any]) -> bool:
        """Whether each source that has not ended shows just one record, and nothing else waits.

        From then on, a turn need only replace the record that it took by its source's next one.
        That holds until a source ends or is quiet, or a caller changes the records that wait.
        """
        if self._max_jump or len(self._lookahead) != len(unended):
            return False
        return all(inlet.is_shown() and not inlet.is_table for inlet in unended)

    def _undecided(self) -> list[Inlet]:
        """Give a stray the next turn. The result is the sources that must show more records first.

        The record whose turn it is holds nothing back, so it needs no verdict.
        """
        if not self._lookahead or (first := self._lookahead[0]).rank[0] == NO_TIME:
            return []
        start, undecided = strays.start_of(self._machine.core, [first.rank[0]]), []
        if self._lookahead[-1].rank[0] <= start + self._max_jump:
            return []
        for inlet in self._inlets:
            verdict = strays.GOOD if inlet.name == first.source else inlet.judge(start)
            if verdict == strays.STRAY:
                return []
            if verdict == strays.UNDECIDED:
                undecided.append(inlet)
        return undecided

    def _read_on(self, inlet: Inlet, records: Iterator[Any]) -> bool:
        """Make a sync source show one more record. The result is False if it has ended."""
        if (record := next(records, END)) is not END:
            inlet.hold(record)
        return record is not END

    def _read(self, inlet: Inlet, records: Iterator[Any]) -> bool:
        """Make a sync source show its next record. The result is False once it has ended."""
        while not inlet.is_shown():
            if not self._read_on(inlet, records):
                return False
        return True

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._turns())

    def _turns(self) -> Iterator[Iterable[Any]]:
        unended = {inlet: iter(source) for inlet, source in self._sources}
        while True:
            for inlet, records in list(unended.items()):
                if not self._read(inlet, records):
                    del unended[inlet]
                elif inlet.is_table:
                    break
            if not self._lookahead:
                return
            if self._max_jump and (unread := [n for n in self._undecided() if n in unended]):
                if not self._read_on(unread[0], unended[unread[0]]):
                    del unended[unread[0]]
                continue
            yield self._steady_turns(unended) if self._is_steady(unended) else [self._take()]

    def _steady_turns(self, unended: dict[Inlet, Iterator[Any]]) -> Iterator[Any]:
        lookahead = self._lookahead
        by_name = {inlet.name: (inlet, records) for inlet, records in unended.items()}
        while lookahead:
            first, others = lookahead.pop(0), lookahead.copy()
            self._source_of_last = name = first.source
            yield first.record
            if lookahead != others:
                return
            inlet, records = by_name[name]
            if (record := next(records, END)) is END:
                del unended[inlet]
                return
            inlet.hold(record)
