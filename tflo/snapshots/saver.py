"""Turns a machine's state into a snapshot's content, as `docs/snapshot-format.md` describes."""

import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflo.adapters.frames.kept_columns import saved_values
from tflo.adapters.lookahead import saved_records
from tflo.adapters.record_store import record_of, record_store_of
from tflo.engine.python_values import ints_of, objects_of
from tflo.engine.state import FLUSHED, NO_TIME
from tflo.errors import SnapshotError
from tflo.execution import references
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.state_schema import COUNTERS, Queue, Schema, classes_of
from tflo.native.arrays import Ints, address, rows_at
from tflo.plan.node import LABEL
from tflo.plan.triggers import Clock
from tflo.rows import SCALARS, Row
from tflo.serialization import codec
from tflo.snapshots import transfer


def move_words(keyspace: Keyspace, slots: Ints, columns: Mapping[int, Ints], inward: bool) -> None:
    """Copy columns out of some keys' blocks, or into them. Each is keyed by its word's index."""
    table = np.array([(word, address(column)) for word, column in columns.items()], np.int64)
    transfer.move_words(
        keyspace.core, address(slots), len(slots), address(table), len(table), inward
    )


def move_entries(
    keyspace: Keyspace, slots: Ints, queue: Queue, entries: Ints, inward: bool
) -> None:
    """Copy the entries of one ring out of some keys' blocks, or into them."""
    ring = queue.offset, queue.stride, queue.width
    transfer.move_entries(
        keyspace.core, address(slots), len(slots), *ring, address(entries), inward
    )


class _ScopeState:
    """The state of one scope's keys as columns. `waiting` has the slots of buffered records."""

    def __init__(self, keyspace: Keyspace, waiting: Ints) -> None:
        core, schema, owned = keyspace.core, Schema(keyspace), waiting >= 0
        live = rows_at(core.blocks.data, core.blocks.count, core.block_size)[:, 0] != NO_TIME
        live[waiting[owned]] = True
        self._keyspace, self.slots = keyspace, np.flatnonzero(live)
        waiting[owned] = np.searchsorted(self.slots, waiting[owned])
        self._columns, self._rings = columns, rings = _state(keyspace, schema, self.slots)
        self.labels = [columns[name] for name, s in schema.scalars.items() if s.held is LABEL]
        """The columns that hold labels."""
        for name, queue in schema.queues.items():
            self.labels += (rings[name][word :: queue.width] for word in queue.labels)

    def content(self) -> dict[str, Any]:
        """The scope's entries in a snapshot."""
        return {
            "keys": _keys(self._keyspace, self.slots),
            "columns": _as_bytes({name: _narrowed(c) for name, c in self._columns.items()}),
            "rings": _as_bytes(self._rings),
        }


def content_of(machine: Machine, cursor: object) -> dict[str, Any]:
    """The entries of a snapshot, except for the graph's description."""
    core, plan, waiting = machine.core, machine.plan, _waiting(machine)
    keys = [*(f"input {n}" for n in range(len(plan.inputs), core.input_count)), "key"]
    *others, own = map(_ScopeState, machine.keyspaces, (waiting[name] for name in keys))
    read = [waiting[f"input {n}"] for n, source in enumerate(plan.inputs) if source.kind is LABEL]
    labels = _renumber(machine, [*(c for each in (*others, own) for c in each.labels), *read])
    slots, side_records = own.slots, {"side_records": core.side_records} if plan.sources else {}
    return {
        "cursor": _packed_cursor(cursor),
        "flushed": machine.outcome == FLUSHED,
        "shared_clock": bool(core.clock == Clock.SHARED),
        "counters": {name: getattr(core, field) for name, field in COUNTERS.items()} | side_records,
        "time_sample": codec.pack(machine.time_sample[0]),
        **own.content(),
        **({"scopes": [each.content() for each in others]} if others else {}),
        "labels": codec.pack_keys(labels),
        "waiting": _as_bytes(waiting),
        "rows": _packed_records(_rows(machine), classes_of(machine)),
        "records": _packed_records(_records(machine, slots)),
        **_unreported(machine),
        **_optional("kept", saved_values(machine, slots), "A kept column of a buffered record"),
        **_optional("lookahead", saved_records(machine), "The next record of a merged source"),
    }


def _optional(name: str, records: list[Any], what: str) -> dict[str, bytes]:
    """An entry that a snapshot has only if there are any such records."""
    try:
        return {name: codec.pack(records, encodes=True)} if records else {}
    except (TypeError, ValueError) as error:
        raise SnapshotError(f"{what} cannot be saved. {error}") from None


def _unreported(machine: Machine) -> dict[str, bytes]:
    """The rejections and receipts, which a snapshot has only if there are any."""
    machine.drop_released_receipts()
    rejections = [
        ["".join(traceback.format_exception_only(error)).strip(), *rest]
        for error, *rest in machine.rejections
    ]
    entries = {"rejections": rejections, "receipts": list(machine.receipts.items())}
    return {name: codec.pack(entry) for name, entry in entries.items() if entry}


def _keys(keyspace: Keyspace, slots: Ints) -> Any:
    core = keyspace.core
    if not core.keyed:
        return codec.pack_keys([None] * len(slots))
    ints = ints_of(core.keys, slots)
    if ints is None:
        return codec.pack_keys(objects_of(core.keys, slots))
    return _as_bytes({"ints": ints})


def _narrowed(column: Ints) -> Any:
    """A column in the narrowest signed type that holds it."""
    lowest = min(int(column.min(initial=0)), -1 - int(column.max(initial=0)))
    return column.astype(np.min_scalar_type(lowest), copy=False)


def _as_bytes(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: np.ascontiguousarray(a, a.dtype.newbyteorder("<")).view(np.uint8).data
        for name, a in arrays.items()
    }


def _state(
    keyspace: Keyspace, schema: Schema, slots: Ints
) -> tuple[dict[str, Ints], dict[str, Ints]]:
    words = schema.words
    columns = dict(zip(words, np.empty((len(words), len(slots)), np.int64), strict=True))
    move_words(keyspace, slots, {words[name]: columns[name] for name in words}, inward=False)
    rings = {}
    for name, queue in schema.queues.items():
        entries = int((columns[f"{name}.end"] - columns[f"{name}.head"]).sum())
        rings[name] = np.empty(entries * queue.width, np.int64)
        move_entries(keyspace, slots, queue, rings[name], inward=False)
    return columns, rings


def _waiting(machine: Machine) -> dict[str, Ints]:
    """The buffered records, in the order in which they will run."""
    times, positions, rows = references.in_buffer(machine.core)
    inputs = {f"input {n}": column for n, column in enumerate(rows.T[1:])}
    return {"key": rows[:, 0], "time": times, "position": positions, **inputs}


def _rows(machine: Machine) -> list[Any]:
    plan = machine.plan

    def part(row: Row, index: int) -> Any:
        value, reader = plan.shape.part(row.value, index), plan.outputs[index].kind.reader
        return reader.saved(machine, value) if reader and value is not None else value

    return [
        (row.key, row.ts, [part(row, n) for n in range(len(plan.outputs))])
        for row in machine.undelivered.copy()
    ]


def _records(machine: Machine, slots: Ints) -> list[Any]:
    """The records that the state refers to, each as its key's index, position and fields."""
    if not machine.plan.keeps_records:
        return []
    store = record_store_of(machine)
    held = np.unique(np.stack(store.held(), axis=1), axis=0).tolist()
    keys = np.searchsorted(slots, [slot for slot, _ in held]).tolist()
    return [[key, p, vars(store.get(slot, p))] for key, (slot, p) in zip(keys, held, strict=True)]


def _packed_cursor(cursor: object) -> bytes:
    try:
        return codec.pack(cursor)
    except TypeError as error:
        message = f"A cursor's parts must be msgpack values or datetimes: {error}"
        raise SnapshotError(message) from None


def _packed_records(value: object, classes: Sequence[type] = ()) -> bytes:
    try:
        return codec.pack(value, classes, encodes=True)
    except (TypeError, ValueError) as error:
        raise SnapshotError(f"A record that a pattern holds cannot be saved. {error}") from None


def check_record(record: object) -> None:
    """Raise a `SnapshotError` if a graph that holds this record could take no snapshot."""
    fields = record if type(record) is dict else vars(record_of(record))
    if not SCALARS.issuperset(map(type, fields.values())):
        _packed_records([[[[[fields]]]]])  # It lies this deep in an undelivered match.


def _renumber(machine: Machine, columns: list[Ints]) -> list[object]:
    """Return the labels that some columns use, and rewrite their codes to index that list."""
    floats = [column.view(np.float64) for column in columns]
    if not floats:
        return []
    used = np.unique(np.concatenate([column[~np.isnan(column)] for column in floats]))
    for column in floats:
        present = ~np.isnan(column)
        column[present] = np.searchsorted(used, column[present])
    return objects_of(machine.core.labels, used.astype(np.int32))
