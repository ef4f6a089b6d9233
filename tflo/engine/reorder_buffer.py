"""`OutOfOrderPolicy.Buffer`: records wait for the watermark, then run in (time, arrival) order."""

from tflo.engine.state import (
    FOREIGN,
    KEYLESS,
    NEVER,
    NO_RECORD,
    NO_TIME,
    TIMELESS,
    Batch,
    Core,
    header,
    scope_at,
    scope_slots,
    waiting,
)
from tflo.native import heap, ring
from tflo.native.heap import ITEM_SIZE, Item, Triple
from tflo.native.jit import native, rarely
from tflo.native.memory import int32s, ints, local_copy, octets, store, unlikely, view
from tflo.native.ring import Ring
from tflo.native.sorting import sort
from tflo.native.structs import WORD
from tflo.native.vector import append, reserve
from tflo.plan.triggers import Clock

_MOST_SHIFTS = 16
"""A record that belongs further than this from the end of the sorted line goes to the heap."""
_RELEASE_EVERY = 64
"""Releasing after this many records keeps the buffer small while a long frame is read."""
_STRETCH = 1024
"""How many records of a long frame are sorted at a time, unless many more are waiting."""


@native
def _row(core: Core, row: int) -> int:
    return core.buffered.rows.data + row * WORD * (1 + core.input_count)


@native
def _free_link(row: int) -> int:
    """Encode the next free row, or -1 for none, as a negative slot. It is its own inverse."""
    return -2 - row


@native
def _in_line(core: Core, index: int) -> Item:
    item: Item = view(Item, ring.place(core.buffered.line, index, ITEM_SIZE))
    return item


@native
def _enqueue(core: Core, value: Triple) -> None:
    line = core.buffered.line
    is_long = line.end - line.head > _MOST_SHIFTS
    if is_long and value[0] < _in_line(core, line.end - _MOST_SHIFTS).first:
        heap.push(core.buffered.heap, core.worker.arena, value, 0)
        return
    ring.push(line, core.worker.arena, ITEM_SIZE)
    at = line.end - 1
    while at > line.head and heap.precedes(value, heap.triple(_in_line(core, at - 1))):
        _in_line(core, at)[0] = _in_line(core, at - 1)
        at -= 1
    item = _in_line(core, at)
    item.first, item.second, item.third = value


@rarely
def count_waiting(core: Core, row: int, change: int) -> None:
    """Count a buffered record in or out at its key of each other scope, which must outlast it."""
    for index in range(core.scope_count):
        scope, slot = scope_at(core, index), ints(row)[1 + scope_slots(core, index)]
        if slot >= 0:
            waiting(scope, slot).count += change
            if not waiting(scope, slot).count and header(scope, slot).last == NO_TIME:
                int32s(append(scope.worker.expired, 4))[0] = slot  # The record may only read it.


@native
def hold(core: Core, slot: int, ts: int, position: int, inputs: int, index: int) -> None:
    """Put a record into the buffer. Its values are at `index` in the columns `inputs`."""
    buffered = core.buffered
    buffered.count += 1
    if unlikely(slot == FOREIGN):
        _enqueue(core, (ts, position, -1))
        return
    key, row = waiting(core, slot), buffered.free
    if row < 0:
        row = buffered.rows.count
        append(buffered.rows, WORD * (1 + core.input_count))
    else:
        buffered.free = _free_link(ints(_row(core, row))[0])
    words = ints(_row(core, row))
    words[0] = slot
    for column in range(core.input_count):
        words[1 + column] = ints(ints(inputs)[column])[index]
    if slot >= 0:
        key.count, key.latest = key.count + 1, max(key.latest, ts)
    if core.scope_count:
        count_waiting(core, _row(core, row), 1)
    if core.clock != Clock.SHARED:
        heap.push(key.heap, core.worker.arena, (ts, position, row), 0)
    else:
        _enqueue(core, (ts, position, row))


@native
def _add_item(batch: Batch, slot: int, ts: int, watermark: int, position: int) -> int:
    index = batch.count
    int32s(batch.slots)[index], ints(batch.times)[index] = slot, ts
    ints(batch.watermarks)[index], ints(batch.positions)[index] = watermark, position
    batch.count = index + 1
    return index


@native
def free_row(core: Core, row: int) -> None:
    """Let go of a buffered record that has been taken out of its queue."""
    words, buffered = ints(_row(core, row)), core.buffered
    if words[0] >= 0:
        waiting(core, words[0]).count -= 1
    if core.scope_count:
        count_waiting(core, _row(core, row), -1)
    words[0], buffered.free = _free_link(buffered.free), row
    buffered.count -= 1


@native
def _release_one(core: Core, value: Triple) -> None:
    ts, position, row = value
    words = ints(_row(core, row))
    if unlikely(row < 0):
        core.buffered.count -= 1
        _add_item(core.batch, FOREIGN, ts, ts, position)
        return
    index = _add_item(core.batch, words[0], ts, ts, position)
    for column in range(core.input_count):
        ints(ints(core.batch.inputs)[column])[index] = words[1 + column]
    free_row(core, row)


@rarely
def _release(core: Core, watermark: int) -> None:
    line, others = core.buffered.line, core.buffered.heap
    while line.end > line.head or others.end:
        from_line = line.end > line.head
        value = heap.triple(_in_line(core, line.head)) if from_line else heap.top(others)
        if others.end and heap.precedes(heap.top(others), value):
            from_line, value = False, heap.top(others)
        if value[0] > watermark:
            return
        if from_line:
            line.head += 1
        else:
            heap.remove(others, 0, 0)
        _release_one(core, value)


@rarely
def _unqueue_key(core: Core, slot: int, watermark: int) -> None:
    """Move the records that a key's own watermark has reached to the stream's queue."""
    key = waiting(core, slot)
    while key.heap.end and heap.top(key.heap)[0] <= watermark:
        _enqueue(core, heap.top(key.heap))
        heap.remove(key.heap, 0, 0)
    if not key.heap.end:
        ring.clear(key.heap, core.worker.arena)


@native
def _earliest_waiting(core: Core) -> int:
    line, others = core.buffered.line, core.buffered.heap
    earliest = _in_line(core, line.head).first if line.end > line.head else NEVER
    return min(earliest, heap.top(others)[0]) if others.end else earliest


@native
def _position(core: Core, arrived: Batch, index: int) -> int:
    return int(ints(arrived.positions)[index] if arrived.positions else core.records + index)


@native
def _end_of_stretch(core: Core, arrived: Batch, start: int) -> int:
    """Where the main records from `start` on end that take a step, or enough of them."""
    stop = min(start + max(_STRETCH, 8 * core.buffered.count), arrived.count)
    for index in range(start, stop):
        if int32s(arrived.slots)[index] < 0 or _position(core, arrived, index) < 0:
            return index
    return stop


@native
def _add_arrivals(core: Core, arrived: Batch, due: Item, count: int) -> None:
    """Release some arrived records, each given by its time, its position and its index."""
    batch = local_copy(core.batch)
    first, core.batch.count = batch.count, batch.count + count
    for n in range(count):
        ts, position, index = heap.triple(due[n])
        _add_item(batch, int32s(arrived.slots)[index] + 0, ts, ts, position)
    for column in range(core.input_count):
        source, target = ints(ints(arrived.inputs)[column]), ints(ints(batch.inputs)[column])
        for n in range(count):
            target[first + n] = source[due[n].third]


@rarely
def _pass_stretch(core: Core, given: Batch, start: int, stop: int) -> None:
    """Release what some main records' last watermark reaches. Only the rest enter the buffer."""
    arrived, listed = local_copy(given), core.worker.ranks
    reserve(listed, ITEM_SIZE * (stop - start))
    due, count, watermark = view(Item, listed.data), 0, ints(arrived.watermarks)[stop - 1]
    for index in range(start, stop):
        ts, position = ints(arrived.times)[index] * arrived.scale, _position(core, arrived, index)
        if unlikely(ts > watermark):
            hold(core, int32s(arrived.slots)[index] + 0, ts, position, arrived.inputs, index)
        else:
            due[count].first, due[count].second, due[count].third = ts, position, index
            count += 1
    sort(listed.data, count, core.worker.rows)
    done = 0
    while done < count:
        _release(core, due[done].first)  # At equal times, a record that waits came first.
        end, earliest = done + 1, _earliest_waiting(core)
        while end < count and due[end].first < earliest:
            end += 1
        _add_arrivals(core, arrived, due[done], end - done)
        done = end
    _release(core, watermark)


@native
def _take_item(core: Core, arrived: Batch, index: int) -> None:
    reached = ints(arrived.watermarks)[index - 1] if index else core.watermark
    slot, watermark = int32s(arrived.slots)[index] + 0, ints(arrived.watermarks)[index]
    ts, position = ints(arrived.times)[index] * arrived.scale, _position(core, arrived, index)
    if slot >= 0 or (slot in (FOREIGN, KEYLESS) and core.clock == Clock.SHARED):
        if unlikely(position < 0 and ts == reached):  # It must not overtake what is due already.
            _release(core, reached)
        hold(core, slot, ts, position, arrived.inputs, index)
        if core.clock != Clock.SHARED:
            waiting(core, slot).watermark = watermark
            _unqueue_key(core, slot, watermark)
            _release(core, watermark)
            _add_item(core.batch, slot, watermark, watermark, NO_RECORD)
        elif index % _RELEASE_EVERY == 0:
            _release(core, watermark)
    else:
        _release(core, watermark)
        item = _add_item(core.batch, slot, ts, watermark, position)
        for column in range(core.input_count if slot == TIMELESS else 0):
            ints(ints(core.batch.inputs)[column])[item] = ints(ints(arrived.inputs)[column])[index]


@rarely
def reorder(core: Core) -> None:
    """Buffer an admitted batch, and replace it by the records that the watermark releases.

    Under clock="key", the new batch also has items with no position, which move a key's watermark.
    """
    batch, arrived = core.batch, local_copy(core.batch)
    size = WORD * (core.buffered.count + 2 * arrived.count)
    reserve(core.released, WORD * core.input_count + (4 + core.input_count) * size)
    batch.inputs = core.released.data
    start = batch.inputs + WORD * core.input_count
    batch.slots, batch.times, batch.watermarks = start, start + size, start + 2 * size
    batch.positions, batch.count, batch.scale, batch.watermark_scale = start + 3 * size, 0, 1, 1
    if not arrived.late and not arrived.unowned:
        batch.watermarks = batch.times  # They differ only at items that take no step.
    for column in range(core.input_count):
        ints(batch.inputs)[column] = start + (4 + column) * size
    start = 0
    while start < arrived.count:
        stop = _end_of_stretch(core, arrived, start) if core.clock == Clock.SHARED else start
        if stop - start >= _RELEASE_EVERY:
            _pass_stretch(core, arrived, start, stop)
            start = stop
            continue
        for index in range(start, min(stop + 1, arrived.count)):
            _take_item(core, arrived, index)
        start = stop + 1
    watermark = arrived.latest if arrived.ending else arrived.watermark
    moves_all_keys = core.clock != Clock.SHARED and (arrived.ending or watermark > core.watermark)
    if moves_all_keys and core.buffered.count:
        for slot in range(core.blocks.count):
            _unqueue_key(core, slot, watermark)
    _release(core, watermark)
    ring.trim(core.buffered.line, core.worker.arena, ITEM_SIZE)


@rarely
def _drop_from(core: Core, queue: Ring, is_heap: bool, marks: int) -> None:
    end, queue.end = queue.end, queue.head
    for index in range(queue.head, end):  # What is put back never overtakes what is yet to be read.
        value = heap.triple(view(Item, ring.place(queue, index, ITEM_SIZE)))
        if value[2] >= 0 and octets(marks)[value[2]]:
            free_row(core, value[2])
        elif is_heap:
            heap.push(queue, core.worker.arena, value, 0)
        else:
            store(ring.push(queue, core.worker.arena, ITEM_SIZE), value)


@native
def drop_rows(core: Core, marks: int) -> None:
    """Take some records out of the buffer. `marks` has a byte for each row, 1 for those."""
    _drop_from(core, core.buffered.line, False, marks)
    _drop_from(core, core.buffered.heap, True, marks)
    for slot in range(core.blocks.count if core.clock != Clock.SHARED else 0):
        own = waiting(core, slot).heap
        _drop_from(core, own, True, marks)
        if not own.end:
            ring.clear(own, core.worker.arena)
