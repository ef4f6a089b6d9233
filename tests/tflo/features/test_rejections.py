"""A record on which a user's function raises is rejected for every key and source."""

import pytest

from tests.interfaces import plain
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.features.jobs import arrivals, compiled, pay, payment, pushed, query, ran, report
from tflo import OutOfOrderPolicy

UNLUCKY = {"amount": (3, 4), "risk": (5, 6), "limit": (7,)}


def refusing(unlucky):
    def same(x):
        if x == unlucky:
            raise ArithmeticError(f"{x} is unlucky.")
        return x

    return same


def fragile(t):
    """Functions raise under the graph's key and under overs, before and after others step."""
    t.timestamp("ts", unit="s")
    amount, risk = t.prop("amount"), t.source("reports").prop("risk")
    return {
        "spent": amount.sum("10s"),
        "visits": amount.sum("10s").over("card", "shop"),
        "risks": risk.sum("10s"),
        "all_risks": risk.sum("10s").over(),
        "all": amount.map(refusing(3)).sum("10s").over(),
        "own": amount.map(refusing(4)).sum("10s"),
        "all_checked": risk.map(refusing(5)).sum("10s").over(),
        "own_checked": risk.map(refusing(6)).sum("10s"),
        "limits": t.table("limits").prop("limit").map(refusing(7)).cumsum(),
    }


def is_unlucky(arrival):
    return any(arrival[1].get(name) in values for name, values in UNLUCKY.items())


def survived(graph, arrived):
    """The rows of pushing and flushing, and how many errors were raised on the way."""
    rows, errors = [], 0
    for arrival in arrived:
        try:
            rows += pushed(graph, [arrival])
        except ArithmeticError:
            errors += 1
    while True:
        try:
            rows += plain(graph.flush())
        except ArithmeticError:
            errors += 1
        else:
            assert_no_leak(graph)
            return rows, errors


@pytest.mark.parametrize("ttl", [None, "10s"])
@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Error, OutOfOrderPolicy.Buffer("4s")], ids=str)
def test_later_rows_are_those_of_a_stream_without_the_record(policy, ttl):
    arrived = [one for one in arrivals(600, labels=False) if one[1]["card"]]
    if policy.name == "Buffer":  # A rejected record moves the watermark, and tables do not wait.
        arrived.sort(key=lambda arrival: arrival[0] != "limits")
    good = [one for one in arrived if not is_unlucky(one)]
    rows, errors = survived(compiled(fragile, policy=policy, ttl=ttl), arrived)
    assert (rows, 0) == survived(compiled(fragile, policy=policy, ttl=ttl), good)
    assert errors == len(arrived) - len(good)


@pytest.mark.parametrize(
    "bad",
    [pay("new", "new", 99, 3), pay("new", "s", 99, 4), report("new", 99, 5), report("a", 99, 6)],
    ids=str,
)
def test_a_rejected_record_leaves_no_key_and_does_not_move_the_watermark(bad):
    graph, twin = compiled(fragile), compiled(fragile)
    for one in (graph, twin):
        pushed(one, [report(), pay()])
    with pytest.raises(ArithmeticError):
        pushed(graph, [bad])
    assert (graph.stats.keys, graph.stats.over_keys) == (twin.stats.keys, twin.stats.over_keys)
    assert pushed(graph, [pay(ts=1)]) == pushed(twin, [pay(ts=1)])


@pytest.mark.parametrize("amount", UNLUCKY["amount"])
def test_a_peek_raises_what_the_function_raises_and_changes_nothing(amount):
    graph = compiled(fragile)
    pushed(graph, [pay()])
    before = graph.snapshot()
    with pytest.raises(ArithmeticError):
        graph.peek(payment(ts=99, amount=amount))
    assert graph.snapshot() == before
    assert graph.peek(query(ts=1)).value["all"] == 1


@pytest.mark.parametrize("bad", [pay(ts=1, amount=3), report(ts=1, risk=6)], ids=str)
def test_a_graph_goes_on_from_a_snapshot_after_a_frame_has_failed(bad):
    graph = compiled(fragile)
    pushed(graph, [pay()])
    before = graph.snapshot()
    with pytest.raises(ArithmeticError):
        ran(graph, [pay(), bad, pay(ts=2)])
    graph.restore(before)
    assert pushed(graph, [pay(ts=1)])[0][2]["all"] == 2
