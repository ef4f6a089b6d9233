"""`forget` erases every key that has some values, and all that waits for it."""

import pytest

import tflo
from tests.graphs import recent_sum, record, ticked, ys
from tests.interfaces import plain, restarted
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.features.jobs import (
    WARMING,
    alerts,
    compiled,
    fraud,
    label,
    limit,
    output,
    pay,
    pushed,
    query,
    ran,
    report,
)
from tflo import OutOfOrderPolicy

SECRET = "the card that must go"
BUFFER = OutOfOrderPolicy.Buffer("5s")


@pytest.fixture
def graph():
    graph = compiled()
    pushed(graph, [pay("a", "s", 0, 1), pay("a", "t", 0, 2), pay("b", "s", 0, 4), label("s")])
    return graph


def held(graph, card, shop):
    values = graph.peek(query(card, shop, 1)).value
    return [values[name] for name in ("spent", "visits", "shop_spent")]


@pytest.mark.parametrize(
    ("values", "count", "a_at_s", "b_at_s"),
    [
        ({"card": "a"}, 3, [0, 0, 5], [4, 1, 5]),
        ({"shop": "s"}, 3, [3, 0, 0], [4, 0, 0]),
        ({"shop": "s", "card": "a"}, 1, [3, 0, 5], [4, 1, 5]),
        ({"card": "s"}, 0, [3, 1, 5], [4, 1, 5]),
    ],
)
def test_it_erases_the_keys_that_have_all_the_values(graph, values, count, a_at_s, b_at_s):
    before = graph.stats
    assert graph.forget(values) == count
    assert graph.stats.keys + graph.stats.over_keys == before.keys + before.over_keys - count
    for one in (graph, restarted(graph, fraud, "card")):
        assert (held(one, "a", "s"), held(one, "b", "s")) == (a_at_s, b_at_s)
    assert (graph.forget(values), graph.stats.records) == (0, before.records)


@pytest.mark.parametrize("values", [{}, {"amount": 1}, {"crad": "a"}, "a"], ids=str)
def test_what_names_no_key_field_is_refused(graph, values):
    before = graph.snapshot()
    with pytest.raises((TypeError, ValueError), match=r"card|field"):
        graph.forget(values)
    assert graph.snapshot() == before


def test_a_value_that_only_looks_like_a_key_is_refused():
    graph = compiled()
    pushed(graph, [pay(7)])
    with pytest.raises(tflo.FieldError):
        graph.forget({"card": "7"})
    assert graph.forget({"card": 7}) == 2


def test_one_field_of_the_graphs_own_key_is_enough():
    graph = tflo.compile(recent_sum, key=["k", "site"])
    records = [{**record(k), "site": site} for k, site in [("a", 1), ("a", 2), ("b", 1)]]
    for one in records:
        graph.push(one)
    assert graph.forget({"site": 1}) == 2
    assert ys(row for one in records for row in graph.push(one)) == [1, 2, 1]


@pytest.mark.parametrize("ttl", [None, "20s"])
def test_timers_table_values_and_partial_matches_go_too(ttl):
    graph = compiled(alerts, ttl=ttl)
    for card in ("a", "b"):
        pushed(graph, [limit(card, 9), report(card, 0, 1), pay(card, ts=0, amount=5)])
    graph.forget({"card": "a"})
    assert graph.stats.timers == 2
    rows = pushed(graph, [report("a", 1, 2), pay("a", ts=1, amount=5), pay("b", ts=1, amount=5)])
    assert output("limit", rows) == [WARMING, 9]
    assert [match is not None for match in output("twice", rows)] == [False, True]
    graph.forget({"card": "b"})
    assert ticked(graph.advance(99)) == [("a", 10, {"reported": 2}), ("a", 11, {"idle": True})]


def test_buffered_records_go_too():
    graph = compiled(policy=BUFFER)
    pushed(graph, [pay("a", ts=1), report("a", 1), pay("b", ts=2), pay("a", ts=3)])
    graph.forget({"card": "a"})
    rows = pushed(graph, [pay("a", ts=4)]) + plain(graph.flush())
    assert [row[:2] for row in rows] == [("b", 2), ("a", 4)]
    assert (output("shop_spent", rows), output("reports", rows)) == ([1, 2], [0, 0])


@pytest.mark.parametrize("build", [fraud, alerts])
@pytest.mark.parametrize("feed", [pushed, ran])
@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Error, BUFFER], ids=str)
@pytest.mark.parametrize("field", ["card", "shop"])
def test_no_later_snapshot_holds_the_key(build, feed, policy, field):
    graph = compiled(build, policy=policy)
    if field == "card":
        feed(graph, [limit(SECRET), report(SECRET, 0, 0), pay(SECRET, ts=0), pay("b", ts=6)])
    feed(graph, [pay(**{field: SECRET}, ts=7), pay("b", ts=7)])
    assert SECRET.encode() in graph.snapshot()
    graph.forget({field: SECRET})
    assert SECRET.encode() not in graph.snapshot()
    assert_no_leak(graph)
    restarted(graph, build, "card", policy=policy).flush()


def test_a_key_that_is_also_read_as_a_label_leaves_the_snapshot():
    graph = tflo.compile(lambda t: t.field("card").prev(), key="card")
    graph.push({"card": SECRET})
    graph.forget({"card": SECRET})
    assert SECRET.encode() not in graph.snapshot()


@pytest.mark.parametrize("ttl", [None, "20s"])
def test_new_keys_reuse_the_memory_and_none_of_the_state(ttl):
    graph, sizes = compiled(ttl=ttl), []
    for n in range(600):
        card = f"card {n:04}"
        ((_, _, values),) = pushed(graph, [report(card, n), pay(card, "s", n), limit(card)])
        assert (values["spent"], values["visits"], values["limit"]) == (1, 1, WARMING)
        assert graph.forget({"card": card}) >= 2
        sizes.append(graph.stats.bytes)
    assert max(sizes[300:]) <= max(sizes[:300])
