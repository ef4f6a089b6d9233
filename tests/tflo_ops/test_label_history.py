"""Operators that keep labels: their results, their snapshots, and that old labels are freed."""

import random

import polars as pl
import pytest

import tflo
from tflo import Absent, Cross

WARMING = Absent.WarmingUp


def build(t):
    t.timestamp("ts", unit="s")
    label = t.field("label")
    minute = label.tumbling("60s")
    return {
        "prev": label.prev(),
        "lag": label.lag(3),
        "first": label.first("9s"),
        "filled": label.forward_fill(),
        "distinct": label.n_unique("9s"),
        "repeat": label.is_repeat(4),
        "changes": label.changes(),
        "minute_first": label.tumbling("60s", offset="1s").first(),
        "minute_distinct": minute.n_unique(),
    }


def records_of(labels, keys=1):
    return [{"k": n % keys, "ts": n, "label": label} for n, label in enumerate(labels)]


def column(rows, name):
    return [row.value[name] for row in rows if row.value[name] is not None]


def test_results_are_those_of_the_labels_in_python():
    draw = random.Random(0).choice
    labels = [
        draw(["a", "b", "a label of over fifteen bytes", 7, b"7", 1, True, 0]) for _ in range(150)
    ]
    graph = tflo.compile(build, key="k")
    rows = [*tflo.stream(records_of(labels)).through(graph), *graph.flush()]
    last = [labels[max(n - 8, 0) : n + 1] for n in range(len(labels))]
    assert repr(column(rows, "prev")) == repr([WARMING, *labels[:-1]])
    assert repr(column(rows, "lag")) == repr([WARMING] * 3 + labels[:-3])
    assert repr(column(rows, "first")) == repr([window[0] for window in last])
    assert column(rows, "distinct") == [len(set(window)) for window in last]
    assert column(rows, "repeat") == [window[-1] in window[-5:-1] for window in last]
    assert column(rows, "changes") == [w[-1] for w in last if w[-2:-1] != w[-1:]]
    assert column(rows, "minute_first") == [labels[n] for n in (0, 1, 61, 121)]
    assert column(rows, "minute_distinct") == [len(set(labels[n : n + 60])) for n in (0, 60, 120)]


def test_through_every_interface_and_across_snapshots():
    draw = random.Random(0).choice
    labels = [draw([None, *(f"label {n}" for n in range(9))]) for _ in range(200)]
    tflo.testing.check(build, records_of(labels, keys=3), key="k")


@pytest.mark.parametrize("by_frame", [False, True])
def test_labels_that_have_left_are_freed_and_those_held_are_not(by_frame):
    graph = tflo.compile(build, key="k", clock="key")
    held = [{"k": -1, "ts": 5, "label": f"held {n}"} for n in range(5)]
    list(tflo.stream(held).through(graph))
    flood = records_of([f"id {n}" for n in range(100_000)])
    for start in range(0, len(flood), 5_000):
        part = flood[start : start + 5_000]
        graph.run(pl.DataFrame(part)) if by_frame else list(tflo.stream(part).through(graph))
    assert graph._machine.core.labels.entries.count < 30_000
    gap, again = (graph.push({"k": -1, "ts": 6, "label": x})[0].value for x in (None, "held 4"))
    assert gap["filled"] == again["prev"] == "held 4"
    assert (again["lag"], again["first"], again["distinct"]) == ("held 2", "held 0", 5)
    assert (again["repeat"], again["changes"]) == (True, None)
    assert graph.push({"k": -1, "ts": 61, "label": "x"})[1].value["minute_first"] == "held 0"


def test_ranks_and_distinct_values_through_a_burst_and_a_lull():
    rng = random.Random(1)
    times = [n // 400 for n in range(3000)] + [8 + n // 40 for n in range(400)] + [*range(19, 99)]
    xs = [
        rng.choice([rng.gauss(0, 1), float(rng.randrange(5)), -0.0, 2.0 ** -rng.randrange(900)])
        for _ in times
    ]

    def tallies(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").rank("5s"), t.prop("x").n_unique("5s")

    rows = tflo.stream([{"ts": ts, "x": x} for ts, x in zip(times, xs, strict=True)]).tflo(tallies)
    start = 0
    for n, (rank, distinct) in enumerate(rows):
        start += sum(ts <= times[n] - 5 for ts in times[start:n])
        window = xs[start : n + 1]
        assert rank == sum(x < xs[n] for x in window) + (window.count(xs[n]) + 1) / 2
        assert distinct == len(set(window))


def test_a_long_window_of_labels():
    draw = random.Random(0).randrange
    labels = [[True, 1, "a", draw(900)][draw(4)] for _ in range(1500)]
    rows = tflo.stream(records_of(labels)).tflo(
        lambda t: (t.field("label").n_unique(500, min_samples=1), t.field("label").is_repeat(499))
    )
    windows = [labels[max(n - 499, 0) : n + 1] for n in range(len(labels))]
    assert list(rows) == [(len(set(window)), window[-1] in window[:-1]) for window in windows]


def test_conditions_and_members_keep_their_kind():
    def kinds(t):
        x = t.prop("x")
        side = (x > 0).choose(Cross.Rising, Cross.Falling)
        return (x > 0).lag(2), side.lag(2), side.prev(), (x > 0).choose(True, x < -1)

    *_, last = tflo.stream([{"x": x} for x in (1, -1, -2)]).tflo(kinds)
    assert repr(last) == repr((True, Cross.Rising, Cross.Falling, True))


def test_a_chosen_label_is_a_text_column_even_with_no_rows():
    graph = tflo.compile(lambda t: (t.prop("x") > 0).choose("up", "down"))
    assert graph.run(pl.DataFrame({"x": [1.0, -1.0]}))["value"].to_list() == ["up", "down"]
    assert graph.run(pl.DataFrame(schema={"x": pl.Float64}))["value"].dtype == pl.String
