"""The tables of Polars, pandas and PyArrow. Each finds and makes its own columns."""

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from datetime import date
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from tflo.adapters import times
from tflo.adapters.frames.columns import Column, Mask
from tflo.adapters.frames.pandas_names import ColumnLevels, advice_on_index
from tflo.adapters.frames.tables import Choice, Codes, Items, Table
from tflo.engine.state import NO_TIME
from tflo.errors import FieldError
from tflo.native.arrays import Floats, Ints
from tflo.serialization.time_parts import zone_key


def _arrow_array(kind: str, count: int, data: NDArray[Any], present: Mask) -> Any:
    """An array that Polars and PyArrow take without a copy."""
    import nanoarrow

    buffers = [np.packbits(present, bitorder="little"), data]
    return nanoarrow.c_array_from_buffers(getattr(nanoarrow, kind)(), count, buffers)


def _arrow_bools(codes: Codes) -> Any:
    return _arrow_array("bool_", len(codes), np.packbits(codes == 1, bitorder="little"), codes >= 0)


def _arrow_lists(offsets: Ints, column: Any, present: Mask) -> Any:
    """Lists whose items are a Polars or PyArrow column of one chunk."""
    import nanoarrow

    with nanoarrow.c_array_stream(column) as stream:
        schema = stream.get_schema()
        items = next(stream, None)
    items = nanoarrow.c_array([], schema) if items is None else items
    kind, buffers = nanoarrow.large_list(schema), [np.packbits(present, bitorder="little"), offsets]
    return nanoarrow.c_array_from_buffers(kind, len(present), buffers, children=[items])


def _arrow_members(kind: Any) -> list[str] | None:
    return [field.name for field in kind] if str(kind).startswith("struct<") else None


def _time_array(values: list[Any]) -> NDArray[Any]:
    """A list of NumPy's times or durations as an array, with NaT for None."""
    return np.array(values, next(value.dtype for value in values if hasattr(value, "dtype")))


@functools.lru_cache(maxsize=64)
def _polars_members(pl: Any, *names: str) -> Any:
    return pl.Series([None, *names], dtype=pl.Enum(names))


@functools.lru_cache(maxsize=64)
def _pandas_members(pd: Any, *names: str) -> Any:
    return pd.CategoricalDtype(names)


class _LibraryTable(Table):
    """A library's frame, whose columns have the given names. Those that repeat cannot be read."""

    _repeated: Container[str] = ()

    def __init__(self, frame: Any, start: int, library: Any, names: list[str]) -> None:
        super().__init__(frame, start)
        self._library, self.names, self.length = library, names, len(frame)
        self._all_names, self._known = names, set(names)
        if len(self._known) < len(names):
            self._repeated = {name for name, count in Counter(names).items() if count > 1}
            self.names = [name for name in names if name not in self._repeated]

    @property
    def all_names(self) -> list[str]:
        return self._all_names

    def _has(self, name: str) -> bool:
        if name in self._repeated:
            raise FieldError(f"The frame has several columns named {name!r}.")
        return name in self._known

    def _data(self, name: str) -> Any:
        return self._frame[name]

    def _member(self, native: Any, name: str) -> Any:
        return native.struct.field(name)

    def _time_series(self, values: list[Any]) -> Any:
        if not any(getattr(value, "nanosecond", 0) for value in values):
            return values
        zones = {getattr(value, "tzinfo", None) for value in values if value is not None}
        if len(zones) > 1 or None in zones:
            return values
        stamps = [NO_TIME if value is None else times.from_date(value) for value in values]
        if any(abs(ns) > times.LATEST for ns in stamps if ns != NO_TIME):
            return values
        return self.datetimes(np.array(stamps, "M8[ns]"), zone_key(*zones) or "UTC")


class _PolarsTable(_LibraryTable):
    def _data(self, name: str) -> Any:
        return self._frame.get_column(name)

    def _members(self, native: Any) -> Sequence[str] | None:
        return native.struct.fields if native.dtype == self._library.Struct else None

    def _of_objects(self, values: list[Any]) -> Any:
        return self._library.Series(values, dtype=self._library.Object)

    def numbers(self, values: Floats, gaps: bool = True) -> Any:
        return self._library.Series(values, nan_to_null=gaps)

    def wholes(self, values: Ints, nulls: Mask | None) -> Any:
        data = values if nulls is None else _arrow_array("int64", len(values), values, ~nulls)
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
        return self._library.Series(_arrow_bools(codes))

    def lists(self, offsets: Ints, items: Items, present: Mask) -> Any:
        pl, column = self._library, self._items(items)
        if column.dtype == pl.Object:  # Polars has no lists of objects.
            return pl.Series(super().lists(offsets, items, present).tolist(), dtype=pl.Object)
        return pl.Series(_arrow_lists(offsets, column.rechunk(), present))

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
                return pl.Series(_time_array(values)).cast(native.dtype)
            added = pl.Series(values, dtype=native.dtype)
            return added if added.dtype == native.dtype != pl.Null else None
        return None

    def frame(self, columns: dict[str, Any], keep_index: bool) -> Any:
        # This is several times quicker than DataFrame(columns), which examines each of them.
        (title, first), *others = columns.items()
        frame = first.to_frame(title)
        return frame.hstack([series.alias(name) for name, series in others]) if others else frame


class _ArrowTable(_LibraryTable):
    def _members(self, native: Any) -> Sequence[str] | None:
        return _arrow_members(native.type)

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
        return self._library.array(_arrow_bools(codes))

    def lists(self, offsets: Ints, items: Items, present: Mask) -> Any:
        return self._library.array(_arrow_lists(offsets, self._items(items), present))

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


class _PandasTable(_LibraryTable):
    """A level of the index is a field too, unless a column has its name."""

    def __init__(self, frame: Any, start: int, library: Any) -> None:
        self._levels = ColumnLevels(frame.columns) if frame.columns.nlevels > 1 else None
        names = self._levels.names if self._levels else frame.columns.tolist()
        super().__init__(frame, start, library, names)

    @functools.cached_property
    def _index_names(self) -> list[str]:
        names = list(self._frame.index.names)
        return [
            n for n in names if isinstance(n, str) and n not in self._known and names.count(n) == 1
        ]

    @property
    def field_names(self) -> list[str]:
        return [*self._index_names, *self.names]

    def _has(self, name: str) -> bool:
        is_column = self._levels.place_of(name) is not None if self._levels else super()._has(name)
        return is_column or name in self._index_names

    def _data(self, name: str) -> Any:
        if self._levels and (place := self._levels.place_of(name)) is not None:
            return self._frame.iloc[:, place]
        if name in self._known:
            return self._frame[name]
        index = self._frame.index
        return index.get_level_values(name).to_series(index)

    def _no_field(self, name: str) -> FieldError:
        error = super()._no_field(name)
        error.args = (f"{error}{advice_on_index(self._frame.index, name)}",)
        return error

    def _members(self, native: Any) -> Sequence[str] | None:
        return _arrow_members(getattr(native.dtype, "pyarrow_dtype", None))

    def _of_objects(self, values: list[Any]) -> Any:
        return self._library.Series(super()._of_objects(values), self._frame.index, dtype=object)

    def _time_series(self, values: list[Any]) -> Any:
        return values

    def wholes(self, values: Ints, nulls: Mask | None) -> Any:
        return values if nulls is None else self._library.arrays.IntegerArray(values, nulls)

    def datetimes(self, values: NDArray[Any], zone: Any) -> Any:
        array = self._library.Series(values, copy=False).array
        return array.tz_localize("UTC").tz_convert(zone) if zone else array

    def conditions(self, codes: Codes) -> Any:
        return self._library.arrays.BooleanArray(codes == 1, codes < 0)

    def members(self, names: Sequence[str], codes: Codes) -> Any:
        return self._library.Categorical.from_codes(
            codes, dtype=_pandas_members(self._library, *names), validate=False
        )

    def choices(self, choice: Choice) -> Any:
        pd, kind = self._library, choice.kind()
        options = np.fromiter([*choice.options, None], object)
        if nullable := {np.int64: "Int64", np.uint64: "UInt64", bool: "boolean"}.get(kind):
            return pd.array(options, nullable)[choice.codes]
        if kind is float:
            return options.astype(np.float64)[choice.codes]
        return pd.Series(options, dtype=object if kind is object else None).array[choice.codes]

    def passed(self, column: Column) -> Any:
        result = super().passed(column)
        if isinstance(result, self._library.Series) and self._library.__version__ < "3":
            return result.copy()  # Later versions copy on write.
        return result

    def _picked(self, native: Any, more: list[Any], rows: Ints) -> Any:
        pd = self._library
        if not more:
            return native.array.take(rows)
        if native.dtype.name == "category":
            unseen = [key for key in dict.fromkeys(more) if key not in native.cat.categories]
            native = native.cat.add_categories([key for key in unseen if key is not None])
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            added = pd.Series(more, dtype=native.dtype)
            if added.tolist() == more:
                return pd.concat([native, added]).array.take(rows)
        return None

    def taken(self, native: Any, rows: Ints) -> Any:
        pd, column = self._library, self._library.Series(native, dtype=native.dtype, copy=False)
        if isinstance(native.dtype, np.dtype) and native.dtype.kind in "biu" and (rows < 0).any():
            column = pd.Series(pd.array(column.to_numpy()))  # the nullable form of the same type
        return pd.Series(column.array.take(rows, allow_fill=True), dtype=column.dtype, copy=False)

    def _concatenated(self, native: Any, more: Any) -> Any:
        pd = self._library
        if native.dtype.name == "category":
            unseen = more.cat.categories.difference(native.cat.categories, sort=False)
            native = native.cat.add_categories(unseen)
            more = more.astype(native.dtype)
        return pd.concat([native, more], ignore_index=True)

    def _converted(self, values: list[Any], native: Any) -> Any:
        pd, dtype = self._library, native.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biu" and None in values:
            dtype = pd.array(native.to_numpy()[:0]).dtype
        with contextlib.suppress(TypeError, ValueError, OverflowError, NotImplementedError):
            added = pd.Series(values, dtype="category" if dtype.name == "category" else dtype)
            only = bool if dtype.kind == "b" else str if isinstance(dtype, pd.StringDtype) else None
            is_same = only is None or {type(value) for value in values} <= {only, type(None)}
            return added if is_same else None
        return None

    def frame(self, columns: dict[str, Any], keep_index: bool) -> Any:
        index = self._frame.index if keep_index else None
        return self._library.DataFrame(columns, index=index, copy=False)


def table_of(frame: object, start: int, needer: str = "run") -> Table:
    """The table for a user's frame. `needer` is named in the error for anything else."""
    if (pl := sys.modules.get("polars")) and isinstance(frame, pl.DataFrame):
        return _PolarsTable(frame, start, pl, frame.columns)
    if isinstance(frame, Mapping):
        return Table(frame, start)
    if (pd := sys.modules.get("pandas")) and isinstance(frame, pd.DataFrame):
        return _PandasTable(frame, start, pd)
    if (pa := sys.modules.get("pyarrow")) and isinstance(frame, pa.Table | pa.RecordBatch):
        table = frame if isinstance(frame, pa.Table) else pa.Table.from_batches([frame])
        return _ArrowTable(table, start, pa, table.schema.names)
    raise TypeError(
        f"{needer} needs a Polars or pandas DataFrame, a PyArrow Table or a dict of NumPy arrays, "
        f"but got a {type(frame).__name__}. Give records to tflo.stream."
    )
