"""Gives the fresh outputs of a service's migrated graph their history, by a user's function."""

from collections.abc import Callable
from typing import Any

from tflo.adapters import times
from tflo.engine.state import NO_TIME
from tflo.graph import Graph
from tflo.runner.silences import adopt_silences
from tflo.snapshots.loading.warming import still_waiting


def _latest_time(graph: Graph) -> Any:
    """The state's latest time. Its type goes by the graph, and not by what was last sent to it."""
    plan, latest = graph._machine.plan, graph._machine.core.latest
    if plan.timestamp is None or latest == NO_TIME:
        return None
    return times.TimeStyle.of(plan, None)(latest)


def warm_with(function: Callable[[Graph, Any], object], graph: Graph) -> str | None:
    """Let a function warm a graph that has just migrated. Returns why that fell short, or None."""
    if not graph._machine.core.records and not graph._machine.core.side_records:
        return None
    until = _latest_time(graph)
    function(graph, until)
    if graph._warming is not None:
        return "it did not call graph.warm"
    adopt_silences(graph._machine)
    machine = graph._machine
    if any(list(still_waiting(keyspace, machine.core.latest)) for keyspace in machine.keyspaces):
        return (
            "its history does not fill their windows. It must have every source, reach back by a "
            f"window's length, and end with the state's last record, at {until}"
        )
    return None
