"""Patterns as a line and as a diagram, and funnels as tables."""

import html
import textwrap
import unicodedata
from typing import TYPE_CHECKING

from tflo.engine.durations import describe
from tflo_cep.formulas import clipped, formula
from tflo_cep.steps import Step

if TYPE_CHECKING:
    from tflo_cep import Funnel, Pattern

_ENDINGS = ("timed_out", "negated", "interrupted", "skipped", "open")
_MEANINGS = {
    "when": "each such record starts an attempt",
    "next": "the very next record",
    "then": "the first such record",
    "then_any": "any such record",
    "not_next": "not the very next record",
    "not_then": "no such record",
}

# The diagram brings its own background, so the page's does not matter.
_PAPER, _EDGE, _INK, _FAINT = "#f6f8fa", "#afb8c1", "#1f2328", "#57606a"
_TAKES, _FORBIDS, _MATCHES = ("#0b5cad", "#e3f0fd"), ("#b42318", "#fdeceb"), ("#17692f", "#dff5e3")
_DASHES = {"then": "6 3", "then_any": "2 3", "not_then": "6 3"}
_LETTER, _LINE, _PAD, _MARGIN, _LINK, _ARC = 7.3, 17, 10, 16, 40, 26
"""In pixels: a letter's width, a line's height, and the room in and around the boxes."""
_COLUMNS = 56


def _printable(text: str) -> str:
    """The text with escapes for what would break a line, or is not allowed in XML."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _escaped(text: str) -> str:
    return html.escape(_printable(text))


def _width(text: str) -> int:
    """How many columns the text takes in a fixed-width font."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in _printable(text))


def _loop(step: Step) -> list[str]:
    if step.high == 1:
        return []
    upper = " or more" if step.high is None else "" if step.high == step.low else f" to {step.high}"
    return [f"{step.low}{upper} times", *["consecutive"] * step.consecutive]


def _limit(step: Step) -> list[str]:
    word = "for" if step.is_negation else "within"
    return [f"{word} {describe(step.within)}"] if step.within else []


def _rules(pattern: "Pattern") -> list[str]:
    """What holds for the whole match."""
    limit = [f"within {describe(pattern.limit)}"] if pattern.limit else []
    return limit + [pattern.skip] * (pattern.skip != "no_skip")


def line(pattern: "Pattern") -> str:
    """The pattern on one line.

    >>> import tflo, tflo_cep
    >>> action = tflo.Builder().field("action")
    >>> cart = tflo_cep.Pattern("abandoned").when(action == "add", name="add")
    >>> print(line(cart.not_then(action == "buy").within("5m")))
    abandoned: when action == 'add' as add -> not_then action == 'buy'; within 5m
    """
    steps = []
    for index, step in enumerate(pattern.steps):
        name = "" if step.name == f"step_{index}" else f" as {step.name}"
        notes = ", ".join(_loop(step) + ["optional"] * step.optional + _limit(step))
        steps.append(f"{step.link} {formula(step.condition)}{name}{f' [{notes}]' if notes else ''}")
    return _printable(
        "; ".join([f"{pattern.name}: {' -> '.join(steps) or 'no steps'}", *_rules(pattern)])
    )


class _Drawing:
    """A column of boxes, drawn from the top. It has no ids or styles that a page could share."""

    def __init__(self, left: int, width: int) -> None:
        self.left, self.right, self.y = left, left + width, _MARGIN
        self.extent = float(self.right)
        self.shapes: list[str] = []

    def text(self, x: float, y: float, text: str, colour: str = _INK, bold: bool = False) -> float:
        """Write a line whose middle is at `y`, and give the x of its end."""
        weight = ' font-weight="bold"' if bold else ""
        self.shapes.append(
            f'<text x="{x:g}" y="{y + 4:g}" fill="{colour}"{weight}>{_escaped(text)}</text>'
        )
        end = x + _width(text) * _LETTER
        self.extent = max(self.extent, end)
        return end

    def arrow(
        self, path: str, tip: tuple[float, float, int], colour: str, dashes: str = ""
    ) -> None:
        """Draw a path. `tip` is where its head is, and its turn from pointing right in degrees."""
        x, y, turn = tip
        self.shapes.append(
            f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.5" '
            f'stroke-dasharray="{dashes or "none"}"/><path d="M0 0l-8 -4v8z" fill="{colour}" '
            f'transform="translate({x:g} {y:g}) rotate({turn})"/>'
        )

    def link(self, name: str, note: str, colour: str) -> None:
        """Draw the arrow to the next box."""
        x, middle = self.left + 2 * _PAD, self.y + _LINK / 2
        path = f"M{x} {self.y}v{_LINK - 7}"
        self.y += _LINK
        self.arrow(path, (x, self.y, 90), colour, _DASHES.get(name, ""))
        if name:
            self.text(self.text(x + _PAD, middle, name, colour, True) + _PAD, middle, note, _FAINT)

    def box(self, title: str, lines: list[str], colours: tuple[str, str], dashed: bool) -> None:
        """Draw a box with a title, and lines below that."""
        (stroke, fill), height = colours, _PAD + _LINE * (1 + len(lines))
        self.shapes.append(
            f'<rect x="{self.left}" y="{self.y}" width="{self.right - self.left}" '
            f'height="{height}" rx="6" fill="{fill}" stroke="{stroke}" '
            f'stroke-dasharray="{"4 3" if dashed else "none"}"/>'
        )
        for n, text in enumerate([title, *lines]):
            y = self.y + (_PAD + _LINE) / 2 + n * _LINE
            self.text(self.left + _PAD, y, text, _INK if n else stroke, bold=not n)
        self.y += height

    def step(self, step: Step, title: str, lines: list[str]) -> None:
        """Draw a step's link and box, its loop on the right, and a way round it on the left."""
        colours = _FORBIDS if step.is_negation else _TAKES
        self.link(step.link, " ".join([_MEANINGS[step.link], *_limit(step)]), colours[0])
        top = self.y
        self.box(title, lines, colours, dashed=step.optional)
        middle = (top + self.y) / 2
        if loop := _loop(step):
            path = f"M{self.right} {middle + 10:g}c{_ARC + 4} 0 {_ARC + 4} -20 7 -20"
            dashes = "" if step.consecutive else _DASHES["then"]
            self.arrow(path, (self.right, middle - 10, 180), colours[0], dashes)
            for n, text in enumerate(loop):
                y = middle + (n - (len(loop) - 1) / 2) * _LINE
                self.text(self.right + _ARC + 4, y, text, colours[0])
        if step.optional:
            x, start, end = self.left + 2 * _PAD, top - 16, self.y + 11
            path = f"M{x} {start}H{self.left - 12}V{end}H{x - 8}"
            self.arrow(path, (x - 1, end, 0), _FAINT)


def _title(step: Step) -> str:
    note = " (forbidden)" if step.is_negation else " (optional)" if step.optional else ""
    return clipped(step.name, _COLUMNS - len(note)) + note


def diagram(pattern: "Pattern") -> str:
    """The pattern as an SVG picture that needs nothing else to show."""
    boxes = [
        (step, _title(step), textwrap.wrap(_printable(formula(step.condition)), _COLUMNS))
        for step in pattern.steps
    ]
    ending = ", ".join(_rules(pattern))
    texts = [ending, *(text for _, title, lines in boxes for text in (title, *lines))]
    width = round(max(24, *map(_width, texts)) * _LETTER) + 2 * _PAD
    drawing = _Drawing(_MARGIN + 12 * any(step.optional for step in pattern.steps), width)
    drawing.text(drawing.left, drawing.y + 6, clipped(pattern.name, _COLUMNS), bold=True)
    drawing.y += _LINE + 2
    for box in boxes:
        drawing.step(*box)
    if boxes:
        drawing.link("", "", _MATCHES[0])
        drawing.box("match", [ending] if ending else [], _MATCHES, dashed=False)
    wide, high = round(drawing.extent) + _MARGIN, drawing.y + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{wide}" height="{high}" '
        f'viewBox="0 0 {wide} {high}" role="img" font-size="12" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">'
        f"<title>{_escaped(line(pattern))}</title>"
        f'<rect x="0.5" y="0.5" width="{wide - 1}" height="{high - 1}" rx="8" fill="{_PAPER}" '
        f'stroke="{_EDGE}"/>{"".join(drawing.shapes)}</svg>'
    )


def _cells(funnel: "Funnel") -> list[list[str]]:
    """The header, a row for each step, and one for the matches."""
    fields = ("reached", *_ENDINGS)
    return [
        ["step", *(field.replace("_", " ") for field in fields)],
        *([step.name, *(f"{getattr(step, f):,}" for f in fields)] for step in funnel.steps),
        ["matched", f"{funnel.matched:,}", *[""] * len(_ENDINGS)],
    ]


def funnel_text(funnel: "Funnel") -> str:
    """The funnel as a table for a terminal."""
    rows = _cells(funnel)
    first, *widths = (max(map(_width, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name + " " * (first - _width(name)), *map(str.rjust, counts, widths)]).rstrip()
        for name, *counts in rows
    ]
    return "\n".join(map(_printable, [f"Attempts at {funnel.name}", *lines]))


def funnel_html(funnel: "Funnel") -> str:
    """The funnel as a table in the page's colours, with a bar for each step's share of attempts."""
    header, *rows = _cells(funnel)
    counts = [*(step.reached for step in funnel.steps), funnel.matched]
    # An attempt that leaves out an optional first step does not reach it, so count the endings.
    attempts = funnel.matched + sum(getattr(s, f) for s in funnel.steps for f in _ENDINGS)
    body: list[str] = []
    for (name, *cells), count in zip(rows, counts, strict=True):
        share = count / max(attempts, 1)
        colour = "#2da44e" if len(body) == len(funnel.steps) else "#3b8eea"
        body.append(
            f'<tr><th style="text-align:left">{_escaped(name)}</th>'
            f'<td style="width:120px"><div style="width:{share:.1%};height:0.8em;'
            f'background:{colour}"></div></td>'
            + "".join(f'<td style="text-align:right">{x}</td>' for x in (f"{share:.1%}", *cells))
            + "</tr>"
        )
    titles = "".join(f'<th style="text-align:right">{title}</th>' for title in header[1:])
    return (
        f'<table><caption style="caption-side:top;text-align:left">Attempts at '
        f'{_escaped(funnel.name)}</caption><thead><tr><th style="text-align:left">step</th>'
        f'<th colspan="2" style="text-align:right">share</th>{titles}</tr></thead>'
        f"<tbody>{''.join(body)}</tbody></table>"
    )
