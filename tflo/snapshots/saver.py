"""Turns a machine's state into a snapshot, as `docs/snapshot-format.md` describes."""

import io
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from tflo.adapters import naive_times, text_types
from tflo.adapters.frames.kept_columns import saved_values
from tflo.adapters.lookahead import saved_records
from tflo.adapters.record_store import record_of
from tflo.engine.state import FLUSHED, NO_TIME
from tflo.errors import SnapshotError
from tflo.execution import references
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.state_schema import COUNTERS, RARE_COUNTERS, classes_of
from tflo.plan.node import LABEL
from tflo.plan.triggers import Clock
from tflo.rows import SCALARS, Row
from tflo.serialization import codec
from tflo.snapshots import envelope, parts
from tflo.snapshots.envelope import Content

_PART_BYTES, _COLUMN_BYTES = 1 << 20, 1 << 12
"""A part may have so many bytes, or so many for each column, which keeps the names' share small."""


def write(out: Callable[[Any], object], machine: Machine, graph: Content, cursor: object) -> None:
    """Write a snapshot of a machine that the caller holds. `graph` has its description."""
    ranges: list[tuple[int, int, int]] = []
    for scope, keyspace in enumerate(machine.keyspaces):
        size = max(_PART_BYTES, _COLUMN_BYTES * len(keyspace.schema.words))
        for slots in parts.slots_with_state(keyspace):
            ranges += ((scope, run[0], run[-1] + 1) for run in parts.split(keyspace, slots, size))
    contents = (
        parts.part_of(machine, scope, *parts.slots_with_state(machine.keyspaces[scope], *bounds))
        for scope, *bounds in ranges
    )
    envelope.write(out, head_of(machine, graph, cursor), len(ranges), contents)


def snapshot_of(machine: Machine, graph: Content, cursor: object = None) -> bytes:
    """What `write` writes, as bytes."""
    out = io.BytesIO()
    write(out.write, machine, graph, cursor)
    return out.getvalue()


def head_of(machine: Machine, graph: Content, cursor: object) -> Content:
    """All the entries of a snapshot but its parts."""
    core, keyspaces = machine.core, machine.keyspaces
    rare = {name: count for name in RARE_COUNTERS if (count := getattr(core, name))}
    return graph | {
        "cursor": packed_cursor(cursor),
        "flushed": machine.outcome == FLUSHED,
        "shared_clock": bool(core.clock == Clock.SHARED),
        "counters": {name: getattr(core, field) for name, field in COUNTERS.items()} | rare,
        "time_sample": codec.pack(machine.time_sample[0]),
        **naive_times.entry_of(machine),
        **text_types.entry_of(machine),
        "held": [keyspace.schema.held for keyspace in keyspaces],
        "waits": list(map(_waits, keyspaces)),
        **_buffer(machine),
        "rows": parts.packed_records(_rows(machine), classes_of(machine.plan)),
        **_unreported(machine),
        **_optional("lookahead", saved_records(machine), "The next record of a merged source"),
    }


def _waits(keyspace: Keyspace) -> list[list[int]]:
    waits = keyspace.waits
    return [[int(number), int(waits[number])] for number in np.flatnonzero(waits != NO_TIME)]


def _buffer(machine: Machine) -> Content:
    """The entries for the buffered records, which are in the order in which they will run."""
    plan, (times, positions, rows) = machine.plan, references.in_buffer(machine.core)
    held = np.stack([rows[:, 0], positions], axis=1)[: len(rows) * plan.keeps_records]
    inputs, keys = list(rows.T[1:]), []
    for keyspace, column in zip(
        machine.keyspaces, [*inputs[len(plan.inputs) :], rows[:, 0]], strict=True
    ):
        is_known = column >= 0
        slots, column[is_known] = np.unique(column[is_known], return_inverse=True)
        keys.append(parts.keys_of(keyspace, keyspace.core.keys, slots))
    labelled = [inputs[n] for n, source in enumerate(plan.inputs) if source.kind is LABEL]
    columns = {"key": rows[:, 0], "time": times, "position": positions}
    unread = [[n, np.intersect1d(some, positions).tolist()] for n, some in machine.unread.items()]
    return {
        **_optional("unread", [[n, some] for n, some in unread if some], "An unread field"),
        "labels": parts.renumbered_labels(machine, labelled),
        "waiting": parts.as_bytes(columns | {f"input {n}": c for n, c in enumerate(inputs)}),
        "waiting_keys": keys,
        "records": parts.records_of(machine, held, slots),
        **_optional("kept", saved_values(machine, slots), "A kept column of a buffered record"),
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


def _rows(machine: Machine) -> list[Any]:
    plan = machine.plan

    def part(row: Row, index: int) -> Any:
        value, reader = plan.shape.part(row.value, index), plan.outputs[index].kind.reader
        return reader.saved(machine, value) if reader and value is not None else value

    return [
        (row.key, row.ts, [part(row, n) for n in range(len(plan.outputs))])
        for row in machine.undelivered.copy()
    ]


def packed_cursor(cursor: object) -> bytes:
    """A cursor as bytes, or a `SnapshotError`."""
    try:
        return codec.pack(cursor)
    except TypeError as error:
        message = f"A cursor's parts must be msgpack values or datetimes: {error}"
        raise SnapshotError(message) from None


def check_record(record: object) -> None:
    """Raise a `SnapshotError` if a graph that holds this record could take no snapshot."""
    fields = record if type(record) is dict else vars(record_of(record))
    if not SCALARS.issuperset(map(type, fields.values())):
        parts.packed_records([[[[[fields]]]]])  # It lies this deep in an undelivered match.
