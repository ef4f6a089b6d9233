"""`warm` ends a window's wait only if the history has what the window has missed."""

import tflo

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
