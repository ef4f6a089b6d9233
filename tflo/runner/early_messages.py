"""Holds the messages that are ahead of the wall clock, where all keys share a watermark.

Fed at once, such a message would fire other keys' timers early and make their records late.
"""

import copy
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tflo.engine.state import NEVER
from tflo.plan.triggers import Clock
from tflo.runner.message_fields import has_values, time_of
from tflo.runner.runner import Runner, SideRecord
from tflo.serialization import codec

LEEWAY = 10**9
"""A message that is no further ahead is not held, since clocks that are in step differ too."""
MOST_HELD = 100_000
_GRACE = 2 * 10**9
"""How long after its time a message waits for earlier ones that are still on their way."""


def needs_holding(runner: Runner) -> bool:
    """Whether the runner accepts times with which one key could harm another."""
    core = runner.graph._machine.core
    return bool(core.keyed) and core.clock == Clock.SHARED and (runner.max_future or 0) > LEEWAY


class EarlyMessages:
    """The messages that wait for their time. `saved` is an earlier result of `saved()`."""

    def __init__(self, runner: Runner, saved: Iterable[Sequence[Any]]) -> None:
        self._plan = runner.graph._machine.plan
        self._heap: list[tuple[int, int, Any]] = []
        self._arrivals = 0
        for ts, side, packed in saved:
            record = codec.decode(bytes.fromhex(packed))
            self.hold(record if side is None else SideRecord(side, record), ts)

    def __len__(self) -> int:
        return len(self._heap)

    def saved(self) -> list[list[Any]]:
        """The state as plain data."""
        found = []
        for ts, _, message in sorted(self._heap):
            side, record = message if type(message) is SideRecord else (None, message)
            found.append([ts, side, codec.encode_loosely(record).hex()])
        return found

    def hold(self, message: Any, ts: int) -> None:
        """Keep a copy of a message, since its sender may use the object again."""
        if type(message) is SideRecord:
            message = message._replace(record=_copied(message.record))
        self._arrivals += 1
        heapq.heappush(self._heap, (ts, self._arrivals, _copied(message)))

    def _pop_until(self, ts: int) -> list[Any]:
        found = []
        while self._heap and self._heap[0][0] <= ts:
            found.append(heapq.heappop(self._heap)[2])
        return found

    def pop_due(self, now: int) -> list[Any]:
        """The messages whose time has passed by the wall clock."""
        return self._pop_until(now - _GRACE)

    def is_due(self, now: int) -> bool:
        """Whether `pop_due` would give a message."""
        return bool(self._heap) and self._heap[0][0] <= now - _GRACE

    def time_of(self, message: Any) -> int:
        """A message's time, or the earliest of all if it has none."""
        return time_of(self._plan, message)

    def pop_all(self) -> list[Any]:
        """All the messages, in the order of their times."""
        return self._pop_until(NEVER)

    def pop_before(self, message: Any, horizon: int) -> list[Any]:
        """The messages that must go before a new one, which is fed unless it is after `horizon`."""
        ts = self.time_of(message)
        return self._pop_until(ts) if ts <= horizon else []

    def forget(self, values: Mapping[str, Any]) -> None:
        """Erase the records that have these values."""
        self._heap = sorted(item for item in self._heap if not has_values(item[2], values))


def _copied(record: Any) -> Any:
    try:
        return copy.copy(record)
    except Exception:  # What cannot be copied, such as a read-only view, is held as it is.
        return record
