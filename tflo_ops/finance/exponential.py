"""Kernels that step several EMAs at once, which is quicker than a node for each.

All the EMAs of one kernel share the count `seen`, which stops once they are warm.
"""

from tflo.absent import Absent
from tflo.compiler.kernel import State
from tflo.engine.values import Value
from tflo.native.jit import native
from tflo.native.memory import unlikely
from tflo_ops.decay import blend
from tflo_ops.finance.bars import percent_change
from tflo_ops.overflow import smoothing_operator


@native
def _step(mean: float, x: float, n: int, taken: int) -> float:
    """An EMA after its sample number `taken`. It starts from the mean of the first n."""
    weight = 2 / (n + 1) if taken > n else 1 / taken if taken > 0 else 0.0
    return blend(mean, 1 - weight, x, weight)


@native
def _warm_step(mean: float, x: float, n: int) -> float:
    return blend(mean, 1 - 2 / (n + 1), x, 2 / (n + 1))


_NESTED = {"first": 0.0, "second": 0.0, "third": 0.0, "seen": 0}


@native
def _follow_nested(state: State, x: float, n: int, depth: int) -> bool:
    """Step the EMA of x, the EMA of that and perhaps a third. Returns whether the last is warm."""
    lookback = depth * (n - 1)
    if unlikely(state.seen <= lookback):
        state.seen += 1
        state.first = _step(state.first, x, n, state.seen)
        state.second = _step(state.second, state.first, n, state.seen - (n - 1))
        if depth == 3:
            state.third = _step(state.third, state.second, n, state.seen - 2 * (n - 1))
        return bool(state.seen > lookback)
    state.first = _warm_step(state.first, x, n)
    state.second = _warm_step(state.second, state.first, n)
    if depth == 3:
        state.third = _warm_step(state.third, state.second, n)
    return True


@native
def _double(state: State, warm: bool) -> Value:
    return 2 * state.first - state.second if warm else Absent.WarmingUp


@smoothing_operator(state=_NESTED)
def double_ema(state: State, x: float, n: int) -> Value:
    return _double(state, _follow_nested(state, x, n, 2))


@double_ema.on_peek
def _peek_double_ema(state: State, n: int) -> Value:
    return _double(state, state.seen > 2 * (n - 1))


@native
def _triple(state: State, warm: bool) -> Value:
    return 3 * (state.first - state.second) + state.third if warm else Absent.WarmingUp


@smoothing_operator(state=_NESTED)
def triple_ema(state: State, x: float, n: int) -> Value:
    return _triple(state, _follow_nested(state, x, n, 3))


@triple_ema.on_peek
def _peek_triple_ema(state: State, n: int) -> Value:
    return _triple(state, state.seen > 3 * (n - 1))


@smoothing_operator(state=_NESTED)
def triple_ema_change(state: State, x: float, n: int) -> Value:
    before, warm = state.third, state.seen > 3 * (n - 1)
    _follow_nested(state, x, n, 3)
    return percent_change(state.third, before) if warm else Absent.WarmingUp


_PAIR = {"fast": 0.0, "slow": 0.0, "seen": 0}


@native
def _follow_pair(state: State, x: float, fast: int, slow: int, delay: int) -> bool:
    """Step two EMAs, of which the fast one skips `delay` samples. Returns whether both are warm."""
    if unlikely(state.seen < slow):
        state.seen += 1
        state.fast = _step(state.fast, x, fast, state.seen - delay)
        state.slow = _step(state.slow, x, slow, state.seen)
        return bool(state.seen == slow)
    state.fast, state.slow = _warm_step(state.fast, x, fast), _warm_step(state.slow, x, slow)
    return True


@native
def _gap(state: State, warm: bool) -> Value:
    return state.fast - state.slow if warm else Absent.WarmingUp


@smoothing_operator(state=_PAIR)
def ema_gap(state: State, x: float, fast: int, slow: int) -> Value:
    return _gap(state, _follow_pair(state, x, fast, slow, slow - fast))


@ema_gap.on_peek
def _peek_ema_gap(state: State, slow: int) -> Value:
    return _gap(state, state.seen >= slow)


@native
def _percent_gap(state: State, warm: bool) -> Value:
    return percent_change(state.fast, state.slow) if warm else Absent.WarmingUp


@smoothing_operator(state=_PAIR)
def ema_percent_gap(state: State, x: float, fast: int, slow: int) -> Value:
    return _percent_gap(state, _follow_pair(state, x, fast, slow, 0))


@ema_percent_gap.on_peek
def _peek_ema_percent_gap(state: State, slow: int) -> Value:
    return _percent_gap(state, state.seen >= slow)
