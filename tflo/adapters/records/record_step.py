"""Compiled code that takes one Python record, tick or flush through a graph."""

import math

from tflo.adapters.record_store import keep_in_hand
from tflo.adapters.records import row_writer
from tflo.adapters.records.field_reader import (
    FAILED,
    Reader,
    TimeReader,
    fetch,
    read_number,
    read_symbol,
    read_time,
)
from tflo.adapters.records.row_writer import RowMaker
from tflo.engine import admission, batch_steps, output_order, reorder_buffer
from tflo.engine.state import BROKEN, FLUSHED, FOREIGN, NO_TIME, READY, Core
from tflo.execution import labels
from tflo.native import cpython as py
from tflo.native.arena import Vector, reserve
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import address_of, attempt, ints, stack_word, unlikely, view
from tflo.native.structs import WORD, Struct


class Port(Struct):
    """A graph's door for records. Its Python objects are kept alive by `RecordPort`."""

    slot: int  # first, so that the struct's address is that of a column of one slot
    core: int
    key: Reader
    key_names: int  # a tuple, if the key is a list of fields
    time: TimeReader
    tick: Reader
    readers: int
    inputs: int
    outputs: Vector  # the address of each column, and then the columns
    maker: RowMaker
    tick_type: int
    end: int  # the object that stands for a flush
    # The type of the last record that was no dict, and how its fields are read.
    record_type: int
    access: int
    # Python functions:
    learn_type: int
    refuse_use: int
    refuse_order: int
    owns: int
    on_late: int
    collect: int
    keep: int  # null if no operator keeps records
    hand: int  # the keeper's list
    kept_type: int
    crowded: bool


@native
def _call(function: int, argument: int) -> bool:
    answer: int = py.call(function, argument)
    py.drop(answer)
    return answer != 0


@rarely
def _fetch_key_fields(port: Port, core: Core, record: int) -> int:
    count = py.tuple_size(port.key_names)
    parts = py.new_tuple(py.TUPLE(), count)
    for index in range(count if parts else 0):
        part = fetch(view(Reader, port.readers)[core.input_count + index], record, port.access)
        if not part:
            py.drop(parts)
            return 0
        py.set_tuple_item(parts, index, part)
    return parts


@native
def _read_key(port: Port, core: Core, record: int) -> bool:
    by_names = port.key_names != 0
    key = (
        _fetch_key_fields(port, core, record) if by_names else fetch(port.key, record, port.access)
    )
    if not key:
        return False
    port.slot, port.maker.key = read_symbol(port.key, core.keys, key, True)
    if port.slot == FAILED:
        return False
    if unlikely(port.slot < 0):
        py.drop(port.maker.key)
        port.maker.key, core.batch.unowned = 0, 1
    elif unlikely(port.owns != 0):
        answer = py.call(port.owns, port.maker.key)
        owned = py.is_true(answer) if answer else -1
        py.drop(answer)
        if owned == 0:
            port.slot, core.batch.unowned = FOREIGN, 1
        return bool(owned >= 0)
    return True


@native
def _read_inputs(port: Port, core: Core, record: int) -> bool:
    for index in range(core.input_count):
        reader = view(Reader, port.readers)[index]
        value = fetch(reader, record, port.access)
        if not value:
            return False
        if reader.is_label:
            number, value = read_symbol(reader, core.labels, value, False)
            py.drop(value)
            if number == FAILED:
                return False
            reader.value = number if number >= 0 else math.nan
        elif not read_number(reader, value):
            return False
    return True


@native
def _admit(port: Port, core: Core, record: int) -> bool:
    """Read and admit a record, a tick or a flush. Nothing changes if that fails."""
    kind, maker = py.type_of(record), port.maker
    is_record = kind != port.tick_type and record != port.end
    admission.begin(core, is_record)
    is_new = is_record and kind != py.DICT() and kind != port.record_type
    if unlikely(is_new) and not _call(port.learn_type, record):
        return False
    if is_record and core.keyed and not _read_key(port, core, record):
        return False
    if core.batch.times and record != port.end:
        maker.ts = fetch(port.time.reader if is_record else port.tick, record, port.access)
        if not maker.ts or not read_time(port.time, maker.ts):
            return False
    if is_record and not _read_inputs(port, core, record):
        return False
    batch_steps.add_blocks(core)
    admitted = admission.admit(core) == admission.ADMITTED
    if unlikely(record == port.end):
        admission.admit_end(core)
    elif unlikely(not is_record) and maker.ts:
        admitted = admission.admit_tick(core, port.time.value)
    if unlikely(not admitted):
        return _call(port.refuse_order, record)
    if unlikely(core.batch.late > 0) and port.on_late and not _call(port.on_late, record):
        return False
    is_sample = port.slot >= 0 or py.list_item(maker.time_sample, 0) == py.NONE()
    if is_record and is_sample and maker.ts and port.time.value != NO_TIME:
        py.set_list_item(maker.time_sample, 0, py.hold(maker.ts))
    return True


@native
def _make_columns(port: Port, core: Core) -> None:
    columns, size = core.column_count, WORD * max(core.batch.count, 1)
    reserve(port.outputs, columns * (WORD + size))
    core.batch.outputs = port.outputs.data
    for column in range(columns):
        ints(port.outputs.data)[column] = port.outputs.data + columns * WORD + column * size


@native
def _keep(port: Port, core: Core) -> bool:
    kept = keep_in_hand(port.hand, port.kept_type, core.records, port.slot)
    if kept >= 0:
        port.crowded = kept > 0
        return True
    answer = py.call_with(port.keep, py.new_int(port.slot))
    port.crowded = answer == py.TRUE()
    py.drop(answer)
    return answer != 0


@native
def _take(port: Port, core: Core, record: int, sink: int, bare: bool) -> int:
    """Give the record's rows to `sink`. The result is the graph's status, negated on an error."""
    batch = core.batch
    batch.slots, batch.inputs, port.slot = address_of(port), port.inputs, 0
    batch.times = address_of(port.time) if port.time.reader.function else 0
    batch.clocks, batch.scale, batch.clock_scale = stack_word(), 1, 1
    if not _admit(port, core, record):
        admission.retract(core)
        return ~READY
    if port.keep:
        py.set_list_item(port.hand, 0, py.hold(record))
        py.set_list_item(port.hand, 1, py.hold(py.NONE()))
    if unlikely(core.buffers):
        if port.keep and batch.count and port.slot >= 0 and not _keep(port, core):
            admission.retract(core)
            return ~READY
        reorder_buffer.reorder(core)
    _make_columns(port, core)
    batch_steps.step(core, core.worker, 0, batch.count)
    batch_steps.conclude(core)
    output_order.arrange(core)
    if core.worker.taken.count and not core.buffers and not _keep(port, core):
        return ~BROKEN
    if not row_writer.deliver(port.maker, core, sink, bare):
        return ~BROKEN
    batch_steps.commit(core)
    return FLUSHED if batch.ending else READY


@rarely
def _feed(port: Port, record: int, sink: int, bare: bool) -> bool:
    core = view(Core, port.core)
    if unlikely(not batch_steps.acquire(core)):
        return _call(port.refuse_use, record)
    status = attempt(_take, (port, core, record, sink, bare), address_of(core), BROKEN)
    py.drop(port.maker.key)
    py.drop(port.maker.ts)
    port.maker.key = port.maker.ts = 0
    if unlikely(core.keys.fresh.count + core.worker.expired.count > 0):
        batch_steps.forget_unused(core, core.keys.fresh)
        batch_steps.forget_unused(core, core.worker.expired)
    succeeded: bool = status >= 0
    if unlikely(port.crowded or labels.is_crowded(core)) and succeeded:
        port.crowded, succeeded = False, _call(port.collect, record)
    core.status = max(status, ~status)
    return succeeded


@entry
def feed(port: Port, sink: object, bare: bool, many: bool, records: object) -> object:
    """Take one record or a list of them, and call `sink` with each row, or with its bare value."""
    given = py.reference(records)
    for index in range(py.list_size(given) if many else 1):
        record = py.list_item(given, index) if many else given
        if not _feed(port, record, py.reference(sink), bare):
            return py.result(0)
    return py.result(py.hold(py.NONE()))
