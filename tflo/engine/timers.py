"""The timers that an operator sets. Times are int nanoseconds.

A timer is ordered by (due, order). One that fires once the clock is past T is due at T + 1. One
that fires when the clock reaches T is due at T, and has `REACH` in its order, so it follows those
that are past T - 1. The rest of the order is the number of the step that set it.
"""

from typing import Any

from tflo.engine.state import NEVER, NO_TIME, Worker, later
from tflo.errors import LimitError
from tflo.native import heap, ring
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, bits_of, float_of, unlikely, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct

REACH = 1 << 61
MOST_REPEATS = 100_000
_REPEATS = (
    f"A timer set itself {MOST_REPEATS:,} times without moving on in time. "
    "In on_timer, schedule the next one later than ts."
)
PENDING_SIZE = 32


class Alarm(Struct):
    """An operator's one timer for each key. Setting it again moves it, at no cost in memory."""

    due: int = NEVER
    order: int
    worker: int  # set before each call of the operator

    def set(self, ts: int) -> None:
        """Fire once the clock is past `ts`."""
        _arm(self, later(ts, 1), 0)

    def set_on_reach(self, ts: int) -> None:
        """Fire when the clock reaches `ts`, before the records of that time."""
        _arm(self, later(ts, 0), REACH)

    def clear(self) -> None:
        """Do not fire."""
        disarm(self)

    def is_set(self) -> bool:
        """Whether it is going to fire."""
        return self.due != NEVER


@native
def _count_repeat(worker: Worker, due: int) -> None:
    if unlikely(due <= worker.firing) and worker.firing != NO_TIME:
        worker.repeats += 1
        if worker.repeats > MOST_REPEATS:
            raise LimitError(_REPEATS)


@native
def _arm(alarm: Alarm, due: int, kind: int) -> None:
    worker = view(Worker, alarm.worker)
    _count_repeat(worker, due)
    if unlikely(alarm.due == NEVER):
        worker.timers += 1
    alarm.due, alarm.order = due, worker.order | kind


@native
def rearm(alarm: Alarm, due: int, order: int) -> None:
    """Set an alarm with an order of the caller's choosing, or clear it with `NEVER`."""
    view(Worker, alarm.worker).timers += (due != NEVER) - (alarm.due != NEVER)
    alarm.due, alarm.order = due, order


@native
def disarm(alarm: Alarm) -> None:
    """Clear an alarm."""
    rearm(alarm, NEVER, 0)


@native
def is_firing(alarm: Alarm, worker: Worker, kind: int) -> bool:
    """Whether an alarm is of the time that is firing, and both are of this kind."""
    return alarm.due == worker.firing and alarm.order & REACH == worker.firing_order & REACH == kind


class Pending(Struct):
    """One of `Timers`. It stays in the list for a while after it is gone, due `NEVER`."""

    id: int
    due: int
    order: int
    payload: int


class Timers(Struct):
    """Any number of timers for each key, each with a float that its callback gets back."""

    alarm: Alarm  # the earliest
    pending: Ring  # by id, with its head at 0
    heap: Ring  # of (due, order, index into `pending`)
    live: int
    last_id: int

    def schedule(self, fire_ts: int, payload: float) -> int:
        """Fire once the clock is past `fire_ts`. The result is an id, which is never 0."""
        return _schedule(self, later(fire_ts, 1), 0, bits_of(payload))

    def schedule_on_reach(self, fire_ts: int, payload: float) -> int:
        """Fire when the clock reaches `fire_ts`, before the records of that time."""
        return _schedule(self, later(fire_ts, 0), REACH, bits_of(payload))

    def cancel(self, timer: int) -> bool:
        """Drop the timer with this id. The result is whether it was pending."""
        return _cancel(self, timer)


class IntTimers(Struct):
    """`Timers` whose payloads are ints."""

    timers: Timers

    def schedule(self, fire_ts: int, payload: int) -> int:
        return _schedule(self.timers, later(fire_ts, 1), 0, int(payload))

    def schedule_on_reach(self, fire_ts: int, payload: int) -> int:
        return _schedule(self.timers, later(fire_ts, 0), REACH, int(payload))

    def cancel(self, timer: int) -> bool:
        return _cancel(self.timers, timer)


@rarely
def rebuild(timers: Timers) -> None:
    """Drop what is gone from the list, and make the heap anew."""
    entries, arena = view(Pending, timers.pending.data), view(Worker, timers.alarm.worker).arena
    timers.live = timers.heap.end = 0
    for index in range(timers.pending.end):
        if entries[index].due != NEVER:
            heap.push(
                timers.heap, arena, (entries[index].due, entries[index].order, timers.live), 0
            )
            entries[timers.live] = entries[index]
            timers.live += 1
    timers.pending.end = timers.live


@rarely
def show_earliest(timers: Timers) -> None:
    """Set the alarm to the earliest timer."""
    if timers.pending.end > 2 * timers.live + 2:
        rebuild(timers)
    entries = view(Pending, timers.pending.data)
    while timers.heap.end and entries[heap.top(timers.heap)[2]].due == NEVER:
        heap.remove(timers.heap, 0, 0)
    due, order, _ = heap.top(timers.heap) if timers.heap.end else (NEVER, 0, 0)
    timers.alarm.due, timers.alarm.order = due, order


@rarely
def _schedule(timers: Timers, due: int, kind: int, payload: int) -> int:
    worker = view(Worker, timers.alarm.worker)
    _count_repeat(worker, due)
    entry = view(Pending, ring.push(timers.pending, worker.arena, PENDING_SIZE))
    timers.last_id += 1
    entry.id, entry.due, entry.order, entry.payload = (
        timers.last_id,
        due,
        worker.order | kind,
        payload,
    )
    heap.push(timers.heap, worker.arena, (due, entry.order, timers.pending.end - 1), 0)
    timers.live += 1
    worker.timers += 1
    show_earliest(timers)
    return timers.last_id


@native
def _drop(timers: Timers, entry: Pending) -> None:
    entry.due = NEVER
    timers.live -= 1
    view(Worker, timers.alarm.worker).timers -= 1
    show_earliest(timers)


@rarely
def _cancel(timers: Timers, timer: int) -> bool:
    entries, low, high = view(Pending, timers.pending.data), 0, timers.pending.end
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if entries[middle].id < timer else (low, middle)
    if low == timers.pending.end or entries[low].id != timer or entries[low].due == NEVER:
        return False
    _drop(timers, entries[low])
    return True


@native
def take_int(cell: Any) -> int:
    """Take out the earliest of some `Timers`, and give its payload."""
    timers = view(Timers, address_of(cell))
    entry = view(Pending, timers.pending.data)[heap.top(timers.heap)[2]]
    payload: int = entry.payload
    _drop(timers, entry)
    return payload


@native
def take_float(cell: Any) -> float:
    """As `take_int`."""
    payload: float = float_of(take_int(cell))
    return payload
