"""Puts the rows of a batch in order: those of its items, and those that only events made."""

from tflo.engine.clock import WITH
from tflo.engine.core import FOREIGN, Core, Event, Lane
from tflo.native import heap
from tflo.native.arena import Vector, reserve
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import copy, int32s, ints, view
from tflo.native.structs import WORD


@native
def event_at(core: Core, events: Vector, index: int) -> Event:
    """One of a lane's events."""
    event: Event = view(Event, events.data + index * core.event_size)
    return event


@native
def _rank(event: Event) -> heap.Triple:
    return event.place, event.due, event.order


@parallel_entry
def merge_events(core: Core, other: Lane) -> None:
    """Move another lane's events in among the main lane's, as one thread would have made them."""
    ours, theirs, size = core.lane.events, other.events, core.event_size
    total = ours.count + theirs.count
    reserve(ours, total * size)
    copy(ours.data + theirs.count * size, ours.data, ours.count * size)
    a, b = theirs.count, 0
    while b < theirs.count:
        take_ours = a < total and not heap.precedes(
            _rank(event_at(core, theirs, b)), _rank(event_at(core, ours, a))
        )
        source = ours.data + a * size if take_ours else theirs.data + b * size
        copy(ours.data + (a - theirs.count + b) * size, source, size)
        a, b = a + take_ours, b + (not take_ours)
    ours.count, theirs.count = total, 0


@native
def _add_items(core: Core, row: int, start: int, stop: int, sifts: bool) -> int:
    batch, rows = core.batch, ints(core.arranged.data)
    if not sifts:
        for offset in range(stop - start):
            rows[row + offset] = start + offset
        return row + max(stop - start, 0)
    for item in range(start, stop):
        rows[row] = item
        is_record = not batch.positions or ints(batch.positions)[item] >= 0
        row += is_record and int32s(batch.slots)[item] != FOREIGN
    return row


@native
def arrange(core: Core) -> None:
    """List each row in `core.arranged` as its item, or as ~n for the n-th event of a timer.

    Each event's `place` becomes its row.
    """
    batch, events, dense = core.batch, core.lane.events, core.column_count > 0
    reserve(core.arranged, WORD * (batch.count * dense + events.count + 1))
    sifts = batch.unowned > 0 or (core.buffers and core.own_clocks)
    row = done = 0
    for index in range(events.count):
        event = event_at(core, events, index)
        item, side = divmod(event.place, 3)
        if dense:
            stop = min(item + (side > WITH), batch.count)
            row, done = _add_items(core, row, done, stop, sifts), max(done, stop + (side == WITH))
        ints(core.arranged.data)[row] = item if side == WITH else ~index
        event.place = row
        row += 1
    core.arranged.count = _add_items(core, row, done, batch.count, sifts) if dense else row
