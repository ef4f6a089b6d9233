"""Puts the rows of a batch in order: those of its items, and those that only events made."""

from tflo.engine.clock import BEFORE, BY_TIME, WITH
from tflo.engine.core import FOREIGN, Core, Event, Lane
from tflo.native.arena import append, reserve
from tflo.native.heap import ITEM_SIZE, Item
from tflo.native.jit import native
from tflo.native.memory import int32s, ints, prefetch, view
from tflo.native.sorting import sort


@native
def gather(core: Core, lane: Lane) -> None:
    """List a lane's events in `core.events`, each as its rank and its address."""
    for index in range(lane.ranks.count):
        listed = view(Item, append(core.events, ITEM_SIZE))
        listed[0] = view(Item, lane.ranks.data)[index]
        listed.third += lane.events.data


@native
def event_at(core: Core, index: int) -> Event:
    """One of the listed events."""
    event: Event = view(Event, view(Item, core.events.data)[index].third)
    return event


@native
def _add_items(core: Core, row: int, start: int, stop: int, sifts: bool) -> int:
    batch, rows = core.batch, int32s(core.arranged.data)
    if not sifts:
        for offset in range(stop - start):
            rows[row + offset] = start + offset
        return row + max(stop - start, 0)
    for item in range(start, stop):
        rows[row] = item
        is_record = not batch.positions or ints(batch.positions)[item] >= 0
        row += is_record and int32s(batch.slots)[item] > FOREIGN
    return row


@native
def arrange(core: Core) -> None:
    """List each row in `core.arranged` as its item, or as ~n for the n-th event, of a timer.

    The listed events are sorted, and the `first` of each becomes its row.
    """
    batch, count, dense = core.batch, core.events.count, core.column_count > 0
    if count > 1:
        sort(core.events, core.arranged)
    reserve(core.arranged, 4 * (batch.count * dense + count + 1))
    sifts = core.routes or (core.buffers and core.own_clocks)
    listed, clocks = view(Item, core.events.data), ints(batch.clocks)
    row, done, cursor = 0, 0, batch.count if core.own_clocks else 0
    for index in range(count):
        prefetch(listed[min(index + 16, count - 1)].third)
        place = event_at(core, index).place
        if place == BY_TIME:
            due = listed[index].first
            while dense and cursor < batch.count and clocks[cursor] * batch.clock_scale < due:
                cursor += 1
            place = 3 * cursor + BEFORE
        item, side = divmod(place, 3)
        if dense:
            stop = min(item + (side > WITH), batch.count)
            row, done = _add_items(core, row, done, stop, sifts), max(done, stop + (side == WITH))
        int32s(core.arranged.data)[row] = item if side == WITH else ~index
        listed[index].first = row
        row += 1
    core.arranged.count = _add_items(core, row, done, batch.count, sifts) if dense else row
