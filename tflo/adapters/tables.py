"""Each frame library behind one small interface: columns in, and a frame of the same kind out."""

import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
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
        if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
            raise FieldError(f"Columns must be flat and of one length, but have shapes {shapes}.")
        return next((int(shape[0]) for shape in shapes.values()), 0)

    def _data(self, name: str) -> Any:
        column = self._frame[name]
        if isinstance(column, list | tuple):  # NumPy would turn [1, "a"] into text.
            return np.fromiter(column, object)
        return np.asanyarray(column)

    def column(self, field: Field) -> Column:
        """A field's values."""
        if not isinstance(field.source, str):
            return Column(list(map(field.source, self.records())), field, self.start)
        if field.source not in self.names:
            raise problems.no_field(field.source, self.start, self.names)
        return Column(self._data(field.source), field, self.start)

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
        pl, options = self._library, list(choice.options)
        kinds = set(map(type, options)) - {type(None)}
        dtype = pl.Object if len(kinds) > 1 or tuple in kinds else None if kinds else pl.String
        return pl.Series([*options, None], dtype=dtype).gather(choice.codes)

    def frame(self, columns: dict[str, Any]) -> Any:
        return self._library.DataFrame(columns)


class _ArrowTable(_NarwhalsTable):
    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        return self._library.array(values, from_pandas=gaps)

    def conditions(self, values: Floats) -> Any:
        return self._library.array(values == 1, mask=np.isnan(values))

    def choices(self, choice: Choice) -> Any:
        pa, options = self._library, list(choice.options)
        if any(isinstance(option, tuple) for option in options):
            options = [o and {f"field_{n}": p for n, p in enumerate(o)} for o in options]  # type: ignore[var-annotated,arg-type]
        array = pa.array(options, None if any(o is not None for o in options) else pa.string())
        return array.take(pa.array(choice.codes, mask=choice.codes < 0))

    def frame(self, columns: dict[str, Any]) -> Any:
        return self._library.table(columns)


class _PandasTable(_NarwhalsTable):
    def conditions(self, values: Floats) -> Any:
        return self._library.arrays.BooleanArray(values == 1, np.isnan(values))

    def choices(self, choice: Choice) -> Any:
        options = np.fromiter([*choice.options, None], object)
        column = self._library.Series(options if (choice.codes < 0).any() else options[:-1])
        if (choice.codes < 0).any() and not any(isinstance(option, str) for option in options):
            return column.convert_dtypes().array[choice.codes]  # so that ints stay ints
        return column.infer_objects().array[choice.codes]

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
