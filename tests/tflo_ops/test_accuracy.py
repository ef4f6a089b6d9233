"""Higher moments and pairs against exact arithmetic, on the inputs that break running sums."""

import random
from fractions import Fraction

import pytest

import tflo
from tests import brute_force as exact
from tflo import Absent

N = 7


def build(t):
    t.timestamp("ts", unit="ns")
    x, y = t.prop("x"), t.prop("y")
    return {
        "skewness": x.skewness(N),
        "biased_skewness": x.skewness(N, bias=True),
        "kurtosis": x.kurtosis(N),
        "biased_kurtosis": x.kurtosis(N, bias=True),
        "cov": x.cov(y, N),
        "corr": x.corr(y, N),
        "slope": x.slope(N),
        "slope_in_time": x.slope(N, per="1s"),
        "wma": x.wma(N),
        "detrend": x.detrend(N),
    }


def expected(window):
    xs = exact.Held([(Fraction(r["ts"], 10**6), Fraction(r["x"])) for r in window])
    counted, ys = exact.Held(list(enumerate(xs)), counted=True), [Fraction(r["y"]) for r in window]
    return {
        "skewness": exact.skewness(xs),
        "biased_skewness": exact.skewness(xs, bias=True),
        "kurtosis": exact.kurtosis(xs),
        "biased_kurtosis": exact.kurtosis(xs, bias=True),
        "cov": exact.covariance(xs, ys=ys),
        "corr": exact.correlation(xs, ys),
        "slope": exact.slope(counted),
        "slope_in_time": exact.slope(xs),
        "wma": exact.weighted_mean(xs),
        "detrend": exact.detrended(xs, xs[-1]),
    }


SIGNALS = {
    "plain": lambda n, noise: noise,
    "offset": lambda n, noise: 1e9 + noise,
    "tiny": lambda n, noise: 1e-12 * noise,
    "tiny on an offset": lambda n, noise: 1e-12 * (1000 + noise),
    "spikes": lambda n, noise: noise * (1e15 if n % 19 == 3 else 1),
    "flat stretches": lambda n, noise: 0.1 if n // 12 % 2 else 1e6 * noise,
}


def records_of(first, second, count=70):
    rng = random.Random(0)
    return [
        {
            "ts": 1_700_000_000 * 10**9 + 1000 * n + rng.randrange(900),
            "x": SIGNALS[first](n, rng.gauss(0, 1)),
            "y": SIGNALS[second](n + 5, rng.gauss(0, 1)),
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("second", SIGNALS)
@pytest.mark.parametrize("first", SIGNALS)
def test_a_result_is_that_of_the_samples_now_in_the_window(first, second):
    records = records_of(first, second)
    rows = list(tflo.stream(records).tflo(build))
    for end in range(N, len(records) + 1):
        for name, wanted in expected(records[end - N : end]).items():
            assert exact.agrees(rows[end - 1][name], wanted), (name, end)


@pytest.mark.parametrize("signal", ["offset", "tiny", "tiny on an offset"])
def test_decaying_moments_lose_nothing_to_an_offset_or_a_small_scale(signal):
    def decaying(t):
        x, y = t.prop("x"), t.prop("y")
        return x.ema_var(N), x.ema_cov(y, N), x.ema_corr(y, N)

    records = records_of(signal, "offset", 40)
    xs, ys = ([Fraction(record[name]) for record in records] for name in "xy")
    weights = exact.decayed_weights(records, N, None)
    *_, (var, cov, corr) = tflo.stream(records).tflo(decaying)
    assert exact.agrees(var, exact.covariance(xs, ys=xs, weights=weights))
    assert exact.agrees(cov, exact.covariance(xs, ys=ys, weights=weights))
    assert exact.agrees(corr, exact.correlation(xs, ys, weights))


@pytest.mark.parametrize("scale", [1e-140, 1e-12, 3.0, 1e140])
def test_the_correlation_of_a_line_stays_within_one(scale):
    records = [
        {**r, "x": r["x"] * scale, "y": -0.3 * r["x"] * scale} for r in records_of("plain", "plain")
    ]
    found = [row["corr"] for row in tflo.stream(records).tflo(build)][N:]
    assert all(-1 <= corr < -1 + 1e-12 for corr in found)


def test_a_pair_with_an_absent_side_is_no_sample():
    records = records_of("plain", "plain", 30)
    holed = [r for record in records for r in (record, {**record, "x": 1e9, "y": None})]
    whole, rows = (list(tflo.stream(given).tflo(build)) for given in (records, holed))
    assert [row["cov"] for row in rows[::2]] == [row["cov"] for row in whole]
    assert {row["corr"] for row in rows[1::2]} == {Absent.Missing}


def test_a_session_has_the_same_bounds_where_its_partner_is_absent():
    def sessions(t):
        t.timestamp("ts", unit="s")
        session = t.prop("x").session_tumbling("3s", "9s")
        return session.count(), session.cov(t.prop("y"))

    ys = {0: None, 2: 1.0, 4: None, 6: 5.0, 8: 3.0, 10: None, 20: 1.0}
    records = [{"ts": ts, "x": ts, "y": y} for ts, y in ys.items()]
    rows = list(tflo.stream(records).tflo(sessions))
    assert rows == [(5, pytest.approx(4)), (1, Absent.WarmingUp), (1, Absent.WarmingUp)]


def test_a_decaying_variance_outlasts_a_long_gap_and_matches_pandas_unadjusted():
    import pandas as pd

    def variances(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").ema_var("1s"), t.prop("x").ema_var(3, adjust=False)

    xs = [1.0, 4.0, 2.0, 8.0, 3.0]
    records = [{"ts": 10**6 * n, "x": x} for n, x in enumerate(xs)]
    timed, counted = zip(*tflo.stream(records).tflo(variances), strict=True)
    assert timed == (Absent.WarmingUp, 4.5, 2.0, 18.0, 12.5)
    assert counted[2:] == pytest.approx(pd.Series(xs).ewm(span=3, adjust=False).var()[2:].tolist())
