"""Compiled code that takes a batch of one through a graph, once a host has read it into a port.

Python's `record_step` and `peek_step` call these steps, and so does an exported graph.
"""

from tflo.adapters.records.field_reader import seconds_of
from tflo.adapters.records.guarded_step import Guard, keep_record
from tflo.adapters.records.record_reader import Port
from tflo.engine import admission, batch_steps, output_order, reorder_buffer, scopes
from tflo.engine.state import (
    BROKEN,
    FLUSHED,
    FOREIGN,
    LOOKUP,
    NO_TIME,
    READY,
    SIDE,
    SOURCE_BITS,
    Core,
)
from tflo.native.host import raise_what_is_set
from tflo.native.jit import native
from tflo.native.memory import address_of, call, ints, unlikely, view
from tflo.native.structs import WORD
from tflo.native.vector import reserve


@native
def begin(port: Port, core: Core, count: int) -> None:
    """Point the batch to the port's columns. It has one item or, for a tick or a flush, none."""
    batch = core.batch
    batch.slots, batch.inputs, port.key.slot = address_of(port.key), port.inputs, port.slot
    batch.times = address_of(port.time) if port.is_timed else 0
    batch.watermarks, batch.scale, batch.watermark_scale = address_of(port) + WORD, 1, 1
    admission.begin(core, count)


@native
def admit(port: Port, core: Core, is_tick: bool, is_end: bool) -> bool:
    """Whether the record or tick is in order. If not, nothing has changed."""
    if unlikely(port.source != 0):
        port.position = SIDE + (core.side_records << SOURCE_BITS | port.source)
        core.batch.positions, core.batch.records, core.batch.side_records = address_of(port), 0, 1
    batch_steps.add_blocks(core)
    admitted = admission.admit(core, seconds_of(port.time), port.time.ties) == admission.ADMITTED
    if unlikely(is_end):
        admission.admit_end(core)
    elif unlikely(is_tick):
        admitted = admission.admit_tick(core, port.time.value, port.time.second)
    return admitted


@native
def keep_if_buffered(port: Port, core: Core) -> None:
    """In a graph that keeps records, store an admitted one now if it is to wait in the buffer."""
    waits = core.buffers and core.batch.count and port.key.slot >= 0
    if waits and not keep_record(view(Guard, port.guard), core, port.key.slot):
        raise_what_is_set()


@native
def _make_columns(port: Port, core: Core) -> None:
    """Give the batch's outputs room for its items, and show the batch to the other scopes."""
    columns, size = core.column_count, WORD * max(core.batch.count, 1)
    reserve(port.outputs, columns * (WORD + size))
    core.batch.outputs = port.outputs.data
    for column in range(columns):
        ints(port.outputs.data)[column] = port.outputs.data + columns * WORD + column * size
    if core.scope_count:
        scopes.share_batch(core)


@native
def step(port: Port, core: Core) -> None:
    """Step what has been admitted, and arrange the rows. The host takes those, and commits."""
    if unlikely(core.buffers):
        reorder_buffer.reorder(core)
    _make_columns(port, core)
    batch_steps.begin(core.worker)
    core.worker.gaps = -1  # Only a frame needs to know which outputs have been absent.
    if port.guard:
        guard = view(Guard, port.guard)
        call(guard.step_items, (guard, core))
    else:
        batch_steps.step(core, 0, core.batch.count)
    batch_steps.conclude(core)
    output_order.arrange(core)


@native
def settle(port: Port, core: Core, is_admitted: bool, is_stepped: bool) -> int:
    """The graph's status after an attempt. One that failed is taken back, if that can be done."""
    if is_stepped:
        return FLUSHED if core.batch.ending else READY
    if is_admitted:
        guard = view(Guard, port.guard)
        if not (port.guard and guard.is_refused):
            core.worker.arena.undo = 0
            return BROKEN
        guard.is_refused = False
    admission.retract(core)
    return READY


@native
def admit_lookup(port: Port, core: Core) -> bool:
    """Whether the graph can answer a peek. One with no time has the latest that the graph has."""
    if port.time.value == NO_TIME:
        port.time.value = core.latest if core.latest != NO_TIME else 0
    batch_steps.add_blocks(core)
    refused = admission.admit_lookups(core, True, True, seconds_of(port.time), port.time.ties)
    return refused == admission.ADMITTED and port.key.slot != FOREIGN


@native
def look_up(port: Port, core: Core) -> None:
    """Work out the outputs of an admitted peek."""
    batch = core.batch
    port.position, port.watermark = SIDE + LOOKUP, NO_TIME
    batch.positions, batch.lookups, batch.left_out = address_of(port), 1, port.left_out
    _make_columns(port, core)
    core.worker.gaps = -1
    batch_steps.step(core, 0, 1)
