"""The indicators that weigh prices by volume."""

from typing import Unpack

from tflo.absent import Absent
from tflo.compiler.kernel import Maybe, State, operator
from tflo.engine.values import NOT_YET, Value
from tflo.native.jit import native
from tflo.native.memory import unlikely
from tflo.native.simd import greater, lesser, only_if
from tflo_ops.expr import Expr
from tflo_ops.finance.bars import differ, indicator, period, typical_price, where_present
from tflo_ops.finance.folds import FLOWS, TURNOVER, over_pairs
from tflo_ops.windows.aggregates import Partial
from tflo_ops.windows.sliding import Length, WindowOptions
from tflo_ops.windows.statistics import Statistic


@operator(state={"last": 0.0, "total": 0.0, "started": False})
def on_balance_volume(state: State, x: float, volume: float) -> Value:
    if unlikely(not state.started):
        state.started, state.total = True, volume
    else:
        state.total += only_if(x > state.last, volume) - only_if(x < state.last, volume)
    state.last = x
    return state.total


@on_balance_volume.on_peek
def _peek_on_balance_volume(state: State) -> Value:
    return state.total if state.started else Absent.WarmingUp


@indicator
def obv(real: Expr, volume: Expr) -> Expr:
    """On-balance volume: the first bar's volume, plus that of each rise, minus each fall's."""
    return on_balance_volume(real, volume)


@operator(state={"last": NOT_YET})
def price_move(state: State, price: float, volume: float) -> Value:
    before, state.last = state.last, price
    return before if unlikely(before != before) else only_if(differ(price, before), price - before)


@operator
def money_flow(move: float, price: Maybe, volume: Maybe) -> float:
    return price * volume


@native
def _share_of_inflow(flows: Partial, n: int, pivot: float) -> Value:
    inflow, outflow = flows
    total = inflow + outflow
    if unlikely(total <= 0):
        return Absent.DivideByZero
    return 100 * lesser(greater(inflow / total, 0.0), 1.0)  # Prices may be negative.


@native
def _weighted_price(turnover: Partial, n: int, pivot: float) -> Value:
    money, volume = turnover
    return Absent.DivideByZero if unlikely(volume == 0) else money / volume


_MFI = Statistic("mfi", FLOWS, _share_of_inflow)
_VWAP = Statistic("vwap", TURNOVER, _weighted_price)


@indicator
def mfi(high: Expr, low: Expr, close: Expr, volume: Expr, timeperiod: int = 14) -> Expr:
    """The money flow index: price * volume of the rises, in percent of that of rises and falls.

    The price is (high + low + close) / 3.
    """
    n = period(timeperiod, 2)
    price = typical_price(high, low, close)
    move = price_move(price, volume)
    return over_pairs(_MFI, money_flow(move, price, volume), move, n)


@indicator
def vwap(price: Expr, volume: Expr, window: Length, **options: Unpack[WindowOptions]) -> Expr:
    """The mean price in a sliding window, weighted by volume. `DivideByZero` if there is none."""
    return over_pairs(_VWAP, where_present(price, volume), volume, window, options=options)
