"""Copies the tables of a machine that has taken no record into the start of a module's memory."""

import bisect
import ctypes
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tflo.export.runtime import RESERVED
from tflo.native.jit import Routine
from tflo.native.structs import WORD, Struct


def _extent(table: Any) -> tuple[int, int]:
    """The address and size of an array or a struct."""
    if isinstance(table, ctypes.Structure | ctypes.Array):
        return ctypes.addressof(table), ctypes.sizeof(table)
    array = np.asarray(table)
    return array.ctypes.data, array.nbytes


class Image:
    """The tables that have been asked for, and all that they point to, at new addresses.

    A word is taken for a pointer if it points into a table, or to a routine. `handles` has what
    stands for each address of a Python object.
    """

    def __init__(self, tables: Iterable[Any], handles: Mapping[int, int]) -> None:
        tables = list(tables)
        self._structs = [table for table in tables if isinstance(table, Struct)]
        self._tables, self._handles = sorted(map(_extent, tables)), handles
        self._moved: dict[int, int] = {}
        self.data = bytearray(RESERVED)
        self.routines: dict[int, Routine] = {}
        """By its address in the data, the routine whose place in the table a word must get."""
        self.shared_fields: set[tuple[type, str]] = set()
        """The class and name of each field that the wrapper may write."""

    def structs(self) -> Iterator[tuple[int, type[Struct]]]:
        """The new address and the class of each table that is a struct, and is in the data."""
        kinds = {ctypes.addressof(struct): type(struct) for struct in self._structs}
        return ((self._moved[start], kind) for start, kind in kinds.items() if start in self._moved)

    def at(self, struct: Any, path: str = "", is_read_only: bool = False) -> int:
        """The new address of a struct, or of the field at a dotted path in it.

        A field that the wrapper only reads may become a constant in the code.
        """
        address, kind = _extent(struct)[0], type(struct)
        for name in filter(None, path.split(".")):
            if not is_read_only:
                self.shared_fields.add((kind, name))
            address, kind = address + getattr(kind, name).offset, kind._annotations_[name]
        return self.moved(address)

    def moved(self, word: int) -> int:
        """What a word becomes in the module."""
        if word in Routine.for_export:
            place = self._place(word, WORD)
            self.routines[place] = Routine.for_export[word]
            return place
        start, size = self._tables[bisect.bisect(self._tables, (word + 1,)) - 1]
        if not start <= word < start + max(size, 1):
            return self._handles.get(word, word)
        if start not in self._moved:
            place, raw = self._place(start, size), ctypes.string_at(start, size)
            words = np.frombuffer(raw, np.int64, size // WORD).tolist()
            moved = np.array(list(map(self.moved, words)), "<i8").tobytes()
            self.data[place : place + size] = moved + raw[len(moved) :]
        return self._moved[start] + word - start

    def _place(self, start: int, size: int) -> int:
        if start not in self._moved:
            self._moved[start] = len(self.data)
            self.data += bytes(max(size, 1) + WORD - 1 & -WORD)
        return self._moved[start]
