"""The indicators that draw a channel around prices, or say when they last reached its edge."""

from typing import NamedTuple

from tflo.absent import Absent
from tflo.compiler.kernel import State, operator
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import unlikely
from tflo.plan.arguments import number_argument
from tflo.plan.node import Expression
from tflo_ops.expr import Expr
from tflo_ops.finance.bars import indicator, midpoint, period, typical_price, where_present
from tflo_ops.finance.folds import EXTREME_AGES, EXTREMES, over_pairs
from tflo_ops.finance.ranges import Bands, band_at
from tflo_ops.finance.wilder import atr
from tflo_ops.lines import several_lines
from tflo_ops.windows.aggregates import Partial
from tflo_ops.windows.statistics import Statistic


@several_lines
class Aroon(NamedTuple):
    """The lines of `aroon`."""

    aroondown: Expr
    aroonup: Expr

    def reset(self, when: Expression) -> "Aroon":
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@native
def _highest(extremes: Partial, n: int, pivot: float) -> float:
    return extremes[0]


@native
def _halfway(extremes: Partial, n: int, pivot: float) -> float:
    return midpoint(extremes[0], extremes[1])


@native
def _lowest(extremes: Partial, n: int, pivot: float) -> float:
    return extremes[1]


_DONCHIAN_LINES = (
    Statistic("highest", EXTREMES, _highest),
    Statistic("halfway", EXTREMES, _halfway),
    Statistic("lowest", EXTREMES, _lowest),
)


@indicator
def donchian(high: Expr, low: Expr, timeperiod: int = 20) -> Bands:
    """Donchian's channel: the highest high (`upperband`), the lowest low (`lowerband`) and their
    mean (`middleband`).

    The last `timeperiod` bars include this one, so test for a breakout against a line's `prev()`.
    """
    high, n = where_present(high, low), period(timeperiod, 2)
    return Bands(*(over_pairs(line, high, low, n) for line in _DONCHIAN_LINES))


@native
def _recency(extremes: Partial, n: int, pivot: float, of_high: bool, oldest: int) -> float:
    age = extremes[2] if of_high else extremes[3]
    return 100 * (oldest - age) / oldest


_RECENCY = Statistic("recency", EXTREME_AGES, _recency)


@indicator
def aroon(high: Expr, low: Expr, timeperiod: int = 14) -> Aroon:
    """How recent the lowest low (`aroondown`) and the highest high (`aroonup`) are.

    A line is 100 if that is this bar, and 0 if it is `timeperiod` bars ago. Of equal prices, the
    latest counts.
    """
    high, n = where_present(high, low), period(timeperiod, 2)
    down, up = (over_pairs(_RECENCY, high, low, n + 1, of_high, n) for of_high in (False, True))
    return Aroon(down, up)


@operator(state={"seen": 0})
def after_first(state: State, x: float, count: int) -> Value:
    if unlikely(state.seen < count):
        state.seen += 1
        return Absent.WarmingUp
    return x


@indicator
def keltner(
    high: Expr,
    low: Expr,
    close: Expr,
    timeperiod: int = 20,
    atrperiod: int = 10,
    nbdev: float = 2.0,
) -> Bands:
    """Keltner's channel, which is TA-Lib's `KC`: `upperband`, `middleband` and `lowerband`.

    The middle is the EMA of (high + low + close) / 3. The others are `nbdev` times the `atr` of
    `atrperiod` bars from it. Whichever average would be warm first starts late, so that both have
    their first value at the same bar.
    """
    number_argument(nbdev, "nbdev")
    n, atr_bars = period(timeperiod, 2), period(atrperiod, 1, "atrperiod") + 1
    price = after_first(typical_price(high, low, close), max(atr_bars - n, 0))
    late_high = after_first(where_present(high, low, close), max(n - atr_bars, 0))
    width = atr(late_high, low, close, atrperiod)
    middle = where_present(price.ema(n), width)
    return Bands(band_at(middle, width, nbdev), middle, band_at(middle, width, -nbdev))
