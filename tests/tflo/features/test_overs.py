"""`over` keeps an expression's state by other fields than the graph's key."""

import itertools
import random

import polars as pl
import pytest

import tflo
from tests.frames import LIBRARIES
from tests.interfaces import plain
from tests.tflo.features.jobs import (
    FEEDS,
    LATE,
    MISSING,
    WARMING,
    alerts,
    arrivals,
    compiled,
    frame,
    fraud,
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
from tests.tflo.features.model import Model
from tflo import HashShard, OutOfOrderPolicy

each_feed = pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)


def test_it_equals_the_over_of_polars():
    draw = random.Random(0)
    payments = frame(
        [
            payment(draw.choice("abcde"), draw.choice("stu"), 2 * n + n % 2, draw.uniform(1, 9))
            for n in range(400)
        ]
    )
    amount, time = pl.col("amount"), pl.from_epoch("ts", "s")
    shop_mean = amount.rolling_mean_by("time", "20s").over("shop")
    expected = payments.with_columns(time=time, one=1.0).with_columns(shop_mean=shop_mean)
    expected = expected.select(
        spent=amount.rolling_sum_by("time", "10s").over("card"),
        shop_spent=amount.rolling_sum_by("time", "10s").over("shop"),
        shop_previous=amount.shift().over("shop"),
        unusual=amount / pl.col("shop_mean"),
        dearest_shop=pl.col("shop_mean").rolling_max_by("time", "10s").over("card"),
        visits=pl.col("one").rolling_sum_by("time", "15s").over("card", "shop"),
        traffic=pl.col("one").rolling_sum_by("time", "5s"),
    )
    result = compiled().run(payments)
    for column in expected:
        assert result[column.name].to_list() == pytest.approx(column.to_list()), column.name


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_models_rows(library):
    arrived = arrivals(200)
    assert rounded(ran(compiled(), arrived, library)) == rounded(Model().run(arrived))


def index_return(t):
    change, is_index = t.prop("price").delta(), t.field("symbol") == "index"
    return {
        "index": change.over("symbol").filter(is_index).forward_fill().over(),
        "own": change,
        "twice": change.over("symbol").over("desk"),
        "by_desk": change.over("symbol").cumsum().over("desk"),
        "filled": t.prop("price").fill(0).over("desk"),
    }


TRADES = [
    {"symbol": symbol, "desk": desk, "price": price}
    for symbol, desk, price in [
        ("index", 1, 100.0),
        ("x", 1, 10.0),
        ("index", 2, 103.0),
        ("x", 2, 11.0),
        ("y", 1, 50.0),
        ("index", 1, 101.0),
        ("y", 1, 57.0),
    ]
]


def test_an_inner_over_wins_for_its_own_part():
    graph = tflo.compile(index_return, key="symbol")
    rows = plain(row for trade in TRADES for row in graph.push(trade))
    assert output("index", rows)[2:] == [3, 3, 3, -2, -2]
    assert output("own", rows) == output("twice", rows) == [WARMING] * 2 + [3, 1, WARMING, -2, 7]
    assert output("by_desk", rows) == [WARMING, WARMING, 3, 4, WARMING, -2, 5]
    result = tflo.compile(index_return, key="symbol").run(pl.DataFrame(TRADES))
    assert result["index"].to_list() == [None, None, 3, 3, 3, -2, -2]
    assert result["by_desk"].to_list() == [None, None, 3, 4, None, -2, 5]


def test_a_null_field_makes_the_whole_over_missing_even_if_it_fills():
    graph = tflo.compile(index_return, key="symbol")
    (row,) = graph.push({"symbol": "x", "desk": None, "price": 1.0})
    assert (row.value["filled"], row.value["twice"]) == (MISSING, MISSING)


@each_feed
def test_a_null_field_touches_only_the_other_keys(feed):
    graph = compiled()
    rows = feed(graph, [pay("a", "s", 0, 1), pay("a", None, 1, 2), pay("a", "s", 2, 4)])
    assert output("shop_spent", rows) == [1, MISSING, 5]
    assert output("visits", rows) == [1, MISSING, 2]
    assert (output("spent", rows), output("traffic", rows)) == ([1, 3, 7], [1, 2, 3])
    assert (graph.stats.keys, graph.stats.over_keys) == (1, 3)


@each_feed
def test_a_null_key_makes_the_whole_row_missing_and_touches_no_over(feed):
    rows = feed(compiled(), [pay(None, "s", 50, 1), pay("a", "s", 2, 4)])
    assert set(rows[0][2].values()) == {MISSING}
    assert (rows[1][2]["shop_spent"], rows[1][2]["traffic"]) == (4, 1)


@each_feed
def test_the_parts_of_a_key_do_not_run_together(feed):
    rows = feed(compiled(), [pay("ab", "c"), pay("a", "bc"), pay("c", "ab"), pay("ab", "c")])
    assert output("visits", rows) == [1, 1, 1, 2]


@each_feed
def test_a_record_is_late_everywhere_even_if_its_keys_are_new(feed):
    arrived = [pay("a", "s", 10), pay("b", "t", 9), pay("b", "t", 10)]
    with pytest.raises(tflo.OutOfOrderError):
        feed(compiled(), arrived)
    graph = compiled(policy=OutOfOrderPolicy.Drop)
    _, late, after = (values for _, _, values in feed(graph, arrived))
    assert set(late.values()) == {LATE}
    assert [after[name] for name in ("spent", "shop_spent", "visits", "traffic")] == [1, 1, 1, 2]
    assert graph.stats.late == 1


@each_feed
def test_the_ttl_applies_to_each_key_by_itself(feed):
    graph = compiled(ttl="20s")
    arrived = [pay("a", "s", 0, 1), pay("b", "s", 20, 2), pay("a", "s", 21, 3)]
    rows = feed(graph, [*arrived, pay("a", "t", 41, 4), pay("a", "s", 42, 5)])
    assert output("previous", rows) == [WARMING, WARMING, WARMING, 3, 4]
    assert output("shop_previous", rows) == [WARMING, 1, 2, WARMING, WARMING]
    graph.advance(1000)
    assert (graph.stats.keys, graph.stats.over_keys) == (0, 0)


def test_a_ttl_shorter_than_a_window_under_an_over_is_refused():
    with pytest.raises(ValueError, match="ttl"):
        compiled(ttl="19s")


def timed(make):
    def build(t):
        t.timestamp("ts", unit="s")
        return make(t, t.prop("amount"))

    return build


@pytest.mark.parametrize(
    "make",
    [
        lambda t, x: x.cross(1).over("shop"),
        lambda t, x: x.silence("1s").over("shop"),
        lambda t, x: (x + x.tumbling("1s").sum()).over("shop"),
        lambda t, x: x.when(x > 1).mean(2).over(),
        lambda t, x: (x + t.source("labels").prop("fraud").tumbling("1s").sum()).over("shop"),
    ],
)
def test_an_event_or_a_timer_is_refused(make):
    with pytest.raises((TypeError, ValueError), match="over"):
        compiled(timed(make))


@pytest.mark.parametrize("fields", [(1,), (None,), ("shop", "shop")])
def test_fields_that_are_not_distinct_names_are_refused(fields):
    with pytest.raises((TypeError, ValueError), match=r"over|field"):
        compiled(timed(lambda t, x: x.sum(2).over(*fields)))


@pytest.mark.parametrize(
    "make", [lambda t, x: x.sum(2).over("shop"), lambda t, x: x - t.source("other").prop("y")]
)
def test_a_watermark_for_each_key_is_refused(make):
    with pytest.raises(ValueError, match="clock"):
        compiled(timed(make), clock="key")


@pytest.mark.parametrize(
    ("key", "fields"), [("card", ["shop"]), ("card", []), (["card", "shop"], ["card"])]
)
def test_a_router_refuses_an_over_that_lacks_a_field_of_the_key(key, fields):
    with pytest.raises(ValueError, match=r"router|shard"):
        tflo.compile(timed(lambda t, x: x.sum(2).over(*fields)), key=key, router=HashShard(0, 2))


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 3)])
@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, OutOfOrderPolicy.Buffer("4s")], ids=str)
def test_n_shards_restart_as_m(before, after, policy):
    def shards(count):
        return [compiled(alerts, router=HashShard(i, count), policy=policy) for i in range(count)]

    arrived = arrivals(400, cards="abcdefgh", labels=False)
    arrived = [(source, record) for source, record in arrived if record["card"]]
    whole, old = compiled(alerts, policy=policy), shards(before)
    for graph in (whole, *old):
        pushed(graph, arrived[:200])
    assert sum(graph.stats.over_keys for graph in old) == whole.stats.over_keys
    expected = pushed(whole, arrived[200:]) + plain(whole.flush())
    for i, graph in enumerate(shards(after)):
        graph.restore([one.snapshot() for one in old])
        rows = pushed(graph, arrived[200:]) + plain(graph.flush())
        assert rows == [row for row in expected if HashShard(i, after).owns(row[0])]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pair
        for one, other in [(7, "7"), ("7", 7)]
        for pair in [
            *itertools.product([pay(shop=one), label(one)], [pay(shop=other), label(other)]),
            *itertools.product(
                [pay(one), report(one), limit(one)], [pay(other), report(other), limit(other)]
            ),
        ]
    ],
    ids=str,
)
def test_keys_that_look_alike_are_refused_in_any_over_and_from_any_source(first, second):
    graph = compiled()
    pushed(graph, [first])
    before = graph.snapshot()
    with pytest.raises(tflo.FieldError):
        pushed(graph, [second])
    assert graph.snapshot() == before


def test_keys_that_look_alike_are_refused_between_the_frames_of_one_call():
    graph, labels = compiled(), pl.DataFrame([label(7)[1]])
    before = graph.snapshot()
    with pytest.raises(tflo.FieldError):
        graph.run(frame([payment(shop="7")]), sources={"labels": labels})
    assert graph.snapshot() == before


def test_a_card_and_a_shop_may_look_alike():
    assert output("visits", pushed(compiled(), [pay(7, "7"), pay(7, "7")])) == [1, 2]


@pytest.mark.parametrize("shop", [{}, {"shop": 1.5}, {"shop": ["s"]}], ids=str)
def test_a_bad_field_of_an_over_is_named_and_changes_nothing(shop):
    graph, record = compiled(), {"card": "new", "ts": 9, "amount": 1.0, **shop}
    pushed(graph, [pay()])
    before = graph.snapshot()
    for feed in (graph.push, lambda one: graph.run(pl.DataFrame([one]))):
        with pytest.raises(tflo.FieldError, match="shop"):
            feed(record)
        assert graph.snapshot() == before


def test_the_fingerprint_covers_overs_and_sources():
    makers = [
        lambda t, x: x.sum(2),
        lambda t, x: x.sum(2).over(),
        lambda t, x: x.sum(2).over("shop"),
        lambda t, x: x.sum(2).over("town"),
        lambda t, x: x.sum(2).over("card", "shop"),
        lambda t, x: t.source("a").prop("amount").sum(2),
        lambda t, x: t.source("b").prop("amount").sum(2),
        lambda t, x: t.source("a", timestamp="at", unit="s").prop("amount").sum(2),
        lambda t, x: t.table("a").prop("amount").sum(2),
    ]
    assert len({compiled(timed(make)).fingerprint() for make in makers}) == len(makers)
    assert compiled(fraud).fingerprint() == compiled(fraud, ttl="1h").fingerprint()
