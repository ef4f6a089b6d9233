"""The reactors, graphs and accumulators that have been declared, by name."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tflo.reactor.api.accumulators import Accumulator
    from tflo.reactor.api.specs import ReactorSpec
    from tflo.reactor.dag.graph_builder import ComputationGraphBuilder


@dataclass(eq=False)
class Registry:
    """Declarations by name. Declaring a name again replaces it."""

    reactors: dict[str, "ReactorSpec"] = field(default_factory=dict)
    graphs: dict[str, "ComputationGraphBuilder"] = field(default_factory=dict)
    accumulators: dict[str, type["Accumulator"]] = field(default_factory=dict)

    def clear(self) -> None:
        """Forget every declaration."""
        self.reactors.clear()
        self.graphs.clear()
        self.accumulators.clear()


_GLOBAL = Registry()
_current = contextvars.ContextVar("registry", default=_GLOBAL)


def current() -> Registry:
    """Where declarations go: the process's registry, except within `isolated`."""
    return _current.get()


@contextlib.contextmanager
def isolated() -> Iterator[Registry]:
    """Make a new, empty registry the current one in this thread or task."""
    registry = Registry()
    token = _current.set(registry)
    try:
        yield registry
    finally:
        _current.reset(token)


def clear() -> None:
    """Forget every declaration in the current registry."""
    current().clear()
