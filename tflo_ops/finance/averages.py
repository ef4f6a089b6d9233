"""Moving averages, and the choice of one by TA-Lib's `matype`."""

import enum
import math
from collections.abc import Callable

from tflo.absent import Absent
from tflo.compiler.kernel import Maybe, State, operator
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import unlikely
from tflo.native.simd import multiply_add
from tflo.plan.arguments import whole_number
from tflo_ops.expr import Expr
from tflo_ops.finance.bars import indicator, period
from tflo_ops.finance.exponential import double_ema, triple_ema
from tflo_ops.finance.folds import TRAVEL
from tflo_ops.finance.wilder import wilder_mean
from tflo_ops.windows import sliding
from tflo_ops.windows.aggregates import Partial
from tflo_ops.windows.statistics import Statistic


class MAType(enum.IntEnum):
    """The kinds of moving average. The numbers are those of `talib.MA_Type`, which also works."""

    SMA = 0
    EMA = 1
    WMA = 2
    DEMA = 3
    TEMA = 4
    TRIMA = 5
    KAMA = 6
    T3 = 8
    HMA = 9
    DISABLED = 10
    DEFAULT = 11
    ZLEMA = 12
    RMA = 13


@indicator
def dema(real: Expr, timeperiod: int = 30) -> Expr:
    """The double exponential moving average: 2 * EMA - the EMA of the EMA."""
    return double_ema(real, period(timeperiod, 1))


@indicator
def tema(real: Expr, timeperiod: int = 30) -> Expr:
    """The triple exponential moving average: 3 * E1 - 3 * E2 + E3, each the EMA of the last."""
    return triple_ema(real, period(timeperiod, 1))


@indicator
def trima(real: Expr, timeperiod: int = 30) -> Expr:
    """The triangular moving average: the weights rise to the middle of the window and fall."""
    n = period(timeperiod, 1)
    return real.mean((n + 1) // 2).mean(n // 2 + 1)


_FASTEST, _SLOWEST = 2 / (2 + 1), 2 / (30 + 1)


@native
def _adaptive_weight(travel: Partial, n: int, pivot: float) -> float:
    change, path = travel
    efficiency = 1.0 if unlikely(path == 0) else abs(change) / path
    return (efficiency * (_FASTEST - _SLOWEST) + _SLOWEST) ** 2


_ADAPTIVE_WEIGHT = Statistic("adaptive_weight", TRAVEL, _adaptive_weight)


@operator(state={"mean": 0.0})
def adaptive_mean(state: State, x: float, weight: Maybe) -> Value:
    mean = multiply_add(weight, x - state.mean, state.mean)
    # With no weight yet, or after an overflow, the mean starts again from x.
    if unlikely(mean != mean):
        state.mean = x
        return weight if weight != weight else Absent.DomainError
    state.mean = mean
    return mean


@adaptive_mean.on_peek
def _peek_adaptive_mean(state: State, weight: Maybe) -> Value:
    return weight if weight != weight else state.mean


@indicator
def kama(real: Expr, timeperiod: int = 30) -> Expr:
    """Kaufman's adaptive moving average: the straighter the price's path, the faster it follows."""
    n = period(timeperiod, 1)
    if n == 1:
        return real
    return adaptive_mean(real, Expr(sliding.apply(_ADAPTIVE_WEIGHT, real.delta(), n, {})))


def _t3(x: Expr, n: int) -> Expr:
    """Tillson's T3, with the volume factor 0.7."""
    *_, third, fourth, fifth, sixth = [x := x.ema(n) for _ in range(6)]
    v = 0.7
    return (
        third
        + 3 * v * (1 + v) ** 2 * (third - fourth)
        - 3 * v**2 * (1 + v) * (third - fifth)
        + v**3 * (third - sixth)
    )


def _hull(x: Expr, n: int) -> Expr:
    return (2 * x.wma(n // 2) - x.wma(n)).wma(math.isqrt(n))


def _zero_lag(x: Expr, n: int) -> Expr:
    return (x + x.delta((n - 1) // 2) if n > 2 else x).ema(n)


_AVERAGES: dict[MAType, Callable[[Expr, int], Expr]] = {
    MAType.SMA: Expr.mean,
    MAType.EMA: Expr.ema,
    MAType.WMA: Expr.wma,
    MAType.DEMA: dema,
    MAType.TEMA: tema,
    MAType.TRIMA: trima,
    MAType.KAMA: kama,
    MAType.T3: _t3,
    MAType.HMA: _hull,
    MAType.DISABLED: lambda x, n: x,
    MAType.ZLEMA: _zero_lag,
    MAType.RMA: wilder_mean,
}


def kind_of(matype: object, name: str, default: MAType = MAType.SMA) -> MAType:
    """The moving average that a user chose with the argument `name`."""
    number = whole_number(matype, name)
    if number not in list(MAType):
        known = ", ".join(f"{member.value} ({member.name})" for member in MAType)
        raise ValueError(f"{name} must be one of {known}, but is {matype!r}.")
    return default if number == MAType.DEFAULT else MAType(number)


def average(x: Expr, n: int, kind: MAType) -> Expr:
    """A moving average of any kind."""
    return x if n == 1 else _AVERAGES[kind](x, n)
