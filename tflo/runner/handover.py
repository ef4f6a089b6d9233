"""Takes a graph from a backfill's snapshot to live messages, with no row about the time between.

Nobody was watching between the backfill's last record and the first live message, so a key that
sent nothing then has not fallen silent, and the windows that closed then are old news.
"""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflo.adapters import times
from tflo.engine.state import FLUSHED, NEVER, NO_TIME
from tflo.errors import SnapshotError
from tflo.plan.triggers import Clock
from tflo.runner.message_fields import time_of
from tflo.runner.repair import describe_ahead
from tflo.runner.runner import Results, Runner
from tflo.runner.silences import silences_of
from tflo_ops.detectors import PARKED

_OLD_NEWS = 300 * 10**9
"""A row from before the first live message is dropped if it is this late in event time."""


class Handover:
    """One handover. `saved` is an earlier result of `saved()`, or None at its start."""

    def __init__(self, runner: Runner, saved: Mapping[str, Any] | None, now: int) -> None:
        self._machine = runner.graph._machine
        self._live_from: int | None = saved["live_from"] if saved else None
        """The time of the first live message, once that has come."""
        if saved is None:
            self._refuse_the_future(runner.horizon(now))
            self._leave_the_past(now)

    def saved(self) -> dict[str, Any]:
        """The state as plain data."""
        return {"live_from": self._live_from}

    def _refuse_the_future(self, horizon: int) -> None:
        if ahead := describe_ahead(self._machine, horizon):
            raise SnapshotError(
                f"The backfill took a time more than max_future ahead of the wall clock: {ahead}. "
                "Live events would be late. Correct or drop those rows, and run the backfill again."
            )

    def _leave_the_past(self, now: int) -> None:
        machine = self._machine
        if machine.core.status == FLUSHED:
            raise SnapshotError(
                "The snapshot in start= is of a flushed graph, which takes no more input. Run the "
                "backfill with graph.run(frame) and no flush."
            )
        machine.undelivered.clear()
        machine.rejections.clear()
        for silence in silences_of(machine) if machine.core.clock == Clock.PER_KEY else ():
            # A key that fell silent within the history has had no later time to fire its timer.
            pending = np.flatnonzero(silence.due != NEVER)
            silence.cancel(pending[silence.own_due(pending) <= min(machine.core.latest, now)])

    @property
    def is_over(self) -> bool:
        """Whether no timer is left from before the first live message."""
        core = self._machine.core
        has_passed = self._live_from is not None and core.watermark >= self._live_from
        return has_passed or core.clock < Clock.PER_KEY or core.latest == NO_TIME

    def before(self, messages: Sequence[Any], horizon: int) -> None:
        """Look at messages that are about to be fed. Those after `horizon` will be refused."""
        if self._live_from is not None:
            return
        latest = self._machine.core.latest
        found = (time_of(self._machine.plan, message) for message in messages)
        first = next((ts for ts in found if latest < ts <= horizon), None)
        self._live_from = first
        for silence in silences_of(self._machine):
            if first is not None and first - latest > silence.duration // 2:
                slots = np.flatnonzero(silence.due < PARKED)
                silence.move(slots, min(first + silence.duration + 1, PARKED - 1))

    def after(self, messages: Sequence[Any], results: Results) -> Results:
        """What came of some messages, without the rows that are old news."""
        plan, live_from, kept = self._machine.plan, self._live_from, []
        if live_from is None:
            return results
        scale, zone = times.scale_of(plan), times.zone_of(plan)
        for index, row in enumerate(results.rows):
            ts = times.nanoseconds_of(row.ts, scale, zone)
            if ts < live_from:
                cause = time_of(plan, messages[bisect.bisect_right(results.ends, index)])
                if ts != NO_TIME and cause - ts > _OLD_NEWS + plan.options.policy.delay:
                    continue
            kept.append(index)
        if len(kept) == len(results.rows):
            return results
        ends = [bisect.bisect_left(kept, end) for end in results.ends]
        return Results([results.rows[index] for index in kept], ends, results.failures)
