"""Runs a fleet: each key's windows go by its own time, and its `silence` goes by arrival.

A fleet's silence timers are parked, so that no event time reaches them. Each still has the number
of the step that set it. Heartbeats record how many steps the graph had taken by what wall-clock
time, which tells when each key was last heard from at no cost to a record.
"""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflo.adapters import erasure, output_words, times
from tflo.engine.python_values import code_of, objects_of
from tflo.engine.state import NO_TIME
from tflo.errors import OutOfOrderError
from tflo.execution.key_columns import column
from tflo.native.arrays import Ints
from tflo.rows import Row, Tick
from tflo.runner.clock_resets import ClockResets
from tflo.runner.message_fields import key_of, time_of
from tflo.runner.repair import recount_latest
from tflo.runner.runner import LateRecord, Results, Runner
from tflo.runner.silences import Silence, has_timer, silences_of
from tflo_ops.detectors import PARKED

_SECOND = 10**9
_LONG_AGO = -4_000_000_000 * _SECOND
"""A tick of this time fires only the timers that have been moved there."""
_MOST_MARKS = 512
log = logging.getLogger("tflo.runner")


class ArrivalLog:
    """When a graph's recent steps arrived, for the silences of one duration or for the ttl.

    Each mark is a count of steps, a time by which they had all arrived, and whether an outage has
    already restarted their wait.
    """

    def __init__(self, duration: int, marks: list[list[Any]]) -> None:
        self._duration, self.marks = duration, marks

    def note(self, steps: int, now: int) -> None:
        """Record that so many steps have arrived by now."""
        marks = self.marks
        if not marks or marks[-1][0] < steps:
            # Dropping a mark makes its keys seem to have come with the next one's.
            is_close = len(marks) > 1 and now - marks[-2][1] < self._duration // _MOST_MARKS
            marks[len(marks) - is_close :] = [[steps, now, False]]

    def skip(self, outage: int, now: int) -> None:
        """Do not count a time in which the service took no events.

        A device's report may have been lost in a long one, so its wait starts again. That happens
        once, or regular restarts would hide a dead device for ever.
        """
        is_long = outage > self._duration // 20
        for mark in self.marks:
            mark[1:] = [now, True] if is_long and not mark[2] else [mark[1] + outage, mark[2]]

    def pop_overdue(self, now: int) -> int:
        """How many steps arrived longer than the duration ago, or 0 if no more than before."""
        count = sum(time + self._duration < now for _, time, _ in self.marks)
        overdue, self.marks[:count] = self.marks[:count], []
        return int(overdue[-1][0]) if overdue else 0


class Fleet:
    """Fires a runner's silences, and forgets its idle keys, from heartbeats."""

    def __init__(self, runner: Runner, ttl: int | None, saved: Mapping[str, Any] | None) -> None:
        """`ttl` is in nanoseconds of arrival time. `saved` is an earlier result of `saved()`."""
        self._runner, self._machine = runner, runner.graph._machine
        self._silences = silences_of(self._machine)
        marks = dict(saved["logs"]) if saved else {}
        durations = sorted({silence.duration for silence in self._silences})
        self._logs = {each: ArrivalLog(each, marks.get(each, [])) for each in durations}
        self._last_beat: int | None = saved["beat"] if saved else None
        self._oldest = dict.fromkeys(durations, 0)
        """No pending timer was set by an earlier step, so most heartbeats visit no key."""
        self._records = ArrivalLog(ttl, saved.get("records", []) if saved else []) if ttl else None
        """For the ttl. It counts records, since a key keeps the position of its latest."""
        self.resets = ClockResets(self._last_of, saved.get("resets", []) if saved else [])
        shortest = min(filter(None, [*durations, ttl]), default=None)
        self.period = shortest and min(max(shortest // 10, _SECOND // 50), _SECOND)
        """The nanoseconds between heartbeats, or None if the graph needs none."""

    def saved(self) -> dict[str, Any]:
        """The state as plain data."""
        logs = [[each, log.marks] for each, log in self._logs.items()]
        records = self._records.marks if self._records else []
        resets = self.resets.saved()
        return {"beat": self._last_beat, "logs": logs, "records": records, "resets": resets}

    def _last_of(self, key: Any) -> int:
        slot = code_of(self._machine.core.keys, key)
        return int(column(self._machine, "header.last")[slot]) if slot >= 0 else NO_TIME

    def note_refusal(self, message: Any, error: BaseException, now: int | None) -> bool:
        """Count a refused reading as a sign of life.

        Returns True if its device has been started afresh, so that it should be fed again.
        """
        machine, core = self._machine, self._machine.core
        key = key_of(machine.plan, message)
        if now is None or key is None or (last := self._last_of(key)) == NO_TIME:
            return False
        slots = np.array([code_of(core.keys, key)], np.int64)
        for silence in self._silences:
            if silence.due[slots[0]] == PARKED:
                silence.order[slots] = core.steps
                silence.move(slots, PARKED)
        core.steps += 1
        is_late = isinstance(error, LateRecord | OutOfOrderError)
        ts = time_of(machine.plan, message) if is_late else NO_TIME
        # Starting afresh would not help a reading that is behind a tick.
        if ts == NO_TIME or not core.watermark <= ts < last:
            return False
        if not self.resets.is_reset(key, ts, now):
            return False
        back = (last - ts) / _SECOND
        log.warning("The clock of the device %r went back %.0f s, so it starts afresh.", key, back)
        self._erase(slots)
        if last >= core.latest:
            recount_latest(machine)
        return True

    def _erase(self, slots: Ints) -> None:
        machine = self._machine
        with self._runner.graph._alone(), machine.held():
            erasure.erase(machine, [*[slots[:0]] * len(machine.scopes), slots])

    def beat(self, now: int) -> list[Results]:
        """Fire the silences that are due at a wall-clock time."""
        period, core, found = self.period or 0, self._machine.core, []
        gap = 0 if self._last_beat is None else now - self._last_beat
        self._last_beat = now

        def overdue(log: ArrivalLog, count: int) -> int:
            if not 0 <= gap <= 4 * period:  # The service was down, or its clock has been set.
                log.skip(gap - period, now)
            log.note(count, now)
            return log.pop_overdue(now)

        for duration, log in self._logs.items():
            if (steps := overdue(log, core.steps)) > self._oldest[duration]:
                found += self._fire(duration, steps)
        if self._records and (records := overdue(self._records, core.records)):
            self._expire(records)
        return found

    def _expire(self, records: int) -> None:
        """Forget the keys that have no timer, and no record after the first so many."""
        machine = self._machine
        is_idle = column(machine, "key_clock.position") < records
        is_idle &= (column(machine, "header.last") != NO_TIME) & ~has_timer(machine)
        self._erase(np.flatnonzero(is_idle))

    def _fire(self, duration: int, steps: int) -> list[Results]:
        """Fire the silences of a duration that were set by the first so many steps."""
        core, dues = self._machine.core, dict[Any, int]()
        self._oldest[duration] = core.steps
        for silence in self._silences:
            if silence.duration == duration:
                dues |= self._release(silence, steps)
        if not dues:
            return []
        watermark = core.watermark
        results = self._runner.feed([Tick(times.as_instant(_LONG_AGO))], lambda index: None)
        core.watermark = watermark
        style = output_words.style_of(self._machine)
        results.rows[:] = [
            row._replace(ts=style(dues[row.key] - 1)) if row.key in dues else row
            for row in results.rows
        ]
        return [results]

    def _release(self, silence: Silence, steps: int) -> dict[Any, int]:
        """Make the overdue timers due. Returns their keys, each with its due time in event time."""
        is_pending, order = silence.due == PARKED, silence.order
        slots = np.flatnonzero(is_pending & (order < steps))
        is_pending[slots] = False
        oldest = order.min(where=is_pending, initial=self._oldest[silence.duration])
        self._oldest[silence.duration] = int(oldest)
        silence.move(slots, _LONG_AGO)
        keys = objects_of(self._machine.core.keys, slots)
        return dict(zip(keys, silence.own_due(slots).tolist(), strict=True))

    def peek(self, record: Any) -> Row:
        """Like `Graph.peek`, but a record with no time is at its own key's latest time."""
        machine, timestamp = self._machine, self._machine.plan.timestamp
        row: Row = self._runner.graph.peek(record)
        field = timestamp.field.source if timestamp else None
        if not (isinstance(field, str) and isinstance(record, Mapping)) or row.key is None:
            return row
        if record.get(field) is None and (slot := code_of(machine.core.keys, row.key)) >= 0:
            last = int(column(machine, "header.last")[slot])
            if last != NO_TIME:
                at = max(last, machine.core.watermark)
                value = self._runner.graph.peek({**record, field: times.as_instant(at)}).value
                return row._replace(ts=output_words.style_of(machine)(at), value=value)
        return row
