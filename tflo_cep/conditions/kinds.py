"""Sorts a pattern's conditions by how they are evaluated. Each step has one bit of a mask.

A membership tests a label field against constants, and becomes a table lookup. An expression is a
node of the graph. A formula is an expression that reads `prior` or `rows`, so it is evaluated for
each attempt. A closure is a Python function of the record; an attempt closure also takes the match.
"""

import inspect
from collections.abc import Callable, Iterator
from ctypes import sizeof
from dataclasses import dataclass
from typing import Any

from tflo.native.structs import WORD
from tflo.plan.inputs import Input
from tflo.plan.node import Expression, Label, Labels, Node, Op
from tflo_cep.conditions.computations import Computation, depends_on_attempt
from tflo_cep.errors import PatternError
from tflo_cep.matcher.row_cache import KEY_BITS, VARIABLE_BITS
from tflo_cep.matcher.state import COUNT, BacklogEntry, Link, Row
from tflo_cep.steps import Definition, Step
from tflo_ops import pointwise

_FEWEST_CACHED_ROWS = 4


@dataclass(frozen=True)
class Membership:
    """A condition that a field is among some labels or, if `negated`, is not."""

    field: Node
    labels: frozenset[Any]
    negated: bool = False

    def __invert__(self) -> "Membership":
        return Membership(self.field, self.labels, not self.negated)

    def __and__(self, other: "Membership") -> "Membership":
        if self.negated and other.negated:
            return Membership(self.field, self.labels | other.labels, True)
        kept, tested = (other, self) if self.negated else (self, other)
        return Membership(self.field, frozenset(filter(tested.holds, kept.labels)))

    def holds(self, label: object) -> bool:
        """Whether the condition is true of a label."""
        return (label in self.labels) != self.negated


def _membership(node: Node, depth: int = 0) -> Membership | None:
    """The condition as a `Membership`, if it only tests one label field against constants."""
    first, *rest = node.args or (None,)
    if isinstance(first, Node) and isinstance(first.op, Input) and rest:
        if node.op is pointwise.same_label and isinstance(rest[0], Label):
            return Membership(first, frozenset([rest[0].value]))
        if node.op is pointwise.label_in and isinstance(rest[0], Labels):
            return Membership(first, frozenset(rest[0].values))
    if node.op not in (pointwise.invert, pointwise.both, pointwise.either) or depth > 16:
        return None
    a, *others = (
        _membership(arg, depth + 1) if isinstance(arg, Node) else None for arg in node.args
    )
    if not others:
        return a and ~a
    b = others[0]
    if a is None or b is None or a.field.op != b.field.op:
        return None
    return a & b if node.op is pointwise.both else ~(~a & ~b)


def reads_match(function: Callable[..., Any]) -> bool:
    """Whether a closure takes the match so far, after the record."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    needed = sum(p.default is p.empty for p in positional)
    if needed > 2:
        raise PatternError(
            f"A condition takes a record, or a record and a match, but not {needed} arguments."
        )
    return needed == 2


def _conjuncts(node: Node) -> Iterator[Node]:
    """The conditions that a node joins with `&`."""
    stack, seen = [node], set()
    while stack:
        if (part := stack.pop()) not in seen:
            seen.add(part)
            yield part
            stack += part.inputs if part.op is pointwise.both else ()


class Conditions:
    """The conditions of a pattern by kind and step. `inputs` are the nodes that they read."""

    def __init__(self, pattern: Definition) -> None:
        self.always = 0
        """The steps whose bit starts out set: constant ones, and those evaluated on demand."""
        self.memberships: dict[Op, dict[int, Membership]] = {}
        self.expressions: dict[int, Node] = {}
        self.closures: dict[int, Callable[..., Any]] = {}
        self.attempt_closures: dict[int, Callable[..., Any]] = {}
        self.formulas: dict[int, Node] = {}
        depends: dict[Node, bool] = {}
        for index, step in enumerate(pattern.steps):
            self._sort(index, step, f"The {pattern.part} {step.name!r}", depends)
        self.running = Computation(pattern, list(self.formulas.items()))
        self.measures = Computation(pattern, [(None, one.node) for _, one in pattern.measured])
        self.always |= sum((not self.running.gates[index]) << index for index in self.formulas)
        self.fields = [next(iter(tests.values())).field for tests in self.memberships.values()]
        self.values = self.running.values + self.measures.values
        self.inputs = [*self.fields, *self.expressions.values(), *self.values]
        self.link_values = [
            one.input if one.function != COUNT else None for one in self.running.tracked
        ]
        """The node, if any, whose values each word after a link holds."""
        self.link_values += [] if pattern.tree else self.measures.values
        self.link_size = sizeof(Link) + WORD * len(self.link_values)
        self.row_size = sizeof(Row) + WORD * len(self.measures.values)
        self.necessary = [
            (step, part)
            for step, formula in self.formulas.items()
            for part in _conjuncts(formula)
            if not depends[part] and part in self.running.values
        ]
        """Conditions of the record alone, without which a step's formula cannot be true."""
        self.varying = (1 << len(pattern.steps)) - 1 & ~self.always
        """The steps whose bit depends on the record."""
        self.cached_rows = self._cached_rows(pattern)
        self.resting = self._resting(pattern)
        self.backlog_values = self.running.values if pattern.tree else self.measures.values
        rests = self.resting or (pattern.tree and self.formulas)
        has_backlog = bool(rests or (self.cached_rows and pattern.limit))
        self.backlog_size = has_backlog * (sizeof(BacklogEntry) + WORD * len(self.backlog_values))

    def _cached_rows(self, pattern: Definition) -> int:
        """How many rows a transition of the row cache can cover, or 0 if it is of no use.

        Under skip_to_next, the rows do not show which matches have been given already.
        """
        asks = self.formulas or self.closures or self.attempt_closures
        if not pattern.tree or asks or pattern.skip == "skip_to_next":
            return 0
        most = min(
            KEY_BITS // max(self.varying.bit_count(), 1),
            VARIABLE_BITS // max((len(pattern.steps) - 1).bit_length(), 1),
        )
        return most if most >= _FEWEST_CACHED_ROWS else 0

    def _resting(self, pattern: Definition) -> int:
        """The bit of an unbounded loop before the last step, if only its longest run can match.

        That is so where a match skips the others of its start, and the loop is the only choice.
        """
        if pattern.tree or len(pattern.steps) < 2 or pattern.skip == "no_skip":
            return 0
        *earlier, loop, last = pattern.steps
        has_choice = any(s.optional or s.link == "then_any" for s in pattern.steps)
        has_choice |= any(step.low != step.high for step in earlier)
        is_free = loop.high is None and not (loop.consecutive or loop.within)
        is_plain = (last.link, last.high, last.within) == ("then", 1, 0)
        asks = any(step >= len(earlier) for step in (*self.formulas, *self.attempt_closures))
        rests = is_free and is_plain and not (has_choice or asks or pattern.gives_timeouts)
        return rests << len(earlier)

    def _sort(self, index: int, step: Step, title: str, depends: dict[Node, bool]) -> None:
        """File a step's condition under its kind."""
        condition = step.condition
        if not isinstance(condition, Expression):
            self.always |= bool(callable(condition) or condition) << index
            if callable(condition):
                closures = self.attempt_closures if reads_match(condition) else self.closures
                closures[index] = condition
            return
        node = pointwise.condition(condition, title)
        assert isinstance(node, Node)
        if depends_on_attempt(node, depends):
            self.formulas[index] = node
        elif membership := _membership(node):
            self.memberships.setdefault(membership.field.op, {})[index] = membership
        else:
            self.expressions[index] = node
