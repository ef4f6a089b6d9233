"""The compiled functions that JavaScript calls. It reads a record into the port's columns first."""

from collections.abc import Callable
from typing import Any

from tflo.adapters import times
from tflo.adapters.records import record_reader, single_batch
from tflo.adapters.records.guarded_step import Guard
from tflo.adapters.records.record_reader import Port
from tflo.adapters.records.row_writer import output_at, row_at
from tflo.engine import admission, batch_steps, dictionaries
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import EXACT_UP_TO
from tflo.engine.state import BROKEN, NO_TIME, Core
from tflo.execution import labels, references
from tflo.export import runtime
from tflo.native.exceptions import succeeds
from tflo.native.host import hosted, raise_what_is_set
from tflo.native.jit import native
from tflo.native.memory import bits_of, float_of, ints, spill, view
from tflo.native.structs import WORD
from tflo.native.vector import reserve
from tflo.snapshots import transfer
from tflo.snapshots.loading import checks

RECORD, TICK, END, PEEK = range(4)
_why_refused = native(admission.why_refused)


@hosted
@native
def _refuse(why: int, behind: int) -> None:
    """Set the error for an item that is out of order. `behind` is the address of a time."""


@hosted
@native
def _report_late() -> bool:
    return False


@hosted
@native
def _give_row(is_pushed: bool, slot: int, ts: int, outputs: int) -> bool:
    """Take a row, given the addresses of its time and of a list of its outputs' addresses."""
    return False


def intern(table: Dictionary, kind: int, address: int, size: int, part: int, adds: bool) -> int:
    """The code of a value. With the number of a `part`, add it to the tuple that is being made."""
    if part >= 0:
        table.scratch.count *= part > 0
        dictionaries.add_part(table, kind, address, size)
        return 0
    if kind == dictionaries.TUPLE:
        address, size = table.scratch.data, table.scratch.count
    table.is_frozen = not adds
    return dictionaries.intern(table, kind, address, size)


def content(table: Dictionary, code: int, out: int) -> None:
    """Write the kind, address and size of the value that has a code."""
    ints(out)[0], ints(out)[1], ints(out)[2] = dictionaries.content(table, code)


def is_doubtful(keys: Dictionary) -> bool:
    """Whether a key has just been added that may look like another."""
    return keys.fresh.count > 0 and dictionaries.has_look_alikes(keys)


def read_time(port: Port, number: float, scale: int, is_int: bool) -> bool:
    """Set the port's time from a number or, if `is_int`, from the int that is in its place."""
    time, limit = port.time, times.LATEST // max(scale, 1)
    if is_int:
        time.value = times.from_int(time.value, scale, limit)
    else:
        time.value = times.from_float(number, scale, limit)
    return time.value != times.UNUSABLE


def time_at(address: int, scale: int) -> float:
    """The number that `read_time` was given."""
    ns: int = ints(address)[0]
    if scale:
        return times.to_float(ns, scale)
    excess = max(abs(ns) - bits_of(float(EXACT_UP_TO)), 0)
    size: float = float_of(abs(ns) - excess) + excess
    return -size if ns < 0 else size


@native
def _enter(port: Port, core: Core, mode: int, slot: int) -> None:
    is_item = mode in (RECORD, PEEK)
    single_batch.begin(port, core, is_item)
    if is_item and port.key.core:
        port.key.slot = slot
        record_reader.place_key(port, core, True)
    if mode == PEEK:
        is_admitted = single_batch.admit_lookup(port, core)
    else:
        is_admitted = single_batch.admit(port, core, mode == TICK and port.is_timed, mode == END)
    if not is_admitted:
        _refuse(_why_refused(core.batch, port.time.value), spill((core.batch.behind,)))
    if not is_admitted or (core.batch.late and not _report_late()):
        raise_what_is_set()
    if core.guard and view(Guard, core.guard).keep:
        single_batch.keep_if_buffered(port, core)


@native
def _step(port: Port, core: Core, is_peek: bool) -> None:
    if is_peek:
        single_batch.look_up(port, core)
    else:
        single_batch.step(port, core)
    maker, outputs, taken = port.maker, core.worker.rows, 0
    reserve(outputs, WORD * maker.count)
    for row in range(1 if is_peek else core.arranged.count):
        item, words, slot, ns = (0, 0, 0, NO_TIME) if is_peek else row_at(core, row, taken)
        taken += words != 0
        for index in range(maker.count):
            ints(outputs.data)[index] = output_at(maker, core, index, item, words)
        is_pushed = is_peek or (item >= 0 and not core.buffers)
        if not _give_row(is_pushed, slot, spill((ns,)), outputs.data):
            raise_what_is_set()
    if not is_peek:
        batch_steps.commit(core)


def feed(port: Port, mode: int, slot: int) -> None:
    """Take a record, tick, flush or peek, and give its rows. `slot` is that of the record's key."""
    core, is_peek = view(Core, port.core), mode == PEEK
    # If the module traps, the graph stays broken.
    before, core.status, core.guard = core.status, BROKEN, 0 if is_peek else port.guard
    is_admitted = succeeds(_enter, (port, core, mode, slot))
    is_stepped = is_admitted and succeeds(_step, (port, core, is_peek))
    core.status = before if is_peek else single_batch.settle(port, core, is_admitted, is_stepped)
    if not is_stepped:
        raise_what_is_set()


def leave_out(port: Port, column: int) -> None:
    """Note that the coming peek lacks a column or, for -1, that it has them all so far."""
    if column < 0:
        record_reader.clear_left_out(port, view(Core, port.core))
    else:
        record_reader.leave_out(port, column)


def tidy(core: Core, constants: int, places: int) -> None:
    """Forget the keys and labels that nothing needs, whether or not a record went in."""
    batch_steps.forget_unused_keys(core)
    if labels.is_crowded(core):
        labels.forget_unused(core, constants, places)


_SHARED = (
    *(references.list_words, references.list_waiting),
    *(transfer.move_words, transfer.move_entries, transfer.hold_all),
    *(transfer.add_blocks, transfer.revive),
    *(checks.failed_counter_check, checks.passes, checks.count_entries),
)
EXPORTS: list[Callable[..., Any]] = [
    *(intern, content, is_doubtful, read_time, time_at, feed, leave_out, tidy),
    *(runtime.reallocate, runtime.free, runtime.sha256),
    *(each.function for each in _SHARED),
]
