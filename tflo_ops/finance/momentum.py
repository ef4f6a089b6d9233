"""The indicators that compare a price with an earlier one, or a fast average with a slow one."""

from typing import NamedTuple

from tflo.compiler.kernel import operator
from tflo.engine.values import Value
from tflo.plan.node import Expression
from tflo_ops.expr import Expr
from tflo_ops.finance.averages import MAType, average, kind_of
from tflo_ops.finance.bars import indicator, percent_change, period, where_present
from tflo_ops.finance.exponential import ema_gap, ema_percent_gap, triple_ema_change
from tflo_ops.lines import several_lines


@several_lines
class Macd(NamedTuple):
    """The lines of `macd`."""

    macd: Expr
    macdsignal: Expr
    macdhist: Expr

    def reset(self, when: Expression) -> "Macd":
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@operator
def percent_above(x: float, base: float) -> Value:
    return percent_change(x, base)


def _fast_and_slow(fastperiod: int, slowperiod: int) -> list[int]:
    """The two periods, which TA-Lib swaps if the fast one is the longer."""
    fast = period(fastperiod, 2, "fastperiod")
    return sorted((fast, period(slowperiod, 2, "slowperiod")))


@indicator
def mom(real: Expr, timeperiod: int = 10) -> Expr:
    """The momentum: the price minus that of `timeperiod` bars before."""
    return real.delta(period(timeperiod, 1))


@indicator
def roc(real: Expr, timeperiod: int = 10) -> Expr:
    """The rate of change: the momentum, in percent of the earlier price."""
    return percent_above(real, real.lag(period(timeperiod, 1)))


@indicator
def trix(real: Expr, timeperiod: int = 30) -> Expr:
    """The change in one bar, in percent, of the EMA of the EMA of the EMA."""
    return triple_ema_change(real, period(timeperiod, 1))


@indicator
def ppo(real: Expr, fastperiod: int = 12, slowperiod: int = 26, matype: int = 1) -> Expr:
    """The percentage price oscillator: how far the fast average is above the slow, in percent."""
    fast, slow = _fast_and_slow(fastperiod, slowperiod)
    kind = kind_of(matype, "matype", default=MAType.EMA)
    if kind is MAType.EMA:
        return ema_percent_gap(real, fast, slow)
    return percent_above(average(real, fast, kind), average(real, slow, kind))


@indicator
def macd(real: Expr, fastperiod: int = 12, slowperiod: int = 26, signalperiod: int = 9) -> Macd:
    """The fast EMA minus the slow (`macd`), its EMA (`macdsignal`) and their gap (`macdhist`).

    As in TA-Lib, the fast EMA starts late, so that both have their first value at the same bar.
    """
    line = ema_gap(real, *_fast_and_slow(fastperiod, slowperiod))
    signal = line.ema(period(signalperiod, 1, "signalperiod"))
    return Macd(where_present(line, signal), signal, line - signal)
