"""Compiled code that takes one Python record, tick or flush through a graph."""

from tflo.adapters.record_store import StoreView, set_current
from tflo.adapters.records import row_writer, single_batch
from tflo.adapters.records.field_reader import (
    fetch,
    note_naive,
    read_time,
)
from tflo.adapters.records.guarded_step import Guard
from tflo.adapters.records.record_reader import (
    Port,
    call_hook,
    read_inputs,
    read_own_key,
)
from tflo.engine import batch_steps
from tflo.engine.state import (
    BUSY,
    NO_TIME,
    READY,
    Core,
)
from tflo.execution import labels
from tflo.native import cpython as py
from tflo.native.exceptions import succeeds
from tflo.native.host import raise_what_is_set
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import (
    external,
    ints,
    unlikely,
    view,
)

BARE, MANY, QUIET = 1, 2, 4
"""The bits of a mode. The sink gets values in place of rows; the input is a list of records; and
the rejections of buffered records and of timers are left for the caller, and not raised."""
_LOOKAHEAD = 4
"""How many records of a list ahead their fields are fetched from memory."""
_set_slice = external("PyList_SetSlice", "i:pllp")


@native
def _is_beyond_horizon(port: Port) -> bool:
    """A number with no unit is no instant, so no horizon applies to it."""
    return port.time.value > ints(port.horizon)[0] and (
        port.time.scale != 0 or py.type_of(port.maker.ts) not in (py.INT(), py.FLOAT())
    )


@native
def _admit(port: Port, core: Core, record: int) -> bool:
    """Read and admit a record, a tick or a flush. Nothing changes if that fails."""
    kind, maker = py.type_of(record), port.maker
    is_record = kind != port.tick_type and record != port.end
    single_batch.begin(port, core, is_record)
    if is_record and not read_own_key(port, core, record):
        return False
    if port.time.reader.function and record != port.end:
        maker.ts = fetch(port.time.reader if is_record else port.tick, record, port.access)
        if not maker.ts or not read_time(port.time, maker.ts):
            return False
        if unlikely(_is_beyond_horizon(port)) and not call_hook(port.check_future, record):
            return False
    if is_record and not read_inputs(port, core, record):
        return False
    is_tick = not is_record and maker.ts != 0
    if unlikely(not single_batch.admit(port, core, is_tick, record == port.end)):
        return call_hook(port.refuse_order, record)
    if unlikely(core.batch.late > 0) and port.on_late and not call_hook(port.on_late, record):
        return False
    if maker.ts and not note_naive(port.time, maker.ts):
        return False
    is_sample = (port.key.slot >= 0 and not port.source) or py.list_item(
        maker.time_sample, 0
    ) == py.NONE()
    if is_record and is_sample and maker.ts and port.time.value != NO_TIME:
        py.set_list_item(maker.time_sample, 0, py.hold(maker.ts))
    return True


@native
def _enter(port: Port, core: Core, record: int) -> None:
    if not _admit(port, core, record):
        raise_what_is_set()
    if port.guard and view(Guard, port.guard).keep:
        set_current(view(StoreView, view(Guard, port.guard).store), record)
        single_batch.keep_if_buffered(port, core)


@native
def _step(port: Port, core: Core, sink: int, bare: bool) -> None:
    """Step an admitted record, and give the rows to `sink`."""
    single_batch.step(port, core)
    if not row_writer.deliver(port.maker, core, sink, bare):
        raise_what_is_set()
    batch_steps.commit(core)


@native
def _take(port: Port, core: Core, record: int, sink: int, bare: bool) -> tuple[bool, int]:
    """Whether a record went in with no exception, and the graph's status afterwards."""
    time_sample = py.hold(py.list_item(port.maker.time_sample, 0)) if port.guard else 0
    was_naive = py.list_item(port.time.naive_flag, 0) == py.TRUE() if port.guard else False
    is_admitted = succeeds(_enter, (port, core, record))
    is_stepped = is_admitted and succeeds(_step, (port, core, sink, bare))
    if unlikely(not is_stepped) and port.guard:
        py.set_list_item(port.maker.time_sample, 0, time_sample)
        py.set_list_item(port.time.naive_flag, 0, py.new_bool(was_naive))
    else:
        py.drop(time_sample)
    return is_stepped, single_batch.settle(port, core, is_admitted, is_stepped)


@native
def tidy(port: Port, core: Core, record: int, succeeded: bool) -> bool:
    """Let go of what the record needed, and of the keys, labels and records that nothing needs."""
    py.drop(port.maker.key)
    py.drop(port.maker.ts)
    port.maker.key = port.maker.ts = core.guard = 0
    if port.maker.decoded and py.list_size(port.maker.decoded):
        _set_slice(port.maker.decoded, 0, py.list_size(port.maker.decoded), 0)
    batch_steps.forget_unused_keys(core)
    is_crowded = port.guard != 0 and view(Guard, port.guard).is_crowded
    if unlikely(is_crowded or labels.is_crowded(core)) and succeeded:
        return call_hook(port.collect, record)
    return succeeded


@rarely
def _feed(port: Port, record: int, sink: int, mode: int) -> bool:
    core = view(Core, port.core)
    is_taken = not core.is_wanted and batch_steps.acquire(core, READY, BUSY)
    if unlikely(not is_taken) and not call_hook(port.take_turn, record):
        return False
    core.guard = port.guard
    succeeded, status = _take(port, core, record, sink, mode & BARE != 0)
    succeeded = tidy(port, core, record, succeeded)
    reports = succeeded and port.guard != 0 and not mode & QUIET
    if reports and unlikely(py.list_size(view(Guard, port.guard).rejections) > 0):
        succeeded = call_hook(port.raise_rejection, record)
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
