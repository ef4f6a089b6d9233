"""The memory of expired keys serves every thread."""

import numpy as np

import tflo


def test_threads_reuse_the_memory_of_expired_keys():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").sum("900s")

    graph, sizes = tflo.compile(build, key="k", ttl="1000s", threads=2), []
    for part in range(60):
        ts = np.arange(part * 40_000, (part + 1) * 40_000)
        sums = graph.run({"k": ts // 500, "ts": ts, "x": np.ones(len(ts))})["value"]
        assert (sums == ts % 500 + 1).all()
        sizes.append(sum(worker.arena.size for worker in graph._machine.workers(2)))
    assert sizes[-1] == sizes[9]
