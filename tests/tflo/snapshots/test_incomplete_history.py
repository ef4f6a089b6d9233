"""`warm` ends a window's wait only if the history has what the window has missed."""

import gc

import pytest

import tflo
from tflo.execution.machine import Machine

RECORDS = [{"k": "a", "ts": ts, "x": 1} for ts in range(0, 101, 10)]


def compiled(*durations):
    def build(t):
        t.timestamp("ts", unit="s")
        return {duration: t.prop("x").sum(duration) for duration in durations}

    return tflo.compile(build, key="k")


def migrated():
    old, new = compiled("10s"), compiled("10s", "50s")
    for record in RECORDS:
        old.push(record)
    new.restore(old.snapshot(), migrate=True)
    return new


def sum_at(graph, ts):
    return graph.push({"k": "a", "ts": ts, "x": 1})[0].value["50s"]


def test_a_history_that_ends_early_leaves_the_window_waiting(caplog):
    graph = migrated()
    graph.warm(RECORDS[:7])
    assert "ends at 60, but the snapshot has records up to 100" in caplog.text
    sums = [sum_at(graph, ts) for ts in range(110, 161, 10)]
    assert sums == [tflo.Absent.WarmingUp] * 4 + [5, 5]


def test_a_window_that_waits_can_be_warmed_after_a_restart():
    graph, restarted = migrated(), compiled("10s", "50s")
    assert sum_at(graph, 110) is tflo.Absent.WarmingUp
    restarted.restore(graph.snapshot(), migrate=True)
    restarted.warm([*RECORDS, {"k": "a", "ts": 110, "x": 1}])
    assert sum_at(restarted, 120) == 5


def test_a_window_waits_for_a_kept_input_that_a_short_history_has_not_filled():
    def build(t, is_new=True):
        t.timestamp("ts", unit="s")
        total = t.prop("x").sum("100s")
        return {"total": total} | ({"mean": total.mean("15s")} if is_new else {})

    old, new = tflo.compile(lambda t: build(t, False), key="k"), tflo.compile(build, key="k")
    for record in RECORDS:
        old.push(record)
    new.restore(old.snapshot(), migrate=True)
    new.warm(RECORDS[-4:])
    means = [new.push(RECORDS[0] | {"ts": ts})[0].value["mean"] for ts in range(110, 200, 10)]
    assert means == [tflo.Absent.WarmingUp] * 8 + [10]


def shards(*last_times):
    """Snapshots of an old and a new graph, each with one key, and all of both keys' records."""
    graphs = {"a": compiled("10s"), "b": compiled("10s", "50s")}
    history = [record | {"k": key} for record in RECORDS for key in graphs]
    for (key, graph), last in zip(graphs.items(), last_times, strict=True):
        for record in (one for one in history if one["k"] == key and one["ts"] <= last):
            graph.push(record)
    graph = compiled("10s", "50s")
    graph.restore([each.snapshot() for each in graphs.values()], migrate=True)
    return graph, history


def test_a_window_that_only_some_shards_have_is_warmed_for_all():
    graph, history = shards(100, 100)
    graph.warm(history)
    assert sum_at(graph, 110) == 5


def test_a_history_that_goes_on_after_one_shard_is_refused():
    graph, history = shards(100, 70)
    with pytest.raises(tflo.OutOfOrderError, match="the key 'b' goes on after"):
        graph.warm(history)


def test_a_graph_that_may_yet_be_warmed_does_not_keep_the_state_that_it_replaced():
    def machines():
        gc.collect()
        return sum(type(one) is Machine for one in gc.get_objects())

    graph, snapshot = compiled("10s", "50s"), compiled("10s").snapshot()
    before = machines()
    graph.restore(snapshot, migrate=True)
    assert machines() <= before
