"""Declaring reactors and graphs: what is refused, and what is registered."""

import pytest

from tflo.reactor import ComputationGraphBuilder, TopologyError, node, reactor, registry


@pytest.fixture(autouse=True)
def known():
    with registry.isolated() as own:
        reactor(name="r", accumulators=["a", "b"])(type("R", (), {}))
        yield own


def build(graph, functions, on="r"):
    with ComputationGraphBuilder("g", reactor=on, graph=graph) as builder:
        for name, function in functions:
            node(function, name=name)
    return builder


@pytest.mark.parametrize(
    ("graph", "names", "message"),
    [
        ({"x": {}}, "", "'x' is in its topology, but no function"),
        ({"x": {"next": "y"}}, "x", "'y' is in its topology, but no function"),
        ({"x": {}}, "xy", "'y' is a @node, but is not referenced"),
        ({"x": {}}, "xx", "duplicate"),
        ({}, "", "no entry nodes"),
        ({"x": {"next": "x"}}, "x", "no entry nodes.*cycle: x -> x"),
        (
            {"w": {}, "x": {"next": "y"}, "y": {"next": "z"}, "z": {"routes": {"T": ["y", "w"]}}},
            "wxyz",
            r"cycle: z -> y -> z\.",
        ),
        ({"x": {"routes": {}}}, "x", "at least one variant"),
        ({"x": {"routes": {"T": []}}}, "x", "leads to no node"),
        ({"x": {"routes": {1: "y"}}}, "xy", "A tag is text"),
        ({"x": {"routes": {"T": "y"}, "next": "y"}}, "xy", "both"),
        ({"x": {"next": ["y", "y"]}}, "xy", "duplicate"),
        ({"x": {"next": 3}}, "x", "a name or a list"),
        ({"x": {"inputs": ["c"]}}, "x", "'c', which the reactor 'r' lacks"),
        ({"x": {"input": ["a"]}}, "x", "unknown fields"),
        ({"x": "y"}, "x", "must be a dict"),
        (["x"], "x", "must be a dict"),
    ],
)
def test_a_bad_topology_is_refused(graph, names, message, known):
    with pytest.raises(TopologyError, match=message):
        build(graph, [(name, lambda *_: None) for name in names])
    assert not known.graphs


@pytest.mark.parametrize("function", [lambda a: 0, lambda a, b, c: 0, lambda a, b, *, c: 0])
def test_arguments_that_do_not_fit_are_refused(function):
    with pytest.raises(TopologyError, match=r"arguments of y.*\['a', 'x'\]"):
        build({"x": {"next": "y"}, "y": {"inputs": ["a"]}}, [("x", lambda: 0), ("y", function)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "when_some"}, "unknown reaction mode 'when_some'"),
        ({"strategy": "oldest"}, "unknown input strategy"),
        ({"criteria": ["c"]}, "criteria"),
        ({"criteria": []}, "never fire"),
        ({"accumulators": []}, "at least one"),
        ({"accumulators": ["a", "a"]}, "twice"),
        ({"accumulators": [3]}, "A source is"),
        ({"key": 3}, "key=3"),
        ({"retries": -1}, "retries"),
        ({"capacity": 0}, "capacity"),
        ({"name": ""}, "name"),
    ],
)
def test_a_bad_reactor_is_refused(options, message):
    with pytest.raises(TopologyError, match=message):
        reactor(**{"name": "r", "accumulators": ["a"]} | options)


def test_a_reactor_takes_accumulators_themselves():
    def pricing(): ...

    @reactor(name="q", accumulators=[pricing, "book"], retry_delay="2s")
    class Quotes: ...

    assert (Quotes.spec.criteria, Quotes.spec.retry_delay) == (("pricing", "book"), 2)


@pytest.mark.parametrize("on", ["missing", object])
def test_a_graph_needs_a_reactor(on):
    with pytest.raises(TopologyError, match="reactor"):
        build({"x": {}}, [("x", int)], on)


def test_redefining_replaces_and_a_failed_block_does_not(known):
    first = build({"x": {}}, [("x", lambda: 1)])
    second = build({"x": {}}, [("x", lambda: 2)])
    third = ComputationGraphBuilder("g", reactor="r", graph={"x": {}})
    with pytest.raises(ZeroDivisionError), third:
        node(lambda: 3, name="x")(*[1 / 0])
    assert known.graphs == {"g": second}
    assert (first.execute({}), second.execute({})) == (1, 2)
    with pytest.raises(TopologyError, match="not built"):
        third.execute({})
    with pytest.raises(TopologyError, match="belongs to no graph"):
        node(int)
