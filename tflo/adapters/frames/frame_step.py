"""Takes a frame through a machine."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tflo.adapters import naive_times, record_errors, times
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.kept_columns import Keep, KeptColumns
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.frames.reading import Reading, read, with_sources
from tflo.adapters.frames.result_frame import Result, titles_of
from tflo.adapters.frames.time_reading import has_naive_times, second_instants
from tflo.adapters.record_store import record_store_of
from tflo.engine import admission
from tflo.engine.python_values import object_of
from tflo.engine.state import LATE, NO_TIME
from tflo.execution.batches import OpenBatch, open_batch
from tflo.execution.crew import Report
from tflo.execution.machine import Machine
from tflo.native.arrays import Ints, Slots

_AS_IT_IS = contextlib.nullcontext()
_NEAR_THE_END = 1024


def run_frame(
    machine: Machine,
    frame: object,
    *,
    sources: Mapping[str, object] | None = None,
    keep: Keep = False,
    reasons: bool = False,
    flush: bool = False,
    report: Report | None = None,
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
        reading = with_sources(machine, reading, sources)
        admit(machine, batch, reading, flush)
        accept(machine, batch, reading)
        return step(machine, batch, reading, reasons, kept, positions)


def _blaming(machine: Machine, number: int) -> contextlib.AbstractContextManager[None]:
    source = machine.plan.sources[number - 1] if number else None
    return record_errors.blaming_rows(f"the {source}", source) if source else _AS_IT_IS


def admit(machine: Machine, batch: OpenBatch, reading: Reading, flush: bool) -> None:
    """Mark the late records in the batch's slots, or raise for one that is refused."""
    count, slots, stamps, positions, _ = reading.items(reading.table.positions)
    seconds = second_instants(reading.undecided, count)
    core, refused = machine.core, batch.admit(count, slots, stamps, flush, seconds)
    if stamps and batch.slots is not None and refused != admission.ADMITTED:
        (number, own, row), slot = reading.origin_of(refused), int(batch.slots[refused])
        key = object_of(core.keys, slot) if core.keyed and slot >= 0 else None
        ts, ns = own.time and own.time.at(row), int(stamps.values[refused]) * stamps.scale
        with _blaming(machine, number):
            raise record_errors.out_of_order(machine, key, ts, ns, own.table.position_of(row))
    batch.note_positions(positions, count - reading.length)


def step(
    machine: Machine,
    batch: OpenBatch,
    reading: Reading,
    reasons: bool,
    kept: KeptColumns | None = None,
    positions: list[Ints] | None = None,
) -> Any:
    """Step an admitted batch, and give the result frame."""
    table, pending = reading.table, machine.pending
    with keeping_records(machine, batch, reading):
        batch.release(reading.items().columns)
        columns = batch.step(positions is None and table.positions is None, bool(pending))
        result = Result(machine, batch, table, columns, list(pending))
        if positions is not None:
            positions.append(result.positions)
        made = result.frame(reading.keys, reading.time, reading.stamps, reasons, kept)
    if kept is not None:
        kept.hold_waiting()
    pending.clear()
    batch.finish()
    return made


def keeping_records(
    machine: Machine, batch: OpenBatch, reading: Reading
) -> contextlib.AbstractContextManager[None]:
    """Let operators read the frame's records, and afterwards keep those that they refer to."""
    return _keeping(machine, batch, reading) if machine.plan.keeps_records else _AS_IT_IS


@contextlib.contextmanager
def _keeping(machine: Machine, batch: OpenBatch, reading: Reading) -> Iterator[None]:
    store, table = record_store_of(machine), reading.table
    store.open(table)
    try:
        yield
        if machine.core.batch.ending:
            store.records.clear()
            return
        slots, positions = batch.taken().T
        if machine.core.buffers and batch.slots is not None:
            slots, positions = (
                _main_slots(batch, reading),
                table.position_of(np.arange(table.length)),
            )
        if store.has_room(len(slots)):
            store.keep_rows(slots, positions)
        else:
            store.collect(always=True)
    finally:
        store.open(None)


def accept(machine: Machine, batch: OpenBatch, reading: Reading) -> None:
    """Act on an admitted frame: give its late records to `on_late`, and note its kind of time."""
    if machine.core.batch.late and machine.plan.options.on_late and batch.slots is not None:
        _call_on_late(machine, batch.slots, reading)
    _note_kind_of_time(machine, batch, reading)


def _note_kind_of_time(machine: Machine, batch: OpenBatch, reading: Reading) -> None:
    flag, frames = naive_times.flag_of(machine), (reading, *reading.sides.values())
    flag[0] = flag[0] or any(
        f.time and f.stamps and has_naive_times(f.time, f.stamps) for f in frames
    )
    time, stamps, slots = reading.time, reading.stamps, _main_slots(batch, reading, last_only=True)
    last = reading.length - 1
    if stamps and last >= 0 and slots is not None and slots[-1] < 0:
        usable = np.flatnonzero(_main_slots(batch, reading) >= 0)
        if not len(usable) and machine.time_sample[0] is None:
            usable = np.flatnonzero(stamps.values != NO_TIME)
        last = int(usable.max(initial=-1))
    if time and last >= 0:
        machine.time_sample[0] = _sample(machine, time, last)
    for side in reading.sides.values() if machine.time_sample[0] is None else ():
        if side.time and side.stamps and (timed := side.stamps.values != NO_TIME).any():
            machine.time_sample[0] = _sample(machine, side.time, int(timed.argmax()))


def _sample(machine: Machine, time: Column, row: int) -> object:
    """A row's time. One with nanoseconds is a datetime64, which a zone would make a local time."""
    value = time.at(row)
    is_misread = isinstance(value, np.datetime64) and times.zone_of(machine.plan)
    return time.native[row] if is_misread and time.time_zone() else value


def _main_slots(batch: OpenBatch, reading: Reading, last_only: bool = False) -> Any:
    """The slots of the main records, as admission left them."""
    if reading.merged is None or batch.slots is None:
        return batch.slots
    start = (
        -_NEAR_THE_END if last_only and reading.merged.positions[-_NEAR_THE_END:].max() >= 0 else 0
    )
    return batch.slots[start:][reading.merged.positions[start:] >= 0]


def _call_on_late(machine: Machine, slots: Slots, reading: Reading) -> None:
    plan, late = machine.plan, np.flatnonzero(slots == LATE)
    sources = np.zeros(len(slots), np.int64) if reading.merged is None else reading.sources()
    rows = {n: np.flatnonzero(slots[sources == n] == LATE) for n in (0, *reading.sides)}
    zoned = bool(times.zone_of(plan))  # A record that is fed again must have the same instant.
    each = {
        n: zip(
            some.tolist(),
            reading.sides.get(n, reading).table.records(some, zoned=zoned),
            strict=True,
        )
        for n, some in rows.items()
    }
    for number in sources[late].tolist():
        own, (row, record) = reading.sides.get(number, reading), next(each[number])
        with _blaming(machine, number):
            try:
                plan.options.on_late(record)  # type: ignore[misc]
            except Exception as error:
                parts = tuple(column.at(row) for column in own.keys)
                key = parts if plan.key_is_list else parts[0] if parts else None
                record_errors.locate(error, position=int(own.table.position_of(row)), key=key)
                raise
