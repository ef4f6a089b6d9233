"""An expression as text, close to how the user wrote it."""

import ast
import functools
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from tflo.durations import describe
from tflo.fingerprint.syntax import body_of, definition_of
from tflo.plan.inputs import Input
from tflo.plan.node import CONDITION, Argument, Expression, Kind, Label, Labels, Node, Span
from tflo.viz.svg import clipped
from tflo_ops.events import Part
from tflo_ops.udf import Call
from tflo_ops.windows.sliding import Sliding
from tflo_ops.windows.statistics import Statistic

_SHORT_SOURCE = 72
_LONGEST = 240
_DEEPEST = 40

# How tightly Python binds each kind of operator.
_COMPARISON, _OR, _AND, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(8)
_INFIX = {
    "less": ("<", _COMPARISON),
    "at_most": ("<=", _COMPARISON),
    "greater": (">", _COMPARISON),
    "at_least": (">=", _COMPARISON),
    "equal": ("==", _COMPARISON),
    "same_label": ("==", _COMPARISON),
    "either": ("|", _OR),
    "both": ("&", _AND),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "power": ("**", _POWER),
}
_PASSING = ("label_truth", "ticked", "window", "paired_with")
_METHODS = {
    "absolute": "abs",
    "label_in": "is_in",
    "otherwise": "fill",
    "sampled": "at",
    "keep_if": "filter",
    "fill_count": "forward_fill",
    "fill_time": "forward_fill",
    "relative_strength": "rsi",
    "chande_momentum": "cmo",
    "mean_true_range": "atr",
    "directional_index": "adx",
    "double_ema": "dema",
    "triple_ema": "tema",
    "triple_ema_change": "trix",
    "adaptive_mean": "kama",
    "on_balance_volume": "obv",
}


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def bound(self, least: int) -> str:
        """The text, in parentheses unless it binds at least this tightly."""
        return self.text if self.binding >= least else f"({self.text})"


def formula(condition: Any) -> str:
    """A bool, an expression, a pattern or a closure, on one line.

    >>> import tflo
    >>> price = tflo.Builder().prop("price")
    >>> formula((price > 2 * price.mean("1m")) | (price == 0))
    "(price > 2 * price.mean('1m')) | (price == 0)"
    """
    if isinstance(condition, Expression) and hasattr(condition, "steps"):
        # An unfinished pattern has no node.
        return f"pattern {condition.name!r}"  # type: ignore[attr-defined]
    if isinstance(condition, Expression):
        return Writer().text(condition.node).text
    return _function(condition) if callable(condition) else repr(bool(condition))


def meant(node: Node) -> Node:
    """The node that the user wrote, if this one only passes that on."""
    while not node.op.is_users and node.op.name in _PASSING:
        node = node.inputs[0]
    return node


def is_infix(node: Node) -> bool:
    """Whether a node is written as a sign between its arguments."""
    return not node.op.is_users and node.op.name in _INFIX


def _function(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _name(function.func)
    found = definition_of(function) if isinstance(function, types.FunctionType) else None
    body = body_of(found) if found else []
    match body[1:] if isinstance(found, ast.FunctionDef) and ast.get_docstring(found) else body:
        case [ast.Return(value=ast.expr() as value)] if not hasattr(function, "__wrapped__"):
            source = ast.unparse(value)
            # A lambda has no name to fall back on.
            if len(source) <= _SHORT_SOURCE or isinstance(found, ast.Lambda):
                return clipped(source, _SHORT_SOURCE)
    return _name(function)


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _constant(value: Argument, beside: Kind | None) -> _Text:
    if isinstance(value, Span):
        return _Text(repr(describe(value.nanoseconds)))
    if isinstance(value, Label | Labels):
        return _Text(repr(value.value if isinstance(value, Label) else list(value.values)))
    if not isinstance(value, float):
        return _Text(repr(value))
    if beside and value in range(len(beside.choices)):
        return _Text(str(beside.choices[int(value)]))
    return _Text(repr(value).removesuffix(".0"), _UNARY if value < 0 else _ATOM)


class Writer:
    """Writes each node once, and briefly: nodes are shared, so the whole text can be vast.

    `name_of` is asked for each node, with its depth in the text. A name stands for the node.
    """

    def __init__(self, name_of: Callable[[Node, int], str | None] = lambda *_: None) -> None:
        self._name_of = name_of
        self._known: dict[Node, _Text] = {}
        self._depth = 0

    def text(self, value: Argument, beside: Kind | None = None) -> _Text:
        """An argument. A constant `beside` an enum or a condition is one of its members."""
        if not isinstance(value, Node):
            return _constant(value, beside)
        value = meant(value)
        if name := self._name_of(value, self._depth):
            return _Text(name)
        if value not in self._known:
            if self._depth == _DEEPEST:
                return _Text("...")
            self._depth += 1
            text, binding = self._node(value)
            self._depth -= 1
            self._known[value] = _Text(clipped(text, _LONGEST), binding)
        return self._known[value]

    def _node(self, node: Node) -> _Text:
        op, args = node.op, node.args
        if isinstance(op, Input):
            source = op.field.source
            if isinstance(source, str):
                return _Text(source if source.isidentifier() else f"{op.name}({source!r})")
            return _Text(f"{op.name}({_function(source)})")
        if isinstance(op, Part):
            return self._call("get", args[0], more=[repr(node.inputs[0].kind.fields[op.index][0])])
        if isinstance(op, Statistic):
            return self._statistic(node)
        if spelling := op.spelling(self.text(arg).text for arg in args):
            return _Text(spelling)
        if isinstance(op, Call):
            initial = [] if op.initial is None else [self.text(op.initial).text]
            return self._call(op.name, args[0], more=[*initial, _function(op.function)])
        if op.is_users:
            return _Text(f"{op.name}({', '.join(self.text(arg).text for arg in args)})")
        return self._infix(node, *_INFIX[op.name]) if op.name in _INFIX else self._method(node)

    def _infix(self, node: Node, symbol: str, binding: int) -> _Text:
        beside = node.inputs[0].kind if symbol in ("==", "!=", "&", "|") else None
        left, right = (self.text(arg, beside) for arg in node.args)
        # Comparisons would chain, and ** groups from the right.
        first = left.bound(binding + (binding in (_COMPARISON, _POWER)))
        return _Text(f"{first} {symbol} {right.bound(binding + (binding != _POWER))}", binding)

    def _method(self, node: Node) -> _Text:
        match node.op.name, node.args:
            case "invert", (Node() as x,) if _is_equality(x):
                return self._infix(x, "!=", _COMPARISON)
            case "invert" | "negate" as name, (x,):
                sign = "~" if name == "invert" else "-"
                return _Text(sign + self.text(x).bound(_UNARY), _UNARY)
            case "otherwise", (x, replacement):
                return self._call("fill", x, more=[self.text(replacement, node.kind).text])
            case "cross", (x, level, rising, falling):
                side = "" if rising and falling else "_above" if rising else "_under"
                return self._call(f"cross{side}", x, level)
            case "time_ema" | "count_ema", (x, where, _, length, *_):
                return self._call("ema", x, length, more=self._where(where))
            case "after_warmup", (_, _, Node() as x, warmup):
                return _Text(f"{self._node(x).text[:-1]}, warmup={self.text(warmup).text})")
            case "decaying_sum", (x, where, keep, *_):
                return self._call("ema_sum", x, _decay(keep), more=self._where(where))
            case "decaying_moments", (x, where, keep, _, y, _, is_corr):
                moment = "ema_corr" if is_corr else "ema_var" if y is x else "ema_cov"
                others = () if moment == "ema_var" else (y,)
                return self._call(moment, x, *others, _decay(keep), more=self._where(where))
            case "time_since", (x, where, per):
                return self._call("time_since", x, per, more=self._where(where))
            case "round_to", (x, float() as scale, up):
                return self._call("round", x, round(math.log10(scale)) * (1 if up else -1))
            case "changes", (x, _):
                return self._call("changes", x)
            case "fill_count", (x, int() as limit) if limit >= 2**62:
                return self._call("forward_fill", x)
            case "session", (x, where, gap, longest):
                lengths = (gap,) if longest == Span(0) else (gap, longest)
                return self._call("session_tumbling", x, *lengths, more=self._where(where))
            case "tumbling", (x, where, size, every, *_):
                hop = [] if every == size else [f"every={self.text(every).text}"]
                return self._call("tumbling", x, size, more=hop + self._where(where))
        if not node.args:
            return _Text(node.op.name)
        return self._call(_METHODS.get(node.op.name, node.op.name), *node.args)

    def _statistic(self, node: Node) -> _Text:
        window, name = node.inputs[0], node.op.name
        own = node.args[2:] if name == "quantile" else ()
        if own == (0.5,):
            name, own = "median", ()
        partner = window.args[-1:] if name in ("cov", "corr") else ()
        if not isinstance(window.op, Sliding):
            return self._call(name, window, *partner, *own)
        x, where, length, left, warmup, *_ = window.args
        given = Span(window.op.duration) if window.op.duration else length
        if name == "is_repeat" and isinstance(given, int):
            given -= 1  # Its window also holds the sample itself.
        more = (
            ["closed='left'"]
            if left
            else ["closed='both'"] * (isinstance(given, Span) and given != length)
        )
        more += [f"warmup={self.text(warmup).text}"] * (warmup not in (None, 0, Span(0)))
        return self._call(name, x, *partner, given, *own, more=more + self._where(where))

    def _where(self, where: Argument) -> list[str]:
        return [] if where in (None, 1.0) else [f"where={self.text(where, CONDITION).text}"]

    def _call(self, name: str, *args: Argument, more: list[str] | None = None) -> _Text:
        first, *rest = map(self.text, args)
        arguments = ", ".join([part.text for part in rest] + (more or []))
        return _Text(f"{first.bound(_ATOM)}.{name}({arguments})")


def _decay(keep: Argument) -> Argument:
    """The window of a decaying statistic, from the weight that each step keeps."""
    if isinstance(keep, float):
        return round((1 + keep) / (1 - keep)) if keep < 1 else math.inf
    return keep.args[-1] if isinstance(keep, Node) else keep


def _is_equality(node: Node) -> bool:
    return not node.op.is_users and node.op.name in ("equal", "same_label")
