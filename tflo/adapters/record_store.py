"""Stores whole input records for as long as a pattern or the reorder buffer refers to them.

Compiled state refers to a record by its key's slot and its position. Together they are its handle.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from tflo.adapters import record_errors
from tflo.engine.state import SLOT_BITS
from tflo.execution import references
from tflo.execution.machine import Machine
from tflo.native import cpython as py
from tflo.native.arrays import Ints
from tflo.native.jit import native
from tflo.native.memory import external, ints, spill
from tflo.native.structs import WORD, Struct
from tflo.rows import SCALARS, Record, detached

QUICK_POSITIONS = 1 << 62 - SLOT_BITS
"""Below this position, a record's handle fits in an int64."""
_CHUNK = 1024
_SPARE = 64
_DICT_NAME = "__dict__"
_next_item = external("PyDict_Next", "i:pppp")
_contains = external("PySet_Contains", "i:pp")


class Frame(Protocol):
    """What the store needs of a frame that is being stepped."""

    start: int
    positions: Ints | None

    @property
    def length(self) -> int:
        """The number of rows."""

    def rows_of(self, positions: Ints) -> Ints:
        """The row at each position."""

    def records(self, rows: Ints, nulls: bool) -> Iterator[Record]:
        """The given rows as records."""


def record_of(record: Any) -> Record:
    """A read-only copy of a mapping's items, or of an object's fields."""
    if type(record) is Record:
        return record
    if (names := _declared(record.__class__)) is not None:
        return Record({name: getattr(record, name) for name in names})
    if isinstance(record, Mapping):
        return Record(record)
    if record_errors.has_items(record):
        return Record({name: record[name] for name in record_errors.fields_of(record)})
    return Record({name: getattr(record, name) for name in _attributes(record)})


@functools.lru_cache(maxsize=256)
def _declared(kind: Any) -> list[str] | None:
    """The fields of a dataclass whose instances are read by attribute."""
    if dataclasses.is_dataclass(kind) and not (
        hasattr(kind, "keys") and hasattr(kind, "__getitem__")
    ):
        return [field.name for field in dataclasses.fields(kind)]
    return None


def _attributes(record: Any) -> list[str]:
    return [
        name for name in record_errors.fields_of(record) if not callable(getattr(record, name, len))
    ]


class StoreView(Struct):
    """The part of a `RecordStore` that compiled code uses. All but `capacity` are objects."""

    capacity: int  # how many records may be stored before a collection is due
    records: int  # the dict of stored records, by handle
    current: int  # a list that holds the record that is being pushed
    copy: int  # a list that holds that record's `Record`, or None until one is needed
    record_type: int
    dict_name: int  # the text "__dict__"
    scalars: int  # the set `SCALARS`


@native
def set_current(store: StoreView, record: int) -> None:
    """Tell the store which record is being pushed."""
    py.set_list_item(store.current, 0, py.hold(record))
    py.set_list_item(store.copy, 0, py.hold(py.NONE()))


@native
def current_record(store: StoreView) -> int:
    """A new reference to a `Record` of the record being pushed, or null if that is not a dict."""
    record, copy = py.list_item(store.current, 0), py.list_item(store.copy, 0)
    if py.type_of(record) != py.DICT():
        return 0
    if copy != py.NONE():
        return py.hold(copy)
    copy, fields = py.new_instance(store.record_type, 0), py.new_dict_copy(record)
    # Through the descriptor, since Python 3.13's PyObject_GenericSetDict leaves inline values on.
    made = copy != 0 and fields != 0 and py.set_attribute(copy, store.dict_name, fields) == 0
    if made and not py.is_tracked(fields):
        # The copy cannot be in a cycle, and many tracked copies would set off garbage collections.
        py.untrack(copy)
    py.drop(fields)
    if not made:
        py.drop(copy)
        py.clear_error()
        return 0
    py.set_list_item(store.copy, 0, py.hold(copy))
    return int(copy)


@native
def _is_flat(record: int, scalars: int) -> bool:
    """Whether a record is a dict whose values' types are all in the set `scalars`."""
    if py.type_of(record) != py.DICT():
        return False
    cursor = spill((0, 0))
    while _next_item(record, cursor, 0, cursor + WORD):
        kind = py.type_of(ints(cursor)[1])
        is_usual = kind == py.FLOAT() or kind == py.INT() or kind == py.STR()
        if not is_usual and _contains(scalars, kind) != 1:
            py.clear_error()
            return False
    return True


@native
def keep_quickly(store: StoreView, position: int, slot: int) -> bool:
    """Do what `RecordStore.keep` does, for a dict of scalars. False means that it was not done."""
    is_flat = _is_flat(py.list_item(store.current, 0), store.scalars)
    record = current_record(store) if is_flat and position < QUICK_POSITIONS else 0
    handle = py.new_int(position << SLOT_BITS | slot)
    kept = record != 0 and handle != 0 and py.set_dict_item(store.records, handle, record) == 0
    py.drop(record)
    py.drop(handle)
    if not kept:
        py.clear_error()
    return bool(kept)


def handles(slots: Ints, positions: Ints) -> list[int]:
    """The handle of each record. It includes the slot, as two shards can share a position."""
    pairs = zip(slots.tolist(), positions.tolist(), strict=True)
    return [position << SLOT_BITS | slot for slot, position in pairs]


class RecordStore:
    """The stored records of one machine, and access to the record or frame being stepped."""

    def __init__(self, machine: Machine) -> None:
        self._core, self._plan, self._layout = machine.core, machine.plan, machine.layout
        self._buffers = machine.plan.options.buffers
        self.records: dict[int, Record] = {}
        self._current: list[Any] = [None]
        self._copy: list[Any] = [None]
        shared = self.records, self._current, self._copy, Record, _DICT_NAME, SCALARS
        self.view = StoreView(_SPARE, *map(id, shared))
        self._undelivered = machine.undelivered, machine.pending
        self.origins: dict[tuple[int, int], tuple[Any, Any]] = {}
        """The match behind each value of `emit`. A snapshot holds the match, not the value."""
        self._moment: object = None
        self.pending_values: list[Any] = []
        """What `emit` returned for the undelivered rows, while a frame is made of those rows."""
        self._table: Frame | None = None
        self._chunk: Callable[[int], list[Record]] | None = None
        self._plain_type: type | None = None

    def seen(self, slot: int, position: int, _: int = 0) -> Any:
        """A record of the current batch, as it is passed to a pattern's condition."""
        if self._buffers or self._table is not None:
            return self.get(slot, position)
        record = self._current[0]
        if type(record) is not self._plain_type:
            if record_errors.has_items(record):
                return self._current_record()
            self._plain_type = type(record)
        return record

    def get(self, slot: int, position: int) -> Record:
        """A record that is stored, or that belongs to the current batch."""
        record = self.records.get(position << SLOT_BITS | slot)
        if record is not None:
            return record
        table = self._table
        if table is None or self._chunk is None:
            return self._current_record()
        picked = table.positions
        row = position - table.start if picked is None else int(picked.searchsorted(position))
        chunk, row = divmod(row, _CHUNK)
        return self._chunk(chunk)[row]

    def _current_record(self) -> Record:
        if self._copy[0] is None:
            self._copy[0] = record_of(self._current[0])
        record: Record = self._copy[0]
        return record

    def keep(self, slot: int) -> None:
        """Store a deep copy of the record that is being pushed."""
        self.records[self._core.records << SLOT_BITS | slot] = detached(self._current_record())

    def drop(self, slot: int, position: int) -> None:
        """Forget a rejected record, whose position the next record will have."""
        self.records.pop(position << SLOT_BITS | slot, None)

    def remember(self, maker: object, value: object, origin: object) -> None:
        """Note what a user's function made a value from, in case its row is not delivered."""
        moment = self._core.steps, self._core.records, self._core.clock
        if moment != self._moment and not any(self._undelivered):
            self.origins, self._moment = {}, moment
        self.origins[id(maker), id(value)] = value, origin

    def origin(self, maker: object, value: object) -> Any:
        """What the value of an undelivered row was made from."""
        return self.origins[id(maker), id(value)][1]

    def open(self, table: Frame | None) -> None:
        """Set the frame that is being stepped, or None when the step is over."""
        self._table, self.pending_values = table, []
        self._current[0] = self._copy[0] = None
        self._chunk = (
            functools.lru_cache(64)(functools.partial(_chunk_of, table)) if table else None
        )

    def keep_rows(self, slots: Ints, positions: Ints) -> None:
        """Store the given records, skipping any that are not in the current frame."""
        if self._table is None:
            return
        ours = (positions >= self._table.start) & (slots >= 0)
        positions, first = np.unique(positions[ours], return_index=True)
        records = map(detached, self._table.records(self._table.rows_of(positions), nulls=True))
        self.records.update(zip(handles(slots[ours][first], positions), records, strict=True))

    def held(self) -> tuple[Ints, Ints]:
        """The slots and positions of the records that the state refers to."""
        slots, positions = references.in_rings(self._core, self._plan, self._layout).T
        _, waiting, rows = references.in_buffer(self._core)
        slots, positions = np.append(slots, rows[:, 0]), np.append(positions, waiting)
        real = (slots >= 0) & (positions >= 0)
        return slots[real], positions[real]

    def collect(self, *, always: bool = False) -> None:
        """Drop the records that nothing refers to, if the store is over its capacity."""
        if always or not self.has_room(0):
            slots, positions = self.held()
            self.keep_rows(slots, positions)
            self.replace({handle: self.records[handle] for handle in handles(slots, positions)})
            # The spare room grows with the cost of a collection, so a record's share stays flat.
            spare = _SPARE + 2 * len(slots) + self._core.blocks.count // 8
            self.view.capacity = len(self.records) + spare

    def replace(self, records: dict[int, Record]) -> None:
        """Replace the stored records. The dict stays the same object, for compiled code."""
        self.records.clear()
        self.records.update(records)

    def has_room(self, count: int) -> bool:
        """Whether `count` more records can be stored before a collection is due."""
        return len(self.records) + count <= self.view.capacity


def _chunk_of(table: Frame, chunk: int) -> list[Record]:
    return list(
        table.records(
            np.arange(chunk * _CHUNK, min((chunk + 1) * _CHUNK, table.length)), nulls=True
        )
    )


def record_store_of(machine: Machine) -> RecordStore:
    """The machine's record store, which is made on first use."""
    if RecordStore not in machine.companions:
        machine.companions[RecordStore] = RecordStore(machine)
    store: RecordStore = machine.companions[RecordStore]
    return store
