"""Takes frames of any library apart by rows, and puts them together again."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.frames.tables import Table
from tflo.native.arrays import Ints
from tflo.plan.fields import Field

NO_ROWS = slice(0, 0)


def length_of(frame: object) -> int:
    """The number of rows."""
    return table_of(frame, 0).length


def is_pandas(frame: object) -> bool:
    """Whether a frame is of pandas, and so has an index."""
    return isinstance(frame, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def rows_of(frame: Any, rows: slice | Ints) -> Any:
    """Some rows of a frame."""
    table = table_of(frame, 0)
    if is_pandas(frame):
        return frame.iloc[rows]
    if isinstance(frame, Mapping):
        return {name: table.own_column(name)[rows] for name in frame}
    if isinstance(rows, slice):
        return frame[rows]
    columns = {name: table.taken(table.own_column(name), rows) for name in table.all_names}
    return table.frame(columns, keep_index=False)


def concatenated(frames: Sequence[Any]) -> Any:
    """Results of one graph and library, one after another. A pandas index is not kept.

    A column whose type depends on its values, as that of a label may, gets one that holds all.
    """
    frames = [frame for frame in frames if length_of(frame)] or frames[:1]
    if len(frames) == 1:
        return frames[0]
    half = len(frames) // 2
    head, tail = (table_of(concatenated(part), 0) for part in (frames[:half], frames[half:]))
    columns = {n: _joined(head, head.own_column(n), tail.own_column(n)) for n in head.all_names}
    return head.frame(columns, keep_index=False)


def _joined(table: Table, first: Any, second: Any) -> Any:
    is_same_type = all(
        getattr(first, n, None) == getattr(second, n, None) for n in ("dtype", "type")
    )
    if not is_same_type and Column(first, Field("")).with_none().count(None) == len(first):
        # The type of a column of nulls is a guess, so the other one decides.
        return table.taken(second, np.append(np.full(len(first), -1), np.arange(len(second))))
    return table.extended(first, second)


class InOrder:
    """Holds numbered rows that come in any order, and gives them back by their numbers."""

    def __init__(self) -> None:
        self._parts: list[tuple[int, Any, Ints]] = []
        """Frames, each between its lowest number and all its rows' numbers."""
        self._no_rows: Any = None

    def add(self, frame: Any, numbers: Ints) -> None:
        """Hold a frame, whose rows have these numbers."""
        if len(numbers):
            self._parts.append((int(numbers.min()), frame, numbers))
        if self._no_rows is None:
            self._no_rows = rows_of(frame, np.empty(0, np.int64))

    def take(self, before: float = np.inf) -> Any:
        """A frame of the rows whose numbers are lower than `before`, which are then not held."""
        due = [part for part in self._parts if part[0] < before]
        if not due:
            return self._no_rows
        self._parts = [part for part in self._parts if part[0] >= before]
        frame = concatenated([part[1] for part in due])
        numbers = np.concatenate([part[2] for part in due])
        order, count = numbers.argsort(kind="stable"), np.count_nonzero(numbers < before)
        self.add(rows_of(frame, order[count:]), numbers[order[count:]])
        return rows_of(frame, order[:count])
