"""Compiled code that reads a Python record of any source into a batch of one."""

import math

from tflo.adapters.records.field_reader import (
    FieldReader,
    KeyReader,
    TimeReader,
    fetch,
    read_key,
    read_label,
    read_number,
)
from tflo.adapters.records.row_writer import RowMaker
from tflo.engine.lookups import MASK_BITS
from tflo.engine.state import Core
from tflo.native import cpython as py
from tflo.native.jit import native, rarely
from tflo.native.memory import ints, unlikely, view
from tflo.native.structs import Struct
from tflo.native.vector import Vector


class Port(Struct):
    """How to feed one source's records to a graph. `RecordPort` keeps its Python objects alive."""

    position: int  # first, so that the struct's address is that of a column of one position
    watermark: int  # second, for the same reason
    core: int
    source: int  # its number, or 0 for the main records
    key: KeyReader  # its `core` is null if the graph's key is not read
    # What stands for the slot of the graph's key, as `SourceRules` says:
    slot: int
    null_slot: int
    foreign_slot: int
    is_timed: bool  # whether the graph has a timestamp. A table's records have no time even so.
    time: TimeReader
    tick: FieldReader
    readers: int
    reader_count: int
    scope_keys: int  # a `KeyReader` for each other scope that the source visits, if it has a key
    scope_key_count: int
    inputs: int
    left_out: int  # in a peek, words with a bit for each column that the record lacks
    outputs: Vector  # the address of each column, and then the columns
    maker: RowMaker
    tick_type: int
    end: int  # the object that stands for a flush
    # The type of the last record that was no dict, and how its fields are read.
    record_type: int
    access: int
    # Python functions:
    learn_type: int
    take_turn: int
    refuse_order: int
    owns: int
    on_late: int
    collect: int
    guard: int  # null if the graph cannot raise in the middle of a step
    raise_rejection: int
    check_future: int  # called for a time that is later than the word at `horizon`
    horizon: int


@native
def call_hook(function: int, argument: int) -> bool:
    """Call one of a port's Python functions. False means that an exception is set."""
    answer: int = py.call(function, argument)
    py.drop(answer)
    return answer != 0


@native
def clear_left_out(port: Port, core: Core) -> None:
    """Start a peek that lacks no column."""
    for word in range(core.input_count // MASK_BITS + 1):
        ints(port.left_out)[word] = 0


@native
def place_key(port: Port, core: Core, is_owned: bool) -> None:
    """Replace the slot of the graph's key, which has just been read, if it takes no step."""
    key = port.key
    core.batch.unowned = (key.slot < 0 or not is_owned) and port.source == 0
    if key.slot < 0:
        key.slot = port.null_slot
    else:
        key.slot = (port.slot or key.slot) if is_owned else port.foreign_slot


@native
def read_own_key(port: Port, core: Core, record: int) -> bool:
    """Learn how a record is read, and set the slot of the graph's key."""
    kind, key, maker = py.type_of(record), port.key, port.maker
    is_new = kind != py.DICT() and kind != port.record_type
    if unlikely(is_new) and not call_hook(port.learn_type, record):
        return False
    if not key.core:
        return True
    maker.key = read_key(key, record, port.access)
    if not maker.key:
        return False
    if unlikely(key.slot < 0):
        py.drop(maker.key)
        maker.key = 0
        place_key(port, core, True)
    elif unlikely(port.owns != 0):
        answer = py.call(port.owns, maker.key)
        owned = py.is_true(answer) if answer else -1
        py.drop(answer)
        place_key(port, core, owned != 0)
        return bool(owned >= 0)
    return True


@native
def leave_out(port: Port, column: int) -> None:
    """Note that a peek lacks a column."""
    ints(port.left_out)[column // MASK_BITS] |= 1 << column % MASK_BITS


@rarely
def _read_scope_keys(port: Port, record: int) -> bool:
    for index in range(port.scope_key_count):
        key = view(KeyReader, port.scope_keys)[index]
        value = read_key(key, record, port.access)
        if not value:
            return False
        if value == key.whole.left_out:
            leave_out(port, key.whole.column)
        py.drop(value)
    return True


@native
def read_inputs(port: Port, core: Core, record: int) -> bool:
    """Read the source's fields, and its keys in the other scopes."""
    for index in range(port.reader_count):
        reader = view(FieldReader, port.readers)[index]
        value = fetch(reader, record, port.access)
        if unlikely(value in (0, reader.left_out)):
            if not value:
                return False
            py.drop(value)
            reader.value, is_read = math.nan, True
            leave_out(port, reader.column)
        elif reader.is_label:
            is_read = read_label(reader, core.labels, value)
        else:
            is_read = read_number(reader, value)
        if not is_read:
            return False
    return not port.scope_key_count or _read_scope_keys(port, record)
