"""A `process` node beside a hand-written aio-pika worker, each draining a full queue."""

import asyncio
import functools
import itertools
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

        queue = await channel.get_queue("orders")
        tag = await queue.consume(handle)
        await done.wait()
        await asyncio.gather(*under_way)
        await queue.cancel(tag)
        await channel.close()


async def fill(url: str, count: int) -> None:
    async with await aio_pika.connect(url) as connection:
        exchange = (await connection.channel()).default_exchange
        bodies = (json.dumps({"id": n, "size": n % 7}).encode() for n in range(count))
        messages = (aio_pika.Message(body, delivery_mode=2) for body in bodies)
        await asyncio.gather(*(exchange.publish(message, "orders") for message in messages))


async def drain(count: int, worker: Worker) -> None:
    done, calls, loop = asyncio.Event(), itertools.count(1), asyncio.get_running_loop()

    def price(order: dict[str, int]) -> dict[str, int]:
        if next(calls) == count:
            loop.call_soon_threadsafe(done.set)
        return {"id": order["id"], "total": order["size"] * 3}

    await worker(done, price)


async def check(url: str, count: int) -> None:
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        arrived: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
        await (await channel.get_queue("totals")).consume(arrived.put, no_ack=True)
        totals = [json.loads((await arrived.get()).body) for _ in range(count)]
        assert {t["id"]: t["total"] for t in totals} == {n: n % 7 * 3 for n in range(count)}
        assert (await channel.get_queue("orders")).declaration_result.message_count == 0
        # It is declared afresh, so that nothing of this round is left for the next.
        await channel.queue_delete("totals")


@pytest.mark.parametrize("function", ["async", "plain"])
def test_amqp_process(race: Race, url: str, scaled: Callable[[int], int], function: str) -> None:
    """Both sides need their queue filled and checked off the clock, which `race` cannot do."""
    count, peer_times = scaled(10_000), []

    async def ours(done: asyncio.Event, price: Callable[[Any], Any]) -> None:
        async def on_the_loop(order: Any) -> Any:
            return price(order)

        await graph_of(url, on_the_loop if function == "async" else price).run(stop=done)

    def prepare() -> None:
        asyncio.run(graph_of(url, len).init())
        asyncio.run(fill(url, count))

    def time_peer() -> None:
        if peer_times:
            asyncio.run(check(url, count))
        prepare()
        start = time.perf_counter()
        asyncio.run(drain(count, functools.partial(by_hand, url)))
        peer_times.append(time.perf_counter() - start)
        asyncio.run(check(url, count))
        prepare()

    race.benchmark.pedantic(
        lambda: asyncio.run(drain(count, ours)),
        setup=time_peer,
        rounds=race.rounds or 3,
    )
    asyncio.run(check(url, count))
    if not race.benchmark.disabled:
        times = race.benchmark.stats["min"], "hand-written aio-pika", min(peer_times)
        race.outcomes.append(Outcome(race.name, count, *times, target=0.8))
