"""The compiled steps around a graph's generated loop, the same for a frame and for one record."""

from tflo.engine import symbols
from tflo.engine.core import BUSY, NO_TIME, READY, Core, Lane, header
from tflo.engine.threads import GROUPS
from tflo.native.arena import reserve
from tflo.native.jit import native
from tflo.native.memory import call, copy, int32s, ints, octets

LOOKAHEAD = 16
"""How many records ahead the loop fetches a key's block. It fetches its rings half as far."""
_STRETCH = 2048


@native
def acquire(core: Core) -> bool:
    """Take the graph for this caller. The interpreter's lock makes that atomic."""
    if core.status != READY:
        return False
    core.status = BUSY
    return True


@native
def add_blocks(core: Core) -> None:
    """Give each new key a block."""
    blocks, size = core.blocks, core.block_size
    needed = core.keys.symbols.count if core.keyed else 1
    while blocks.count < needed:
        reserve(blocks, needed * size)
        copy(blocks.data + blocks.count * size, core.fresh_block, size)
        blocks.count += 1


@native
def step(core: Core, lane: Lane, start: int, stop: int) -> None:
    """Run the loop on those records from `start` to `stop` whose keys are a lane's."""
    if not core.keyed:
        call(core.loop, (core, lane, start, stop - start))
        return
    reserve(lane.rows, 4 * (_STRETCH + LOOKAHEAD))
    rows, share, shift = int32s(lane.rows.data), lane.share, core.group_shift
    while start < stop:
        slots, size, count = int32s(core.batch.slots + 4 * start), min(_STRETCH, stop - start), 0
        for offset in range(size):  # No branch here: it would be a coin toss.
            rows[count] = offset
            count += octets(share)[slots[offset] >> shift & GROUPS - 1] if share else 1
        for word in range(LOOKAHEAD // 2):
            ints(lane.rows.data + 4 * count)[word] = 0
        call(core.loop, (core, lane, start, count))
        start += size


@native
def commit(core: Core) -> None:
    """Count a batch that has been stepped."""
    core.latest = core.batch.latest
    core.records += core.batch.count
    core.late += core.batch.late


@native
def forget_unused_keys(core: Core) -> None:
    """Drop the new keys that took no step."""
    fresh = core.keys.fresh
    for index in range(fresh.count):
        slot = int32s(fresh.data)[index]
        if slot >= core.blocks.count or header(core, slot).last == NO_TIME:
            symbols.remove(core.keys, slot)
    fresh.count = 0
