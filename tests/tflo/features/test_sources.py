"""Side sources change state, and main records read it as of their own time."""

import random
from datetime import UTC, datetime

import polars as pl
import pytest

import tflo
from tests.graphs import ticked
from tests.interfaces import plain, rows_of_frame
from tests.tflo.features.jobs import (
    FEEDS,
    LATE,
    MISSING,
    WARMING,
    alerts,
    arrivals,
    compiled,
    frame,
    label,
    limit,
    output,
    pay,
    payment,
    pushed,
    ran,
    report,
    rounded,
)
from tests.tflo.features.model import Model, merged
from tflo import OutOfOrderPolicy

each_feed = pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)


def market(t):
    t.timestamp("ts", unit="ms")
    quotes, price = t.source("quotes"), t.prop("price")
    bid, rate = quotes.prop("bid"), t.source("rates", timestamp="at", unit="s").prop("rate")
    return {
        "spread": price - bid,
        "venue": quotes.field("venue"),
        "fresh": bid.last("5ms"),
        "rate": rate.over(),
        "by_quote": (bid + 1).cumsum(),
        "by_trade": bid.sum(9, min_samples=0, where=price > 0),
        "by_both": (bid * rate).cumsum().over(),
        "last_bid": bid.forward_fill().over(),
    }


def trade(ts, price=10.0, symbol="x"):
    return None, {"symbol": symbol, "ts": ts, "price": price}


def quote(ts, bid, symbol="x", venue="v"):
    return "quotes", {"symbol": symbol, "ts": ts, "bid": bid, "venue": venue}


def rate(at, rate):
    return "rates", {"at": at, "rate": rate}


def market_frames(graph, arrived):
    """Runs a frame for each source. The side sources come in the order of their first records."""
    names = dict.fromkeys(source for source, _ in arrived)
    frames = {name: pl.DataFrame([r for source, r in arrived if source == name]) for name in names}
    return rows_of_frame(graph.run(frames.pop(None), sources=frames, reasons=True), "symbol")


@pytest.fixture(params=[pushed, market_frames], ids=["push", "frame"])
def traded(request):
    return lambda arrived: request.param(tflo.compile(market, key="symbol"), arrived)


def test_it_equals_the_as_of_join_of_polars(traded):
    draw, arrived = random.Random(0), []
    for ts in range(300):
        makers = [quote] * draw.randrange(3) + [trade] * draw.randrange(3)
        arrived += [make(ts, float(draw.randrange(99)), draw.choice("wxyz")) for make in makers]
    trades, quotes = (
        pl.DataFrame([r for source, r in arrived if source == name]) for name in (None, "quotes")
    )

    def joined(**options):
        return trades.join_asof(quotes, on="ts", by="symbol", check_sortedness=False, **options)

    def nullable(name):
        return [None if value is WARMING else value for value in output(name, rows)]

    rows = traded(arrived)
    assert nullable("spread") == (joined()["price"] - joined()["bid"]).to_list()
    assert nullable("venue") == joined()["venue"].to_list()
    assert nullable("fresh") == joined(tolerance=4)["bid"].to_list()


def test_a_null_in_the_last_quote_is_missing_but_its_windows_answer(traded):
    arrived = [trade(0), quote(1, 7.0), trade(1), quote(2, None, venue=None), trade(5), trade(6)]
    rows = traded(arrived)
    assert output("spread", rows) == [WARMING, 3, MISSING, MISSING]
    assert output("venue", rows) == [WARMING, "v", MISSING, MISSING]
    assert output("fresh", rows) == [WARMING, 7, 7, WARMING]


def test_an_operator_steps_on_the_main_records_only_if_it_reads_them(traded):
    rows = traded([quote(0, 1.0), quote(1, 2.0), trade(2), trade(3), trade(4, -1.0)])
    assert output("by_quote", rows) == [5, 5, 5]
    assert output("by_trade", rows) == [2, 4, 4]


def test_an_operator_over_two_side_sources_steps_on_the_records_of_both(traded):
    arrived = [rate(0, 2.0), quote(1, 3.0), trade(2), quote(3, 5.0), trade(4), trade(5)]
    assert output("by_both", traded([*arrived, rate(1, 1.0), trade(1000)])) == [6, 16, 16, 21]


def test_a_source_has_its_own_time_field_and_unit(traded):
    rows = traded([trade(999), rate(1, 2.0), trade(1000), trade(1999), rate(2, 3.0), trade(2001)])
    assert output("rate", rows) == [WARMING, 2, 2, 3]
    assert [ts for _, ts, _ in rows] == [999, 1000, 1999, 2001]


def test_a_side_record_may_give_its_time_as_another_kind_than_the_main_ones(traded):
    rows = traded([trade(999), rate(datetime.fromtimestamp(1, UTC), 2.0), trade(1000)])
    assert [(ts, values["rate"]) for _, ts, values in rows] == [(999, WARMING), (1000, 2)]


def test_a_side_record_with_a_null_key_feeds_the_overs_that_do_not_need_it(traded):
    rows = traded([quote(0, 1.0), quote(1, 2.0, symbol=None), trade(2)])
    assert (output("spread", rows), output("last_bid", rows)) == ([9], [2])


def test_side_records_of_one_time_come_in_the_order_of_the_mapping():
    def by_both(arrived):
        graph = tflo.compile(market, key="symbol")
        pushed(graph, [rate(0, 1.0)])
        return output("by_both", market_frames(graph, [*arrived, trade(1000)]))

    assert by_both([rate(1, 2.0), quote(1000, 3.0)]) == [6]
    assert by_both([quote(1000, 3.0), rate(1, 2.0)]) == [3 + 6]


@each_feed
def test_a_key_with_no_side_record_has_empty_windows(feed):
    ((_, _, values),) = feed(compiled(), [label("t"), report("b"), pay("a", "s")])
    read = [values[name] for name in ("reports", "risk", "shop_fraud", "last_label")]
    assert read == [0, WARMING, WARMING, WARMING]


@each_feed
def test_time_moves_on_between_side_records(feed):
    rows = feed(compiled(), [report(ts=0), report(ts=3), *(pay(ts=ts) for ts in (9, 10, 13))])
    assert (output("reports", rows), output("risk", rows)) == ([2, 1, 0], [1, 1, 1])


def test_side_records_come_first_among_equal_times():
    arrived = [pay(ts=5), report(ts=5, risk=7), pay(ts=5)]
    assert output("risk", ran(compiled(), arrived)) == [7, 7]
    assert output("risk", pushed(compiled(), arrived)) == [WARMING, 7]
    graph = compiled(policy=OutOfOrderPolicy.Buffer("3s"))
    assert output("risk", pushed(graph, arrived) + plain(graph.flush())) == [7, 7]


@each_feed
def test_side_records_are_counted_and_give_no_rows(feed):
    graph = compiled()
    assert feed(graph, [limit("a"), label("s"), label("t"), report("b")]) == []
    stats = graph.stats
    assert (stats.records, stats.late, stats.timers) == (4, 0, 0)


def test_a_source_that_is_left_out_has_no_records_in_that_call():
    graph = compiled()
    ran(graph, [report(ts=1, risk=7), pay(ts=1)])
    assert graph.run(frame([payment(ts=2)]))["risk"].to_list() == [7]


def test_a_call_takes_the_side_records_after_its_last_main_one():
    graph = compiled()
    ran(graph, [pay(ts=1), report(ts=9, risk=7)])
    with pytest.raises(tflo.OutOfOrderError):
        pushed(graph, [pay(ts=8)])
    assert output("risk", pushed(graph, [pay(ts=9)])) == [7]


@each_feed
@pytest.mark.parametrize("late", [label(ts=4), label(ts=None)], ids=["behind", "no time"])
def test_a_late_side_record_goes_by_the_policy(feed, late):
    graph, dropped = compiled(), []
    feed(graph, [pay(ts=5)])
    before = graph.snapshot()
    with pytest.raises(tflo.OutOfOrderError):
        feed(graph, [late])
    assert graph.snapshot() == before

    graph = compiled(policy=OutOfOrderPolicy.Drop, on_late=dropped.append)
    feed(graph, [pay(ts=5)])
    assert output("last_label", feed(graph, [late, pay(ts=5)])) == [WARMING]
    assert ([dict(record) for record in dropped], graph.stats.late) == ([late[1]], 1)


def test_an_unsorted_side_frame_is_refused_and_changes_nothing():
    graph = compiled()
    before = graph.snapshot()
    with pytest.raises(tflo.OutOfOrderError, match="labels"):
        ran(graph, [limit(), pay(ts=1), label(ts=5), label(ts=4), pay(ts=9)])
    assert graph.snapshot() == before


def test_unsorted_frames_are_merged_as_they_stand_under_drop():
    arrived = arrivals(300, disorder=5)
    rows = ran(compiled(policy=OutOfOrderPolicy.Drop), arrived)
    assert LATE in output("spent", rows)
    assert rounded(rows) == rounded(Model().run(arrived))


def test_a_buffer_sorts_every_source():
    arrived = [one for one in arrivals(300, disorder=5) if one[1].get("card", "a")]
    graph = compiled(policy=OutOfOrderPolicy.Buffer("5s"))
    rows = sorted(ran(graph, arrived, flush=True), key=lambda row: row[1])
    in_order = sorted(arrived, key=lambda arrival: arrival[1].get("ts", 0))
    assert rounded(rows) == rounded(Model().run(in_order))


def test_max_jump_holds_for_side_records():
    graph = compiled(policy=OutOfOrderPolicy.Drop, max_jump="1m")
    rows = pushed(graph, [pay(ts=0), report(ts=61), pay(ts=1)])
    assert (output("risk", rows), graph.stats.late) == ([WARMING, WARMING], 1)


@each_feed
def test_an_unknown_source_is_refused_with_the_known_names(feed):
    with pytest.raises((ValueError, TypeError), match=r"(?s)labels.*reports"):
        feed(compiled(alerts), [label()])


@pytest.mark.parametrize("field", ["shop", "ts", "fraud"])
def test_a_side_record_that_lacks_a_needed_field_is_refused(field):
    graph, record = compiled(), {k: v for k, v in label()[1].items() if k != field}
    before = graph.snapshot()
    with pytest.raises(tflo.FieldError, match=field):
        graph.push(record, source="labels")
    with pytest.raises(tflo.FieldError, match=field):
        graph.run(frame([payment()]), sources={"labels": pl.DataFrame([record])})
    assert graph.snapshot() == before


def test_the_position_in_an_error_counts_main_records_only():
    graph = compiled()
    pushed(graph, [label(), limit(), pay(), report()])
    with pytest.raises(tflo.FieldError) as caught:
        graph.push(payment(amount="much"))
    assert caught.value.position == 1


def test_one_name_is_not_both_a_source_and_a_table():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.source("other").prop("x") + t.table("other").prop("x")

    with pytest.raises(ValueError, match="other"):
        compiled(build)


def test_a_side_record_gives_the_rows_of_the_timers_that_it_sets_off():
    graph = compiled(alerts)
    pushed(graph, [report("a", 1, 2), report("a", 2, 3), pay("b", ts=3)])
    assert ticked(pushed(graph, [report("c", 14)])) == [
        ("a", 10, {"reported": 5}),
        ("b", 13, {"idle": True}),
    ]


@each_feed
def test_a_side_event_is_its_last_value_in_main_rows(feed):
    arrived = [report(ts=1, risk=2), pay(ts=9), pay(ts=10), report(ts=11, risk=4), pay(ts=19)]
    rows = feed(compiled(alerts), arrived)
    read = [(ts, values["reported"]) for _, ts, values in rows]
    assert read == [(9, WARMING), (10, 2), (10, 2), (19, 2)]


def test_a_pattern_reads_side_values_and_counts_only_main_records():
    arrived = [report(ts=0, risk=5), pay(ts=1, amount=6), limit(), pay(ts=2, amount=4)]
    arrived += [report(ts=3, risk=3), pay(ts=3, amount=4)]
    *_, match = output("twice", pushed(compiled(alerts), arrived))
    assert match.positions == {"a": [0], "b": [2]}
    assert [dict(record) for record in match.all()] == [arrived[1][1], arrived[-1][1]]
    sources = {"reports": pl.DataFrame([r for source, r in arrived if source == "reports"])}
    result = compiled(alerts).run(frame([r for s, r in arrived if s is None]), sources=sources)
    assert (result["twice_a"].to_list()[-1], result["twice_b"].to_list()[-1]) == ([0], [2])


@pytest.mark.parametrize("ttl", [None, "20s"])
def test_timers_give_the_same_rows_through_frames_and_pushes(ttl):
    def without_matches(rows):
        return [(key, ts, {**values, "twice": None}) for key, ts, values in rows]

    arrived, graph = merged(arrivals(400, labels=False)), compiled(alerts, ttl=ttl)
    expected = without_matches(pushed(graph, arrived) + plain(graph.flush()))
    assert without_matches(ran(compiled(alerts, ttl=ttl), arrived, flush=True)) == expected
