"""Takes a frame through a machine."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tflo.adapters import look_alikes, record_errors, times
from tflo.adapters.frames import dictionary_encoding
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.kept_columns import Keep, KeptColumns
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.frames.result_frame import Result, titles_of
from tflo.adapters.frames.tables import Table
from tflo.adapters.record_store import record_store_of
from tflo.engine import admission, dictionaries
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import code_of, object_of, objects_of
from tflo.engine.state import FOREIGN, LATE, NO_TIME
from tflo.execution.batches import OpenBatch, Stamps, open_batch
from tflo.execution.machine import Machine
from tflo.native.arena import owned
from tflo.native.arrays import Floats, Ints, Slots, address, array_at
from tflo.native.jit import entry
from tflo.plan.node import LABEL

_NOT_KEEPING = contextlib.nullcontext()


class Reading(NamedTuple):
    """What a graph needs of a table."""

    table: Table
    length: int
    keys: list[Column]
    time: Column | None
    inputs: list[Floats]
    stamps: Stamps | None
    slots: Slots | None


def run_frame(
    machine: Machine,
    frame: object,
    *,
    keep: Keep,
    reasons: bool,
    flush: bool,
    report: Callable[[int, int], object] | None = None,
    positions: list[Ints] | None = None,
) -> Any:
    """The pending rows and those of a frame's records, as a frame of the same library.

    With `positions`, the rows are in the order in which they ran, and an array of their records'
    positions is appended to that list.
    """
    titles = titles_of(machine, reasons)
    with open_batch(machine) as batch:
        batch.report = report
        reading = read(machine, table_of(frame, machine.core.records))
        kept = KeptColumns(machine, reading.table, keep, titles) if keep or machine.kept else None
        admit(machine, batch, reading, flush)
        report_late(machine, batch, reading)
        return step(machine, batch, reading, reasons, kept, positions)


def read(machine: Machine, table: Table, *, values: bool = True) -> Reading:
    """Read the keys and times and, with `values`, the inputs."""
    plan = machine.plan
    keys = [table.column(field) for field in plan.key_fields]
    time = table.column(plan.timestamp.field) if plan.timestamp else None
    inputs = [
        _labels(machine, table, index)
        if source.kind is LABEL
        else table.column(source.field).numbers(source.rounds)
        for index, source in enumerate(plan.inputs if values else ())
    ]
    stamps = time.times(times.scale_of(plan)) if time else None
    return Reading(table, table.length, keys, time, inputs, stamps, _slots(machine, table, keys))


def admit(machine: Machine, batch: OpenBatch, reading: Reading, flush: bool) -> None:
    """Mark the late records in the batch's slots, or raise for one that is refused."""
    table, length, _, time, _, stamps, slots = reading
    core, refused = machine.core, batch.admit(length, slots, stamps, flush)
    if time and stamps and batch.slots is not None and refused != admission.ADMITTED:
        key = object_of(core.keys, int(batch.slots[refused])) if core.keyed else None
        ns = int(stamps.values[refused]) * stamps.scale
        raise record_errors.out_of_order(
            machine, key, time.at(refused), ns, table.position_of(refused)
        )
    core.batch.positions = address(table.positions)


def step(
    machine: Machine,
    batch: OpenBatch,
    reading: Reading,
    reasons: bool,
    kept: KeptColumns | None = None,
    positions: list[Ints] | None = None,
) -> Any:
    """Step an admitted batch, and give the result frame."""
    table, _, keys, time, inputs, stamps, _ = reading
    keeps, pending = machine.plan.keeps_records, machine.pending
    with _keeping(machine, batch, table) if keeps else _NOT_KEEPING:
        result = Result(machine, batch, table, batch.step(inputs, bool(pending)), list(pending))
        if positions is not None:
            positions.append(result.positions)
        made = result.frame(keys, time, stamps, reasons, kept)
    if kept is not None:
        kept.hold_waiting()
    pending.clear()
    batch.finish()
    return made


@contextlib.contextmanager
def _keeping(machine: Machine, batch: OpenBatch, table: Table) -> Iterator[None]:
    """Let operators read the frame's records, and afterwards keep those that they refer to."""
    store = record_store_of(machine)
    store.open(table)
    try:
        yield
        if machine.core.batch.ending:
            store.records.clear()
            return
        slots, positions = batch.taken().T
        if machine.core.buffers and batch.slots is not None:
            slots, positions = batch.slots, table.position_of(np.arange(table.length))
        if store.has_room(len(slots)):
            store.keep_rows(slots, positions)
        else:
            store.collect(always=True)
    finally:
        store.open(None)


def _labels(machine: Machine, table: Table, index: int) -> Floats:
    source, known, threads = (
        machine.plan.inputs[index],
        machine.core.labels,
        machine.plan.options.workers,
    )
    column, checker = table.column(source.field), look_alikes.label_checker(machine)
    codes = column.codes(known, threads)
    if checker.doubtful[index] & column.look_alike_bits():
        distinct = dictionary_encoding.distinct(codes)[0]
        for code, label in zip(distinct.tolist(), objects_of(known, distinct), strict=True):
            try:
                checker.check(source, label)
            except ValueError as reason:
                position = table.position_of(int(np.argmax(codes == code)))
                raise record_errors.bad_value(source.field, position, label, reason) from None
    return dictionary_encoding.as_values(codes, threads)


@entry
def _has_look_alikes(keys: Dictionary) -> bool:
    return dictionaries.has_look_alikes(keys)


def _check_keys(machine: Machine, table: Table, slots: Slots) -> None:
    """Raise for the first row whose key is new, and looks like a key from before that row."""
    known = machine.core.keys
    new = set(array_at(known.fresh.data, known.fresh.count, np.int32).tolist())
    rows = np.sort(np.unique(slots, return_index=True)[1])
    for row, slot in zip(rows.tolist(), slots[rows].tolist(), strict=True):
        if slot in new:
            new.remove(slot)
            key = object_of(known, slot)
            for twin in look_alikes.look_alike_keys(known, key):
                if code_of(known, twin) not in new:
                    field, reason = (
                        look_alikes.key_field_of(machine.plan),
                        look_alikes.key_reason(twin),
                    )
                    error = record_errors.bad_value(field, table.position_of(row), key, reason)
                    raise record_errors.locate(error, key=key)


def _slots(machine: Machine, table: Table, keys: list[Column]) -> Slots | None:
    options, known = machine.plan.options, machine.core.keys
    if not keys:
        return None
    if machine.plan.key_is_list:
        parts = owned(dictionaries.Dictionary, table)
        dictionaries.seed(parts)
        slots = dictionary_encoding.of_tuples(
            known, parts, [key.codes(parts, options.workers) for key in keys]
        )
    else:
        slots = keys[0].codes(known, options.workers, tuples=True)
    if _has_look_alikes(known):
        _check_keys(machine, table, slots)
    if not options.owns:
        return slots
    distinct, codes = dictionary_encoding.distinct(slots)
    verdicts = np.fromiter(map(options.owns, objects_of(known, distinct)), np.bool_, len(distinct))
    return dictionary_encoding.of_codes(
        np.where(verdicts, distinct, FOREIGN).astype(np.int32), codes
    )


def report_late(machine: Machine, batch: OpenBatch, reading: Reading) -> None:
    """Give the late records to `on_late`, and note the kind of time that the others have."""
    plan, core = machine.plan, machine.core
    table, time, stamps = reading.table, reading.time, reading.stamps
    if not time or not stamps:
        return
    if core.batch.late and plan.options.on_late:
        late = np.flatnonzero(batch.slots == LATE)
        for row, record in zip(late.tolist(), table.records(late), strict=True):
            try:
                plan.options.on_late(record)
            except Exception as error:
                parts = tuple(column.at(row) for column in reading.keys)
                key = parts if plan.key_is_list else parts[0] if parts else None
                record_errors.locate(error, position=int(table.position_of(row)), key=key)
                raise
    last, slots = len(stamps.values) - 1, batch.slots
    if last >= 0 and slots is not None and slots[last] < 0:
        usable = np.flatnonzero(slots >= 0)
        if not len(usable) and machine.time_sample[0] is None:
            usable = np.flatnonzero(stamps.values != NO_TIME)
        last = int(usable.max(initial=-1))
    if last >= 0:
        machine.time_sample[0] = time.at(last)
