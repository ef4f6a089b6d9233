"""`run(frame, at=queries)` answers each query from the records before its time."""

import random

import pandas as pd
import polars as pl
import pytest

import tflo
from tests.frames import LIBRARIES
from tests.graphs import recent_sum, record
from tests.interfaces import plain
from tests.tflo.features.jobs import (
    LATE,
    MISSING,
    WARMING,
    alerts,
    arrivals,
    compiled,
    frame,
    framed,
    fraud,
    label,
    output,
    pay,
    payment,
    pushed,
    query,
    ran,
    report,
    rounded,
)
from tests.tflo.features.model import Model
from tflo import OutOfOrderPolicy

BUFFER = OutOfOrderPolicy.Buffer("5s")


def queries_among(arrived, count=120):
    """Unsorted queries from before the first record to after the last, many at a record's time."""
    draw, times = random.Random(1), [record["ts"] for _, record in arrived if "ts" in record]
    return [
        query(
            draw.choice([*"abcdz", None]),
            draw.choice([*"stuz", None]),
            draw.choice([*times, times[0] - 9, times[-1] + 3]) + draw.choice([0, 0, 1, 15]),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize("ttl", [None, 20])
@pytest.mark.parametrize("library", LIBRARIES)
def test_unsorted_queries_get_the_models_answers(library, ttl, inclusive):
    arrived, model = arrivals(200), Model(ttl=ttl)
    model.run(arrived)
    queries = queries_among(arrived)
    rows = ran(compiled(ttl=ttl and "20s"), arrived, library, queries, inclusive=inclusive)
    assert rounded(rows) == rounded(model.answer(one, inclusive) for one in queries)


def test_only_inclusive_queries_see_the_records_of_their_own_time():
    arrived = [pay(ts=4, amount=1), label(ts=5), pay(ts=5, amount=2), pay(ts=5, amount=4)]
    for inclusive, expected in [(False, (1, WARMING)), (True, (7, 1))]:
        ((_, _, values),) = ran(compiled(), arrived, at=[query(ts=5)], inclusive=inclusive)
        assert (values["spent"], values["last_label"]) == expected


def test_a_query_keeps_its_columns_and_is_never_a_sample():
    queries = frame([payment(ts=9, amount=100), payment(ts=2, amount=200)])
    queries = queries.with_columns(note=pl.Series([["late"], ["early"]]))
    result = compiled().run(frame([payment(ts=1, amount=1), payment(ts=3, amount=2)]), at=queries)
    assert result.select(queries.columns).equals(queries)
    assert (result["spent"].to_list(), result["unusual"].to_list()) == ([3, 1], [None, None])


def test_pandas_queries_keep_their_index():
    queries = pd.DataFrame([query(ts=9), query(ts=0)], index=["x", "y"])
    result = compiled().run(pd.DataFrame([payment(ts=1)]), at=queries)
    assert result["spent"].to_dict() == {"x": 1, "y": 0}


def test_queries_may_leave_out_the_field_of_an_over():
    result = compiled().run(frame([payment()]), at=frame([query(ts=1)], ("card", "ts")))
    assert (result["spent"].to_list(), result["visits"].to_list()) == ([1], [None])


@pytest.mark.parametrize(
    ("queries", "cause"),
    [
        ({"shop": ["s"], "ts": [1]}, "card"),
        ({"card": ["a"], "shop": ["s"]}, "ts"),
        ({"card": ["a"], "ts": ["soon"]}, "ts"),
        ({"card": [7], "ts": [1]}, "7"),
        ({"card": ["a"], "ts": [1], "spent": [0]}, "spent"),
    ],
)
def test_bad_queries_are_refused_before_the_frame_is_taken(queries, cause):
    graph = compiled()
    before = graph.snapshot()
    with pytest.raises(ValueError, match=cause):
        graph.run(frame([payment("7")]), at=pl.DataFrame(queries))
    assert graph.snapshot() == before


def test_there_may_be_no_queries_or_no_records():
    graph = compiled()
    assert ran(graph, [pay(ts=1)], at=[]) == []
    assert output("spent", ran(graph, [], at=[query(ts=11), query(ts=2)])) == [0, 1]


@pytest.mark.parametrize("build", [fraud, alerts])
@pytest.mark.parametrize("ttl", [None, "20s"])
@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, BUFFER], ids=str)
def test_the_graph_goes_on_as_after_a_plain_run(policy, ttl, build):
    arrived = arrivals(300, disorder=7, labels=build is fraud)
    asked, unasked = (compiled(build, policy=policy, ttl=ttl) for _ in range(2))
    asked.run(**framed(arrived[:200]), at=pl.DataFrame(queries_among(arrived[:200])))
    unasked.run(**framed(arrived[:200]))
    assert asked.stats == unasked.stats
    rows, expected = (pushed(g, arrived[200:]) + plain(g.flush()) for g in (asked, unasked))
    assert rows == expected


@pytest.mark.parametrize("flush", [False, True])
def test_queries_see_records_that_still_wait_in_the_buffer(flush):
    graph = compiled(policy=BUFFER)
    assert pushed(graph, [pay(ts=10, amount=1)]) == []
    arrived = [pay(ts=13, amount=4), report(ts=12, risk=7), pay(ts=11, amount=2)]
    rows = ran(graph, arrived, at=[query(ts=ts) for ts in (14, 11, 12, 13)], flush=flush)
    assert output("spent", rows) == [7, 1, 3, 3]
    assert output("risk", rows) == [7, WARMING, WARMING, 7]
    if not flush:
        rows = pushed(graph, [pay(ts=9, amount=8)]) + plain(graph.flush())
        assert output("spent", rows) == [8, 9, 11, 15]


def test_a_query_before_what_an_earlier_call_took_is_late():
    graph = compiled()
    pushed(graph, [pay(ts=10)])
    before = graph.snapshot()
    with pytest.raises(tflo.OutOfOrderError):
        ran(graph, [pay(ts=12)], at=[query(ts=13), query(ts=9)])
    assert graph.snapshot() == before

    graph = compiled(policy=OutOfOrderPolicy.Drop)
    pushed(graph, [pay(ts=10)])
    rows = ran(graph, [pay(ts=12)], at=[query(ts=13), query(ts=9), query(None, ts=11)])
    assert output("spent", rows) == [2, LATE, MISSING]


def test_a_query_sees_the_side_timers_that_were_due_before_a_later_record():
    arrived = [report(ts=1, risk=2), pay(ts=12), pay(ts=40)]
    rows = ran(compiled(alerts), arrived, at=[query(ts=13), query(ts=9)])
    assert output("reported", rows) == [2, WARMING]
    assert output("idle", rows) == [None, None]


@pytest.mark.parametrize("inclusive", [False, True])
def test_the_records_may_be_sorted_by_key_where_there_is_no_watermark(inclusive):
    draw = random.Random(0)
    records = [record(key, 1000 * n, draw.randrange(9)) for key in "cab" for n in range(0, 90, 3)]
    queries = [{"k": draw.choice("abcz"), "ts": 1000 * draw.randrange(99)} for _ in range(80)]

    def total(k, ts):
        own = (one for one in records if one["k"] == k)
        return sum(one["x"] for one in own if ts - 10_000 < one["ts"] < ts + inclusive)

    graph = tflo.compile(recent_sum, key="k")
    result = graph.run(pl.DataFrame(records), at=pl.DataFrame(queries), inclusive=inclusive)
    assert result["y"].to_list() == [total(**one) for one in queries]
