"""Running results over all of a key's samples so far. An overflow stays `DomainError`."""

import math

from tflo.absent import Absent
from tflo.compiler.kernel import State, operator
from tflo.engine.values import Value
from tflo.native.simd import greater, lesser


@operator(state={"count": 0})
def cumcount(state: State, x: float) -> Value:
    state.count += 1
    return float(state.count)


@cumcount.on_peek
def _peek_cumcount(state: State) -> Value:
    return float(state.count)


@operator(state={"total": 0.0, "lost": 0.0})
def cumsum(state: State, x: float) -> Value:
    # Knuth's two-sum finds what each addition rounds away.
    total = state.total + x
    taken = total - state.total
    state.lost += (state.total - (total - taken)) + (x - taken)
    state.total = total
    return total + state.lost


@cumsum.on_peek
def _peek_cumsum(state: State) -> Value:
    return state.total + state.lost


@operator(state={"product": 1.0})
def cumprod(state: State, x: float) -> Value:
    state.product *= x
    return state.product


@cumprod.on_peek
def _peek_cumprod(state: State) -> Value:
    return state.product


@operator(state={"peak": -math.inf})
def cummax(state: State, x: float) -> Value:
    state.peak = greater(x, state.peak)
    return state.peak


@cummax.on_peek
def _peek_cummax(state: State) -> Value:
    return state.peak if state.peak > -math.inf else Absent.WarmingUp


@operator(state={"trough": math.inf})
def cummin(state: State, x: float) -> Value:
    state.trough = lesser(x, state.trough)
    return state.trough


@cummin.on_peek
def _peek_cummin(state: State) -> Value:
    return state.trough if state.trough < math.inf else Absent.WarmingUp


@operator(state={"count": 0})
def streak(state: State, holds: float) -> Value:
    state.count = state.count + 1 if holds else 0
    return float(state.count)


streak.on_peek(_peek_cumcount)
