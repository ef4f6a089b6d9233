"""A machine's state as the content of a snapshot. `docs/snapshot-format.md` describes it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tflo.adapters.rows import Row
from tflo.engine.core import FLUSHED, NO_TIME
from tflo.engine.machine import Machine
from tflo.engine.node import LABEL
from tflo.engine.objects import ints_of, objects_of
from tflo.errors import SnapshotError
from tflo.native.arrays import Ints, address, rows_at
from tflo.native.structs import WORD
from tflo.snapshots import codec, transfer
from tflo.snapshots.schema import COUNTERS, Schema, classes_of


def move_words(machine: Machine, slots: Ints, columns: Mapping[int, Ints], inward: bool) -> None:
    """Copy columns, each named by its word, out of some keys' blocks or into them."""
    table = np.array([(word, address(column)) for word, column in columns.items()], np.int64)
    transfer.move_words(
        machine.core, address(slots), len(slots), address(table), len(table), inward
    )


def content_of(machine: Machine, pending: Iterable[Row], cursor: object) -> dict[str, Any]:
    """Everything but the graph's description."""
    core, plan, schema = machine.core, machine.plan, Schema(machine)
    waiting = _waiting(machine)
    lasts = rows_at(core.blocks.data, core.blocks.count, core.block_size)[:, 0]
    live = lasts != NO_TIME
    owned = waiting["key"] >= 0
    live[waiting["key"][owned]] = True
    slots = np.flatnonzero(live)
    waiting["key"][owned] = np.searchsorted(slots, waiting["key"][owned])
    columns, rings = _state(machine, schema, slots)
    held = [columns[name] for name, scalar in schema.scalars.items() if scalar.held is LABEL]
    read = [waiting[f"input {n}"] for n, source in enumerate(plan.inputs) if source.kind is LABEL]
    rows = [
        (row.key, row.ts, [plan.shape.part(row.value, n) for n in range(len(plan.outputs))])
        for row in pending
    ]
    try:
        packed_cursor = codec.pack(cursor)
    except TypeError as error:
        raise SnapshotError(f"The cursor must be a msgpack value: {error}") from None
    return {
        "cursor": packed_cursor,
        "flushed": machine.outcome == FLUSHED,
        "shared_clock": bool(core.clocked and not core.own_clocks),
        "counters": {name: getattr(core, name) for name in COUNTERS},
        "time_sample": codec.pack(machine.time_sample[0]),
        "keys": _keys(machine, slots),
        "labels": codec.pack_keys(_renumber(machine, held + read)),
        "columns": _as_bytes({name: _narrowed(column) for name, column in columns.items()}),
        "rings": _as_bytes(rings),
        "waiting": _as_bytes(waiting),
        "rows": codec.pack(rows, classes_of(machine)),
    }


def _keys(machine: Machine, slots: Ints) -> Any:
    core = machine.core
    if not core.keyed:
        return codec.pack_keys([None] * len(slots))
    ints = ints_of(core.keys, slots)
    return (
        codec.pack_keys(objects_of(core.keys, slots)) if ints is None else _as_bytes({"ints": ints})
    )


def _narrowed(column: Ints) -> Any:
    largest = max(int(column.max(initial=0)), ~int(column.min(initial=0)))
    return column.astype(np.min_scalar_type(~largest), copy=False)


def _as_bytes(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: np.ascontiguousarray(a, a.dtype.newbyteorder("<")).view(np.uint8).data
        for name, a in arrays.items()
    }


def _state(
    machine: Machine, schema: Schema, slots: Ints
) -> tuple[dict[str, Ints], dict[str, Ints]]:
    words = schema.words
    columns = dict(zip(words, np.empty((len(words), len(slots)), np.int64), strict=True))
    move_words(machine, slots, {words[name]: columns[name] for name in words}, inward=False)
    rings = {}
    for name, queue in schema.queues.items():
        entries = int((columns[f"{name}.end"] - columns[f"{name}.head"]).sum())
        rings[name] = np.empty(entries * queue.width, np.int64)
        shape = queue.offset, queue.stride, queue.width
        transfer.move_entries(
            machine.core, address(slots), len(slots), *shape, address(rings[name]), False
        )
    return columns, rings


def _waiting(machine: Machine) -> dict[str, Ints]:
    """The buffered records, in the order in which they will run."""
    core, buffered = machine.core, machine.core.buffered
    items = np.empty((buffered.count, 3), np.int64)
    if buffered.count:
        transfer.list_waiting(core, address(items))
    items = items[np.lexsort((items[:, 1], items[:, 0]))]
    pool = rows_at(buffered.rows.data, buffered.rows.count, WORD * (1 + core.input_count))
    rows = np.full((len(items), pool.shape[1]), -1)  # As an input, -1 is a NaN.
    rows[items[:, 2] >= 0] = pool[items[items[:, 2] >= 0, 2]]
    inputs = {f"input {n}": rows[:, 1 + n] for n in range(core.input_count)}
    return {"key": rows[:, 0], "time": items[:, 0], "position": items[:, 1], **inputs}


def _renumber(machine: Machine, columns: list[Ints]) -> list[object]:
    """The labels in some columns, which are changed to index them."""
    floats = [column.view(np.float64) for column in columns]
    if not floats:
        return []
    used = np.unique(np.concatenate([column[~np.isnan(column)] for column in floats]))
    for column in floats:
        present = ~np.isnan(column)
        column[present] = np.searchsorted(used, column[present])
    return objects_of(machine.core.labels, used.astype(np.int32))
