"""A `process` node beside a hand-written aio-pika worker, each draining a full queue."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import aio_pika
import pytest
from aio_pika.abc import AbstractIncomingMessage

from benchmarks.race import Outcome, Race
from tests.tflo.connect.amqp.broker import running_broker
from tflo.connect.amqp import WorkGraph

pytestmark = pytest.mark.headline
PREFETCH = 64
Worker = Callable[[asyncio.Event, Callable[[Any], Any]], Awaitable[None]]


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    with running_broker() as broker:
        yield broker.url


def graph_of(url: str, function: Callable[[Any], Any]) -> WorkGraph:
    graph = WorkGraph(url=url, prefetch=PREFETCH)
    priced = graph.process(graph.start("in"), function, name="orders", type=dict[str, int])
    graph.terminate(priced, name="totals", type=dict[str, int])
    return graph


async def by_hand(url: str, done: asyncio.Event, price: Callable[[Any], Any]) -> None:
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel(on_return_raises=True)
        await channel.set_qos(prefetch_count=PREFETCH)
        exchange = await channel.get_exchange("tflo.work")
        under_way = set()

        async def handle(message: AbstractIncomingMessage) -> None:
            under_way.add(task := asyncio.current_task())
            body = json.dumps(price(json.loads(message.body))).encode()
            await exchange.publish(aio_pika.Message(body, delivery_mode=2), "totals")
            await message.ack()
            under_way.remove(task)

        await (await channel.get_queue("orders")).consume(handle)
        await done.wait()
        await asyncio.gather(*under_way)
        await channel.close()


async def drain(url: str, count: int, worker: Worker) -> float:
    """The seconds from connecting to the last acknowledgement. The outputs are then checked."""
    done, calls = asyncio.Event(), iter(range(count - 1, -1, -1))

    def price(order: dict[str, int]) -> dict[str, int]:
        if not next(calls):
            loop.call_soon_threadsafe(done.set)
        return {"id": order["id"], "total": order["size"] * 3}

    loop = asyncio.get_running_loop()
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        bodies = (json.dumps({"id": n, "size": n % 7}).encode() for n in range(count))
        messages = (aio_pika.Message(body, delivery_mode=2) for body in bodies)
        await asyncio.gather(*(channel.default_exchange.publish(m, "orders") for m in messages))

        start = time.perf_counter()
        await worker(done, price)
        seconds = time.perf_counter() - start

        arrived: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
        await (await channel.get_queue("totals")).consume(arrived.put, no_ack=True)
        totals = [json.loads((await arrived.get()).body) for _ in range(count)]
        assert {t["id"]: t["total"] for t in totals} == {n: n % 7 * 3 for n in range(count)}
        for name in ("orders", "totals"):
            assert (await channel.get_queue(name)).declaration_result.message_count == 0
    return seconds


@pytest.mark.parametrize("function", ["async", "plain"])
def test_amqp_process(race: Race, url: str, scaled: Callable[[int], int], function: str) -> None:
    """Filling and checking the queues is off the clock, so this times its own rounds."""

    async def ours(done: asyncio.Event, price: Callable[[Any], Any]) -> None:
        async def on_the_loop(order: Any) -> Any:
            return price(order)

        await graph_of(url, on_the_loop if function == "async" else price).run(stop=done)

    count = scaled(10_000)
    asyncio.run(graph_of(url, len).init())
    workers = (ours, lambda done, price: by_hand(url, done, price))
    rounds = [[asyncio.run(drain(url, count, w)) for w in workers] for _ in range(race.rounds or 3)]
    mine, peer = map(min, zip(*rounds, strict=True))
    race.benchmark.pedantic(lambda: None)  # pytest-benchmark warns of a fixture that is unused.
    race.outcomes.append(Outcome(race.name, count, mine, "hand-written aio-pika", peer, 0.8))
