"""Builds the errors about a bad record, so that every interface words them alike."""

import contextlib
import difflib
import traceback
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tflo.adapters.local_times import LocalTimes
from tflo.adapters.times import TimeStyle
from tflo.durations import describe
from tflo.engine.admission import MOST_EMPTY_WINDOWS, WENT_BACK, why_refused
from tflo.engine.state import NO_TIME
from tflo.errors import FieldError, LimitError, OutOfOrderError, TfloError, brief
from tflo.execution.machine import Machine
from tflo.plan.fields import Field
from tflo.plan.plan import Plan
from tflo.plan.sources import Source
from tflo.plan.triggers import Clock
from tflo.rows import Record

_Error = TypeVar("_Error", bound=BaseException)
_Own = TypeVar("_Own", bound=TfloError)


class VerdictError(Exception):
    """A policy could not decide. `placed` adds the names of the policy and the record."""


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


def error_at(kind: type[_Own], head: str, position: int, tail: str, field: object = None) -> _Own:
    """An error whose message has the position between `head` and `tail`. `field` may be a name."""
    name = field.source if isinstance(field, Field) else field
    error = kind(f"{head} at position {position}{tail}", position=position)
    error.field, error.problem = name if isinstance(name, str) else None, head + tail
    return error


def move_blame(error: BaseException, place: str, source: Source | None, is_row: bool) -> None:
    """Reword an error about a side record or a lookup, neither of which has a position.

    If `is_row`, the position that it names is a row of a frame.
    """
    position = getattr(error, "position", None)
    if type(position) is not int:
        return
    old, new = (
        f" at position {position}",
        f" at row {position} of {place}" if is_row else f" in {place}",
    )
    with contextlib.suppress(Exception):  # A user's class may be frozen, or have properties.
        if isinstance(error, TfloError) and error.args:
            error.args = (str(error.args[0]).replace(old, new, 1), *error.args[1:])
        if notes := getattr(error, "__notes__", None):
            notes[:] = [note.replace(old, new, 1) for note in notes]
        vars(error).update(
            position=None, row=position if is_row else None, source=source and source.name
        )


@contextlib.contextmanager
def blaming_rows(place: str, source: Source | None = None) -> Iterator[None]:
    """Let errors name a row of a side source's frame, or of a frame of lookups."""
    try:
        yield
    except Exception as error:
        move_blame(error, place, source, is_row=True)
        raise


def foreign_lookup(key: object, position: int) -> FieldError:
    """The error for a peek or query whose key the router gives to another shard."""
    head, tail = f"The key {brief(key)}", " belongs to another shard, which has its state."
    return locate(error_at(FieldError, head, position, tail), key=key)


def bad_value(field: Field, position: int, value: object, reason: object) -> FieldError:
    """The error for a value that a field cannot have."""
    head = f"The {field} has {brief(value)} ({type(value).__name__})"
    tail = f", but {reason}{'' if str(reason).endswith('?') else '.'}"
    return error_at(FieldError, head, position, tail, field)


def no_field(name: str, position: int, present: Iterable[object]) -> FieldError:
    """The error for a field that does not exist."""
    names = [other for other in present if isinstance(other, str)]
    close = difflib.get_close_matches(name, names[:1000], 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {brief(names)}."
    error = error_at(FieldError, "The record", position, f" has no field {name!r}. {hint}", name)
    error.is_missing = True
    return error


def is_record(value: object) -> bool:
    """Whether a value may be a record, and is not a text, a number, a list or a frame."""
    is_plain = isinstance(value, str | bytes | int | float | None) or type(value) in (list, tuple)
    return not is_plain and not hasattr(value, "__arrow_c_stream__")


def _names_towards(name: str, record: Any) -> list[Any]:
    """A record's fields, with those of the nested mapping into which a name leads."""
    head, dot, rest = name.partition(".")
    inner = record.get(head) if dot and isinstance(record, Mapping) else None
    nested = _names_towards(rest, inner) if isinstance(inner, Mapping) else []
    return [*fields_of(record), *(f"{head}.{other}" for other in nested)]


def not_in_record(name: str, position: int, record: object) -> FieldError:
    """The error for a record that lacks a field, or that is no record at all."""
    if is_record(record):
        return no_field(name, position, _names_towards(name, record))
    advice = "Give records one at a time, each with named fields, or give a frame to graph.run."
    if isinstance(record, str | bytes):
        advice = "Decode it first, as with json.loads."
    tail = f" is a {type(record).__name__}, so it has no field {name!r}. {advice}"
    return error_at(FieldError, "The record", position, tail, name)


def wants_attributes(error: Exception, record: object) -> bool:
    """Whether a function failed by reading an attribute of a mapping that is not a `Record`."""
    is_lacking = isinstance(error, AttributeError) and error.obj is record
    return is_lacking and isinstance(record, Mapping) and type(record) is not Record


def placed(error: Exception, reader: object, record: Any, position: int) -> Exception:
    """The error to raise when a user's function fails on a record. `reader` names the function."""
    if isinstance(error, VerdictError):
        failure = error_at(FieldError, f"The {reader} failed on the record", position, f": {error}")
        failure.__suppress_context__ = True
        return failure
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
    """Whether fields are read as items, as in a mapping or a row of NumPy, pandas or sqlite3."""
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


class Refusal(NamedTuple):
    """The wording of an error about a record's time. `{}` stands for "from one time to another"."""

    kind: type[TfloError]
    what: str
    hint: str
    advice: str


def refusals_of(plan: Plan, is_lookup: bool) -> list[Refusal]:
    """The wording for each of admission's reasons, as `admission.why_refused` numbers them."""
    hint = ""
    if plan.sources:
        hint = (
            " All keys and sources share one watermark, and a call takes all that it is given, "
            "so cut every source at the same time."
        )
    elif plan.scopes:
        hint = " All keys share one watermark, which a graph with an over needs."
    elif plan.key_fields and plan.options.ttl_ns:
        hint = " All keys share one watermark, which a graph with a ttl needs."
    elif plan.key_fields and plan.clock is Clock.SHARED:
        hint = ' All keys share one watermark; if the input is sorted by key, use clock="key".'
    advice = (
        'Sort by time, or use OutOfOrderPolicy.Buffer("5s") or OutOfOrderPolicy.Drop. '
        "A Buffer drops a record that is later than its delay."
    )
    if plan.options.is_fleet:
        hint, advice = (
            "",
            'If a device can be a little out of order, use OutOfOrderPolicy.Clamp("5s").',
        )
    if is_lookup:
        advice = (
            "The graph has taken records that it must not see. Give a query with the frame that "
            "has its time, and peek at the latest time or later."
        )
    return [
        Refusal(
            OutOfOrderError,
            "has a record with no time",
            ".",
            "Remove such records, or use OutOfOrderPolicy.Drop.",
        ),
        Refusal(
            LimitError,
            "jumped {}",
            f", which would close over {MOST_EMPTY_WINDOWS:,} empty windows.",
            "If that time is wrong, set max_jump and use OutOfOrderPolicy.Drop. If it is right, "
            "advance to it in smaller steps.",
        ),
        Refusal(
            OutOfOrderError,
            "jumped {}",
            f", further than max_jump={describe(plan.options.max_jump_ns)}.",
            "If that time is right, run the records before it, and then advance to it. If not, "
            "use OutOfOrderPolicy.Drop.",
        ),
        Refusal(OutOfOrderError, "went back {}", f".{hint}", advice),
    ]


def out_of_order(
    machine: Machine, key: object, ts: object, ns: int, position: int, is_lookup: bool = False
) -> Exception:
    """The error for the record that admission refused. `ns` is its time `ts` in nanoseconds."""
    plan, batch = machine.plan, machine.core.batch
    who = "The stream" if key is None else f"{', '.join(plan.key_titles)} {brief(key)}"
    why = why_refused(batch, ns)
    kind, what, hint, advice = refusals_of(plan, is_lookup)[why]
    if ns != NO_TIME:
        what = what.format(f"from {TimeStyle.of(plan, ts)(batch.behind)} to {ts}")
    on_repeat = why == WENT_BACK and LocalTimes(plan).advice_on_going_back(ts, batch.behind - ns)
    tail = f"{hint} {on_repeat if on_repeat and not is_lookup else advice}"
    error = error_at(kind, f"{who} {what}", position, tail, plan.timestamp and plan.timestamp.field)
    if why == WENT_BACK:
        vars(error).update(went_back=True, in_repeated_hour=bool(on_repeat))
    return locate(error, key=key)
