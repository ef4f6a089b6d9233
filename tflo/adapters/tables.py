"""Each frame library behind one small interface: columns in, and a frame of the same kind out."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from tflo.adapters import problems
from tflo.adapters.columns import Column
from tflo.adapters.rows import Record
from tflo.engine.fields import Field
from tflo.engine.machine import Floats
from tflo.errors import FieldError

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
        kind, *others = set(map(type, present)) or {self.presumed}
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


class Table:
    """A dict of NumPy arrays, whose first record has the position `start`."""

    def __init__(self, frame: Any, start: int) -> None:
        self.start = start
        self._frame = frame

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return list(self._frame)

    @functools.cached_property
    def length(self) -> int:
        """The number of rows."""
        shapes = {name: self._data(name).shape for name in self.names}
        if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
            raise FieldError(f"Columns must be arrays of one length, but have shapes {shapes}.")
        return next((int(shape[0]) for shape in shapes.values()), 0)

    def _data(self, name: str) -> Any:
        column = self._frame[name]
        if isinstance(column, list | tuple):  # NumPy would turn [1, "a"] into text.
            return np.fromiter(column, object)
        return np.asanyarray(column)

    def column(self, field: Field) -> Column:
        """A field's values."""
        if not isinstance(field.source, str):
            return Column(self._computed(field, field.source), field, self.start)
        if field.source not in self.names:
            raise problems.no_field(field.source, self.start, self.names)
        data = self._data(field.source)
        if len(data.shape) != 1:
            raise FieldError(f"The {field} must be a flat array, but has the shape {data.shape}.")
        return Column(data, field, self.start)

    def _computed(self, field: Field, function: Callable[[Any], Any]) -> list[Any]:
        values: list[Any] = []
        for record in self.records():
            try:
                values.append(function(record))
            except Exception as error:
                raise problems.placed(error, field, record, self.start + len(values))  # noqa: B904
        return values

    def records(self, rows: NDArray[np.int64] | None = None) -> Iterator[Record]:
        """The given rows, or all of them."""
        rows = np.arange(self.length) if rows is None else rows
        columns = [self._data(name) for name in self.names]
        for first in range(0, len(rows), _RECORDS_AT_ONCE):
            some = rows[first : first + _RECORDS_AT_ONCE]
            values = [Column(column[some], Field(""), 0).values() for column in columns]
            for row in zip(*values, strict=True):
                yield Record(dict(zip(self.names, row, strict=True)))

    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        """A result column of floats, in which NaN is null. `gaps` says if there may be any."""
        return values

    def conditions(self, values: Floats) -> Any:
        """A result column of bools, from 0, 1 and NaN."""
        return values

    def choices(self, choice: Choice) -> Any:
        """A result column of Python objects."""
        return choice.objects()

    def passed(self, column: Column) -> Any:
        """An input column as a result column."""
        data = column.data
        if isinstance(data, list):
            return self.choices(Choice(data, np.arange(len(data))))
        return data.to_native() if isinstance(data, nw.Series) else data

    def frame(self, columns: dict[str, Any]) -> Any:
        """A frame of result columns."""
        return columns


class _NarwhalsTable(Table):
    def __init__(self, frame: Any, start: int) -> None:
        super().__init__(nw.from_native(frame, eager_only=True), start)
        self.names, self.length = self._frame.columns, len(self._frame)
        self._library = self._frame.implementation.to_native_namespace()

    def _data(self, name: str) -> Any:
        return self._frame.get_column(name)


class _PolarsTable(_NarwhalsTable):
    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        return self._library.Series(values, nan_to_null=gaps)

    def conditions(self, values: Floats) -> Any:
        return self.numbers(values).cast(self._library.Boolean)

    def choices(self, choice: Choice) -> Any:
        pl = self._library
        known = {np.int64: pl.Int64, np.uint64: pl.UInt64, str: pl.String, bool: pl.Boolean}
        dtype = pl.Object if choice.kind() in (object, tuple) else known.get(choice.kind())
        return pl.Series([*choice.options, None], dtype=dtype).gather(choice.codes)

    def frame(self, columns: dict[str, Any]) -> Any:
        return self._library.DataFrame(columns)


class _ArrowTable(_NarwhalsTable):
    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        return self._library.array(values, from_pandas=gaps)

    def conditions(self, values: Floats) -> Any:
        return self._library.array(values == 1, mask=np.isnan(values))

    def choices(self, choice: Choice) -> Any:
        pa, kind = self._library, choice.kind()
        known = {np.int64: pa.int64(), np.uint64: pa.uint64(), str: pa.string(), bool: pa.bool_()}
        options: Any = choice.options
        if kind is tuple:
            options = [o and {f"field_{n}": part for n, part in enumerate(o)} for o in options]
        try:
            array = pa.array(options, known.get(kind))
        except (pa.ArrowException, OverflowError):  # No Arrow type holds them all.
            array = pa.array([None if o is None else str(o) for o in choice.options])
        return array.take(pa.array(choice.codes, mask=choice.codes < 0))

    def frame(self, columns: dict[str, Any]) -> Any:
        return self._library.table(columns)


class _PandasTable(_NarwhalsTable):
    def __init__(self, frame: Any, start: int) -> None:
        self._repeated = frame.columns[frame.columns.duplicated()]
        super().__init__(
            frame.drop(columns=self._repeated) if len(self._repeated) else frame, start
        )

    def column(self, field: Field) -> Column:
        if isinstance(field.source, str) and field.source in self._repeated:
            raise FieldError(f"The frame has several columns named {field.source!r}.")
        return super().column(field)

    def conditions(self, values: Floats) -> Any:
        return self._library.arrays.BooleanArray(values == 1, np.isnan(values))

    def choices(self, choice: Choice) -> Any:
        pd, options = self._library, np.fromiter([*choice.options, None], object)
        nullable = {np.int64: "Int64", np.uint64: "UInt64", bool: "boolean"}.get(choice.kind())
        if nullable:
            return pd.array(options, nullable)[choice.codes]
        return pd.Series(options, dtype=None if choice.kind() is not object else object).array[
            choice.codes
        ]

    def passed(self, column: Column) -> Any:
        result = super().passed(column)
        if isinstance(result, self._library.Series) and self._library.__version__ < "3":
            return result.copy()  # Later versions copy on write.
        return result

    def frame(self, columns: dict[str, Any]) -> Any:
        return self._library.DataFrame(columns, index=self._frame.to_native().index, copy=False)


def table_of(frame: object, start: int) -> Table:
    """The table for a user's frame."""
    if isinstance(frame, Mapping):
        return Table(frame, start)
    if nw.dependencies.is_polars_dataframe(frame):
        return _PolarsTable(frame, start)
    if nw.dependencies.is_pandas_dataframe(frame):
        return _PandasTable(frame, start)
    if nw.dependencies.is_pyarrow_table(frame):
        return _ArrowTable(frame, start)
    if (pa := sys.modules.get("pyarrow")) and isinstance(frame, pa.RecordBatch):
        return _ArrowTable(pa.Table.from_batches([frame]), start)
    raise TypeError(
        "run needs a Polars or pandas DataFrame, a PyArrow Table or a dict of NumPy arrays, but "
        f"got a {type(frame).__name__}. Collect a lazy frame first; give records to tflo.stream."
    )
