"""The times and keys of sorted sources' records, read as a graph reads them."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from tflo.adapters import record_errors, times
from tflo.durations import UNITS
from tflo.errors import FieldError, OutOfOrderError
from tflo.plan.fields import Field, Timestamp
from tflo.rows import Record, Tick

_MICROSECOND = timedelta(microseconds=1)


class Reader:
    """Reads one field of any kind of record. `source` names where those come from."""

    def __init__(self, field: Field, source: str) -> None:
        self._field, self._source = field, source
        self._name = field.source if isinstance(field.source, str) else None
        self._has_items: dict[type, bool] = {}

    def read(self, record: Any, position: int) -> Any:
        """The field's value."""
        name, kind = self._name, type(record)
        if name is None:
            return self._call(self._field.source, record, position)
        try:
            if kind is dict:
                return record[name]
            if (has_items := self._has_items.get(kind)) is None:
                has_items = self._has_items[kind] = record_errors.has_items(record)
            return record[name] if has_items else getattr(record, name)
        except (LookupError, AttributeError) as error:
            missing = record_errors.not_in_record(name, position, record)
            raise self._placed(missing) from error

    def _call(self, function: Any, record: Any, position: int) -> Any:
        try:
            return function(record)
        except Exception as error:
            if record_errors.wants_attributes(error, record):
                return self._call(function, Record(record), position)
            reader = f"{self._field} for {self._source}"
            raise record_errors.placed(error, reader, record, position)  # noqa: B904

    def _placed(self, error: Exception) -> FieldError:
        return FieldError(f"In {self._source}: {error}")

    def refusal(self, position: int, value: object, reason: object) -> FieldError:
        """The error for a value that the field cannot have."""
        return self._placed(record_errors.bad_value(self._field, position, value, reason))


def _scaled(number: float, scale: int) -> int:
    """`times.from_float` in Python, where a compiled call would cost more than the sum."""
    whole = int(number)
    return whole * scale + round((number - whole) * scale)


class Timeline:
    """Makes the times of some sources comparable: as nanoseconds, or as numbers with no unit."""

    def __init__(self, unit: str | None, *, has_duration: bool) -> None:
        Timestamp.of("", unit, None)
        self._scale = UNITS[unit] if unit else times.ORDER_ONLY
        self._has_duration = has_duration
        self._are_numbers: bool | None = None
        self._quick: dict[type, Callable[[Any], Any]] = {}

    def _convert(self, value: Any) -> Any:
        time = times.plain_time(value)
        if time is None:
            raise ValueError("every record needs a time")
        if time in (math.inf, -math.inf):
            raise ValueError(times.OUT_OF_RANGE)
        is_number = not isinstance(time, tuple)
        if not self._scale:
            if self._are_numbers is (not is_number) or (is_number and self._has_duration):
                raise ValueError('a numeric time needs a unit, such as unit="ms"')
            self._are_numbers = is_number
        if type(value) not in self._quick:
            self._quick[type(value)] = self._converter(type(value))
        if isinstance(time, tuple):
            return time[0]
        if not self._scale:
            return time
        if not abs(time) <= times.limit_of(self._scale):
            raise ValueError(times.why_unusable(self._scale))
        return _scaled(time, self._scale)

    def _converter(self, kind: type) -> Callable[[Any], Any]:
        """A shorter way for floats and datetimes, once one such time has been accepted."""
        scale, limit = self._scale or 1, times.limit_of(self._scale)
        if kind is float and not self._scale:
            return lambda x: x if math.isfinite(x) else self._convert(x)
        if kind is float:
            return lambda x: _scaled(x, scale) if abs(x) < limit else self._convert(x)
        if kind is datetime:
            aware, naive = times.EPOCH, times.NAIVE_EPOCH
            return lambda t: (t - (aware if t.tzinfo else naive)) // _MICROSECOND * 1000
        return self._convert

    def follower(self, field: Field, name: str) -> Callable[[Any], Any]:
        """A function that gives the time of each record or `Tick` of a source, and checks order.

        It gives None for a `Tick` that is behind.
        """
        reader, quick, convert = Reader(field, name), self._quick.get, self._convert
        scale, limit = self._scale or 1, times.limit_of(self._scale)
        latest: Any = -math.inf
        shown: Any = None
        position, title = 0, field.source if isinstance(field.source, str) else None

        def time_of(record: Any) -> Any:
            nonlocal latest, shown, position
            kind = type(record)
            if kind is dict and title and title in record:
                value = record[title]
            else:
                value = record.ts if kind is Tick else reader.read(record, position)
            if type(value) is int and type(shown) is int and -limit <= value <= limit:
                time = value * scale
            else:
                try:
                    time = quick(type(value), convert)(value)
                except (TypeError, ValueError) as reason:
                    raise reader.refusal(position, value, reason) from None
            if time < latest:
                if kind is Tick:
                    return None
                raise OutOfOrderError(
                    f"The time of {name} went back from {shown} to {value} at position "
                    f"{position}. Sort it by time."
                )
            latest, shown = time, value
            position += kind is not Tick
            return time

        return time_of
