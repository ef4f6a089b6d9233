"""Draws an acyclic graph in layers, by the method of Sugiyama, Tagawa and Toda.

Labels, and edges that cross a layer, have places in the layers as boxes do, so nothing overlaps.
"""

import itertools
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from tflo.viz.svg import (
    BLUE,
    FAINT,
    LINE,
    MARGIN,
    PAD,
    Colours,
    Drawing,
    clipped,
    printable,
    size_of,
)

MOST_BOXES = 300
_COLUMNS, _BETWEEN_LAYERS, _BETWEEN_PLACES, _HEAD, _PAGE = 40, 40, 12, 7, 960


@dataclass(frozen=True)
class Box:
    """A node. `inputs` has the ids of the boxes that lead to it, each with the arrow's label."""

    title: str
    text: str = ""
    inputs: Mapping[Any, str] = field(default_factory=dict)
    colours: Colours = BLUE
    dashed: bool = False


@dataclass(eq=False)
class _Place:
    """Room in a layer: for a box, for a label or, with no lines, for edges to pass."""

    lines: list[str]
    box: Box | None = None
    above: list["_Place"] = field(default_factory=list)
    below: list["_Place"] = field(default_factory=list)
    start: float = 0
    end: float = 0
    """`start` and `end` are the bounds of the place's layer."""
    across: float = 0
    """The position of the place's middle within its layer."""

    def size(self, downward: bool) -> tuple[int, int]:
        """The place's size along the arrows, and across them."""
        wide, high = size_of(self.lines) if self.lines else (0, 0)
        return (high, wide) if downward else (wide, high)


def _wrapped(text: str) -> list[str]:
    parts = (clipped(printable(part), 6 * _COLUMNS) for part in text.split("\n"))
    return [line for part in parts for line in textwrap.wrap(part, _COLUMNS)]


def _layers(boxes: Mapping[Hashable, Box]) -> list[list[_Place]]:
    """Assign layers. A label goes before its box, and one source's edges cross a layer as one."""
    depths: dict[Hashable, int] = {}
    for name, box in boxes.items():
        depths[name] = max((depths[source] + 1 for source in box.inputs), default=0)
    labelled = {depths[name] for name, box in boxes.items() if any(box.inputs.values())}
    depths = {name: n + sum(m <= n for m in labelled) for name, n in depths.items()}
    layers: list[list[_Place]] = [[] for _ in range(max(depths.values(), default=0) + 1)]
    places: dict[tuple[Hashable, int], _Place] = {}

    def add(place: _Place, depth: int, sources: list[_Place]) -> _Place:
        layers[depth].append(place)
        place.above = sources
        for source in sources:
            source.below.append(place)
        return place

    def lead(source: Hashable, label: str, depth: int) -> _Place:
        for n in range(depths[source] + 1, depth + (not label)):
            if (source, n) not in places:
                places[source, n] = add(_Place([]), n, [places[source, n - 1]])
        if label:
            return add(_Place(_wrapped(label)), depth, [places[source, depth - 1]])
        return places[source, depth]

    for name, box in boxes.items():
        depth, title = depths[name], clipped(printable(box.title), 2 * _COLUMNS)
        sources = [lead(source, label, depth - 1) for source, label in box.inputs.items()]
        places[name, depth] = add(_Place([title, *_wrapped(box.text)], box), depth, sources)
    return layers


def _spread(layer: list[_Place], wishes: Sequence[float], downward: bool) -> None:
    """Put each place as near its wish as its neighbours allow, by pooling those that collide."""
    sizes = [place.size(downward)[1] + _BETWEEN_PLACES for place in layer]
    packed = [end - size / 2 for end, size in zip(itertools.accumulate(sizes), sizes, strict=True)]
    pools: list[tuple[float, int]] = []
    for wish, at in zip(wishes, packed, strict=True):
        total, count = wish - at, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            more, others = pools.pop()
            total, count = total + more, count + others
        pools.append((total, count))
    shifts = (total / count for total, count in pools for _ in range(count))
    for place, at, shift in zip(layer, packed, shifts, strict=True):
        place.across = at + shift


def _arrange(layers: list[list[_Place]], downward: bool) -> float:
    """Set the position of every place, counting from 0, and return the drawing's width."""
    for layer in layers:
        _spread(layer, [0] * len(layer), downward)
    for forward in (True, False) * 3 + (True,):
        for layer in layers if forward else reversed(layers):
            wishes = {
                p: fmean(n.across for n in (p.above if forward else p.below) or [p]) for p in layer
            }
            layer.sort(key=lambda place: round(wishes[place], 3))
            _spread(layer, [wishes[place] for place in layer], downward)
    places = list(itertools.chain(*layers))
    least = min((p.across - p.size(downward)[1] / 2 for p in places), default=0)
    along = 0
    for layer in layers:
        length = max((place.size(downward)[0] for place in layer), default=0)
        for place in layer:
            place.start, place.end, place.across = along, along + length, place.across - least
        along += length + _BETWEEN_LAYERS
    return max((p.across + p.size(True)[1] / 2 for p in places), default=0) if downward else along


def _draw(drawing: Drawing, place: _Place, downward: bool, top: float) -> None:
    """Draw a place, the arrows that lead to it, and the line from it to the end of its layer."""

    def at(along: float, across: float) -> tuple[float, float]:
        x, y = (across, along) if downward else (along, across)
        return round(MARGIN + x, 1), round(top + y, 1)

    def path(*points: tuple[float, float]) -> str:
        return " ".join(f"{x:g},{y:g}" for x, y in points)

    (length, breadth), box = place.size(downward), place.box
    sources = sorted(place.above, key=lambda source: source.across)
    for number, source in enumerate(sources, 1):
        across = place.across + breadth * (number / (len(sources) + 1) - 0.5)
        bend, end = place.start - _BETWEEN_LAYERS / 2, place.start - _HEAD * bool(box)
        curve = path(at(bend, source.across), at(bend, across), at(end, across))
        curve = f"M{path(at(source.end, source.across))}C{curve}"
        if box:
            drawing.arrow(curve, (*at(place.start, across), 90 * downward), FAINT)
        else:
            drawing.line(curve, at(end, across), FAINT)
    if place.below:
        end_of_layer = at(place.end, place.across)
        straight = path(at(place.start + length, place.across), end_of_layer)
        drawing.line(f"M{straight}", end_of_layer, FAINT)
    x, y = at(place.start, place.across - breadth / 2)
    if box:
        drawing.box(x, y, size_of(place.lines)[0], place.lines, box.colours, box.dashed)
        return
    for number, line in enumerate(place.lines):
        drawing.text(x + PAD, y + (PAD + LINE) / 2 + number * LINE, line, FAINT)


def diagram(title: str, boxes: Mapping[Any, Box]) -> str:
    """Draw boxes as SVG, left to right if that fits. Each box must be listed after its inputs."""
    drawing, headings = Drawing(), textwrap.wrap(clipped(printable(title), 400), 100)
    if len(boxes) > MOST_BOXES:
        headings.append(
            f"The last {len(boxes) - MOST_BOXES:,} of {len(boxes):,} nodes are left out."
        )
    for number, heading in enumerate(headings):
        drawing.text(MARGIN, MARGIN + 6 + number * LINE, heading, bold=True)
    layers = _layers(dict(itertools.islice(boxes.items(), MOST_BOXES)))
    downward = max(_arrange(layers, True), _PAGE) < _arrange(layers, False)
    if downward:
        _arrange(layers, True)
    for place in itertools.chain(*layers):
        _draw(drawing, place, downward, MARGIN + PAD + LINE * len(headings))
    return drawing.svg(title)
