"""Exponential moving averages."""

import math

import numpy as np

from tflo.engine.absent import Absent
from tflo.engine.arguments import number_argument
from tflo.engine.core import NO_TIME
from tflo.engine.kernel import Maybe, State, operator
from tflo.engine.node import Expression, Node, Span
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import bits_of, float_of, lesser, multiply_add
from tflo_ops.samples import age, warm
from tflo_ops.sliding import SampleOptions, Sampling, length_of

_STEPS = 2048
_POWERS = np.array([2.0 ** (-step / _STEPS) for step in range(_STEPS)]).view(np.int64)
_R = -math.log(2) / _STEPS


_ROUNDER = 2.0**52  # Added to a number, it leaves the nearest int in the low bits.


@native
def decayed(ts: int, earlier: int, rate: float) -> float:
    """The weight left after a time, to the last bit or two. libm takes twice as long."""
    steps = lesser(np.int64(min(age(ts, earlier), np.uint64(2**63 - 1))) * rate, 1023.0 * _STEPS)
    whole, r = bits_of(steps + _ROUNDER), steps - (steps + _ROUNDER - _ROUNDER)
    power = float_of(_POWERS[whole & _STEPS - 1] - (whole // _STEPS << 52))
    rest = multiply_add(r * r, multiply_add(r, _R**3 / 6, _R**2 / 2), r * _R)
    return multiply_add(power, rest, power) if steps < 1022.0 * _STEPS else 0.0


@native
def _blend(mean: float, keep: float, x: float, weight: float) -> float:
    # Not mean + weight * (x - mean), which would lose x beside a spike that has decayed away.
    return x if x == mean else multiply_add(keep, mean, weight * x)


@operator(state={"mean": 0.0, "seen": 0})
def count_ema(state: State, x: float, where: Maybe, needed: int, length: int) -> Value:
    if where == 1:
        state.seen += 1
        weight = 1 / state.seen if state.seen <= length else 2 / (length + 1)
        state.mean = _blend(state.mean, 1 - weight, x, weight)
    return state.mean if state.seen >= needed else Absent.WarmingUp


@operator(state={"mean": 0.0, "seen": 0, "weight": 0.0, "last": 0})
def time_ema(
    state: State, ts: int, x: float, where: Maybe, needed: int, half_life: int, adjust: bool
) -> Value:
    if where == 1:
        keep = decayed(ts, state.last, _STEPS / half_life) if state.seen else 0.0
        weight = 1 - keep
        if adjust:
            old = state.weight * keep
            state.weight = old + 1
            weight = 1 / state.weight
            keep = old * weight
        state.mean = _blend(state.mean, keep, x, weight)
        state.seen += 1
        state.last = ts
    return state.mean if state.seen >= needed else Absent.WarmingUp


@operator(state={"since": NO_TIME})
def after_warmup(
    state: State, ts: int, x: float, where: Maybe, result: Maybe, warmup: int
) -> Value:
    return result if warm(state, ts, where == 1, warmup) else Absent.WarmingUp


def ema(x: Expression, window: object, adjust: bool | None, options: SampleOptions) -> Node:
    """The average over a count, or with a duration as its half-life."""
    sampling, length = Sampling.of("ema", options, SampleOptions), length_of(window)
    source = number_argument(x, "ema")
    where = 1.0 if sampling.where is None else sampling.where
    if not isinstance(adjust, bool | None):
        raise TypeError(f"adjust must be True or False, but is {adjust!r}.")
    if isinstance(length, Span):
        node = time_ema.node(source, where, sampling.min_samples or 1, length, adjust is not False)
    elif adjust:
        raise ValueError("adjust=True needs a duration: the ema over a count is recursive.")
    else:
        needed = length if sampling.min_samples is None else max(sampling.min_samples, 1)
        node = count_ema.node(source, where, needed, length)
    return after_warmup.node(source, where, node, sampling.warmup) if sampling.warmup else node
