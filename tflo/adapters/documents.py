"""Converts records to plain data for policies, the same way for frames and single records."""

import dataclasses
import enum
import numbers
import uuid
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from tflo.adapters import record_errors, times
from tflo.adapters.record_store import record_of
from tflo.engine.python_values import is_missing

MOST_DEPTH = 64
PLAIN = {str, int, bool, bytes, type(None)}
_ABSENT = object()
_MICROSECOND = timedelta(microseconds=1)


def plain_value(value: Any) -> Any:
    """A value with any null or NaN turned into None, and NumPy's types into Python's."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is float:
        return value if value == value else None
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        value = value.astype(f"{value.dtype.kind}8[us]")  # Finer units have no Python type.
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return None if is_missing(value) or (isinstance(value, Decimal) and value.is_nan()) else value


@dataclass(frozen=True)
class Dialect:
    """Converts each kind of value for one policy language. Times and durations are nanoseconds."""

    number: Callable[[Any], Any]
    text: Callable[[str], Any]
    binary: Callable[[bytes], Any]
    moment: Callable[[int], Any]
    duration: Callable[[int], Any]

    def document(self, record: Any, names: Sequence[str] | None) -> dict[str, Any]:
        """The named fields that a record has, or all of its fields, as plain data."""
        fields = record
        if type(record) is not dict and (names is None or record_errors.has_items(record)):
            fields = vars(record_of(record))
        is_dict, document = type(fields) is dict, {}
        for name in fields if names is None else names:
            value = fields.get(name, _ABSENT) if is_dict else getattr(fields, name, _ABSENT)
            if value is _ABSENT or (not is_dict and callable(value)):
                continue
            try:
                document[name] = self._value(value, MOST_DEPTH)
            except (TypeError, ValueError, OverflowError) as reason:
                raise record_errors.VerdictError(f"in the field {name!r}, {reason}.") from None
        return document

    def _value(self, value: Any, depth_left: int) -> Any:
        kind = type(value)
        if kind is str:
            return self.text(value)
        if kind is int or (kind is float and value == value):
            return self.number(value)
        value = plain_value(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, enum.Enum):
            return self._value(value.value, depth_left)
        if isinstance(value, date):
            return self.moment(times.from_date(value) // 1000 * 1000)
        if isinstance(value, timedelta):
            return self.duration(value // _MICROSECOND * 1000)
        if isinstance(value, numbers.Real | Decimal):
            is_whole = abs(value) != float("inf") and value == int(value)  # type: ignore[arg-type]
            return self.number(int(value) if is_whole else float(value))  # type: ignore[arg-type]
        if isinstance(value, str | uuid.UUID | time):
            return self.text(str(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return self.binary(bytes(value))
        return self._container(value, depth_left - 1)

    def _container(self, value: Any, depth_left: int) -> Any:
        if depth_left < 0:
            raise ValueError(f"values are nested more than {MOST_DEPTH} deep")
        kind = type(value)
        if dataclasses.is_dataclass(kind) or any(
            hasattr(kind, mark) for mark in ("_fields", "model_fields")
        ):
            value = vars(record_of(value))
        if isinstance(value, Mapping):
            return {_key(key): self._value(part, depth_left) for key, part in value.items()}
        if isinstance(value, Sequence | Set):
            parts = sorted(value, key=repr) if isinstance(value, Set) else value
            return [self._value(part, depth_left) for part in parts]
        raise TypeError(f"a policy cannot read a value of type {kind.__name__}")


def _key(key: Any) -> Any:
    key = plain_value(key)
    if not isinstance(key, str | int) or (isinstance(key, str) and "\0" in key):
        raise TypeError("a mapping's keys must be ints, or text with no NUL character")
    return key
