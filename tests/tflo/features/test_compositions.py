"""Overs and side sources beneath events, and with each kind of key and time."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import tflo
from tests.graphs import ticked
from tests.interfaces import plain, restarted
from tests.memory_checks import checked_memory  # noqa: F401
from tests.tflo.features.jobs import (
    FEEDS,
    WARMING,
    arrivals,
    by_source,
    compiled,
    framed,
    fraud,
    label,
    limit,
    output,
    pay,
    pushed,
    report,
    rounded,
)
from tests.tflo.features.model import Model
from tflo import Cross
from tflo.testing import check
from tflo_cep import Pattern

each_feed = pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)


def watch(t):
    """Events of the card, which read the values of other keys and sources."""
    t.timestamp("ts", unit="s")
    amount, risk = t.prop("amount"), t.source("reports").prop("risk")
    busy, idle = amount.sum("10s").over("shop"), amount.silence("5s")
    return {
        "crowded": busy.cross(5),
        "shop_when_idle": busy.at(idle),
        "risk_when_idle": (risk + 1).at(idle),
        "too_much": amount.cross(t.table("limits").prop("limit")),
        "peak": busy.tumbling("20s").max(),
        "risks": risk.at(amount).cumsum().when(amount > 8),
    }


@each_feed
def test_an_event_of_an_over_has_the_graphs_key(feed):
    arrived = [pay("a", "s", 0, 1), pay("b", "s", 1, 5), pay("a", "s", 2, 1), pay("c", "t", 30)]
    assert ticked(feed(compiled(watch), arrived)) == [
        ("a", 2, {"crowded": Cross.Rising}),
        ("b", 6, {"shop_when_idle": 6, "risk_when_idle": WARMING}),
        ("a", 7, {"shop_when_idle": 7, "risk_when_idle": WARMING}),
        ("a", 20, {"peak": 7}),
        ("b", 20, {"peak": 6}),
    ]


@each_feed
def test_a_timer_reads_a_side_value_that_came_after_the_last_main_record(feed):
    arrived = [report(ts=0, risk=1), pay(ts=0), report(ts=3, risk=2), report(ts=6, risk=9)]
    assert output("risk_when_idle", feed(compiled(watch), arrived)) == [3]


@each_feed
def test_a_detector_steps_on_main_records_with_a_level_from_a_table(feed):
    arrived = [limit(limit=3), pay(ts=0, amount=1), pay(ts=1, amount=3)]
    assert ticked(feed(compiled(watch), arrived)) == [("a", 1, {"too_much": Cross.Rising})]


@each_feed
def test_at_samples_a_side_value_on_the_main_records(feed):
    arrived = [report(ts=0, risk=7), report(ts=0, risk=2), pay(amount=9), pay(ts=1, amount=9)]
    assert output("risks", feed(compiled(watch), arrived)) == [2, 4]


@pytest.mark.parametrize("ttl", [None, "20s"])
@pytest.mark.parametrize(
    "policy", [tflo.OutOfOrderPolicy.Clamp("2s"), tflo.OutOfOrderPolicy.Buffer("3s")], ids=str
)
def test_such_events_are_the_same_however_they_are_fed(policy, ttl):
    main, sources = by_source(arrivals(200, disorder=4, labels=False))
    check(watch, main, sources=sources, key="card", policy=policy, ttl=ttl)


def upper_card(record):
    return record["card"].upper()


@pytest.mark.parametrize("key", [["card"], upper_card], ids=["list", "function"])
def test_side_records_and_peeks_have_their_key_read_as_main_records_do(key):
    arrived = [one for one in arrivals(150) if one[1].get("card", "a")]
    graph, model = tflo.compile(fraud, key=key), Model()
    rows = pushed(graph, arrived[:50])
    graph = restarted(graph, fraud, key)
    result = graph.run(**framed(arrived[50:]))
    assert [row[1:] for row in rounded(rows)] == [r[1:] for r in rounded(model.push(arrived[:50]))]
    assert result["reports"].to_list() == output("reports", model.run(arrived[50:]))
    for asked in ({"card": "a", "shop": "s"}, {"shop": "s"}):
        assert rounded([graph.peek(asked)])[0][2] == rounded([model.peek(asked)])[0][2]


@each_feed
def test_a_graph_with_no_key_has_one_state_beside_its_overs(feed):
    graph = tflo.compile(fraud)
    arrived = [limit("x", 3), report("y", 0, 7), label("s"), pay("a", "s", 1), pay("b", "t", 2)]
    rows = feed(graph, arrived)
    assert [output(name, rows) for name in ("spent", "risk", "limit", "last_label", "visits")] == [
        [1, 2],
        [7, 7],
        [3, 3],
        [1, WARMING],
        [1, 1],
    ]
    assert graph.peek({}).value["spent"] == 2
    assert graph.forget({"card": "a"}) == 1


def test_each_frame_may_have_its_own_type_of_time():
    start = datetime(2024, 3, 31, tzinfo=UTC)

    def times(*seconds):
        return pl.Series([start + timedelta(seconds=n) for n in seconds])

    payments = pl.DataFrame({"card": "a", "shop": "s", "ts": times(1, 3), "amount": [1.0, 2.0]})
    labels = pl.DataFrame({"shop": "s", "ts": times(2).dt.cast_time_unit("ns"), "fraud": 1.0})
    reports = pl.DataFrame({"card": "a", "ts": [start.timestamp() + 2.5], "risk": 7.0})
    asked = times(3, 2, 4).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ms")
    graph, queries = compiled(), pl.DataFrame({"card": "a", "shop": "s", "ts": asked})
    result = graph.run(payments, sources={"labels": labels, "reports": reports}, at=queries)
    assert result.select("spent", "last_label", "risk").rows() == [
        (1, 1, 7),
        (1, None, None),
        (3, 1, 7),
    ]
    assert result["ts"].equals(queries["ts"])
    assert plain([graph.peek({"card": "a"})])[0][1] == start + timedelta(seconds=3)


def test_a_pattern_of_only_side_records_is_refused():
    def build(t):
        t.timestamp("ts", unit="s")
        failed = t.source("logins").prop("failed") == 1
        return Pattern("twice").when(failed).then(failed)

    with pytest.raises(ValueError, match="conditions read only side sources"):
        tflo.compile(build)


@pytest.mark.parametrize("router", [None, tflo.HashShard(0, 1)])
def test_a_side_record_with_no_key_that_feeds_nothing_moves_no_watermark(router):
    def build(t):
        t.timestamp("ts", unit="s")
        total = t.source("reports").prop("risk").sum("10s")
        return total, total.over("card", "shop")

    graph = tflo.compile(build, key="card", router=router)
    graph.push({"card": None, "shop": "s", "ts": 9, "risk": 1}, source="reports")
    assert graph.push({"card": "a", "shop": "s", "ts": 5})[0].value == (0, 0)
