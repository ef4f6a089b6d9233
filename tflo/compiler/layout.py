"""Where things are in a key's block, and among a graph's outputs."""

from ctypes import sizeof
from typing import Any

from tflo.engine.state import Event, Header, KeyClock, Waiting
from tflo.engine.values import NOT_YET
from tflo.native.structs import WORD, define
from tflo.native.vector import LINE
from tflo.plan.plan import Plan


class Layout:
    """A block has the engine's parts, then each node's state `n`, timers `t` and value `h`."""

    def __init__(self, plan: Plan) -> None:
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
        for node, number in self.numbers.items():
            held = float if node in plan.triggers.held else None
            parts = {"n": node.op.state(plan.readers[node]), "t": node.op.timers, "h": held}
            fields |= {f"{letter}{number}": part for letter, part in parts.items() if part}
        self.size = sum(WORD if part is float else sizeof(part) for part in fields.values())
        if plan.key_fields:  # No two threads share a line.
            fields |= {f"spare{n}": int for n in range(-self.size % LINE // WORD)}
            self.size += -self.size % LINE
        initial = {name: NOT_YET for name, part in fields.items() if part is float}
        self.block = define("Block", fields, initial)

        self.first_words: list[int] = []
        """For each output its first column if it is a value, or its first word in an event."""
        counts = [0, 0]
        for node in plan.outputs:
            is_event = plan.triggers.is_event(node)
            self.first_words.append(counts[is_event])
            counts[is_event] += 1 + len(node.kind.fields)
        self.columns = counts[False]
        self.event_size = sizeof(Event) + WORD * counts[True]

    def offset_of(self, path: str) -> int:
        """Where the field with a dotted path is in a block."""
        kind, offset = self.block, 0
        for name in path.split("."):
            kind, offset = kind._annotations_[name], offset + getattr(kind, name).offset
        return offset
