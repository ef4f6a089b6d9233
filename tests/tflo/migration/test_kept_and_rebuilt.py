"""What is kept and what is rebuilt, at the edges of each rule."""

import pytest

import tflo
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.migration.jobs import (
    WARMING,
    fed,
    irregular,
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
from tflo import Band, Cross, PulseKind


def alone(expression):
    return lambda t, x: {"y": expression(x)}


WORDS = {
    "same": (lambda x: x.mean("8ms"), lambda x: x.mean("8000us"), "kept"),
    "no state": (lambda x: x.mean("8ms"), lambda x: x * 2, "kept"),
    "arithmetic": (lambda x: x.mean("8ms"), lambda x: x / x.mean("8ms"), "kept"),
    "inner part": (lambda x: x.mean("8ms").prev(), lambda x: x.mean("8ms"), "kept"),
    "statistic": (lambda x: x.mean("8ms"), lambda x: x.median("8ms"), "rebuilt"),
    "min_samples": (lambda x: x.mean("8ms"), lambda x: x.mean("8ms", min_samples=3), "rebuilt"),
    "shorter": (lambda x: x.mean("8ms"), lambda x: x.mean("7ms"), "rebuilt"),
    "fewer": (lambda x: x.mean(8), lambda x: x.mean(7), "rebuilt"),
    "delayed": (lambda x: x.mean("8ms"), lambda x: x.mean("5ms", delay="3ms"), "rebuilt"),
    "undelayed": (lambda x: x.mean("5ms", delay="3ms"), lambda x: x.mean("8ms"), "rebuilt"),
    "buckets": (lambda x: x.mean("8ms"), lambda x: x.mean("5ms", resolution="2ms"), "rebuilt"),
    "worse of two": (lambda x: x.mean("8ms"), lambda x: x.mean("8ms") - x.mean("4ms"), "rebuilt"),
    "worst of three": (lambda x: x.mean("8ms"), lambda x: x.mean("4ms") - x.prev(), "fresh"),
    "longer": (lambda x: x.mean("8ms"), lambda x: x.mean("8001us"), "fresh"),
    "more": (lambda x: x.mean(8), lambda x: x.mean(9), "fresh"),
    "far edge": (lambda x: x.mean("8ms"), lambda x: x.mean("8ms", closed="both"), "fresh"),
    "to a count": (lambda x: x.mean("1h"), lambda x: x.mean(3), "fresh"),
    "to a duration": (lambda x: x.mean(1000), lambda x: x.mean("2ms"), "fresh"),
    "where": (lambda x: x.mean("8ms"), lambda x: x.mean("4ms", where=x > 1), "fresh"),
    "key": (lambda x: x.mean("8ms"), lambda x: x.mean("4ms").over("shop"), "fresh"),
    "input": (lambda x: (x * 2).mean("8ms"), lambda x: (x * 3).mean("8ms"), "fresh"),
    "from buckets": (lambda x: x.mean("1s", resolution="2ms"), lambda x: x.mean("4ms"), "fresh"),
    "rebuilt input": (lambda x: x.mean("8ms").prev(), lambda x: x.mean("7ms").prev(), "fresh"),
    "decaying": (lambda x: x.mean("1h"), lambda x: x.ema("2ms"), "fresh"),
    "level": (lambda x: x.cross(1), lambda x: x.cross(2), "kept"),
    "level of fresh input": (lambda x: x.cross(1), lambda x: x.cumsum().cross(2), "fresh"),
    "other detector": (lambda x: x.band(1, 2), lambda x: x.hysteresis(on=2, off=1), "fresh"),
    "timer": (lambda x: x.silence("5ms"), lambda x: x.silence("6ms"), "fresh"),
}


@pytest.mark.parametrize(("old", "new", "word"), WORDS.values(), ids=WORDS)
def test_the_word_for_a_change(old, new, word):
    snapshot = padded(alone(old), events=True).snapshot()
    assert words(padded(alone(new), [("shop",)], events=True), snapshot) == {"y": word}


RIGHT = {name: case[:2] for name, case in WORDS.items() if case[2] == "rebuilt"}


@pytest.mark.parametrize(("old", "new"), RIGHT.values(), ids=RIGHT)
def test_a_rebuilt_output_is_right_at_once(old, new):
    before, after = steady(0, 20, "ab"), steady(19, 30, "ab")
    graph, whole = migrated(alone(new), snapshot_after(alone(old), before)), padded(alone(new))
    fed(whole, before)
    assert fed(graph, after)["y"] == near(fed(whole, after)["y"])
    assert_no_leak(graph)


def test_a_peek_reads_a_rebuilt_window_before_its_key_has_had_a_record():
    snapshot = snapshot_after(alone(lambda x: x.mean("8ms")), [record(ts, ts) for ts in range(9)])
    graph = migrated(alone(lambda x: x.mean("4ms")), snapshot)
    assert graph.peek({"card": "a", "ts": 9}).value["y"] == 7


NEEDS_MORE = {
    "lag": (lambda x: x.mean("8ms"), lambda x: x.lag("8ms")),
    "shorter lag": (lambda x: x.lag("8ms"), lambda x: x.lag("3ms")),
    "lag by count": (lambda x: x.mean(4), lambda x: x.lag(4)),
    "warmup": (lambda x: x.mean("8ms"), lambda x: x.mean("4ms", warmup="30ms")),
    "slope": (lambda x: x.mean("8ms"), lambda x: x.slope("4ms")),
}


@pytest.mark.parametrize(("old", "new"), NEEDS_MORE.values(), ids=NEEDS_MORE)
def test_a_statistic_that_needs_more_than_the_samples_is_right_or_says_that_it_is_fresh(old, new):
    records = irregular(300, seed=1)
    for cut in range(20, 200, 9):
        before, after = records[:cut], records[cut:]
        snapshot = snapshot_after(alone(old), before)
        graph = migrated(alone(new), snapshot)
        is_fresh = words(graph, snapshot)["y"] == "fresh"
        whole = uninterrupted(alone(new), before, after)["y"]
        for value, right in zip(values(fed(graph, after)["y"]), values(whole), strict=True):
            assert value == near(right) or (is_fresh and value is WARMING)


def test_labels_stay_themselves_when_other_labels_are_dropped():
    def old(t, x):
        return {"gone": t.field("device").prev(), "shops": t.field("shop").n_unique("8ms")}

    def new(t, x):
        return {"first": t.field("shop").first("4ms"), "shops": t.field("shop").n_unique("8ms")}

    records = [record(ts, shop=f"shop {ts * ts % 7}", device=f"device {ts}") for ts in range(40)]
    snapshot = snapshot_after(old, records[:20])
    graph = migrated(new, snapshot)
    assert words(graph, snapshot) == {"first": "rebuilt", "shops": "kept"}
    assert b"device 19" in snapshot
    assert b"device 19" not in graph.snapshot()
    assert fed(graph, records[20:]) == uninterrupted(new, records[:20], records[20:])


def after_new_levels(old, new, before, after):
    """What a detector ticks for the samples `after`, if its levels change after those `before`."""
    records = [record(ts, x) for ts, x in enumerate([*before, *after])]
    snapshot = snapshot_after(old, records[: len(before)], events=True)
    graph = migrated(new, snapshot, events=True)
    assert set(words(graph, snapshot).values()) == {"kept"}
    return fed(graph, records[len(before) :])


def switch(on, off):
    return alone(lambda x: x.hysteresis(on=on, off=off))


def test_an_alarm_that_is_on_is_not_raised_again_under_new_levels_and_still_resolves():
    ticks = after_new_levels(switch(80, 70), switch(85, 60), [50, 90], [90, 65, 55, 82, 86])
    assert ticks["y"] == [("a", 4, Cross.Falling), ("a", 6, Cross.Rising)]


def test_a_band_keeps_its_zone_and_a_pulse_its_start():
    old, new = alone(lambda x: x.band(1, 5)), alone(lambda x: x.band(2, 6))
    assert values(after_new_levels(old, new, [3], [7])["y"]) == [Band.ExitedHigh]
    old, new = alone(lambda x: x.runt(1, 5)), alone(lambda x: x.runt(2, 6))
    (pulse,) = values(after_new_levels(old, new, [0, 5.5], [4, 1.5])["y"])
    assert (pulse.kind, pulse.start, pulse.peak) == (PulseKind.Runt, 1, 5.5)


def test_each_of_two_detectors_on_one_input_keeps_its_own_state():
    def levels(warning, critical):
        return lambda t, x: {
            "critical": x.hysteresis(on=critical, off=critical - 5),
            "warning": x.hysteresis(on=warning, off=warning - 5),
        }

    for new in (levels(62, 90), levels(60, 92), levels(62, 92)):
        ticks = after_new_levels(levels(60, 90), new, [70], [70, 95, 0])
        assert values(ticks["warning"]) == [Cross.Falling]
        assert values(ticks["critical"]) == [Cross.Rising, Cross.Falling]


def test_a_removed_operator_leaves_no_timer_and_no_key_of_its_over():
    def old(t, x):
        return {"y": x.mean("8ms"), "quiet": x.silence("5ms"), "shop": x.mean("8ms").over("shop")}

    snapshot = snapshot_after(old, steady(0, 9, "ab"), overs=[("shop",)], events=True)
    graph = migrated(alone(lambda x: x.mean("8ms")), snapshot)
    assert (graph.stats.keys, graph.stats.timers, graph.stats.over_keys) == (2, 0, 0)
    assert graph.advance(100) == []
    assert_no_leak(graph)


def test_the_snapshots_of_several_shards_migrate_into_other_shards():
    def old(t, x):
        return {"kept": x.cumsum(), "rebuilt": x.mean("8ms")}

    def new(t, x):
        return {"fresh": x.mean("15ms"), "rebuilt": x.mean("4ms"), "kept": x.cumsum()}

    before, after = steady(0, 20, "abcdefgh"), steady(20, 40, "abcdefgh")
    snapshots = [snapshot_after(old, before, router=tflo.HashShard(n, 2)) for n in range(2)]
    shards = [fed(migrated(new, snapshots, router=tflo.HashShard(n, 3)), after) for n in range(3)]
    for name, whole in uninterrupted(new, before, after).items():
        ticks = sorted(tick for shard in shards for tick in shard.get(name, []))
        waited = [(key, ts, WARMING if name == "fresh" and ts < 34 else v) for key, ts, v in whole]
        assert [t for t in ticks if t[1] != 34] == near(sorted(t for t in waited if t[1] != 34))
