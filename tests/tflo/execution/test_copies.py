"""A copy or a pickle of a graph has its state, and shares none of it."""

import copy
import gc
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pytest

import tflo
from tests.graphs import record, ys
from tests.own_operators import watchdog
from tflo_cep import Pattern

COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda graph: pickle.loads(pickle.dumps(graph)),
    "cloudpickle": lambda graph: pickle.loads(cloudpickle.dumps(graph)),
}
each_copier = pytest.mark.parametrize("copied", COPIERS.values(), ids=COPIERS)


def sums(t):
    t.timestamp("ts", unit="ms")
    return {"y": t.prop("x").sum("10s")}


def frame(keys, x):
    return {"k": np.arange(keys), "ts": np.zeros(keys, np.int64), "x": np.full(keys, x)}


@each_copier
def test_a_copy_is_independent_and_outlives_the_original(copied):
    graph = tflo.compile(sums, key="k")
    graph.run(frame(50_000, 1.0))
    twin = copied(graph)
    assert (twin.fingerprint(), twin.stats) == (graph.fingerprint(), graph.stats)
    assert graph.run(frame(200_000, 10.0))["y"][0] == 11
    del graph
    gc.collect()
    assert (twin.run(frame(50_000, 2.0))["y"] == 3).all()


@each_copier
def test_a_copy_has_the_timers_the_buffer_and_the_partial_matches(copied):
    rise = Pattern("rise").when(lambda e: e.x < 2).then(lambda e: e.x > 8)
    without_source, dog = eval("lambda x: 2 * x"), watchdog

    def build(t):
        t.timestamp("ts", unit="ms")
        return {"y": t.prop("x").map(without_source), "dog": dog(t.prop("x"), "5ms"), "rise": rise}

    graph = tflo.compile(build, key="k", policy=tflo.OutOfOrderPolicy.Buffer("3ms"))
    for ts, x in [(0, 1), (4, 5), (5, 9)]:
        graph.push(record(ts=ts, x=x))
    twin = copied(graph)
    rows = graph.advance(100)
    assert [row.value["rise"] is not None for row in rows] == [False, True, False]
    assert twin.advance(100) == rows


def continued(graph):
    return ys(graph.push(record(x=2.0))), graph


def test_a_graph_goes_to_another_process_and_back():
    graph = tflo.compile(sums, key="k")
    graph.push(record(x=1.0))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there, returned = pool.submit(continued, graph).result()
    assert (there, continued(returned)[0], continued(graph)[0]) == ([3], [5], [3])


def test_what_cannot_be_pickled_is_refused_with_the_way_to_go(monkeypatch):
    graph = tflo.compile(lambda t: sums(t), key="k")  # noqa: PLW0108
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    with pytest.raises(TypeError, match=r"graph\.snapshot\(\)"):
        pickle.dumps(graph)


SCALE = 2


def scaled(t):
    return t.prop("x").map(lambda x: x * SCALE).cumsum()


def test_a_pickle_is_refused_by_a_function_that_has_changed(monkeypatch):
    data = pickle.dumps(tflo.compile(scaled))
    monkeypatch.setitem(globals(), "SCALE", 3)
    with pytest.raises(tflo.FingerprintMismatch, match="since it was pickled"):
        pickle.loads(data)
