"""Functions of one number. Outside its domain each gives NaN or infinity, and so `DomainError`."""

import math
from collections.abc import Sequence

import numpy as np

from tflo.absent import Absent
from tflo.compiler.kernel import operator
from tflo.engine.values import Value
from tflo.native.memory import greater, lesser
from tflo.plan.arguments import number_argument, whole_number
from tflo.plan.node import Expression, Node


@operator
def sqrt(x: float) -> float:
    return math.sqrt(x)


@operator
def log(x: float) -> float:
    return math.log(x)


@operator
def log10(x: float) -> float:
    return math.log10(x)


@operator
def log2(x: float) -> Value:
    return np.log2(x)


@operator
def exp(x: float) -> float:
    return math.exp(x)


@operator
def floor(x: float) -> Value:
    return np.floor(x)


@operator
def ceil(x: float) -> Value:
    return np.ceil(x)


@operator
def round_to(x: float, power: float, decimal: bool) -> Value:
    scaled = x * power if decimal else x / power
    if abs(scaled) >= 2.0**52:  # It has no such digit.
        return x
    return np.rint(scaled) / power if decimal else np.rint(scaled) * power


def rounded(x: Expression, decimals: int) -> Node:
    """`x` to so many decimals, which may be fewer than none."""
    if abs(decimals := whole_number(decimals, "decimals")) > 308:
        raise ValueError(f"decimals must be from -308 to 308, but is {decimals}.")
    return round_to.node(number_argument(x, "round"), 10.0 ** abs(decimals), decimals >= 0)


@operator
def clip(x: float, low: float, high: float) -> Value:
    return lesser(greater(x, low), high) if low <= high else Absent.DomainError


def clipped(x: Expression, low: object, high: object) -> Node:
    """`x` within bounds, either of which may be None."""
    least = -math.inf if low is None else _bound(low, -math.inf)
    most = math.inf if high is None else _bound(high, math.inf)
    if isinstance(least, float) and isinstance(most, float) and least > most:
        raise ValueError(f"clip needs low <= high, but got low={low!r} and high={high!r}.")
    return clip.node(number_argument(x, "clip"), least, most)


def _bound(value: object, widest: float) -> Node | float:
    if isinstance(value, float) and value == widest:
        return widest
    return number_argument(value, "clip")  # type: ignore[return-value]


@operator
def scale(x: float, start: float, stop: float, low: float, high: float) -> Value:
    if start == stop:
        return Absent.DivideByZero
    if abs(stop - start) == math.inf:  # Any distance over that would be a share of 0.
        x, start, stop = 0.5 * x, 0.5 * start, 0.5 * stop
    share = (x - start) / (stop - start)
    return high if share == 1 else low + share * (high - low)


def scaled(x: Expression, from_range: object, to_range: object) -> Node:
    """`x` on the line that takes the ends of one range to those of another."""
    ends = []
    for name, pair in {"from_range": from_range, "to_range": to_range}.items():
        if not isinstance(pair, Sequence) or len(pair) != 2:
            raise TypeError(f"{name} must be a pair, such as (0, 1), but is {pair!r}.")
        ends += [number_argument(end, "scale") for end in pair]
    if isinstance(ends[0], float) and ends[0] == ends[1]:
        raise ValueError(f"from_range needs two different ends, but is {from_range!r}.")
    return scale.node(number_argument(x, "scale"), *ends)
