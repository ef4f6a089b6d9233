"""The tables of docs/coming-from.md say what pandas and Polars really give."""

import math

import pandas as pd
import polars as pl
import pytest

import tflo

X = pl.col("x")
PLAIN = [1, 2, 4, 8, 17]


def answers(ours, in_pandas, in_polars, values=PLAIN, seconds=(0, 5, 10, 12, 30)):
    """The results of tflo, pandas and Polars, with None for no value."""

    def build(t):
        t.timestamp("ts")
        return ours(t.prop("x"))

    ts = pd.to_datetime(seconds, unit="s")
    frame = pl.DataFrame({"ts": ts, "x": pl.Series(values, dtype=float)})
    results = (
        tflo.compile(build).run(frame)["value"],
        in_pandas(pd.Series(values, index=ts, dtype=float)),
        frame.select(in_polars).to_series(),
    )
    return [[None if pd.isna(y) else round(y, 9) for y in result] for result in results]


def sums(closed="right", **data):
    return answers(
        lambda x: x.sum("10s", closed=closed),
        lambda x: x.rolling("10s", closed=closed).sum(),
        X.rolling_sum_by("ts", "10s", closed=closed),
        **data,
    )


def test_a_nulls_own_row():
    assert [y[1] for y in sums(values=[1, None, 4, 8, 16])] == [None, 1, 1]


def test_the_sum_of_an_empty_window():
    assert [y[-1] for y in sums("left")] == [0, None, 0]


def test_an_infinite_input():
    results = answers(
        lambda x: x.sum(2), lambda x: x.rolling(2).sum(), X.rolling_sum(2), [1, math.inf, 4, 8, 16]
    )
    assert [y[1:3] for y in results] == [[None, 5], [None, None], [math.inf, math.inf]]


def test_a_division_by_zero():
    results = answers(lambda x: 1 / x, lambda x: 1 / x, 1 / X, [0] * 5)
    assert [y[0] for y in results] == [None, math.inf, math.inf]


def test_a_quantile_between_two_samples():
    results = answers(
        lambda x: x.quantile(4, 0.5),
        lambda x: x.rolling(4).quantile(0.5),
        X.rolling_quantile(0.5, window_size=4),
    )
    assert [y[3] for y in results] == [3, 3, 4]


def test_only_polars_leaves_the_bias_in():
    ours, theirs, biased = answers(
        lambda x: x.skewness(5), lambda x: x.rolling(5).skew(), X.rolling_skew(5)
    )
    assert ours[-1] == theirs[-1] == pytest.approx(biased[-1] * math.sqrt(5 * 4) / 3)


def test_the_two_emas_over_a_duration():
    peers = (
        lambda x: x.ewm(halflife="10s", times=x.index).mean(),
        X.ewm_mean_by("ts", half_life="10s"),
    )
    adjusted, in_pandas, in_polars = answers(lambda x: x.ema("10s"), *peers)
    recursive = answers(lambda x: x.ema("10s", adjust=False), *peers)[0]
    assert adjusted == in_pandas != in_polars == recursive


def test_tumbling_windows_times_and_gaps():
    def build(t):
        t.timestamp("ts")
        return t.prop("x").tumbling("10s").sum()

    frame = pl.DataFrame({"ts": pd.to_datetime([1, 25], unit="s"), "x": [1.0, 2.0]})
    ours = tflo.compile(build).run(frame, flush=True)["ts"]
    in_pandas = frame.to_pandas().resample("10s", on="ts").sum().index
    in_polars = frame.group_by_dynamic("ts", every="10s").agg(X.sum())["ts"]
    seconds = [[ts.second for ts in times] for times in (ours, in_pandas, in_polars)]
    assert seconds == [[10, 25], [0, 10, 20], [0, 20]]


def test_times_out_of_order():
    ts = pd.to_datetime([5, 0, 7], unit="s")
    frame = pl.DataFrame({"ts": ts, "x": [1.0, 2.0, 4.0]})
    assert frame.select(X.rolling_sum_by("ts", "10s"))["x"].to_list() == [3, 2, 7]
    with pytest.raises(ValueError, match="monotonic"):
        pd.Series([1, 2, 4], index=ts).rolling("10s").sum()
    with pytest.raises(tflo.OutOfOrderError):
        sums(seconds=(5, 0, 7, 8, 9))


def test_a_null_in_a_field_of_over():
    frame = pl.DataFrame({"k": ["a", None, "a", None], "x": [1.0, 2.0, 4.0, 8.0]})
    ours = tflo.compile(lambda t: t.prop("x").cumsum().over("k")).run(frame)["value"]
    in_pandas = pl.from_pandas(frame.to_pandas().groupby("k")["x"].cumsum())
    assert ours.to_list() == in_pandas.to_list() == [1, None, 5, None]
    assert frame.select(X.cum_sum().over("k"))["x"].to_list() == [1, 2, 5, 10]


def test_as_of_joins():
    def build(t):
        t.timestamp("ts", unit="s")
        bid = t.source("quotes").prop("bid")
        return {"latest": bid, "recent": bid.last("5s", closed="both")}

    trades = pl.DataFrame({"k": "a", "ts": [0, 1, 6, 7, 11]})
    quotes = pl.DataFrame({"k": "a", "ts": [1, 9, 10], "bid": [1.0, 2.0, None]})
    ours = tflo.compile(build, key="k").run(trades, sources={"quotes": quotes})

    def joined(**options):
        options |= {"on": "ts", "by": "k"}
        in_polars = trades.join_asof(quotes, check_sortedness=False, **options)["bid"]
        in_pandas = pd.merge_asof(trades.to_pandas(), quotes.to_pandas(), **options)["bid"]
        assert pl.from_pandas(in_pandas).to_list() == in_polars.to_list()
        return in_polars.to_list()

    assert ours["latest"].to_list() == joined() == [None, 1, 1, 1, None]
    assert joined(tolerance=5) == [None, 1, 1, None, None]
    assert ours["recent"].to_list() == [None, 1, 1, None, 2]


def test_a_key_that_a_table_has_twice():
    frame, limits = pl.DataFrame({"k": ["a", "b"]}), pl.DataFrame({"k": "a", "limit": [1.0, 2.0]})
    graph = tflo.compile(lambda t: t.table("limits").prop("limit"), key="k")
    assert graph.run(frame, sources={"limits": limits})["value"].to_list() == [2, None]
    assert len(frame.join(limits, on="k", how="left")) == 3
    assert len(frame.to_pandas().merge(limits.to_pandas(), on="k", how="left")) == 3
