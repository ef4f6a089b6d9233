"""The structs that the engine's compiled code shares."""

from tflo.engine.symbols import Symbols
from tflo.native.arena import Arena, Vector
from tflo.native.jit import native
from tflo.native.memory import view
from tflo.native.structs import Struct

NO_TIME = -(2**63)
"""Before every time. It is also NumPy's NaT."""

# A record that takes no step has one of these in place of its key's slot.
NO_KEY = -1
LATE = -2

READY, BUSY, BROKEN, FLUSHED = range(4)


class Header(Struct):
    """What the engine keeps at the start of each key's block, before the operators' state."""

    last: int = NO_TIME  # the time of the key's latest step; NO_TIME if it has had none
    checked: int = NO_TIME  # the same, counting the records that are admitted and yet to step


class Batch(Struct):
    """The records in hand, as columns: a whole frame, or one record."""

    count: int
    slots: int  # an int32 for each record; may be null if there is no key and none is late
    times: int  # an int64 for each record; null in a graph with no timestamp
    scale: int = 1  # the nanoseconds in a unit of `times`
    inputs: int  # the address of each input's floats
    outputs: int  # the address of each output's floats
    # What `admit` found:
    latest: int
    late: int
    behind: int  # the time that the first late record is behind


class Lane(Struct):
    """What one thread needs to step its share of the keys."""

    arena: Arena
    share: int  # a byte for each group of keys, 1 if it is this lane's; null if all are
    gaps: int  # bit min(n, 62) is set once output n has been absent
    rows: Vector  # the int32 offsets of this lane's records in the stretch in hand


class Core(Struct):
    """All the state of a graph."""

    status: int  # first, so that the struct's address is its address
    batch: Batch
    lane: Lane  # the one that a single thread uses
    keys: Symbols
    labels: Symbols
    blocks: Vector  # the state of each key, by slot
    block_size: int
    fresh_block: int
    parameters: int
    loop: int
    output_count: int
    group_shift: int
    keyed: bool
    drops_late: bool
    latest: int = NO_TIME
    records: int
    late: int


@native
def header(core: Core, slot: int) -> Header:
    """The start of a key's block."""
    block: Header = view(Header, core.blocks.data + slot * core.block_size)
    return block
