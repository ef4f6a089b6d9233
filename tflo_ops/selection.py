"""Operators that choose between two values, or choose which samples are passed on."""

import enum

from tflo.absent import Absent
from tflo.compiler.kernel import Maybe, State, operator
from tflo.engine.state import NO_TIME
from tflo.engine.values import NOT_YET, Value
from tflo.execution.labels import canonical
from tflo.plan.node import CONDITION, LABEL, NUMBER, Expression, Kind, Node
from tflo_ops.pointwise import condition, of_kind
from tflo_ops.windows.samples import age


@operator
def choose(condition: float, a: Maybe, b: Maybe) -> float:
    return a if condition == 1 else b


def _kind_of(value: object) -> Kind:
    if isinstance(value, Expression):
        return value.node.kind
    if isinstance(value, enum.Enum) and not isinstance(value, Absent):
        return Kind.of_enum(type(value))
    if isinstance(value, str | bytes):
        return LABEL
    return CONDITION if isinstance(value, bool) else NUMBER


def chosen(test: Expression, a: object, b: object) -> Node:
    """`a` where a condition is true, and `b` where it is false."""
    kinds = [_kind_of(a), _kind_of(b)]
    plain = CONDITION if kinds == [CONDITION, CONDITION] else NUMBER
    kind = next((kind for kind in kinds if kind not in (NUMBER, CONDITION)), plain)
    branches = (of_kind(kind, branch, "choose") for branch in (a, b))
    return choose.node(condition(test, "choose"), *branches, kind=kind)


@operator
def keep_if(x: float, condition: float) -> Value:
    return x if condition == 1 else Absent.FilteredOut


@operator
def when(x: Maybe, condition: float) -> float | None:
    return x if condition == 1 else None


@operator(state={"last": NOT_YET})
def changes(state: State, x: float, is_label: bool) -> float | None:
    before, state.last = state.last, canonical(x) if is_label else x
    return x if before != state.last else None


changes.compares_labels = True


@operator(state={"last": NO_TIME})
def throttle(state: State, ts: int, x: float, pause: int) -> float | None:
    if state.last != NO_TIME and age(ts, state.last) < pause:
        return None
    state.last = ts
    return x
