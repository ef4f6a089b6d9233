"""Duration windows with `delay=` or `resolution=`, against their definitions."""

import random

import msgpack
import numpy as np
import pytest

import tflo
from tests import brute_force as exact
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.operator_table import BY_NAME
from tests.operator_table.rows import ms
from tests.table_cases import seeded_stream
from tests.tflo.snapshots.test_snapshot_damage import change_word, sealed
from tflo import Absent

BUCKETED = ["sum", "count", "mean", "min", "max", "var", "std", "zscore"]
DELAYED = [*BUCKETED, "median", "wma", "first", "last", "rank", "n_unique", "corr", "slope"]


def building(names, window, unit="ms", **options):
    def build(t):
        t.timestamp("ts", unit=unit)
        return {name: BY_NAME[name].build(t, window, **options) for name in names}

    return build


def assert_as_defined(names, records, window, **options):
    """Feed the records to a graph that is often replaced by one restored from its snapshot."""
    build, rng, rows = building(names, window, **options), random.Random(0), []
    graph = tflo.compile(build, key="k")
    for record in records:
        rows += graph.push(record)
        if rng.random() < 0.05:
            snapshot, graph = graph.snapshot(), tflo.compile(build, key="k")
            graph.restore(snapshot)
    assert rows == list(tflo.stream(records).through(tflo.compile(build, key="k")))
    assert_no_leak(graph)
    for key in {record["k"] for record in records}:
        own = [record for record in records if record["k"] == key]
        for name in names:
            results = [row.value[name] for row in rows if row.key == key]
            expected = BY_NAME[name].define(own, window, **options)
            for n, (result, (_, wanted)) in enumerate(zip(results, expected, strict=True)):
                assert exact.agrees(result, wanted), f"{name}, row {n} of key {key!r}"


def stream(seed, start=0, offset=0.0):
    records = seeded_stream(300, keys=["a", "a", "a", "b"], seed=seed)
    return [r | {"ts": r["ts"] + start, "x": r["x"] and r["x"] + offset} for r in records]


@pytest.mark.parametrize(
    ("window", "delay", "closed"),
    [(30, 1, "right"), (40, 15, "left"), (10, 60, "both"), (1, 3, "right")],
)
def test_every_statistic_takes_a_delay(window, delay, closed):
    options = {"delay": ms(delay), "closed": closed, "where": True}
    assert_as_defined(DELAYED, stream(window), ms(window), **options)


@pytest.mark.parametrize(
    ("window", "resolution", "start", "offset"),
    [(30, 10, 0, 0), (31, 7, -500, 0), (3, 20, 0, 0), (90, 1, 1_700_000_000_000, 1e9)],
)
def test_buckets_give_the_statistics_of_their_samples(window, resolution, start, offset):
    records = stream(window, start, offset)
    assert_as_defined(BUCKETED, records, ms(window), resolution=ms(resolution), where=True)


def test_a_delay_of_zero_is_no_delay():
    graphs = (tflo.compile(building(["sum"], "1s", **own)) for own in ({}, {"delay": "0s"}))
    assert len({graph.fingerprint() for graph in graphs}) == 1


def run_buckets(xs, times, window, resolution, unit="ms"):
    build = building(BUCKETED, window, unit, resolution=resolution, where=True)
    graph = tflo.compile(build, key="k")
    ones = np.ones(len(xs), np.int64)
    return graph, graph.run({"k": ones, "ts": np.array(times), "x": np.array(xs), "c": ones})


def test_buckets_that_a_spike_has_left_are_exactly_flat():
    _, found = run_buckets([1e15] + [0.1] * 200, range(201), "50ms", "7ms")
    assert set(found["var"][57:]) == {0.0}
    assert set(found["mean"][57:]) == {0.1}


def test_buckets_reach_both_ends_of_time():
    first, last = -(2**63) + 10**10, 2**63 - 10**10
    _, found = run_buckets([1.0, 2.0, 4.0], [first, first + 1, last], "1d", "1h", "ns")
    assert list(found["sum"]) == [1.0, 3.0, 4.0]


def test_a_key_keeps_its_buckets_and_not_its_samples():
    def saved(rows):
        times = np.arange(rows) * 100_000 // rows
        graph, found = run_buckets(np.ones(rows), times, "50s", "1s")
        assert found["count"][-1] == 51 * rows // 100
        return len(graph.snapshot())

    assert saved(200_000) < saved(1000) + 50


def test_labels_are_counted_in_buckets():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.field("shop").count("10s", resolution="5s")

    records = [{"ts": ts, "shop": shop} for ts, shop in [(0, "a"), (6, None), (14, "b"), (15, "c")]]
    assert list(tflo.stream(records).tflo(build)) == [1.0, Absent.Missing, 2.0, 2.0]


@pytest.mark.parametrize("option", ["delay", "resolution"])
def test_a_ttl_must_cover_the_whole_reach(option):
    build = building(["sum"], "7d", **{option: "2d"})
    with pytest.raises(ValueError, match="9d"):
        tflo.compile(build, key="k", ttl="8d")


def test_a_rejected_record_leaves_no_trace():
    def refuse(c):
        if c < 0:
            raise ValueError("refused")
        return c

    def build(t):
        t.timestamp("ts", unit="ms")
        x = t.prop("x")
        spread = x.var("6ms", resolution="2ms") + x.var("8ms", delay="3ms")
        return spread, (t.prop("c") + 0 * spread.fill(0)).map(refuse)

    tried, clean = tflo.compile(build), tflo.compile(build)
    for ts in range(60):
        with pytest.raises(ValueError, match="refused"):
            tried.push({"ts": ts + ts % 7, "x": 99.0, "c": -1})
        record = {"ts": ts, "x": ts % 5 / 3, "c": 1}
        assert tried.push(record) == clean.push(record)


def bits(x):
    return lambda word: int(np.float64(x).view(np.int64))


@pytest.mark.parametrize(
    ("option", "damage"),
    [
        ("resolution", change_word("rings", "samples.ring", bits(0.5), index=2)),
        ("resolution", change_word("rings", "samples.ring", bits(1e9), index=6)),
        ("resolution", change_word("rings", "samples.ring", lambda ts: ts + 4 * 10**6, index=1)),
        ("resolution", change_word("columns", "open.partial.0", bits(-1.0))),
        ("resolution", change_word("columns", "open.since", lambda ts: ts - 4 * 10**6)),
        ("resolution", change_word("columns", "open.since", lambda ts: 2**62)),
        ("delay", change_word("columns", "samples.tail", lambda tail: tail - 1)),
    ],
)
def test_a_window_that_contradicts_itself_is_not_restored(option, damage):
    graph = tflo.compile(building(["sum"], "20ms", **{option: "4ms"}), key="k")
    for ts in range(10**12, 10**12 + 30):
        graph.push({"k": "a", "ts": ts, "x": 1.0})
    content = msgpack.unpackb(graph.snapshot())
    graph.restore(sealed(content))
    damage(content["parts"][0])
    with pytest.raises(tflo.SnapshotError, match="contradicts itself"):
        graph.restore(sealed(content))
