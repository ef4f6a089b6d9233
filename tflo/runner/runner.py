"""Feeds a service's messages to a graph, so that no bad message can stop the others."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tflo.absent import Absent
from tflo.adapters import times
from tflo.adapters.text_types import types_of
from tflo.durations import Duration, describe, nanoseconds
from tflo.engine.state import NEVER, NO_TIME, READY
from tflo.errors import FutureTimeError, OutOfOrderError
from tflo.execution.footprint import bytes_of_state
from tflo.graph import Graph
from tflo.plan.triggers import Clock
from tflo.rows import Rejection, Row, drained
from tflo.runner.checkpoints import Checkpoints, Head
from tflo.runner.repair import Repair, has_instants, recount_latest, repair
from tflo.snapshots.increments import Put
from tflo.snapshots.saver import check_record

MAX_FUTURE = "5m"
"""How far ahead of the wall clock a service lets a time be, by default."""
_SPARE_RECEIPTS = 1024
log = logging.getLogger("tflo.runner")


class LateRecord(Exception):
    """Stands for the error of a record that the policy has dropped."""


class SideRecord(NamedTuple):
    """A message for the side source or table `name`."""

    name: str
    record: Any


class Failure(NamedTuple):
    """A record that was refused or rejected, or a timer that was skipped."""

    index: int  # type: ignore[assignment]
    """Which of the call's messages was being fed."""
    rejection: Rejection
    is_own: bool
    """Whether that message is at fault. If not, it set off a timer or released a record that is."""
    receipt: Any = None
    """For a record that the buffer released, its message's receipt, if that is known."""


class Results(NamedTuple):
    """What came of some messages."""

    rows: list[Row]
    ends: list[int]
    """For each message, how many rows there were after it."""
    failures: list[Failure]


class Runner:
    """Runs a graph for a reactor or a connector. Making one compiles, so do that in a thread.

    A record that waits under `Buffer` may be rejected long after its message came, even after a
    restart. The graph holds only some of its fields, so the runner keeps a *receipt* for it: a
    value from which the service can make the dead letter. Checkpoints hold the receipts.
    """

    def __init__(
        self,
        graph: Graph,
        fatal: tuple[type[Exception], ...] = (),
        late: list[Any] | None = None,
        max_future: Duration | None = None,
        name: str | None = None,
    ) -> None:
        """`fatal` has the errors that are never a message's fault.

        If the graph's `on_late` appends to a list `late`, a late record is a failure with no row.
        So is a message whose time is more than `max_future` ahead of its arrival.
        """
        self.max_future = checked_max_future(max_future)
        """In nanoseconds, or None."""
        self._late, self._title = late, f"the source {name!r}" if name else "the graph"
        self._refused_as_late = 0
        graph.prepare()
        types_of(graph._machine).switch_off()
        self.graph, self._machine = graph, graph._machine
        self._fatal, self._checkpoints = fatal, Checkpoints(graph)
        plan, core = self._machine.plan, self._machine.core
        core.gives_up, self._given_up_when_logged = True, core.given_up
        self._keeps_receipts = plan.can_raise and plan.options.buffers
        self._rows: list[Row] = []
        self._port = graph._open_port()
        self._feed = self._port.feeder(self._rows.append, quiet=True)
        if plan.sources:
            self._feed = functools.partial(self._feed_any, self._feed)

    def _feed_any(self, feed_main: Callable[[Any], None], message: Any) -> None:
        if type(message) is SideRecord:
            self._port.feeder(self._rows.append, source=message.name, quiet=True)(message.record)
        else:
            feed_main(message)

    def expect_checkpoints(self) -> None:
        """From now on, refuse each record that would make a checkpoint fail."""
        if self._machine.plan.keeps_records:
            self._feed = functools.partial(_feed_if_saveable, self._feed)

    def feed(
        self,
        messages: Iterable[Any],
        receipt: Callable[[int], Any],
        decode: Callable[[Any], Any] | None = None,
        now: int | None = None,
        *,
        limit: int = NEVER,
        stops_at_failure: bool = False,
    ) -> Results:
        """Feed messages in order. `receipt(n)` is asked for the n-th only if it may be needed.

        `now` is when they arrived, in nanoseconds since the epoch. With None, no message is too far
        ahead. `limit` can refuse earlier times than `max_future` does. `stops_at_failure` ends the
        call after a failure.

        Rows that a restored checkpoint had not yet delivered come out first. Whatever a user's
        function raises is a failure of its message, even a `CancelledError` or a `SystemExit`.
        """
        machine, rows, feed = self._machine, self._rows, self._feed
        ends: list[int] = []
        failures: list[Failure] = []
        deferred, late, keeps_receipts = machine.rejections, self._late, self._keeps_receipts
        if machine.undelivered:
            rows += drained(machine.undelivered)
        horizon = self._port.horizon
        horizon.value = min(self.horizon(now), limit)
        for message in messages:
            try:
                if keeps_receipts:
                    machine.receipts[machine.core.records] = receipt(len(ends))
                feed(decode(message) if decode else message)
            except BaseException as error:
                if isinstance(error, self._fatal) or machine.core.status != READY:
                    raise
                self._refused_as_late += type(error) is OutOfOrderError
                if type(error) is FutureTimeError:
                    self._explain(error, now)
                failures.append(Failure(len(ends), Rejection(error), True))
                self._port.tidy()
            if late:
                first = ends[-1] if ends else 0
                rows[first:] = [row for row in rows[first:] if not _is_late(row.value)]
                failures.append(Failure(len(ends), Rejection(LateRecord()), True))
                late.clear()
            if deferred:
                failures += (
                    Failure(len(ends), one, False, machine.receipts.pop(one.position, None))
                    for one in deferred
                )
                deferred.clear()
            ends.append(len(rows))
            if failures and stops_at_failure:
                break
        horizon.value = NEVER
        if (
            keeps_receipts
            and len(machine.receipts) > 2 * machine.core.buffered.count + _SPARE_RECEIPTS
        ):
            machine.drop_released_receipts()
        if machine.core.given_up > 2 * self._given_up_when_logged:
            self._given_up_when_logged = machine.core.given_up
            log.warning(
                "A key of %s has reached a pattern's limit, so it gives up its oldest attempts: %d "
                "so far. Shorten the pattern's time limit, or raise max_attempts.",
                self._title,
                machine.core.given_up,
            )
        results = Results(rows.copy(), ends, failures)
        rows.clear()
        return results

    def _explain(self, error: FutureTimeError, now: Any) -> None:
        advice = "Check the sender's clock and the time's unit, or raise max_future."
        is_naive = isinstance(times.plain_time(error.ts), tuple) and times.is_naive(error.ts)
        if is_naive and not times.zone_of(self._machine.plan):
            advice += " A time with no zone is read as UTC, unless t.timestamp has tz=."
        whose = "" if error.key is None else f" of the key {error.key!r}"
        message = (
            f"The time {error.ts}{whose} is more than max_future={describe(self.max_future or 0)} "
            f"ahead of the wall clock, which was at {times.as_instant(now)[:19]}Z. {advice}"
        )
        error.args = (message,)

    def horizon(self, now: int | None) -> int:
        """The latest time that a message which arrives now may have."""
        if now is None or self.max_future is None:
            return NEVER
        return min(now + self.max_future, NEVER)

    def prepare_peeks(self) -> None:
        """Compile now what the first peek would wait for."""
        self.graph._open_peek_port()

    def forget(self, values: Mapping[str, Any]) -> int:
        """Like `Graph.forget`. The erased keys no longer count in the watermark's lag."""
        count = self.graph.forget(values)
        if count:
            recount_latest(self._machine)
        return count

    def repair(self, now: int) -> Repair:
        """Bring back a state whose times are more than `max_future` (or 5 minutes) ahead of `now`.

        The keys that have taken such a time are erased, and all others are kept.
        """
        ahead = nanoseconds(MAX_FUTURE, "") if self.max_future is None else self.max_future
        with self.graph._alone(), self._machine.held():
            done = repair(self._machine, min(now + ahead, NEVER))
        if done.repaired:
            log.warning("The times of %s had run ahead, and were set back: %s", self._title, done)
        return done

    def counters(self) -> dict[str, Any]:
        """What a service shows of the graph. It visits no key.

        `watermark_lag` is in seconds. With no shared watermark it is the lag of the latest time,
        and it is left out until the graph has taken a time that is an instant.
        """
        machine, core = self._machine, self._machine.core
        counters: dict[str, float] = {
            "late": core.late + self._refused_as_late,
            "keys": machine.count_keys(),
            "state_bytes": bytes_of_state(machine),
            "given_up": core.given_up,
        }
        reached = core.watermark if core.clock == Clock.SHARED else core.latest
        if reached != NO_TIME and has_instants(machine):
            counters["watermark_lag"] = round((time.time_ns() - reached) / 1e9, 3)
        return counters

    def checkpoint(self, put: Put, cursor: object = None) -> Head:
        """Write a checkpoint, which agrees with all the results that `feed` has given."""
        return self._checkpoints.write(put, cursor)


def checked_max_future(max_future: Duration | None) -> int | None:
    """A service's `max_future` in nanoseconds, or None."""
    return None if max_future is None else nanoseconds(max_future, "max_future", zero=True)


def _feed_if_saveable(feed: Callable[[Any], None], record: object) -> None:
    if type(record) is not SideRecord:
        check_record(record)
    feed(record)


def _is_late(value: Any) -> bool:
    parts = (
        value.values() if type(value) is dict else value if isinstance(value, tuple) else [value]
    )
    return any(part is Absent.Late for part in parts)
