"""Under `Buffer`, a stream gives the rows that it would give sorted, less its late records."""

from collections import defaultdict, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tflo
from tests.event_cases import MIXED
from tests.frames import frame_of
from tests.graphs import recent_sum, record, ticked, timed, watch, ys
from tests.interfaces import FEEDS, INTERFACES, bits, in_parts, plain, restarted, with_restarts
from tests.memory_checks import checked_memory  # noqa: F401
from tests.table_cases import by_time, cut, delayed, seeded_stream, streams
from tflo import Absent, OutOfOrderPolicy

LAG = 5
BUFFER = OutOfOrderPolicy.Buffer(f"{LAG}ms")
mixed = MIXED.build(MIXED.with_window(7))
each_build = pytest.mark.parametrize("build", [recent_sum, mixed], ids=["values", "timers"])
each_clock = pytest.mark.parametrize("clock", [{}, {"clock": "key"}], ids=["stream", "key"])
disordered = st.builds(delayed, streams(), st.sampled_from([LAG, 3 * LAG]), st.integers(0, 9))


def split_late(records):
    """The records that are in time, and those more than the lag behind an earlier arrival."""
    kept, late = [], []
    for one in records:
        (late if any(one["ts"] < other["ts"] - LAG for other in kept) else kept).append(one)
    return kept, late


def is_late(row):
    return Absent.Late in row[2].values()


def in_order_of(records, rows):
    """The rows of a graph of values in their records' order, as a whole frame has them."""
    waiting = defaultdict(deque)
    for row in sorted(rows, key=is_late):  # Of equal records, the late ones came last.
        waiting[row[:2]].append(row)
    return [waiting[one["k"], one["ts"]].popleft() for one in records]


def identities(records):
    return [id(one) for one in records]


@each_build
@settings(max_examples=40)
@given(records=disordered)
def test_equals_the_sorted_input(build, records):
    (kept, late), reported = split_late(records), []
    rows = INTERFACES["push"](build, records, policy=BUFFER, on_late=reported.append)
    expected = INTERFACES["push"](build, by_time(kept))
    assert bits(row for row in rows if not is_late(row)) == bits(expected)
    assert [row[:2] for row in rows if is_late(row)] == [(one["k"], one["ts"]) for one in late]
    assert identities(reported) == identities(late)


@each_build
@settings(max_examples=30)
@given(records=disordered)
def test_under_own_clocks_each_key_is_buffered_as_if_alone(build, records):
    rows = INTERFACES["push"](build, records, policy=BUFFER, clock="key")
    for key in {one["k"] for one in records}:
        alone = INTERFACES["push"](build, [r for r in records if r["k"] == key], policy=BUFFER)
        assert bits(row for row in rows if row[0] == key) == bits(alone)


@each_build
@each_clock
def test_through_every_interface(build, clock):
    records = delayed(seeded_stream(600, keys=["a", "b", "c", "a", "b", "c", None]), 2 * LAG)
    expected = INTERFACES["push"](build, records, policy=BUFFER, **clock)
    assert any(map(is_late, expected))
    for name, interface in INTERFACES.items():
        is_whole = name.endswith("-accessor") and build is recent_sum
        wanted = in_order_of(records, expected) if is_whole else expected
        assert bits(interface(build, records, policy=BUFFER, **clock)) == bits(wanted), name


@each_build
@each_clock
@settings(max_examples=20)
@given(data=st.data(), records=disordered, feed=st.sampled_from([in_parts, with_restarts]))
def test_at_any_cuts_and_across_snapshots(build, clock, data, records, feed):
    expected = bits(INTERFACES["push"](build, records, policy=BUFFER, **clock))
    assert bits(feed(build, data.draw(cut(records)), policy=BUFFER, **clock)) == expected


@each_build
@pytest.mark.parametrize("lag", [LAG, 2_000])
def test_a_long_frame_gives_the_rows_of_pushes(build, lag):
    """Most of its records are released at once, between others that have waited or are late."""
    records, policy = delayed(seeded_stream(5_000), lag), OutOfOrderPolicy.Buffer(f"{lag}ms")
    for index in range(3_000, 5_000, 170):
        records[index] = records[index] | ({"ts": -10 * lag} if index % 20 else {"k": None})
    expected = INTERFACES["push"](build, records, policy=policy)
    assert any(map(is_late, expected))
    parts = [("polars", records[:1_500]), ("polars", records[1_500:])]
    assert bits(in_parts(build, parts, policy=policy)) == bits(expected)


@each_clock
def test_on_any_number_of_threads(clock):
    records = delayed(seeded_stream(60_000, [f"key {i}" for i in range(50)]), 2 * LAG)
    frame = frame_of("polars", records)

    def run(threads, parts):
        graph = tflo.compile(mixed, key="k", policy=BUFFER, threads=threads, **clock)
        first = graph.run(frame[:parts], reasons=True)
        return first.vstack(graph.run(frame[parts:], reasons=True, flush=True)), graph.stats

    (alone, counted), (shared, counted_too) = run(1, 0), run(3, 30_000)
    assert shared.equals(alone)
    assert counted == counted_too


def test_a_record_waits_until_the_clock_reaches_it():
    graph = tflo.compile(recent_sum, key="k", policy=BUFFER)
    assert FEEDS["push"](graph, [record("a", 12), record("b", 10), record("a", 14)]) == []
    assert plain(graph.push(record("a", 15))) == [("b", 10, {"y": 1.0})]
    assert plain(graph.push(record("b", 10))) == [("b", 10, {"y": 2.0})]
    assert plain(graph.push(record("c", 9))) == [("c", 9, {"y": Absent.Late})]
    assert (graph.stats.records, graph.stats.late) == (6, 1)
    assert [row.ts for row in graph.flush()] == [12, 14, 15]


def test_advance_sets_the_clock_itself_and_not_the_latest_time():
    graph = tflo.compile(watch, key="k", policy=BUFFER)
    FEEDS["push"](graph, [record("a", 11), record("a", 9)])
    assert ticked(graph.advance(10)) == [("a", 9, {"y": 1.0}), ("a", 10, {"bar": 1.0})]
    assert ys(graph.push(record("a", 9))) == [Absent.Late]
    assert ys(graph.push(record("a", 10))) == [2.0]


def test_timers_fire_by_the_clock_even_when_no_record_is_released():
    graph = tflo.compile(watch, key="k", policy=BUFFER)
    FEEDS["push"](graph, [record("a", 0), record("b", 14)])
    assert ticked(graph.push(record("b", 15))) == [("a", 10, {"bar": 1.0})]
    assert ticked(graph.push(record("b", 16))) == [("a", 10, {"quiet": True})]


def test_a_record_too_far_ahead_releases_nothing():
    records = [record("a", 0), record("b", 10**9), record("a", None), record("a", 1)]
    rows = INTERFACES["list"](recent_sum, records, policy=BUFFER, max_jump="1s")
    assert ys(rows) == [Absent.Late, Absent.Late, 1.0, 2.0]


def test_a_waiting_record_is_not_read_again():
    graph, reused = tflo.compile(recent_sum, key="k", policy=BUFFER), record("a", 0)
    frame = {"k": np.array(["b"]), "ts": np.array([1]), "x": np.array([2.0])}
    graph.push(reused)
    graph.run(frame)
    reused["x"] = frame["x"][0] = frame["ts"][0] = 99
    assert plain(graph.flush()) == [("a", 0, {"y": 1.0}), ("b", 1, {"y": 2.0})]


def test_a_failed_run_leaves_the_waiting_records_alone():
    graph = tflo.compile(recent_sum, key="k", policy=BUFFER)
    graph.push(record("a", 0))
    bad = {"k": np.array(["a"] * 2), "ts": np.array([50, 51]), "x": np.array([1, "warm"], object)}
    with pytest.raises(tflo.FieldError):
        graph.run(bad)
    assert plain(graph.flush()) == [("a", 0, {"y": 1.0})]


def test_waiting_labels_survive_a_snapshot():
    def build(t):
        return timed(lambda _: t.field("site"))(t)

    graph, sites = tflo.compile(build, key="k", policy=BUFFER), ["north", 7, None, True]
    FEEDS["push"](graph, [record(ts=-i) | {"site": site} for i, site in enumerate(sites)])
    rows = restarted(graph, build, policy=BUFFER).flush()
    assert repr([row.value for row in rows]) == repr([True, Absent.Missing, 7, "north"])


def test_without_a_key():
    records = delayed(seeded_stream(200, keys=[None]), LAG)
    parts = [("push", records[:90]), ("arrow", records[90:])]
    expected = in_parts(watch, [("push", by_time(records))], key=None)
    assert bits(with_restarts(watch, parts, key=None, policy=BUFFER)) == bits(expected)
