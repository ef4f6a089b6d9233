"""Finds the records that operators' rings and the buffer refer to."""

from collections.abc import Iterator

import numpy as np

from tflo.compiler.layout import Layout
from tflo.engine.state import Core, block, waiting
from tflo.native import ring
from tflo.native.arrays import Ints, address, rows_at
from tflo.native.heap import ITEM_SIZE, Item
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import ints, view
from tflo.native.ring import Ring
from tflo.native.structs import WORD
from tflo.plan.scope import Scope
from tflo.plan.triggers import Clock


@parallel_entry
def list_words(
    core: Core, slots: int, keys: int, offset: int, stride: int, word: int, out: int
) -> int:
    """Count a ring's entries in some blocks. If there is an `out`, write their slots and words."""
    count = 0
    for number in range(keys):
        slot = ints(slots)[number] if slots else number
        entries = view(Ring, block(core, slot) + offset)
        for index in range(entries.head, entries.end):
            if out:
                ints(out)[2 * count] = slot
                ints(out)[2 * count + 1] = ints(ring.place(entries, index, stride))[word]
            count += 1
    return count


def record_places(plan: Scope, layout: Layout) -> Iterator[tuple[int, int, int]]:
    """The offset and stride of each ring that holds positions, and which word of an entry does."""
    for node, number in layout.numbers.items():
        storage = node.op.storage(plan.readers[node])
        for path, words in storage.positions.items():
            offset, stride = layout.offset_of(f"n{number}.{path}"), storage.rings[path][0]
            yield from ((offset, stride, word) for word in words)


def in_rings(core: Core, plan: Scope, layout: Layout, slots: Ints | None = None) -> Ints:
    """A row of (slot, position) for each record that a ring refers to.

    With `slots`, only those keys are looked through.
    """
    keys = address(slots), core.blocks.count if slots is None else len(slots)
    found = [np.empty((0, 2), np.int64)]
    for place in record_places(plan, layout):
        found.append(np.empty((list_words(core, *keys, *place, 0), 2), np.int64))
        list_words(core, *keys, *place, address(found[-1]))
    return np.concatenate(found)


@native
def _list(items: Ring, out: Item, done: int) -> int:
    for index in range(items.head, items.end):
        out[done] = view(Item, ring.place(items, index, ITEM_SIZE))
        done += 1
    return done


@parallel_entry
def list_waiting(core: Core, out: Item) -> None:
    """Write what `buffered_items` gives."""
    done = _list(core.buffered.heap, out, _list(core.buffered.line, out, 0))
    for slot in range(core.blocks.count if core.clock != Clock.SHARED else 0):
        done = _list(waiting(core, slot).heap, out, done)


def buffered_items(core: Core) -> Ints:
    """For each buffered record in no order, its time, position and row of the pool, or -1."""
    items = np.empty((core.buffered.count, 3), np.int64)
    if len(items):
        list_waiting(core, address(items))
    return items


def in_buffer(core: Core) -> tuple[Ints, Ints, Ints]:
    """The buffered records in the order in which they will run: times, positions and rows.

    A row is the slot and then the inputs. Another shard's is all -1, which as an input is a NaN.
    """
    buffered, items = core.buffered, buffered_items(core)
    times, positions, places = items[np.lexsort((items[:, 1], items[:, 0]))].T
    pool = rows_at(buffered.rows.data, buffered.rows.count, WORD * (1 + core.input_count))
    rows = np.full((len(items), pool.shape[1]), -1)
    rows[places >= 0] = pool[places[places >= 0]]
    return times, positions, rows
