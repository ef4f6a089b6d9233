"""`stats.bytes` and the estimate of `tflo explain` agree with the memory that a graph takes."""

import tracemalloc

import numpy as np
import pytest

import tflo
from tests.graphs import recent_sum, record, timed
from tflo.runner.job import Job
from tflo.runner.memory_estimate import estimates

KEYS, SAMPLES = 200, 100
OUTPUTS = {
    "sum": lambda x: x.sum("10s"),
    "median": lambda x: x.median("10s"),
    "bar": lambda x: x.tumbling("10s").sum(),
}


def frame(keys, samples):
    rows = np.arange(keys * samples)
    return {"k": rows % keys, "ts": rows // keys, "x": rows.astype(float)}


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_the_estimate_is_near_the_measured_bytes(output):
    job = Job(timed(lambda x: {"y": output(x)}), {"key": "k"})
    ((own, per_entry),), fixed = estimates(job.plan)
    graph = job.compile()
    graph.run(frame(KEYS, SAMPLES))
    estimate = fixed + SAMPLES * sum(per_entry.values())
    assert own < fixed
    assert estimate <= graph.stats.bytes / KEYS <= 2.5 * estimate
    assert f"  y: {own}" in "\n".join(job.explain())


@pytest.mark.parametrize(
    "policy", [tflo.OutOfOrderPolicy.Error, tflo.OutOfOrderPolicy.Buffer("1h")]
)
def test_the_bytes_of_state_follow_the_allocator(policy):
    graph = tflo.compile(recent_sum, key="k", policy=policy)
    graph.push(record())
    before = graph.stats.bytes
    tracemalloc.start()
    try:
        for n in range(4000):
            graph.push(record(f"a key that is too long for its entry: {n}"))
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The allocator also counts the room for growth, which no one has touched.
    assert allocated / 2 <= graph.stats.bytes - before <= allocated


def test_the_bytes_are_no_part_of_the_equality_of_stats():
    graph, restored = (tflo.compile(recent_sum, key="k") for _ in range(2))
    graph.run(frame(KEYS, SAMPLES))
    restored.restore(graph.snapshot())
    assert graph.stats == restored.stats
    assert graph.stats.bytes != restored.stats.bytes
