"""A work graph as a Mermaid flowchart and as a picture."""

from collections.abc import Sequence

from tflo.connect.amqp.work_nodes import Node
from tflo.viz.diagrams import Box, diagram
from tflo.viz.svg import BLUE, GREEN

_SHAPES = {"start": ("([", "])"), "terminate": ("([", "])"), "poll": ("{{", "}}")}


def _label(node: Node) -> str:
    text = f"{node.queue}: {node.type.name}"
    return "".join(c if c.isprintable() else "?" for c in text)


def _quoted(text: str) -> str:
    return '"' + "".join(c if c.isalnum() or c in " _.:-," else f"#{ord(c)};" for c in text) + '"'


def mermaid(nodes: Sequence[Node]) -> str:
    """Each edge is labelled with its queue and type."""
    ids = {node: f"n{number}" for number, node in enumerate(nodes)}
    lines = ["flowchart TD"]
    for node in nodes:
        left, right = _SHAPES.get(node.kind, ("[", "]"))
        lines.append(f"  {ids[node]}{left}{_quoted(f'{node.kind} {node.name}')}{right}")
        lines += [f"  {ids[s]} -->|{_quoted(_label(node))}| {ids[node]}" for s in node.inputs]
    return "\n".join(lines)


def svg(nodes: Sequence[Node]) -> str:
    """The same graph as a picture."""
    boxes = {
        node: Box(
            node.name,
            node.kind,
            {source: _label(node) for source in node.inputs},
            GREEN if node.kind in ("start", "terminate") else BLUE,
        )
        for node in nodes
    }
    return diagram("Work graph", boxes)
