"""Trailing stops: lines that follow a trend, and change sides when the price crosses them."""

import math
from typing import NamedTuple

from tflo.absent import Absent
from tflo.compiler.kernel import Maybe, State, operator
from tflo.engine.values import NOT_YET, Value
from tflo.native.jit import native
from tflo.native.memory import keep_branch, unlikely
from tflo.native.simd import greater, lesser, multiply_add, only_if
from tflo.plan.node import Expression
from tflo_ops.expr import Expr
from tflo_ops.finance.bars import factor, indicator, midpoint, period
from tflo_ops.finance.wilder import atr
from tflo_ops.lines import several_lines
from tflo_ops.overflow import smoothing_operator


@several_lines
class Supertrend(NamedTuple):
    """The lines of `supertrend`."""

    supertrend: Expr
    trend: Expr

    def reset(self, when: Expression) -> "Supertrend":
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@native
def _along(side: float, high: float, low: float) -> tuple[float, float]:
    """A bar's best and worst price for a trend. A fall is negated, so that it reads as a rise."""
    return (high, low) if side > 0 else (-low, -high)


@native
def _start_trend(state: State, high: float, low: float, acceleration: float) -> None:
    """Take the first trend from the first two bars. It falls if they have a downward movement."""
    state.side = -1.0 if state.low - low > greater(high - state.high, 0.0) else 1.0
    state.next_stop = _along(state.side, state.high, state.low)[1]
    state.extreme = _along(state.side, high, low)[0]
    state.high, state.low, state.speed = high, low, acceleration


_PARABOLA = dict.fromkeys(("high", "low", "side", "stop", "next_stop", "extreme", "speed"), 0.0)
"""The last bar, 1 or -1 for the trend, and then prices that are multiplied by that side."""


@smoothing_operator(state=_PARABOLA | {"seen": 0})
def parabolic_stop(
    state: State, high: float, low: float, acceleration: float, maximum: float
) -> Value:
    if unlikely(state.seen < 2):
        state.seen += 1
        if state.seen == 1:
            state.high, state.low = high, low
            return Absent.WarmingUp
        _start_trend(state, high, low, acceleration)
    best, worst = _along(state.side, high, low)
    highest, lowest = greater(high, state.high), lesser(low, state.low)
    state.high, state.low = high, low
    if worst <= state.next_stop:
        state.stop = -greater(state.extreme, _along(state.side, highest, lowest)[0])
        state.side, state.extreme, state.speed = -state.side, -worst, acceleration
    else:
        state.stop = state.next_stop
        state.speed = lesser(state.speed + only_if(best > state.extreme, acceleration), maximum)
        state.extreme = greater(best, state.extreme)
    state.next_stop = multiply_add(state.speed, state.extreme - state.stop, state.stop)
    if unlikely(not abs(state.next_stop) < math.inf):
        return Absent.DomainError
    state.next_stop = lesser(state.next_stop, _along(state.side, highest, lowest)[1])
    return state.side * state.stop


@parabolic_stop.on_peek
def _peek_parabolic_stop(state: State) -> Value:
    return state.side * state.stop if state.seen >= 2 else Absent.WarmingUp


@indicator
def sar(high: Expr, low: Expr, acceleration: float = 0.02, maximum: float = 0.2) -> Expr:
    """Wilder's parabolic stop and reverse: a stop that closes in on the trend's extreme price.

    With each bar it covers a share of the distance, but stays outside the last two bars. The share
    starts at `acceleration`, and grows by as much with each new extreme, up to `maximum`. When a
    bar reaches the stop, the trend reverses and the stop starts from the old extreme.
    """
    step, most = factor(acceleration, "acceleration"), factor(maximum, "maximum")
    return parabolic_stop(high, low, min(step, most), most)


class _TrendLine(NamedTuple):
    line: float
    trend: float


@operator(state={"upper": math.inf, "lower": -math.inf, "line": NOT_YET, "rising": True})
def trailing_bands(
    state: State, high: float, low: float, close: float, mean_range: Maybe, multiplier: float
) -> _TrendLine:
    if unlikely(mean_range != mean_range):  # After an overflow, the bands start again with the ATR.
        state.upper, state.lower = math.inf, -math.inf
        state.line, state.rising = Absent.WarmingUp, True
        return _TrendLine(mean_range, mean_range)
    middle, width = midpoint(high, low), multiplier * mean_range
    upper, lower = lesser(middle + width, state.upper), greater(middle - width, state.lower)
    state.upper, state.lower = upper, lower
    if unlikely(close < lower or close > upper):
        keep_branch()
        is_first = state.line != state.line
        if not is_first and (close < lower if state.rising else close > upper):
            state.rising = not state.rising
        # A band that the close has crossed does not limit the next bar's.
        state.upper = math.inf if close > upper else upper
        state.lower = -math.inf if close < lower else lower
    if state.rising:
        keep_branch()
        state.line = lower
        return _TrendLine(lower, 1.0)
    state.line = upper
    return _TrendLine(upper, -1.0)


@trailing_bands.on_peek
def _peek_trailing_bands(state: State) -> _TrendLine:
    if state.line != state.line:
        return _TrendLine(state.line, state.line)
    return _TrendLine(state.line, 1.0 if state.rising else -1.0)


@indicator
def supertrend(
    high: Expr, low: Expr, close: Expr, timeperiod: int = 10, multiplier: float = 3.0
) -> Supertrend:
    """A trailing stop (`supertrend`), and its `trend`: 1 for a rise and -1 for a fall.

    Two bands lie `multiplier` times the `atr` above and below (high + low) / 2. Each moves only
    inward, unless the close before was beyond it. The stop is the lower band in a rise and the
    upper in a fall. The trend starts at 1, and reverses when a close is beyond the stop.
    """
    mean_range = atr(high, low, close, period(timeperiod, 2))
    both = trailing_bands(high, low, close, mean_range, factor(multiplier, "multiplier"))
    return Supertrend(both.get("line"), both.get("trend"))
