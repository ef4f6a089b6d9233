"""`keep=`: input columns beside each record's row, also if the record waits for a later frame."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.tables import Table
from tflo.execution import references
from tflo.execution.machine import Machine
from tflo.native.arrays import Ints, Slots, array_at
from tflo.plan.fields import Field
from tflo.plan.plan import Plan

Keep = bool | str | Iterable[str] | None
Handles = NDArray[np.complex128]


def _handles(slots: Ints, positions: Ints) -> Handles:
    """What identifies each record. Records that were restored from two shards can share a position.

    The pairs are complex numbers because NumPy sorts and searches those quickly.
    """
    return positions + 1j * slots


class WaitingValues(NamedTuple):
    """One kept column's values for the records that waited in the buffer after the last frame."""

    handles: Handles
    values: Any
    """A column of the frame's library or, after a restore, a list."""


def kept_names(
    plan: Plan, keep: Keep, present: Iterable[str], titles: Collection[str]
) -> list[str]:
    """The columns that `keep` asks for, given the frame's columns and those of the result."""
    if keep is None or keep is False:
        return []
    if keep is not True and not isinstance(keep, Iterable):
        raise TypeError(f"keep must be True or a list of column names, but is {keep!r}.")
    asked = present if keep is True else [keep] if isinstance(keep, str) else keep
    fields = [*plan.key_fields, *([plan.timestamp.field] if plan.timestamp else [])]
    shown = [field.source for field in fields]
    names = [name for name in dict.fromkeys(asked) if name not in shown]
    if clashes := [name for name in names if name in titles]:
        raise ValueError(
            f"The input column {clashes[0]!r} cannot be kept, because the result has a column of "
            "that name too. Rename one of the two, or give keep= a list of the other columns."
        )
    return names


class KeptColumns:
    """The kept columns of one frame. Making it checks the names, and changes no state."""

    def __init__(self, machine: Machine, table: Table, keep: Keep, titles: Collection[str]) -> None:
        self._machine, self._table = machine, table
        self._columns: dict[str, Any] = {}
        """Each column of the frame, followed by its values for the records that were waiting."""
        for name in kept_names(machine.plan, keep, table.all_names, titles) if keep else ():
            column, waiting = table.own_column(name), machine.kept.get(name)
            self._columns[name] = table.extended(column, waiting.values) if waiting else column

    def __bool__(self) -> bool:
        return bool(self._columns)

    def row_for_row(self) -> dict[str, Any]:
        """The columns of a result that matches its input row for row."""
        table = self._table
        return {n: table.passed(Column(table.own_column(n), Field(n))) for n in self._columns}

    def beside(self, items: Slots, positions: Ints) -> dict[str, Any]:
        """The columns of a result, given its rows' positions. Its last rows are `items`."""
        batch, slots = self._machine.core.batch, np.full(len(positions), -1)
        if self._machine.kept:
            of_items = np.append(array_at(batch.slots, batch.count, np.int32), -1)
            slots[len(slots) - len(items) :] = of_items[np.maximum(items, -1)]
        return {
            name: self._table.taken(column, self._rows(name, positions, slots))
            for name, column in self._columns.items()
        }

    def hold_waiting(self) -> None:
        """After the step, hold the values of the records that wait, and let go of the others."""
        machine = self._machine
        if not machine.core.buffers or not (self._columns or machine.kept):
            return
        slots, positions = _buffered(machine)
        waiting = _handles(slots, positions)
        held = {
            name: values
            for name, values in machine.kept.items()
            if name not in self._columns and np.isin(values.handles, waiting).any()
        }
        for name, column in self._columns.items():
            rows = self._rows(name, positions, slots)
            if (found := rows >= 0).any():
                held[name] = WaitingValues(waiting[found], self._table.taken(column, rows[found]))
        machine.kept = held

    def _rows(self, name: str, positions: Ints, slots: Ints) -> Ints:
        """Where some records are in a column of `_columns`, or -1 for one that it lacks."""
        rows = np.maximum(self._table.rows_of(positions), -1)
        if waiting := self._machine.kept.get(name):
            earlier = np.flatnonzero((rows < 0) & (positions >= 0) & (slots >= 0))
            wanted, order = _handles(slots[earlier], positions[earlier]), waiting.handles.argsort()
            places = order.take(waiting.handles.searchsorted(wanted, sorter=order), mode="clip")
            found = waiting.handles[places] == wanted
            rows[earlier[found]] = self._table.length + places[found]
        return rows


def _buffered(machine: Machine) -> tuple[Ints, Ints]:
    """The slots and positions of the graph's own main records that wait in the buffer."""
    _, positions, rows = references.in_buffer(machine.core)
    own = (rows[:, 0] >= 0) & (positions >= 0)
    return rows[own, 0], positions[own]


def saved_values(machine: Machine, slots: Ints) -> list[Any]:
    """For a snapshot: each waiting record's index in `slots`, its position and its kept values."""
    if not machine.kept:
        return []
    waiting, positions = _buffered(machine)
    fields: dict[complex, dict[str, Any]] = {n: {} for n in _handles(waiting, positions).tolist()}
    for name, held in machine.kept.items():
        values = Column(held.values, Field(name)).exact_values()
        for handle, value in zip(held.handles.tolist(), values, strict=True):
            if handle in fields:
                fields[handle][name] = value
    keys = np.searchsorted(slots, waiting).tolist()
    return [
        list(one) for one in zip(keys, positions.tolist(), fields.values(), strict=True) if one[2]
    ]


def restored_values(
    records: Mapping[tuple[int, int], Mapping[str, Any]],
) -> dict[str, WaitingValues]:
    """What a machine holds, given the kept values of each waiting record by slot and position."""
    columns: dict[str, dict[tuple[int, int], Any]] = {}
    for place, record in records.items():
        for name in record:
            columns.setdefault(name, {})[place] = record[name]
    return {
        name: WaitingValues(_handles(*np.array(list(column), np.int64).T), list(column.values()))
        for name, column in columns.items()
    }
