"""Compiled code that gives the row which a Python record would get, and changes no state."""

from tflo.adapters.records import row_writer, single_batch
from tflo.adapters.records.field_reader import fetch, read_time
from tflo.adapters.records.record_reader import (
    Port,
    call_hook,
    clear_left_out,
    read_inputs,
    read_own_key,
)
from tflo.adapters.records.record_step import tidy
from tflo.engine import batch_steps
from tflo.engine.state import NO_TIME, PEEKING, READY, Core
from tflo.native import cpython as py
from tflo.native.exceptions import succeeds
from tflo.native.host import raise_what_is_set
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import ints, stack_word, unlikely, view


@native
def _read_time(port: Port, core: Core, record: int) -> bool:
    """Read the record's time or, if it has none, take the latest that the graph has seen."""
    time, maker = port.time, port.maker
    maker.ts = fetch(time.reader, record, port.access)
    time.value = time.second = NO_TIME
    if not maker.ts or (maker.ts != time.reader.left_out and not read_time(time, maker.ts)):
        return False
    if time.value == NO_TIME:
        py.drop(maker.ts)
        maker.ts = row_writer.new_time(maker, core.latest)
    return maker.ts != 0


@native
def _admit(port: Port, core: Core, record: int) -> bool:
    single_batch.begin(port, core, 1)
    clear_left_out(port, core)
    if not read_own_key(port, core, record) or (
        port.is_timed and not _read_time(port, core, record)
    ):
        return False
    if not read_inputs(port, core, record):
        return False
    return single_batch.admit_lookup(port, core) or call_hook(port.refuse_order, record)


@rarely
def _answer(port: Port, core: Core, record: int, row: int) -> None:
    if not _admit(port, core, record):
        raise_what_is_set()
    single_batch.look_up(port, core)
    ints(row)[0] = row_writer.new_lookup_row(port.maker, core)


@entry
def peek(port: Port, record: object) -> object:
    """The `Row` that a record would get."""
    core, given, status = view(Core, port.core), py.reference(record), READY
    if unlikely(core.is_wanted or not batch_steps.acquire(core, READY, PEEKING)):
        answer = py.call(port.take_turn, given)
        if not answer:
            return py.result(0)
        status = py.as_int(answer)[0]
        py.drop(answer)
    row = stack_word()
    ints(row)[0] = 0
    is_done = succeeds(_answer, (port, core, given, row)) and ints(row)[0] != 0
    is_done = tidy(port, core, given, is_done)
    batch_steps.release(core, status)
    if not is_done:
        py.drop(ints(row)[0])
    return py.result(ints(row)[0] if is_done else 0)
