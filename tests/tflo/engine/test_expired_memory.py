"""Under a ttl the memory of expired keys is reused, for any threads, policy and kind of key."""

import ctypes

import numpy as np
import pytest

import tflo
from tests.graphs import timed
from tests.memory_checks import assert_no_leak
from tflo import OutOfOrderPolicy
from tflo.engine.state import Core, Worker
from tflo.native.arena import Arena
from tflo.native.structs import offsets_of
from tflo.native.vector import Vector

POLICIES = [OutOfOrderPolicy.Error, OutOfOrderPolicy.Drop, OutOfOrderPolicy.Buffer("1s")]
KEYS = {
    "int": ("k", lambda n: {"k": n}),
    "long text": ("k", lambda n: {"k": (n + 10**17).astype(str).astype(object)}),
    "pair": (["k", "j"], lambda n: {"k": n, "j": n % 3}),
}
windows = timed(lambda x: {"a": x.mean("9s"), "b": x.sum("8s"), "c": x.max(3)})


def allocated(graph):
    """The bytes that a graph has cut from its arenas, and those of its tables."""
    machine, total = graph._machine, 0
    others = machine.workers(machine.plan.workers)[1:]
    for struct, kind in [(machine.core, Core), *((worker, Worker) for worker in others)]:
        start = ctypes.addressof(struct)
        total += sum(Vector.from_address(start + at).capacity for at in offsets_of(Vector, kind))
        for arena in (Arena.from_address(start + at) for at in offsets_of(Arena, kind)):
            total += arena.size - (arena.end - arena.position)
    return total


@pytest.mark.parametrize(("key", "columns"), KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_memory_stays_flat_while_keys_come_and_go(threads, policy, key, columns):
    graph, sizes = tflo.compile(windows, key=key, ttl="10s", threads=threads, policy=policy), []
    for part in range(24):
        ts = np.arange(part * 32_000, (part + 1) * 32_000)
        graph.run({**columns(ts // 2), "ts": ts, "x": np.ones(len(ts))})
        sizes.append(allocated(graph))
    assert graph.stats.keys < 6000
    assert sizes[-1] - sizes[7] < 50_000  # A tenth of a byte for each further record


def test_threads_reuse_the_memory_of_expired_keys(monkeypatch):
    monkeypatch.setenv("TFLO_CHECK_MEMORY", "1")
    build = timed(lambda x: x.sum("900s"), "s")
    graph, sizes = tflo.compile(build, key="k", ttl="1000s", threads=2), []
    for part in range(60):
        ts = np.arange(part * 40_000, (part + 1) * 40_000)
        sums = graph.run({"k": ts // 500, "ts": ts, "x": np.ones(len(ts))})["value"]
        assert (sums == ts % 500 + 1).all()
        sizes.append(sum(worker.arena.size for worker in graph._machine.workers(2)))
    assert sizes[-1] == sizes[9]
    assert_no_leak(graph)
