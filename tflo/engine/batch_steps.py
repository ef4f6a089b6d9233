"""The compiled steps around a graph's stages, the same for a frame and for one record."""

import sysconfig

from tflo.engine import dictionaries, output_order, watermarks
from tflo.engine.chains import Chain
from tflo.engine.state import BUSY, NO_TIME, Core, Worker, block, header, waiting
from tflo.native.heap import NOWHERE
from tflo.native.jit import native, rarely
from tflo.native.memory import (
    address_of,
    call,
    copy,
    int32s,
    publish,
    swap_if,
    unlikely,
    view,
)
from tflo.native.vector import Vector, append, reserve

_HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")


@native
def acquire(core: Core, status: int) -> bool:
    """Take the graph for this caller alone, if it has this status. The caller holds the GIL."""
    if _HAS_GIL:  # An atomic instruction would wait for the last record's writes.
        is_free = core.status == status
        core.status = BUSY if is_free else core.status
        return is_free
    return bool(swap_if(address_of(core), status, BUSY) == status)


@native
def release(core: Core, status: int) -> None:
    """Let other callers have the graph, with this status."""
    publish(address_of(core), status)


@native
def add_blocks(core: Core) -> None:
    """Give each new key a block."""
    blocks = core.blocks
    needed = core.keys.entries.count if core.keyed else 1
    while unlikely(blocks.count < needed):
        reserve(blocks, needed * core.block_size)
        copy(block(core, blocks.count), core.fresh_block, core.block_size)
        if core.clock:
            int32s(append(core.places, 4))[0] = NOWHERE
        blocks.count += 1


@native
def begin(worker: Worker) -> None:
    """Drop what a worker made of the last batch."""
    worker.gaps = worker.events.count = worker.ranks.count = worker.sorted = 0
    worker.extras.count = worker.taken.count = 0


@native
def step(core: Core, worker: Worker, start: int, stop: int) -> None:
    """Take the items from `start` to `stop` through the whole graph."""
    call(core.loop, (core, worker, view(Chain, core.chain), start, stop))


@native
def take_in(core: Core, worker: Worker) -> None:
    """Take over what another thread's worker has done."""
    watermarks.queue_woken(core, worker)
    output_order.gather(core, worker)
    core.worker.gaps |= worker.gaps
    core.worker.timers, worker.timers = core.worker.timers + worker.timers, 0


@native
def conclude(core: Core) -> None:
    """Bring the idle keys up to the watermark, and carry out the flush if one follows the batch."""
    if core.clock:
        watermarks.queue_woken(core, core.worker)
        watermarks.drain(core)
        if unlikely(core.batch.ending) and core.fire:
            watermarks.close_all(core)
    output_order.gather(core, core.worker)


@native
def commit(core: Core) -> None:
    """Count a batch that has been stepped."""
    batch = core.batch
    core.watermark, core.latest = batch.watermark, batch.latest
    core.steps += batch.count
    core.records += batch.records
    core.late += batch.late
    core.unowned += batch.unowned


@rarely
def forget_unused(core: Core, slots: Vector) -> None:
    """Drop those of some keys that have no state: they took no step, or have expired."""
    for index in range(slots.count if core.keyed else 0):
        slot = int32s(slots.data)[index] + 0
        if slot < core.blocks.count:
            if header(core, slot).last != NO_TIME or (core.buffers and waiting(core, slot).count):
                continue
            copy(block(core, slot), core.fresh_block, core.state_offset)
        dictionaries.remove(core.keys, slot)
    slots.count = 0
