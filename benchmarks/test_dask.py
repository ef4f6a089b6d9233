"""Keyed statistics on a local cluster, against Dask with pandas' `groupby.rolling`."""

import uuid
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait

import tflo.dask  # noqa: F401
from benchmarks import data
from benchmarks.race import Race

KEYS = 1_000
WINDOW = data.window_holding(100, KEYS)
STATISTICS = ("mean", "std", "max")


@pytest.fixture(scope="module")
def client() -> Iterator[Client]:
    """A process for each of two cores, since `groupby.rolling` mostly holds the GIL."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        yield client


def build(t: Any) -> dict[str, Any]:
    t.timestamp("ts")
    return {name: getattr(t.prop("value"), name)(WINDOW) for name in STATISTICS}


def rolling(part: pd.DataFrame, window: timedelta) -> pd.DataFrame:
    """The rows of a shuffled partition, left in the order in which pandas makes them."""
    ordered = part.sort_values("ts", kind="stable").set_index("ts")
    windows = ordered.groupby("key", sort=False)["value"].rolling(window)
    return pd.DataFrame({name: getattr(windows, name)() for name in STATISTICS}).reset_index()


def with_pandas(frame: dd.DataFrame, method: str) -> dd.DataFrame:
    meta = frame._meta[["key", "ts"]].assign(**dict.fromkeys(STATISTICS, 0.0))
    # A new name each time, or Dask could answer from a result that it has yet to release.
    fresh = frame.map_partitions(lambda part, _: part, uuid.uuid4().hex, meta=frame._meta)
    shuffled = fresh.shuffle("key", ignore_index=True, shuffle_method=method)
    return shuffled.map_partitions(rolling, WINDOW, meta=meta, enforce_metadata=False)


class Done:
    """A result that the workers hold. Both sides would pay the same to fetch it."""

    def __init__(self, lazy: dd.DataFrame) -> None:
        self._frame = lazy.persist()
        wait(self._frame)

    def fetch(self) -> pd.DataFrame:
        return self._frame.compute().sort_values("ts")


def run(race: Race, rows: int, partitions: int, key_type: data.KeyType, **target: float) -> None:
    readings = data.readings(rows, KEYS, key_type=key_type).to_pandas()
    frame = dd.from_pandas(readings, npartitions=partitions).persist()
    wait(frame)

    def theirs(method: str) -> Done:
        return Done(with_pandas(frame, method))

    race(
        lambda: Done(frame.tflo(build, key="key")),
        {f"Dask, pandas, {method} shuffle": partial(theirs, method) for method in ("tasks", "p2p")},
        rows=rows,
        answer=Done.fetch,
        **target,
    )


@pytest.mark.headline
@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("key_type", ["int", "str"])
def test_dask_keyed_statistics(race: Race, rows: int, key_type: data.KeyType) -> None:
    run(race, rows, 4, key_type, target=2)


@pytest.mark.sweep
@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(("size", "partitions"), [(100_000, 2), (8_000_000, 8)])
def test_dask_sizes(race: Race, scaled: Any, size: int, partitions: int) -> None:
    run(race, scaled(size), partitions, "int")
