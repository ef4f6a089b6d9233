"""A flood of one key does not hide what follows it. Quadratic work would pass the time limit."""

import numpy as np
import polars as pl
import pytest

import tflo
from tests.tflo.reactor.live import live, recorder, send
from tflo.reactor import Runtime, window_accumulator
from tflo.runner.runner import Runner
from tflo_cep import Pattern, recognize, rows

FLOOD = 1_000_000


def five_then_success(failed, succeeded):
    start = Pattern("attack").when(failed, name="fail").times(5)
    return start.then(succeeded, name="login").within("10m")


def as_rows(failed, succeeded):
    return recognize("fail{5} login", {"fail": failed, "login": succeeded}, within="10m")


def logins(pattern):
    def build(t):
        t.timestamp("ts", unit="us")
        return pattern(t.prop("ok") == 0, t.prop("ok") == 1)

    return build


@pytest.mark.parametrize(
    ("pattern", "count", "first"),
    [
        (five_then_success, FLOOD - 4, 0),
        (lambda *both: five_then_success(*both).after_match("skip_past_last"), 1, 0),
        (as_rows, 1, FLOOD - 5),
    ],
    ids=["no_skip", "skip_past_last", "rows"],
)
def test_a_million_failures_and_a_success_give_the_alert(pattern, count, first):
    ts = np.arange(FLOOD + 1)
    result = tflo.compile(logins(pattern)).run(pl.DataFrame({"ts": ts, "ok": ts // FLOOD}))
    assert len(result["ts"]) == count
    assert list(result["fail"][0]) == list(range(first, first + 5))
    assert list(result["login"][-1]) == [FLOOD]


@pytest.mark.parametrize("within", [None, "10m"])
def test_a_flood_of_one_greedy_run_is_one_match(within):
    def pattern(failed, succeeded):
        return recognize("fail{5,} login", {"fail": failed, "login": succeeded}, within=within)

    ts = np.arange(FLOOD + 1)
    result = tflo.compile(logins(pattern)).run({"ts": ts, "ok": ts // FLOOD})
    assert (result["start"].tolist(), result["end"].tolist()) == ([0], [FLOOD])


@pytest.mark.parametrize("within", [None, "1ms", "10m"])
def test_a_flood_of_an_unbounded_loop_is_one_match_under_a_skip(within):
    def pattern(failed, succeeded):
        start = Pattern("attack").when(failed, name="fail").times(5, None)
        whole = start.then(succeeded, name="login").after_match("skip_past_last")
        return whole.within(within) if within else whole

    ts = np.arange(FLOOD // 5 + 1)
    result = tflo.compile(logins(pattern)).run(pl.DataFrame({"ts": ts, "ok": ts // ts[-1]}))
    assert result["fail"].to_list() == [ts[-1000 if within == "1ms" else 0 : -1].tolist()]


@pytest.mark.parametrize("least", [5, FLOOD], ids=["matched", "unmatched"])
def test_a_flood_does_not_visit_the_attempts_that_a_later_definition_counts(least):
    def pattern(failed, succeeded):
        define = {"fail": failed, "login": succeeded & (rows("fail").count() >= least)}
        return recognize("fail+ login", define, within="10m")

    ts = np.arange(99_000)
    result = tflo.compile(logins(pattern)).run({"ts": ts, "ok": ts // ts[-1]})
    assert result["start"].tolist() == [0] * (least == 5)


def fed(runner, values):
    results = runner.feed(({"ts": n, "ok": ok} for n, ok in enumerate(values)), int)
    assert not results.failures
    return [row.value.positions for row in results.rows]


def test_a_service_gives_up_the_oldest_attempts_and_counts_them(caplog):
    def pattern(failed, succeeded):
        return Pattern("p").when(failed, name="a").then(succeeded, name="b").max_attempts(3)

    graph = tflo.compile(logins(pattern))
    assert fed(Runner(graph), [0] * 10 + [1]) == [{"a": [n], "b": [10]} for n in (7, 8, 9)]
    assert "gives up its oldest attempts" in caplog.text
    restored = tflo.compile(logins(pattern))
    restored.restore(graph.snapshot())
    assert graph.stats.given_up == restored.stats.given_up == 7


@pytest.mark.parametrize("within", [None, "10m"])
def test_a_service_still_matches_the_newest_records_of_a_run(within):
    def pattern(failed, succeeded):
        define = {"a": failed, "b": succeeded}
        return recognize("a{5,} b", define, within=within, max_attempts=20)

    for count in range(100, 125):
        graph = tflo.compile(logins(pattern))
        (match,) = fed(Runner(graph), [0] * count + [1])
        assert match["b"] == [count]
        assert 5 <= len(match["a"]) <= 20
    assert graph.stats.given_up > 0


@live
async def test_a_reactor_fires_on_the_success_and_shows_what_it_gave_up():
    build = logins(lambda *both: five_then_success(*both).max_attempts(50))
    window_accumulator("attacks", build, key="user")
    graph, seen = recorder("attacks")
    async with Runtime(graph) as runtime:
        await send(runtime, "attacks", *({"user": 1, "ts": n, "ok": n // 500} for n in range(501)))
        assert not runtime.reactor("r").dead_letters()
        assert seen[-1].value.positions["fail"] == list(range(495, 500))
        assert runtime.accumulators()[0]["given_up"] + len(seen) == 496
