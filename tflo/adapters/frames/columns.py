"""A column of any frame library as the numbers, times or dictionary codes that the engine reads."""

import functools
from collections.abc import Callable
from datetime import date
from typing import Any, TypeVar
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from tflo.adapters import record_errors, text_types, times
from tflo.adapters.frames import column_codes, dictionary_encoding
from tflo.adapters.frames.nano_datetimes import NanoDatetime
from tflo.adapters.look_alikes import BITS
from tflo.adapters.plain_numbers import plain_number
from tflo.durations import UNITS
from tflo.engine import admission, python_values
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import EXACT_UP_TO
from tflo.engine.state import NO_TIME
from tflo.errors import INEXACT
from tflo.execution.merging import Stamps
from tflo.native.arrays import Floats, Ints, Slots, address
from tflo.native.jit import parallel_entry
from tflo.native.memory import floats, ints
from tflo.plan.fields import Field

T = TypeVar("T")
Array = NDArray[Any]
Mask = NDArray[np.bool_]
_MOMENTS = np.dtype("M8[us]"), np.dtype("M8[ms]")
_DURATIONS = tuple(np.dtype(f"m8[{unit}]") for unit in ("s", "ms", "us", "ns"))

# Narwhals takes longer to wrap a series than the engine takes for a thousand rows. So the common
# types of Polars and Arrow are recognised by their names, and Narwhals reads the others.
_COMMON_TYPES = {
    **dict.fromkeys(("Float64", "double"), "float"),
    **dict.fromkeys(("Datetime", "timestamp"), "datetime"),
    **dict.fromkeys(("Int64", "Int32", "int64", "int32"), "int"),
    **dict.fromkeys(("String", "string", "large_string", "string_view"), "text"),
}


@parallel_entry
def _convert_times(
    values: int, are_floats: bool, count: int, scale: int, limit: int, out: int
) -> int:
    for index in range(count):
        if are_floats:
            ints(out)[index] = times.from_float(floats(values)[index], scale, limit)
        else:
            ints(out)[index] = times.from_int(ints(values)[index], scale, limit)
        if ints(out)[index] == times.UNUSABLE:
            return index
    return -1


@parallel_entry
def _convert_ints(values: int, count: int, out: int) -> bool:
    """Write ints as floats. The result is whether any is so large that it may have been rounded."""
    large = 0
    for index in range(count):
        floats(out)[index] = ints(values)[index]
        large |= ints(values)[index] + EXACT_UP_TO >> 54
    return large != 0


def _is_rounded(value: Any) -> bool:
    return bool(value == int(value) != int(float(value)))


class Column:
    """One field of a frame. `position_of` gives a row's position, for errors.

    `native` is a library's series, a NumPy array or a list.
    """

    def __init__(self, data: Any, field: Field, position_of: Callable[[int], int] = int) -> None:
        self.native = native = data.to_native() if type(data) is nw.Series else data
        self._field = field
        self._position_of = position_of
        self._is_series = not isinstance(native, np.ndarray | list)
        self._common_type = None
        self._dtype = getattr(native, "dtype", None)
        if self._is_series:
            is_arrow = self._dtype is None
            name = str(native.type).partition("[")[0] if is_arrow else type(self._dtype).__name__
            self._common_type = _COMMON_TYPES.get(name)

    @functools.cached_property
    def data(self) -> Any:
        """`native`, with a series wrapped by Narwhals."""
        return nw.from_native(self.native, series_only=True) if self._is_series else self.native

    def values(self, zoned: bool = False) -> list[Any]:
        """The column as Python objects.

        Polars' times with nanoseconds are datetime64s in UTC. With `zoned`, they keep their zone.
        """
        data = self.data
        if isinstance(data, np.ndarray):
            return list(data) if data.dtype.kind in "mM" else data.tolist()
        if isinstance(data, list):
            return data
        if data.implementation.is_polars() and data.dtype == nw.Datetime:
            stamps = _datetimes(data)
            if (stamps != stamps.astype("M8[us]"))[~np.isnat(stamps)].any():
                if zoned and self.time_zone():
                    extras = stamps.view(np.int64) % 1000
                    whole = self.native.dt.convert_time_zone("UTC").dt.truncate("1us")
                    moments = whole.dt.convert_time_zone(self.time_zone()).to_list()
                    pairs = zip(moments, extras.tolist(), strict=True)
                    return [moment and NanoDatetime.of(moment, extra) for moment, extra in pairs]
                return list(stamps)  # A datetime would lose the nanoseconds.
        if data.implementation.is_pandas() and not data.dtype.is_float():
            native = data.to_native()  # Its nulls are NaN, NaT or NA, and everyone else's are None.
            return list(
                native.astype(object).where(native.notna(), None).tolist()
                if native.hasnans
                else native.tolist()
            )
        return list(data.to_list())

    def with_none(self) -> list[Any]:
        """`values`, with None for NaN if the column has no other way to say null."""
        if isinstance(self._dtype, np.dtype) and self._dtype.kind == "f":
            return [x if x == x else None for x in self.values()]
        return self.values()

    def exact_values(self) -> list[Any]:
        """`with_none`, with the nanoseconds that Polars leaves out of a Python timedelta."""
        if (
            self._is_series
            and self.data.implementation.is_polars()
            and self.data.dtype == nw.Duration("ns")
        ):
            return list(self.native.to_numpy())
        return self.with_none()

    def label_type(self) -> type:
        """The type of the labels that such a column holds, even if it has none."""
        if (dtype := self.numpy_type()) is not None:
            return {"b": bool, "M": date}.get(dtype.kind, int)
        arrow_type = getattr(self._dtype, "pyarrow_dtype", getattr(self.native, "type", None))
        return UUID if str(arrow_type) == column_codes.UUID_TYPE else str

    def text_type(self, codes: Slots) -> int | None:
        """The column's word in `text_types`, given its codes, or None if nothing shows it."""
        if self._common_type in ("text", "int"):
            return 0 if len(codes) else None
        if (kind := self.label_type()) in (date, UUID):
            return text_types.TYPES.index(kind)
        if not len(codes) or (codes[-1] < 0 and codes.max() < 0):
            return None
        if self._array or (self._is_series and self.data.dtype in (nw.String, nw.Enum)):
            return 0
        last = len(codes) - 1 if codes[-1] >= 0 else int(np.flatnonzero(codes >= 0)[-1])
        return text_types.word_of(self.at(last))

    def look_alike_bits(self) -> int:
        """The bits in `look_alikes.BITS` of the types of label that the column can hold."""
        if self._common_type == "text":
            return BITS[str]
        if self._array:
            return BITS[str if self.label_type() is date else int]
        if self._is_series and self.data.implementation.is_polars() and self.data.dtype == nw.Enum:
            return BITS[str]
        return BITS[int] | BITS[str]

    def numpy_type(self) -> np.dtype[Any] | None:
        """What the column is as an array of numbers, datetimes or durations, if it is one."""
        array, _ = self._array or (None, None)
        return None if array is None else array.dtype

    def ids(self) -> Ints | None:
        """The column as an array, if it is plain int64 with no null."""
        if self.numpy_type() != np.int64:
            return None
        is_plain = isinstance(self._dtype, np.dtype) or self._common_type == "int"
        array, nulls = self._array or (None, None)
        return _dense(array, np.int64) if is_plain and array is not None and nulls is None else None

    def time_zone(self) -> Any:
        """The zone of a column of datetimes, or None."""
        if not self._is_series:
            return None
        return getattr(self._dtype, "tz", None) or getattr(self.data.dtype, "time_zone", None)

    def at(self, index: int) -> Any:
        """One value, as a Python object."""
        array, nulls = vars(self).get("_array") or (None, None)
        if array is not None and nulls is None and array.dtype.kind in "iu":
            return array.item(index)
        is_moment = array is not None and nulls is None and array.dtype in _MOMENTS
        if array is not None and is_moment and array.item(index) is not None:
            # Slicing a series would cost far more.
            value = (self.native.array if hasattr(self.native, "array") else self.native)[index]
            return value.as_py() if hasattr(value, "as_py") else value
        return Column(self.data[index : index + 1], self._field).values()[0]

    def converted(
        self,
        convert: Callable[[object], T],
        values: list[Any] | None = None,
        refusal: Callable[[int, object], Exception] | None = None,
    ) -> list[T]:
        """Convert each value. If one fails, `refusal` makes the error from its row and reason."""
        done: list[T] = []
        for value in self.values() if values is None else values:
            try:
                done.append(convert(value))
            except (TypeError, ValueError) as reason:
                raise (refusal or self.refusal)(len(done), reason) from None
        return done

    def refusal(self, index: int, reason: object) -> Exception:
        """The error for a row's value."""
        return record_errors.bad_value(
            self._field, self._position_of(index), self.at(index), reason
        )

    @functools.cached_property
    def _array(self) -> tuple[Array, Mask | None] | None:
        """Numbers, bools, times or durations as an array, if possible not a copy, and its nulls."""
        data, nulls, common = self.native, None, self._common_type
        if common in ("float", "datetime") or (common == "int" and not _null_count(data)):
            return data.to_numpy(), None
        if isinstance(self._dtype, np.dtype):
            if self._dtype.kind not in "biufM" and self._dtype not in _DURATIONS:
                return None
            if isinstance(data, np.ma.MaskedArray):
                return data.data, np.ma.getmaskarray(data)
            return data.to_numpy() if self._is_series else data, None
        if common == "text" or not self._is_series:
            return None
        data, dtype = self.data, self.data.dtype
        if dtype in (nw.Datetime, nw.Date, nw.Duration):
            return _datetimes(data), None
        if dtype.is_float():
            return data.cast(nw.Float32 if dtype == nw.Float32 else nw.Float64).to_numpy(), None
        if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
            if data.null_count():
                nulls = data.is_null().to_numpy()
                data = data.fill_null(False if dtype == nw.Boolean else 0)
            return data.to_numpy(), nulls
        return None

    def numbers(self, rounds: bool = True) -> Floats:
        """The column as floats, with NaN for null. `rounds` is as for `plain_number`."""
        array, nulls = self._array or (None, None)
        is_decimal = array is None and self._is_series and self.data.dtype.is_decimal()
        if is_decimal:  # By way of text, since Arrow's own cast is not correctly rounded.
            array = self.data.cast(nw.String).cast(nw.Float64).to_numpy()
        if array is not None and array.dtype.kind == "m":
            return _seconds(array, nulls)
        if array is None or array.dtype.kind not in "biuf":
            values = self.values()
            if not set(map(type, values)) <= {float, type(None)}:
                values = self.converted(lambda value: plain_number(value, rounds), values)
            return np.array(values, np.float64)
        may_round = is_decimal or (array.dtype.kind != "f" and array.itemsize == 8)
        if array.dtype == np.int64:
            whole, array = _dense(array, np.int64), np.empty(len(array))
            may_round = _convert_ints(address(whole), len(whole), address(array))
        if array.itemsize > 8:
            with np.errstate(over="ignore"):
                array = array.astype(np.float64)
        array = _dense(array, np.float64)
        array = array if nulls is None else np.where(nulls, np.nan, array)
        if may_round and not rounds and len(large := np.flatnonzero(abs(array) >= EXACT_UP_TO)):
            values = self.values()
            if inexact := next(([n] for n in large.tolist() if _is_rounded(values[n])), None):
                raise self.refusal(inexact[0], INEXACT)
        return array

    def times(self, scale: int) -> Stamps:
        """The column as times, given the nanoseconds in a number's unit. Naive ones are in UTC."""
        array, nulls = self._array or (None, None)
        if array is None or array.dtype.kind not in "iufMm" or self._narrow_floats():
            plain = self.converted(times.plain_time, self._narrow_floats())
            return self.times_of_plain(plain, scale)
        are_dates = array.dtype.kind in "Mm"
        if are_dates:
            dtype, scale = times.datetime64_unit(array.dtype)
            array = _dense(array, dtype.newbyteorder("=")).view(np.int64)
        if nulls is None and scale > 0 and array.dtype == np.int64 and len(array):
            stamps = stamps_of(_dense(array, np.int64), scale)
            ends = (array[0], array[-1]) if stamps.ascending else (array.min(), array.max())
            if max(-int(ends[0]), int(ends[1])) <= times.limit_of(scale):
                return stamps
        if are_dates:
            nulls = (array == NO_TIME) if nulls is None else (array == NO_TIME) | nulls
        if nulls is None:
            return stamps_of(self._times_of_numbers(array, scale, None))
        present = np.flatnonzero(~nulls)
        converted = np.full(len(array), NO_TIME)
        converted[present] = self._times_of_numbers(array[present], scale, present)
        return stamps_of(converted)

    def _narrow_floats(self) -> list[Any] | None:
        """The values of a float32 column in their own type, which tells how precise they are."""
        array, nulls = self._array or (None, None)
        if array is None or array.dtype.kind != "f" or array.itemsize >= 8:
            return None
        return list(array if nulls is None else np.where(nulls, np.nan, array))

    def _times_of_numbers(self, array: Array, scale: int, rows: Array | None) -> Ints:
        are_floats = array.dtype.kind == "f"
        if array.dtype == np.uint64:
            array = np.minimum(array, 2**63 - 1)
        array = _dense(array, np.float64 if are_floats else np.int64)
        out, limit = np.empty(len(array), np.int64), times.limit_of(scale)
        bad = _convert_times(address(array), are_floats, len(out), scale, limit, address(out))
        if bad >= 0:
            raise self.refusal(bad if rows is None else int(rows[bad]), times.why_unusable(scale))
        return out

    def times_of_plain(self, plain: list[Any], scale: int) -> Stamps:
        """`times`, given what `times.plain_time` makes of each value."""
        out = np.array([t[0] if type(t) is tuple else NO_TIME for t in plain], np.int64)
        for kind in (int, float):
            rows = np.flatnonzero([type(t) is kind for t in plain])
            numbers = np.array([plain[row] for row in rows], object).clip(-(2**63) + 1, 2**63 - 1)
            out[rows] = self._times_of_numbers(numbers.astype(kind), scale, rows)
        return stamps_of(out)

    def may_have_nulls(self) -> bool:
        """False if the column's layout shows at a glance that no value is null."""
        if self._array is not None:
            array, nulls = self._array
            return nulls is not None or array.dtype.kind not in "iubU"
        return self._common_type != "text" or bool(_null_count(self.native))

    def codes(self, table: Dictionary, threads: int, tuples: bool = False) -> Slots:
        """Each value's dictionary code in `table`, or `NO_CODE` for null."""
        numbers = self._encoded(table, threads)
        if numbers is None:
            values = self._narrow_floats() or self.values().copy()
            numbers = python_values.codes_of(table, values, tuples)
            for index in np.flatnonzero(numbers == python_values.UNUSUAL).tolist():
                try:
                    values[index] = python_values.plain(values[index], tuples)
                except (TypeError, ValueError) as reason:
                    raise self.refusal(index, reason) from None
            if len(numbers) and numbers.min() == python_values.UNUSUAL:
                numbers = python_values.codes_of(table, values, tuples)
        return numbers

    def _encoded(self, table: Dictionary, threads: int) -> Slots | None:
        """`codes` for the layouts that need no Python object for each row."""
        if self._array is not None:
            return column_codes.of_array(table, *self._array, threads)
        if self._common_type == "text":
            return dictionary_encoding.of_arrow(table, self.native, threads)
        return column_codes.of_series(table, self.data, threads) if self._is_series else None


def stamps_of(values: Ints, scale: int = 1) -> Stamps:
    """Some times, with whether they ascend."""
    complete = len(values) > 0 and values[0] != NO_TIME
    return Stamps(values, scale, complete and admission.is_sorted(address(values), len(values)))


def _dense(array: Array, dtype: Any) -> Array:
    """The array as compiled code can read it. It is copied only if it must be."""
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def _null_count(series: Any) -> int:
    """The number of nulls in a series of Polars or Arrow."""
    count = series.null_count
    return count() if callable(count) else count  # type: ignore[no-any-return]


def _seconds(durations: Array, nulls: Mask | None) -> Floats:
    """Durations as `plain_number` gives them."""
    counts, unit = durations.view(np.int64), np.datetime_data(durations.dtype)[0]
    nulls = np.isnat(durations) if nulls is None else np.isnat(durations) | nulls
    per_second = UNITS["s"] // UNITS[unit]
    seconds = np.where(nulls, np.nan, counts / per_second)
    large = np.flatnonzero(abs(seconds) * per_second >= EXACT_UP_TO - 2)  # NumPy rounds them twice.
    seconds[large] = [count / per_second for count in counts[large].tolist()]
    return seconds


def _datetimes(series: Any) -> Array:
    """A series of dates or datetimes as datetime64 in UTC, or of durations as timedelta64."""
    native = series.to_native()
    if series.implementation.is_pandas():
        if hasattr(native.array, "asi8"):
            return native.array.asi8.view(f"M8[{native.dt.unit}]")  # type: ignore[no-any-return]
        native = native.array.__arrow_array__()
    return native.to_numpy()  # type: ignore[no-any-return]
