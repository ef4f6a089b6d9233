"""Opens a snapshot of any released format, or a checkpoint's head with its stored parts."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tflo.errors import SnapshotError
from tflo.native.arrays import Ints
from tflo.serialization import codec
from tflo.snapshots import format_1
from tflo.snapshots.envelope import Content, Envelope

ReadParts = Callable[[int, int], Iterable[bytes]]
"""Gives the bytes of the stored parts from one number up to another."""


class Opened(NamedTuple):
    """A snapshot's entries, and its parts in order, which can be read once."""

    head: Content
    parts: Iterator[Any]


def require(condition: object, what: str) -> None:
    """Raise a `SnapshotError` about `what` unless the condition, or all of an array, is true."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise SnapshotError(f"The snapshot is damaged: {what} failed a check.")


def typed(value: Any, kind: type, what: str) -> Any:
    """A value, which must have exactly this type."""
    require(type(value) is kind, what)
    return value


@contextlib.contextmanager
def as_damage() -> Iterator[None]:
    """Turn the errors of decoding a value of the wrong shape into a `SnapshotError`."""
    try:
        yield
    except SnapshotError:
        raise
    except (TypeError, ValueError, OverflowError, LookupError, AttributeError) as error:
        raise SnapshotError(f"The snapshot is damaged: {error!r}.") from None


def array_of(data: Any, name: str, count: int | None = None) -> Ints:
    """Decode an array of ints. One whose length `count` is known may be narrowed."""
    size = len(typed(data, bytes, repr(name)))
    width = size // count if count else 8
    is_whole = size % width == 0 if count is None else size == count * width
    require(width in (1, 2, 4, 8) and is_whole, f"the size of {name!r}")
    return np.frombuffer(data, f"<i{width}").astype(np.int64, copy=False)


def keys_in(saved: Any) -> list[Any] | Ints:
    """Decode a list of keys."""
    with as_damage():
        if type(saved) is bytes:
            return list(codec.unpack_keys(saved))
        require(list(typed(saved, dict, "its keys")) == ["ints"], "its keys")
        return array_of(saved["ints"], "keys")


@contextlib.contextmanager
def opened(source: object, read_parts: ReadParts | None = None) -> Iterator[Opened]:
    """Open bytes or a path. A head's parts are read only if they are asked for."""
    with Envelope(source) as envelope:
        if envelope.head["version"] == 1:
            with as_damage():
                head, part = format_1.converted(envelope.head)
            yield Opened(head, iter([part]))
        elif "stored" in envelope.head:
            stored = typed(envelope.head["stored"], list, "its range of parts")
            are_counts = [type(count) is int and count >= 0 for count in stored]
            require(are_counts == [True] * 5 and stored[0] <= stored[1], "its range of parts")
            yield Opened(envelope.head, _stored_parts(stored[0], stored[1], read_parts))
        else:
            yield Opened(envelope.head, envelope.parts())


def _stored_parts(first: int, end: int, read_parts: ReadParts | None) -> Iterator[Any]:
    if read_parts is None:
        raise SnapshotError(
            "This is only the head of a checkpoint, whose keys are in the service's store."
        )
    number = first
    for data in read_parts(first, end):
        with Envelope(data) as envelope:
            require(envelope.head.get("number") == number, f"the number of part {number}")
            yield from envelope.parts()
        number += 1
    require(number == end, "the number of its parts")
