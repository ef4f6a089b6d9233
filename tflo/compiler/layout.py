"""Where things are in a key's block, and among a graph's outputs."""

from ctypes import sizeof
from typing import Any

from tflo.compiler.stages import Stage, Stages
from tflo.engine.state import Event, Header, KeyClock, Waiting
from tflo.engine.values import NOT_YET
from tflo.native.structs import WORD, Struct, define
from tflo.native.vector import LINE
from tflo.plan.node import Node
from tflo.plan.scope import Scope


class Layout:
    """A block has the engine's parts, then each node's state `n`, timers `t` and value `h`."""

    def __init__(self, plan: Scope) -> None:
        self._plan = plan
        self.numbers = {node: number for number, node in enumerate(plan.nodes)}
        raising = (node for node in plan.nodes if node.op.can_raise)
        self.culprits = {node: 1 << index % 62 for index, node in enumerate(raising)}
        """The bit by which a worker names each node that can raise."""
        fields: dict[str, Any] = {"header": Header}
        if plan.clock:
            fields["key_clock"] = KeyClock
        if plan.options.buffers:
            fields["waiting"] = Waiting
        self.state_offset = sum(map(sizeof, fields.values()))
        self.stages, self.size = Stages(plan), self.state_offset
        self.states: dict[Stage, tuple[int, type[Struct]]] = {}
        """Where each stage's part of a block starts, and that part under the stage's own names."""
        for stage in self.stages.all:
            own = {}
            for index, node in enumerate([*stage.nodes, *stage.holds]):
                for letter, part in _parts(plan, node, stage):
                    fields[f"{letter}{self.numbers[node]}"] = own[f"{letter}{index}"] = part
            self.states[stage] = self.size, define("State", own)
            self.size += sizeof(self.states[stage][1])
        if plan.key_fields:  # No two threads share a line.
            spare = -self.size % LINE
            # With an odd number of lines, one stage's part of the blocks is in all cache sets.
            spare += LINE * (self.size > 8 * LINE and (self.size + spare) // LINE % 2 == 0)
            fields |= {f"spare{n}": int for n in range(spare // WORD)}
            self.size += spare
        initial = {name: NOT_YET for name, part in fields.items() if part is float}
        self.block = define("Block", fields, initial)
        self.lone_alarms = [
            self.offset_of(f"t{self.numbers[node]}") for node in plan.triggers.ticking_both_ways()
        ]
        """Where the alarms are that fire in a pass of their own."""

        self.first_words: list[int] = []
        """For each output its first column if it is a value, or its first word in an event."""
        self.event_words: dict[Node, list[int]] = {}
        """For each event that is an output, those first words."""
        counts = [0, 0]
        for node in plan.outputs:
            is_event = plan.triggers.is_event(node)
            self.first_words.append(counts[is_event])
            if is_event:
                self.event_words.setdefault(node, []).append(counts[True])
            counts[is_event] += len(node.kind.parts)
        self.timer_words: dict[int, int] = {}
        """By its index, the first word in an event of each output that is a side event."""
        for index, node in plan.timer_outputs.items():
            self.timer_words[index] = counts[True]
            self.event_words.setdefault(node, []).append(counts[True])
            counts[True] += len(node.kind.parts)
        self.columns = counts[False]
        self.event_size = sizeof(Event) + WORD * counts[True]

    def fused(self, stages: list[Stage]) -> Stage:
        """One stage for the nodes of some stages of values that follow each other."""
        whole = Stage([node for stage in stages for node in stage.nodes])
        parts = enumerate(_parts(self._plan, node, whole) for node in whole.nodes)
        own = {f"{letter}{index}": part for index, some in parts for letter, part in some}
        self.states[whole] = self.states[stages[0]][0], define("State", own)
        return whole

    def offset_of(self, path: str) -> int:
        """Where the field with a dotted path is in a block."""
        kind, offset = self.block, 0
        for name in path.split("."):
            kind, offset = kind._annotations_[name], offset + getattr(kind, name).offset
        return offset


def _parts(plan: Scope, node: Node, stage: Stage) -> list[tuple[str, Any]]:
    if node in stage.holds:
        return [("h", float)]
    is_held = node in plan.triggers.held and stage.has_events
    parts = {"n": node.op.state(plan.readers[node]), "t": node.op.timers, "h": is_held and float}
    return [(letter, part) for letter, part in parts.items() if part]
