"""A reactor that feeds a work graph, and a queue that feeds reactors."""

import asyncio

import pytest

from tests.tflo.connect.amqp.rig import asynchronous, bodies, until
from tflo.connect.amqp.queue_backend import QueueStream
from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor, stream_accumulator


def listening(source, name, heard):
    @reactor(name=name, accumulators=[source], strategy="sequential")
    class Listener: ...

    with ComputationGraphBuilder(name, reactor=Listener, graph={"hear": {"inputs": [source]}}) as b:

        @node
        def hear(value):
            heard.append(value)

    return b


def reading(rig):
    source = rig.prefix.strip(".")
    stream_accumulator(type="amqp", topic=rig("out"), url=rig.url, name=source)(lambda m: m)
    return source


@asynchronous
async def test_a_reactor_feeds_a_graph_whose_results_feed_another(rig):
    heard, source = [], reading(rig)
    builders = listening("numbers", "first", []), listening(source, "second", heard)
    async with (
        rig.running(rig.line(lambda n: n * n)) as client,
        Runtime(*builders, store=str(rig.folder / "state.db")) as runtime,
    ):
        client.feed(runtime.reactor("first"), "in", lambda fire: fire.inputs["numbers"] or None)
        await rig.publish("out", b"not json")
        for n in range(5):
            await runtime.send("numbers", n)
        await until(lambda: len(heard) == 4)
        assert [d.payload for d in runtime.reactor("second").dead_letters()] == [b"not json"]
    assert sorted(heard) == [1, 4, 9, 16]


@asynchronous
async def test_fires_of_a_reactor_that_starts_afresh_are_new_runs(rig):
    async with rig.running(rig.line(lambda n: n)) as client:
        results = []
        for _ in range(2):
            async with Runtime(listening("numbers", "first", [])) as runtime:
                client.feed(runtime.reactor("first"), "in", lambda fire: fire.inputs["numbers"])
                await runtime.send("numbers", 7)
                results += await rig.take("out", 1)
    assert bodies(results) == [7, 7]
    assert len({message.correlation_id for message in results}) == 2


@pytest.mark.parametrize("readers", [1, 2])
@asynchronous
async def test_messages_that_were_saved_but_not_acknowledged_count_once(rig, monkeypatch, readers):
    await rig.init(rig.line(lambda n: n))
    source, heard = reading(rig), [[] for _ in range(readers)]

    def runtime():
        builders = [listening(source, f"r{n}", each) for n, each in enumerate(heard)]
        return Runtime(*builders, store=str(rig.folder / "state.db"))

    with monkeypatch.context() as patch:
        patch.setattr(QueueStream, "commit", lambda *_: asyncio.Future())
        async with runtime():
            await rig.publish("out", 0)
            await until(lambda: all(heard))
    await rig.holds("out", 1)
    await rig.publish("out", *range(1, 150))
    async with runtime():
        await until(lambda: all(149 in each for each in heard))
    assert [sorted(each) for each in heard] == [list(range(150))] * readers


@asynchronous
async def test_a_lost_queue_degrades_the_reactor_until_it_is_back(rig):
    graph, heard = rig.line(lambda n: n), []
    await rig.init(graph)
    async with Runtime(listening(reading(rig), "r", heard)) as runtime, rig.channel() as channel:
        await rig.has_consumers("out", 1)
        await channel.queue_delete(rig("out"))
        await until(lambda: runtime.reactor("r").health.name == "Degraded")
        await graph.init()
        await rig.publish("out", 1)
        await until(lambda: heard == [1] and runtime.reactor("r").health.name == "Live")


@asynchronous
async def test_a_reactor_that_has_halted_takes_nothing_from_its_queue(rig):
    await rig.init(rig.line(lambda n: n))
    async with Runtime(listening(reading(rig), "r", [])) as runtime:
        await rig.has_consumers("out", 1)
        runtime.reactor("r").running._halt(RuntimeError("Another runtime has its store."))
        await rig.publish("out", 1)
        await rig.has_consumers("out", 0)
    assert bodies(await rig.take("out", 1)) == [1]
