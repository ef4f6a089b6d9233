"""A graph's definition, for callers that must know about a graph before they run it."""

import functools
from typing import Any

from tflo.graph import Build, Graph, describe
from tflo.options import GraphOptions
from tflo.plan.plan import Plan
from tflo.runner.schema import Schema


class Job:
    """A `build` function with its options. `build` is called when the plan is first needed.

    A pickled job holds no plan, so a process that runs it calls `build` again.
    """

    def __init__(self, build: Build, options: GraphOptions) -> None:
        self._build, self._options = build, options

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self._build, self._options)

    @functools.cached_property
    def plan(self) -> Plan:
        """The graph, described and checked. It is for the modules of `tflo.runner`."""
        return describe(self._build, self._options)

    @functools.cached_property
    def schema(self) -> Schema:
        """The fields that the graph reads, and the columns that it gives."""
        return Schema(self.plan)

    def compile(self) -> Graph:
        """A new graph with no state."""
        return Graph(self.plan)
