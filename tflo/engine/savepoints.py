"""Savepoints: a key's state as it was before a step, to go back to if that step raises.

A savepoint copies the key's block, but not the rings that the block points to, so it costs little
however long a window is. Three things keep those rings recoverable:

- The arena reuses no released piece until the step has succeeded.
- One step adds at most one entry to a window's ring, and the place of that entry is logged.
- Operators that change entries in place call `arena.will_change` first.

A rollback keeps what a snapshot would hold, and derives the rest again as a restore does.
"""

from tflo.engine.calls import call_each
from tflo.engine.state import Core, block
from tflo.native import ring
from tflo.native.arena import Arena, Piece, UndoLog, release, will_change
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, copy, ints, octets, view
from tflo.native.ring import Ring
from tflo.native.structs import WORD, Struct
from tflo.native.vector import Vector


class Recovery(Struct):
    """What the savepoints of one scope share."""

    log: UndoLog
    rings: int  # how many rings a snapshot holds of a key, and then the offset and stride of each
    kept: int  # a byte for each word of a block: 1 if a rollback keeps it, 0 if it is derived
    record_point: int  # the address of the savepoint of the record that is being stepped
    revive: int  # the table of the calls that derive state


class Savepoint(Struct):
    """The lengths of the lists that a step adds to. A copy of the key's block follows it."""

    slot: int
    is_nested: bool  # whether it is a timer's, within the savepoint of a record of the same key
    overwritten: int
    allocated: int
    released: int
    events: int
    extras: int
    taken: int
    expired: int
    woken: int
    timers: int


@native
def _log_next_entries(core: Core, recovery: Recovery, slot: int, is_nested: bool) -> None:
    """A full ring that has dropped its oldest entry puts the next one in the same place.

    Within another savepoint, a ring that is no longer full may do so too.
    """
    table = ints(recovery.rings)
    for index in range(table[0]):
        entries, stride = view(Ring, block(core, slot) + table[1 + 2 * index]), table[2 + 2 * index]
        if entries.size and (is_nested or entries.end - entries.head > entries.mask):
            will_change(core.worker.arena, ring.place(entries, entries.end, stride), stride)


@native
def begin(core: Core, recovery: Recovery, point: Savepoint, slot: int) -> None:
    """Set a savepoint for a key."""
    worker, log = core.worker, recovery.log
    point.slot, point.is_nested = slot, worker.arena.undo != 0
    point.overwritten, point.allocated = log.overwritten.count, log.allocated.count
    point.released, point.timers = log.released.count, worker.timers
    point.events, point.extras = worker.events.count, worker.extras.count
    point.taken, point.expired = worker.taken.count, worker.expired.count
    point.woken = worker.woken.count
    copy(address_of(point[1]), block(core, slot), core.block_size)
    worker.arena.undo = address_of(log)
    _log_next_entries(core, recovery, slot, point.is_nested)


@native
def _release_from(arena: Arena, pieces: Vector, first: int) -> None:
    """Release the pieces of a list from `first` on at once, and take them off it."""
    log, arena.undo = arena.undo, 0
    for index in range(first, pieces.count):
        piece = view(Piece, pieces.data)[index]
        release(arena, piece.data, piece.size)
    pieces.count, arena.undo = first, log


@native
def end(core: Core, recovery: Recovery, point: Savepoint) -> None:
    """Keep the key's state as it is now."""
    log = recovery.log
    if point.is_nested:
        _log_next_entries(core, recovery, point.slot, True)
    else:
        _release_from(core.worker.arena, log.released, 0)
        core.worker.arena.undo = log.overwritten.count = log.allocated.count = 0


@rarely
def roll_back(core: Core, recovery: Recovery, point: Savepoint) -> None:
    """Undo all that has happened to a key since a savepoint, and end that savepoint."""
    worker, log, start = core.worker, recovery.log, block(core, point.slot)
    while log.overwritten.count > point.overwritten:
        after = log.overwritten.data + WORD * log.overwritten.count
        address, size = ints(after)[-2], ints(after)[-1]
        copy(address, after - 2 * WORD - size, size)
        log.overwritten.count -= size // WORD + 2
    log.released.count = point.released
    _release_from(worker.arena, log.allocated, point.allocated)
    copy(start, address_of(point[1]), core.block_size)
    for index in range(ints(core.pieces)[0]):
        offset = ints(core.pieces)[1 + index]
        if not octets(recovery.kept)[offset // WORD]:
            piece = view(Piece, start + offset)
            release(worker.arena, piece.data, piece.size)
    for word in range(core.block_size // WORD):
        if not octets(recovery.kept)[word]:
            ints(start)[word] = ints(core.fresh_block)[word]
    core.steps += core.batch.count  # The routine checks that every timer was set by some step.
    call_each(recovery.revive, core, worker, point.slot, point.slot + 1)
    core.steps -= core.batch.count
    worker.events.count = worker.ranks.count = point.events
    worker.extras.count, worker.taken.count = point.extras, point.taken
    worker.expired.count, worker.woken.count = point.expired, point.woken
    worker.timers = point.timers
    end(core, recovery, point)
