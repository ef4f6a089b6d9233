"""The reactors, graphs and accumulators that have been declared, by name."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Registry:
    """Each `ReactorSpec`, `ComputationGraphBuilder` and `Accumulator` subclass, by its name.

    Declaring a name again replaces the earlier declaration.
    """

    reactors: dict[str, Any] = field(default_factory=dict)
    graphs: dict[str, Any] = field(default_factory=dict)
    accumulators: dict[str, Any] = field(default_factory=dict)


_GLOBAL = Registry()
_current = contextvars.ContextVar("registry", default=_GLOBAL)


def current() -> Registry:
    """Where declarations go: the process's registry, except within `isolated`."""
    return _current.get()


@contextlib.contextmanager
def isolated() -> Iterator[Registry]:
    """Make a new, empty registry the current one in this thread or task."""
    token = _current.set(Registry())
    try:
        yield current()
    finally:
        _current.reset(token)
