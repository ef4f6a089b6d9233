"""`Clamp` answers records that are a little late, and a `Buffer` keeps a frame's own order."""

import pandas as pd
import polars as pl
import pytest

import tflo
from tests import interfaces
from tests.frames import LIBRARIES
from tests.graphs import recent_sum, record, session_sums, ticked, ys
from tests.interfaces import plain, restarted
from tests.tflo.features.jobs import (
    FEEDS,
    LATE,
    arrivals,
    compiled,
    output,
    pay,
    pushed,
    ran,
    report,
    rounded,
)
from tests.tflo.features.model import Model
from tflo import OutOfOrderPolicy

CLAMP, BUFFER = OutOfOrderPolicy.Clamp("5s"), OutOfOrderPolicy.Buffer("5s")
each_interface = pytest.mark.parametrize("feed", interfaces.FEEDS.values(), ids=interfaces.FEEDS)


@each_interface
def test_clamp_runs_a_record_at_its_keys_latest_time_and_the_row_keeps_its_own(feed):
    dropped = []
    graph = tflo.compile(recent_sum, key="k", policy=CLAMP, on_late=dropped.append)
    times = [10_000, 5_000, 4_999, 19_999, 20_000]
    records = [record("a", ts, 2.0**n) for n, ts in enumerate(times)] + [record("b", 0)]
    rows = feed(graph, records)
    assert ys(rows) == [1, 3, LATE, 11, 24, 1]
    assert [ts for _, ts, _ in rows] == [*times, 0]
    assert ([one["ts"] for one in dropped], graph.stats.late) == ([4_999], 1)


@each_interface
def test_clamp_goes_by_the_watermark_where_there_is_one(feed):
    graph = tflo.compile(session_sums, key="k", policy=OutOfOrderPolicy.Clamp("5ms"))
    assert feed(graph, [record("a", 100), record("b", 95), record("c", 94)]) == []
    assert ticked(graph.advance(200)) == [("a", 110, {"y": 1}), ("b", 110, {"y": 1})]
    assert graph.stats.late == 1


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_clamp_holds_for_every_over_and_source(feed):
    graph = compiled(policy=CLAMP)
    feed(graph, [pay("b", "t", 10)])
    rows = feed(graph, [report("a", 4), report("a", 5), pay("a", "s", 6), pay("a", "s", 19)])
    assert [ts for _, ts, _ in rows] == [6, 19]
    assert (output("reports", rows), output("shop_spent", rows)) == ([1, 1], [1, 2])


def test_clamp_drops_a_record_with_no_time_or_too_far_ahead():
    graph = tflo.compile(recent_sum, key="k", policy=CLAMP, max_jump="1m")
    records = [record(ts=0), record(ts=None), record(ts=60_001), record(ts=1)]
    assert ys(interfaces.FEEDS["push"](graph, records)) == [1, LATE, LATE, 2]


def test_a_backfill_goes_on_under_clamp():
    graph = tflo.compile(recent_sum, key="k")
    graph.push(record(ts=9000))
    assert ys(restarted(graph, recent_sum, policy=CLAMP).push(record(ts=8000))) == [2]


def test_clamp_is_shown_as_it_is_written_and_needs_a_duration():
    assert repr(CLAMP) == 'OutOfOrderPolicy.Clamp("5s")'
    for bad in ("-1s", "soon", 5):
        with pytest.raises((TypeError, ValueError), match="Clamp"):
            OutOfOrderPolicy.Clamp(bad)


SHUFFLED = [record("a", 3000, 4), record(None, 0), record("a", 1000, 1), record("b", 9000, 8)]
SHUFFLED += [record("a", 2000, 16), record("a", 4000, 32)]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_that_is_released_whole_comes_back_in_its_own_order(library):
    arrived = arrivals(200, disorder=8)
    rows, model = ran(compiled(policy=BUFFER), arrived, library, flush=True), Model(buffer=5)
    assert [row[:2] for row in rows] == [(r["card"], r["ts"]) for s, r in arrived if s is None]
    expected = rounded(model.run(arrived) + model.flush())
    assert LATE in output("spent", rows)
    assert all(row in expected for row in rounded(rows))


def test_the_accessor_keeps_the_order_and_the_index_under_a_buffer():
    frame = pd.DataFrame(SHUFFLED, index=[*"uvwxyz"])
    result = frame.tflo(recent_sum, key="k", policy=BUFFER)
    assert result["y"].fillna(-1).to_dict() == {"u": 5, "v": -1, "w": 1, "x": 8, "y": -1, "z": 37}


def test_a_frame_that_is_not_released_whole_comes_in_the_order_of_release():
    graph = tflo.compile(recent_sum, key="k", policy=BUFFER)
    first = graph.run(pl.DataFrame([record(ts=3000), record(ts=1000), record(ts=9000)]))
    second = graph.run(pl.DataFrame([record(ts=9500), record(ts=8000)]), flush=True)
    assert (first["ts"].to_list(), second["ts"].to_list()) == ([1000, 3000], [8000, 9000, 9500])


def test_pushes_under_a_buffer_still_come_in_the_order_of_time():
    graph = compiled(policy=BUFFER)
    rows = pushed(graph, [pay(ts=3), pay(ts=1), pay(ts=2)]) + plain(graph.flush())
    assert [ts for _, ts, _ in rows] == [1, 2, 3]
