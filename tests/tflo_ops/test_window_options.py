"""The spelling of windows and their options, and the errors for those that make no sense."""

import math
from datetime import timedelta

import numpy as np
import pytest

import tflo
from tests.graphs import record, summing, ys
from tests.interfaces import keyed
from tests.operator_table import WINDOWED
from tflo import Absent
from tflo_ops import finance

WARMING = Absent.WarmingUp


def building(expression):
    def build(t):
        t.timestamp("ts", unit="ms")
        return {"y": expression(t.prop("x"))}

    return build


def results(expression, xs, times=None):
    times = times or range(len(xs))
    records = [record(ts=ts, x=x) for ts, x in zip(times, xs, strict=True)]
    return ys(keyed(records, building(expression)))


@pytest.mark.parametrize(
    ("window", "nanoseconds"),
    [
        ("7ns", 7),
        ("7us", 7_000),
        ("1500ms", 1_500_000_000),
        ("20s", 20 * 10**9),
        ("5m", 300 * 10**9),
        ("6h", 6 * 3600 * 10**9),
        ("1h30m", 5400 * 10**9),
        ("1d", 24 * 3600 * 10**9),
        *[("1D", 86400 * 10**9), ("1W", 7 * 86400 * 10**9), ("2H30T", 9000 * 10**9)],
        *[("15Min", 900 * 10**9), ("5S", 5 * 10**9), ("1L1U1N", 1_001_001)],
        ("1 days 2 Hours", 26 * 3600 * 10**9),
        (timedelta(days=400, microseconds=1), 400 * 86400 * 10**9 + 1000),
    ],
)
def test_a_duration_is_exact_to_the_nanosecond(window, nanoseconds):
    records = [record(ts=0, x=1), record(ts=nanoseconds - 1, x=10), record(ts=nanoseconds, x=100)]
    assert ys(keyed(records, summing(window, unit="ns"))) == [1.0, 11.0, 110.0]


NONSENSE = [0, -3, 2.5, math.nan, True, None, [3], 10**30, timedelta(0), timedelta(seconds=-1)]
NONSENSE += ["", "0s", "-5s", "5", "s", "soon", "5 parsecs", "5s junk", "1y", "999999999d"]
NONSENSE += ["5M", "1MS", "1B"]


@pytest.mark.parametrize("window", NONSENSE, ids=repr)
def test_every_operator_refuses_a_nonsense_window(window):
    for operator in WINDOWED:

        def build(t, operator=operator):
            t.timestamp("ts", unit="ms")
            return operator.build(t, window, **operator.example)

        with pytest.raises((ValueError, TypeError), match=r"(?i)window|duration|half.life"):
            tflo.compile(build)


def test_months_are_refused_by_name():
    with pytest.raises(ValueError, match=r"(?i)month"):
        tflo.compile(summing("1mo"))


BAD_OPTIONS = [
    ("closed", lambda x: x.sum("1s", closed="neither")),
    ("closed", lambda x: x.sum(3, closed="both")),
    ("min_samples", lambda x: x.sum(3, min_samples=4)),
    ("min_samples", lambda x: x.sum("1s", min_samples=-1)),
    ("min_samples", lambda x: x.sum("1s", min_samples=1.5)),
    ("ddof", lambda x: x.var(3, ddof=-1)),
    ("ddof", lambda x: x.std(3, ddof="1")),
    (r"\bq\b", lambda x: x.quantile(3, 1.5)),
    (r"\bq\b", lambda x: x.quantile(3, -0.1)),
    (r"\bq\b", lambda x: x.quantile(3, math.nan)),
    ("warmup|duration", lambda x: x.mean(3, warmup="soon")),
    ("where", lambda x: x.mean(3, where="x > 0")),
    ("delay= needs a duration", lambda x: x.sum(3, delay="1s")),
    ("delay", lambda x: x.sum("1s", delay="-1s")),
    ("delay", lambda x: x.sum("1s", delay=3)),
    ("delay", lambda x: x.ema("1s", delay="1s")),
    ("together", lambda x: x.sum("30000d", delay="30000d")),
    ("resolution= needs a duration", lambda x: x.sum(3, resolution="1s")),
    ("resolution", lambda x: x.sum("1s", resolution="0s")),
    ("quantile cannot have a resolution", lambda x: x.median("1m", resolution="1s")),
    ("resolution= and closed=", lambda x: x.sum("1m", resolution="1s", closed="right")),
    ("resolution= and delay=", lambda x: x.sum("1m", resolution="1s", delay="1s")),
    ("adjust", lambda x: x.ema(3, adjust=True)),
]


@pytest.mark.parametrize(("cause", "expression"), BAD_OPTIONS)
def test_a_bad_option_is_named(cause, expression):
    with pytest.raises((ValueError, TypeError), match=cause):
        tflo.compile(building(expression))


def test_sma_is_mean():
    assert results(lambda x: x.sma(2), [1, 2, 4]) == [WARMING, 1.5, 3.0]


def test_a_numpy_integer_is_a_count():
    assert results(lambda x: x.sum(np.int64(2)), [1, 2, 4]) == [WARMING, 3.0, 6.0]


def test_a_huge_count_window_takes_memory_only_for_its_samples():
    assert results(lambda x: x.sum(2 * 10**9, min_samples=1), [1, 2, 4]) == [1.0, 3.0, 7.0]


def test_warmup_ends_when_the_first_sample_is_exactly_that_old():
    found = results(lambda x: x.sum("1s", warmup="5ms"), [None, 1, 2, 4], times=[0, 10, 14, 15])
    assert found == [Absent.Missing, WARMING, WARMING, 7.0]


def test_a_count_ema_starts_from_the_mean():
    assert results(lambda x: x.ema(3), [1, 2, 6, 5]) == [WARMING, WARMING, 3.0, 4.0]


def test_tied_samples_count_in_an_ema_unless_it_is_recursive():
    xs, times = [2, 4, 9], [0, 0, 1000]
    assert results(lambda x: x.ema("1s"), xs, times) == pytest.approx([2, 3, 6])
    assert results(lambda x: x.ema("1s", adjust=False), xs, times) == pytest.approx([2, 2, 5.5])


def test_windows_that_differ_in_one_option_stay_apart():
    def build(t):
        t.timestamp("ts", unit="ms")
        x = t.prop("x")
        return (
            x.sum("2ms"),
            x.sum("3ms"),
            x.sum(2),
            x.sum("2ms", closed="both"),
            x.sum("2ms", closed="left"),
            x.sum("2ms", min_samples=3),
            x.sum("2ms", warmup="1s"),
            x.sum("2ms", where=x < 5),
            x.quantile("3ms", 0.0),
            x.quantile("3ms", 0.75),
            x.var("2ms", ddof=0),
            x.var("2ms", ddof=1),
        )

    *_, last = tflo.stream([record(ts=i, x=2**i) for i in range(4)]).tflo(build)
    assert last == (12.0, 14.0, 12.0, 14.0, 6.0, WARMING, WARMING, 4.0, 2.0, 6.0, 4.0, 8.0)


def test_the_input_is_not_looked_at_where_the_condition_is_not_true():
    def build(t):
        t.timestamp("ts", unit="s")
        x, where = t.prop("x"), t.prop("c") > 0
        return {
            "sum": x.sum("1m", where=where),
            "ema": x.ema("1m", where=where, warmup="1s"),
            "vwap": finance.vwap(x, x, "1m", where=where),
            "time_since": x.time_since(where=where),
            "rank": x.rank("1m", where=where),
        }

    pairs = [(4.0, 1), (None, 0), (None, None), (None, 1)]
    records = [{"ts": ts, "x": x, "c": c} for ts, (x, c) in enumerate(pairs)]
    assert [list(row.values()) for row in tflo.stream(records).tflo(build)][1:] == [
        [4.0, 4.0, 4.0, 1.0, Absent.Missing],
        [4.0, 4.0, 4.0, 2.0, Absent.Missing],
        [Absent.Missing] * 5,
    ]
