"""Result columns of times and durations, of the kind that came in."""

from typing import Any

import numpy as np

from tflo.adapters import times
from tflo.adapters.columns import Column
from tflo.adapters.tables import Choice, Table
from tflo.adapters.times import TimeStyle
from tflo.engine.core import NO_TIME
from tflo.native.arrays import Ints


def is_exact(column: Column, scale: int) -> bool:
    """Whether a column's times are whole multiples of some number of nanoseconds."""
    dtype = column.numpy_type()
    return dtype is not None and (dtype.kind == "M" or (dtype.kind in "iu" and scale > 0))


def _in_units(values: Ints, scale: int, unit: int) -> Ints | None:
    """Values of `scale` nanoseconds as whole ones of `unit`, if they all are. Nulls stay."""
    if scale == unit:
        return values
    nulls = values == NO_TIME
    whole, rest = np.divmod(values * scale, unit)
    rest[nulls], whole[nulls] = 0, NO_TIME
    return None if rest.any() else whole


def _numbers(table: Table, dtype: np.dtype[Any], values: Ints, scale: int, unit: int) -> Any:
    whole = _in_units(values, scale, unit) if dtype.kind != "f" else None
    if whole is None:
        return table.numbers(times.to_floats(values * scale, unit))
    return table.wholes(whole, whole == NO_TIME if whole.min(initial=0) == NO_TIME else None)


def _objects(table: Table, convert: Any, values: Ints) -> Any:
    present = np.flatnonzero(values != NO_TIME)
    codes = np.full(len(values), -1)
    codes[present] = np.arange(len(present))
    return table.choices(Choice(list(map(convert, values[present].tolist())), codes))


def times_like(table: Table, column: Column, style: TimeStyle, values: Ints, scale: int) -> Any:
    """A column of the times `values * scale`, in which `NO_TIME` is null."""
    dtype = column.numpy_type()
    if dtype is not None and dtype.kind == "M":
        dtype, unit = times.datetime64_unit(dtype)
        whole = _in_units(values, scale, unit)
        stamps = (values * scale).view("M8[ns]") if whole is None else whole.view(dtype)
        return table.datetimes(stamps, column.time_zone())
    if dtype is not None and style.scale > 0:
        return _numbers(table, dtype, values, scale, style.scale)
    return _objects(table, style, values * scale)


def spans_like(table: Table, column: Column, style: TimeStyle, values: Ints) -> Any:
    """A column of durations in nanoseconds, in which `NO_TIME` is null."""
    dtype = column.numpy_type()
    if dtype is not None and dtype.kind == "M":
        whole = None if dtype == np.dtype("M8[ns]") else _in_units(values, 1, 1000)
        return table.datetimes(
            values.view("m8[ns]") if whole is None else whole.view("m8[us]"), None
        )
    if dtype is not None and style.scale > 0:
        return _numbers(table, dtype, values, 1, style.scale)
    return _objects(table, style.span, values)
