"""Keeps whole records, for as long as an operator or the buffer refers to them."""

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
from tflo.native.structs import WORD
from tflo.rows import SCALARS, Record, detached

QUICK_POSITIONS = 1 << 62 - SLOT_BITS
"""Below this, a record's handle fits in an int64."""
_CHUNK = 1024
_SPARE = 64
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


@native
def in_hand(hand: int, record_type: int) -> int:
    """A new reference to the `Record` of a keeper's one record, if that is a dict. Else null."""
    record, copy = py.list_item(hand, 0), py.list_item(hand, 1)
    if py.type_of(record) != py.DICT():
        return 0
    if copy != py.NONE():
        return py.hold(copy)
    copy, fields = py.new_instance(record_type, 0), py.new_dict_copy(record)
    # Through the descriptor, since Python 3.13's PyObject_GenericSetDict leaves inline values on.
    made = copy != 0 and fields != 0 and py.set_attribute(copy, py.list_item(hand, 4), fields) == 0
    if made and not py.is_tracked(fields):
        # It can be in no cycle, and those that are kept would set off collections.
        py.untrack(copy)
    py.drop(fields)
    if not made:
        py.drop(copy)
        py.clear_error()
        return 0
    py.set_list_item(hand, 1, py.hold(copy))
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
def keep_in_hand(hand: int, record_type: int, position: int, slot: int) -> int:
    """`Keeper.keep` for a dict: 1 if a collection is due, else 0. -1 if the method must do it."""
    is_quick = position < QUICK_POSITIONS and _is_flat(py.list_item(hand, 0), py.list_item(hand, 5))
    record = in_hand(hand, record_type) if is_quick else 0
    handle, records = py.new_int(position << SLOT_BITS | slot), py.list_item(hand, 2)
    kept = record != 0 and handle != 0 and py.set_dict_item(records, handle, record) == 0
    py.drop(record)
    py.drop(handle)
    if not kept:
        py.clear_error()
        return -1
    return int(py.dict_size(records) > py.as_int(py.list_item(hand, 3))[0])


def handles(slots: Ints, positions: Ints) -> list[int]:
    """What the records of some keys are kept under. Shards' positions can be equal."""
    pairs = zip(slots.tolist(), positions.tolist(), strict=True)
    return [position << SLOT_BITS | slot for slot, position in pairs]


class Keeper:
    """The records of one machine."""

    def __init__(self, machine: Machine) -> None:
        self._core, self._plan, self._layout = machine.core, machine.plan, machine.layout
        self._buffers = machine.plan.options.buffers
        self.records: dict[int, Record] = {}
        self.hand: list[Any] = [None, None, self.records, _SPARE, "__dict__", SCALARS]
        """For compiled code: the one record being stepped, its `Record` once made, the records
        that are kept, how many of those call for a collection, and two constants."""
        self._undelivered = machine.pending
        self.origins: dict[tuple[int, int], tuple[Any, Any]] = {}
        self._moment: object = None
        self.pending: list[Any] = []
        """The values of pending rows, while a frame is made of them."""
        self._table: Frame | None = None
        self._chunk: Callable[[int], list[Record]] | None = None
        self._plain_type: type | None = None

    def seen(self, slot: int, position: int, _: int = 0) -> Any:
        """A record of the batch in hand, as a condition sees it."""
        if self._buffers or self._table is not None:
            return self.get(slot, position)
        record = self.hand[0]
        if type(record) is not self._plain_type:
            if record_errors.has_items(record):
                return self._in_hand()
            self._plain_type = type(record)
        return record

    def get(self, slot: int, position: int) -> Record:
        """A record that is kept, or is of the batch in hand."""
        record = self.records.get(position << SLOT_BITS | slot)
        if record is not None:
            return record
        table = self._table
        if table is None or self._chunk is None:
            return self._in_hand()
        picked = table.positions
        row = position - table.start if picked is None else int(picked.searchsorted(position))
        chunk, row = divmod(row, _CHUNK)
        return self._chunk(chunk)[row]

    def _in_hand(self) -> Record:
        if self.hand[1] is None:
            self.hand[1] = record_of(self.hand[0])
        record: Record = self.hand[1]
        return record

    def keep(self, slot: int) -> bool:
        """Keep the one record that is being stepped. The result is whether to `collect` after."""
        self.records[self._core.records << SLOT_BITS | slot] = detached(self._in_hand())
        return not self.has_room(0)

    def drop(self, slot: int, position: int) -> None:
        """Forget a rejected record, whose position the next record will have."""
        self.records.pop(position << SLOT_BITS | slot, None)

    def remember(self, maker: object, value: object, origin: object) -> None:
        """Note what a user's function made a row's value from, in case that row stays pending."""
        moment = self._core.steps, self._core.records, self._core.clock
        if moment != self._moment and not self._undelivered:
            self.origins, self._moment = {}, moment
        self.origins[id(maker), id(value)] = value, origin

    def origin(self, maker: object, value: object) -> Any:
        """What a pending value was made from."""
        return self.origins[id(maker), id(value)][1]

    def open(self, table: Frame | None) -> None:
        """Say which frame is being stepped, or that none is."""
        self._table, self.pending, self.hand[:2] = table, [], (None, None)
        self._chunk = (
            functools.lru_cache(64)(functools.partial(_chunk_of, table)) if table else None
        )

    def keep_rows(self, slots: Ints, positions: Ints) -> None:
        """Keep those of some records that are of the frame in hand."""
        if self._table is None:
            return
        ours = (positions >= self._table.start) & (slots >= 0)
        positions, first = np.unique(positions[ours], return_index=True)
        records = map(detached, self._table.records(self._table.rows_of(positions), nulls=True))
        self.records.update(zip(handles(slots[ours][first], positions), records, strict=True))

    def held(self) -> tuple[Ints, Ints]:
        """The slots and positions of the records that the state refers to."""
        slots, positions = references.in_rings(self._core, self._plan, self._layout, "positions").T
        _, waiting, rows = references.in_buffer(self._core)
        slots, positions = np.append(slots, rows[:, 0]), np.append(positions, waiting)
        real = (slots >= 0) & (positions >= 0)
        return slots[real], positions[real]

    def collect(self, *, always: bool = False) -> None:
        """If many records have been kept, let go of those that nothing refers to."""
        if always or not self.has_room(0):
            slots, positions = self.held()
            self.keep_rows(slots, positions)
            self.replace({handle: self.records[handle] for handle in handles(slots, positions)})
            self.hand[3] = (
                len(self.records) + 2 * len(slots) + _SPARE + self._core.blocks.count // 8
            )

    def replace(self, records: dict[int, Record]) -> None:
        """Keep just these."""
        self.records.clear()
        self.records.update(records)

    def has_room(self, count: int) -> bool:
        """Whether keeping so many more is less work than finding out which are needed."""
        return bool(len(self.records) + count <= self.hand[3])


def _chunk_of(table: Frame, chunk: int) -> list[Record]:
    return list(
        table.records(
            np.arange(chunk * _CHUNK, min((chunk + 1) * _CHUNK, table.length)), nulls=True
        )
    )


def keeper_of(machine: Machine) -> Keeper:
    """A machine's one keeper."""
    if Keeper not in machine.companions:
        machine.companions[Keeper] = Keeper(machine)
    keeper: Keeper = machine.companions[Keeper]
    return keeper
