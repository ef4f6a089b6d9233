"""Graphs and the caller's own threads and processes."""

import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tflo
from tests import processes
from tests.frames import frame_of
from tests.graphs import recent_sum, record, summing, ys


def test_two_graphs_run_in_two_threads():
    n = np.arange(200_000)
    frame = {"k": n % 101, "ts": n, "x": np.sin(n)}

    def work(window):
        graph = tflo.compile(summing(window), key="k")
        history = graph.run(frame)["y"].tobytes()
        return history, ys(
            row for i in range(2000) for row in graph.push(record(i % 7, len(n) + i))
        )

    windows = ["1s", "30s"] * 2
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, windows)) == [work(window) for window in windows]


@pytest.mark.parametrize(
    "intrude",
    [
        lambda graph: graph.push(record()),
        lambda graph: graph.run(frame_of("polars", [record()])),
        lambda graph: list(tflo.stream([record()]).through(graph)),
        lambda graph: graph.flush(),
    ],
    ids=["push", "run", "through", "flush"],
)
def test_a_graph_in_use_refuses_a_second_thread(intrude):
    inside, leave = threading.Event(), threading.Event()

    class Slow:
        k, ts = "a", 0

        @property
        def x(self):
            inside.set()
            leave.wait(60)
            return 1.0

    graph = tflo.compile(recent_sum, key="k")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(graph.push, Slow())
        try:
            assert inside.wait(60)
            with pytest.raises(tflo.GraphStateError, match="thread"):
                intrude(graph)
        finally:
            leave.set()
    assert ys(first.result() + graph.push(record())) == [1.0, 2.0]


def test_threads_that_race_for_one_graph_lose_no_record_that_was_accepted():
    graph, rows = tflo.compile(recent_sum, key="k"), 40_000
    frame = {"k": np.arange(rows) % 4, "ts": np.zeros(rows, int), "x": np.ones(rows)}

    def work(_):
        accepted = 0
        for _ in range(20):
            with contextlib.suppress(tflo.GraphStateError):
                accepted += len(graph.run(frame)["y"])
            with contextlib.suppress(tflo.GraphStateError):
                accepted += len(graph.push(record(0)))
        return accepted

    with ThreadPoolExecutor(3) as pool:
        accepted = sum(pool.map(work, range(3)))
    assert graph.stats.records == accepted > 0
    assert sum(ys(row for k in range(4) for row in graph.push(record(k, x=0)))) == accepted


def test_a_graph_may_move_between_threads():
    graph = tflo.compile(recent_sum, key="k")
    graph.push(record())
    with ThreadPoolExecutor(1) as pool:
        assert ys(pool.submit(graph.push, record()).result()) == [2.0]


FORK_AFTER_THREADS = """
    import os, signal
    import numpy as np
    import tflo
    from tests.graphs import recent_sum

    n = np.arange(200_000)

    def total():
        graph = tflo.compile(recent_sum, key="k", threads=2)
        return graph.run({"k": n % 101, "ts": n, "x": n * 1.0})["y"].sum()

    expected = total()
    if child := os.fork():
        print(os.waitpid(child, 0)[1])
    else:
        signal.alarm(60)
        os._exit(int(total() != expected))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
def test_a_forked_child_can_use_threads_after_its_parent_did():
    assert processes.run(FORK_AFTER_THREADS) == ["0"]


def test_threads_that_race_for_undelivered_rows_get_each_row_once():
    def stream(n):
        return (row.value for row in tflo.stream(iter([{"x": n}])).through(graph))

    def push(n):
        return [row.value for row in graph.push({"x": n})]

    def run(n):
        return graph.run({"x": np.array([n])})["value"].tolist()

    def work(feed):
        for _ in range(3000):
            with contextlib.suppress(tflo.GraphStateError):
                for value in feed(next(numbers)):
                    values.append(value)

    graph, numbers, values = tflo.compile(lambda t: t.prop("x")), itertools.count(2), []
    values += push(0) + run(1)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [stream, stream, push, run]))
    finally:
        sys.setswitchinterval(interval)
    assert len(set(values)) == len(values) == graph.stats.records
