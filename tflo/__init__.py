"""Keyed event-time windows, described once and compiled for frames and live streams alike."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tflo import testing
    from tflo.adapters.rows import Record, Row, Tick
    from tflo.combining import join, merge
    from tflo.connect.kafka import KafkaShardRouter
    from tflo.engine.absent import Absent
    from tflo.engine.kernel import operator
    from tflo.engine.options import OutOfOrderPolicy
    from tflo.engine.results import Nanoseconds, Time
    from tflo.engine.timers import Alarm, Timers
    from tflo.errors import (
        FieldError,
        FingerprintMismatch,
        GraphStateError,
        LimitError,
        OutOfOrderError,
        SnapshotError,
        TfloError,
    )
    from tflo.graph import Graph, Stats, compile  # noqa: A004
    from tflo.heartbeats import heartbeat
    from tflo.notebook.plots import plot
    from tflo.routers import HashShard, LocalShard, ShardRouter
    from tflo.streams import Stream, stream
    from tflo_ops.builder import Builder
    from tflo_ops.closing import Window
    from tflo_ops.detectors import Band, Cross, Pulse, PulseKind
    from tflo_ops.expr import Bands, ClosingWindow, Expr
    from tflo_ops.spans import Closed

__all__ = [
    "Absent",
    "Alarm",
    "Band",
    "Bands",
    "Builder",
    "Closed",
    "ClosingWindow",
    "Cross",
    "Expr",
    "FieldError",
    "FingerprintMismatch",
    "Graph",
    "GraphStateError",
    "HashShard",
    "KafkaShardRouter",
    "LimitError",
    "LocalShard",
    "Nanoseconds",
    "OutOfOrderError",
    "OutOfOrderPolicy",
    "Pulse",
    "PulseKind",
    "Record",
    "Row",
    "ShardRouter",
    "SnapshotError",
    "Stats",
    "Stream",
    "TfloError",
    "Tick",
    "Time",
    "Timers",
    "Window",
    "compile",
    "heartbeat",
    "join",
    "merge",
    "operator",
    "plot",
    "stream",
    "testing",
]

_HOMES = {
    "tflo.adapters.rows": "Record Row Tick",
    "tflo.combining": "join merge",
    "tflo.connect.kafka": "KafkaShardRouter",
    "tflo.engine.absent": "Absent",
    "tflo.engine.kernel": "operator",
    "tflo.engine.options": "OutOfOrderPolicy",
    "tflo.engine.results": "Nanoseconds Time",
    "tflo.engine.timers": "Alarm Timers",
    "tflo.graph": "Graph Stats compile",
    "tflo.heartbeats": "heartbeat",
    "tflo.notebook.plots": "plot",
    "tflo.routers": "HashShard LocalShard ShardRouter",
    "tflo.streams": "Stream stream",
    "tflo_ops.builder": "Builder",
    "tflo_ops.closing": "Window",
    "tflo_ops.detectors": "Band Cross Pulse PulseKind",
    "tflo_ops.expr": "Bands ClosingWindow Expr",
    "tflo_ops.spans": "Closed",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tflo' has no attribute {name!r}")
        if name == "testing":
            return importlib.import_module("tflo.testing")
        home = next((h for h, names in _HOMES.items() if name in names.split()), "tflo.errors")
        return globals().setdefault(name, getattr(importlib.import_module(home), name))

    def __dir__() -> list[str]:
        return __all__
