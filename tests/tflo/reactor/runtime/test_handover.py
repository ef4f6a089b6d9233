"""Nothing is lost and nothing hangs when reactors stop or are replaced."""

import asyncio
import itertools

import pytest

from tests.tflo.reactor.live import live, reading, recorder, send, sums, until
from tflo.reactor import (
    Accumulator,
    BatchAccumulator,
    ComputationGraphBuilder,
    Health,
    Runtime,
    node,
    reactor,
    stream_accumulator,
    window_accumulator,
)


def actor(name, source, act, **options):
    declare = reactor(name=name, accumulators=[source], strategy="sequential", **options)
    declared, topology = declare(type("Reactor", (), {})), {"step": {"inputs": [source]}}
    with ComputationGraphBuilder(name, reactor=declared, graph=topology) as builder:

        @node
        async def step(value):
            await act(value)

    return builder


def slow(name, source, **options):
    seen = []

    async def act(value):
        await asyncio.sleep(0.002)
        seen.append(value)

    return actor(name, source, act, **options), seen


@pytest.mark.parametrize("order", [1, -1])
@live
async def test_a_shutdown_runs_what_nodes_send_on(order):
    first = actor("first", "a", lambda value: runtime.send("b", value))
    second, seen = slow("second", "b")
    async with Runtime(*[first, second][::order]) as runtime:
        for number in range(20):
            await runtime.send("a", number)
    assert seen == list(range(20))


@pytest.mark.parametrize("ending", ["shutdown", "upgrade", "unload"])
@live
async def test_a_subscriber_may_send_while_its_reactor_drains(ending):
    first, _ = recorder("a", strategy="sequential")
    second, seen = slow("second", "b", capacity=1)

    async def forward(fire):
        await asyncio.sleep(0.002)
        await runtime.send("b", fire.inputs["a"])

    async with Runtime(first) as runtime:
        await runtime.load([second])
        runtime.reactor("r").subscribe("forward", forward)
        for number in range(5):
            await runtime.send("a", number)
        if ending == "upgrade":
            await runtime.load([first], replacing=["r"])
        elif ending == "unload":
            await runtime.unload(["r"])
    assert seen == list(range(5))


@live
async def test_what_nodes_send_to_a_reactor_that_is_being_replaced_arrives():
    async def forward(value):
        await asyncio.sleep(0)
        await runtime.send("b", value)

    second, seen = recorder("b", strategy="sequential")
    async with Runtime(actor("first", "a", forward)) as runtime:
        await runtime.load([second])
        await asyncio.gather(*(runtime.send("a", number) for number in range(500)))
        for _ in range(3):
            await runtime.load([second], replacing=["r"])
    assert seen == list(range(500))


@live
async def test_a_shutdown_ends_the_batch_of_senders_who_were_waiting():
    class Batches(BatchAccumulator):
        name, max_buffer_size = "a", 3

    graph, seen = slow("r", "a", capacity=1)
    async with Runtime(graph) as runtime:
        sends = [asyncio.create_task(runtime.send("a", number)) for number in range(5)]
        await asyncio.sleep(0)
    await asyncio.gather(*sends)
    assert [number for batch in seen for number in batch] == list(range(5))


@live
async def test_a_shutdown_waits_for_a_slow_init():
    class Slow(Accumulator):
        name = "a"

        async def init(self, context):
            await asyncio.sleep(0.4)

    graph, seen = recorder("a", strategy="sequential")
    async with Runtime(graph) as runtime:
        await runtime.send("a", 1)
    assert seen == [1]


@live
async def test_an_upgrade_keeps_the_state_of_instances():
    class Batches(BatchAccumulator):
        name = "a"

    window = window_accumulator("b", sums, key="key")
    window = window() if isinstance(window, type) else window
    batches, gathered = recorder("a", name="batches", strategy="sequential")
    windows, rows = recorder("b", name="windows", strategy="sequential")
    async with Runtime(batches, windows, accumulators=[Batches(), window]) as runtime:
        await runtime.send("a", 1)
        await runtime.send("b", reading(1))
        await runtime.load([batches, windows], replacing=["batches", "windows"])
        await runtime.send("a", 2)
        await runtime.send("b", reading(2))
    assert gathered == [[1], [2]]
    assert [row.value for row in rows] == [1.0, 2.0]


@live
async def test_a_generator_goes_on_through_upgrades():
    queue = asyncio.Queue()

    async def source():
        while True:
            yield await queue.get()

    graph, seen = recorder("a", strategy="sequential")
    async with Runtime(graph, sources={"a": source()}) as runtime:
        for number in range(4):
            for _ in range(number):
                await runtime.load([graph], replacing=["r"])
            queue.put_nowait(number)
            await until(lambda n=number: n in seen)
        assert runtime.reactor("r").health is Health.Live
    assert seen == [0, 1, 2, 3]


@live
async def test_a_subscriber_that_awaits_a_cancelled_task_is_tried_again():
    graph, _ = recorder("a")
    calls = []

    async def subscriber(fire):
        calls.append(fire.id)
        if len(calls) == 1:
            raise asyncio.CancelledError

    async with Runtime(graph) as runtime:
        runtime.reactor("r").subscribe("s", subscriber)
        await runtime.send("a", 1)
        await until(lambda: len(calls) == 2)
    assert calls == [1, 1]


@live
async def test_a_reactor_with_no_place_in_a_shared_stream_reads_all_of_it(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n2\n3\n")

    @stream_accumulator(type="jsonl", topic=str(tmp_path / "a.jsonl"))
    def a(message):
        return message

    first, early = recorder("a", name="first", strategy="sequential")
    second, late = recorder("a", name="second", strategy="sequential")
    async with Runtime(first, store=tmp_path / "s.db"):
        await until(lambda: len(early) == 3)
    async with Runtime(first, second, store=tmp_path / "s.db"):
        await until(lambda: len(late) == 3)
    assert early == late == [1, 2, 3]


@live
async def test_checkpoints_do_not_lift_back_pressure(tmp_path):
    async def source():
        for number in itertools.count():
            yield number

    graph, seen = slow("r", "a", capacity=10)
    async with Runtime(graph, store=tmp_path / "s.db", sources={"a": source}) as runtime:
        await asyncio.sleep(1.5)
        assert runtime.reactor("r").status()["queued"] <= 10
    assert seen == list(range(len(seen)))


@pytest.mark.parametrize("key", ["k", ("k", "j")])
@live
async def test_a_nan_key_is_a_dead_letter_and_the_store_still_opens(tmp_path, key):
    graph, seen = recorder("a", key=key)
    async with Runtime(graph, store=tmp_path / "s.db", paused=True) as runtime:
        await send(runtime, "a", {"k": float("nan"), "j": 1})
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        (letter,) = runtime.reactor("r").dead_letters()
    assert "NaN" in letter.error
    assert seen == []
