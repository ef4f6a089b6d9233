"""Fraud features for each card: backfilled from Parquet, then live across a restart."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import tflo
from tflo_cep import Pattern

PAYMENTS, HISTORY = 50_000, 48_000


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts")
    amount = t.prop("amount")
    # A thief tries a card with a small payment. The skip makes several tries one match.
    probe = Pattern("probe").when(amount < 2).then(amount > 200).within("1h")
    return {
        "spent_24h": amount.sum("24h"),
        "payments_1h": amount.count("1h"),
        "merchants_7d": t.field("merchant").n_unique("7d"),
        "idle_seconds": amount.time_since(),
        "probed": probe.after_match("skip_past_last").matched(),
    }


def payments() -> pl.DataFrame:
    """A month of made-up payments by 300 cards."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 30 * 86_400, PAYMENTS))
    return pl.DataFrame(
        {
            "card": random.integers(0, 300, PAYMENTS),
            "ts": np.datetime64("2026-01-01", "ms") + seconds.astype("timedelta64[s]"),
            "amount": random.lognormal(3, 1.7, PAYMENTS).round(2),
            "merchant": random.integers(0, 40, PAYMENTS),
        }
    )


def serve(log: pl.DataFrame, state: Path) -> list[tflo.Row]:
    """One life of the live process. The cursor says how much of the log it has read."""
    graph = tflo.compile(build, key="card")
    unread = log[graph.load(state) :].iter_rows(named=True)
    rows = list(tflo.stream(unread).through(graph))
    graph.save(state, cursor=len(log))
    return rows


def main() -> None:
    everything = payments()
    with tempfile.TemporaryDirectory() as folder:
        history, state = Path(folder, "history.parquet"), Path(folder, "cards.tflo")
        everything[:HISTORY].write_parquet(history)

        graph = tflo.compile(build, key="card")
        training = graph.run(pl.read_parquet(history))
        graph.save(state, cursor=0)
        print(training.tail(3))

        log = everything[HISTORY:]
        live = serve(log[:1_000], state) + serve(log, state)

    for card, ts, features in live:
        if features["probed"]:
            print(f"{ts}: card {card} was probed, and spent {features['spent_24h']:.2f} in a day.")

    expected = tflo.compile(build, key="card").run(everything)[HISTORY:].rows()
    assert [(card, ts, *features.values()) for card, ts, features in live] == expected
    print(f"All {len(live):,} live rows are those that a backfill gives.")


if __name__ == "__main__":
    main()
