"""The errors that tflo raises."""

import reprlib
from typing import Any

INEXACT = (
    "a float64 cannot hold that whole number exactly. Read an id with t.field, or allow the "
    "rounding with t.prop(name, round=True)"
)
"""Why a whole number is refused."""

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
_short.maxlist = 20
brief = _short.repr
"""A user's value as a message shows it."""


class TfloError(Exception):
    """The base of tflo's own errors.

    An error that concerns one record says which in its attributes. Each is None if it does not
    apply. They are kept when the error is pickled or copied.

    >>> error = FieldError("The price is missing.", position=7, field="price")
    >>> error.position, error.field, error.key
    (7, 'price', None)
    """

    position: int | None = None
    """How many records of the stream came before the one at fault."""
    field: str | None = None
    """The name of the field at fault."""
    key: Any = None
    """The key of the record or timer at fault."""
    source: str | None = None
    """The name of the side source whose record is at fault. Such a record has no position."""
    row: int | None = None
    """Which row of a side source's frame, or of a frame of peeks or queries, is at fault."""
    problem: str | None = None
    """The message without the position, for a caller that can name the place better."""

    def __init__(
        self, *args: object, position: int | None = None, field: str | None = None, key: Any = None
    ) -> None:
        super().__init__(*args)
        self.position, self.field, self.key = position, field, key


class FieldError(TfloError, ValueError, TypeError):
    """A record or frame lacks a field, or holds the wrong kind of value in it."""

    is_missing = False
    """Whether the field does not exist."""


class OutOfOrderError(TfloError, ValueError):
    """A record is late, and the policy is `OutOfOrderPolicy.Error`."""

    went_back = False
    """Whether the record is behind an earlier one, rather than too far ahead or without a time."""
    in_repeated_hour = False
    """Whether the cause may be that local clocks were put back, which sorting would not mend."""


class FutureTimeError(TfloError, ValueError):
    """A service was sent a time that is more than `max_future` ahead of the wall clock."""

    ts: Any = None
    """The time as it was given."""
    nanoseconds: int = 0
    """The same, since the epoch."""


class GraphStateError(TfloError, RuntimeError):
    """The graph cannot take input, because it is in use, was flushed, or failed in mid-step."""


class LimitError(TfloError, RuntimeError):
    """The input asks for more work or memory than a stated limit allows."""


class SnapshotError(TfloError, ValueError):
    """A snapshot cannot be made, is damaged, or does not fit the graph."""


class FingerprintMismatch(SnapshotError):
    """A snapshot was taken from a graph with a different definition."""


class ExportError(TfloError, ValueError):
    """A graph cannot be exported to WebAssembly."""
