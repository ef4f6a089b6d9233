"""Dask gives one machine's rows on a cluster of worker processes."""

import os

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster

import tflo
from tests.graphs import summing, timed, watch
from tests.own_operators import drawdown
from tests.tflo.connect.dask_cases import (
    GRAPHS,
    assert_same,
    check,
    cut,
    payments,
    sources_of,
    stream,
    with_sources,
)
from tflo import OutOfOrderPolicy
from tflo_cep import Pattern

# As in a notebook: no worker can import it or read its source, and annotations are text.
CELL = """
from __future__ import annotations
import tflo

@tflo.operator(state={"total": 0.0})
def settled(state, ts, alarm, x: float, quiet: tflo.Nanoseconds) -> None:
    state.total += x
    alarm.set(ts + quiet)

@settled.on_timer
def _(state) -> float | None:
    return state.total

def build(t):
    t.timestamp("ts", unit="ms")
    x = t.prop(lambda e: 2 * e.x)
    return {"total": x.pipe(settled, "10ms"), "down": x.pipe(drawdown)}
"""


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with (
        LocalCluster(
            n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **settings
        ) as cluster,
        Client(cluster) as client,
    ):
        assert os.getpid() not in client.run(os.getpid).values()
        yield client


def test_on_worker_processes(client):
    """One test, so that a parallel run of the suite starts one cluster."""
    parts = graphs_and_policies, side_sources, users_functions, captured_values, errors
    for part in (*parts, a_lost_worker):
        part(client)


def graphs_and_policies(client):
    late = {"max_jump": "100ms", "policy": OutOfOrderPolicy.Buffer("8ms")}
    for seed, build in enumerate(GRAPHS.values()):
        for method, frame, options in [
            ("tasks", stream(seed), {}),
            ("p2p", stream(seed, disorder=16), late),
        ]:
            with dask.config.set({"dataframe.shuffle.method": method}):
                check(frame, build, key="k", reasons=True, **options)
    frame = stream().astype({"k": object})
    assert_same(
        dd.from_pandas(frame, 4, sort=False).tflo(watch, key="k"), frame.tflo(watch, key="k")
    )
    with dask.config.set({"dataframe.shuffle.method": "p2p"}):
        check(frame.assign(k=frame.k.map(lambda k: (k, 1), na_action="ignore")), watch, key="k")
        result = cut(stream(), 5, 200).astype({"k": "category"}).tflo(watch, key="k").compute()
    assert_same(cut(result), frame.tflo(watch, key="k"))


def side_sources(client):
    frame, sources = payments("Error"), sources_of("Error")
    labels = client.persist(cut(sources["labels"], 100, 200))
    single, live = (tflo.compile(with_sources, key="k") for _ in "ab")
    backfill = cut(frame, 70, 190).tflo.backfill(
        with_sources, key="k", sources=sources | {"labels": labels}, at=cut(frame[::3], 20)
    )
    rows, snapshots = dask.compute(*backfill)
    assert_same(cut(rows), single.run(frame, sources=sources, at=frame[::3]), indexed=True)
    live.restore(snapshots)
    assert live.stats == single.stats


def users_functions(client):
    cell = {"__name__": "__main__", "drawdown": drawdown}
    exec(CELL, cell)
    frame, options = stream(), {"key": "k", "version": "1"}
    whole, live = (tflo.compile(cell["build"], **options) for _ in "ab")
    backfill = cut(frame[:200], 70).tflo.backfill(cell["build"], **options)
    rows, snapshots = dask.compute(*backfill)
    assert_same(cut(rows), whole.run(frame[:200]))
    live.restore(snapshots)
    assert_same(cut(live.run(frame[200:], flush=True)), whole.run(frame[200:], flush=True))

    rise = Pattern("rise").when(lambda e: e.x is not None and e.x < 0)
    rise = rise.next(lambda e, m: e.x is not None and e.x > -m.first().x)
    rise = rise.emit(lambda m: (m.positions, m.last().x))
    _, expected = check(frame, timed(lambda x: rise), key="k")
    assert len(expected) > 10


def captured_values(client):
    """A graph is what `build` described at the call, whatever its variables hold later."""
    frame, window = stream(), "5ms"
    lazy = cut(frame, 70).tflo(timed(lambda x: {"y": x.sum(window)}), key="k")
    window = "50ms"
    assert_same(lazy, frame.tflo(summing("5ms"), key="k"), indexed=True)


def errors(client):
    frame = stream().dropna(subset="k").reset_index(drop=True)
    frame.loc[200, "ts"] = 0
    with pytest.raises(tflo.OutOfOrderError, match="to 0 at position 200"):
        cut(frame, 70, 200).tflo(watch, key="k").compute()


def a_lost_worker(client):
    """What a worker held is computed again, to the same rows."""
    frame = stream()
    kept = cut(frame, 70, 190).tflo(watch, key="k", shards=6).persist()
    assert_same(kept, frame.tflo(watch, key="k"))
    holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
    client.restart_workers([holder])
    assert_same(kept, frame.tflo(watch, key="k"))
