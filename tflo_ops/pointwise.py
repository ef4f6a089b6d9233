"""Operators with no state: arithmetic, comparisons, logic and absence."""

from collections.abc import Iterable

from tflo.absent import Absent
from tflo.compiler.kernel import Kernel, Maybe, operator
from tflo.compiler.return_types import Truth
from tflo.engine.python_values import plain
from tflo.engine.values import Value
from tflo.execution.labels import canonical
from tflo.native.memory import floats
from tflo.plan.arguments import number_argument
from tflo.plan.node import (
    CONDITION,
    LABEL,
    NUMBER,
    Argument,
    Expression,
    Kind,
    Label,
    Labels,
    Node,
)
from tflo.plan.triggers import is_event


@operator
def add(a: float, b: float) -> float:
    return a + b


@operator
def subtract(a: float, b: float) -> float:
    return a - b


@operator
def multiply(a: float, b: float) -> float:
    return a * b


@operator
def divide(a: float, b: float) -> Value:
    return a / b if b != 0 else Absent.DivideByZero


@operator
def power(a: float, b: float) -> Value:
    return Absent.DivideByZero if a == 0 and b < 0 else a**b


@operator
def negate(x: float) -> float:
    return -x


@operator
def absolute(x: float) -> float:
    return abs(x)


@operator
def less(a: float, b: float) -> bool:
    return a < b


@operator
def at_most(a: float, b: float) -> bool:
    return a <= b


@operator
def greater(a: float, b: float) -> bool:
    return a > b


@operator
def at_least(a: float, b: float) -> bool:
    return a >= b


@operator
def equal(a: float, b: float) -> bool:
    return a == b


@operator
def same_label(a: float, b: float) -> bool:
    return canonical(a) == canonical(b)


@operator
def label_in(label: float, members: int) -> bool:
    numbers, label = floats(members), canonical(label)
    low, high = 1, int(numbers[0]) + 1
    while low < high:
        middle = (low + high) >> 1
        if numbers[middle] == label:
            return True
        low, high = (middle + 1, high) if numbers[middle] < label else (low, middle)
    return False


@operator
def label_truth(label: float) -> Truth:
    return canonical(label) if canonical(label) <= 1 else Absent.DomainError


@operator
def both(a: Maybe, b: Maybe) -> Truth:
    if a == 0 or b == 0:
        return 0.0
    return a if a != a else b


@operator
def either(a: Maybe, b: Maybe) -> Truth:
    if a == 1 or b == 1:
        return 1.0
    return a if a != a else b


@operator
def invert(condition: float) -> bool:
    return condition == 0


@operator
def is_absent(x: Maybe) -> bool:
    return x != x


@operator
def otherwise(x: Maybe, replacement: Maybe) -> float:
    return x if x == x else replacement


@operator
def ticked(event: Maybe) -> bool:
    return True


@operator
def sampled(x: Maybe, event: Maybe) -> float:
    return x


@operator
def paired_with(x: float, other: float) -> float:
    return x


def arithmetic(kernel: Kernel, *operands: object) -> Node:
    """A kernel over numbers."""
    return kernel.node(*(number_argument(operand, kernel.name) for operand in operands))


def condition(value: object, name: str) -> Argument:
    """An expression or constant, where a condition belongs. A label of bools is one.

    So is an event such as a crossing: it is true when it ticks.
    """
    if isinstance(value, bool):
        return float(value)
    if isinstance(value, Expression) and value.node.kind in (CONDITION, LABEL):
        return value.node if value.node.kind is CONDITION else label_truth.node(value.node)
    if isinstance(value, Expression) and value.node.op.name in ("map", "scan"):
        # Of an event, it would be true at each tick, whatever the function said.
        raise TypeError(
            f"{name} needs a condition, but {value.node.op.name} gives a number. "
            "Annotate its function with -> bool, or compare the result, as in y == 1."
        )
    if isinstance(value, Expression) and is_event(value.node):
        return ticked.node(value.node)
    got = f"a {value.node.kind.name}" if isinstance(value, Expression) else repr(value)
    raise TypeError(
        f"{name} needs a condition, such as x > 0, but got {got}. "
        "Around & and |, comparisons need parentheses: (x > 0) & (y > 0)."
    )


def logic(kernel: Kernel, symbol: str, *operands: object) -> Node:
    """A kernel over conditions."""
    return kernel.node(*(condition(operand, symbol) for operand in operands))


def _label(value: object) -> str | int | bytes:
    try:
        label = plain(value)
    except (TypeError, ValueError):
        label = None
    if not isinstance(label, str | int | bytes):
        hint = " Test for a missing one with is_absent()." if value is None else ""
        raise TypeError(f"A label is a str, int or bool, so it cannot be {value!r}.{hint}")
    return label


def beside(kind: Kind, other: object, name: str) -> Argument:
    """`other` as something that can stand beside a value of a kind."""
    if kind.fields:
        raise TypeError(f"{name} cannot take a whole {kind.name}. Read a field with get().")
    if kind.choices and kind is not CONDITION:
        if isinstance(other, Expression) and other.node.kind == kind:
            return other.node
        if not any(other is member for member in kind.choices):
            raise TypeError(f"{name} needs a member of {kind.name} here, but got {other!r}.")
        return float(kind.choices.index(other))
    if kind is not LABEL:
        return number_argument(other, name)
    if not isinstance(other, Expression):
        return Label(_label(other))
    if other.node.kind is not LABEL:
        raise TypeError(f"{name} cannot mix a label with a {other.node.kind.name}.")
    return other.node


def equals(x: Expression, other: object) -> Node:
    """`x == other`, for numbers or for labels."""
    kernel = same_label if x.node.kind is LABEL else equal
    return kernel.node(x.node, beside(x.node.kind, other, "=="))


def is_in(x: Expression, values: Iterable[object]) -> Node:
    """Whether a label is one of `values`."""
    if x.node.kind is not LABEL:
        raise TypeError(f"is_in needs a label from t.field, but got a {x.node.kind.name}.")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"is_in needs a list or set of labels, but got {values!r}.")
    return label_in.node(x.node, Labels(tuple(sorted(set(map(_label, values)), key=repr))))


def fill(x: Expression, replacement: object) -> Node:
    """`x`, or the replacement where it is absent."""
    other, kind = beside(x.node.kind, replacement, "fill"), x.node.kind
    if kind is CONDITION:
        is_condition = other.kind is CONDITION if isinstance(other, Node) else other in (0, 1)
        kind = CONDITION if is_condition else NUMBER
    return otherwise.node(x.node, other, kind=kind)
