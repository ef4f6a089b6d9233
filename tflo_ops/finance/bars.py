"""The inputs of an indicator: their checks, and what is read from one bar."""

import functools

import numpy as np

from tflo.absent import Absent
from tflo.compiler.kernel import operator
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import bits_of, float_of, unlikely
from tflo.plan.arguments import number_argument, whole_number
from tflo.plan.node import Expression
from tflo_ops.expr import Expr
from tflo_ops.pointwise import paired_with

_LONGEST = 100_000
ROUNDING = 1e-14
"""TA-Lib takes a difference of at most this share of its operands for no difference."""


def check_series(indicator: str, **inputs: object) -> None:
    """Refuse any input that is not an expression for a number."""
    for name, value in inputs.items():
        if not isinstance(value, Expression):
            raise TypeError(
                f'{indicator} needs an expression for {name}, such as t.prop("close"), '
                f"but got a value of type {type(value).__name__}."
            )
        number_argument(value, f"{indicator}, for {name},")


def period(value: object, least: int, name: str = "timeperiod") -> int:
    """A number of bars, within TA-Lib's limits."""
    n = whole_number(value, name, least=least)
    if n > _LONGEST:
        raise ValueError(f"{name} must be at most {_LONGEST}, but is {value!r}.")
    return n


def beside(x: Expr, *others: Expr) -> Expr:
    """`x` where the others are present too, and elsewhere the leftmost absence."""
    return functools.reduce(paired_with, others, x)


@operator
def typical_price(high: float, low: float, close: float) -> float:
    return (high + low + close) / 3


@native
def percent_change(x: float, base: float) -> Value:
    """How far x is above `base`, in percent of it."""
    return Absent.DivideByZero if unlikely(base == 0) else 100 * ((x - base) / base)


@native
def differ(a: float, b: float) -> bool:
    """Whether two prices differ by more than rounding."""
    return abs(a - b) > ROUNDING * (abs(a) + abs(b))


@native
def only_if(condition: bool, x: float) -> float:
    """x or 0, with no branch: which way a price moves cannot be predicted."""
    kept: float = float_of(bits_of(x) & -np.int64(condition))
    return kept
