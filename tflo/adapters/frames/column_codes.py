"""Dictionary codes for the layouts of column that need no Python object for each row.

Each function gives None for a column that must be read value by value.
"""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from tflo.adapters.frames import dictionary_encoding
from tflo.engine import python_values
from tflo.engine.dictionaries import NO_CODE, Dictionary
from tflo.native.arrays import Slots

UUID_TYPE = "extension<arrow.uuid>"


def of_array(
    table: Dictionary, array: NDArray[Any], nulls: NDArray[np.bool_] | None, threads: int
) -> Slots | None:
    """The codes of whole numbers or of dates."""
    if array.dtype == np.dtype("M8[D]"):
        days, rows = np.unique(array, return_inverse=True)
        codes = _of_distinct(table, list(days), rows)
    else:
        if array.dtype.kind == "f":
            nulls = np.isnan(array) if nulls is None else nulls | np.isnan(array)
            limit = python_values.exact_limit(array.dtype)
            array = np.where(nulls, 0, array).astype(np.float64)
            if not np.all((np.abs(array) < limit) & (array == np.rint(array))):
                return None
        elif array.dtype.kind not in "iu" or (array.dtype == np.uint64 and (array >> 63).any()):
            return None
        codes = dictionary_encoding.of_ints(table, array, threads)
    if codes is not None and nulls is not None:
        codes[nulls] = NO_CODE
    return codes


def of_series(table: Dictionary, series: Any, threads: int) -> Slots | None:
    """The codes of a series of Narwhals that has text, bytes, categories or Arrow's UUIDs."""
    native = series.to_native()
    if series.implementation.is_pandas():
        if native.dtype.name == "category" and len(native.cat.categories) <= len(native):
            return _of_distinct(table, native.cat.categories.tolist(), native.cat.codes.to_numpy())
        if getattr(native.dtype, "storage", None) != "pyarrow":
            return None
        native = native.array.__arrow_array__()
    elif series.dtype in (nw.Categorical, nw.Enum):
        native = _without_long_dictionaries(series)
    elif series.dtype not in (nw.String, nw.Binary) and not _has_uuids(native):
        return None
    if _has_uuids(native):
        coded = native.combine_chunks().storage.dictionary_encode()
        ids = native.type.wrap_array(coded.dictionary).to_pylist()
        return _of_distinct(table, ids, coded.indices.fill_null(-1).to_numpy())
    return dictionary_encoding.of_arrow(table, native, threads)


def _has_uuids(native: Any) -> bool:
    return str(getattr(native, "type", None)) == UUID_TYPE


def _of_distinct(table: Dictionary, values: list[Any], rows: NDArray[Any]) -> Slots | None:
    """The codes of rows that index some values. The index -1 is null."""
    codes = python_values.codes_of(table, values, tuples=False)
    if (codes == python_values.UNUSUAL).any():
        try:
            plain = list(map(python_values.plain, values))
        except (TypeError, ValueError):  # The error must name a row, and none may have the value.
            return None
        codes = python_values.codes_of(table, plain, tuples=False)
    return dictionary_encoding.of_codes(codes, rows)


def _without_long_dictionaries(series: Any) -> Any:
    """A categorical series, decoded if that is less work than reading all of its categories."""
    native = series.to_native()
    if series.implementation.is_polars():
        size = len(native.dtype.categories) if series.dtype == nw.Enum else 0
        return series.cast(nw.String).to_native() if size > len(series) else native
    pa, kind = sys.modules["pyarrow"], native.type.value_type
    if kind in (pa.string_view(), pa.binary_view()):  # PyArrow cannot decode these.
        return native
    size = sum(len(chunk.dictionary) for chunk in native.chunks)
    return native.cast(kind) if size > len(series) else native
