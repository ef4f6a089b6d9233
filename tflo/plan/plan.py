"""From what `build` returned to the ordered list of distinct nodes that must run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tflo.durations import describe
from tflo.options import Options
from tflo.plan.fields import Timestamp, key_fields_of
from tflo.plan.inputs import Input
from tflo.plan.node import INTERNAL, Expression, Node, Span
from tflo.plan.triggers import Clock, Triggers

MOST_NODES = 20_000


@dataclass(frozen=True)
class Shape:
    """How the outputs are named, and the container, if any, that holds them in a row."""

    names: tuple[Any, ...]
    container: Any

    def part(self, value: Any, index: int) -> Any:
        """One output of a row's value."""
        return (
            value[self.names[index] if self.container is dict else index]
            if self.container
            else value
        )

    def whole(self, parts: list[Any]) -> Any:
        """The row's value that has these outputs."""
        if self.container is dict:
            return dict(zip(self.names, parts, strict=True))
        return tuple.__new__(self.container, parts) if self.container else parts[0]


class Plan:
    """A graph, described and checked, but not compiled."""

    build: Callable[..., Any]
    """The user's function that described it."""

    def __init__(self, returned: object, timestamp: Timestamp | None, options: Options) -> None:
        self.options = options
        self.key_fields, self.key_titles = key_fields_of(options.key)
        self.key_is_list = isinstance(options.key, list | tuple)
        self.shape, roots = _outputs(returned)
        self.nodes, self.outputs = distinct(roots)
        self.written_outputs = roots
        """The outputs before equal nodes were merged. Only these record the user's calls."""
        declared = {timestamp, *(node.op.timestamp for node in self.nodes)} - {None}
        if len(declared) > 1:
            raise ValueError("A graph has one timestamp, but its parts name different ones.")
        self.timestamp = timestamp = next(iter(declared), None)
        self.inputs = [node.op for node in self.nodes if isinstance(node.op, Input)]
        self.readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                self.readers[source].append(node)
        self.triggers = Triggers(self.nodes)
        self.has_timers = any(node.op.timers for node in self.nodes)
        self.clock = Clock.WITHIN_STEP if self.has_timers else Clock.NONE
        if options.buffers or options.ttl_ns or any(node.op.needs_clock for node in self.nodes):
            self.clock = Clock.PER_KEY if options.clock == "key" else Clock.SHARED
        self.can_raise = any(node.op.can_raise for node in self.nodes)
        """Whether a record or a timer can be rejected in the middle of its step."""
        self.keeps_records = any(node.op.keeps_records for node in self.nodes)
        self.workers = 1 if any(node.op.calls_python for node in self.nodes) else options.workers
        self.period = min(filter(None, (node.op.period(node) for node in self.nodes)), default=0)
        self.row_for_row = not (
            options.buffers or options.owns or any(map(self.triggers.is_event, self.outputs))
        )
        """Whether each record gives one row, at once, and nothing else gives any."""
        self.uses_time = (
            self.clock >= Clock.PER_KEY
            or options.max_jump_ns > 0
            or any(map(_uses_time, self.nodes))
        )
        if self.uses_time and timestamp is None:
            raise ValueError(
                "The graph uses a duration, so it needs the records' time. "
                'Call t.timestamp("name") in build.'
            )
        reach = max(node.op.reach(node) for node in self.nodes)
        if 0 < options.ttl_ns < reach:
            raise ValueError(
                f"ttl is {describe(options.ttl_ns)}, but the graph has a window of "
                f"{describe(reach)}, whose samples it would forget. Make the ttl at least as long."
            )


def _uses_time(node: Node) -> bool:
    return node.op.uses_time or any(isinstance(arg, Span) for arg in node.args)


def _outputs(returned: object) -> tuple[Shape, list[Node]]:
    outputs: list[object]
    if isinstance(returned, Mapping):
        shape, outputs = Shape(tuple(returned), dict), list(returned.values())
    elif isinstance(returned, tuple):
        names = getattr(returned, "_fields", None)
        numbered = tuple(f"value_{index}" for index in range(len(returned)))
        shape = Shape(names, type(returned)) if names else Shape(numbered, tuple)
        outputs = list(returned)
    else:
        shape, outputs = Shape(("value",), None), [returned]
    if not outputs:
        raise ValueError("build returned no output.")
    nodes = []
    for name, output in zip(shape.names, outputs, strict=True):
        if not isinstance(name, str):
            raise TypeError(f"An output's name must be text, but is {name!r}.")
        if not isinstance(output, Expression) or output.node.kind is INTERNAL:
            what = f"output {name!r}" if shape.container else "it"
            raise TypeError(
                "build must return an expression, or a tuple or dict of them, "
                f"but {what} is {output!r}."
            )
        nodes.append(output.node)
    return shape, nodes


def distinct(roots: Iterable[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes that the roots need, inputs first and equal ones merged, and the new roots."""
    merged: dict[Node, Node] = {}
    known: dict[object, Node] = {}
    roots = list(roots)
    stack = roots[::-1]
    while stack:
        node = stack[-1]
        waiting = [source for source in node.inputs if source not in merged]
        if waiting:
            stack.extend(reversed(waiting))
            continue
        stack.pop()
        args = tuple(merged[arg] if isinstance(arg, Node) else arg for arg in node.args)
        # By repr, because 0.0 == -0.0 and 1 == True.
        key = node.op, tuple(arg if isinstance(arg, Node) else repr(arg) for arg in args)
        merged[node] = known.setdefault(key, Node(node.op, args, node.kind))
        if len(known) > MOST_NODES:
            raise ValueError(f"A graph has at most {MOST_NODES} distinct nodes. Split this one.")
    return list(known.values()), [merged[root] for root in roots]
