"""`forget`: erases the keys that have some values, with all that a graph holds for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tflo.adapters import look_alikes, lookahead
from tflo.adapters.field_paths import find
from tflo.adapters.record_store import record_store_of
from tflo.engine import batch_steps, dictionaries, reorder_buffer, watermarks
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import code_of, codes_of, is_same, objects_of, plain
from tflo.engine.state import NEVER, Core
from tflo.engine.timers import Alarm
from tflo.errors import FieldError
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.native.arena import owned
from tflo.native.arrays import Ints, address, rows_at
from tflo.native.jit import entry
from tflo.native.memory import ints, octets
from tflo.native.structs import WORD
from tflo.plan.scope import Scope
from tflo.rows import Tick, drained


@entry
def _keep_those_with(keys: Dictionary, index: int, probe: Dictionary, marks: int) -> None:
    """Clear the mark of each key whose part at an index is not the one value of `probe`."""
    for code in range(keys.entries.count):
        if octets(marks)[code]:
            octets(marks)[code] = dictionaries.has_part(keys, code, index, probe)


@entry
def drop_buffered(core: Core, marks: int) -> None:
    """Take records out of the buffer. `marks` has a byte for each of its rows, 1 for those."""
    reorder_buffer.drop_rows(core, marks)


@entry
def _erase(core: Core, slots: int, count: int) -> None:
    for index in range(count):
        watermarks.expire(core, core.worker, ints(slots)[index])
        if core.clock:
            watermarks.requeue(core, ints(slots)[index])
    batch_steps.forget_unused(core, core.worker.expired)


def _places(scope: Scope, values: Mapping[str, object]) -> dict[int, object] | None:
    """The values by their places in a scope's key, or None if the key lacks one of the fields."""
    places = {title: n for n, title in enumerate(scope.key_titles)}
    places |= {field.source: n for n, field in enumerate(scope.key_fields)}  # type: ignore[misc]
    return (
        {places[name]: values[name] for name in values} if values.keys() <= places.keys() else None
    )


def _slots_with(keyspace: Keyspace, parts: dict[int, object]) -> Ints:
    scope, keys = keyspace.plan, keyspace.core.keys
    if len(parts) == len(scope.key_fields):
        code = code_of(
            keys, tuple(parts[n] for n in sorted(parts)) if scope.key_is_list else parts[0]
        )
        return np.array([code] * (code >= 0), np.int64)
    marks = np.ones(keys.entries.count, np.bool_)
    for index, value in parts.items():
        probe = owned(Dictionary, marks)
        codes_of(probe, [value], tuples=True)
        _keep_those_with(keys, index, probe, address(marks))
    return np.flatnonzero(marks)


def _find(keyspace: Keyspace, values: Mapping[str, object]) -> Ints:
    """The slots of the keys to erase. To pass over a key that looks like one would be silent."""
    if (parts := _places(keyspace.plan, values)) is None:
        return np.empty(0, np.int64)
    for index, value in parts.items():
        for twin in look_alikes.twins_of(value):
            if len(_slots_with(keyspace, parts | {index: twin})):
                name, reason = keyspace.plan.key_titles[index], look_alikes.key_reason(twin, value)
                message = f"forget was given {value!r} for {name!r}, but {reason}."
                raise FieldError(message, field=name)
    return _slots_with(keyspace, parts)


def _checked(machine: Machine, values: object) -> dict[str, object]:
    if not isinstance(values, Mapping) or not values:
        raise TypeError(
            f'forget needs values by field, such as {{"card": "c7"}}, but got {values!r}.'
        )
    scopes = [keyspace.plan for keyspace in reversed(machine.keyspaces)]
    if all(_places(scope, values) is None for scope in scopes):
        keys = ", ".join(
            dict.fromkeys(str(scope.key_titles) for scope in scopes if scope.key_fields)
        )
        raise FieldError(
            f"No key of the graph has the fields {list(values)}. Its keys are: {keys or 'none'}."
        )
    checked = {}
    for name, value in values.items():
        try:
            checked[name] = plain(value, tuples=True)
            if checked[name] is None:
                raise ValueError("a null is no key")
        except (TypeError, ValueError) as reason:
            raise FieldError(
                f"forget was given {value!r} for {name!r}, but {reason}.", field=name
            ) from None
    return checked


def _count_timers(machine: Machine, slots: Ints) -> int:
    core, layout = machine.core, machine.layout
    count: Any = 0
    blocks = rows_at(core.blocks.data, core.blocks.count, layout.size)
    for node, number in layout.numbers.items():
        if node.op.timers is Alarm:
            count += np.count_nonzero(
                blocks[slots, layout.offset_of(f"t{number}.due") // WORD] != NEVER
            )
        elif node.op.timers:
            count += blocks[slots, layout.offset_of(f"t{number}.live") // WORD].sum()
    return int(count)


def _named_keys(keyspace: Keyspace, slots: Ints) -> set[object]:
    """Some keys, each in a form that is the same in all scopes that have its fields."""
    fields, keys = keyspace.plan.key_fields, objects_of(keyspace.core.keys, slots)
    parts: list[Any] = keys if keyspace.plan.key_is_list else [[key] for key in keys]
    return {frozenset(zip(fields, key, strict=True)) for key in parts}


def forget(machine: Machine, given: object) -> int:
    """Erase the keys of all scopes that have some values, and count them. The caller holds it."""
    core, values = machine.core, _checked(machine, given)
    found = [_find(keyspace, values) for keyspace in machine.keyspaces]
    erased = set().union(*map(_named_keys, machine.keyspaces, found))
    if not erased and (several := [name for name, value in values.items() if type(value) is tuple]):
        raise FieldError(
            f"forget was given several values for {several[0]!r}, and no key is such a tuple. "
            "Call it once for each value.",
            field=several[0],
        )
    erase(machine, found)
    _forget_objects(machine, values)
    # The next checkpoint replaces all earlier parts, which may even hold a key that has expired.
    core.changes.are_noted = False
    return len(erased)


def erase(machine: Machine, found: list[Ints]) -> None:
    """Erase the keys in some slots of each scope, with their timers and buffered records."""
    core = machine.core
    core.worker.timers -= _count_timers(machine, found[-1])
    if core.buffered.count:
        rows = rows_at(
            core.buffered.rows.data, core.buffered.rows.count, WORD * (1 + core.input_count)
        )
        columns = [*rows.T[1 + len(machine.plan.inputs) :], rows.T[0]]
        marks = np.any([np.isin(*pair) for pair in zip(columns, found, strict=True)], axis=0)
        drop_buffered(core, address(marks))
    for keyspace, slots in zip(machine.keyspaces, found, strict=True):
        _erase(keyspace.core, address(slots), len(slots))


def _forget_objects(machine: Machine, values: Mapping[str, object]) -> None:
    """Drop the rows, errors and whole records that Python holds for the erased keys."""
    plan, parts = machine.plan, _places(machine.plan, values)

    def stays(key: Any) -> bool:
        whole = key if plan.key_is_list else [key]
        return parts is None or key is None or not all(is_same(whole[n], parts[n]) for n in parts)

    def has_values(fields: Mapping[str, object] | None) -> bool:
        return fields is not None and all(is_same(find(fields, n), values[n]) for n in values)

    rows = [row for row in drained(machine.undelivered) if stays(row.key)]
    machine.undelivered.extendleft(reversed(rows))
    machine.rejections[:] = [
        r for r in machine.rejections if stays(r.key) and not has_values(r.fields)
    ]
    machine.lookahead[:] = [
        held
        for held in machine.lookahead
        if type(held.record) is Tick or not has_values(lookahead.fields_of(machine, *held[1:]))
    ]
    machine.drop_released_receipts()
    if plan.keeps_records:
        record_store_of(machine).collect(always=True)
