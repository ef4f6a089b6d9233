"""Trades with their latest quote, and each symbol's beta against an index, in one graph."""

import numpy as np
import polars as pl

import tflo

INDEX = "INDEX"
BETAS = {INDEX: 1.0, "BANK": 1.2, "CHIP": 1.8, "GOLD": -0.3, "SOAP": 0.5}
QUOTES, HALF_SPREAD = 100_000, 0.0001


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts", unit="ms")
    price, quotes = t.prop("price"), t.source("quotes")
    # An as-of join: a trade reads the last quote of its symbol, if that is under a second old.
    middle = ((quotes.prop("bid") + quotes.prop("ask")) / 2).last("1s")
    # With no field, `over` has one state for all symbols, so each trade sees the index's level.
    level = price.filter(t.field("symbol") == INDEX).forward_fill().over()
    # These are by symbol again, so both returns span the time since the symbol's last trade.
    own, market = price.log_return(), level.log_return()
    return {
        "middle": middle,
        "cost_bp": (abs(price / middle - 1) * 10_000).mean("5m"),
        "beta": own.cov(market, 500) / market.var(500),
    }


def made_up_data() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Trades and quotes. The index has no quotes, and its level is reported as a trade."""
    random = np.random.default_rng(0)
    names, betas = np.array(list(BETAS)), np.array(list(BETAS.values()))
    steps = QUOTES // (len(names) - 1)
    own_moves = random.normal(0, 1e-4, (steps, len(names))) * (names != INDEX)
    middle = 100 * np.exp((random.normal(0, 2e-4, (steps, 1)) * betas + own_moves).cumsum(axis=0))
    feed = pl.DataFrame(
        {
            "symbol": np.tile(names, steps),
            "ts": np.repeat(random.integers(1, 200, steps).cumsum(), len(names)),
            "middle": middle.ravel(),
            "side": random.choice([-1, 0, 1], middle.size, p=[0.1, 0.8, 0.1]),
        }
    )
    is_index, middle, side = pl.col("symbol") == INDEX, pl.col("middle"), pl.col("side")
    quotes = feed.filter(~is_index).select(
        "symbol", "ts", bid=middle * (1 - HALF_SPREAD), ask=middle * (1 + HALF_SPREAD)
    )
    price = pl.when(is_index).then(middle).otherwise(middle * (1 + side * HALF_SPREAD))
    trades = feed.filter(is_index | (side != 0)).select("symbol", "ts", price=price)
    # Some quotes are lost on the way, so a trade's last quote may be old.
    return trades, quotes.filter(random.random(len(quotes)) < 0.3)


def main() -> None:
    trades, quotes = made_up_data()
    result = tflo.compile(build, key="symbol").run(trades, sources={"quotes": quotes}, keep=True)
    latest = result.group_by("symbol").last().sort("symbol")
    print(latest.with_columns(true_beta=pl.col("symbol").replace_strict(BETAS)))

    # Live, the sources are any iterables or async iterables.
    feed = tflo.stream(trades.iter_rows(named=True))
    graph = tflo.compile(build, key="symbol")
    rows = feed.through(graph, sources={"quotes": quotes.iter_rows(named=True)})
    np.testing.assert_array_equal(graph.matrix(list(rows)), graph.matrix(result))
    print(f"All {len(trades):,} live rows are those of the frame.")


if __name__ == "__main__":
    main()
