"""The clock: what moves it, what it fires, and what is behind it."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tflo
from tests.event_cases import MIXED
from tests.frames import frame_of
from tests.graphs import recent_sum, record, session_sums, ticked, timed, watch, ys
from tests.interfaces import FEEDS, INTERFACES, bits, plain, with_restarts
from tests.table_cases import cut, streams
from tflo import Absent, OutOfOrderPolicy, Tick

DROP = OutOfOrderPolicy.Drop
LATE = Absent.Late
mixed = MIXED.build(MIXED.with_window(7))
each_interface = pytest.mark.parametrize("interface", INTERFACES.values(), ids=INTERFACES)


def started(*records, build=watch, **options):
    graph = tflo.compile(build, key="k", **options)
    FEEDS["push"](graph, records)
    return graph


def test_one_kind_of_timer_fires_when_the_clock_reaches_it_and_the_other_once_it_is_past():
    graph = started(record("a", 0))
    assert (graph.advance(9), graph.stats.timers) == ([], 2)
    assert (ticked(graph.advance(10)), graph.stats.timers) == ([("a", 10, {"bar": 1.0})], 1)
    assert graph.advance(10) == []
    assert (ticked(graph.advance(10.000001)), graph.stats.timers) == (
        [("a", 10, {"quiet": True})],
        0,
    )
    assert graph.stats.records == 1


def test_timers_fire_before_the_record_that_moved_the_clock():
    assert ticked(started(record("a", 0)).push(record("b", 11))) == [
        ("a", 10, {"bar": 1.0}),
        ("a", 10, {"quiet": True}),
        ("b", 11, {"y": 1.0}),
    ]


def test_advance_never_moves_the_clock_back():
    graph = started(record("a", 0), policy=DROP)
    graph.advance(5)
    assert graph.advance(2) == []
    assert ys(graph.push(record("b", 4)) + graph.push(record("b", 5))) == [LATE, 1.0]


@pytest.mark.parametrize(
    "ts",
    [10, 10.0, np.datetime64(10, "ms"), datetime(1970, 1, 1, 0, 0, 0, 10_000, UTC)],
    ids=["int", "float", "datetime64", "datetime"],
)
def test_advance_takes_any_kind_of_time(ts):
    assert [row.value["bar"] for row in started(record("a", 0)).advance(ts)] == [1.0]


@pytest.mark.parametrize("ts", [None, "soon", float("nan"), float("inf"), 10**30], ids=repr)
def test_advance_refuses_what_is_no_time_and_changes_nothing(ts):
    graph = started(record("a", 0))
    with pytest.raises((TypeError, ValueError)):
        graph.advance(ts)
    assert ys(graph.push(record("a", 0))) == [2.0]


@pytest.mark.parametrize(
    "name", ["list", "iterator", "async", "push", "through-list", "through-async"]
)
def test_a_tick_in_any_source_of_records_advances_the_clock(name):
    source = [record("a", 0), Tick(11), Tick(3), record("a", 11, 2.0), Tick(22)]
    assert INTERFACES[name](session_sums, source) == [("a", 10, {"y": 1.0}), ("a", 21, {"y": 2.0})]


@settings(max_examples=30)
@given(records=streams(shortest=2), rng=st.randoms(use_true_random=False))
def test_ticks_between_records_change_no_row(records, rng):
    source = records[:1]
    for one, before in zip(records[1:], records, strict=False):
        source += [Tick(rng.randint(before["ts"] - 2, one["ts"])), one]
    assert bits(INTERFACES["list"](mixed, source)) == bits(INTERFACES["list"](mixed, records))


def test_a_graph_without_timers_has_no_clock_to_be_behind():
    graph = started(record("a", 5), build=recent_sum)
    assert graph.advance(1000) == []
    assert ys(graph.push(record("b", 1))) == [1.0]


@each_interface
def test_with_timers_no_record_may_be_behind_another_keys(interface):
    records, late = [record("a", 5005), record("b7", 4001), record("b7", 5005)], []
    with pytest.raises(tflo.OutOfOrderError) as caught:
        interface(watch, records)
    for part in ("b7", "5005", "4001", "Buffer", "clock="):
        assert part in str(caught.value)
    assert ticked(interface(watch, records, policy=DROP, on_late=late.append))[:3] == [
        ("a", 5005, {"y": 1.0}),
        ("b7", 4001, {"y": LATE}),
        ("b7", 5005, {"y": 1.0}),
    ]
    assert late == records[1:2]


@each_interface
def test_late_and_keyless_records_give_a_row_only_if_an_output_is_a_value(interface):
    records = [record("a", 5), record(None, 900), record("a", 4), record("a", 6)]
    assert interface(session_sums, records, policy=DROP) == [("a", 6, {"y": 2.0})]
    rows = interface(watch, records, policy=DROP)
    assert ys(rows) == [1.0, Absent.Missing, LATE, 2.0, None]
    assert [values["bar"] for _, _, values in rows] == [None] * 4 + [2.0]


def test_a_call_that_fails_fires_no_timer():
    graph = started(record("a", 0))
    before = graph.snapshot()
    with pytest.raises(tflo.OutOfOrderError):
        graph.run(frame_of("polars", [record("b", 50), record("c", 49)]))
    with pytest.raises(tflo.FieldError):
        graph.push(record("b", 50, "warm"))
    assert graph.snapshot() == before
    assert ticked(graph.push(record("a", 1))) == [("a", 1, {"y": 2.0})]


def test_flush_closes_windows_at_the_clock_and_fires_no_later_timer():
    graph = started(record("b", 1), record("a", 2))
    graph.advance(7)
    assert ticked(graph.flush()) == [("b", 7, {"bar": 1.0}), ("a", 7, {"bar": 1.0})]
    assert graph.flush() == []
    for more in (lambda: graph.advance(99), lambda: graph.push(Tick(99))):
        with pytest.raises(tflo.GraphStateError, match="flush"):
            more()


def test_a_graph_that_saw_nothing_has_nothing_to_fire_or_flush():
    graph = started()
    assert graph.advance(100) + graph.flush() == started().flush() == []


def test_a_keys_own_clock_is_moved_by_its_records_and_by_advance():
    graph = started(record("a", 0), record("b", 100), build=session_sums, clock="key", policy=DROP)
    assert plain(graph.push(record("a", 11))) == [("a", 10, {"y": 1.0})]
    assert plain(graph.advance(50)) == [("a", 21, {"y": 1.0})]
    FEEDS["push"](graph, [record("a", 49), record("b", 99), record("a", 50, 7.0)])
    assert graph.stats.late == 2
    assert plain(graph.flush()) == [("a", 50, {"y": 7.0}), ("b", 100, {"y": 1.0})]


@settings(max_examples=30)
@given(data=st.data(), records=streams())
def test_own_clocks_give_the_same_rows_at_any_cuts_and_across_snapshots(data, records):
    records = sorted(records, key=lambda one: one["k"], reverse=True)
    expected = bits(INTERFACES["push"](mixed, records, clock="key"))
    assert bits(with_restarts(mixed, data.draw(cut(records)), clock="key")) == expected


@each_interface
@pytest.mark.parametrize("build", [recent_sum, watch], ids=["values", "timers"])
def test_a_record_too_far_ahead_is_late_and_does_not_move_the_clock(interface, build):
    records, late = [record("a", 1000), record("b", 1006), record("a", 1005), record("b", 1005)], []
    with pytest.raises(tflo.OutOfOrderError, match="max_jump"):
        interface(build, records, max_jump="5ms")
    rows = interface(build, records, max_jump="5ms", policy=DROP, on_late=late.append)
    assert (ys(rows)[:4], late) == ([1.0, LATE, 2.0, 1.0], records[1:2])


@pytest.mark.parametrize("build", [recent_sum, watch], ids=["values", "timers"])
def test_advance_gets_past_a_real_gap(build):
    graph = started(record("a", 0), build=build, max_jump="5ms", policy=DROP)
    assert ys(graph.push(record("a", 99_000))) == [LATE]
    graph.advance(98_999)
    assert ys(graph.push(record("a", 99_000))) == [1.0]


@each_interface
def test_under_own_clocks_a_jump_counts_from_the_keys_latest_time(interface):
    records = [record("a", 0), record("b", 1000), record("a", 1000), record("b", 1005)]
    rows = interface(watch, records, clock="key", max_jump="5ms", policy=DROP)
    assert ys(rows)[:4] == [1.0, 1.0, LATE, 2.0]


every_millisecond = timed(lambda x: {"y": x.tumbling("1ms", empty=True).sum()})
JUMPS = {
    "push": lambda graph, ts: graph.push(record("a", ts)),
    "advance": lambda graph, ts: graph.advance(ts),
    "run": lambda graph, ts: graph.run(frame_of("polars", [record("b", 1), record("a", ts)])),
}


@pytest.mark.parametrize("jump", JUMPS.values(), ids=JUMPS)
@pytest.mark.parametrize("clock", [{}, {"clock": "key"}], ids=["stream", "key"])
def test_a_jump_over_billions_of_empty_windows_is_refused_and_changes_nothing(jump, clock):
    graph = started(record("a", 0), build=every_millisecond, **clock)
    with pytest.raises(tflo.LimitError, match="empty"):
        jump(graph, 10**12)
    assert plain(graph.advance(2)) == [("a", 1, {"y": 1.0}), ("a", 2, {"y": 0.0})]


def test_a_jump_within_the_first_frame_is_refused_too():
    with pytest.raises(tflo.LimitError):
        JUMPS["run"](started(build=every_millisecond), 10**12)


def test_a_long_jump_gives_every_empty_window():
    frame = frame_of("polars", [record("a", 0), record("a", 200_000)])
    result = started(build=every_millisecond).run(frame)
    assert result["ts"].to_list() == list(range(1, 200_001))


def test_a_huge_jump_costs_nothing_when_empty_windows_give_no_rows():
    build = timed(lambda x: {"y": x.tumbling("2ms", every="1ms").sum()})
    rows = INTERFACES["list"](build, [record("a", 0), record("a", 10**12)])
    assert [ts for _, ts, _ in rows] == [1, 2, 10**12, 10**12]


def test_timers_beyond_the_end_of_time_never_fire():
    build = timed(lambda x: {"y": x.session_tumbling("1d").sum()}, unit="ns")
    end = 2**63 - 10**6
    assert INTERFACES["list"](
        build, [record("a", -end), record("a", end - 1), record("a", end)]
    ) == [
        ("a", 86_400 * 10**9 - end, {"y": 1.0}),
        ("a", end, {"y": 2.0}),
    ]
