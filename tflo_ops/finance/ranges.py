"""The indicators that place a price within the range or the spread of the last bars."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tflo.absent import Absent
from tflo.compiler.kernel import Maybe, operator
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import unlikely
from tflo.native.simd import greater, lesser
from tflo.plan.arguments import number_argument
from tflo.plan.node import Expression
from tflo_ops.expr import Expr
from tflo_ops.finance.averages import MAType, average, kind_of
from tflo_ops.finance.bars import (
    ROUNDING,
    differ,
    indicator,
    is_zero_or_infinite,
    period,
    true_range,
    typical_price,
    where_present,
)
from tflo_ops.finance.folds import DEVIATION, EXTREMES, PAIR_SUMS, over_pairs
from tflo_ops.finance.wilder import rsi
from tflo_ops.lines import several_lines
from tflo_ops.windows import sliding
from tflo_ops.windows.aggregates import ENDS, MOMENTS, Partial
from tflo_ops.windows.statistics import Statistic

Smoothing = Callable[[Expr], Expr]


@several_lines
class Bands(NamedTuple):
    """The lines of `bbands`, `donchian` and `keltner`."""

    upperband: Expr
    middleband: Expr
    lowerband: Expr

    def reset(self, when: Expression) -> "Bands":
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@several_lines
class Stoch(NamedTuple):
    """The lines of `stoch`."""

    slowk: Expr
    slowd: Expr

    def reset(self, when: Expression) -> "Stoch":
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@several_lines
class StochRsi(NamedTuple):
    """The lines of `stochrsi`."""

    fastk: Expr
    fastd: Expr

    def reset(self, when: Expression) -> "StochRsi":
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@native
def _centre(moments: Partial, n: int, pivot: float) -> float:
    return pivot + moments[0]


_CENTRE = Statistic("centre", MOMENTS, _centre)
"""The mean, read from what is kept for the standard deviation anyway."""


@operator
def band_at(middle: float, std: float, deviations: float) -> float:
    return middle + deviations * std


@indicator
def bbands(
    real: Expr,
    timeperiod: int = 20,
    nbdevup: float = 2.0,
    nbdevdn: float = 2.0,
    matype: int = 0,
) -> Bands:
    """Bollinger's bands: `upperband`, `middleband` and `lowerband`.

    The middle is a moving average. The others are `nbdevup` and `nbdevdn` standard deviations
    (ddof=0) from it.
    """
    number_argument(nbdevup, "nbdevup")
    number_argument(nbdevdn, "nbdevdn")
    n = period(timeperiod, 2)
    kind, std = kind_of(matype, "matype"), real.std(n, ddof=0)
    if kind is MAType.SMA:
        middle = Expr(sliding.apply(_CENTRE, real, n, {}))
    else:
        middle = where_present(average(real, n, kind), std)
    return Bands(band_at(middle, std, nbdevup), middle, band_at(middle, std, -nbdevdn))


@native
def _below_highest(extremes: Partial, n: int, pivot: float, x: float) -> Value:
    highest, lowest = extremes
    if unlikely(not differ(highest, lowest)):
        return Absent.DivideByZero
    # TA-Lib limits this, but not the stochastics, when a close lies outside its bar.
    return 100 * lesser(greater((x - highest) / (highest - lowest), -1.0), 0.0)


@native
def _above_lowest(extremes: Partial, n: int, pivot: float, x: float) -> float:
    highest, lowest = extremes
    if unlikely(not differ(highest, lowest)):
        return 0.0
    return 100 * ((x - lowest) / (highest - lowest))


@native
def _has_range(extremes: Partial, n: int, pivot: float) -> bool:
    return differ(extremes[0], extremes[1])


_BELOW_HIGHEST = Statistic("below_highest", EXTREMES, _below_highest)
_ABOVE_LOWEST = Statistic("above_lowest", EXTREMES, _above_lowest)
_HAS_RANGE = Statistic("has_range", EXTREMES, _has_range)


@indicator
def willr(high: Expr, low: Expr, close: Expr, timeperiod: int = 14) -> Expr:
    """Williams' %R: where the close is, from -100 at the lowest low to 0 at the highest high."""
    n = period(timeperiod, 2)
    return over_pairs(_BELOW_HIGHEST, where_present(high, low, close), low, n, close.node)


@operator
def stochastic_line(line: float, slowest: float, has_range: Maybe) -> Value:
    return Absent.DivideByZero if unlikely(has_range == 0) and line == 0 else line


def _stochastic(high: Expr, low: Expr, x: Expr, n: int, k: Smoothing, d: Smoothing) -> list[Expr]:
    """%K and %D, which start together. In their averages a flat range counts as 0."""
    first = k(over_pairs(_ABOVE_LOWEST, high, low, n, x.node))
    second, has_range = d(first), over_pairs(_HAS_RANGE, high, low, n)
    return [stochastic_line(line, second, has_range) for line in (first, second)]


def _smoothing(line: str, length: int, matype: int) -> Smoothing:
    n = period(length, 1, f"{line}_period")
    kind = kind_of(matype, f"{line}_matype")
    return lambda x: average(x, n, kind)


@indicator
def stoch(
    high: Expr,
    low: Expr,
    close: Expr,
    fastk_period: int = 5,
    slowk_period: int = 3,
    slowk_matype: int = 0,
    slowd_period: int = 3,
    slowd_matype: int = 0,
) -> Stoch:
    """The stochastic oscillator: `slowk`, and its moving average `slowd`.

    `slowk` is the moving average of where the close is, from 0 at the lowest low to 100 at the
    highest high. A flat range counts as 0, and a line that is 0 there is `DivideByZero`.
    """
    n = period(fastk_period, 1, "fastk_period")
    k = _smoothing("slowk", slowk_period, slowk_matype)
    d = _smoothing("slowd", slowd_period, slowd_matype)
    return Stoch(*_stochastic(where_present(high, low, close), low, close, n, k, d))


@indicator
def stochrsi(
    real: Expr,
    timeperiod: int = 14,
    fastk_period: int = 5,
    fastd_period: int = 3,
    fastd_matype: int = 0,
) -> StochRsi:
    """Where the RSI is in its own range, from 0 to 100 (`fastk`), and its average (`fastd`).

    A flat range is treated as in `stoch`.
    """
    x, n = rsi(real, timeperiod), period(fastk_period, 1, "fastk_period")
    d = _smoothing("fastd", fastd_period, fastd_matype)
    return StochRsi(*_stochastic(x, x, x, n, lambda position: position, d))


@native
def _channel_index(summary: Partial, n: int, pivot: float, x: float) -> Value:
    mean, deviation = summary
    if unlikely(deviation <= ROUNDING * abs(pivot + mean)):
        return Absent.DivideByZero
    return (x - pivot - mean) / (0.015 * deviation)


_CHANNEL_INDEX = Statistic("cci", DEVIATION, _channel_index)


@indicator
def cci(high: Expr, low: Expr, close: Expr, timeperiod: int = 14) -> Expr:
    """The commodity channel index: (price - mean) / (0.015 * mean absolute deviation).

    The price is (high + low + close) / 3. The time for each bar grows with `timeperiod`.
    """
    price, n = typical_price(high, low, close), period(timeperiod, 2)
    return Expr(sliding.apply(_CHANNEL_INDEX, price, n, {}, price.node))


@operator
def close_of_bar(high: float, low: float, close: float) -> float:
    return close


@native
def _true_range(closes: Partial, n: int, pivot: float, high: float, low: float) -> float:
    return true_range(high, low, closes[0])


@native
def _buying_pressure(closes: Partial, n: int, pivot: float, high: float, low: float) -> Value:
    before, close = closes
    if unlikely(true_range(high, low, before) == math.inf):
        return Absent.DomainError  # The pressure must be absent wherever its partner is.
    return close - lesser(low, before)


_TRUE_RANGE = Statistic("true_range", ENDS, _true_range)
_BUYING_PRESSURE = Statistic("buying_pressure", ENDS, _buying_pressure)


@native
def _pressure_share(sums: Partial, n: int, pivot: float, is_longest: bool) -> Value:
    pressure, extent = sums
    if is_zero_or_infinite(extent):
        if extent != 0:
            return Absent.DomainError
        return Absent.DivideByZero if is_longest else 0.0
    return pressure / extent


_PRESSURE_SHARE = Statistic("pressure_share", PAIR_SUMS, _pressure_share)


@operator
def ultimate_mean(short: float, medium: float, long: float) -> float:
    return (4 * short + 2 * medium + long) * (100 / 7)


@indicator
def ultosc(
    high: Expr,
    low: Expr,
    close: Expr,
    timeperiod1: int = 7,
    timeperiod2: int = 14,
    timeperiod3: int = 28,
) -> Expr:
    """Williams' ultimate oscillator: buying pressure in percent of true range, over three periods.

    A bar's buying pressure is its close minus the lower of its low and the close before. The
    periods weigh 4, 2 and 1, from the shortest. One with no range counts as 0, and the result is
    `DivideByZero` if the longest has none.
    """
    given = enumerate((timeperiod1, timeperiod2, timeperiod3), start=1)
    periods = sorted(period(n, 1, f"timeperiod{number}") for number, n in given)
    # With a window of two closes in place of `prev`, all state is windows, which threads can split.
    closes = close_of_bar(high, low, close)
    pressure, extent = (
        Expr(sliding.apply(statistic, closes, 2, {}, high.node, low.node))
        for statistic in (_BUYING_PRESSURE, _TRUE_RANGE)
    )
    shares = [over_pairs(_PRESSURE_SHARE, pressure, extent, n, n == periods[-1]) for n in periods]
    return ultimate_mean(*shares)
