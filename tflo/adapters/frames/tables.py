"""A frame behind one small interface: columns in, and a frame of the same kind out."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflo.adapters import field_paths, record_errors
from tflo.adapters.frames.columns import Column, Mask
from tflo.adapters.source_rules import TimeField
from tflo.errors import FieldError
from tflo.native.arrays import Floats, Ints
from tflo.plan.fields import Field
from tflo.rows import Record

Codes = NDArray[np.integer]
_RECORDS_AT_ONCE = 4096


@dataclass(frozen=True)
class Choice:
    """A column whose rows are indexes into `options`, or -1 for null."""

    options: Sequence[object]
    codes: NDArray[np.integer]
    presumed: type = str
    """The type of the column if no option shows it."""

    def kind(self) -> Any:
        """The one type of the options, a NumPy one for ints, or `object` if there are several."""
        present: list[Any] = [option for option in self.options if option is not None]
        kinds = set(map(type, present)) or {self.presumed}
        kind, *others = [float] if kinds == {int, float} else kinds
        if others or kind is not int:
            return object if others else kind
        low, high = min(present, default=0), max(present, default=0)
        fitting = (
            t for t in (np.int64, np.uint64) if np.iinfo(t).min <= low <= high <= np.iinfo(t).max
        )
        return next(fitting, object)

    def objects(self) -> Any:
        """The rows themselves."""
        return np.fromiter([*self.options, None], object)[self.codes]


Items = NDArray[Any] | Choice
"""The items of a column of lists: floats, ints of which a negative one is null, or a `Choice`."""


class Table:
    """A dict of NumPy arrays, whose first record has the position `start`."""

    positions: Ints | None = None
    """Each row's position, ascending, if the frame is picked from a longer stream. It is then all
    the input that its graph has."""

    def __init__(self, frame: Any, start: int) -> None:
        self.start = start
        self._frame = frame

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return list(self._frame)

    @property
    def all_names(self) -> list[str]:
        """`names`, with any that several columns have."""
        return self.names

    @property
    def field_names(self) -> list[str]:
        """The fields of a row as a record."""
        return self.names

    @functools.cached_property
    def length(self) -> int:
        """The number of rows."""
        shapes = {name: self._data(name).shape for name in self._frame}
        if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
            raise FieldError(f"Columns must be arrays of one length, but have shapes {shapes}.")
        return next((int(shape[0]) for shape in shapes.values()), 0)

    def position_of(self, rows: Any) -> Any:
        """The position of a row, or of each of an array."""
        return self.start + rows if self.positions is None else self.positions[rows]

    def rows_of(self, positions: Ints, out: Ints | None = None) -> Ints:
        """The row at each position, negative for one before the frame. `out` may be written to."""
        if self.positions is None:
            return np.subtract(positions, self.start, out=out)
        return np.where(positions < 0, positions, self.positions.searchsorted(positions))

    def _has(self, name: str) -> bool:
        return name in self._frame

    def _data(self, name: str) -> Any:
        column = self._frame[name]
        if isinstance(column, list | tuple):  # NumPy would turn [1, "a"] into text.
            return np.fromiter(column, object)
        return np.asanyarray(column)

    def has(self, field: Field) -> bool:
        """Whether the frame has all that is known to be read for a field."""
        names = [field.source] if isinstance(field.source, str) else field.reads or ()
        return all(self._has(name) or self._nested(name) is not None for name in names)

    def own_column(self, name: str) -> Any:
        """A column as the frame's library has it. A dot in its name may lead into a struct."""
        column = self._data(name) if self._has(name) else self._nested(name)
        if column is None:
            raise self._no_field(str(name))
        return column

    def _no_field(self, name: str) -> FieldError:
        heads = [head for head, _ in field_paths.splits_of(name) if self.has(Field(head))]
        inner = [f"{h}.{n}" for h in heads for n in self._members(self.own_column(h)) or ()]
        return record_errors.no_field(name, self.start, [*self.field_names, *inner])

    def _nested(self, name: str) -> Any:
        """The nested column with a dotted name, or None."""
        heads = (pair for pair in field_paths.splits_of(str(name)) if self._has(pair[0]))
        found = (self._inside(self._data(head), rest, name) for head, rest in heads)
        return next((column for column in found if column is not None), None)

    def _inside(self, native: Any, path: str, name: str) -> Any:
        """The column at a path in a column of structs or of Python records, or None."""
        if (members := self._members(native)) is not None:
            if path in members:
                return self._member(native, path)
            heads = (pair for pair in field_paths.splits_of(path) if pair[0] in members)
            found = (self._inside(self._member(native, head), rest, name) for head, rest in heads)
            return next((column for column in found if column is not None), None)
        if str(getattr(native, "dtype", None)).lower() not in ("object", "null"):
            return None
        parents = Column(native, Field("")).values()
        values = [field_paths.find_inside(parent, path) for parent in parents]
        for row in (row for row, value in enumerate(values) if value is field_paths.NOT_FOUND):
            record = {name.removesuffix(f".{path}"): parents[row]}
            raise record_errors.not_in_record(name, int(self.position_of(row)), record)
        return self._of_objects(values)

    def _members(self, native: Any) -> Sequence[str] | None:
        """The names in a column of structs, or None for any other column."""
        return native.dtype.names  # type: ignore[no-any-return]

    def _member(self, native: Any, name: str) -> Any:
        return native[name]

    def _of_objects(self, values: list[Any]) -> Any:
        return np.fromiter(values, object)

    def column(self, field: Field) -> Column:
        """A field's values."""
        if not isinstance(field.source, str):
            return Column(self._computed(field, field.source), field, self.position_of)
        data = self.own_column(field.source)
        if isinstance(data, np.ndarray) and data.ndim != 1:
            raise FieldError(f"The {field} must be a flat array, but has the shape {data.shape}.")
        return Column(data, field, self.position_of)

    def _computed(self, field: Field, function: Callable[[Any], Any]) -> Any:
        values: list[Any] = []
        for record in self.records(only=field.reads, zoned=isinstance(field, TimeField)):
            try:
                values.append(function(record))
            except Exception as error:
                raise record_errors.placed(error, field, record, self.position_of(len(values)))  # noqa: B904
        return self._time_series(values) if isinstance(field, TimeField) else values

    def _time_series(self, values: list[Any]) -> Any:
        """A timestamp function's results, as a series if the library's own conversion is lossy."""
        return values

    def records(
        self,
        rows: Ints | None = None,
        nulls: bool = False,
        only: Sequence[str] | None = None,
        zoned: bool = False,
    ) -> Iterator[Record]:
        """The given rows, or all of them. With `nulls`, NaN is None where it stands for null.

        If the frame has any of the fields in `only`, the others are left out. `zoned` is as in
        `Column.values`.
        """
        names = [name for name in self.field_names if name in (only or ())] or self.field_names
        rows = np.arange(self.length) if rows is None else rows
        columns = [Column(self._data(name), Field("")).data for name in names]
        for first in range(0, len(rows), _RECORDS_AT_ONCE):
            some = rows[first : first + _RECORDS_AT_ONCE]
            parts = [Column(column[some], Field("")) for column in columns]
            values = [part.with_none() if nulls else part.values(zoned) for part in parts]
            for row in zip(*values, strict=True):
                yield Record(dict(zip(names, row, strict=True)))

    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        """A result column of floats, in which NaN is null. `gaps` says if there may be any."""
        return values

    def wholes(self, values: Ints, nulls: Mask | None) -> Any:
        """A result column of ints."""
        if nulls is None:
            return values
        exact = np.abs(values[~nulls]).max(initial=0) <= 2**53
        return np.where(nulls, np.nan, values) if exact else np.where(nulls, None, values)  # type: ignore[call-overload]

    def datetimes(self, values: NDArray[Any], zone: Any) -> Any:
        """A result column of datetime64 in UTC, shown in a zone, or of timedelta64. NaT is null."""
        return values

    def conditions(self, codes: Codes) -> Any:
        """A result column of bools, from 0, 1 and -1 for null."""
        return np.where(codes < 0, np.nan, codes)

    def members(self, names: Sequence[str], codes: Codes) -> Any:
        """A result column of the names of an enum's members, from their indexes and -1 for null."""
        return self.choices(Choice(names, codes))

    def lists(self, offsets: Ints, items: Items, present: Mask) -> Any:
        """A result column of lists. A row has the items from its offset up to the next row's."""
        if isinstance(items, Choice):
            items = items.objects()
        elif items.dtype.kind == "i":
            items = np.where(items < 0, None, items)  # type: ignore[call-overload]
        flat, ends = np.asarray(items).tolist(), offsets.tolist()
        column = np.full(len(present), None)
        rows = np.flatnonzero(present).tolist()
        column[rows] = np.fromiter((flat[ends[row] : ends[row + 1]] for row in rows), object)
        return column

    def _items(self, items: Items) -> Any:
        """The items of all lists as one result column."""
        if isinstance(items, Choice):
            return self.choices(items)
        is_whole = items.dtype.kind == "i"
        return self.wholes(items, items < 0) if is_whole else self.numbers(items, gaps=False)

    def choices(self, choice: Choice) -> Any:
        """A result column of Python objects."""
        return choice.objects()

    def passed(self, column: Column) -> Any:
        """An input column as a result column."""
        data = column.native
        if isinstance(data, list):
            return self.choices(Choice(data, np.arange(len(data))))
        return data

    def picked(self, column: Column, more: list[Any], rows: Ints) -> Any:
        """Some rows of an input column that has more values after its own, as a result column."""
        data = column.native
        # Libraries make an empty column of floats when they know no better.
        untyped = more and not len(data) and getattr(column.numpy_type(), "kind", "") == "f"
        result = None if isinstance(data, list) or untyped else self._picked(data, more, rows)
        return self.choices(Choice(column.values() + more, rows)) if result is None else result

    def _picked(self, native: Any, more: list[Any], rows: Ints) -> Any:
        """`picked` in the column's own type, or None if that cannot hold the other values."""
        if not more:
            return native.take(rows)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            added = np.array(more, native.dtype.kind if native.dtype.kind in "US" else native.dtype)
            if added.tolist() == more and not np.ma.isMaskedArray(native):
                return np.concatenate([native, added]).take(rows)
        return None

    def taken(self, native: Any, rows: Ints) -> Any:
        """Some rows of a column in its own type, with null for the row -1.

        An array whose type has no null is masked there.
        """
        present = rows >= 0
        if present.all():
            return native[rows]
        shape, kind = (len(rows), *native.shape[1:]), native.dtype.kind
        if kind in "fcmMO" and not np.ma.isMaskedArray(native):
            column = np.full(shape, None, native.dtype)
        else:
            column = np.ma.masked_array(np.zeros(shape, native.dtype), mask=True)
        column[present] = native[rows[present]]
        return column

    def extended(self, native: Any, more: Any) -> Any:
        """A column followed by a list, or by a column of any library, in its type if that fits."""
        if type(more) is type(native) and not len(native):
            return more  # The type of an empty column is often only a guess.
        if type(more) is type(native) and self._type_of(more) == self._type_of(native):
            return self._concatenated(native, more)
        values = Column(more, Field("")).exact_values()
        if (added := self._converted(values, native)) is not None:
            return self._concatenated(native, added)
        values = Column(native, Field("")).exact_values() + values
        return self.choices(Choice(values, np.arange(len(values))))

    def _type_of(self, native: Any) -> Any:
        return native.dtype

    def _concatenated(self, native: Any, more: Any) -> Any:
        is_masked = np.ma.isMaskedArray(native) or np.ma.isMaskedArray(more)
        return (np.ma if is_masked else np).concatenate([native, more])

    def _converted(self, values: list[Any], native: Any) -> Any:
        """Python values in the type of a column, or None if that cannot hold them."""
        kind, present = native.dtype.kind, [value for value in values if value is not None]
        if kind == "O":
            return np.fromiter(values, object)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            added = np.array(present, kind if kind in "US" else native.dtype)
            if kind in "mM" or added.tolist() == present:
                known = np.array([value is not None for value in values])
                return self.taken(added, np.where(known, np.cumsum(known) - 1, -1))
        return None

    def frame(self, columns: dict[str, Any], keep_index: bool) -> Any:
        """A frame of result columns. `keep_index` says that it matches the input row for row."""
        return columns
