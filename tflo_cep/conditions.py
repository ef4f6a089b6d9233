"""Sorts a pattern's conditions by how they are evaluated. Each step has one bit of a mask.

A membership tests a label field against constants, and becomes a table lookup. An expression is a
node of the graph. A formula is an expression that reads `prior`, so it is evaluated for each
attempt. A closure is a Python function of the record; an attempt closure also takes the match.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from ctypes import sizeof
from dataclasses import dataclass
from typing import Any

from tflo.compiler.kernel import Kernel
from tflo.compiler.site import Site
from tflo.native.structs import WORD
from tflo.options import Options
from tflo.plan.inputs import Input
from tflo.plan.node import Expression, Label, Labels, Node, Op
from tflo.plan.plan import Plan
from tflo.plan.triggers import is_event
from tflo_cep.matcher_state import Link
from tflo_cep.steps import PatternError, Step
from tflo_ops import pointwise
from tflo_ops.expr import Expr


@dataclass(frozen=True)
class Prior(Op):
    """The value of its argument at an earlier record of the attempt. The matcher supplies it."""

    step: str | None
    name = "prior"

    def spelling(self, arguments: Iterator[str]) -> str:
        return f"prior({next(arguments)}{'' if self.step is None else f', {self.step!r}'})"

    def emit(self, site: Site) -> None:
        raise PatternError("prior can be used only in a condition of a pattern.")


def prior(expr: Expr, step: str | None = None) -> Expr:
    """In a condition: `expr` at the last record that the named step took, or that the match took.

    It is absent where there is no such record.
    """
    if not isinstance(expr, Expr) or expr.node.kind.fields:
        raise TypeError(f"prior needs a number, condition or label, but got {expr!r}.")
    return Expr(Node(Prior(step), (expr.node,), expr.node.kind))


@dataclass(frozen=True)
class Given(Op):
    """A leaf of a formula: one of the record's values (row 0) or of the attempt's (row 1)."""

    row: int
    index: int
    name = "given"

    def identity(self, version: str | None) -> str:
        return f"given[{self.row}, {self.index}]"

    def emit(self, site: Site) -> None:
        site.line(f"{site.result} = floats(ints(given)[{self.row}])[{self.index}]")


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


class Conditions:
    """The conditions of a pattern by kind and step. `inputs` are the nodes that they read."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self.always = 0
        """The steps whose bit starts out set: constant ones, and those evaluated on demand."""
        self.memberships: dict[Op, dict[int, Membership]] = {}
        self.expressions: dict[int, Node] = {}
        self.closures: dict[int, Callable[..., Any]] = {}
        self.attempt_closures: dict[int, Callable[..., Any]] = {}
        self.formulas: dict[int, Node] = {}
        self.gates: dict[int, list[Node]] = {}
        """The events that each formula reads. It can be true only when one of them ticks."""
        self.priors: list[tuple[Node, int]] = []
        self._leaves: list[Node] = []
        self._with_prior: dict[Node, bool] = {}
        with_prior = {
            index: node for index, step in enumerate(steps) if (node := self._sort(index, step))
        }
        for index, node in with_prior.items():
            self._collect_priors(index, node, set())
        for index, node in with_prior.items():
            self.gates[index] = []
            self.formulas[index] = self._formula(index, node, {})
            self.always |= (not self.gates[index]) << index
        self.fields = [next(iter(tests.values())).field for tests in self.memberships.values()]
        self.values = [node for node, _ in self.priors] + self._leaves
        self.inputs = [*self.fields, *self.expressions.values(), *self.values]
        roots = tuple(map(Expression, self.formulas.values()))
        self.formula_plan = Plan(roots, None, Options()) if roots else None
        self.link_size = sizeof(Link) + WORD * len(self.priors)

    def _sort(self, index: int, step: Step) -> Node | None:
        """File a step's condition under its kind. A formula's node is returned instead."""
        condition = step.condition
        if not isinstance(condition, Expression):
            self.always |= bool(callable(condition) or condition) << index
            if callable(condition):
                closures = self.attempt_closures if reads_match(condition) else self.closures
                closures[index] = condition
            return None
        node = pointwise.condition(condition, f"The step {step.name!r}")
        assert isinstance(node, Node)
        if self._reads_prior(node):
            return node
        if membership := _membership(node):
            self.memberships.setdefault(membership.field.op, {})[index] = membership
        else:
            self.expressions[index] = node
        return None

    def _reads_prior(self, root: Node) -> bool:
        stack, known = [root], self._with_prior
        while stack:
            node = stack[-1]
            if waiting := [source for source in node.inputs if source not in known]:
                stack += waiting
                continue
            known[stack.pop()] = isinstance(node.op, Prior) or any(known[n] for n in node.inputs)
        return known[root]

    def _collect_priors(self, index: int, node: Node, seen: set[Node]) -> None:
        if node in seen or not self._with_prior[node]:
            return
        seen.add(node)
        if not isinstance(node.op, Prior):
            if not isinstance(node.op, Kernel) or not node.op.is_pointwise:
                raise PatternError(
                    f"prior differs from attempt to attempt, so it cannot feed {node.op.name}, "
                    "which has state. Put that operator inside, as in prior(x.mean(3))."
                )
            for source in node.inputs:
                self._collect_priors(index, source, seen)
        elif self._with_prior[node.inputs[0]]:
            raise PatternError("prior cannot be applied to another prior. Name the step.")
        elif (wanted := self._prior_of(index, node)) not in self.priors:
            self.priors.append(wanted)

    def _prior_of(self, index: int, node: Node) -> tuple[Node, int]:
        assert isinstance(node.op, Prior)
        names = {s.name: n for n, s in enumerate(self._steps[: index + 1]) if not s.is_negation}
        if node.op.step is not None and node.op.step not in names:
            raise PatternError(
                f"prior names the step {node.op.step!r}, but the steps that take records up to "
                f"{self._steps[index].name!r} are {list(names)}."
            )
        return node.inputs[0], -1 if node.op.step is None else names[node.op.step]

    def _formula(self, index: int, node: Node, made: dict[Node, Node]) -> Node:
        if node in made:
            return made[node]
        if isinstance(node.op, Prior):
            made[node] = Node(
                Given(1, self.priors.index(self._prior_of(index, node))), (), node.kind
            )
        elif self._with_prior[node]:
            args = (self._formula(index, a, made) if isinstance(a, Node) else a for a in node.args)
            made[node] = Node(node.op, tuple(args), node.kind)
        else:
            self._leaves += [node] * (node not in self._leaves)
            self.gates[index] += [node] * is_event(node)
            made[node] = Node(Given(0, len(self.priors) + self._leaves.index(node)), (), node.kind)
        return made[node]
