"""A graph's definition, for callers that must know about a graph before they run it."""

import functools
from dataclasses import replace
from typing import Any

from tflo.errors import SnapshotError
from tflo.graph import Build, Graph, describe
from tflo.options import GraphOptions
from tflo.plan.fields import zone_name
from tflo.plan.node import Node
from tflo.plan.plan import Plan
from tflo.plan.sources import Source
from tflo.plan.triggers import Triggers
from tflo.runner.memory_estimate import estimates
from tflo.runner.mentions import Mentions, mentions_of
from tflo.runner.schema import Schema
from tflo.runner.summary import readable
from tflo.snapshots.fingerprints import Description
from tflo.snapshots.matching.outline import Outline
from tflo_cep.operator import Matcher
from tflo_ops.builder import Builder


def _with_pattern_text(line: str, node: Node) -> str:
    """A node's line. A fingerprint has a pattern as JSON, which is replaced by what was written."""
    if not isinstance(node.op, Matcher):
        return line
    return f"{line.partition(node.op.name)[0]}{node.op.name} {node.op.pattern!r}"


def in_zone(build: Build, tz: str | None, ambiguous: str | None) -> Build:
    """A `build` whose timestamp has the zone and the choice of `--tz` and `--ambiguous`."""

    @functools.wraps(build)
    def zoned(t: Builder) -> Any:
        outputs, own = build(t), t.declared_timestamp
        if own is None:
            raise ValueError('--tz and --ambiguous need times. Call t.timestamp("name") in build.')
        zone = _agreed("tz", own.zone, zone_name(tz))
        if zone is None:
            raise ValueError("--ambiguous is about local times, so it needs --tz ZONE.")
        choice = _agreed("ambiguous", own.ambiguous, ambiguous)
        t.declared_timestamp = replace(own, zone=zone, ambiguous=choice)
        return outputs

    return zoned if tz or ambiguous else build


def _agreed(name: str, own: str | None, given: str | None) -> str | None:
    if own and given and own != given:
        raise ValueError(
            f'--{name} is {given}, but the job has {name}="{own}". Leave out one of the two.'
        )
    return own or given


class Job:
    """A `build` function with its options. `build` is called when the plan is first needed.

    A pickled job holds no plan, so a process that runs it calls `build` again.
    """

    def __init__(self, build: Build, options: GraphOptions, is_fleet: bool = False) -> None:
        self._build, self._options, self._is_fleet = build, options, is_fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self._build, self._options, self._is_fleet)

    @functools.cached_property
    def plan(self) -> Plan:
        """The graph, described and checked. It is for the modules of `tflo.runner`."""
        return describe(self._build, self._options, self._is_fleet)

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

    def compile_for(self, service: str) -> Graph:
        """A new graph for a service, which has one stream of records and so no side sources."""
        if sources := [source for source in self.plan.sources if self._reads(source)]:
            raise ValueError(
                f"The graph reads the {sources[0]}, but {service} feeds only the main source, so "
                "that would stay empty. Put its fields in the main records, or feed the graph "
                "yourself with push(record, source=name)."
            )
        return self.compile()

    def _reads(self, source: Source) -> bool:
        return any(each.origin and each.origin.name == source.name for each in self.plan.inputs)

    def explain(self) -> list[str]:
        """Lines with the key, time, nodes, outputs, estimated memory, options and fingerprint."""
        plan = self.plan
        try:
            entries = Description(plan).entries()
            lines, fingerprint = entries["graph"], Outline(entries).fingerprint.hex()
        except SnapshotError as error:
            versioned = describe(self._build, {**self._options, "version": "unknown"})
            lines, fingerprint = Description(versioned).lines(), f"none. {error}"
        key, time, heading, *nodes, _ = readable(lines)
        is_event = Triggers(plan.definition).is_event
        outputs = [
            f"  {name} = #{plan.definition.index(node)} ({node.kind.name}, "
            f"{'an event' if is_event(node) else 'on every record'})"
            for name, node in zip(plan.shape.names, plan.defined_outputs, strict=True)
        ]
        sources = [
            f"the {source} reads: {', '.join(self.schema.sides[source.name].roles)}"
            for source in plan.sources
        ]
        each, fixed = estimates(plan)
        memory = [f"  {name}: {size}" for name, size in zip(plan.shape.names, each, strict=True)]
        options = [
            f"{name}: {getattr(value, '__name__', value)}"
            for name, value in {"policy": plan.options.policy, **self._options}.items()
            if name != "key" and value is not None
        ]
        return [
            key,
            time,
            heading,
            *map(_with_pattern_text, nodes, plan.definition),
            *sources,
            "outputs:",
            *outputs,
            f"bytes for each key: {fixed:,} in all, and its entries. By output:",
            *memory,
            *options,
            f"fingerprint: {fingerprint}",
        ]
