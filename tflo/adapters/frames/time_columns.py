"""Result columns of times and durations, of the kind that came in."""

from datetime import date
from typing import Any

import numpy as np

from tflo.adapters import times
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.tables import Choice, Table
from tflo.adapters.times import TimeStyle
from tflo.calendars import wall_times
from tflo.durations import UNITS
from tflo.engine.state import NO_TIME
from tflo.native.arrays import Ints


def is_exact(column: Column, style: TimeStyle) -> bool:
    """Whether a column's times are whole multiples of some number of nanoseconds."""
    dtype = column.numpy_type()
    if dtype is None:
        return type(style.sample) is date
    return dtype.kind in "Mm" or (dtype.kind in "iu" and style.scale > 0)


def _in_units(values: Ints, scale: int, unit: int) -> Ints | None:
    """Values of `scale` nanoseconds as whole ones of `unit`, if they all are. Nulls stay."""
    if scale == unit:
        return values
    ns = values * scale if scale > 1 else values
    whole, nulls = ns // unit, ns == NO_TIME
    exact = whole * unit == ns
    whole[nulls] = NO_TIME
    return whole if (exact | nulls).all() else None


def _numbers(
    table: Table, dtype: np.dtype[Any], values: Ints, scale: int, unit: int, gaps: bool
) -> Any:
    whole = _in_units(values, scale, unit) if dtype.kind != "f" else None
    if whole is None:
        return table.numbers(times.to_floats(values * scale, unit))
    return table.wholes(
        whole, whole == NO_TIME if gaps or whole.min(initial=0) == NO_TIME else None
    )


def _objects(table: Table, convert: Any, values: Ints) -> Any:
    present = np.flatnonzero(values != NO_TIME)
    codes = np.full(len(values), -1)
    codes[present] = np.arange(len(present))
    return table.choices(Choice(list(map(convert, values[present].tolist())), codes))


def _walls(zone: str, values: Ints, scale: int, as_dates: bool) -> Ints:
    """Local times. Midnight may be skipped, so it stands for a day only in a column of dates."""
    walls = wall_times.to_walls(zone, values, scale, as_dates)
    if as_dates and _in_units(walls, 1, UNITS["d"]) is None:
        return wall_times.to_walls(zone, values, scale)
    return walls


def times_like(
    table: Table, column: Column, style: TimeStyle, values: Ints, scale: int, gaps: bool = False
) -> Any:
    """A column of the times `values * scale`, in which `NO_TIME` is null.

    `gaps` asks for a type that can hold null, whether or not any row is.
    """
    dtype = column.numpy_type()
    if dtype is not None and dtype.kind in "Mm":
        if style.zone and dtype.kind == "M" and not column.time_zone():
            values, scale = _walls(style.zone, values, scale, times.holds_dates(dtype)), 1
        dtype, unit = times.datetime64_unit(dtype)
        whole = _in_units(values, scale, unit)
        stamps = (values * scale).view(f"{dtype.kind}8[ns]") if whole is None else whole.view(dtype)
        return table.datetimes(stamps, column.time_zone())
    if dtype is not None and style.scale > 0:
        return _numbers(table, dtype, values, scale, style.scale, gaps)
    values = values * scale
    if type(style.sample) is date:
        walls = _walls(style.zone, values, 1, True) if style.zone else values
        if _in_units(walls, 1, UNITS["d"]) is None:
            return table.datetimes(walls.view("M8[ns]"), None)
    return _objects(table, style, values)


def spans_like(table: Table, column: Column, style: TimeStyle, values: Ints, gaps: bool) -> Any:
    """A column of durations in nanoseconds, in which `NO_TIME` is null."""
    dtype = column.numpy_type()
    if dtype is not None and dtype.kind in "Mm":
        whole = None if np.datetime_data(dtype) == ("ns", 1) else _in_units(values, 1, 1000)
        return table.datetimes(
            values.view("m8[ns]") if whole is None else whole.view("m8[us]"), None
        )
    if dtype is not None and style.scale > 0:
        return _numbers(table, dtype, values, 1, style.scale, gaps)
    return _objects(table, style.span, values)
