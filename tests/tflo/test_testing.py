"""`tflo.testing.check` passes a sound graph, and says where an unsound one differs."""

import asyncio
import itertools
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import tflo
from tests.own_operators import drawdown
from tflo import OutOfOrderPolicy
from tflo.testing import check

START = datetime(2024, 3, 31, tzinfo=ZoneInfo("Europe/Paris"))
RECORDS = [
    {"k": "abc"[n * n % 3], "ts": n * 3 + n // 10 * 20, "x": None if n % 11 == 5 else n * 7 % 10}
    for n in range(40)
]


def mixed(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return {
        "mean": x.mean("10s"),
        "high": x > 5,
        "session": x.session_tumbling(inactivity_gap="10s"),
        "pulse": x.glitch(5, "4s"),
    }


def windows(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").tumbling("20s")


@pytest.mark.parametrize("build", [mixed, windows])
@pytest.mark.parametrize(
    "time",
    [int, float, lambda s: START + timedelta(seconds=s), lambda s: np.datetime64(s, "s")],
    ids=["int", "float", "datetime", "datetime64"],
)
def test_a_sound_graph_passes(build, time):
    check(build, [{**record, "ts": time(record["ts"])} for record in RECORDS], key="k")


@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, OutOfOrderPolicy.Buffer("5s")], ids=str)
def test_ticks_and_late_and_keyless_records_pass(policy):
    late, keyless, dropped = RECORDS[0], {**RECORDS[20], "k": None}, []
    records = [*RECORDS[:20], tflo.Tick(90), late, keyless, *RECORDS[20:], tflo.Tick(500)]
    check(mixed, records, key="k", policy=policy, on_late=dropped.append)
    assert dropped == [late]


@pytest.mark.parametrize("key", [None, ["k", "site"], lambda r: (r["k"], r["site"])])
def test_each_kind_of_key_passes(key):
    check(windows, ({**record, "site": 1} for record in RECORDS), key=key)


def test_no_records_pass():
    check(windows, [], key="k")


@dataclass
class Trade:
    price: float

    def doubled(self):
        return 2 * self.price


def test_records_that_no_frame_can_stand_for_pass():
    check(lambda t: t.prop(lambda r: r.doubled()).mean(2), [Trade(1.0), Trade(2.0), Trade(4.0)])


def test_it_works_in_a_running_event_loop():
    async def main():
        check(windows, RECORDS, key="k")

    asyncio.run(main())


def test_an_impure_function_is_caught_at_its_first_row():
    calls = itertools.count()
    with pytest.raises(AssertionError, match=r"(?s)A list differs from push at row 0:.*value=0\.0"):
        check(lambda t: t.prop(lambda r: next(calls)), RECORDS)


def test_a_difference_in_frames_names_the_library():
    def build(t):
        return t.prop(lambda r: r["ts"] == 6 and isinstance(r, dict))

    with pytest.raises(AssertionError, match=r"A NumPy frame .* at row 2:"):
        check(build, RECORDS)


def joined(t):
    """A user's operators under an over, on a side source and on a table."""
    t.timestamp("ts", unit="s")
    side = t.source("side", timestamp="at", unit="ms").prop("x")
    return {
        "all": t.prop("x").pipe(drawdown).over(),
        "side": side.pipe(drawdown),
        "listed": t.table("table").prop("x").pipe(drawdown),
    }


SOURCES = {
    "side": [{"k": r["k"], "at": r["ts"] * 1500, "x": r["x"]} for r in RECORDS],
    "table": [{"k": "a", "x": 3}, {"k": "a", "x": 1}],
}


@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, OutOfOrderPolicy.Buffer("5s")], ids=str)
def test_overs_side_sources_and_tables_pass(policy):
    records = [*RECORDS[:8], RECORDS[9], RECORDS[8], tflo.Tick(40), RECORDS[0], *RECORDS[10:]]
    check(joined, records, sources=SOURCES, key="k", policy=policy)
    check(joined, records, sources={**SOURCES, "side": []}, key="k", policy=policy)


def test_a_shard_passes():
    check(mixed, RECORDS, key="k", router=tflo.HashShard(0, 2))


def test_a_peek_that_differs_or_writes_is_caught(monkeypatch):
    peek = tflo.Graph.peek
    monkeypatch.setattr(tflo.Graph, "peek", lambda graph, r: peek(graph, {**r, "x": 1}))
    with pytest.raises(AssertionError, match="A peek before each record differs from push at row"):
        check(mixed, RECORDS, key="k")
    monkeypatch.setattr(tflo.Graph, "peek", lambda graph, record: graph.push(record)[-1])
    with pytest.raises(AssertionError, match="changed the snapshot"):
        check(mixed, RECORDS, key="k")
