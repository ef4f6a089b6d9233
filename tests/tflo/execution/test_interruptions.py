"""Ctrl-C and running out of memory are exceptions, after which the process can go on."""

import sys
import threading

import numpy as np
import pytest

import tflo
from tests import processes
from tests.graphs import recent_sum

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, rlimits and /proc")

# The signal comes after a share of the processor time that the run needs, whatever the load.
CTRL_C = """
    import signal, sys, time
    import numpy as np
    import tflo

    def build(t):
        t.timestamp("ts", unit="ms")
        return {"y": t.prop("x").median(100_000)}

    def fresh():
        return tflo.compile(build, key="k", threads=int(sys.argv[1]))

    n = np.arange(8_000_000)
    frame = {"k": n % 4, "ts": n, "x": np.random.default_rng(0).random(len(n))}
    tenth = {name: column[: len(n) // 10] for name, column in frame.items()}
    fresh().run({name: column[:100_000] for name, column in frame.items()})
    started = time.process_time()
    fresh().run(tenth)
    cost = time.process_time() - started

    graph = fresh()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.setitimer(signal.ITIMER_PROF, 3 * cost)
    try:
        graph.run(frame)
    except KeyboardInterrupt:
        print("interrupted early:", graph.stats.records < len(n))
    try:
        graph.push({"k": 0, "ts": len(n), "x": 1.0})
    except tflo.GraphStateError:
        print("refused")
    print(len(fresh().run(tenth)["y"]))
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_a_long_run_and_the_graph_then_refuses_input(threads):
    assert processes.run(CTRL_C, threads) == ["interrupted early: True", "refused", "800000"]


OUT_OF_MEMORY = """
    import gc, resource, sys
    import numpy as np
    import tflo
    from tests.graphs import recent_sum

    growing, threads = sys.argv[1], int(sys.argv[2])
    n = np.arange(100_000)

    def frame(i):
        keys = n + i * len(n) if growing == "keys" else n % 4
        return {"k": keys, "ts": n * 0, "x": n * 1.0}

    graph = tflo.compile(recent_sum, key="k", threads=threads)
    graph.run(frame(0))
    with open("/proc/self/statm") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 150 * 2**20, hard))
    try:
        for i in range(1, 1000):
            graph.run(frame(i))
    except MemoryError:
        print("MemoryError")
    del graph
    gc.collect()
    print(tflo.compile(recent_sum, key="k", threads=1).run(frame(0))["y"][1])
"""


@pytest.mark.parametrize(("growing", "threads"), [("window", "1"), ("window", "2"), ("keys", "2")])
def test_running_out_of_memory_is_a_memory_error(growing, threads):
    assert processes.run(OUT_OF_MEMORY, growing, threads) == ["MemoryError", "1.0"]


def test_so_is_running_out_of_room_for_a_thread(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    graph, n = tflo.compile(recent_sum, key="k", threads=2), np.arange(100_000)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(MemoryError, match="threads=1"):
        graph.run({"k": n % 4, "ts": n * 0, "x": n * 1.0})
