"""Seeded inputs, and the same input in each form that tflo accepts."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np
import polars as pl

Spread = Literal["uniform", "zipf", "one_hot"]
KeyType = Literal["int", "str", "categorical"]

MEAN_GAP = timedelta(milliseconds=1)
_START_US = 1_700_000_000_000_000


@dataclass(slots=True)
class Reading:
    key: int
    ts: int | datetime
    value: float


def readings(
    rows: int, keys: int = 1, *, key_type: KeyType = "int", spread: Spread = "uniform"
) -> pl.DataFrame:
    """A frame of `key`, `ts` and `value`, with irregular times that are MEAN_GAP apart on average.

    No two times are equal, because Polars and tflo define the windows of tied rows differently.
    """
    rng = np.random.default_rng(0)
    gaps = rng.exponential(MEAN_GAP / timedelta(microseconds=1), rows).astype(np.int64) + 1
    # Scattered, so that no contender can use a key as an index.
    identifiers = rng.choice(10**9, keys, replace=False)
    key = pl.Series(rng.choice(identifiers, rows, p=_shares(keys, spread)))
    if key_type != "int":
        key = "sensor-" + key.cast(pl.String)
    if key_type == "categorical":
        key = key.cast(pl.Categorical)
    ts = pl.Series(_START_US + gaps.cumsum()).cast(pl.Datetime("us")).set_sorted()
    return pl.DataFrame({"key": key, "ts": ts, "value": rng.normal(20, 5, rows)}).rechunk()


def events(rows: int, keys: int, kinds: str) -> pl.DataFrame:
    """A frame of `key`, `ts` and `kind`, with one event a millisecond. Each letter is a kind."""
    rng = np.random.default_rng(0)
    key = rng.choice(rng.choice(10**9, keys, replace=False), rows)
    kind = pl.Series(list(kinds)).gather(rng.integers(len(kinds), size=rows))
    return pl.DataFrame({"key": key, "ts": np.arange(rows), "kind": kind}).rechunk()


def _shares(keys: int, spread: Spread) -> np.ndarray | None:
    if spread == "uniform":
        return None
    if spread == "zipf":
        weights = 1 / np.arange(1, keys + 1)
    else:
        weights = np.ones(keys)
        weights[0] = 9 * (keys - 1)
    return weights / weights.sum()


def window_holding(samples: int, keys: int = 1) -> timedelta:
    """The duration in which an average key has this many samples."""
    return MEAN_GAP * samples * keys


def jittered(frame: pl.DataFrame, delay: timedelta) -> pl.DataFrame:
    """The frame in order of arrival, when each row takes a random time of up to `delay` to come."""
    delays = np.random.default_rng(1).integers(delay // timedelta(microseconds=1), size=len(frame))
    return frame[np.argsort(frame["ts"].dt.epoch("us").to_numpy() + delays)].rechunk()


def with_gaps(frame: pl.DataFrame, share: float) -> pl.DataFrame:
    """The frame with NaN in place of this share of its values, chosen at random."""
    absent = np.random.default_rng(2).random(len(frame)) < share
    return frame.with_columns(value=np.where(absent, np.nan, frame["value"].to_numpy()))


def with_numeric_time(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with `ts` as whole microseconds."""
    return frame.with_columns(pl.col("ts").cast(pl.Int64))


def in_library(frame: pl.DataFrame, library: str) -> Any:
    match library:
        case "polars":
            return frame
        case "pandas":
            return frame.to_pandas()
        case "pyarrow":
            return frame.to_arrow()
        case "numpy":
            return {column.name: column.to_numpy() for column in frame}
    raise ValueError(f"unknown frame library {library!r}")


def as_dataclasses(frame: pl.DataFrame) -> list[Reading]:
    return [Reading(*row) for row in frame.iter_rows()]
