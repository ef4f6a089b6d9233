"""Remembers the programs of recent plans, since a graph is often compiled again and again."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tflo.compiler.layout import Layout
from tflo.compiler.program import Program
from tflo.plan.inputs import Leaf
from tflo.plan.node import Node
from tflo.plan.scope import Scope

T = TypeVar("T")


class CachedProgram:
    """A plan's `Program`, which is written only if no equal plan has left what is asked of it."""

    def __init__(self, plan: Scope, layout: Layout) -> None:
        self._program = functools.cache(functools.partial(Program, plan, layout))
        # A user's function is not kept alive, and may have changed since it was last compiled.
        is_own = not any(n.op.can_raise or n.op.calls_python or n.kind.reader for n in plan.nodes)
        self._results = _results_for(_outline(plan, layout)) if is_own else {}

    def get(self, method: Callable[[Program], T]) -> T:
        """What a method of the program gives."""
        if method not in self._results:
            self._results[method] = method(self._program())
        result: T = self._results[method]
        return result


@functools.lru_cache(maxsize=32)
def _results_for(outline: object) -> dict[object, Any]:
    return {}


def _outline(plan: Scope, layout: Layout) -> object:
    """All that a program depends on. Constants count with their repr, because 0.0 == -0.0."""
    numbers, options = layout.numbers, plan.options
    nodes = (
        (
            (type(node.op), plan.columns[node]) if isinstance(node.op, Leaf) else node.op,
            (plan.steps[node], plan.idles[node], plan.beneath[node], node in plan.only_shown),
            plan.has_sources and (node.is_main, plan.triggers.is_event(node)),
            node.kind,
            tuple(numbers[signal] for signal in node.resets),
            *(numbers[arg] if isinstance(arg, Node) else (arg, repr(arg)) for arg in node.args),
        )
        for node in plan.nodes
    )
    settings = options.buffers, options.ttl_ns, options.is_fleet
    flags = map(bool, (plan.key_fields, plan.timestamp, *settings))
    outputs = tuple(numbers[node] for node in plan.outputs)
    timer_outputs = tuple((index, numbers[node]) for index, node in plan.timer_outputs.items())
    return *nodes, outputs, timer_outputs, plan.clock, plan.has_sources, plan.visitors, *flags
