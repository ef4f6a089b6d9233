"""Each error's advice is provoked, read and followed, and must lead to the right value.

Advice on migration, side streams, copies and rejected records is followed in their own tests.
"""

import json
import uuid
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import tflo
from tests.frames import columns_of
from tflo import OutOfOrderPolicy as Policy

ID, BIG, HOUR = uuid.UUID(int=2**127 + 0xABC), 2**53 + 1, timedelta(hours=1)
VIENNA, REPEATED = "Europe/Vienna", datetime(2024, 10, 27, 2, 30)
LOCAL = [REPEATED, REPEATED - HOUR / 3, REPEATED + HOUR / 6]  # 50 and then 30 minutes apart
DAYS = pd.date_range("2026-05-01", periods=3, freq="20h")
DROP = {"policy": Policy.Drop}


def total(t, x):
    return x.cumsum()


def hourly(t, x):
    return x.sum("1h")


def closing(t, x):
    return x.tumbling("10s").sum()


def daily(t, x):
    return x.cumsum().reset(t.now.date().changes())


def graph_of(make=hourly, time=None, **options):
    """`time` has the arguments of `t.timestamp`, whose result is `t.now`."""

    def build(t):
        t.now = time is False or t.timestamp("ts", **({"unit": "s"} if time is None else time))
        return make(t, t.prop("x"))

    return tflo.compile(build, **{"key": "k"} | options)


def frame(**columns):
    return {"k": ["a"] * 3, "ts": [0, 1, 12], "x": [1, 2, 4]} | columns


def run(make=hourly, time=None, options=None, data=None, call=None, **columns):
    """The last column of a run on three records, whose x are 1, 2 and 4."""
    graph, data = graph_of(make, time, **options or {}), frame(**columns) if data is None else data
    return [*columns_of(graph.run(data, flush=True, **call or {})).values()][-1]


def steps(*calls, make=hourly, **options):
    """What the last of some calls on one graph gives, after it has taken the three records."""
    graph = graph_of(make, **options)
    graph.run(frame())
    return [call(graph) for call in calls][-1]


def push(ts, x=8):
    return lambda graph: [row.value for row in graph.push({"k": "a", "ts": ts, "x": x})]


def side(name, make):
    return lambda t, x: make(getattr(t, name)("s").prop("x"))


@tflo.operator(state={"low": np.inf, "high": -np.inf})
def spread(state, x: float) -> float:
    state.low, state.high = min(state.low, x), max(state.high, x)
    return state.high - state.low


def is_large(x) -> bool:
    return x > 1


class Advice(NamedTuple):
    """Each attempt is a function, or the arguments of `run` as a dict or as its `make`."""

    words: str
    wrong: Any
    followed: list[tuple[Any, Any]]
    """For each way that the message offers, an attempt and its value."""


def advice(words, wrong, *followed):
    return Advice(words, wrong, list(zip(followed[::2], followed[1::2], strict=True)))


def made(make, **more):
    return {"make": make, **more}


SUMS, EVEN = [1, 3, 7], {"ts": DAYS, "time": {}}
FLAGS = made(lambda t, x: x.cumsum(where=t.field("f")))
BACK = {"ts": [10, 7, 12]}
BY_KEY = made(closing, k=["a", "a", "b"], ts=[0, 12, 1])
FAR = made(lambda t, x: x.tumbling("10s", empty=True).sum(), ts=[0, 10**9, 12])
SIDE = {"call": {"sources": {"s": frame(x=[8, 16, 32])}}}
SHOPS = {"k": ["a", "b", "a"], "shop": [1, 1, 1]}
NOON = [datetime(2024, 5, 1, hour, tzinfo=ZoneInfo(VIENNA)) for hour in (1, 12, 23)]
INDEXED = pd.DataFrame({"k": "a", "x": [1, 2, 4]}, DAYS)
BY_SHOP = made(lambda t, x: x.cumsum().over("shop"), **SHOPS)
SHARD = {"options": {"router": tflo.HashShard(0, 1)}}
LOCAL_DAYS = {"ts": NOON, "time": {"tz": VIENNA}}

# fmt: off
ADVICE = [
    # What is given to the graph.
    advice("Give records to tflo.stream", {"data": [{"k": "a", "ts": 0, "x": 1}]},
           lambda: list(tflo.stream([{"k": "a", "ts": 0, "x": 1}]).through(graph_of())),
           [("a", 0, 1)]),
    advice("Give one record to graph.push, and a frame to graph.run", lambda: tflo.stream(INDEXED),
           lambda: steps(push(13)), [15], {}, SUMS),
    advice("Give records one at a time", lambda: graph_of().push([{"k": "a", "ts": 0, "x": 1}]),
           lambda: steps(push(13)), [15]),
    advice("as with json.loads", lambda: graph_of().push('{"k": "a", "ts": 0, "x": 1}'),
           lambda: graph_of().push(json.loads('{"k": "a", "ts": 0, "x": 1}')), [("a", 0, 1)]),
    advice("Did you mean 'x'?", made(lambda t, x: t.prop("xx").sum("1h")), {}, SUMS),
    advice("frame.rename_axis('ts')", {"data": INDEXED},
           {"data": INDEXED.rename_axis("ts")}, [1, 2, 4]),
    advice("frame.rename_axis(['ts', 'k'])",
           {"data": (both := INDEXED.set_index("k", append=True))},
           {"data": both.rename_axis(["ts", "k"])}, [1, 2, 4]),
    advice(
        "frame.stack(1).rename_axis([frame.index.name, 'key']) with key='key'",
        {
            "data": (wide := pd.DataFrame({("x", "a"): [1], ("x", "b"): [2]}).rename_axis("ts")),
            "options": {"key": None},
        },
        lambda: run(data=wide.stack(1).rename_axis(["ts", "key"]), options={"key": "key"}),
        [1, 2],
    ),
    advice("Convert it first, or read text with t.field", {"x": ["1", "2", "4"]}, {}, SUMS,
           made(lambda t, x: t.field("x"), x=list("124")), list("124")),
    advice("t.prop(name, round=True)", {"x": [BIG] * 3},
           made(lambda t, x: t.field("x"), x=[BIG] * 3), [BIG] * 3,
           made(lambda t, x: t.prop("x", round=True).sum("1h"), x=[BIG] * 3),
           [2**53 * n for n in (1, 2, 3)]),
    advice("Keep the column as ints or as text", {"k": np.array([BIG, BIG - 1, BIG], float)},
           {"k": [BIG, BIG - 1, BIG]}, [1, 2, 5]),
    advice("with int() or str()", {"k": [7, "7", 7]}, {"k": [7, int("7"), 7]}, SUMS),
    advice("uuid.UUID(text), uuid.UUID(bytes=data)", {"k": [ID, ID.hex, ID.bytes]},
           {"k": [ID, uuid.UUID(ID.hex), uuid.UUID(bytes=ID.bytes)]}, SUMS),
    advice("date.fromisoformat(text[:10])",
           {"k": [(day := date(2026, 5, 1)), day, DAYS[0].isoformat()]},
           {"k": [day, day, date.fromisoformat(DAYS[0].isoformat()[:10])]}, SUMS),
    advice("as with .dt.date", {"k": DAYS}, {"k": DAYS.to_series().dt.date}, [1, 3, 4]),
    *(
        advice(
            f"t.field('f') == {yes!r}, or give the field bools",
            FLAGS | {"f": [no, yes, yes]},
            made(lambda t, x, yes=yes: x.cumsum(where=t.field("f") == yes), f=[no, yes, yes]),
            [0, 2, 6],
            FLAGS | {"f": [False, True, True]},
            [0, 2, 6],
        )
        for no, yes in [("no", "yes"), ("False", "True"), (b"N", b"Y")]
    ),
    advice("t.field('f') == b'Y'",
           lambda: graph_of(**FLAGS).push({"k": "a", "ts": 0, "x": 1, "f": b"Y"}),
           made(lambda t, x: x.cumsum(where=t.field("f") == b"Y"), f=[b"Y"] * 3), SUMS),
    advice("t.field('f') != 0", FLAGS | {"f": [0, 2, 1]},
           made(lambda t, x: x.cumsum(where=t.field("f") != 0), f=[0, 2, 1]), [0, 2, 6]),
    # Times and their order.
    advice('t.timestamp("ts", unit="ms")', {"time": {}},
           {"time": {"unit": "ms"}, "ts": [0, 1, 3600_000]}, [1, 3, 6]),
    advice('as in "2026-03-04T12:30:00Z"', {"ts": ["4 March 2026"] * 3},
           {"ts": ["2026-03-04T12:30:00Z"] * 3}, SUMS),
    advice("Load the column as float64 or as ints",
           {"ts": (ts := np.array([0, 1, 3600]) + 1777622400).astype("f4")}, {"ts": ts}, [1, 3, 6],
           {"ts": ts.astype("f8")}, [1, 3, 6]),
    advice('Buffer("5s") or OutOfOrderPolicy.Drop. A Buffer drops a record that is later', BACK,
           {"ts": [7, 10, 12], "x": [2, 1, 4]}, [2, 3, 7],
           BACK | {"options": {"policy": Policy.Buffer("5s")}}, [3, 2, 7],
           BACK | {"options": DROP}, [1, None, 5]),
    advice('sorted by key, use clock="key"', BY_KEY,
           lambda: sorted(run(**BY_KEY, options={"clock": "key"})), [1, 2, 4]),
    advice("which a graph with a ttl needs. Sort by time", BY_KEY | {"options": {"ttl": "1h"}},
           made(closing, k=list("aba"), x=[1, 4, 2], options={"ttl": "1h"}), [1, 4, 2]),
    advice("Remove such records, or use OutOfOrderPolicy.Drop", {"ts": [0, None, 2]},
           {"ts": [0, None, 2], "options": DROP}, [1, None, 5]),
    advice("set max_jump and use OutOfOrderPolicy.Drop", FAR,
           FAR | {"options": DROP | {"max_jump": "1h"}}, [1, 4]),
    advice("run the records before it, and then advance to it. If not, use OutOfOrderPolicy.Drop",
           {"ts": [0, 1, 900], "options": {"max_jump": "1m"}},
           lambda: steps(lambda graph: graph.advance(900), push(900), max_jump="1m"), [15],
           {"ts": [0, 1, 900], "options": DROP | {"max_jump": "1m"}}, [1, 3, None]),
    advice("Give the time to move it to",
           lambda: steps(lambda graph: graph.advance(HOUR), make=closing),
           lambda: steps(lambda graph: graph.advance(3612), make=closing), [("a", 20, 4)]),
    advice('tz="<their zone>" with ambiguous="order"', {"ts": LOCAL},
           {"ts": LOCAL, "time": {"tz": VIENNA, "ambiguous": "order"}}, [1, 3, 6]),
    advice(
        'Give t.timestamp ambiguous="order"',
        {"ts": LOCAL, "time": {"tz": VIENNA}},
        {
            "ts": [REPEATED, REPEATED, REPEATED + HOUR],
            "time": {"tz": VIENNA, "ambiguous": "distinct"},
        },
        [1, 2, 4],
        {"ts": sorted(LOCAL), "time": {"tz": VIENNA, "ambiguous": "latest"}},
        SUMS,
    ),
    advice("give them their offset",
           {"ts": [(gap := datetime(2024, 3, 31, 2, 30))] * 3, "time": {"tz": VIENNA}},
           {"ts": [gap.replace(tzinfo=UTC)] * 3, "time": {"tz": VIENNA}}, SUMS),
    advice(f'tz="{VIENNA}" for local days, or tz="UTC"', made(daily, ts=NOON),
           made(daily, **LOCAL_DAYS), SUMS, made(daily, ts=NOON, time={"tz": "UTC"}), [1, 2, 6]),
    advice(f"such as '{VIENNA}'", made(daily, ts=NOON, time={"tz": "europe/viena"}),
           made(daily, **LOCAL_DAYS), SUMS),
    advice(
        "Give the queries' times a zone or an offset",
        (ordered := {"ts": LOCAL, "time": {"tz": VIENNA, "ambiguous": "order"}})
        | {"call": {"at": {"k": ["a"], "ts": [REPEATED]}}},
        ordered | {"call": {"at": {"k": ["a"], "ts": ["2024-10-27T02:25:00+01:00"]}}},
        [3],
    ),
    advice("peek at the latest time or later",
           lambda: steps(lambda graph: graph.peek({"k": "a", "ts": 5})),
           lambda: steps(lambda graph: graph.peek({"k": "a", "ts": 12}).value), 7),
    advice('Call t.timestamp("name") in build', {"time": False}, {}, SUMS),
    # Windows and options.
    advice('Use days, as in "30d". For minutes, write "5m"', made(lambda t, x: x.sum("5M")),
           made(lambda t, x: x.sum("5m"), ts=[0, 1, 300]), [1, 3, 6],
           made(lambda t, x: x.sum("30d"), **EVEN), SUMS),
    advice('"1h30m"', made(lambda t, x: x.sum("1:30")),
           made(lambda t, x: x.sum("1h30m"), ts=[0, 1, 5400]), [1, 3, 6]),
    advice('as in "1d" or "18mo". Minutes are m', made(lambda t, x: x.tumbling("1M").sum()),
           made(lambda t, x: x.tumbling("1m").sum(), ts=[0, 59, 60]), [3, 4]),
    advice('as in "24h", or start them every="1d"',
           made(lambda t, x: x.tumbling("1d", every="12h").sum(), **LOCAL_DAYS),
           made(lambda t, x: x.tumbling("24h", every="12h").sum(), **LOCAL_DAYS), [1, 7, 6],
           made(lambda t, x: x.tumbling("1d", every="1d").sum(), **LOCAL_DAYS), [7]),
    advice("Pass a longer every=", made(lambda t, x: x.tumbling("20s", every="1us").sum()),
           made(lambda t, x: x.tumbling("20s", every="10s").sum()), [3, 7, 4]),
    advice('Leave out every=, or use a sliding window, as in x.sum("1h")',
           made(lambda t, x: x.tumbling("10s", every="5s").so_far().sum()),
           made(lambda t, x: x.tumbling("10s").so_far().sum()), [1, 3, 4], {}, SUMS),
    advice("Make the ttl at least as long", {"options": {"ttl": "1m"}},
           {"options": {"ttl": "1h"}}, SUMS),
    advice('leave out clock="key"', {"options": {"ttl": "1h", "clock": "key"}},
           {"options": {"ttl": "1h"}}, SUMS, {"options": {"clock": "key"}}, SUMS),
    advice('Sort the input by time, and leave out clock="key"',
           BY_SHOP | {"options": {"clock": "key"}}, BY_SHOP, SUMS),
    advice("Add that to the over, or leave out the router", BY_SHOP | SHARD,
           made(lambda t, x: x.cumsum().over("shop", "k"), **SHOPS) | SHARD, [1, 2, 5],
           BY_SHOP, SUMS),
    advice('as in over("shop")', made(lambda t, x: x.cumsum().over(t.field("shop"))),
           BY_SHOP, SUMS),
    advice("Use a sliding window, or make this the key",
           made(lambda t, x: closing(t, x).over("shop")),
           made(closing, **SHOPS, options={"key": "shop"}), [3, 4]),
    advice("Call over on the value from which the event is made",
           made(lambda t, x: x.cumsum().when(x > 1).over("shop")),
           made(lambda t, x: x.cumsum().over("shop").when(x > 1), **SHOPS), [3, 7]),
    advice("Use t.source", made(side("table", lambda x: x.sum("1h"))),
           made(side("source", lambda x: x.sum("1h"))) | SIDE, [8, 24, 56]),
    advice("for values that have no time, use t.table",
           made(side("source", lambda x: x), time=False),
           made(side("table", lambda x: x), time=False) | SIDE, [32] * 3),
    # Expressions.
    advice("write a < x < b as (a < x) & (x < b)", made(lambda t, x: 1 < x < 3),
           (within := made(lambda t, x: (x > 1) & (x < 3))), [0, 1, 0]),
    advice("comparisons need parentheses", made(lambda t, x: x > 1 & x), within, [0, 1, 0]),
    advice("(x == 6) | (x == 7)", made(lambda t, x: x.is_in([1, 4])),
           made(lambda t, x: (x == 1) | (x == 4)), [1, 0, 1]),
    advice("Compare ids with t.field", made(lambda t, x: x == BIG),
           made(lambda t, x: t.field("x") == BIG, x=[BIG, BIG - 1, 0]), [1, 0, 0]),
    advice(
        "is_absent()",
        made(lambda t, x: t.field("x") == None),  # noqa: E711
        made(lambda t, x: t.field("x").is_absent(), x=[1, None, 4]),
        [0, 1, 0],
    ),
    advice("Annotate its function with -> bool, or compare the result",
           made(lambda t, x: x.cumsum(where=x.map(lambda v: v > 1))),
           made(lambda t, x: x.cumsum(where=x.map(is_large))), [0, 2, 6],
           made(lambda t, x: x.cumsum(where=x.map(lambda v: v > 1) == 1)), [0, 2, 6]),
    advice("Leave out jit=True", made(lambda t, x: x.map(lambda v: len(json.dumps(v)), jit=True)),
           made(lambda t, x: x.map(lambda v: len(json.dumps(v)))), [3] * 3),
    advice("use @tflo.operator", made(lambda t, x: x.scan((0, 0), max)),
           made(lambda t, x: spread(x)), [0, 1, 3]),
    advice("Use the field itself for an id, or return a float",
           made(lambda t, x: t.field("x").map(int), x=[BIG] * 3),
           made(lambda t, x: t.field("x").map(float), x=[BIG] * 3), [2**53] * 3),
    advice("Read a field with get()", made(lambda t, x: x.pulse_width(1.5, "1s", "1m").fill(0)),
           made(lambda t, x: x.pulse_width(1.5, "1s", "1m").get("peak").fill(0), x=[1, 2, 1]), [2]),
    advice("as in now.hour() == 1", made(lambda t, x: t.now.hour == 20),
           (hour := made(lambda t, x: t.now.hour() == 20, **EVEN)), [0, 1, 0]),
    advice("as in now.hour() == 9", made(lambda t, x: t.now == 9), hour, [0, 1, 0]),
    advice("write now.date().changes()", made(lambda t, x: x.cumsum().reset(t.now.date())),
           made(daily, **EVEN), [1, 3, 4]),
    advice("x != null && x > 0", made(lambda t, x: t.cel("x > 1"), x=[1, None, 4]),
           made(lambda t, x: t.cel("x != null && x > 1"), x=[1, None, 4]), [0, 0, 1]),
    # Results and state.
    advice("give the output another name", made(lambda t, x: {"ts": hourly(t, x)}),
           made(lambda t, x: {"y": hourly(t, x)}), SUMS),
    advice("give keep= a list of the other columns", {"value": SUMS, "call": {"keep": True}},
           {"value": [0] * 3, "call": {"keep": ["x"]}}, SUMS),
    advice("Leave out keep=", {"call": {"at": frame(), "keep": ["x"]}},
           {"call": {"at": frame()}}, [0, 1, 3]),
    advice("Rename one of the two", {"call": {"at": frame(value=SUMS)}},
           {"call": {"at": frame(label=SUMS)}}, [0, 1, 3]),
    advice("Give matrix what this graph's run or peek returned",
           lambda: graph_of().matrix(frame()),
           lambda: (graph := graph_of()).matrix(graph.run(frame())).tolist(), [[1], [3], [7]]),
    advice('Return a comparison such as label == "a"',
           lambda: graph_of(lambda t, x: t.field("x")).features,
           lambda: graph_of(lambda t, x: t.field("x") == "a").features, ["value"]),
    advice("Call it once for each value",
           lambda: steps(lambda graph: graph.forget({"k": ["a", "b"]})),
           lambda: steps(lambda graph: [graph.forget({"k": k}) for k in "ab"]), [1, 0]),
    advice("Compile a new one", lambda: steps(tflo.Graph.flush, push(13)),
           lambda: steps(push(13)), [15]),
]
# fmt: on


def attempt(what):
    return what() if callable(what) else run(**what)


@pytest.mark.parametrize(("words", "wrong", "followed"), ADVICE, ids=[a.words[:40] for a in ADVICE])
def test_following_the_advice_gives_the_right_value(words, wrong, followed):
    with pytest.raises((tflo.TfloError, TypeError, ValueError)) as raised:
        attempt(wrong)
    assert words in str(raised.value)
    for way, expected in followed:
        assert attempt(way) == expected


def test_following_the_advice_on_snapshots(tmp_path):
    old, path = graph_of(policy=Policy.Buffer("5s")), tmp_path / "state"
    old.run(frame())
    old.save(path)
    with pytest.raises((tflo.SnapshotError, TypeError), match="For a file, use load"):
        old.restore(str(path))
    with pytest.raises(tflo.SnapshotError, match=r"Compile it with OutOfOrderPolicy\.Buffer"):
        graph_of().load(path)
    new = graph_of(policy=Policy.Buffer("5s"))
    new.load(path)
    assert new.flush() == [("a", 12, 7)]
