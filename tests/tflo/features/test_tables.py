"""A table is a side source with no time."""

import polars as pl
import pytest

import tflo
from tests.interfaces import plain, restarted
from tests.tflo.features.jobs import (
    FEEDS,
    MISSING,
    WARMING,
    compiled,
    fraud,
    limit,
    output,
    pay,
    pushed,
    ran,
)
from tflo import OutOfOrderPolicy

each_feed = pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)


@each_feed
def test_a_key_reads_its_last_row_and_fill_covers_the_others(feed):
    table = [limit("a", 1), limit("b", 1), limit("a", 9), limit("b", None), limit(None, 1)]
    rows = feed(compiled(), [*table, *(pay(card, amount=6) for card in "abc"), pay("c", amount=5)])
    assert output("limit", rows) == [9, MISSING, WARMING, WARMING]
    assert output("too_much", rows) == [False, True, True, False]


def test_a_row_takes_effect_as_it_arrives_or_before_the_frame():
    arrived = [pay(ts=0), limit(limit=2), pay(ts=1), limit(limit=3), pay(ts=1)]
    assert output("limit", pushed(compiled(), arrived)) == [WARMING, 2, 3]
    assert output("limit", ran(compiled(), arrived)) == [3, 3, 3]


def test_a_row_does_not_wait_in_a_buffer():
    graph = compiled(policy=OutOfOrderPolicy.Buffer("5s"))
    assert pushed(graph, [pay(ts=0), limit(limit=2)]) == []
    assert graph.peek({"card": "a"}).value["limit"] == 2
    assert output("limit", plain(graph.flush())) == [2]


@each_feed
def test_no_ttl_forgets_a_row_but_it_does_forget_the_rest_of_the_key(feed):
    graph = compiled(ttl="20s")
    feed(graph, [limit("a", 2), limit("b", 3), pay("a", ts=0), pay("c", ts=500)])
    graph = restarted(graph, fraud, "card", ttl="20s")
    rows = feed(graph, [pay("a", ts=1000), pay("b", ts=2000), pay("c", ts=2000)])
    assert output("limit", rows) == [2, 3, WARMING]
    assert output("previous", rows) == [WARMING] * 3


def lookups(t):
    shops = t.table("shops")
    return {
        "town": shops.field("town").over("shop"),
        "is_local": shops.field("town").over("shop") == t.field("town"),
        "fee": t.prop("amount") * shops.prop("fee").over("shop"),
        "old_fee": shops.prop("fee").prev().over("shop"),
    }


SHOPS = [
    {"shop": 1, "town": "Oslo", "fee": 2.0},
    {"shop": 2, "town": "Rome", "fee": 3.0},
    {"shop": 1, "town": "Bern", "fee": 4.0},
]
VISITS = [{"card": "a", "shop": shop, "town": "Rome", "amount": 10.0} for shop in (1, 2, 3, None)]
LOOKED_UP = {
    "town": ["Bern", "Rome", WARMING, MISSING],
    "is_local": [False, True, WARMING, MISSING],
    "fee": [40, 30, WARMING, MISSING],
    "old_fee": [2, WARMING, WARMING, MISSING],
}


def test_a_table_under_an_over_needs_neither_the_graphs_key_nor_any_time():
    graph = compiled(lookups)
    pushed(graph, [("shops", shop) for shop in SHOPS])
    rows = pushed(restarted(graph, lookups, "card"), [(None, visit) for visit in VISITS])
    assert {name: output(name, rows) for name in LOOKED_UP} == LOOKED_UP

    result = compiled(lookups).run(pl.DataFrame(VISITS), sources={"shops": pl.DataFrame(SHOPS)})
    for name, values in LOOKED_UP.items():
        assert result[name].to_list() == [None if v in (WARMING, MISSING) else v for v in values]


def test_a_label_of_a_table_that_looks_like_one_it_is_compared_with_is_refused():
    graph = compiled(lookups)
    graph.push({**SHOPS[0], "town": 7}, source="shops")
    with pytest.raises(tflo.FieldError):
        graph.push({**VISITS[0], "town": "7"})


def test_a_duration_over_a_table_is_refused():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.table("limits").prop("limit").mean("1h")

    with pytest.raises((TypeError, ValueError), match="table"):
        compiled(build)
