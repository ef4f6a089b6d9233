"""Compiled code that takes one Python record through a graph, and makes its rows."""

import math

from tflo.adapters.reading import (
    FAILED,
    Reader,
    TimeReader,
    fetch,
    read_number,
    read_symbol,
    read_time,
)
from tflo.engine import order, stepping
from tflo.engine.core import BROKEN, READY, Core
from tflo.engine.labels import SPARE_LABELS
from tflo.engine.objects import new_object
from tflo.engine.values import REASON_MASK
from tflo.native import cpython as py
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import address_of, attempt, bits_of, unlikely, view
from tflo.native.structs import Struct


class Writer(Struct):
    """How to give one output to Python."""

    value: float
    name: int
    choices: int  # a tuple that the value indexes, or null
    is_label: bool


class Port(Struct):
    """A graph's door for records. Its Python objects are kept alive by `RecordPort`."""

    slot: int  # first, so that the struct's address is that of a column of one slot
    core: int
    key: Reader
    key_names: int  # a tuple, if the key is a list of fields
    time: TimeReader
    readers: int
    reader_count: int
    writers: int
    writer_count: int
    container: int  # the type that holds a row's outputs; null for a lone one
    row_type: int
    reasons: int
    inputs: int
    outputs: int
    # The type of the last record that was no dict, and how its fields are read.
    record_type: int
    access: int
    # Python functions:
    learn_type: int
    refuse_use: int
    refuse_order: int
    on_late: int
    collect_labels: int
    # References that are held while a record is in hand:
    key_object: int
    time_object: int


@native
def _call(function: int, argument: int) -> bool:
    answer: int = py.call(function, argument)
    py.drop(answer)
    return answer != 0


@rarely
def _fetch_key_fields(port: Port, record: int) -> int:
    count = py.tuple_size(port.key_names)
    parts = py.new_tuple(py.TUPLE(), count)
    for index in range(count if parts else 0):
        reader = view(Reader, port.readers)[port.reader_count + index]
        part = fetch(reader, record, port.access)
        if not part:
            py.drop(parts)
            return 0
        py.set_tuple_item(parts, index, part)
    return parts


@native
def _read(port: Port, core: Core, record: int) -> bool:
    kind = py.type_of(record)
    is_new = kind != py.DICT() and kind != port.record_type
    if unlikely(is_new) and not _call(port.learn_type, record):
        return False
    if core.keyed:
        key = (
            _fetch_key_fields(port, record)
            if port.key_names
            else fetch(port.key, record, port.access)
        )
        if not key:
            return False
        port.slot, port.key_object = read_symbol(port.key, core.keys, key, True)
        if port.slot == FAILED:
            return False
    if core.batch.times:
        port.time_object = fetch(port.time.reader, record, port.access)
        if not port.time_object or not read_time(port.time, port.time_object):
            return False
    for index in range(port.reader_count):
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
def _new_output(port: Port, core: Core, writer: Writer) -> int:
    value = writer.value
    if value != value:
        return py.hold(py.tuple_item(port.reasons, bits_of(value) & REASON_MASK))
    if writer.choices:
        return py.hold(py.tuple_item(writer.choices, int(value)))
    if writer.is_label:
        return new_object(core.labels, int(value))
    number: int = py.new_float(value)
    return number


@native
def _new_value(port: Port, core: Core) -> int:
    writers, count = view(Writer, port.writers), port.writer_count
    if not port.container:
        return _new_output(port, core, writers[0])
    named = port.container == py.DICT()
    container: int = py.new_dict() if named else py.new_tuple(port.container, count)
    for index in range(count if container else 0):
        output = _new_output(port, core, writers[index])
        failed = not output
        if output and named:
            failed = py.set_dict_item(container, writers[index].name, output) != 0
            py.drop(output)
        elif output:
            py.set_tuple_item(container, index, output)
        if failed:
            py.drop(container)
            return 0
    return container


@native
def _new_row(port: Port, value: int, key: int, ts: int) -> int:
    """A `Row`, which steals `value`."""
    row = py.new_tuple(port.row_type, 3) if value else 0
    if not row:
        py.drop(value)
        return 0
    py.set_tuple_item(row, 0, py.hold(key or py.NONE()))
    py.set_tuple_item(row, 1, py.hold(ts or py.NONE()))
    py.set_tuple_item(row, 2, value)
    if not port.container:
        py.untrack(row)  # It can be in no cycle, and a million tracked rows slow every collection.
    return row


@native
def _take(port: Port, core: Core, record: int, sink: int, bare: bool) -> int:
    """Give the record's rows to `sink`. The result is the graph's status, negated on an error."""
    batch = core.batch
    batch.count, batch.scale, batch.inputs, batch.outputs = 1, 1, port.inputs, port.outputs
    batch.slots, port.slot = address_of(port), 0
    batch.times = address_of(port.time) if port.time.reader.function else 0
    if not _read(port, core, record):
        return ~READY
    key = port.key_object if port.slot >= 0 else 0
    stepping.add_blocks(core)
    if unlikely(order.admit(core) != order.ADMITTED):
        _call(port.refuse_order, record)
        return ~READY
    if unlikely(batch.late > 0) and port.on_late and not _call(port.on_late, record):
        return ~READY
    stepping.step(core, core.lane, 0, 1)
    stepping.commit(core)
    row = _new_value(port, core)
    if not bare:
        row = _new_row(port, row, key, port.time_object)
    answer = py.call_with(sink, row)
    py.drop(answer)
    return READY if answer else ~BROKEN


@rarely
def _feed(port: Port, record: int, sink: int, bare: bool) -> bool:
    core = view(Core, port.core)
    if unlikely(not stepping.acquire(core)):
        return _call(port.refuse_use, record)
    status = attempt(_take, (port, core, record, sink, bare), address_of(core), BROKEN)
    py.drop(port.key_object)
    py.drop(port.time_object)
    port.key_object = port.time_object = 0
    if core.keys.fresh.count:
        stepping.forget_unused_keys(core)
    succeeded: bool = status >= 0
    if unlikely(core.labels.fresh.count > SPARE_LABELS) and succeeded:
        succeeded = _call(port.collect_labels, record)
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
