"""Converts users' timestamps to int64 nanoseconds, and back."""

import functools
import numbers
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from tflo.calendars import wall_times
from tflo.durations import UNITS, length_of, nanoseconds
from tflo.engine.python_values import EXACT_UP_TO, exact_limit, is_missing
from tflo.engine.state import NO_TIME
from tflo.native.arrays import Floats, Ints, address
from tflo.native.jit import entry, native, parallel_entry
from tflo.native.memory import bits_of, floats, ints
from tflo.plan.fields import Timestamp
from tflo.plan.plan import Plan

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NAIVE_EPOCH = datetime(1970, 1, 1)
LATEST = 2**63 - 1024
UNUSABLE = NO_TIME + 1
"""What a number becomes if it cannot be a time."""

# A scale is the number of nanoseconds in the unit of numeric times, or one of these:
ORDER_ONLY = 0  # There is no unit, and the graph uses times only to check their order.
UNIT_NEEDED = -1  # There is no unit, so a numeric time is an error.

_EXACT_BITS = 0x4340_0000_0000_0000  # the bits of float(2**53)
_MICROSECOND, _MILLISECOND, _SECOND = UNITS["us"], UNITS["ms"], UNITS["s"]
_FIFTEEN_DIGITS = 5.2e-15  # the relative error of a float that a spreadsheet has written
_EXTRA_DIGITS = re.compile(r"[.,]\d{6}(\d{1,3})")
OUT_OF_RANGE = "the time is out of range: times reach from the year 1678 to 2261"
ROUNDED = "so large a time has been rounded in a float32. Load the column as float64 or as ints"


def scale_of(plan: Plan, side: Timestamp | None = None) -> int:
    """The nanoseconds in the unit of a plan's numeric times, or of those of a side source."""
    if (timestamp := side or plan.timestamp) and timestamp.unit:
        return UNITS[timestamp.unit]
    return UNIT_NEEDED if plan.uses_time else ORDER_ONLY


def zone_of(plan: Plan) -> str | None:
    """The zone of a plan's naive times, or None if that is UTC."""
    zone = plan.timestamp.zone if plan.timestamp else None
    return None if zone == "UTC" else zone


@native
def _rank(number: float, excess: int) -> int:
    """An int64 that sorts as the number does, whether it came as an int or a float."""
    if excess > LATEST - _EXACT_BITS:
        return UNUSABLE
    rank: int = bits_of(min(abs(number), float(EXACT_UP_TO))) + max(excess, 0)
    return -rank if number < 0 else rank


@native
def from_int(number: int, scale: int, limit: int) -> int:
    """An int time in nanoseconds, or `UNUSABLE`. `limit` is `limit_of(scale)`."""
    if scale < 0 or number > limit or number < -limit:
        return UNUSABLE
    return number * scale if scale else _rank(float(number), abs(number) - EXACT_UP_TO)


@native
def scaled(number: float, scale: int) -> int:
    """The nanoseconds in a float's count of `scale`: the round time that it stands for, if any.

    A larger number never gives an earlier time.
    """
    whole = int(number)
    # The whole part is scaled as an int: as a float the product would be off by hundreds.
    ns = whole * scale + round((number - whole) * scale)
    if scale > _SECOND:  # No decimal is 1/24, so the digits that were written are rounded too.
        near = (ns + _MILLISECOND // 2) // _MILLISECOND * _MILLISECOND
        return near if abs(near - ns) <= abs(ns) * _FIFTEEN_DIGITS else ns
    near = (ns + _MICROSECOND // 2) // _MICROSECOND * _MICROSECOND
    return near if whole + (near - whole * scale) / scale == number else ns


@native
def from_float(number: float, scale: int, limit: int) -> int:
    """A float time in nanoseconds, or `UNUSABLE`. NaN gives `NO_TIME`."""
    if number != number:
        return NO_TIME
    if scale < 0 or not abs(number) < limit:
        return UNUSABLE
    if scale == ORDER_ONLY:
        return _rank(number, abs(int(number)) - EXACT_UP_TO)
    return scaled(number, scale)


@native
def to_float(ns: int, scale: int) -> float:
    """A time in nanoseconds as a float in the unit that `scale` gives."""
    if ns == NO_TIME:
        return np.nan
    # Cancelling the largest common power of two often makes both sides exact as floats.
    common = (ns | scale) & -(ns | scale)
    if abs(ns // common) <= EXACT_UP_TO:
        return (ns // common) / (scale // common)
    return ns // scale + ns % scale / scale


@parallel_entry
def _to_floats(values: int, count: int, scale: int, out: int) -> None:
    for index in range(count):
        floats(out)[index] = to_float(ints(values)[index], scale)


def to_floats(values: Ints, scale: int) -> Floats:
    """`to_float` for an array of times."""
    values, out = np.ascontiguousarray(values), np.empty(len(values))
    _to_floats(address(values), len(out), scale, address(out))
    return out


def nanoseconds_of(value: object, scale: int, zone: str | None = None) -> int:
    """The nanoseconds of a time or a duration that a `TimeStyle` could have given."""
    if isinstance(value, timedelta | np.timedelta64):
        return nanoseconds(value, "duration", signed=True)
    plain = plain_time(value)
    if isinstance(plain, tuple) and zone and is_naive(value):
        return wall_times.instants_at(zone, plain[0], is_date(value))[getattr(value, "fold", 0)]
    if plain is None or isinstance(plain, tuple):
        return plain[0] if plain else NO_TIME
    ns: int = (_from_int if isinstance(plain, int) else _from_float)(plain, scale, limit_of(scale))
    return ns


@entry
def _from_int(number: int, scale: int, limit: int) -> int:
    return from_int(number, scale, limit)


@entry
def _from_float(number: float, scale: int, limit: int) -> int:
    return from_float(number, scale, limit)


def limit_of(scale: int) -> int:
    """The largest number that can be a time."""
    return LATEST // max(scale, 1)


def why_unusable(scale: int) -> str:
    """The reason that a number became `UNUSABLE`."""
    if scale == UNIT_NEEDED:
        return 'a numeric time needs a unit, as in t.timestamp("ts", unit="ms")'
    return f"{OUT_OF_RANGE}. Is its unit right?"


def plain_time(value: object) -> int | float | tuple[int] | None:
    """A number as it is, None for no time, and any other time as its nanoseconds in a tuple."""
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        return checked(_from_datetime64(value))
    if isinstance(value, str):
        return checked(_from_text(value)) if value.strip() else None
    if isinstance(value, date):
        return checked(from_date(value))
    if isinstance(value, timedelta | np.timedelta64):
        return checked(length_of(value, "its length"))
    if isinstance(value, np.floating) and value.itemsize < 8:
        if abs(float(value)) >= exact_limit(value.dtype):
            raise ValueError(ROUNDED)
        return float(str(value))  # Its shortest decimal is the number that was written.
    if not isinstance(value, bool):
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, Decimal) and value.is_finite() and value == int(value):
            return int(value)
        if isinstance(value, numbers.Real | Decimal):
            return float(value)
    raise TypeError("a time is a datetime, a datetime64, ISO 8601 text, a duration or a number")


def is_naive(value: object) -> bool:
    """Whether a value is a date, or a time that is no number and carries no zone or offset."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime):
        return value.utcoffset() is None
    return isinstance(value, date | np.datetime64)


def is_date(value: object) -> bool:
    """Whether a time names a day, and no time of that day."""
    if isinstance(value, str):
        return len(value.strip()) <= len("2026-03-04")
    if isinstance(value, np.datetime64):
        return holds_dates(value.dtype)
    return isinstance(value, date) and not isinstance(value, datetime)


def holds_dates(dtype: np.dtype[Any]) -> bool:
    """Whether a datetime64 type counts whole days."""
    return datetime64_unit(dtype)[1] == UNITS["d"]


def as_instant(ns: int) -> str:
    """A time that every graph reads as this instant, whatever its unit and zone."""
    return str(np.datetime_as_string(np.datetime64(ns, "ns"), timezone="UTC"))


def checked(ns: int) -> tuple[int]:
    """The result of `plain_time` for some nanoseconds, which must be in range."""
    if abs(ns) > LATEST:
        raise ValueError(OUT_OF_RANGE)
    return (ns,)


@functools.lru_cache(maxsize=64)
def datetime64_unit(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    """A datetime64 type that holds `dtype`'s times in whole nanoseconds, and how many a step is."""
    unit, step = np.datetime_data(dtype)
    if unit in ("Y", "M", "W", "D"):
        return np.dtype("M8[D]"), UNITS["d"]
    return (dtype, UNITS[unit] * step) if unit in UNITS else (np.dtype("M8[ns]"), 1)


def _from_datetime64(value: np.datetime64) -> int:
    dtype, scale = datetime64_unit(value.dtype)
    return int(value.astype(dtype).astype(np.int64)) * scale


def from_date(value: date) -> int:
    """The nanoseconds since the epoch. A time with no zone is in UTC."""
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    since = datetime.__sub__(value, NAIVE_EPOCH if value.utcoffset() is None else EPOCH)
    extra: int = getattr(value, "nanosecond", 0)  # pandas keeps them
    return since // timedelta(microseconds=1) * 1000 + extra


def _from_text(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError('text as a time must be ISO 8601, as in "2026-03-04T12:30:00Z"') from None
    extra = _EXTRA_DIGITS.search(text)  # datetime stops at microseconds
    return from_date(moment) + (int(extra[1].ljust(3, "0")) if extra else 0)


@dataclass(frozen=True)
class TimeStyle:
    """Turns nanoseconds into a time of the same kind as `sample`."""

    sample: object
    scale: int
    zone: str | None = None
    """The zone of naive times, or None if that is UTC."""

    @classmethod
    def of(cls, plan: Plan, sample: object) -> "TimeStyle":
        """The style of a plan's times."""
        return cls(sample, scale_of(plan), zone_of(plan))

    def __call__(self, ns: int) -> Any:
        if not self.zone or not is_naive(self.sample):
            return self._like_sample(ns)
        # Text always gets a time of day, which must be one that the clocks show.
        as_date = is_date(self.sample) and not isinstance(self.sample, str)
        wall = wall_times.wall_at(self.zone, ns, as_date)
        time = self._like_sample(wall)
        is_second = isinstance(time, datetime) and wall_times.instants_at(self.zone, wall)[0] != ns
        return time.replace(fold=1) if is_second else time

    def _like_sample(self, ns: int) -> Any:
        sample = self.sample
        if isinstance(sample, np.datetime64):
            dtype, scale = datetime64_unit(sample.dtype)
            return np.int64(ns // scale).view(dtype) if ns % scale == 0 else np.datetime64(ns, "ns")
        if isinstance(sample, timedelta | np.timedelta64):
            return _elapsed(ns, sample)
        if isinstance(sample, str):
            return moment(ns, datetime.fromisoformat(sample.strip())).isoformat(
                " " if " " in sample.strip() else "T"
            )
        if isinstance(sample, date):
            return moment(ns, sample)
        if self.scale == UNIT_NEEDED:
            return moment(ns, EPOCH)
        if self.scale == ORDER_ONLY:
            excess = max(abs(ns) - _EXACT_BITS, 0)
            number = float(np.int64(abs(ns) - excess).view(np.float64))
            size = int(number) + excess if number.is_integer() else number
            return -size if ns < 0 else size
        whole = ns % self.scale == 0 and not isinstance(sample, float | np.floating)
        return ns // self.scale if whole else to_float.py_func(ns, self.scale)  # type: ignore[attr-defined]

    def many(self, values: Ints) -> list[Any]:
        """Convert an array of times."""
        if isinstance(self.sample, float) and self.scale > 0:
            return list(to_floats(values, self.scale).tolist())
        return list(map(self, values.tolist()))

    def span(self, ns: int) -> Any:
        """Convert a duration: to a number in the unit if times are numbers, else a timedelta."""
        if isinstance(self.sample, np.datetime64) or (
            ns % 1000 and isinstance(self.sample, date | str)
        ):
            return np.timedelta64(ns, "ns")
        return (
            timedelta(microseconds=ns // 1000) if isinstance(self.sample, date | str) else self(ns)
        )


def _elapsed(ns: int, sample: Any) -> Any:
    """A duration of the sample's class, if that can hold it."""
    if hasattr(sample, "asm8"):  # a Timedelta of pandas
        return type(sample)(ns)
    is_python = isinstance(sample, timedelta) and ns % 1000 == 0
    return timedelta(microseconds=ns // 1000) if is_python else np.timedelta64(ns, "ns")


def moment(ns: int, sample: date) -> Any:
    """A time as a date or datetime of the sample's class and zone."""
    zone = getattr(sample, "tzinfo", None)
    if hasattr(sample, "asm8"):  # a Timestamp of pandas
        return type(sample)(ns, tz=zone)  # type: ignore[call-arg]
    since = timedelta(0, 0, ns // 1000)
    if not isinstance(sample, datetime) and ns % UNITS["d"] == 0:
        return (NAIVE_EPOCH + since).date()
    return NAIVE_EPOCH + since if zone is None else (EPOCH + since).astimezone(zone)
