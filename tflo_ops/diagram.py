"""A graph of expressions as a picture, and as lines of text."""

import itertools
from collections import Counter
from collections.abc import Mapping

from tflo.plan.inputs import Input
from tflo.plan.node import Expression, Node
from tflo.plan.plan import Plan, distinct
from tflo.plan.triggers import Ticks
from tflo.viz.diagrams import Box, diagram
from tflo.viz.svg import BLUE, GREEN, GREY, printable
from tflo_ops.formulas import Writer, formula, is_infix, meant

_DEEPEST_IN_A_BOX = 4


def heading(plan: Plan) -> str:
    """The key, the time, and the policy if it is not the default."""
    key, time, policy = ", ".join(plan.key_titles), plan.timestamp, plan.options.policy
    parts = [f"by {key}" if key else "with no key"]
    parts += [f"over {time.title}" + f" in {time.unit}" * bool(time.unit)] if time else []
    return printable(", ".join(parts + [repr(policy)] * (policy.name != "Error")))


def formulas(plan: Plan) -> list[str]:
    """A line for each output."""
    writer, outputs = Writer(), zip(plan.shape.names, plan.outputs, strict=True)
    return [printable(f"{name} = {writer.text(node).text}") for name, node in outputs]


def of_plan(plan: Plan) -> str:
    """The picture of a whole graph."""
    outputs = dict(zip(plan.shape.names, plan.outputs, strict=True))
    return diagram(f"Graph {heading(plan)}", _boxes(plan.nodes, outputs))


def of_expression(expression: Expression) -> str:
    """The picture of what one expression needs."""
    nodes, (root,) = distinct([expression.node])
    return diagram(formula(expression), _boxes(nodes, {"value": root}))


def _boxes(nodes: list[Node], outputs: Mapping[str, Node]) -> dict[Node, Box]:
    """Fields are white, outputs green and events dashed. Arithmetic used once has no box."""
    titles: dict[Node, list[str]] = {}
    for name, node in outputs.items():
        titles.setdefault(meant(node), []).append(name)
    uses = Counter(meant(source) for node in nodes for source in node.inputs)
    names = {node: Writer().text(node).text for node in nodes if isinstance(node.op, Input)}
    names = {node: given[0] for node, given in titles.items()} | names

    def written(root: Node) -> tuple[str, list[Node]]:
        sources: list[Node] = []

        def name_of(node: Node, depth: int) -> str | None:
            small = is_infix(node) and uses[node] == 1 and depth < _DEEPEST_IN_A_BOX
            if node is root or (small and node not in names):
                return None
            sources.append(node)
            return names.get(node, "#")

        text = Writer(name_of).text(root).text
        return text, sources or [meant(source) for source in root.inputs]

    shown = set(titles)
    for node in reversed(nodes):
        if node in shown:
            shown.update(written(node)[1])
    boxes, numbers, ticks = {}, itertools.count(1), Ticks(nodes)
    for node in filter(shown.__contains__, nodes):
        if node not in names:
            names[node] = f"#{next(numbers)}"
        text, sources = written(node)
        is_field = isinstance(node.op, Input) and node not in titles
        boxes[node] = Box(
            ", ".join(titles.get(node, [names[node]])),
            node.kind.name if is_field else text,
            dict.fromkeys(sources, ""),
            GREY if is_field else GREEN if node in titles else BLUE,
            dashed=ticks.is_event(node),
        )
    return boxes
