"""Draws a graph or an expression as an SVG diagram, and writes a graph as lines of text."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping

from tflo.plan.inputs import Input
from tflo.plan.node import Expression, Node
from tflo.plan.plan import Plan
from tflo.plan.scope import distinct
from tflo.plan.triggers import Triggers
from tflo.viz.diagrams import Box, diagram
from tflo.viz.svg import BLUE, GREEN, GREY, printable
from tflo_ops.formulas import FormulaWriter, as_written, formula, is_infix, operands

_DEEPEST_IN_A_BOX = 4


def heading(plan: Plan) -> str:
    """Name a graph's key and time, and its out-of-order policy if that is not the default."""
    key, time, policy = ", ".join(plan.key_titles), plan.timestamp, plan.options.policy
    parts = [f"by {key}" if key else "with no key"]
    parts += [f"over {time.title}" + f" in {time.unit}" * bool(time.unit)] if time else []
    return printable(", ".join(parts + [repr(policy)] * (policy.name != "Error")))


def formulas(plan: Plan) -> list[str]:
    """One line of text for each output."""
    writer, outputs = FormulaWriter(), zip(plan.shape.names, plan.written_outputs, strict=True)
    return [printable(f"{name} = {writer.write(node).text}") for name, node in outputs]


def of_plan(plan: Plan) -> str:
    """The diagram of a whole graph."""
    outputs = dict(zip(plan.shape.names, plan.written_outputs, strict=True))
    return diagram(f"Graph {heading(plan)}", _boxes(outputs))


def of_expression(expression: Expression) -> str:
    """The diagram of one expression and everything that it reads."""
    return diagram(formula(expression), _boxes({"value": expression.node}))


def _operands_first(roots: Iterable[Node]) -> list[Node]:
    """The nodes in the roots' formulas, each after its operands."""
    ordered: dict[Node, None] = {}
    stack = [as_written(root) for root in roots][::-1]
    while stack:
        if waiting := [node for node in operands(stack[-1]) if node not in ordered]:
            stack += reversed(waiting)
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def _boxes(outputs: Mapping[str, Node]) -> dict[Node, Box]:
    """Fields are white, outputs green and events dashed. Arithmetic used once has no box."""
    written = _operands_first(outputs.values())
    planned, merged = distinct(written)
    # Equal nodes share one box, which shows the first of them.
    first: dict[Node, Node] = {}
    same = {node: first.setdefault(key, node) for node, key in zip(written, merged, strict=True)}
    titles: dict[Node, list[str]] = {}
    for name, node in outputs.items():
        titles.setdefault(same[as_written(node)], []).append(name)
    uses = Counter(same[source] for node in first.values() for source in operands(node))
    names = {node: given[0] for node, given in titles.items()}
    names |= {n: FormulaWriter().write(n).text for n in first.values() if isinstance(n.op, Input)}

    def text_and_sources(root: Node) -> tuple[str, list[Node]]:
        sources: list[Node] = []

        def name_of(node: Node, depth: int) -> str | None:
            node = same[node]
            small = is_infix(node) and uses[node] == 1 and depth < _DEEPEST_IN_A_BOX
            if node is root or (small and node not in names):
                return None
            sources.append(node)
            return names.get(node, "#")

        text = FormulaWriter(name_of).write(root).text
        return text, sources or [same[source] for source in operands(root)]

    shown = set(titles)
    for node in reversed(first.values()):
        if node in shown:
            shown.update(text_and_sources(node)[1])
    boxes, numbers, ticks = {}, itertools.count(1), Triggers(planned)
    for key, node in first.items():
        if node not in shown:
            continue
        if node not in names:
            names[node] = f"#{next(numbers)}"
        text, sources = text_and_sources(node)
        is_field = isinstance(node.op, Input) and node not in titles
        boxes[node] = Box(
            ", ".join(titles.get(node, [names[node]])),
            node.kind.name if is_field else text,
            dict.fromkeys(sources, ""),
            GREY if is_field else GREEN if node in titles else BLUE,
            dashed=ticks.is_event(key),
        )
    return boxes
