"""`peek` gives the row that a record would get, and changes nothing."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tflo
from tests.frames import FRAME_TYPES, LIBRARIES
from tests.graphs import ticked
from tests.interfaces import plain, rows_of_frame
from tests.tflo.features.jobs import (
    LATE,
    MISSING,
    WARMING,
    alerts,
    arrivals,
    compiled,
    frame,
    label,
    limit,
    pay,
    payment,
    pushed,
    query,
    report,
    rounded,
)
from tests.tflo.features.model import Model
from tflo import HashShard, OutOfOrderPolicy

HISTORY = [
    limit("a", 3),
    pay("a", "s", 0, 2),
    label("s", 1),
    report("a", 2, 7),
    pay("b", "s", 4, 6),
]


def after_history(**options):
    graph = compiled(**options)
    pushed(graph, HISTORY)
    return graph


@pytest.fixture
def graph():
    """A graph that the test must leave as it was."""
    graph = after_history()
    before = graph.snapshot(), graph.stats
    yield graph
    assert (graph.snapshot(), graph.stats) == before


@pytest.mark.parametrize("ttl", [None, "20s"])
@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, OutOfOrderPolicy.Clamp("2s")], ids=str)
def test_it_equals_the_push_that_follows(policy, ttl):
    graph = compiled(policy=policy, ttl=ttl)
    for source, record in arrivals(300, disorder=4):
        before = graph.snapshot()
        peeked = [] if source else [graph.peek(record)]
        assert graph.snapshot() == before
        assert repr(graph.push(record, source=source)) == repr(peeked)


def test_without_the_amount_operators_answer_from_what_they_hold(graph):
    assert graph.peek(query("a", "s", 5)) == (
        "a",
        5,
        {
            "spent": 2,
            "previous": 2,
            "shop_spent": 8,
            "shop_previous": 6,
            "unusual": MISSING,
            "dearest_shop": 2,
            "visits": 1,
            "traffic": 1,
            "shop_fraud": 1,
            "last_label": 1,
            "risk": 7,
            "reports": 1,
            "limit": 3,
            "too_much": MISSING,
        },
    )


def test_a_null_is_not_a_field_that_is_left_out(graph):
    assert graph.peek(payment(ts=5, amount=None)).value["spent"] is MISSING


def test_an_over_whose_field_is_left_out_is_missing(graph):
    values = graph.peek({"card": "a", "ts": 5, "amount": 4}).value
    assert [values[name] for name in ("shop_spent", "visits", "shop_fraud")] == [MISSING] * 3
    assert (values["spent"], values["traffic"], values["too_much"]) == (6, 2, True)


@pytest.mark.parametrize("card", [{}, {"card": None}], ids=["left out", "null"])
def test_without_the_graphs_key_all_is_missing(graph, card):
    assert set(graph.peek({"shop": "s", "ts": 5, **card}).value.values()) == {MISSING}


def test_an_unknown_key_answers_as_a_new_one(graph):
    values = graph.peek(query("new", "other", 5)).value
    names = ("spent", "previous", "shop_spent", "visits", "risk", "limit", "traffic")
    assert [values[name] for name in names] == [0, WARMING, 0, 0, WARMING, WARMING, 1]


def test_a_graph_that_has_seen_nothing_answers():
    graph = compiled()
    assert graph.peek({"card": "a"}).value["spent"] == 0
    assert graph.peek({"card": "a", "amount": 2}).value["spent"] == 2
    assert graph.snapshot() == compiled().snapshot()


def test_a_key_that_will_have_expired_answers_as_a_new_one_and_stays():
    graph = after_history(ttl="20s")
    peeked = [graph.peek(query("b", "s", ts)).value for ts in (24, 25, 24)]
    assert [values["previous"] for values in peeked] == [6, WARMING, 6]
    assert [values["last_label"] for values in peeked] == [1, WARMING, 1]
    assert graph.peek(query("a", "s", 999)).value["limit"] == 3


@pytest.mark.parametrize("time", [{}, {"ts": None}], ids=["left out", "null"])
def test_with_no_time_it_is_the_latest(graph, time):
    assert graph.peek({"card": "a", "shop": "s", **time}) == graph.peek(query("a", "s", 4))


def test_a_peek_far_ahead_moves_no_watermark_and_evicts_nothing(graph):
    assert graph.peek(payment(ts=10**6)).value["spent"] == 1
    assert graph.peek(payment(ts=4)).value["spent"] == 3


def test_a_late_time_goes_by_the_policy(graph):
    with pytest.raises(tflo.OutOfOrderError):
        graph.peek(query(ts=3))
    dropped = []
    dropping = after_history(policy=OutOfOrderPolicy.Drop, on_late=dropped.append, max_jump="1m")
    for ts in (3, 65):
        assert set(dropping.peek(query(ts=ts)).value.values()) == {LATE}
    assert (dropped, dropping.stats.late) == ([], 0)
    clamping = after_history(policy=OutOfOrderPolicy.Clamp("1s"))
    assert clamping.peek(query(ts=3)) == ("a", 3, graph.peek(query(ts=4)).value)
    assert clamping.peek(query(ts=2)).value["spent"] is LATE


def test_records_that_wait_in_a_buffer_are_not_seen():
    graph = after_history(policy=OutOfOrderPolicy.Buffer("3s"))
    values = graph.peek(query("a", "s", 9)).value
    assert (values["shop_spent"], values["last_label"], values["risk"]) == (2, 1, WARMING)


def test_no_timer_fires_and_events_are_none():
    graph = compiled(alerts)
    pushed(graph, [report(ts=0, risk=1), pay(ts=1, amount=5)])
    before = graph.snapshot()
    row = graph.peek(payment(ts=14, amount=5))
    assert ticked([row]) == [("a", 14, {"visits": 2, "limit": WARMING, "reported": WARMING})]
    assert graph.snapshot() == before


def test_a_key_of_another_shard_is_refused():
    router = HashShard(0, 2)
    graph = compiled(alerts, router=router)
    own, other = (next(c for c in "abcdefgh" if router.owns(c) is side) for side in (True, False))
    assert graph.peek(query(own)).value["visits"] == 0
    for asked in (query(other), pl.DataFrame([query(own), query(other)])):
        with pytest.raises((tflo.TfloError, ValueError), match=r"shard|router|own"):
            graph.peek(asked)


@dataclasses.dataclass
class Visit:
    card: str
    shop: str
    ts: int


def test_objects_may_leave_fields_out(graph):
    assert graph.peek(Visit("a", "s", 5)) == graph.peek(query("a", "s", 5))
    assert graph.peek(SimpleNamespace(card="a")) == graph.peek({"card": "a"})
    assert graph.peek(SimpleNamespace(**payment(ts=5))) == graph.peek(payment(ts=5))


@pytest.mark.parametrize("bad", [{"amount": "much"}, {"ts": "soon"}, {"shop": 1.5}], ids=str)
def test_a_bad_field_is_named(graph, bad):
    with pytest.raises(tflo.FieldError, match=next(iter(bad))):
        graph.peek({**payment(ts=5), **bad})


def test_keys_that_look_alike_are_refused_but_a_peek_leaves_none_behind():
    graph = compiled()
    graph.peek(payment("7", "8"))
    graph.push(payment(7, 8))
    for asked in (payment("7", 8), payment(7, "8")):
        with pytest.raises(tflo.FieldError):
            graph.peek(asked)
        with pytest.raises(tflo.FieldError):
            graph.peek(pl.DataFrame([asked]))


def test_peeks_of_unknown_keys_take_no_memory(graph):
    sizes = []
    for n in range(3000):
        graph.peek(payment(f"card {n:04}", f"shop {n:04}", 5))
        sizes.append(graph.stats.bytes)
    assert sizes[-1] == sizes[10]


def test_a_flushed_graph_still_answers():
    graph = after_history()
    graph.flush()
    assert graph.peek(query("a", "s", 5)).value["spent"] == 2


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("left_out", [None, "amount", "shop"])
def test_each_row_of_a_frame_is_answered_by_itself(graph, library, left_out):
    records = [pay("a", "s", 30), pay("a", "s", 5), pay("a", "s", 5), pay("new", "new", 6)]
    records += [pay("new", "new", 6), pay(None, "s", 4), pay("b", None, 7, None)]
    asked = [{k: v for k, v in record.items() if k != left_out} for _, record in records]
    model = Model()
    model.push(HISTORY)
    result = graph.peek(frame(asked, asked[0], library), reasons=True)
    assert isinstance(result, FRAME_TYPES[library])
    assert rounded(rows_of_frame(result, "card")) == rounded(map(model.peek, asked))
    assert rounded(plain(map(graph.peek, asked))) == rounded(map(model.peek, asked))


def test_a_frame_may_be_empty_lack_the_time_or_have_an_index(graph):
    assert graph.peek(frame([])).height == 0
    result = graph.peek(pd.DataFrame({"card": ["b", "a"]}, index=[8, 3]))
    assert result["spent"].to_dict() == {8: 6, 3: 2}


@pytest.mark.parametrize("rows", [1, 60_000], ids=["pushes", "long frames"])
def test_peeks_from_other_threads_see_whole_calls_and_nobody_raises(rows):
    graph, done, calls = compiled(), threading.Event(), 3000 if rows == 1 else 8
    columns = {name: np.zeros(rows, np.int64) for name in ("card", "shop", "ts")}
    written = {**columns, "card": np.arange(rows) % 50, "amount": np.ones(rows)}
    asked = {"card": 0, "shop": 0}

    def write():
        for n in range(calls):
            graph.push(payment(n % 50, 0, 0)) if rows == 1 else graph.run(written)

    def read(peek):
        seen = [0]
        while not done.is_set():
            values = peek()
            assert values["shop_spent"] == values["traffic"] >= seen[-1]
            seen.append(values["traffic"])
        assert all(count % rows == 0 for count in seen)

    peeks = [lambda: graph.peek(asked).value] * 2
    peeks.append(lambda: graph.peek(pl.DataFrame([asked])).row(0, named=True))
    with ThreadPoolExecutor(len(peeks)) as pool:
        readers = [pool.submit(read, peek) for peek in peeks]
        try:
            write()
        finally:
            done.set()
    for reader in readers:
        reader.result()
    assert graph.peek(asked).value["traffic"] == graph.stats.records == rows * calls
