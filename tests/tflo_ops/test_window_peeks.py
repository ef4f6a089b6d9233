"""Peeks at long windows, around flips, bursts and gaps, and operators that take no sample."""

import math
import pickle
import random

import cloudpickle
import pytest

import tflo
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tflo import Absent
from tflo_ops import finance

WARMING, MISSING = Absent.WarmingUp, Absent.Missing
FOLDED = ["sum", "count", "mean", "min", "max", "var", "zscore"]
OTHERS = ["wma", "kurtosis", "slope", "first", "last", "median", "rank", "n_unique"]
WINDOWS = {
    "count": (400, {"min_samples": 1}),
    "duration": ("500ms", {}),
    "short delay": ("500ms", {"delay": "200ms"}),
    "long delay": ("100ms", {"delay": "700ms"}),
    "resolution": ("500ms", {"resolution": "3ms"}),
}


def statistics(window, options):
    def build(t):
        t.timestamp("ts", unit="ms")
        x, own = t.prop("x"), {"where": t.prop("c") > 0, **options}
        found = {name: getattr(x, name)(window, **own) for name in FOLDED}
        if "resolution" not in options:
            found |= {name: getattr(x, name)(window, **own) for name in OTHERS}
            found["corr"] = x.corr(x * x, window, **own)
        return found

    return build


def bursts_and_gaps(count):
    rng, ts = random.Random(1), 0
    for n in range(count):
        is_burst = 1000 <= n % 2000 < 1500
        ts += rng.choice([250, 490, 2000]) if rng.random() < 0.001 else 0 if is_burst else 1
        yield {"k": "a", "ts": ts, "x": 1e6 + rng.randrange(500) / 7, "c": rng.random() - 0.1}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_peek_gives_what_a_push_would_and_changes_nothing(name):
    build, rng = statistics(*WINDOWS[name]), random.Random(2)
    peeked, plain, trial = (tflo.compile(build, key="k") for _ in range(3))
    first, *records = bursts_and_gaps(4500)
    assert peeked.push(first) == plain.push(first)
    for n, record in enumerate(records):
        if n % 150 == 149:
            snapshot = plain.snapshot()
            for ahead in [0, 250, 250, 100, 300, 499, 495, 690, 750, 5000, 1, rng.randrange(900)]:
                later = record | {"ts": record["ts"] + ahead, "x": rng.random(), "c": ahead % 5}
                trial.restore(snapshot)
                assert [peeked.peek(later)] == trial.push(later), (n, ahead)
            assert peeked.snapshot() == snapshot
        peeked.peek(record | {"ts": record["ts"] + 200, "x": -1.0})
        row = peeked.peek(record)
        assert [row] == peeked.push(record) == plain.push(record), n
    assert peeked.snapshot() == plain.snapshot()
    assert_no_leak(peeked)


@pytest.mark.parametrize("name", WINDOWS)
def test_leaving_out_the_input_is_as_a_record_that_is_no_sample(name):
    graph = tflo.compile(statistics(*WINDOWS[name]), key="k")
    for record in bursts_and_gaps(1200):
        row = graph.peek({"k": "a", "ts": record["ts"], "c": 1})
        assert [row] == graph.push(record | {"x": None, "c": 0})
        graph.push(record)


def histories(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return {
        "prev": x.prev(),
        "lag": x.lag(3),
        "sum": x.sum(3),
        "lag_time": x.lag("8s"),
        "is_repeat": x.is_repeat(3),
        "cumsum": x.cumsum(),
        "cumprod": x.cumprod(),
        "cummax": x.cummax(),
        "cummin": x.cummin(),
        "deadband": x.deadband(2.5),
        "fill_count": x.forward_fill(1),
        "fill_time": x.forward_fill("5s"),
        "time_since": x.time_since(),
        "ema_sum": x.ema_sum("1s"),
        "scan": x.scan(10, lambda total, x: total + x),
    }


def test_operators_answer_from_what_they_hold():
    graph = tflo.compile(histories, key="k")
    for ts, x in enumerate([1.0, 2.0, 5.0, 4.0]):
        graph.push({"k": "a", "ts": ts, "x": x})
    held = {"prev": 4, "lag": 2, "sum": 11, "lag_time": WARMING, "is_repeat": MISSING}
    held |= {"cumsum": 12, "cumprod": 40, "cummax": 5, "cummin": 1, "deadband": 5, "scan": 22}
    held |= {"fill_count": 4, "fill_time": 4, "time_since": 1, "ema_sum": 3.5625}
    assert graph.peek({"k": "a", "ts": 4}).value == held
    later = {"lag_time": 2, "fill_time": MISSING, "time_since": 6, "ema_sum": 3.5625 / 32}
    assert graph.peek({"k": "a", "ts": 9}).value == held | later
    empty = {"cumsum": 0, "cumprod": 1, "ema_sum": 0, "scan": 10}
    empty |= dict.fromkeys(["is_repeat", "fill_count", "fill_time"], MISSING)
    assert graph.peek({"k": "new", "ts": 9}).value == dict.fromkeys(held, WARMING) | empty


def test_smoothing_indicators_answer_with_their_latest_result():
    def build(t):
        x, volume = t.prop("x"), t.prop("volume")
        of_price = [finance.rsi, finance.cmo, finance.dema, finance.tema, finance.kama]
        of_bars = [finance.atr, finance.adx, finance.plus_di, finance.minus_di]
        return (
            *(indicator(x, 3) for indicator in of_price),
            *(indicator(x + volume, x - 1, x, 3) for indicator in of_bars),
            *finance.macd(x, 2, 4, 3),
            finance.ppo(x, 2, 4, finance.MAType.EMA),
            finance.obv(x, volume),
        )

    graph, rng = tflo.compile(build), random.Random(3)
    assert set(graph.peek({}).value) == {WARMING}
    for _ in range(20):
        (row,) = graph.push({"x": 10 + rng.random(), "volume": rng.random()})
        assert graph.peek({}).value == row.value


def highest(peeks):
    @tflo.operator(state={"peak": -math.inf}, version="1")
    def record_high(state, x: float, bonus: float) -> float:
        state.peak = max(state.peak, x)
        return state.peak + bonus

    if peeks:

        @record_high.on_peek
        def _(state, bonus: float) -> float:
            return state.peak + bonus

    return record_high


def test_an_own_operator_answers_through_on_peek():
    kernels = [highest(False), highest(True), pickle.loads(cloudpickle.dumps(highest(True)))]
    graphs = [tflo.compile(lambda t, kernel=kernel: kernel(t.prop("x"), 1)) for kernel in kernels]
    for graph in graphs:
        graph.push({"x": 3})
        assert graph.peek({"x": 7}).value == 8
    assert [graph.peek({}).value for graph in graphs] == [MISSING, 4, 4]
    assert len({graph.fingerprint() for graph in graphs}) == 1


def test_a_peek_function_that_does_not_fit_is_refused():
    def use(kernel):
        return kernel(tflo.Builder().prop("x"), 1)

    with pytest.raises(TypeError, match="takes 'timers'"):
        highest(False).on_peek(lambda timers: 0.0)
    with pytest.raises(TypeError, match="already has a peek function"):
        highest(True).on_peek(lambda state: 0.0)
    kernel = highest(False)
    kernel.on_peek(lambda state: state.peak > 0)
    with pytest.raises(TypeError, match="different kinds of result"):
        use(kernel)
    event = tflo.operator(lambda x, limit: x if x > limit else None)
    event.on_peek(lambda limit: limit)
    with pytest.raises(TypeError, match="is an event"):
        use(event)
