"""What a fresh operator gives while it has not seen all that it should have."""

import copy

import pytest

from tests.tflo.migration.jobs import (
    WARMING,
    by_output,
    fed,
    migrated,
    near,
    padded,
    record,
    snapshot_after,
    steady,
    uninterrupted,
    values,
    words,
)
from tflo import Absent, OutOfOrderPolicy

BEFORE, LATEST = steady(0, 21), 20


def old(t, x):
    return {"previous": x.prev()}


def long_mean(t, x):
    return {"y": x.mean("10ms")}


def assert_waits(ticks, whole, until):
    """A result is `WarmingUp` before that time, and right after it. Then, either will do."""
    assert {value for _, ts, value in ticks if ts < until} == {WARMING}
    assert [t for t in ticks if t[1] > until] == near([t for t in whole if t[1] > until])
    assert all(tick[2] is WARMING or tick in near(whole) for tick in ticks)


WAITS = {
    "mean": (lambda x: x.mean("10ms"), 10),
    "count": (lambda x: x.count("10ms"), 10),
    "no least": (lambda x: x.mean("10ms", min_samples=0), 10),
    "both": (lambda x: x.mean("10ms", closed="both"), 10),
    "delay": (lambda x: x.mean("10ms", delay="4ms"), 14),
    "resolution": (lambda x: x.mean("10ms", resolution="8ms"), 14),
    "nested": (lambda x: x.mean("10ms").mean("5ms"), 15),
    "through arithmetic": (lambda x: (x - x.mean("10ms")).mean("5ms"), 15),
    "through fill": (lambda x: x.mean("10ms").fill(0).mean("5ms"), 15),
    "where": (lambda x: x.mean("5ms", where=x.mean("10ms") > 0), 15),
    "over": (lambda x: x.mean("10ms").over("shop").mean("5ms"), 15),
}


@pytest.mark.parametrize(("expression", "wait"), WAITS.values(), ids=WAITS)
def test_a_duration_window_waits_until_its_far_edge_is_past_the_snapshot(expression, wait):
    def new(t, x):
        return {"y": expression(x)}

    after, overs = steady(21, 60, "ab"), [("shop",)]
    ticks = fed(migrated(new, snapshot_after(old, BEFORE), overs=overs), after)["y"]
    assert_waits(ticks, uninterrupted(new, BEFORE, after, overs=overs)["y"], LATEST + wait)


def test_a_peek_waits_too_for_a_known_key_and_for_a_new_one():
    graph = migrated(long_mean, snapshot_after(old, BEFORE))
    for card in "ab":
        assert graph.peek(record(25, 3.0, card)).value["y"] is WARMING
        assert graph.peek(record(31, 3.0, card)).value["y"] == 3.0


def test_a_side_window_is_not_taken_for_empty():
    def new(t, x):
        return {"y": t.source("quotes").prop("bid").count("10ms")}

    ticks = fed(migrated(new, snapshot_after(old, BEFORE)), [record(25), record(31)])
    assert values(ticks["y"]) == [WARMING, 0]


def test_a_key_that_is_behind_waits_for_the_latest_time_of_any_key():
    graph = migrated(long_mean, snapshot_after(old, [record(50, card="b"), *BEFORE]))
    assert values(fed(graph, [record(59), record(61, 3.0)])["y"]) == [WARMING, 2.0]


def test_shards_that_stopped_at_different_times_pass_no_partial_window_for_a_full_one():
    snapshots = [snapshot_after(old, steady(0, 21)), snapshot_after(old, steady(0, 41, "b"))]
    after = steady(41, 60, "b")
    whole = uninterrupted(long_mean, steady(0, 41, "b"), after)["y"]
    assert_waits(fed(migrated(long_mean, snapshots), after)["y"], whole, 50)


def test_the_snapshot_of_a_graph_that_has_seen_nothing_makes_nothing_wait():
    graph = migrated(long_mean, padded(old).snapshot())
    assert fed(graph, BEFORE) == uninterrupted(long_mean, [], BEFORE)


def restarted(graph, outputs):
    other = padded(outputs)
    other.restore(graph.snapshot())
    return other


CARRIERS = {
    "restore": restarted,
    "migrate": lambda graph, outputs: migrated(
        lambda t, x: outputs(t, x) | {"more": x.cumsum()}, graph.snapshot()
    ),
    "copy": lambda graph, outputs: copy.copy(graph),
}


@pytest.mark.parametrize("carried", CARRIERS.values(), ids=CARRIERS)
def test_a_wait_is_neither_lost_nor_started_again(carried):
    graph, after = migrated(long_mean, snapshot_after(old, BEFORE)), steady(25, 50, "ab")
    fed(graph, steady(21, 25))
    ticks = fed(carried(graph, long_mean), after)["y"]
    assert_waits(ticks, uninterrupted(long_mean, steady(0, 25), after)["y"], 30)


def test_a_window_that_is_rebuilt_from_a_waiting_one_waits_for_its_own_far_edge():
    def shorter(t, x):
        return {"y": x.mean("6ms")}

    graph, after = migrated(long_mean, snapshot_after(old, BEFORE)), steady(23, 50)
    fed(graph, steady(21, 23))
    ticks = fed(migrated(shorter, graph.snapshot()), after)["y"]
    assert_waits(ticks, uninterrupted(shorter, steady(0, 23), after)["y"], 26)


def test_restoring_another_snapshot_ends_the_wait():
    graph = migrated(long_mean, snapshot_after(old, BEFORE))
    graph.restore(snapshot_after(long_mean, BEFORE))
    assert fed(graph, steady(21, 25)) == uninterrupted(long_mean, BEFORE, steady(21, 25))


def test_count_windows_and_running_and_decaying_results_start_again():
    def new(t, x):
        return {"count": x.mean(3), "running": x.cumsum(), "decaying": x.ema("4ms")}

    after = steady(21, 30)
    assert fed(migrated(new, snapshot_after(old, BEFORE)), after) == uninterrupted(new, [], after)


@pytest.mark.parametrize("options", [{}, {"every": "4ms"}, {"empty": True}], ids=str)
def test_tumbling_windows_that_were_open_give_no_result(options):
    def new(t, x):
        return {"y": x.tumbling("8ms", **options)}

    after = steady(21, 50, "ab")
    ticks = fed(migrated(new, snapshot_after(old, BEFORE), events=True), after)["y"]
    whole = uninterrupted(new, BEFORE, after, events=True)["y"]
    assert ticks == near([tick for tick in whole if tick[2].start > LATEST])


def test_a_flush_does_not_close_a_tumbling_window_that_was_open():
    graph = migrated(
        lambda t, x: {"y": x.tumbling("8ms")}, snapshot_after(old, BEFORE), events=True
    )
    assert fed(graph, [record(21)], flush=True)["y"] == []


def test_a_fresh_silence_counts_from_the_snapshot_for_every_key_in_it():
    snapshot = snapshot_after(old, [record(0, card="dead"), record(1, card="slow"), *BEFORE[1:]])
    graph = migrated(lambda t, x: {"y": x.silence("5ms")}, snapshot, events=True)
    assert graph.stats.timers == 3
    ticks = by_output(graph.push(record(23, card="slow")) + graph.advance(100))["y"]
    assert sorted(ticks) == [("a", 25, True), ("dead", 25, True), ("slow", 28, True)]


def test_buffered_records_lack_a_new_field_and_no_window_hides_that():
    def new(t, x):
        return old(t, x) | {"y": t.prop("y").mean("10ms"), "plain": t.prop("y") + 1}

    policy, after = OutOfOrderPolicy.Buffer("5ms"), steady(21, 50)
    snapshot = snapshot_after(old, BEFORE, policy=policy)
    graph = migrated(new, snapshot, policy=policy)
    ticks, whole = fed(graph, after), uninterrupted(new, BEFORE, after, policy=policy)
    assert ticks["previous"] == whole["previous"]
    assert {value for _, ts, value in ticks["plain"] if ts <= LATEST} == {Absent.Missing}
    assert_waits([tick for tick in ticks["y"] if tick[1] > LATEST], whole["y"], 30)


def test_a_new_ttl_does_not_forget_keys_that_were_just_active():
    options = {"ttl": "10ms", "events": True}
    graph = migrated(
        lambda t, x: old(t, x) | long_mean(t, x), snapshot_after(old, BEFORE), **options
    )
    assert values(fed(graph, [record(25), record(40)])["previous"]) == [BEFORE[-1]["x"], WARMING]


def test_a_new_table_or_side_field_is_fresh_and_a_removed_source_is_dropped():
    def reading(source):
        return lambda t, x: {
            "y": t.source(source).prop("bid"),
            "limit": t.table(source * 2).prop("c"),
        }

    policy = OutOfOrderPolicy.Buffer("5ms")
    sources = {"a": [record(0, bid=1.0), record(20, bid=2.0)], "aa": [record(0)]}
    snapshot = snapshot_after(reading("a"), BEFORE, sources, policy=policy)
    graph = migrated(reading("b"), snapshot, policy=policy)
    assert words(graph, snapshot) == {"y": "fresh", "limit": "fresh"}
    ticks = fed(graph, [record(21)], flush=True)
    assert set(values(ticks["y"] + ticks["limit"])) == {WARMING}
