"""Averages, sums and moments in which older samples weigh exponentially less.

A kernel here takes a sample where its argument `where` is 1. Elsewhere it does not look at x, which
may be absent, and answers from its state. `needed` is how many samples a result needs.
"""

import math

import numpy as np

from tflo.absent import Absent
from tflo.compiler.kernel import Kernel, Maybe, State, operator
from tflo.engine.state import NO_TIME
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import bits_of, float_of, keep_branch, unlikely
from tflo.native.simd import lesser, multiply_add
from tflo.plan.arguments import flag, number_argument
from tflo.plan.node import Argument, Expression, Node, Span
from tflo_ops.overflow import smoothing_operator
from tflo_ops.pointwise import paired_with
from tflo_ops.windows.moments import correlation
from tflo_ops.windows.samples import age, warm
from tflo_ops.windows.sliding import SampleOptions, Sampling, length_of

_STEPS = 2048
"""A half-life is split into this many steps. `_POWERS` has the bits of the weight after each."""
_POWERS = np.array([2.0 ** (-step / _STEPS) for step in range(_STEPS)]).view(np.int64)
_LOG_STEP = -math.log(2) / _STEPS
_MANTISSA_BITS = 52
_ROUNDER = 2.0**_MANTISSA_BITS
"""Adding this to a float rounds it to an int, and leaves that int in the float's low bits."""


@native
def _weight_after(ts: int, earlier: int, half_life: int) -> float:
    """2^(-age / half_life), to the last bit or two. The C library takes twice as long."""
    elapsed = np.int64(min(age(ts, earlier), np.uint64(2**63 - 1)))
    steps = lesser(elapsed * (_STEPS / half_life), 1023.0 * _STEPS)
    whole_steps, fraction = bits_of(steps + _ROUNDER), steps - (steps + _ROUNDER - _ROUNDER)
    # Each whole half-life takes 1 from the exponent. A Taylor series covers the last fraction.
    half_lives, step = whole_steps // _STEPS, whole_steps & (_STEPS - 1)
    power = float_of(_POWERS[step] - (half_lives << _MANTISSA_BITS))
    higher_terms = multiply_add(fraction, _LOG_STEP**3 / 6, _LOG_STEP**2 / 2)
    rest = multiply_add(fraction * fraction, higher_terms, fraction * _LOG_STEP)
    return multiply_add(power, rest, power) if steps < 1022.0 * _STEPS else 0.0


@native
def blend(mean: float, keep: float, x: float, weight: float) -> float:
    """keep * mean + weight * x, where `keep` and `weight` add up to 1."""
    # Not mean + weight * (x - mean), which would lose x beside a spike that has decayed away.
    if unlikely(x == mean):
        keep_branch()
        return x
    return float(multiply_add(keep, mean, weight * x))


@native
def _once_warm(result: float, seen: int, needed: int) -> Value:
    if unlikely(seen < needed):
        keep_branch()
        return Absent.WarmingUp
    return result


@smoothing_operator(state={"mean": 0.0, "seen": 0})
def count_ema(state: State, x: Maybe, where: Maybe, needed: int, length: int) -> Value:
    if where == 1:
        if unlikely(x != x):
            return x
        state.seen += 1
        weight = 2 / (length + 1)
        if unlikely(state.seen <= length):
            keep_branch()
            weight = 1 / state.seen
        state.mean = blend(state.mean, 1 - weight, x, weight)
    return _once_warm(state.mean, state.seen, needed)


@smoothing_operator(state={"mean": 0.0, "seen": 0, "weight": 0.0, "last": 0})
def time_ema(
    state: State, ts: int, x: Maybe, where: Maybe, needed: int, half_life: int, adjust: bool
) -> Value:
    if where == 1:
        if unlikely(x != x):
            return x
        keep = _weight_after(ts, state.last, half_life) if state.seen else 0.0
        weight = 1 - keep
        if adjust:
            old = state.weight * keep
            state.weight = old + 1
            weight = 1 / state.weight
            keep = old * weight
        state.mean = blend(state.mean, keep, x, weight)
        state.seen += 1
        state.last = ts
    return _once_warm(state.mean, state.seen, needed)


@operator(state={"since": NO_TIME})
def after_warmup(
    state: State, ts: int, x: Maybe, where: Maybe, result: Maybe, warmup: int
) -> Value:
    if where == 1 and unlikely(x != x):
        return x
    return result if warm(state, ts, where == 1, warmup) else Absent.WarmingUp


after_warmup.follow_time("result")


@operator(state={"last": NO_TIME})
def decay_since(state: State, ts: int, x: Maybe, where: Maybe, half_life: int) -> float:
    """The share of its weight that the previous sample still has."""
    keep = _weight_after(ts, state.last, half_life) if state.last != NO_TIME else 0.0
    if where == 1 and not unlikely(x != x):
        state.last = ts
    return keep


decay_since.follow_time()


@smoothing_operator(state={"total": 0.0, "seen": 0})
def decaying_sum(
    state: State, x: Maybe, where: Maybe, keep: Maybe, needed: int, timed: bool
) -> Value:
    left = state.total * keep if keep else 0.0
    if where == 1:
        if unlikely(x != x):
            return x
        state.total, state.seen = left + x, state.seen + 1
    total = left if timed and where != 1 else state.total
    return _once_warm(total, state.seen, needed)


decaying_sum.follow_time("keep")

_MOMENTS = ("weight", "x", "y", "mean_x", "mean_y", "keep", "xx", "yy", "xy", "freedom")


@smoothing_operator(state={"seen": 0, **dict.fromkeys(_MOMENTS, 0.0)})
def decaying_moments(
    state: State,
    x: Maybe,
    where: Maybe,
    keep: Maybe,
    needed: int,
    y: Maybe,
    adjust: bool,
    corr: bool,
) -> Value:
    """West's update (1979), with the means measured from the last sample so that offsets cancel.

    The moments and `freedom`, which is 1 minus the sum of the squared shares, are kept without the
    last factor `keep` that they have in common. So their ratio outlasts a gap of any length.
    """
    if where == 1 and unlikely(x != x):  # The caller makes x absent wherever y is.
        return x
    if where == 1 and (adjust or keep < 1 or state.seen == 0):
        if state.seen == 0:
            state.x, state.y, keep = x, y, 0.0
        share = 1 - keep
        if adjust:
            old = state.weight * keep
            state.weight = old + 1
            share = 1 / state.weight
            keep = old * share
        dx, dy = (x - state.x) - state.mean_x, (y - state.y) - state.mean_y
        state.xy = state.keep * state.xy + share * dx * dy
        if corr:
            state.xx = state.keep * state.xx + share * dx * dx
            state.yy = state.keep * state.yy + share * dy * dy
        state.freedom = keep * state.keep * state.freedom + 2 * share
        state.x, state.y, state.mean_x, state.mean_y = x, y, -dx * keep, -dy * keep
        state.keep, state.seen = keep, state.seen + 1
    if state.seen < needed:
        return Absent.WarmingUp
    return correlation(state.xx, state.yy, state.xy) if corr else state.xy / state.freedom


def _decaying(
    name: str,
    kernel: Kernel,
    x: Argument,
    window: object,
    options: SampleOptions,
    fewest: int,
    *own: Argument,
) -> Node:
    """Build the node of a kernel whose arguments are x, `where`, `keep`, `needed` and `own`."""
    sampling, length = Sampling.of(name, options, SampleOptions), length_of(window)
    where = sampling.taken
    keep: Argument
    if isinstance(length, Span):
        keep, needed = decay_since.node(x, where, length), 0
    else:
        keep, needed = (length - 1) / (length + 1), length
    needed = needed if sampling.min_samples is None else sampling.min_samples
    node = kernel.node(x, where, keep, max(needed, fewest), *own)
    return after_warmup.node(x, where, node, sampling.warmup) if sampling.warmup else node


def total(x: Expression, window: object, options: SampleOptions) -> Node:
    """Build the node of `ema_sum`."""
    source, timed = number_argument(x, "ema_sum"), isinstance(length_of(window), Span)
    return _decaying("ema_sum", decaying_sum, source, window, options, 0, timed)


def moment(
    name: str, x: Expression, other: object, window: object, adjust: bool, options: SampleOptions
) -> Node:
    """Build the node of a decaying covariance or, if `name` is "ema_corr", correlation."""
    source, y = number_argument(x, name), number_argument(other, name)
    both = source if other is x else paired_with.node(source, y)
    own = y, flag(adjust, "adjust"), name == "ema_corr"
    return _decaying(name, decaying_moments, both, window, options, 2, *own)


def ema(x: Expression, window: object, adjust: bool | None, options: SampleOptions) -> Node:
    """Build the node of `ema`. A duration is the half-life."""
    sampling, length = Sampling.of("ema", options, SampleOptions), length_of(window)
    source, where = number_argument(x, "ema"), sampling.taken
    adjust = None if adjust is None else flag(adjust, "adjust")
    if isinstance(length, Span):
        node = time_ema.node(source, where, sampling.min_samples or 1, length, adjust is not False)
    elif adjust:
        raise ValueError("adjust=True needs a duration: an ema over a count is always recursive.")
    else:
        needed = length if sampling.min_samples is None else max(sampling.min_samples, 1)
        node = count_ema.node(source, where, needed, length)
    return after_warmup.node(source, where, node, sampling.warmup) if sampling.warmup else node
