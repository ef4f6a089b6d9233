"""Takes a frame through a machine, and makes the result frame."""

from collections import Counter
from typing import Any

import numpy as np

from tflo.adapters import encoding, problems, times
from tflo.adapters.columns import Column
from tflo.adapters.tables import Choice, Table, table_of
from tflo.engine import order, symbols
from tflo.engine.absent import Absent
from tflo.engine.core import LATE, NO_TIME
from tflo.engine.fields import field_of
from tflo.engine.machine import Floats, Machine, OpenBatch, Slots
from tflo.engine.node import CONDITION, LABEL, Node
from tflo.engine.objects import objects_of
from tflo.engine.plan import Plan
from tflo.engine.values import reasons_of
from tflo.native.arena import owned

_REASON_NAMES = [member.name for member in Absent]


def run_frame(machine: Machine, frame: object, *, reasons: bool, flush: bool) -> Any:
    """The results of a frame's records, as a frame of the same library."""
    plan = machine.plan
    _check_titles(plan, reasons)
    with machine.batch() as batch:
        table = table_of(frame, machine.core.records)
        keys = [table.column(field) for field in plan.key_fields]
        time = table.column(plan.timestamp.field) if plan.timestamp else None
        inputs = [
            _labels(machine, table.column(source.field))
            if source.kind is LABEL
            else table.column(source.field).numbers()
            for source in plan.inputs
        ]
        _admit(machine, batch, table, keys, time)
        columns = dict(zip(plan.key_titles, map(table.passed, keys), strict=True))
        if plan.timestamp and time:
            columns[plan.timestamp.title] = table.passed(time)
        outputs = batch.step(inputs)
        for n, (name, values) in enumerate(zip(plan.shape.names, outputs, strict=True)):
            columns[name] = _result(machine, table, plan.outputs[n], values, machine.has_gaps(n))
            if reasons:
                why = Choice(_REASON_NAMES, reasons_of(values) - 1)
                columns[f"{name}_absent"] = table.choices(why)
        result = table.frame(columns)
        machine.finish(flush)
    return result


def _check_titles(plan: Plan, reasons: bool) -> None:
    titles = [*plan.key_titles, *plan.shape.names]
    if plan.timestamp and plan.timestamp.field not in plan.key_fields:
        titles.append(plan.timestamp.title)
    if reasons:
        titles += [f"{name}_absent" for name in plan.shape.names]
    title, count = Counter(titles).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The result would have two columns named {title!r}. "
            "Return a dict from build, and give the output another name."
        )


def _labels(machine: Machine, column: Column) -> Floats:
    numbers = column.symbols(machine.core.labels, machine.plan.options.lanes)
    return np.where(numbers < 0, np.nan, numbers)


def _slots(machine: Machine, table: Table, keys: list[Column]) -> Slots | None:
    threads = machine.plan.options.lanes
    if not machine.plan.key_is_list:
        return keys[0].symbols(machine.core.keys, threads, tuples=True) if keys else None
    parts = owned(symbols.Symbols, table)
    symbols.seed(parts)
    return encoding.of_tuples(
        machine.core.keys, parts, [key.symbols(parts, threads) for key in keys]
    )


def _admit(
    machine: Machine, batch: OpenBatch, table: Table, keys: list[Column], time: Column | None
) -> None:
    plan, core = machine.plan, machine.core
    stamps = time.times(times.scale_of(plan)) if time else None
    refused = batch.admit(table.length, _slots(machine, table, keys), stamps)
    if batch.slots is None or stamps is None or time is None:
        return
    if refused != order.ADMITTED:
        key = objects_of(core.keys, batch.slots[refused : refused + 1])[0] if keys else None
        behind = NO_TIME if stamps.values[refused] == NO_TIME else core.batch.behind
        raise problems.out_of_order(plan, key, time.at(refused), behind, table.start + refused)
    if core.batch.late and plan.options.on_late:
        for record in table.records(np.flatnonzero(batch.slots == LATE)):
            plan.options.on_late(record)


def _result(machine: Machine, table: Table, node: Node, values: Floats, gaps: bool) -> Any:
    kind = node.kind
    if kind is CONDITION:
        return table.conditions(values)
    if kind is not LABEL:
        return table.numbers(values, gaps)
    codes = np.where(np.isnan(values), -1, values).astype(np.int64)
    used = np.flatnonzero(np.bincount(codes + 1)[1:])
    places = np.full(used[-1] + 2 if len(used) else 1, -1)
    places[used] = np.arange(len(used))
    source = field_of(node)
    presumed = str if len(used) or callable(source.source) else table.column(source).label_type()
    return table.choices(Choice(objects_of(machine.core.labels, used), places[codes], presumed))
