"""Computation graphs: what runs, on which arguments, and what comes out."""

import asyncio
import enum
import functools
import itertools
import json
import random
import threading
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from tflo.reactor import (
    ComputationGraphBuilder,
    GraphError,
    GraphResult,
    InputCache,
    ReactorSpec,
    node,
    reactor,
    registry,
)

SPEC = ReactorSpec("r", ("a", "b"))
KINDS = ["sync", "async", "blocking"]


@pytest.fixture(autouse=True)
def _own_registry():
    with registry.isolated():
        yield


def build(graph, functions, kinds=None):
    with ComputationGraphBuilder("g", reactor=SPEC, graph=graph) as builder:
        for name, function in functions.items():
            kind = (kinds or {}).get(name)
            body = as_async(function) if kind == "async" else function
            node(body, name=name, blocking=kind == "blocking")
    return builder


def as_async(function):
    async def later(*arguments):
        await asyncio.sleep(0)
        return function(*arguments)

    return later


def market_maker():
    @reactor(name="quotes", accumulators=["orderbook", "pricing"], mode="when_any")
    class Quotes: ...

    routes = {"Trade": "trade", "NoAction": "audit"}
    graph = {"decide": {"inputs": ["orderbook", "pricing"], "routes": routes}, "trade": {}}
    with ComputationGraphBuilder("maker", reactor=Quotes, graph=graph | {"audit": {}}) as builder:

        @node
        def decide(book, fair):
            if book is None:
                return "NoAction", "no book"
            bid, ask = book
            mid = (bid + ask) / 2
            if ask - bid >= 0.2:
                return "NoAction", f"spread {ask - bid:.2f}"
            if abs(fair - mid) >= 0.5:
                return "NoAction", f"gap {abs(fair - mid):.2f}"
            return "Trade", ("BUY" if fair > mid else "SELL", mid, 1 - abs(fair - mid) / mid)

        @node
        def trade(order):
            return "{} {:.2f} {:.4f}".format(*order)

        @node
        def audit(reason):
            return reason

    return builder


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"pricing": 100.05}, "no book"),
        ({"orderbook": (100.0, 100.1), "pricing": 100.05}, "SELL 100.05 1.0000"),
        ({"orderbook": (99.5, 100.5), "pricing": 100.0}, "spread 1.00"),
        ({"orderbook": (100.0, 100.1), "pricing": 105.0}, "gap 4.95"),
        ({"orderbook": (102.0, 102.08), "pricing": 102.05}, "BUY 102.04 0.9999"),
    ],
)
def test_market_maker(inputs, expected):
    assert market_maker().execute(inputs) == expected


def random_graph(rng):
    names, graph = [f"n{index}" for index in range(rng.randint(1, 7))], {}
    for index, name in enumerate(names):
        later = names[index + 1 :]
        graph[name] = {"inputs": rng.sample(["a", "b"], rng.randint(0, 2))}
        lists = [rng.sample(later, min(len(later), rng.choice([1, 1, 2]))) for _ in range(3)]
        if later and rng.random() < 0.5:
            graph[name]["routes"] = dict(zip("xyz"[: rng.randint(1, 3)], lists, strict=False))
        elif rng.random() < 0.7:
            graph[name]["next"] = lists[0]
    return {name: graph[name] for name in rng.sample(names, len(names))}


def interpret(graph, inputs, tags):
    """The definition of a run. Each node's value is its name and its arguments."""

    def targets(entry):
        return [*entry.get("next", ()), *itertools.chain(*entry.get("routes", {}).values())]

    sent, outputs, ran = {}, {}, []
    for name in sorted(graph):
        entry, above = graph[name], [up for up in graph if name in targets(graph[up])]
        if above and not any((up, name) in sent for up in above):
            continue
        ran.append(name)
        value = [name, *map(inputs.get, entry["inputs"]), *(sent.get((up, name)) for up in above)]
        for target in entry["routes"][tags[name]] if name in tags else targets(entry):
            sent[name, target] = value
        if not targets(entry):
            outputs[name] = value
    return outputs, ran


@pytest.mark.parametrize("kinds", [["sync"], KINDS], ids=["sync", "mixed"])
def test_random_graphs_match_the_definition(kinds):
    rng, tags, ran = random.Random(1), {}, []

    def function(name, *arguments):
        ran.append(name)
        return (tags[name], [name, *arguments]) if name in tags else [name, *arguments]

    for _ in range(300 if len(kinds) == 1 else 80):
        graph = random_graph(rng)
        functions = {name: functools.partial(function, name) for name in graph}
        builder = build(graph, functions, {name: rng.choice(kinds) for name in graph})
        routers = {name: entry["routes"] for name, entry in graph.items() if "routes" in entry}
        runs = [dict(zip(routers, c, strict=True)) for c in itertools.product(*routers.values())]
        several = any(len(interpret(graph, {}, run)[0]) > 1 for run in runs)
        for run in rng.sample(runs, min(len(runs), 4)):
            tags, ran = run, []
            outputs, expected = interpret(graph, {"a": 1}, run)
            assert builder.execute({"a": 1}) == (outputs if several else outputs.popitem()[1])
            assert sorted(ran) == expected


@dataclass
class Buy:
    size: int


class Sell(NamedTuple):
    size: int
    price: float


class Side(enum.Enum):
    Buy = 1


ROUTED = {"pick": {"inputs": "a", "routes": {"Buy": "buy", Sell: "sell"}}}


def routed():
    return build(ROUTED, {"pick": lambda a: a, "buy": lambda x: [x], "sell": lambda x: {"": x}})


def test_a_result_routes_by_its_class_or_an_enum():
    execute = routed().execute
    assert execute({"a": Buy(1)}) == [Buy(1)]
    assert execute({"a": Sell(1, 2.0)}) == {"": Sell(1, 2.0)}
    assert execute({"a": (Side.Buy, None)}) == [None]
    assert execute({"a": Side.Buy}) == [Side.Buy]


@pytest.mark.parametrize("value", [("Hold", 1), ([], 1), ("Buy",), ("Buy", 1, 2), None, "Buy"])
def test_a_result_with_no_route_is_an_error(value):
    with pytest.raises(GraphError.Execution, match=r"'pick'.*\['Buy', 'Sell'\]") as caught:
        routed().execute({"a": value})
    assert caught.value.node == "pick"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("error", [KeyError("k"), StopIteration()], ids=repr)
def test_a_failure_names_the_node_and_stops_those_below(kind, error):
    def bad():
        raise error

    ran = []
    builder = build({"bad": {"next": "end"}}, {"bad": bad, "end": ran.append}, {"bad": kind})
    with pytest.raises(GraphError.NodeExecution, match="'bad' raised") as caught:
        builder.execute({})
    assert error in (caught.value.__cause__, caught.value.__cause__.__cause__)
    result = asyncio.run(builder.run(InputCache()))
    assert (result.is_error(), result.is_completed(), result.error.node) == (True, False, "bad")
    assert not ran


def test_independent_nodes_run_at_once_even_at_different_depths():
    barrier = threading.Barrier(3, timeout=20)

    async def awaited():
        await asyncio.to_thread(barrier.wait)

    functions = {"x": barrier.wait, "y": awaited, "first": lambda: 1, "z": lambda _: barrier.wait()}
    graph = {"x": {}, "y": {}, "first": {"next": "z"}}
    builder = build(graph, functions, {"x": "blocking", "first": "async", "z": "blocking"})
    assert list(builder.execute({})) == ["x", "y", "z"]


@pytest.mark.parametrize("turns", list(itertools.permutations([0, 5, 10])))
def test_the_error_and_what_runs_do_not_depend_on_timing(turns):
    ran = []

    async def step(count, fails):
        for _ in range(count):
            await asyncio.sleep(0)
        return 1 / (not fails)

    functions = {n: functools.partial(step, t, n != "z") for n, t in zip("xyz", turns, strict=True)}
    functions["end"] = ran.append
    builder = build({"x": {}, "y": {}, "z": {"next": "end"}}, functions)
    assert asyncio.run(builder.run({})).error.node == "x"
    assert ran == [1]


@pytest.mark.parametrize("names", ["x", "xy"])
def test_cancelling_a_run_cancels_its_nodes(names):
    async def main():
        started = asyncio.Event()

        async def forever():
            started.set()
            await asyncio.Future()

        builder = build({name: {} for name in names}, dict.fromkeys(names, forever))
        task = asyncio.create_task(builder.run({}))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


@pytest.mark.parametrize("names", ["x", "xy"])
def test_a_node_that_awaits_something_cancelled_has_failed(names):
    async def cancelled():
        raise asyncio.CancelledError

    builder = build({name: {} for name in names}, dict.fromkeys(names, cancelled))
    assert asyncio.run(builder.run({})).error.node == "x"


@pytest.mark.parametrize("kind", KINDS)
def test_execute_works_in_a_running_loop(kind):
    builder = build({"x": {"inputs": ["a"]}}, {"x": lambda a: a + 1}, {"x": kind})

    async def main():
        return builder.execute({"a": 1}), await builder.run(InputCache(a=2))

    assert asyncio.run(main()) == (2, GraphResult({"x": 3}))
    assert builder.is_async == (kind != "sync")


def test_async_functions_are_awaited_when_wrapped_or_blocking():
    async def where():
        return threading.current_thread()

    @functools.wraps(where)
    def wrapped():
        return where()

    assert build({"x": {}}, {"x": wrapped}).execute({}) is threading.current_thread()
    thread = build({"x": {}}, {"x": where}, {"x": "blocking"}).execute({})
    assert isinstance(thread, threading.Thread)
    assert thread is not threading.current_thread()


def test_names_are_never_code():
    name = "x'\"\n) + 1/0 #{}"
    graph = {name: {"inputs": [name], "routes": {name: ["inputs", "class"]}}}
    with ComputationGraphBuilder(name, reactor=ReactorSpec(name, (name,)), graph=graph) as builder:
        node(lambda value: (name, value), name=name)
        node(lambda value: value, name="inputs")
        node(lambda value: -value, name="class")
    assert builder.execute({name: 1}) == {"inputs": 1, "class": -1}
    assert json.loads(json.dumps(builder.topology))[name] == graph[name]


def test_a_long_chain_of_routes_compiles():
    graph = {f"n{i}": {"routes": {"on": f"n{i + 1}", "off": f"e{i}"}} for i in range(150)}
    functions = dict.fromkeys(graph, lambda count=0: ("on", count + 1))
    functions |= dict.fromkeys(["n150", *(f"e{i}" for i in range(150))], lambda count: count)
    assert build(graph, functions).execute({}) == 150


def test_input_cache():
    cache = InputCache()
    assert cache.is_empty()
    cache.update("a", (1, 2))
    before = cache.snapshot()
    cache.update({"b": 2})
    assert (before.sources(), cache.len(), cache.has("b"), cache.get("c")) == (["a"], 2, True, None)
    assert isinstance(cache.get_raw("a"), bytes)
    assert cache.get_raw("c") is None
    with pytest.raises(GraphError.MissingInput, match="'b'"):
        before.require("b")
