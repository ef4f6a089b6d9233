"""Jobs with several keys, side sources and queries, as tflo and as its peers would write them."""

import itertools
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import duckdb
import numpy as np
import polars as pl

import tflo
from benchmarks.data import readings, window_holding
from benchmarks.frame_jobs import Job

CARDS, SHOPS, SYMBOLS = 10_000, 500, 1_000
GROUPINGS = {"card": ("key",), "shop": ("shop",), "both": ("key", "shop")}
# By name, the durations in which an average card has 3 and 30 payments.
WINDOWS = {"short": window_holding(3, CARDS), "long": window_holding(30, CARDS)}
AMOUNT = pl.col("value")


def payments(rows: int) -> pl.DataFrame:
    """Readings whose key is a card. Each card pays at ten of the shops."""
    frame = readings(rows, CARDS)
    choice = np.random.default_rng(3).integers(10, size=rows)
    return frame.with_columns(shop=(frame["key"] + 37 * choice) % SHOPS * 1_000_003)


def three_keys(rows: int) -> Job:
    """The sum, mean and max over two durations, by card, by shop and by both: 18 features."""
    frame = payments(rows)
    features = list(itertools.product(GROUPINGS, ("sum", "mean", "max"), WINDOWS))

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts")
        outputs = {}
        for by, statistic, window in features:
            result = getattr(t.prop("value"), statistic)(WINDOWS[window])
            outputs[f"{by}_{statistic}_{window}"] = (
                result if by == "card" else result.over(*GROUPINGS[by])
            )
        return outputs

    # In one lazy query, Polars finds the groups of each key only once.
    query = frame.lazy().select(
        _rolling(AMOUNT, statistic, WINDOWS[window])
        .over(GROUPINGS[by])
        .alias(f"{by}_{statistic}_{window}")
        for by, statistic, window in features
    )
    return lambda: tflo.compile(build, key="key").run(frame), {"Polars": query.collect}


def _rolling(column: pl.Expr, statistic: str, window: timedelta, **options: str) -> pl.Expr:
    return getattr(column, f"rolling_{statistic}_by")("ts", window, **options)


def latest_quote(rows: int, *, text_keys: bool) -> Job:
    """Each trade's price, less the latest bid of its symbol."""
    feed = readings(2 * rows, SYMBOLS, key_type="str" if text_keys else "int")
    is_trade = np.random.default_rng(3).permutation(2 * rows) < rows
    trades = feed.filter(is_trade).rename({"value": "price"}).rechunk()
    quotes = feed.filter(~is_trade).rename({"value": "bid"}).rechunk()

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts")
        return {"edge": t.prop("price") - t.source("quotes").prop("bid")}

    query = (
        trades.lazy()
        .join_asof(quotes.lazy(), on="ts", by="key", check_sortedness=False)
        .select("key", "ts", edge=pl.col("price") - pl.col("bid"))
    )
    return lambda: tflo.compile(build, key="key").run(trades, sources={"quotes": quotes}), {
        "Polars": query.collect
    }


def training_set(rows: int, statistics: Sequence[str]) -> Job:
    """Statistics of a card's earlier payments, for a tenth as many queries in no order."""
    events, random = readings(rows, CARDS), np.random.default_rng(3)
    asked = events[random.integers(rows, size=rows // 10)]
    # Half of the queries have the time of a payment, which they must not see.
    later = random.integers(2, size=len(asked)) * random.integers(10**7, size=len(asked))
    queries = asked.select("key", pl.col("ts") + pl.Series(later).cast(pl.Duration("us")))

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts")
        return {
            f"{statistic}_{name}": getattr(t.prop("value"), statistic)(window)
            for statistic, (name, window) in itertools.product(statistics, WINDOWS.items())
        }

    database = duckdb.connect()
    numbered = queries.with_row_index("id")
    for name, frame in {"events": events, "queries": numbered}.items():
        database.from_arrow(frame.to_arrow()).create(name)
    peers = {
        "Polars, rolling": _rolling_over_union(events, numbered, statistics).collect,
        "DuckDB, range join": partial(_fetch, database, _range_join(statistics)),
    }
    if set(statistics) <= {"count", "sum", "mean"}:
        peers["Polars, running sums"] = _running_sums(events, numbered, statistics).collect
    return lambda: tflo.compile(build, key="key").run(events, at=queries), peers


def _rolling_over_union(
    events: pl.DataFrame, queries: pl.DataFrame, statistics: Sequence[str]
) -> pl.LazyFrame:
    """Sort the queries in among the events as rows with no amount, and roll over all of them."""
    union = (
        events.lazy()
        .with_columns(id=pl.lit(None, queries["id"].dtype))
        .merge_sorted(
            queries.lazy().sort("ts").select("key", "ts", pl.lit(None, float).alias("value"), "id"),
            "ts",
        )
    )
    features = {}
    for statistic, (name, window) in itertools.product(statistics, WINDOWS.items()):
        if statistic == "count":
            result = _rolling(AMOUNT.is_not_null().cast(pl.Int32), "sum", window, closed="none")
        else:
            result = _rolling(AMOUNT, statistic, window, closed="none")
        features[f"{statistic}_{name}"] = result.over("key")
    return union.select("id", **features).drop_nulls("id").sort("id").drop("id")


def _running_sums(
    events: pl.DataFrame, queries: pl.DataFrame, statistics: Sequence[str]
) -> pl.LazyFrame:
    """Subtract the running totals at a window's two ends, which as-of joins look up."""
    totals = events.lazy().select(
        "key", "ts", count=AMOUNT.cum_count().over("key"), sum=AMOUNT.cum_sum().over("key")
    )
    result, features = queries.lazy().sort("ts"), {}
    for name, back in {"end": timedelta(microseconds=1), **WINDOWS}.items():
        result = result.with_columns(edge=pl.col("ts") - back).join_asof(
            totals.rename({column: f"{column}_{name}" for column in ("ts", "count", "sum")}),
            left_on="edge",
            right_on=f"ts_{name}",
            by="key",
            check_sortedness=False,
        )
    for name in WINDOWS:
        count, total = (
            pl.col(f"{column}_end").fill_null(0) - pl.col(f"{column}_{name}").fill_null(0)
            for column in ("count", "sum")
        )
        known = {"count": count, "sum": total, "mean": total / count}
        features |= {f"{statistic}_{name}": known[statistic] for statistic in statistics}
    return result.sort("id").select(**features)


def _range_join(statistics: Sequence[str]) -> str:
    """Join each query with the events of its longest window, and aggregate those.

    DuckDB is slower with window functions over a union, and with as-of joins of running sums.
    """

    def within(window: timedelta) -> str:
        return f"e.ts > q.ts - INTERVAL {window // timedelta(milliseconds=1)} MILLISECONDS"

    columns = []
    for statistic, (name, window) in itertools.product(statistics, WINDOWS.items()):
        result = f"{statistic}(e.value) FILTER ({within(window)})"
        result = f"coalesce({result}, 0)" if statistic == "sum" else result
        columns.append(f"{result} AS {statistic}_{name}")
    return f"""
        SELECT {", ".join(columns)} FROM queries q LEFT JOIN events e
        ON e.key = q.key AND e.ts < q.ts AND {within(max(WINDOWS.values()))}
        GROUP BY q.id ORDER BY q.id
    """


def _fetch(database: duckdb.DuckDBPyConnection, query: str) -> pl.DataFrame:
    return database.sql(query).pl()
