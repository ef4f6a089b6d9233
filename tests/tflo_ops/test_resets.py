"""`reset`, for the operators of the table: it gives the rows of a fresh run for each stretch."""

import random
from collections import Counter

import pytest

import tflo
from tests import own_operators
from tests.event_cases import MIXED
from tests.frames import frame_of
from tests.interfaces import FEEDS, bits, in_parts, plain, with_restarts
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.operator_table import STATISTICS
from tests.operator_table.rows import DURATION, PLAIN
from tests.table_cases import COMPILED, FILLING, fused, seeded_stream
from tflo_cep import Pattern, prior
from tflo_ops import finance


def flagged(records, share=0.06):
    """The records, with the field c at 2 where a reset is due."""
    rng = random.Random(1)
    return [{**record, "c": 2.0} if rng.random() < share else record for record in records]


def with_resets(build):
    return lambda t: {name: x.reset(t.prop("c") == 2) for name, x in build(t).items()}


def by_stretches(build, records):
    """The rows of a graph with no reset, in which each stretch between resets is a new key."""
    graph, stretch, rows = tflo.compile(build, key="k"), Counter(), []

    def current(given, before):
        named = ((*key.rsplit("#", 1), ts, value) for key, ts, value in plain(given))
        return [(key, ts, value) for key, n, ts, value in named if int(n) >= before[key]]

    for record in records:
        before = stretch.copy()  # The timers that are due fire before the record resets them.
        stretch[record["k"]] += record["c"] == 2
        rows += current(
            graph.push({**record, "k": f"{record['k']}#{stretch[record['k']]}"}), before
        )
    return rows + current(graph.flush(), stretch)


def with_timers_of_users(t):
    t.timestamp("ts", unit="ms")
    x = t.prop("x")
    rise = Pattern("rise").when(x < -5).then(x > prior(x) + 10).within("9ms")
    return {
        "watchdog": x.pipe(own_operators.watchdog, "4ms"),
        "dwell": x.pipe(own_operators.dwell, 0.0, "2ms"),
        "third": x.tumbling(3).sum().cumsum(),
        "scan": x.scan(0.0, lambda last, x: last / 2 + x),
        "rise": x.cumsum().at(rise),
    }


CASES = [
    *(case for case in fused(STATISTICS) if case.form == DURATION),
    *(case for case in fused(COMPILED) if case.form == PLAIN),
    *FILLING,
    MIXED,
]
BUILDS = {str(case): case.build(case.with_window(8)) for case in CASES}
BUILDS["users"] = with_timers_of_users


@pytest.mark.parametrize("name", BUILDS)
def test_each_stretch_is_a_fresh_run_at_any_cuts_and_across_snapshots(name):
    records, build = flagged(seeded_stream(500)), with_resets(BUILDS[name])
    expected = bits(by_stretches(BUILDS[name], records))
    graph = tflo.compile(build, key="k")
    assert bits(FEEDS["push"](graph, records) + plain(graph.flush())) == expected
    assert_no_leak(graph)
    feeds = ["polars", "push", "through-list"]
    parts = [(feeds[n % 3], records[n : n + 23]) for n in range(0, len(records), 23)]
    assert bits(in_parts(build, parts)) == expected
    assert bits(with_restarts(build, parts)) == expected


def test_discarded_timers_are_not_counted():
    graph = tflo.compile(with_resets(with_timers_of_users), key="k")
    graph.push({"k": "a", "ts": 0, "x": -9.0, "c": 0})
    graph.push({"k": "a", "ts": 0, "x": 0.5, "c": 0})
    assert graph.stats.timers == 3
    graph.push({"k": "a", "ts": 1, "x": None, "c": 2})
    assert graph.stats.timers == 0
    assert graph.advance(100) == graph.flush() == []


def test_a_peek_gives_what_a_push_does():
    build = with_resets(BUILDS["fused-sum-duration"])
    peeked, plain_graph = (tflo.compile(build, key="k") for _ in range(2))
    for record in flagged(seeded_stream(300), share=0.15):
        peeked.peek({**record, "c": 2.0})
        row = peeked.peek(record)
        assert [row] == peeked.push(record) == plain_graph.push(record)
    assert_no_leak(peeked)


@pytest.mark.parametrize("key", ["k", None])
def test_a_long_frame_on_threads_gives_the_rows_of_short_ones(key):
    def build(t):
        t.timestamp("ts", unit="ms")
        return {"sum": t.prop("x").sum(50).reset(t.prop("c") == 2)}

    records = flagged(seeded_stream(1_000, [f"key {n}" for n in range(5)]), share=0.01)
    records = [{**r, "ts": 0, "x": float(n)} for n, r in enumerate(records)]
    frame = frame_of("polars", records).sample(240_000, with_replacement=True, seed=0)
    short = tflo.compile(build, key=key, threads=1)
    expected = [x for part in frame.iter_slices(10_000) for x in short.run(part)["sum"]]
    assert tflo.compile(build, key=key, threads=2).run(frame)["sum"].to_list() == expected


SEVERAL_LINES = {
    "macd": finance.macd,
    "bbands": finance.bbands,
    "stochrsi": finance.stochrsi,
    "stoch": lambda x: finance.stoch(x, x, x),
    "aroon": lambda x: finance.aroon(x, x),
    "supertrend": lambda x: finance.supertrend(x, x, x),
    "deviation_band": lambda x: x.deviation_band(5),
}


@pytest.mark.parametrize("lines_of", SEVERAL_LINES.values(), ids=SEVERAL_LINES)
def test_a_result_with_several_lines_resets_each(lines_of):
    t = tflo.Builder()
    lines, when = lines_of(t.prop("x")), t.prop("c") == 2
    reset = lines.reset(when)
    assert type(reset) is type(lines)
    assert list(map(repr, reset)) == [repr(line.reset(when)) for line in lines]
    with pytest.raises(AttributeError, match=rf"as in result\.{lines._fields[0]}\.over\("):
        lines.over("shop")
