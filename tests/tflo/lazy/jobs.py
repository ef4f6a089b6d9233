"""Graphs and random inputs for the tests of lazy inputs."""

import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds


def totals(t):
    t.timestamp("ts", unit="s")
    return {"total": t.prop("x").sum("10s")}


def with_timers(t):
    return totals(t) | {"quiet": t.prop("x").silence("2500ms")}


def with_sides(t):
    y, limit = t.source("side").prop("x"), t.table("limits").prop("x")
    return totals(t) | {"latest": y, "seen": y.sum("10s"), "limit": limit}


def records(seed, count=60, jitter=0, nulls=False):
    """Records with many equal times, each of which may be up to `jitter` seconds behind."""
    rng = random.Random(seed)
    times = [ts - rng.randint(0, jitter) for ts in sorted(rng.choices(range(30), k=count))]
    keys = rng.choices(["a", "b", "c", *[None] * nulls], k=count)
    times = [None if nulls and rng.random() < 0.05 else ts for ts in times]
    values = [float(rng.randrange(1000)) for _ in times]
    schema = {"k": pl.String, "ts": pl.Int64, "x": pl.Float64}
    return pl.DataFrame([keys, times, values], schema, orient="col").with_row_index("id")


def _batches(frame):
    return frame.to_arrow().to_batches(max_chunksize=3)


LAZY = {
    "polars": pl.DataFrame.lazy,
    "dataset": lambda frame: ds.InMemoryDataset(_batches(frame), frame.to_arrow().schema),
    "reader": lambda frame: pa.RecordBatchReader.from_batches(
        frame.to_arrow().schema, _batches(frame)
    ),
    "duckdb": lambda frame: duckdb.from_arrow(frame.to_arrow()),
}
