"""Reads the times of sorted sources for `merge`, `join` and `batch`, and checks their order."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from tflo.adapters import field_paths, record_errors, times
from tflo.adapters.local_times import may_be_repeated
from tflo.durations import UNITS
from tflo.errors import FieldError, OutOfOrderError
from tflo.plan.fields import Field, Timestamp
from tflo.rows import Record, Tick

# In Python, so that combining sources compiles nothing.
_scaled: Callable[[float, int], int] = times.scaled.py_func  # type: ignore[attr-defined]

_MICROSECOND = timedelta(microseconds=1)
_ON_REPEAT = (
    ". Some zones' clocks show that time twice. If the times are local, give them their zone or "
    "offset. If they are in UTC, sort them."
)


class SourceField:
    """One field of a source's records. `source` is the name of the source in errors."""

    def __init__(self, field: Field, source: str) -> None:
        self._field, self._source = field, source
        self.name = field.source if isinstance(field.source, str) else None
        self._is_dotted = "." in (self.name or "")
        self._has_items: dict[type, bool] = {}

    def read(self, record: Any, position: int) -> Any:
        """The field's value in a record of any kind."""
        getter: Any = self._field.source
        try:
            if self.name is None:
                return getter(record)
            if self._is_dotted:
                return field_paths.value_of(record, getter)
            if type(record) is dict:
                return record[getter]
            if (has_items := self._has_items.get(type(record))) is None:
                has_items = self._has_items[type(record)] = record_errors.has_items(record)
            return record[getter] if has_items else getattr(record, getter)
        except Exception as error:
            if self.name is not None and isinstance(error, LookupError | AttributeError):
                raise self._named(record_errors.not_in_record(getter, position, record)) from error
            if record_errors.wants_attributes(error, record):
                return self.read(Record(record), position)
            reader = f"{self._field} for {self._source}"
            raise record_errors.placed(error, reader, record, position)  # noqa: B904

    def refusal(self, position: int, value: object, reason: object) -> FieldError:
        """The error for a value that the field cannot have."""
        return self._named(record_errors.bad_value(self._field, position, value, reason))

    def _named(self, error: FieldError) -> FieldError:
        return FieldError(f"In {self._source}: {error}", position=error.position, field=error.field)


class Timeline:
    """Makes the times of some sources comparable: as nanoseconds, or as numbers with no unit."""

    def __init__(self, unit: str | None, *, has_duration: bool) -> None:
        Timestamp.of("", unit, None)
        self._scale = UNITS[unit] if unit else times.ORDER_ONLY
        self._has_duration = has_duration
        self._are_numbers: bool | None = None

    def _checked(self, value: Any) -> Any:
        """Convert any time by a graph's rules, or raise the reason that it cannot be used."""
        time = times.plain_time(value)
        if time is None:
            raise ValueError("every record needs a time")
        is_number = not isinstance(time, tuple)
        if not self._scale:
            if self._are_numbers is (not is_number) or (is_number and self._has_duration):
                raise ValueError('a numeric time needs a unit, such as unit="ms"')
            self._are_numbers = is_number
        if isinstance(time, tuple):
            return time[0]
        if abs(time) >= (times.limit_of(self._scale) + 1 if self._scale else math.inf):
            raise ValueError(times.why_unusable(self._scale))
        return _scaled(time, self._scale) if self._scale else time

    def follower(self, field: Field, name: str) -> Callable[[Any], Any]:
        """A function that gives the time of each record or `Tick` of a source, and checks order.

        The function gives None for a `Tick` that is behind.
        """
        source, scale, limit = SourceField(field, name), self._scale, times.limit_of(self._scale)
        step, least, float_limit = scale or 1, -limit, float(limit)
        accepted: set[type] = set()
        latest: Any = -math.inf
        shown: Any = None
        position, title = 0, source.name

        def time_of(record: Any) -> Any:
            nonlocal latest, shown, position
            form = type(record)
            if form is dict and title and title in record:
                value = record[title]
            else:
                value = record.ts if form is Tick else source.read(record, position)
            # The usual types skip the much slower `_checked`, once it has accepted one of them.
            kind = type(value)
            if kind is int and least <= value <= limit and kind in accepted:
                time = value * step
            elif kind is float and abs(value) < float_limit and kind in accepted:
                time = _scaled(value, scale) if scale else value
            elif kind is datetime and kind in accepted:
                epoch = times.EPOCH if value.tzinfo else times.NAIVE_EPOCH
                time = (value - epoch) // _MICROSECOND * 1000
            else:
                try:
                    time = self._checked(value)
                except (TypeError, ValueError) as reason:
                    raise source.refusal(position, value, reason) from None
                accepted.add(kind)
            if time < latest:
                if form is Tick:
                    return None
                what = f"The time of {name} went back from {shown} to {value}"
                is_repeat = may_be_repeated(value, latest - time)
                advice = _ON_REPEAT if is_repeat else ". Sort it by time."
                error = record_errors.error_at(OutOfOrderError, what, position, advice, field)
                error.went_back, error.in_repeated_hour = True, is_repeat
                raise error
            latest, shown = time, value
            position += form is not Tick
            return time

        return time_of
