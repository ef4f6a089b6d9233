"""Where options, flushes and restores meet."""

import polars as pl
import pytest

import tflo
from tflo import HashShard, OutOfOrderPolicy


def record(key, ts, x=1.0):
    return {"k": key, "ts": ts, "x": x}


def graph_of(output, **options):
    def build(t):
        t.timestamp("ts", unit="s")
        return output(t.prop("x"))

    return tflo.compile(build, key="k", **options)


def tens(x):
    return x.tumbling("10s").sum()


def empty_seconds(x):
    return x.tumbling("1s", empty=True).sum()


def test_a_frame_releases_another_shards_buffered_record():
    router = HashShard(0, 2)
    ours, theirs = (next(k for k in "abcdef" if router.owns(k) is owned) for owned in (True, False))
    graph = graph_of(tens, policy=OutOfOrderPolicy.Buffer("3s"), router=router)
    graph.push(record(theirs, 0))
    assert graph.run(pl.DataFrame([record(ours, 11)]), flush=True).rows() == [(ours, 11, 1.0)]


def test_an_empty_frame_with_no_types_keeps_the_flushed_keys_and_times():
    graph = graph_of(tens)
    graph.push(record("abc", 1))
    assert graph.run(pl.DataFrame({"k": [], "ts": [], "x": []}), flush=True).rows() == [
        ("abc", 1, 1)
    ]


def test_a_flush_closes_a_window_after_all_that_feeds_it():
    graph = graph_of(lambda x: x.tumbling("6s", every="2s").sum().tumbling("1m").count())
    graph.push(record(1, 10))
    assert graph.flush() == [(1, 10, 3.0)]


def test_a_jump_closes_no_empty_window_of_keys_that_have_not_come_yet():
    graph = graph_of(empty_seconds)
    graph.advance(0)
    assert graph.push(record(1, 1_700_000_000)) == []
    many = pl.DataFrame({"k": range(20_001), "ts": 1_700_001_000, "x": 1.0})
    assert len(graph.run(many)) == 1000


def test_a_tick_is_measured_from_the_key_that_is_furthest_behind():
    graph = graph_of(empty_seconds, clock="key")
    graph.push(record(1, 0))
    graph.push(record(2, 10_500_000))
    with pytest.raises(tflo.LimitError, match="empty windows"):
        graph.advance(10_500_000)


def test_merged_snapshots_do_not_reopen_a_window():
    ahead, behind, merged = (graph_of(tens, policy=OutOfOrderPolicy.Drop) for _ in range(3))
    ahead.push(record("a", 65))
    assert ahead.advance(100) == [("a", 70, 1.0)]
    behind.push(record("b", 50))
    merged.restore([ahead.snapshot(), behind.snapshot()])
    merged.push(record("a", 66))
    assert (merged.advance(200), merged.stats.late) == ([("b", 60, 1.0)], 1)


def test_a_record_with_no_key_does_not_change_the_kind_of_time():
    graph = graph_of(tens)
    graph.push(record("a", "2020-01-01T00:00:01+02:00"))
    graph.push(record(None, 5))
    assert graph.flush()[0].ts == "2020-01-01T00:00:01+02:00"


def test_state_that_starts_as_an_int_can_hold_floats():
    @tflo.operator(state={"total": 0})
    def running(state, x):
        state.total += x
        return state.total

    graph = graph_of(running)
    assert [graph.push(record(1, 0, 0.5))[0].value for _ in range(2)] == [0.5, 1.0]


def test_a_float_is_refused_as_a_timers_time():
    @tflo.operator
    def late(ts, alarm, x):
        alarm.set(ts + 1e9)

    late.on_timer(lambda: True)
    with pytest.raises(TypeError, match="must be an int"):
        graph_of(late)
