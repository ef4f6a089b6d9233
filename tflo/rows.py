"""The records that users' functions see, and the rows that come out."""

import contextlib
import copy
import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from tflo.absent import Absent

SCALARS = frozenset({str, int, float, bool, bytes, type(None), datetime})
"""The usual types of a record's values. None of them can be changed in place."""
END = object()
"""In place of a record, flushes the graph."""
EXITS = (KeyboardInterrupt, SystemExit)
"""The exceptions that ask the process to end. Any other can be put down to a record."""
NO_FEATURE = (
    "Only numbers and conditions can be a model's features. Return a comparison such as "
    'label == "a", or an aggregate such as session.mean(), and use keep= for other columns.'
)


class Row(NamedTuple):
    """One result."""

    key: Any
    """The key, or None in a graph that has none."""
    ts: Any
    """The time, of the kind that came in."""
    value: Any
    """What `build` returned, filled in."""

    def vector(self) -> np.ndarray[Any, np.dtype[np.float64]]:
        """The outputs as floats for a model, in the order in which `build` returned them.

        A condition is 0 or 1. An output that is absent, or that did not tick, is NaN.

        >>> Row("c7", 10, {"spent": 12.5, "large": True, "z": Absent.WarmingUp}).vector()
        array([12.5,  1. ,  nan])
        """
        value = self.value
        parts = value if isinstance(value, tuple) else (value,)
        outputs = value.values() if isinstance(value, dict) else parts
        return np.array([x if type(x) is float else _feature(x) for x in outputs])


def _feature(output: object) -> float:
    if output is None or type(output) is Absent:
        return np.nan
    if isinstance(output, bool | float):
        return float(output)
    raise TypeError(f"The row has the output {output!r}. {NO_FEATURE}")


SKIPPED = object()
"""What the decoder of an output gives in place of a value whose error it has reported."""


class Rejection(NamedTuple):
    """A buffered record or a timer on which a function raised, during a call for another record."""

    error: BaseException
    key: Any = None
    ts: Any = None
    position: int | None = None
    """The record's position in the stream, or None for a timer."""
    fields: dict[str, Any] | None = None
    """The fields that the graph read from the record."""


def raise_with_rejections(error: BaseException, rejections: list[Rejection]) -> NoReturn:
    """Raise an error whose cause is a group of the rejections' errors, and empty their list."""
    errors = [rejection.error for rejection in rejections]
    rejections.clear()
    group = BaseExceptionGroup("Errors of timers and buffered records", errors)
    group.__cause__ = error.__cause__ or error.__context__
    with contextlib.suppress(AttributeError):  # A frozen dataclass takes no note.
        error.add_note(f"Its __cause__.exceptions has the other waiting errors: {len(errors):,}.")
    raise error from group


def drained(rows: deque[Row]) -> Iterator[Row]:
    """Take the rows out of a queue one by one. Two threads that do so never get the same row."""
    while rows:
        try:
            row = rows.popleft()
        except IndexError:
            return
        yield row


class Record(Mapping[str, Any]):
    """A read-only record, with attribute and item access."""

    __slots__ = ("__dict__",)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, fields: Mapping[str, Any]) -> None:
        # As the instance's own attributes, fields are quick and win over methods such as `items`.
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Record is read-only.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("A Record is read-only.")

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __eq__(self, other: object) -> bool:
        return vars(self) == (vars(other) if isinstance(other, Record) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (dict(vars(self)),)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Record({vars(self)!r})"


@dataclass(frozen=True)
class Tick:
    """In a source of records, moves the watermark to `ts` as `graph.advance` does."""

    ts: Any


def detached(value: Any) -> Any:
    """A deep copy of a value, which stays as it is when the sender changes or reuses its own.

    An object that equals only itself, such as a connection, is shared: a copy would not equal it.

    >>> record = {"tags": ["new"]}
    >>> kept = detached(record)
    >>> record["tags"].clear()
    >>> kept
    {'tags': ['new']}
    """
    if type(value) is dict and SCALARS.issuperset(map(type, value.values())):
        return value.copy()
    if type(value) is Record and SCALARS.issuperset(map(type, vars(value).values())):
        return value
    return _copied(value, {})


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """`copies` has what has been copied so far by its id, for values that are shared or cyclic."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if kind is list:
        made: Any = copies.setdefault(id(value), [])
        made += [_copied(part, copies) for part in value]
    elif kind is dict or isinstance(value, Record):
        made = copies.setdefault(id(value), kind({}))
        fields, into = (value, made) if kind is dict else (vars(value), vars(made))
        into.update({name: _copied(part, copies) for name, part in fields.items()})
    elif kind is tuple:
        made = copies.setdefault(id(value), tuple([_copied(part, copies) for part in value]))
    elif kind.__hash__ is None or isinstance(value, tuple) or dataclasses.is_dataclass(kind):
        try:
            made = copy.deepcopy(value, copies)
        except (TypeError, copy.Error):  # It is, or holds, something like a lock or a memoryview.
            made = _copied(dict(value), {}) if isinstance(value, Mapping) else value
    else:
        made = value  # What has a hash either never changes or equals only itself.
    return made
