"""A whole feature job: several keys, a side source, a training set, peeks and long windows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pytest

import tflo
from benchmarks import feature_jobs, features
from benchmarks.race import Footprint, Race

pytestmark = pytest.mark.headline

HOUR, DAY = 3_600, 86_400


def test_three_keys(race: Race, rows: int) -> None:
    race(*feature_jobs.three_keys(rows // 2), rows=rows // 2, target=4)


@pytest.mark.parametrize("key_type", ["int", "str"])
def test_latest_quote(race: Race, rows: int, key_type: str) -> None:
    job = feature_jobs.latest_quote(rows // 2, text_keys=key_type == "str")
    race(*job, rows=rows, target=1.5)


@pytest.mark.parametrize("last", ["max", "mean"])
def test_training_set(race: Race, rows: int, last: str) -> None:
    """With no maximum among the statistics, a peer can subtract running sums."""
    race(*feature_jobs.training_set(rows, ["count", "sum", last]), rows=rows, target=4)


def statistics_of(window: int | str, t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts", unit="s")
    return {name: getattr(t.prop("x0"), name)(window) for name in ("mean", "std", "max")}


def small_graph(window: int | str) -> tflo.Graph:
    return tflo.compile(partial(statistics_of, window), key="key")


def race_peeks(
    race: Race, graph: tflo.Graph, *, keys: int, history: int, calls: int, idle: int = 0
) -> None:
    """Peek at each key's next record, `idle` seconds after the history, against pushing records."""
    fields = features.feature_set(100)
    graph.run(features.frame_for(fields, np.arange(history), keys))
    coming = features.frame_for(fields, history + idle + np.arange(max(calls, keys)), keys)
    records = pl.DataFrame(coming).to_dicts()
    # A peek moves nothing on, so later records would find the windows ever emptier.
    peeked = (records[:keys] * (calls // keys + 1))[: len(records)]
    state = graph.snapshot()
    for record in records[:1_000]:
        assert [graph.peek(record)] == graph.push(record)

    def restore() -> None:
        graph.restore(state)
        graph.peek(records[0])  # The first call after a restore sets up the record adapter.

    def each(call: Callable[[Any], Any], given: list[Any]) -> Callable[[], Any]:
        return lambda: map(call, given)

    race(
        each(graph.peek, peeked),
        {"push": each(graph.push, records)},
        rows=len(records),
        target=0.5,
        same_answer=False,
        prepare=restore,
        prepare_peer=restore,
    )


def test_peek_small_graph(race: Race, rows: int) -> None:
    race_peeks(race, small_graph("100000s"), keys=1_000, history=200_000, calls=rows // 20)


def test_peek_100_outputs(race: Race, rows: int) -> None:
    graph = features.graph_of(features.feature_set(100))
    race_peeks(race, graph, keys=100, history=10_000, calls=rows // 100)


@pytest.mark.parametrize(
    ("window", "idle"),
    [
        pytest.param(50_000, 0, id="count"),
        pytest.param("50000s", 0, id="duration"),
        # A push drops the old half of the samples once. Every peek has to look past it.
        pytest.param("50000s", 25_000, id="duration_half_expired"),
    ],
)
def test_peek_50000_samples(race: Race, rows: int, window: int | str, idle: int) -> None:
    race_peeks(race, small_graph(window), keys=1, history=120_000, calls=rows // 100, idle=idle)


def bytes_at_resolution(samples: int) -> int:
    """The state of one key with samples spread over 120 days, in 90-day windows by the hour."""
    statistics = {"sum": np.sum, "mean": np.mean, "max": np.max, "std": partial(np.std, ddof=1)}

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts", unit="s")
        return {name: getattr(t.prop("x"), name)("90d", resolution="1h") for name in statistics}

    ts = np.arange(samples) * (120 * DAY) // samples
    x = np.random.default_rng(0).normal(20, 5, samples)
    graph = tflo.compile(build, key="key")
    for part in np.array_split(np.arange(samples), samples // 100_000 + 1):
        result = graph.run({"key": np.zeros_like(part), "ts": ts[part], "x": x[part]})
    window = x[ts >= (ts[-1] - 90 * DAY) // HOUR * HOUR]
    for name, statistic in statistics.items():
        assert result[name][-1] == pytest.approx(statistic(window), rel=1e-9), name
    return graph.stats.bytes


def test_memory_at_resolution(footprints: list[Footprint], scaled: Callable[[int], int]) -> None:
    few, many = (bytes_at_resolution(samples) for samples in (10_000, scaled(10_000_000)))
    footprints.append(Footprint("memory_at_resolution", many / 1024, "KiB for the key", most=None))
    unit = "times that with 10,000 samples"
    footprints.append(Footprint("memory_at_resolution_growth", many / few, unit, most=1.05))
