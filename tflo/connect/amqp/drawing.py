"""A work graph as a Mermaid flowchart and as a picture."""

import html
import itertools
from collections.abc import Sequence

from tflo.connect.amqp.nodes import Node

_LETTER, _HEIGHT, _GAP, _MARGIN = 7.3, 44, 64, 16
"""In pixels: a letter's width, a box's height, and the room between and around the boxes."""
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
    """Every branch has a column of its own, so no edge runs through a box."""
    places: dict[Node, tuple[int, int]] = {}
    lanes: dict[tuple[Node, Node], int] = {}
    fresh = itertools.count()
    for node in nodes:
        column = min(lanes[s, node] for s in node.inputs) if node.inputs else next(fresh)
        places[node] = column, max((places[s][1] + 1 for s in node.inputs), default=0)
        for number, target in enumerate(node.outputs):
            lanes[node, target] = next(fresh) if number else column
    letters = max([12, *(len(text) for node in nodes for text in (node.name, _label(node)))])
    width = round(letters * _LETTER) + 32

    def corner(column: int, row: int) -> tuple[int, int]:
        return _MARGIN + column * (width + _MARGIN), _MARGIN + row * (_HEIGHT + _GAP)

    shapes = []
    for node, place in places.items():
        x, y = corner(*place)
        for source in node.inputs:
            left, top = corner(*places[source])
            lane = corner(lanes[source, node], 0)[0]
            shapes.append(
                f'<path d="M{left + 14} {top + _HEIGHT}v14H{lane + 14}V{y - 34}H{x + 14}V{y - 6}" '
                f'fill="none" stroke="#57606a"/><path d="M{x + 14} {y}l-4 -8h8z" fill="#57606a"/>'
            )
        fill = "#dff5e3" if node.kind in ("start", "terminate") else "#e3f0fd"
        shapes.append(
            f'<rect x="{x}" y="{y}" width="{width}" height="{_HEIGHT}" rx="6" fill="{fill}" '
            f'stroke="#57606a"/><text x="{x + 10}" y="{y + 18}" font-weight="bold">'
            f'{html.escape(node.name)}</text><text x="{x + 10}" y="{y + 35}">{node.kind}</text>'
        )
        if node.inputs:
            shapes.append(f'<text x="{x + 24}" y="{y - 14}">{html.escape(_label(node))}</text>')
    wide, high = corner(next(fresh), max((row for _, row in places.values()), default=0))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{wide}" height="{high + _HEIGHT + 16}" '
        'font-size="12" font-family="monospace" fill="#1f2328">'
        f'<rect width="100%" height="100%" fill="#f6f8fa"/>{"".join(shapes)}</svg>'
    )
