"""A sender may change or reuse its event, and what is nested in it, once it has been taken."""

import asyncio
import dataclasses

import pytest

from tests.tflo.reactor.live import live, recorder, sums, until
from tflo.reactor import (
    Message,
    Runtime,
    batch_accumulator,
    passthrough_accumulator,
    polling_accumulator,
    register_backend,
    state_accumulator,
    stream_accumulator,
    window_accumulator,
)

COUNT = 5


@dataclasses.dataclass
class Box:
    n: list


def event(n):
    return {"n": n, "tags": [n], "more": {"box": Box([n])}}


def reused():
    """The events from 0 on, all in the same objects. At the end they hold something else."""
    one = event(0)
    for n in [*range(COUNT), "spoiled"]:
        one["n"] = one["tags"][0] = one["more"]["box"].n[0] = n
        if n != "spoiled":
            yield one


EVENTS = [event(n) for n in range(COUNT)]


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return None if request.param == "memory" else tmp_path / "state.db"


async def send_all(runtime):
    for one in reused():
        await runtime.send("a", one)


@pytest.mark.parametrize("readers", [1, 2])
@live
async def test_fires_the_cache_and_the_store_have_what_was_sent(store, readers):
    pairs = [recorder("a", name=f"r{n}", strategy="sequential") for n in range(readers)]
    graphs = [graph for graph, _ in pairs]
    async with Runtime(*graphs, store=store, paused=True) as runtime:
        await send_all(runtime)
        for handle in runtime.reactors.values():
            handle.resume()
        await runtime.idle()
        assert [fire.inputs["a"] for fire in await handle.recent_fires()] == EVENTS
        assert await handle.get_state() == {"a": EVENTS[-1]}
    assert [seen for _, seen in pairs] == [EVENTS] * readers
    if store:
        async with Runtime(*graphs, store=store) as runtime:
            assert await runtime.reactor("r0").get_state() == {"a": EVENTS[-1]}


@live
async def test_a_sender_that_waits_for_room(store):
    graph, seen = recorder("a", strategy="sequential", capacity=1)
    async with Runtime(graph, store=store) as runtime:
        await send_all(runtime)
    assert seen == EVENTS


@pytest.mark.parametrize("declare", [batch_accumulator(), state_accumulator()])
@live
async def test_batches_and_histories(store, declare):
    @declare
    def a(events):
        return events

    graph, seen = recorder("a")
    async with Runtime(graph, store=store, paused=True) as runtime:
        await send_all(runtime)
        runtime.reactor("r").resume()
    assert seen == [EVENTS]


@pytest.mark.parametrize("way", ["raising", "window", "reject"])
@live
async def test_dead_letters(store, way):
    if way == "window":
        window_accumulator("a", sums, key="key")
    else:
        passthrough_accumulator(name="a")(lambda one: one["missing"])
    async with Runtime(recorder("a")[0], store=store) as runtime:
        for one in reused():
            await (runtime.reject("a", one, "No.") if way == "reject" else runtime.send("a", one))
        await runtime.idle()
        assert [letter.payload for letter in runtime.reactor("r").dead_letters()] == EVENTS


@live
async def test_the_inputs_of_a_manual_fire(store):
    async with Runtime(recorder("a")[0], store=store) as runtime:
        handle = runtime.reactor("r")
        fires = [await handle.fire_with({"a": one}, replace=True) for one in reused()]
        assert [fire.inputs["a"] for fire in fires] == EVENTS
        assert await handle.get_state() == {"a": EVENTS[-1]}


class Reusing:
    """A stream whose position is reused too."""

    def __init__(self, topic, group):
        self.events, self.position = reused(), {"n": None}

    async def open(self, position):
        assert position in (None, {"n": COUNT - 1})
        self.events = iter(()) if position else self.events

    async def read(self):
        if one := next(self.events, None):
            self.position["n"] = one["n"]
            return [Message(one, self.position)]
        self.position["n"] = "spoiled"
        return await asyncio.Future()

    async def commit(self, position): ...

    async def close(self): ...


@pytest.mark.parametrize("way", ["iterable", "polling", "stream"])
@live
async def test_sources_that_are_pulled_from(store, way):
    events, sources = reused(), {}

    async def iterable():
        for one in events:
            yield one

    if way == "iterable":
        sources["a"] = iterable
    elif way == "polling":
        polling_accumulator("1ms", name="a")(lambda: next(events, None))
    else:
        register_backend("reusing", Reusing)
        stream_accumulator("reusing", "topic", name="a")(lambda one: one)
    graph, seen = recorder("a", strategy="sequential")
    async with Runtime(graph, store=store, sources=sources) as runtime:
        await until(lambda: len(seen) == COUNT)
    assert seen == EVENTS
    if store and way == "stream":
        async with Runtime(graph, store=store) as runtime:
            await until(lambda: runtime.reactor("r").health == "Live")
        assert seen == EVENTS
