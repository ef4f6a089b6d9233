"""Orders the output rows of a batch: the rows of its records, and the rows of timers."""

from tflo.engine.state import FOREIGN, Core, Event, Worker
from tflo.engine.watermarks import BEFORE, BY_TIME, WITH
from tflo.native.heap import ITEM_SIZE, Item
from tflo.native.jit import native
from tflo.native.memory import address_of, int32s, ints, prefetch, view
from tflo.native.sorting import sort
from tflo.native.vector import reserve
from tflo.plan.triggers import Clock


@native
def sort_worker(worker: Worker) -> None:
    """Sort the ranks of the events that a worker has added since its last sort."""
    if worker.ranks.count > worker.sorted + 1:
        unsorted = worker.ranks.data + ITEM_SIZE * worker.sorted
        sort(unsorted, worker.ranks.count - worker.sorted, worker.rows)


@native
def _merge(core: Core, worker: Worker, start: int, stop: int) -> None:
    """Merge a sorted run of ranks into `core.events`, backwards. On a tie the new one is last."""
    old = core.events.count
    core.events.count += stop - start
    reserve(core.events, ITEM_SIZE * core.events.count)
    listed, ranks = view(Item, core.events.data), view(Item, worker.ranks.data)
    while stop > start:
        ours, theirs = listed[max(old - 1, 0)], ranks[stop - 1]
        # This selects by arithmetic: a branch between two threads' events is unpredictable.
        wins_tie = (ours.first == theirs.first) & (ours.second > theirs.second)
        is_later = (ours.first > theirs.first) | wins_tie
        is_old = 1 * (is_later & (old > 0))
        source = address_of(theirs) + is_old * (address_of(ours) - address_of(theirs))
        target = listed[old + stop - start - 1]
        target[0] = view(Item, source)
        target.third += (1 - is_old) * worker.events.data
        old, stop = old - is_old, stop - 1 + is_old


@native
def gather(core: Core, worker: Worker) -> None:
    """Merge a worker's events into `core.events`, a sorted list of ranks and addresses."""
    if worker.ranks.count:
        sort_worker(worker)
        for bounds in ((0, worker.sorted), (worker.sorted, worker.ranks.count)):
            _merge(core, worker, bounds[0], bounds[1])


@native
def event_at(core: Core, index: int) -> Event:
    """The event at an index of `core.events`."""
    event: Event = view(Event, view(Item, core.events.data)[index].third)
    return event


@native
def _add_items(core: Core, row: int, start: int, stop: int, filters: bool) -> int:
    """List the rows of some items from `row` on, and return the next free row."""
    batch, rows = core.batch, int32s(core.arranged.data)
    if not filters:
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
    """List the output rows in `core.arranged`: an item's index, or ~n for the n-th event.

    The field `first` of each entry in `core.events` is overwritten with the event's row.
    """
    batch, count, has_values = core.batch, core.events.count, core.column_count > 0
    reserve(core.arranged, 4 * (batch.count * has_values + count + 1))
    filters = core.routes or core.has_sources or batch.rejected > 0
    filters |= core.buffers and core.clock != Clock.SHARED
    listed, watermarks = view(Item, core.events.data), ints(batch.watermarks)
    row, done, cursor = 0, 0, batch.count if core.clock != Clock.SHARED else 0
    for index in range(count):
        prefetch(listed[min(index + 16, count - 1)].third)
        place = event_at(core, index).place
        if place == BY_TIME:
            due = listed[index].first
            while (
                has_values
                and cursor < batch.count
                and watermarks[cursor] * batch.watermark_scale < due
            ):
                cursor += 1
            place = 3 * cursor + BEFORE
        item, side = divmod(place, 3)
        if has_values:
            stop = min(item + (side > WITH), batch.count)
            row, done = _add_items(core, row, done, stop, filters), max(done, stop + (side == WITH))
        int32s(core.arranged.data)[row] = item if side == WITH else ~index
        listed[index].first = row
        row += 1
    core.arranged.count = _add_items(core, row, done, batch.count, filters) if has_values else row
