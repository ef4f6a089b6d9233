"""Times that are ahead of the wall clock: refusing them, and repairing a state that took them."""

from datetime import UTC, datetime

import pytest

import tflo
from tflo.errors import FutureTimeError
from tflo.runner.checkpoints import resume
from tflo.runner.runner import Runner, SideRecord

T, YEAR, SECOND = 1_700_000_000, 365 * 86400, 10**9


def alarms(t):
    t.timestamp("ts", unit="s")
    return {"mean": t.prop("x").mean("1m"), "silent": t.prop("x").silence("2m")}


def reading(key, ts, x=1.0):
    return {"k": key, "ts": T + ts, "x": x}


def test_a_message_that_is_too_far_ahead_changes_nothing():
    runner = Runner(tflo.compile(alarms, key="k"), max_future="5m")
    runner.feed([reading("a", 0)], str, now=T * SECOND)
    before = runner.graph.snapshot()
    wrong = [reading("b", 301), tflo.Tick(T + YEAR), reading("a", YEAR)]
    results = runner.feed(wrong, str, now=T * SECOND)
    assert [type(f.rejection.error) for f in results.failures] == [FutureTimeError] * 3
    assert "key 'b' is more than max_future=5m" in str(results.failures[0].rejection.error)
    assert (results.rows, runner.graph.snapshot()) == ([], before)
    results = runner.feed([reading("a", ts) for ts in (300, 301)], str, now=T * SECOND)
    assert [failure.index for failure in results.failures] == [1]
    assert not runner.feed([reading("a", 301)], str, now=(T + 1) * SECOND).failures


def test_a_side_record_is_checked_too():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x") - t.source("quotes").prop("x")

    runner = Runner(tflo.compile(build, key="k"), max_future="5m")
    quotes = [SideRecord("quotes", reading("a", ts, x)) for ts, x in [(0, 2.0), (YEAR, 9.0)]]
    results = runner.feed([*quotes, reading("a", 1, 5.0)], str, now=T * SECOND)
    assert ([f.index for f in results.failures], results.rows[0].value) == ([1], 3.0)


def test_a_number_with_no_unit_is_no_instant():
    def build(t):
        t.timestamp("ts")
        return t.prop("x").sum(2)

    runner = Runner(tflo.compile(build, key="k"), max_future="5m")
    assert not runner.feed([reading("a", 0), reading("a", 9 * YEAR)], str, now=0).failures
    assert not runner.repair(0).repaired
    assert "watermark_lag" not in runner.counters()
    dated = {"k": "b", "ts": datetime(2099, 1, 1, tzinfo=UTC), "x": 1}
    assert Runner(tflo.compile(build, key="k"), max_future="5m").feed([dated], str, now=0).failures


@pytest.mark.parametrize("clock", ["stream", "key"])
@pytest.mark.parametrize("buffers", [False, True])
@pytest.mark.parametrize("wrong", [reading("bad", YEAR), tflo.Tick(T + YEAR)])
def test_after_a_repair_the_other_keys_go_on_as_if_nothing_had_happened(clock, buffers, wrong):
    policy = tflo.OutOfOrderPolicy.Buffer("5s") if buffers else tflo.OutOfOrderPolicy.Error
    hurt, healthy, restored = (
        Runner(tflo.compile(alarms, key="k", clock=clock, policy=policy)) for _ in range(3)
    )
    before = [reading("abc"[n % 3], n, n) for n in range(30)]
    after = [*(reading("abc"[n % 3], n, n) for n in range(30, 60)), tflo.Tick(T + 500)]
    hurt.feed([*before, wrong], str)
    report = hurt.repair((T + 30) * SECOND)
    is_record = type(wrong) is dict
    assert report.repaired
    assert report.latest_after == "2023-11-14T22:13:49Z"
    assert report.dropped == ["bad"] * (is_record and not buffers)
    assert report.records_dropped == (is_record and buffers)
    assert not hurt.repair((T + 30) * SECOND).repaired
    restored.graph.restore(hurt.graph.snapshot())
    expected = [row for row in healthy.feed(before + after, str).rows if row.ts >= T + 30]
    for runner in (hurt, restored):
        results = runner.feed(after, str)
        assert [row for row in results.rows if row.ts >= T + 30] == expected
        assert (results.failures, runner.counters()["late"]) == ([], 0)


def test_a_repair_erases_a_key_whose_timers_have_rolled_on():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").tumbling("1h", empty=True).count()

    runner = Runner(tflo.compile(build, key="k"))
    runner.feed([reading("a", 0), tflo.Tick(T + 86400)], str)
    assert runner.repair(T * SECOND).dropped == ["a"]
    rows = runner.feed([reading("a", 1), tflo.Tick(T + 3600)], str).rows
    assert [row.value for row in rows] == [1]


def test_a_repair_erases_the_key_of_an_over_and_the_next_checkpoint_says_so():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").sum("1m").over("shop")

    hurt, restored = (Runner(tflo.compile(build, key="k")) for _ in range(2))
    parts = {}
    hurt.feed([reading("a", 0) | {"shop": 1}, reading("b", YEAR) | {"shop": 2}], str)
    hurt.checkpoint(parts.__setitem__)
    assert hurt.repair(T * SECOND).dropped == [{"shop": 2}, "b"]
    head = hurt.checkpoint(parts.__setitem__)
    resume(
        restored.graph,
        [head.data],
        accept_fresh=False,
        option="",
        read_parts=lambda first, end: [parts[number] for number in range(first, end)],
    )
    rows = restored.feed([reading("b", 1) | {"shop": shop} for shop in (1, 2)], str).rows
    assert [row.value for row in rows] == [2, 1]
