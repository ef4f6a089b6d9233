"""Compiled code that takes one Python record, tick or flush through a graph."""

from tflo.adapters.record_store import StoreView, set_current
from tflo.adapters.records import row_writer
from tflo.adapters.records.field_reader import (
    FAILED,
    FieldReader,
    TimeReader,
    fetch,
    read_code,
    read_label,
    read_number,
    read_time,
)
from tflo.adapters.records.guarded_step import Guard, keep_record
from tflo.adapters.records.row_writer import RowMaker
from tflo.engine import admission, batch_steps, output_order, reorder_buffer
from tflo.engine.dictionaries import has_look_alikes
from tflo.engine.state import BROKEN, FLUSHED, FOREIGN, NO_TIME, READY, Core, block
from tflo.execution import labels
from tflo.native import cpython as py
from tflo.native.exceptions import succeeds
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import (
    address_of,
    call,
    external,
    ints,
    prefetch,
    stack_word,
    unlikely,
    view,
)
from tflo.native.structs import WORD, Struct
from tflo.native.vector import LINE, Vector, reserve

BARE, MANY, QUIET = 1, 2, 4
"""The bits of a mode. The sink gets values in place of rows; the input is a list of records; and
the rejections of buffered records and of timers are left for the caller, and not raised."""
_LOOKAHEAD = 4
"""How many records of a list ahead their fields are fetched from memory."""
_set_slice = external("PyList_SetSlice", "i:pllp")


class Port(Struct):
    """How to feed records to one graph. `RecordPort` keeps its Python objects alive."""

    slot: int  # first, so that the struct's address is that of a column of one slot
    core: int
    key: FieldReader
    key_names: int  # a tuple, if the key is a list of fields
    time: TimeReader
    tick: FieldReader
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
    check_key: int
    owns: int
    on_late: int
    collect: int
    guard: int  # null if the graph cannot raise in the middle of a step
    raise_rejection: int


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
        part = fetch(view(FieldReader, port.readers)[core.input_count + index], record, port.access)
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
    port.slot, port.maker.key = read_code(port.key, core.keys, key, True)
    if port.slot == FAILED:
        return False
    is_doubtful = core.keys.fresh.count and has_look_alikes(core.keys) and port.slot >= 0
    if unlikely(bool(is_doubtful)) and not _call(port.check_key, port.maker.key):
        return False
    for place in range(0, min(core.block_size, 4 * LINE), LINE):
        prefetch(block(core, port.slot) + place)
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
        reader = view(FieldReader, port.readers)[index]
        value = fetch(reader, record, port.access)
        if not value:
            return False
        if reader.is_label:
            is_read = read_label(reader, core.labels, value)
        else:
            is_read = read_number(reader, value)
        if not is_read:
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
def _hand_over(guard: Guard, core: Core, record: int, slot: int) -> bool:
    """Show the record to the operators that keep records. Under `Buffer` it is kept at once."""
    set_current(view(StoreView, guard.store), record)
    waits = core.buffers and core.batch.count and slot >= 0
    return not waits or keep_record(guard, core, slot)


@native
def _enter(port: Port, core: Core, record: int) -> None:
    guard = view(Guard, port.guard)
    if not _admit(port, core, record) or (
        port.guard and guard.keep and not _hand_over(guard, core, record, port.slot)
    ):
        py.raise_what_is_set()


@native
def _step(port: Port, core: Core, sink: int, bare: bool) -> None:
    """Step an admitted record, and give the rows to `sink`."""
    if unlikely(core.buffers):
        reorder_buffer.reorder(core)
    _make_columns(port, core)
    batch_steps.begin(core.worker)
    core.worker.gaps = -1  # Only a frame needs to know which outputs have been absent.
    if port.guard:
        guard = view(Guard, port.guard)
        call(guard.step_items, (guard, core))
    else:
        batch_steps.step(core, core.worker, 0, core.batch.count)
    batch_steps.conclude(core)
    output_order.arrange(core)
    if not row_writer.deliver(port.maker, core, sink, bare):
        py.raise_what_is_set()
    batch_steps.commit(core)


@native
def _take(port: Port, core: Core, record: int, sink: int, bare: bool) -> tuple[bool, int]:
    """Whether a record went in with no exception, and the graph's status afterwards."""
    batch, guard = core.batch, view(Guard, port.guard)
    batch.slots, batch.inputs, port.slot = address_of(port), port.inputs, 0
    batch.times = address_of(port.time) if port.time.reader.function else 0
    batch.watermarks, batch.scale, batch.watermark_scale = stack_word(), 1, 1
    time_sample = py.hold(py.list_item(port.maker.time_sample, 0)) if port.guard else 0
    is_admitted = succeeds(_enter, (port, core, record))
    if is_admitted and not unlikely(not succeeds(_step, (port, core, sink, bare))):
        py.drop(time_sample)
        return True, FLUSHED if batch.ending else READY
    if port.guard:
        py.set_list_item(port.maker.time_sample, 0, time_sample)
    if is_admitted:
        if not (port.guard and guard.is_refused):
            core.worker.arena.undo = 0
            return False, BROKEN
        guard.is_refused = False
    admission.retract(core)
    return False, READY


@native
def _tidy(port: Port, core: Core, record: int, succeeded: bool) -> bool:
    """Let go of what the record needed, and of the keys, labels and records that nothing needs."""
    py.drop(port.maker.key)
    py.drop(port.maker.ts)
    port.maker.key = port.maker.ts = core.guard = 0
    if port.maker.decoded and py.list_size(port.maker.decoded):
        _set_slice(port.maker.decoded, 0, py.list_size(port.maker.decoded), 0)
    if unlikely(core.keys.fresh.count + core.worker.expired.count > 0):
        batch_steps.forget_unused(core, core.keys.fresh)
        batch_steps.forget_unused(core, core.worker.expired)
    is_crowded = port.guard != 0 and view(Guard, port.guard).is_crowded
    if unlikely(is_crowded or labels.is_crowded(core)) and succeeded:
        return _call(port.collect, record)
    return succeeded


@rarely
def _feed(port: Port, record: int, sink: int, mode: int) -> bool:
    core = view(Core, port.core)
    if unlikely(not batch_steps.acquire(core, READY)):
        return _call(port.refuse_use, record)
    core.guard = port.guard
    succeeded, status = _take(port, core, record, sink, mode & BARE != 0)
    succeeded = _tidy(port, core, record, succeeded)
    reports = succeeded and port.guard != 0 and not mode & QUIET
    if reports and unlikely(py.list_size(view(Guard, port.guard).rejections) > 0):
        succeeded = _call(port.raise_rejection, record)
    batch_steps.release(core, status)
    return succeeded


@entry
def feed(port: Port, sink: object, mode: int, records: object) -> object:
    """Take one record or a list of them, and call `sink` with each row."""
    given = py.reference(records)
    count = py.list_size(given) if mode & MANY else 1
    for index in range(count):
        if index + _LOOKAHEAD < count:
            py.expect_lookup(py.list_item(given, index + _LOOKAHEAD))
        record = py.list_item(given, index) if mode & MANY else given
        if not _feed(port, record, py.reference(sink), mode):
            return py.result(0)
    return py.result(py.hold(py.NONE()))
