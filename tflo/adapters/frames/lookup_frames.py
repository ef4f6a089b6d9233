"""Answers a frame's rows without taking them as records: peeks, and a training set's queries."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from tflo.adapters import record_errors
from tflo.adapters.frames import frame_step
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.kept_columns import Keep, KeptColumns, kept_names
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.frames.reading import (
    field_values,
    own_slots,
    read,
    rules_of,
    scope_slots,
    with_sources,
)
from tflo.adapters.frames.result_frame import Result, output_titles, titles_of
from tflo.adapters.frames.tables import Table
from tflo.adapters.frames.time_reading import read_times, second_instants
from tflo.calendars.wall_times import Unsettled
from tflo.engine import admission
from tflo.engine.python_values import codes_of, object_of, objects_of
from tflo.engine.state import FOREIGN, NEVER, NO_KEY, NO_TIME
from tflo.errors import FieldError
from tflo.execution import references
from tflo.execution.batches import Lookups, OpenBatch, open_batch
from tflo.execution.crew import Report
from tflo.execution.machine import Machine
from tflo.execution.merging import Items, Stamps, Words
from tflo.native.arrays import Floats, Slots
from tflo.plan.fields import Field
from tflo.plan.node import LABEL
from tflo.plan.triggers import Clock

T = TypeVar("T")
_UNORDERED = (
    "the clocks show that time twice, and queries have no order that could tell which is meant. "
    "Give the queries' times a zone or an offset"
)


def _unless_left_out(table: Table, fields: list[Field], reader: Callable[[], T]) -> T | None:
    """What is read from some fields, or None if the frame lacks one of them."""
    try:
        return reader() if all(map(table.has, fields)) else None
    except FieldError as error:
        if error.is_missing:  # A function of the record has asked for it.
            return None
        raise


class LookupFrame:
    """A frame of lookups, read and admitted. Making it changes no state."""

    def __init__(
        self, machine: Machine, batch: OpenBatch, frame: object, is_peek: bool, inclusive: bool
    ) -> None:
        self._machine, self._is_peek = machine, is_peek
        self.table = table = table_of(frame, 0, "peek" if is_peek else "at=")
        plan = machine.plan
        with record_errors.blaming_rows("the peeks" if is_peek else "the queries"):
            self.keys = self._columns(plan.key_fields)
            timestamp = rules_of(machine, 0).timestamp
            self.time = next(iter(self._columns([timestamp.field] if timestamp else [])), None)
            columns, left_out = self._inputs()
            slots, (times, undecided) = self._slots(), self._times()
            items = Items(table.length, slots, times, None, columns)
            self.lookups, refused = batch.admit_lookups(
                Lookups(items, left_out, is_peek, inclusive),
                second_instants(undecided, table.length),
            )
            if refused != admission.ADMITTED and items.times and items.slots is not None:
                slot, ns = int(items.slots[refused]), int(items.times.values[refused])
                key = object_of(machine.core.keys, slot) if plan.key_fields else None
                ts, ns = self.time and self.time.at(refused), ns * items.times.scale
                raise record_errors.out_of_order(machine, key, ts, ns, refused, is_lookup=True)

    def _columns(self, fields: list[Field]) -> list[Column]:
        """The key's columns, or the time's. Only a peek may leave those out."""

        def each() -> list[Column]:
            return [self.table.column(field) for field in fields]

        return (_unless_left_out(self.table, fields, each) or []) if self._is_peek else each()

    def _inputs(self) -> tuple[list[Words | None], int]:
        """The batch's columns, and a bit for each that is left out. A query has no fields."""
        machine, table, plan = self._machine, self.table, self._machine.plan
        columns: list[Words | None] = [None] * machine.core.input_count
        rules = rules_of(machine, 0)
        for n in rules.inputs if self._is_peek else ():
            reader = functools.partial(field_values, machine, table, n)
            columns[n] = _unless_left_out(table, [plan.inputs[n].field], reader)
        for n in rules.scopes:
            reader = functools.partial(scope_slots, machine, table, n)
            columns[len(plan.inputs) + n] = _unless_left_out(
                table, plan.scopes[n].key_fields, reader
            )
        return columns, sum(1 << n for n, column in enumerate(columns) if column is None)

    def _slots(self) -> Slots:
        machine, slots = self._machine, own_slots(self._machine, self.table, self.keys)
        if slots is None:
            return np.full(self.table.length, NO_KEY if machine.core.keyed else 0, np.int32)
        for row in np.flatnonzero(slots == FOREIGN)[:1].tolist():
            parts = tuple(column.at(row) for column in self.keys)
            raise record_errors.foreign_lookup(parts if machine.plan.key_is_list else parts[0], row)
        return slots

    def _times(self) -> tuple[Stamps | None, Unsettled | None]:
        machine = self._machine
        if not machine.plan.timestamp:
            return None, None
        latest = machine.core.latest if machine.core.latest != NO_TIME else 0
        if self.time is None:
            return Stamps(np.full(self.table.length, latest)), None
        stamps, undecided = read_times(self.time, rules_of(machine, 0), self.keys)
        if undecided and not self._is_peek:
            raise self.time.refusal(int(undecided.rows[0]), _UNORDERED)
        if self._is_peek and not stamps.ascending and stamps.scale == 1:
            return Stamps(np.where(stamps.values == NO_TIME, latest, stamps.values)), undecided
        return stamps, undecided

    def passed(self, names: list[str]) -> dict[str, Any]:
        """Some of the frame's own columns, as columns of the result."""
        table = self.table
        return {name: table.passed(Column(table.own_column(name), Field(name))) for name in names}


def peek_frame(machine: Machine, frame: object, *, keep: Keep, reasons: bool) -> Any:
    """The row that each of a frame's records would get if it were the next one."""
    plan, titles = machine.plan, titles_of(machine, reasons)
    machine.prepare_lookups()
    with open_batch(machine, peeks=True) as batch:
        asked = LookupFrame(machine, batch, frame, is_peek=True, inclusive=True)
        table = asked.table
        beside = dict(zip(plan.key_titles, map(table.passed, asked.keys), strict=False))
        if plan.timestamp and asked.time:
            beside[plan.timestamp.title] = table.passed(asked.time)
        beside |= asked.passed(kept_names(plan, keep, table.all_names, titles))
        batch.admit(0, None, None, ending=False)
        columns = batch.step_lookups(asked.lookups, concludes=False)
        return Result(machine, batch, table, columns, []).answers(beside, asked.time, reasons)


def run_at(
    machine: Machine,
    frame: object,
    queries: object,
    copy: Callable[[], Machine],
    *,
    sources: Mapping[str, object] | None = None,
    inclusive: bool = False,
    reasons: bool = False,
    flush: bool = False,
    report: Report | None = None,
) -> Any:
    """Take a frame's records, and give a row for each query in place of theirs.

    `copy` gives a copy of the machine, for the queries that must see records which stay buffered.
    """
    if machine.plan.timestamp is None:
        raise ValueError('at= places queries by their time. Call t.timestamp("name") in build.')
    titles_of(machine, reasons)
    machine.prepare_lookups()
    with open_batch(machine) as batch:
        asked = LookupFrame(machine, batch, queries, is_peek=False, inclusive=inclusive)
        if clashes := set(asked.table.all_names) & set(output_titles(machine.plan, reasons)):
            raise ValueError(
                f"The queries have a column {min(clashes)!r}, and the result has an output of that "
                "name too. Rename one of the two."
            )
        beside, batch.report = asked.passed(asked.table.all_names), report
        reading = read(machine, table_of(frame, machine.core.records))
        kept = KeptColumns(machine, reading.table, False, ())
        reading = with_sources(machine, reading, sources)
        frame_step.admit(machine, batch, reading, flush)
        frame_step.accept(machine, batch, reading)
        with frame_step.keeping_records(machine, batch, reading):
            batch.release(reading.items().columns)
            columns = batch.step_lookups(asked.lookups)
        kept.hold_waiting()
        batch.finish()
        if len(rows := _ahead_of_the_buffer(machine, asked.lookups)):
            _answer_on_copy(machine, copy(), queries, inclusive, rows, columns)
        return Result(machine, batch, asked.table, columns, []).answers(beside, asked.time, reasons)


def _ahead_of_the_buffer(machine: Machine, lookups: Lookups) -> Any:
    """The rows of the queries that are later than a record which is still waiting."""
    _, slots, times, _, _ = lookups.items
    if not machine.core.buffered.count or times is None or slots is None:
        return ()
    waiting, _, rows = references.in_buffer(machine.core)
    first = waiting[0]
    if machine.core.clock != Clock.SHARED:  # Only the records of a query's own key matter.
        firsts = np.full(machine.core.blocks.count, NEVER)
        np.minimum.at(firsts, rows[:, 0], waiting)
        first = firsts[np.maximum(slots, 0)]
    return np.flatnonzero((times.values * times.scale + lookups.inclusive > first) & (slots >= 0))


def _answer_on_copy(
    machine: Machine, twin: Machine, queries: object, inclusive: bool, rows: Any, out: list[Floats]
) -> None:
    """Answer some queries again on a copy of the machine, whose buffer a flush empties."""
    twin.prepare_lookups()
    twin.core.drops_late = True  # The queries that have their answers may be late by now.
    with open_batch(twin) as batch:
        asked = LookupFrame(twin, batch, queries, is_peek=False, inclusive=inclusive)
        batch.admit(0, np.empty(0, np.int32), Stamps(np.empty(0, np.int64)), ending=True)
        batch.release([None] * twin.core.input_count)
        columns = batch.step_lookups(asked.lookups, concludes=False)
        for column, answers in zip(out, columns, strict=True):
            column[rows] = answers[rows]
        machine.core.worker.gaps = -1
        for node, first in zip(twin.plan.outputs, twin.layout.first_words, strict=True):
            for n, kind in enumerate([node.kind, *(field for _, field in node.kind.fields)]):
                if kind is LABEL and not twin.plan.triggers.is_event(node):
                    codes = out[first + n]
                    present = rows[~(np.isnan(out[first][rows]) | np.isnan(codes[rows]))]
                    labels = objects_of(twin.core.labels, codes[present].astype(np.int32))
                    codes[present] = codes_of(machine.core.labels, labels, tuples=False)
