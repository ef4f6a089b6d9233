"""Builds the errors about a bad record, so that every interface words them alike."""

import contextlib
import difflib
import reprlib
import traceback
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from tflo.adapters.times import TimeStyle, scale_of
from tflo.durations import describe
from tflo.engine.admission import MOST_EMPTY_WINDOWS
from tflo.engine.state import NO_TIME
from tflo.errors import FieldError, LimitError, OutOfOrderError
from tflo.execution.machine import Machine
from tflo.plan.fields import Field
from tflo.rows import Record

_Error = TypeVar("_Error", bound=BaseException)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
_short.maxlist = 20


class VerdictError(Exception):
    """Why a policy has no answer for a record. `placed` adds which policy and record."""


def locate(
    error: _Error, *, position: int | None = None, field: str | None = None, key: object = None
) -> _Error:
    """Give any exception the attributes `position`, `field` and `key`, and return it.

    An attribute that already has a value is kept, as is one that the exception refuses to set.
    """
    for name, value in (("position", position), ("field", field), ("key", key)):
        with contextlib.suppress(Exception):  # A user's class may be frozen, or have properties.
            if getattr(error, name, None) is None:
                setattr(error, name, value)
    return error


def _name_of(field: Field | None) -> str | None:
    return field.source if field and isinstance(field.source, str) else None


def bad_value(field: Field, position: int, value: object, reason: object) -> FieldError:
    """The error for a value that a field cannot have."""
    return FieldError(
        f"The {field} has {_short.repr(value)} ({type(value).__name__}) at position {position}, "
        f"but {reason}{'' if str(reason).endswith('?') else '.'}",
        position=position,
        field=_name_of(field),
    )


def no_field(name: str, position: int, present: Iterable[object]) -> FieldError:
    """The error for a field that does not exist."""
    names = [other for other in present if isinstance(other, str)]
    close = difflib.get_close_matches(name, names[:1000], 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {_short.repr(names)}."
    return FieldError(
        f"The record at position {position} has no field {name!r}. {hint}",
        position=position,
        field=name,
    )


def not_in_record(name: str, position: int, record: object) -> FieldError:
    """The error for a record that lacks a field, or that is no record at all."""
    if isinstance(record, str | bytes):
        advice = "Decode it first, as with json.loads."
    elif type(record) in (list, tuple) or hasattr(record, "__arrow_c_stream__"):
        advice = "Give records one at a time, each with named fields; graph.run takes a frame."
    else:
        return no_field(name, position, fields_of(record))
    return FieldError(
        f"The record at position {position} is a {type(record).__name__}, "
        f"so it has no field {name!r}. {advice}",
        position=position,
        field=name,
    )


def wants_attributes(error: Exception, record: object) -> bool:
    """Whether a function failed because it was given a plain mapping rather than a `Record`."""
    is_lacking = isinstance(error, AttributeError) and error.obj is record
    return is_lacking and isinstance(record, Mapping) and type(record) is not Record


def placed(error: Exception, reader: object, record: Any, position: int) -> Exception:
    """What a user's function raised on a record, with the record's position."""
    if isinstance(error, VerdictError):
        failure = FieldError(f"The {reader} failed on the record at position {position}: {error}")
        failure.__suppress_context__ = True
        return locate(failure, position=position)
    name = error.name if isinstance(error, AttributeError) and error.obj is record else None
    if isinstance(error, KeyError) and isinstance(record, Mapping) and error.args:
        innermost = traceback.extract_tb(error.__traceback__)[-1]
        # The same key may as well have been looked up in some table of the user's.
        if repr(error.args[0])[1:-1] in (innermost.line or "") or innermost.name == "__getitem__":
            name = error.args[0]
    if isinstance(name, str):
        missing = not_in_record(name, position, record)
        missing.__cause__ = error
        return missing
    with contextlib.suppress(AttributeError):  # A frozen dataclass takes no note.
        error.add_note(f"Raised by the {reader}, on the record at position {position}.")
    return locate(error, position=position)


def has_items(record: object) -> bool:
    """Whether fields are items: in a mapping, or in a row of NumPy, pandas or sqlite3."""
    if isinstance(record, Mapping | np.void):
        return True
    return hasattr(type(record), "keys") and hasattr(type(record), "__getitem__")


def fields_of(record: Any) -> list[Any]:
    """The names of a record's fields."""
    if isinstance(record, np.void):
        return list(record.dtype.names or ())
    if has_items(record):
        return list(record if isinstance(record, Mapping) else record.keys())
    names = getattr(record, "_fields", None) or getattr(record, "__dict__", None) or dir(record)
    return [name for name in names if not name.startswith("_")]


def out_of_order(machine: Machine, key: object, ts: object, ns: int, position: int) -> Exception:
    """The error for the record that admission refused. `ns` is its time `ts` in nanoseconds."""
    timestamp = machine.plan.timestamp
    field = _name_of(timestamp.field if timestamp else None)
    return locate(_refusal(machine, key, ts, ns, position), position=position, field=field, key=key)


def _refusal(machine: Machine, key: object, ts: object, ns: int, position: int) -> Exception:
    plan, batch = machine.plan, machine.core.batch
    who = "The stream" if key is None else f"{', '.join(plan.key_titles)} {_short.repr(key)}"
    if ns == NO_TIME:
        return OutOfOrderError(
            f"{who} has a record with no time at position {position}. "
            "Remove such records, or use OutOfOrderPolicy.Drop."
        )
    move = f"from {TimeStyle(ts, scale_of(plan))(batch.behind)} to {ts} at position {position}"
    if batch.leaps:
        return LimitError(
            f"{who} jumped {move}, which would close over {MOST_EMPTY_WINDOWS:,} empty windows. "
            "If that time is wrong, set max_jump. If it is right, advance to it in smaller steps."
        )
    if ns > batch.behind:
        return OutOfOrderError(
            f"{who} jumped {move}, further than max_jump={describe(plan.options.max_jump_ns)}. "
            "If that time is right, call advance first. If not, use OutOfOrderPolicy.Drop."
        )
    shared = plan.has_clock and plan.key_fields and plan.options.clock == "stream"
    clock = ' All keys share this graph\'s clock; if the input is sorted by key, use clock="key".'
    return OutOfOrderError(
        f"{who} went back {move}.{clock if shared else ''} Sort by time, or use "
        'OutOfOrderPolicy.Buffer("5s") or OutOfOrderPolicy.Drop.'
    )
