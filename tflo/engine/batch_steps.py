"""The compiled steps around a graph's stages, the same for a frame and for one record."""

import sysconfig

from tflo.engine import changes, dictionaries, output_order, watermarks
from tflo.engine.chains import Chain
from tflo.engine.state import NO_TIME, Core, Worker, block, header, scope_at, waiting
from tflo.native.heap import NOWHERE
from tflo.native.jit import native, rarely
from tflo.native.memory import (
    address_of,
    call,
    copy,
    external,
    int32s,
    publish,
    swap_if,
    unlikely,
    view,
)
from tflo.native.vector import Vector, append, reserve

_HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")


_thread_id = external("PyThread_get_thread_ident", "l:")


@native
def acquire(core: Core, status: int, use: int) -> bool:
    """Take the graph if it has this status, as `BUSY` or `PEEKING`. The caller holds the GIL."""
    if _HAS_GIL:  # An atomic instruction would wait for the last record's writes.
        is_free = core.status == status
        core.status = use if is_free else core.status
    else:
        is_free = swap_if(address_of(core), status, use) == status
    if is_free:
        core.owner = _thread_id()
    return is_free


@native
def release(core: Core, status: int) -> None:
    """Let other callers have the graph, with this status."""
    core.owner = 0
    publish(address_of(core), status)


@native
def add_blocks(root: Core) -> None:
    """Give each new key of each scope a block."""
    for index in range(root.scope_count + 1):
        core = scope_at(root, index)
        blocks, needed = core.blocks, core.keys.entries.count if core.keyed else 1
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
def step(root: Core, start: int, stop: int) -> None:
    """Take the items from `start` to `stop` through all scopes of the graph, on this thread."""
    for index in range(root.scope_count + 1):
        core = scope_at(root, index)
        chain = core.lookup_chain if root.batch.lookups else core.chain
        call(core.loop, (core, core.worker, view(Chain, chain), start, stop))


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
    for index in range(core.scope_count + 1 if core.clock else 0):
        scope = scope_at(core, index)
        watermarks.queue_woken(scope, scope.worker)
        watermarks.drain(scope)
    if unlikely(core.batch.ending) and core.fire:
        watermarks.close_all(core)
    output_order.gather(core, core.worker)


@native
def commit(core: Core) -> None:
    """Count a batch that has been stepped."""
    batch = core.batch
    if unlikely(core.changes.are_noted):
        changes.note_batch(core)
    core.watermark, core.latest = batch.watermark, batch.latest
    core.steps += batch.count - batch.lookups
    core.side_records += batch.side_records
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
        changes.note_removal(core, slot)
        dictionaries.remove(core.keys, slot)
    slots.count = 0


@native
def forget_unused_keys(root: Core) -> None:
    """Drop the keys of all scopes that are new or have expired, unless they have state."""
    for index in range(root.scope_count + 1):
        core = scope_at(root, index)
        if unlikely(core.keys.fresh.count + core.worker.expired.count > 0):
            forget_unused(core, core.keys.fresh)
            forget_unused(core, core.worker.expired)
