"""A graph's definition, for callers that must know about a graph before they run it."""

import functools
from typing import Any

from tflo.errors import SnapshotError
from tflo.graph import Build, Graph, describe
from tflo.options import GraphOptions
from tflo.plan.plan import Plan
from tflo.runner.memory_estimate import estimates
from tflo.runner.mentions import Mentions, mentions_of
from tflo.runner.schema import Schema
from tflo.runner.summary import readable
from tflo.snapshots.fingerprints import Description, fingerprint_of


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

    def mentions(self) -> list[Mentions]:
        """The names and texts that each function or policy refers to, if it is given records."""
        return mentions_of(self.plan, home=getattr(self._build, "__module__", None))

    def compile(self) -> Graph:
        """A new graph with no state."""
        return Graph(self.plan)

    def explain(self) -> list[str]:
        """Lines with the key, time, nodes, outputs, estimated memory, options and fingerprint."""
        plan = self.plan
        try:
            lines = Description(plan).lines()
            fingerprint = fingerprint_of(lines).hex()
        except SnapshotError as error:
            versioned = describe(self._build, {**self._options, "version": "unknown"})
            lines, fingerprint = Description(versioned).lines(), f"none. {error}"
        outputs = [
            f"  {name} = #{plan.nodes.index(node)} ({node.kind.name}, "
            f"{'an event' if plan.triggers.is_event(node) else 'on every record'})"
            for name, node in zip(plan.shape.names, plan.outputs, strict=True)
        ]
        each, fixed = estimates(plan)
        memory = [f"  {name}: {size}" for name, size in zip(plan.shape.names, each, strict=True)]
        options = [
            f"{name}: {getattr(value, '__name__', value)}"
            for name, value in {"policy": plan.options.policy, **self._options}.items()
            if name != "key" and value is not None
        ]
        return [
            *readable(lines)[:-1],
            "outputs:",
            *outputs,
            f"bytes for each key: {fixed:,} in all, and its entries. By output:",
            *memory,
            *options,
            f"fingerprint: {fingerprint}",
        ]
