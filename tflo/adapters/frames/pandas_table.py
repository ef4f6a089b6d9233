"""The table of a pandas frame, whose index and levels of names are columns too."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflo.adapters.frames.columns import Column, Mask
from tflo.adapters.frames.library_table import (
    LibraryTable,
    arrow_members,
)
from tflo.adapters.frames.pandas_names import ColumnLevels, advice_on_index
from tflo.adapters.frames.tables import Choice, Codes
from tflo.errors import FieldError
from tflo.native.arrays import Ints


@functools.lru_cache(maxsize=64)
def _pandas_members(pd: Any, *names: str) -> Any:
    return pd.CategoricalDtype(names)


class PandasTable(LibraryTable):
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
        return arrow_members(getattr(native.dtype, "pyarrow_dtype", None))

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
