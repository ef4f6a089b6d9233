"""Cuts the keys' state into parts of bounded size, each of which holds some keys as columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tflo.adapters.record_store import record_store_of
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import ints_of, objects_of
from tflo.engine.state import NO_TIME
from tflo.errors import SnapshotError
from tflo.execution import references
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.state_schema import Queue
from tflo.native.arrays import Ints, address, rows_at
from tflo.native.structs import WORD
from tflo.plan.node import LABEL
from tflo.plan.triggers import Clock
from tflo.serialization import codec
from tflo.snapshots import transfer
from tflo.snapshots.envelope import Content

Columns = dict[str, Ints]
_SLOTS_AT_A_TIME = 1 << 17
_KEY_WORDS = 2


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


def lasts_of(keyspace: Keyspace) -> Ints:
    """A view of each slot's latest time, which is `NO_TIME` if it has taken no step."""
    core = keyspace.core
    return rows_at(core.blocks.data, core.blocks.count, core.block_size)[:, 0]


def have_state(keyspace: Keyspace, slots: Ints | slice) -> Any:
    """Whether a part must hold each of some keys. A key's own watermark is state too."""
    core = keyspace.core
    blocks = rows_at(core.blocks.data, core.blocks.count, core.block_size)
    found = blocks[slots, 0] != NO_TIME
    if core.buffers and core.clock != Clock.SHARED:
        found |= blocks[slots, keyspace.layout.offset_of("waiting.count") // WORD] > 0
    return found


def slots_with_state(keyspace: Keyspace, start: int = 0, stop: int | None = None) -> Iterator[Ints]:
    """The slots in a range whose keys have state, a limited number at a time."""
    stop = keyspace.core.blocks.count if stop is None else stop
    for first in range(start, stop, _SLOTS_AT_A_TIME):
        some = slice(first, min(first + _SLOTS_AT_A_TIME, stop))
        yield first + np.flatnonzero(have_state(keyspace, some))


def split(keyspace: Keyspace, slots: Ints, size: int) -> Iterator[Ints]:
    """Runs of some slots, each of one key or with about `size` bytes of state at most."""
    schema = keyspace.schema
    places = (word for queue in schema.queues.values() for word in (queue.offset, queue.width))
    rings, words = np.array([len(schema.queues), *places]), len(schema.words) + _KEY_WORDS
    while len(slots):
        some = keyspace.core, address(slots), len(slots)
        count = transfer.count_fitting(*some, address(rings), words, size // WORD)
        yield slots[:count]
        slots = slots[count:]


def part_of(machine: Machine, scope: int, slots: Ints) -> Content:
    """The part that holds some keys of a scope. Their slots are in ascending order."""
    keyspace = machine.keyspaces[scope]
    schema = keyspace.schema
    columns, rings = state_of(keyspace, slots, list(schema.words), list(schema.queues))
    labelled = [columns[name] for name, scalar in schema.scalars.items() if scalar.held is LABEL]
    for name, queue in schema.queues.items():
        labelled += (rings[name][word :: queue.width] for word in queue.labels)
    held = np.empty((0, 2), np.int64)
    if keyspace is machine and machine.plan.keeps_records:
        held = references.in_rings(machine.core, machine.plan, machine.layout, slots)
    return {
        "scope": scope,
        "keys": keys_of(keyspace, keyspace.core.keys, slots),
        "labels": renumbered_labels(machine, labelled),
        "columns": as_bytes({name: _narrowed(column) for name, column in columns.items()}),
        "rings": as_bytes(rings),
        "records": records_of(machine, held, slots),
    }


def state_of(
    keyspace: Keyspace, slots: Ints, names: Sequence[str], queues: Sequence[str]
) -> tuple[Columns, Columns]:
    """Some columns and rings of some keys. The columns include the rings' heads and ends."""
    schema = keyspace.schema
    columns = dict(zip(names, np.empty((len(names), len(slots)), np.int64), strict=True))
    move_words(keyspace, slots, {schema.words[name]: columns[name] for name in names}, inward=False)
    rings = {}
    for name in queues:
        entries = int((columns[f"{name}.end"] - columns[f"{name}.head"]).sum())
        rings[name] = np.empty(entries * schema.queues[name].width, np.int64)
        move_entries(keyspace, slots, schema.queues[name], rings[name], inward=False)
    return columns, rings


def keys_of(keyspace: Keyspace, keys: Dictionary, codes: Ints) -> Any:
    """Some of a scope's keys, as a snapshot holds them."""
    if not keyspace.core.keyed:
        return codec.pack_keys([None] * len(codes))
    ints = ints_of(keys, codes)
    return codec.pack_keys(objects_of(keys, codes)) if ints is None else as_bytes({"ints": ints})


def _narrowed(column: Ints) -> Any:
    """A column in the narrowest signed type that holds it."""
    lowest = min(int(column.min(initial=0)), -1 - int(column.max(initial=0)))
    return column.astype(np.min_scalar_type(lowest), copy=False)


def as_bytes(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Each array as little-endian bytes."""
    return {
        name: np.ascontiguousarray(a, a.dtype.newbyteorder("<")).view(np.uint8).data
        for name, a in arrays.items()
    }


def records_of(machine: Machine, held: Ints, slots: Ints) -> bytes:
    """The records in some rows of (slot, position), each with its key's index in `slots`."""
    pairs = np.unique(held[(held >= 0).all(axis=1)], axis=0).tolist() if len(held) else []
    keys = np.searchsorted(slots, [slot for slot, _ in pairs]).tolist()
    get = record_store_of(machine).get if pairs else None
    return packed_records(
        [[key, p, vars(get(slot, p))] for key, (slot, p) in zip(keys, pairs, strict=True) if get]
    )


def packed_records(value: object, classes: Sequence[type] = ()) -> bytes:
    """A value that holds users' records, as bytes."""
    try:
        return codec.pack(value, classes, encodes=True)
    except (TypeError, ValueError) as error:
        raise SnapshotError(f"A record that a pattern holds cannot be saved. {error}") from None


def renumbered_labels(machine: Machine, columns: list[Ints]) -> bytes:
    """The labels that some columns use. This rewrites their codes to index that list."""
    floats = [column.view(np.float64) for column in columns]
    if not floats:
        return codec.pack_keys([])
    used = np.unique(np.concatenate([column[~np.isnan(column)] for column in floats]))
    for column in floats:
        present = ~np.isnan(column)
        column[present] = np.searchsorted(used, column[present])
    return codec.pack_keys(objects_of(machine.core.labels, used.astype(np.int32)))
