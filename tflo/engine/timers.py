"""The timers that an operator sets. Times are int nanoseconds.

Timers fire in the order of (due, order). A timer that fires once the watermark is past T is due
at T + 1. A timer that fires when the watermark reaches T is due at T and has the `REACH` bit in
its order, so it fires after the timers that wait for the watermark to pass T - 1. The other bits
of the order are the number of the step that set the timer.
"""

import functools
import itertools
from typing import Any

from tflo.engine.payloads import payload_types, to_word
from tflo.engine.state import NEVER, NO_TIME, Worker, later
from tflo.errors import LimitError
from tflo.native import heap, ring
from tflo.native.arena import Arena, Piece, own_piece, will_change
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, unlikely, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct

REACH = 1 << 61
"""The bit of an order that marks a timer which fires when the watermark reaches its time."""
MOST_REPEATS = 100_000
_REPEATS = (
    f"A timer set itself {MOST_REPEATS:,} times without moving on in time. "
    "In on_timer, schedule the next one later than ts."
)
PENDING_SIZE = 32
"""The size of a `Pending` in bytes."""
_variant_numbers = itertools.count()


class Alarm(Struct):
    """A single timer for each key. Setting the alarm again moves it, and allocates nothing."""

    due: int = NEVER
    order: int
    worker: int  # The address of the `Worker`, which is set before each call of the operator.

    def set(self, ts: int) -> None:
        """Fire once the watermark is past `ts`."""
        _arm(self, later(ts, 1), 0)

    def set_on_reach(self, ts: int) -> None:
        """Fire when the watermark reaches `ts`, before the records of that time."""
        _arm(self, later(ts, 0), REACH)

    def clear(self) -> None:
        """Cancel the alarm."""
        disarm(self)

    def is_set(self) -> bool:
        """Whether the alarm is waiting to fire."""
        return self.due != NEVER


@native
def _count_repeat(worker: Worker, due: int) -> None:
    """Stop a callback that keeps setting timers for the time that is already firing."""
    if unlikely(due <= worker.firing) and worker.firing != NO_TIME:
        worker.repeats += 1
        if worker.repeats > MOST_REPEATS:
            raise LimitError(_REPEATS)


@native
def _arm(alarm: Alarm, due: int, reach: int) -> None:
    worker = view(Worker, alarm.worker)
    _count_repeat(worker, due)
    if unlikely(alarm.due == NEVER):
        worker.timers += 1
    alarm.due, alarm.order = due, worker.order | reach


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
def is_firing(alarm: Alarm, worker: Worker, reach: int) -> bool:
    """Whether an alarm fires in the pass in hand, as one of this kind: `REACH` or 0."""
    is_due = alarm.due == worker.firing and worker.alone in (0, address_of(alarm))
    return is_due and alarm.order & REACH == worker.firing_order & REACH == reach


class Pending(Struct):
    """A scheduled timer. Once fired or cancelled it is due `NEVER`, until `rebuild` drops it."""

    id: int
    due: int
    order: int
    payload: int


class Timers(Struct):
    """Any number of timers for each key, each with a payload that the callback gets back."""

    alarm: Alarm  # A copy of the earliest timer, which is all that the engine looks at.
    pending: Ring  # The `Pending` timers in the order of their ids. The ring's head stays at 0.
    heap: Ring  # A min-heap of (due, order, index into `pending`).
    live: int  # How many of the pending timers have neither fired nor been cancelled.
    last_id: int

    def schedule(self, fire_ts: int, payload: Any) -> int:
        """Fire once the watermark is past `fire_ts`. Returns the timer's id, which is never 0."""
        return _schedule(_plain(self), later(fire_ts, 1), 0, to_word(self, payload))

    def schedule_on_reach(self, fire_ts: int, payload: Any) -> int:
        """Fire when the watermark reaches `fire_ts`, before the records of that time."""
        return _schedule(_plain(self), later(fire_ts, 0), REACH, to_word(self, payload))

    def cancel(self, timer: int) -> bool:
        """Cancel the timer with this id. Returns whether the timer was still pending."""
        return _cancel(_plain(self), timer)


@functools.cache
def timers_with(payload_type: Any) -> type[Struct]:
    """The variant of `Timers` for one type of payload. All variants have the same layout."""
    members = {name: vars(Timers)[name] for name in ("schedule", "schedule_on_reach", "cancel")}
    members["__annotations__"] = Timers._annotations_
    # numba tells types apart by name, and two enums can share a name. The numbers differ between
    # processes, so no function that is cached on disk may depend on a variant's payload type.
    variant: type[Struct] = type(f"Timers{next(_variant_numbers)}", (Struct,), members)
    payload_types[variant._numba_] = payload_type
    return variant


@native
def _plain(variant: Any) -> Timers:
    timers: Timers = view(Timers, address_of(variant))
    return timers


@rarely
def rebuild(timers: Timers) -> None:
    """Drop the fired and cancelled timers from `pending`, and build the heap again."""
    entries, arena = view(Pending, timers.pending.data), view(Worker, timers.alarm.worker).arena
    will_change(arena, timers.pending.data, timers.pending.end * PENDING_SIZE)
    timers.live = timers.heap.end = 0
    for index in range(timers.pending.end):
        entry = entries[index]
        if entry.due != NEVER:
            heap.push(timers.heap, arena, (entry.due, entry.order, timers.live), 0)
            entries[timers.live] = entry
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
def _schedule(timers: Timers, due: int, reach: int, payload: int) -> int:
    worker = view(Worker, timers.alarm.worker)
    _count_repeat(worker, due)
    entry = view(Pending, ring.push(timers.pending, worker.arena, PENDING_SIZE))
    timers.last_id += 1
    entry.id, entry.payload = timers.last_id, payload
    entry.due, entry.order = due, worker.order | reach
    heap.push(timers.heap, worker.arena, (due, entry.order, timers.pending.end - 1), 0)
    timers.live += 1
    worker.timers += 1
    show_earliest(timers)
    return timers.last_id


@native
def _drop(timers: Timers, entry: Pending) -> None:
    worker = view(Worker, timers.alarm.worker)
    will_change(worker.arena, address_of(entry), PENDING_SIZE)
    entry.due = NEVER
    timers.live -= 1
    worker.timers -= 1
    show_earliest(timers)


@rarely
def _cancel(timers: Timers, timer: int) -> bool:
    entries, low, high = view(Pending, timers.pending.data), 0, timers.pending.end
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if entries[middle].id < timer else (low, middle)
    if low == timers.pending.end or entries[low].id != timer or entries[low].due == NEVER:
        return False
    _drop(timers, entries[low])
    return True


@native
def take_earliest(variant: Any) -> int:
    """Remove the earliest timer from a variant of `Timers`, and return its payload's word."""
    timers = _plain(variant)
    entry = view(Pending, timers.pending.data)[heap.top(timers.heap)[2]]
    word: int = entry.payload
    _drop(timers, entry)
    return word


@rarely
def own_rings(variant: Any, arena: Arena, keeps: bool) -> None:
    """Give a copy of some `Timers` rings of its own or, unless it `keeps` them, free those."""
    timers = _plain(variant)
    own_piece(view(Piece, address_of(timers.pending)), arena, keeps)
    own_piece(view(Piece, address_of(timers.heap)), arena, keeps)
