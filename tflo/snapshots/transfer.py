"""Compiled copying between the keys' blocks and a snapshot's columns."""

from tflo.engine import batch_steps, changes, dictionaries, reorder_buffer, watermarks
from tflo.engine.calls import call_each
from tflo.engine.state import NEVER, NO_TIME, Core, block, header, scope_at, scope_slots
from tflo.engine.timers import Alarm
from tflo.errors import SnapshotError
from tflo.native import ring
from tflo.native.jit import parallel_entry
from tflo.native.memory import bit_length, int32s, ints, octets, view
from tflo.native.ring import Ring


@parallel_entry
def move_words(core: Core, slots: int, count: int, table: int, width: int, inward: bool) -> None:
    """Copy columns out of the blocks or into them. `table` has each one's word and address."""
    for index in range(count):
        words = ints(block(core, ints(slots)[index]))
        for column in range(width):
            word, values = ints(table)[2 * column], ints(ints(table)[2 * column + 1])
            if inward:
                words[word] = values[index]
            else:
                values[index] = words[word]


@parallel_entry
def move_entries(
    core: Core, slots: int, count: int, offset: int, stride: int, width: int, at: int, inward: bool
) -> None:
    """Copy the entries of a ring of each key, whose head and end are in place."""
    words, done = ints(at), 0
    for index in range(count):
        entries = view(Ring, block(core, ints(slots)[index]) + offset)
        head, end = entries.head, entries.end
        if inward and end > head:
            entries.end = head
            ring.resize(entries, core.worker.arena, stride, 1 << bit_length(max(end - head - 1, 1)))
            entries.end = end
        for position in range(head, end):
            entry = ints(ring.place(entries, position, stride))
            for word in range(width):
                if inward:
                    entry[word] = words[done + word]
                else:
                    words[done + word] = entry[word]
            done += width


@parallel_entry
def count_fitting(core: Core, slots: int, count: int, rings: int, words: int, budget: int) -> int:
    """How many of some keys fit in a budget of words, which is at least one.

    A key takes `words`, and its rings' entries. `rings` has their number, then each one's offset
    and width.
    """
    for index in range(count):
        start, size = block(core, ints(slots)[index]), words
        for number in range(ints(rings)[0]):
            entries = view(Ring, start + ints(rings)[1 + 2 * number])
            size += (entries.end - entries.head) * ints(rings)[2 + 2 * number]
        budget -= size
        if budget < 0:
            return max(index, 1)
    return count


@parallel_entry
def mark_saved(core: Core) -> None:
    """Start noting changes afresh, given that a checkpoint holds just the keys that have state."""
    changes.add_marks(core)
    marks, changed = octets(core.changes.marks.data), core.changes.changed
    for index in range(changed.count if core.changes.are_noted else core.blocks.count):
        slot = int32s(changed.data)[index] + 0 if core.changes.are_noted else index
        marks[slot] = changes.SAVED * (header(core, slot).last != NO_TIME)
    gone = core.changes.removed_codes
    for index in range(gone.count):
        dictionaries.remove(core.changes.removed, ints(gone.data)[index])
    changed.count = gone.count = core.changes.removed.fresh.count = 0
    core.changes.are_noted = True


@parallel_entry
def hold_all(core: Core, count: int, slots: int, times: int, positions: int, inputs: int) -> None:
    """Put records into the buffer. None may be earlier than a step of one of its keys."""
    for index in range(count):
        slot, ts, position = ints(slots)[index], ints(times)[index], ints(positions)[index]
        for number in range(core.scope_count + 1 if inputs else 0):
            scope, own = scope_at(core, number), slot
            if number < core.scope_count:
                own = ints(ints(inputs)[scope_slots(core, number)])[index]
            if own >= 0 and not scope.is_table and ts < header(scope, own).last:
                raise SnapshotError(
                    "The snapshot is damaged: a buffered record's time failed a check."
                )
        reorder_buffer.hold(core, slot, ts, position, inputs, index)


@parallel_entry
def add_blocks(core: Core) -> None:
    """Give each key a fresh block."""
    batch_steps.add_blocks(core)


@parallel_entry
def revive(core: Core, revivals: int) -> None:
    """Drop idle keys, check the operators' state, make what is derived, and queue the timers."""
    core.keys.fresh.count = 0
    for slot in range(core.blocks.count):
        if header(core, slot).last == NO_TIME:
            watermarks.expire(core, core.worker, slot)
    batch_steps.forget_unused(core, core.worker.expired)
    call_each(revivals, core, core.worker, 0, core.blocks.count)
    for slot in range(core.blocks.count if core.clock else 0):
        for index in range(ints(core.alarms)[0]):
            alarm = view(Alarm, block(core, slot) + ints(core.alarms)[1 + index])
            core.worker.timers += alarm.due != NEVER
        watermarks.requeue(core, slot)
