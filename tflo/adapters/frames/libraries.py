"""The tables of Polars and PyArrow, and the choice of a table for a user's frame."""

import contextlib
import functools
import sys
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from tflo.adapters.frames.columns import Mask
from tflo.adapters.frames.library_table import (
    LibraryTable,
    arrow_array,
    arrow_bools,
    arrow_lists,
    arrow_members,
    time_array,
)
from tflo.adapters.frames.pandas_table import PandasTable
from tflo.adapters.frames.tables import Choice, Codes, Items, Table
from tflo.engine.state import NO_TIME
from tflo.native.arrays import Floats, Ints


@functools.lru_cache(maxsize=64)
def _polars_members(pl: Any, *names: str) -> Any:
    return pl.Series([None, *names], dtype=pl.Enum(names))


class _PolarsTable(LibraryTable):
    def _data(self, name: str) -> Any:
        return self._frame.get_column(name)

    def _members(self, native: Any) -> Sequence[str] | None:
        return native.struct.fields if native.dtype == self._library.Struct else None

    def _of_objects(self, values: list[Any]) -> Any:
        return self._library.Series(values, dtype=self._library.Object)

    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        return self._library.Series(values, nan_to_null=gaps)

    def wholes(self, values: Ints, nulls: Mask | None) -> Any:
        data = values if nulls is None else arrow_array("int64", len(values), values, ~nulls)
        return self._library.Series(data)

    def datetimes(self, values: NDArray[Any], zone: Any) -> Any:
        pl, counts, (unit, _) = self._library, values.view(np.int64), np.datetime_data(values.dtype)
        series = self.wholes(counts, np.isnat(values) if counts.min(initial=0) == NO_TIME else None)
        if unit == "D":
            return series.cast(pl.Date)
        return series.cast(
            pl.Datetime(unit, zone) if values.dtype.kind == "M" else pl.Duration(unit)
        )

    def conditions(self, codes: Codes) -> Any:
        return self._library.Series(arrow_bools(codes))

    def lists(self, offsets: Ints, items: Items, present: Mask) -> Any:
        pl, column = self._library, self._items(items)
        if column.dtype == pl.Object:  # Polars has no lists of objects.
            return pl.Series(super().lists(offsets, items, present).tolist(), dtype=pl.Object)
        return pl.Series(arrow_lists(offsets, column.rechunk(), present))

    def members(self, names: Sequence[str], codes: Codes) -> Any:
        options, rows = _polars_members(self._library, *names), np.flatnonzero(codes >= 0)
        if 8 * len(rows) > len(codes):
            return options.gather(codes.astype(np.uint32) + 1)
        return options.new_from_index(0, len(codes)).scatter(rows, options.gather(codes[rows] + 1))

    def choices(self, choice: Choice) -> Any:
        pl = self._library
        known = {np.int64: pl.Int64, np.uint64: pl.UInt64, str: pl.String, bool: pl.Boolean}
        known |= {float: pl.Float64, date: pl.Date, UUID: pl.Object}
        dtype = pl.Object if choice.kind() in (object, tuple) else known.get(choice.kind())
        try:
            options = pl.Series([*choice.options, None], dtype=dtype)
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            options = pl.Series([*choice.options, None], dtype=pl.Object)
        return options.gather(choice.codes)

    def _picked(self, native: Any, more: list[Any], rows: Ints) -> Any:
        pl = self._library
        if more:
            try:
                added = pl.Series(more, dtype=native.dtype)
            except (TypeError, OverflowError, pl.exceptions.PolarsError):
                return None
            if added.to_list() != more:
                return None
            native = pl.concat([native, added], rechunk=True)
        return native.gather(rows.astype(np.uint32) if len(native) < 2**32 else rows)

    def taken(self, native: Any, rows: Ints) -> Any:
        return native.gather(self.wholes(rows, rows < 0 if rows.min(initial=0) < 0 else None))

    def _concatenated(self, native: Any, more: Any) -> Any:
        return self._library.concat([native, more])

    def _converted(self, values: list[Any], native: Any) -> Any:
        pl = self._library
        with contextlib.suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            if {type(value) for value in values} & {np.datetime64, np.timedelta64}:
                return pl.Series(time_array(values)).cast(native.dtype)
            added = pl.Series(values, dtype=native.dtype)
            return added if added.dtype == native.dtype != pl.Null else None
        return None

    def frame(self, columns: dict[str, Any], keep_index: bool) -> Any:
        # This is several times quicker than DataFrame(columns), which examines each of them.
        (title, first), *others = columns.items()
        frame = first.to_frame(title)
        return frame.hstack([series.alias(name) for name, series in others]) if others else frame


class _ArrowTable(LibraryTable):
    def _members(self, native: Any) -> Sequence[str] | None:
        return arrow_members(native.type)

    def _member(self, native: Any, name: str) -> Any:
        return native.flatten()[native.type.get_field_index(name)]

    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        return self._library.array(values, from_pandas=gaps)

    def wholes(self, values: Ints, nulls: Mask | None) -> Any:
        return self._library.array(values, mask=nulls)

    def datetimes(self, values: NDArray[Any], zone: Any) -> Any:
        array = self._library.array(values)
        return array.view(self._library.timestamp(array.type.unit, zone)) if zone else array

    def conditions(self, codes: Codes) -> Any:
        return self._library.array(arrow_bools(codes))

    def lists(self, offsets: Ints, items: Items, present: Mask) -> Any:
        return self._library.array(arrow_lists(offsets, self._items(items), present))

    def members(self, names: Sequence[str], codes: Codes) -> Any:
        return self._library.DictionaryArray.from_arrays(codes, names, mask=codes < 0)

    def choices(self, choice: Choice) -> Any:
        pa, kind = self._library, choice.kind()
        known = {np.int64: pa.int64(), np.uint64: pa.uint64(), str: pa.string(), bool: pa.bool_()}
        known |= {date: pa.date32(), UUID: getattr(pa, "uuid", pa.string)()}
        options: Any = choice.options
        if kind is tuple:
            options = [o and {f"field_{n}": part for n, part in enumerate(o)} for o in options]
        try:
            array = pa.array(options, known.get(kind))
        except (pa.ArrowException, OverflowError):  # No Arrow type holds them all.
            array = pa.array([None if o is None else str(o) for o in choice.options])
        return array.take(pa.array(choice.codes, mask=choice.codes < 0))

    def _picked(self, native: Any, more: list[Any], rows: Ints) -> Any:
        pa = self._library
        with contextlib.suppress(pa.ArrowException, OverflowError):
            added = pa.array(more, native.type)
            if added.to_pylist() == more:
                return pa.chunked_array([*native.chunks, added]).take(rows)
        return None

    def taken(self, native: Any, rows: Ints) -> Any:
        pa, indexes = self._library, self.wholes(rows, rows < 0)
        try:
            return native.take(indexes)
        except pa.ArrowNotImplementedError:  # PyArrow takes nothing from the view types.
            plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
            if native.type in plain:
                return native.cast(plain[native.type]).take(indexes).cast(native.type)
            values = [*native.to_pylist(), None]
            return pa.array([values[row] for row in rows.tolist()], native.type)

    def _time_series(self, values: list[Any]) -> Any:
        series = super()._time_series(values)
        return series if series is values else self._library.chunked_array([series])

    def _type_of(self, native: Any) -> Any:
        return native.type

    def _concatenated(self, native: Any, more: Any) -> Any:
        return self._library.chunked_array([*native.chunks, *getattr(more, "chunks", [more])])

    def _converted(self, values: list[Any], native: Any) -> Any:
        pa = self._library
        with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
            if pa.types.is_integer(native.type):  # Given the type, it would cut off fractions.
                return pa.array(values).cast(native.type)
            return pa.array(values, native.type)
        return None

    def frame(self, columns: dict[str, Any], keep_index: bool) -> Any:
        return self._library.table(columns)


def table_of(frame: object, start: int, needer: str = "run") -> Table:
    """The table for a user's frame. `needer` is named in the error for anything else."""
    if (pl := sys.modules.get("polars")) and isinstance(frame, pl.DataFrame):
        return _PolarsTable(frame, start, pl, frame.columns)
    if isinstance(frame, Mapping):
        return Table(frame, start)
    if (pd := sys.modules.get("pandas")) and isinstance(frame, pd.DataFrame):
        return PandasTable(frame, start, pd)
    if (pa := sys.modules.get("pyarrow")) and isinstance(frame, pa.Table | pa.RecordBatch):
        table = frame if isinstance(frame, pa.Table) else pa.Table.from_batches([frame])
        return _ArrowTable(table, start, pa, table.schema.names)
    raise TypeError(
        f"{needer} needs a Polars or pandas DataFrame, a PyArrow Table or a dict of NumPy arrays, "
        f"but got a {type(frame).__name__}. Give records to tflo.stream."
    )
