"""What a row reads when it changes no state: a lookup, or a record of a source that only reads."""

from tflo.engine.state import NEVER, Core, Worker, block
from tflo.engine.timers import Alarm
from tflo.native.jit import native, rarely
from tflo.native.memory import copy, ints, unlikely, view
from tflo.native.vector import reserve

MASK_BITS = 62
"""A set of columns is stored in words with so many bits each."""


def words_of(mask: int, count: int = 0) -> list[int]:
    """A set of columns as words. There are enough for `count` columns."""
    shifts = range(0, max(mask.bit_length(), count), MASK_BITS)
    return [mask >> shift & (1 << MASK_BITS) - 1 for shift in shifts]


@native
def lacks(core: Core, columns: int) -> bool:
    """Whether the lookups leave out any of some columns, given as a count and so many words."""
    found = 0
    for index in range(ints(columns)[0]):
        found |= ints(core.batch.left_out)[index] & ints(columns)[1 + index]
    return found != 0


@native
def blank_block(core: Core, worker: Worker) -> int:
    """The address of the block that stands for any key with no state."""
    if unlikely(worker.blank.count == 0):
        reserve(worker.blank, core.block_size)
        copy(worker.blank.data, core.fresh_block, core.block_size)
        worker.blank.count = 1
    return worker.blank.data


@rarely
def has_timer_after(core: Core, slot: int, ts: int) -> bool:
    """Whether a key will still have a timer pending at a time, so that no ttl forgets it."""
    for index in range(ints(core.alarms)[0]):
        due = view(Alarm, block(core, slot) + ints(core.alarms)[1 + index]).due
        if due != NEVER and (due > ts or core.period):
            return True
    return False
