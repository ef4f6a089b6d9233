"""Keyed event-time windows, described once and compiled for frames and live streams alike."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tflo.adapters.rows import Record, Row
    from tflo.engine.absent import Absent
    from tflo.engine.options import OutOfOrderPolicy
    from tflo.errors import FieldError, GraphStateError, OutOfOrderError, TfloError
    from tflo.graph import Graph, Stats, compile  # noqa: A004
    from tflo.streams import Stream, stream
    from tflo_ops.builder import Builder
    from tflo_ops.expr import Expr

__all__ = [
    "Absent",
    "Builder",
    "Expr",
    "FieldError",
    "Graph",
    "GraphStateError",
    "OutOfOrderError",
    "OutOfOrderPolicy",
    "Record",
    "Row",
    "Stats",
    "Stream",
    "TfloError",
    "compile",
    "stream",
]

# Searched in order, so the modules that need no numba come first.
_HOMES = (
    "tflo.errors",
    "tflo.engine.absent",
    "tflo.engine.options",
    "tflo.adapters.rows",
    "tflo.streams",
    "tflo.graph",
    "tflo_ops.expr",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            members = vars(importlib.import_module(home))
            if name in members:
                return globals().setdefault(name, members[name])
        raise AttributeError(f"module 'tflo' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
