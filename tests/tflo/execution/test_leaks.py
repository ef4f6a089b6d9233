"""The record adapter counts references by hand, so every path through it is checked for leaks."""

import contextlib
import gc
import sys
import tracemalloc
import weakref
from collections import UserDict, deque
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

import tflo
from tests.graphs import recent_sum, record
from tests.interfaces import as_async, drain, keyed
from tflo import Absent, OutOfOrderPolicy

REPEATS = 2000
DROP = OutOfOrderPolicy.Drop


def build(t):
    t.timestamp("ts", unit="ms")
    total = t.prop("x").sum(2)
    return {"total": total, "high": total > 0, "site": t.field("site")}


def push_all(records):
    graph = tflo.compile(build, key="k", policy=DROP)
    for one in records:
        with contextlib.suppress(tflo.FieldError):
            graph.push(one)


WAYS = {
    "push": push_all,
    "list": lambda records: deque(keyed(records, build, policy=DROP), maxlen=0),
    "iterator": lambda records: deque(keyed(iter(records), build, policy=DROP), maxlen=0),
    "async": lambda records: drain(keyed(as_async(records), build, policy=DROP)),
}


def fields(**changes):
    """Fields whose objects are made at run time, so that nothing else refers to them."""
    n = len(sys.argv) + 1000
    return {"k": f"key {n}", "ts": n + 1, "x": n + 0.5, "site": f"site {n}"} | changes


GOOD = {
    "plain": fields(),
    "int-key-and-value": fields(k=10**12, x=10**13),
    "non-ascii-key": fields(k="温度" * 20),
    "tuple-key": fields(k=("site", 10**12)),
    "datetime-and-decimal": fields(ts=datetime(2024, 1, 1, tzinfo=UTC), x=Decimal("1.5")),
    "no-value": fields(x=None, site=None),
    "no-key": fields(k=None),
    "late": fields(ts=None),
}
BAD = {"value": fields(x="warm" * 9), "key": fields(k=0.5), "time": fields(ts="soon" * 9)}
KINDS = {"dict": dict, "mapping": UserDict, "object": SimpleNamespace}


def assert_counts_hold(feed, one, values):
    def counts():
        gc.collect(0)
        return [sys.getrefcount(value) for value in (one, *values, *Absent, None, True, False)]

    feed([one] * 3)
    before = counts()
    feed([one] * REPEATS)
    drift = [after - start for start, after in zip(before, counts(), strict=True)]
    assert max(map(abs, drift)) < REPEATS // 4, drift


@pytest.fixture(autouse=True)
def only_young_garbage():
    """Keep all new garbage in the youngest generation, which is quick to collect."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", GOOD)
def test_records_keep_their_reference_counts(name, kind, way):
    assert_counts_hold(WAYS[way], KINDS[kind](**GOOD[name]), GOOD[name].values())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BAD)
def test_refused_records_keep_their_reference_counts(name, kind):
    assert_counts_hold(push_all, KINDS[kind](**BAD[name]), BAD[name].values())


@pytest.mark.parametrize("way", WAYS)
def test_rows_that_are_dropped_free_their_memory(way):
    def allocated_after(length):
        WAYS[way]([fields(ts=10**6 + i, x=i + 0.5) for i in range(length)])
        gc.collect(0)
        return tracemalloc.get_traced_memory()[0]

    WAYS[way]([fields()])
    tracemalloc.start()
    try:
        before, after = allocated_after(5000), allocated_after(10_000)
    finally:
        tracemalloc.stop()
    # The smallest object that could leak for each record, a float, has 24 bytes.
    assert after - before < 10_000 * 8


def test_a_graph_that_is_dropped_is_freed():
    def on_late(_):
        pass

    graph = tflo.compile(recent_sum, key="k", policy=DROP, on_late=on_late)
    graph.push(record())
    held_by_graph = weakref.ref(on_late)
    del graph, on_late
    gc.collect()
    assert held_by_graph() is None
