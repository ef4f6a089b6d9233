"""Gathering a run's messages, on each kind of store."""

import asyncio
import contextlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import pytest
import sqlalchemy as sa

from tests.tflo.connect.amqp.rig import asynchronous, bodies, until
from tflo.connect.amqp import AmqpError, WorkGraph
from tflo.connect.amqp.run_store import RunStore
from tflo.service.errors import StoreError
from tflo.store.databases import database_at


def joining(rig, function=list, node=None, **options):
    graph = rig.graph(**options)
    sources = [graph.start("left"), graph.start("right")]
    graph.terminate(
        graph.aggregate(sources, function, name=rig("a"), **node or {}), name=rig("out")
    )
    return graph


def stored(url):
    """The numbers of runs, of messages, and of bytes in their bodies."""
    queries = ("count(*) FROM tflo_amqp_runs", "count(*) FROM tflo_amqp_parts")
    queries += ("coalesce(sum(length(body)), 0) FROM tflo_amqp_parts",)
    with database_at(url).engine.connect() as connection:
        return [connection.scalar(sa.text(f"SELECT {query}")) for query in queries]


@asynchronous
async def test_copies_before_and_after_the_result_change_nothing(rig, store_url):
    calls = []
    graph = joining(rig, lambda parts: calls.append(parts) or parts, store=store_url)
    async with rig.running(graph) as client:
        for start in ("right", "right", "left"):
            await client.send(start, start, run="r\0")
        (result,) = await rig.take("out", 1)
        await until(lambda: stored(store_url) == [1, 2, 0])
    async with rig.running(graph) as client:
        for start in ("left", "right"):
            await client.send(start, start, run="r\0")
        await client.send("left", "different", run="r\0")
        (late,) = await rig.take("a.parked", 1)
    assert calls == bodies([result]) == [["left", "right"]]
    assert (result.correlation_id, late.body) == ("r\0", b'"different"')
    assert "after its run was complete" in late.headers["tflo-error"]
    assert await rig.counts("a", "out", "a.parked") == [0, 0, 0]


@asynchronous
async def test_workers_share_runs_and_agree_on_each_result(rig, store_url):
    graph = await rig.app(
        """
        sources = [graph.start(name) for name in "xyz"]
        joined = graph.aggregate(sources, lambda parts: [parts, time.time_ns()], name=q("a"))
        graph.terminate(joined, name=q("out"))
        """,
        store=store_url,
    )
    worker = rig.worker("--processes", "3", "--prefetch", "2")
    await rig.has_consumers("a", 3)
    sends = [(n, start) for n in range(40) for start in "xyz" * 2]
    noise = random.Random(1)
    sends.sort(key=lambda send: send[0] + 2 * noise.random())
    async with graph.client() as client:
        await asyncio.gather(*(client.send(s, f"{s}{n}", run=str(n)) for n, s in sends))
    results = await rig.take("out", lambda taken: len({m.correlation_id for m in taken}) == 40)
    await until(lambda: stored(store_url) == [40, 120, 0])
    worker.terminate()
    assert worker.wait() == 0
    assert len({(m.message_id, m.body) for m in results}) == 40
    for message, (parts, _) in zip(results, bodies(results), strict=True):
        assert parts == [start + message.correlation_id for start in "xyz"]
    assert await rig.counts("a.parked") == [0]


@asynchronous
async def test_no_result_is_lost_whichever_step_a_crash_follows(rig, store_url):
    graph = await rig.app(
        """
        from tflo.connect.amqp.run_store import RunStore

        def crashing(name, is_before):
            method = getattr(RunStore, name)

            def call(*arguments):
                result = is_before or method(*arguments)
                if result and name not in (folder / "notes").read_text():
                    note(name)
                    die()
                return method(*arguments) if is_before else result

            setattr(RunStore, name, call)

        def arrange():
            note("started")
            crashing("add", False), crashing("decide", False), crashing("finish", True)

        def join(parts):
            note("joined")
            return [parts, os.getpid()]

        joined = graph.aggregate([graph.start("x"), graph.start("y")], join, name=q("a"))
        graph.terminate(joined, name=q("out"))
        """,
        store=store_url,
    )
    async with graph.client() as client:
        await client.send("x", 1, run="r")
        await client.send("y", 2, run="r")
    for _ in range(3):
        assert await asyncio.to_thread(rig.worker("--main-init", "arrange").wait, 120) == -9
    async with rig.running(graph):
        first, second = await rig.take("out", 2)
        await until(lambda: stored(store_url) == [1, 2, 0])
    assert (first.message_id, first.body) == (second.message_id, second.body)
    assert bodies([first])[0][0] == [1, 2]
    assert [note for note in rig.notes() if note != "started"] == [
        *("add", "joined", "decide", "finish")
    ]


@asynchronous
async def test_a_run_that_never_ends_is_parked_and_the_store_empties(rig, store_url):
    node = {"timeout": "1s", "remember": "100ms"}
    async with rig.running(joining(rig, node=node, store=store_url)) as client:
        await client.send("left", "alone", run="slow")
        await asyncio.gather(*(client.send(s, s, run="whole") for s in ("left", "right")))
        await rig.holds("a.parked", 1)
        await until(lambda: stored(store_url) == [0, 0, 0])
    assert [(f.run, f.message) for f in rig.failures] == [("slow", "alone")]
    async with rig.running(joining(rig, store=store_url)) as client:
        await client.send("right", "at last", run="slow")
        await client.replay(rig("a"))
        assert bodies(await rig.take("out", 2)) == [["left", "right"], ["alone", "at last"]]


@asynchronous
async def test_a_key_and_a_rule_gather_messages_of_other_programs(rig):
    def total(lines: list[dict[str, int]]):
        return sum(line["size"] for line in lines)

    node = {"key": lambda m: m["order"], "complete": lambda ms: len(ms) == ms[0]["of"]}
    lines = [{"order": n, "of": n, "size": 10**n} for n in (3, 2, 3, 1, 2, 3)]
    async with rig.running(joining(rig, total, node, max_attempts=1)):
        await rig.publish("a", *lines, {"order": 9})
        assert sorted(bodies(await rig.take("out", 3))) == [10, 200, 3000]
        (parked,) = await rig.take("a.parked", 1)
    assert "complete raised KeyError" in parked.headers["tflo-error"]


@asynchronous
async def test_a_message_with_no_place_in_its_run_is_parked(rig):
    async with rig.running(joining(rig)) as client:
        await client.send("left", 1, run="r")
        await client.send("left", 2, run="r")
        await rig.publish("a", 3, correlation_id="r")
        assert sorted(bodies(await rig.take("a.parked", 2))) == [2, 3]
        await rig.publish("a", 4, correlation_id="r", headers={"tflo-source": "right"})
        assert bodies(await rig.take("out", 1)) == [[1, 4]]


@asynchronous
async def test_a_failing_store_uses_no_attempts(rig, monkeypatch):
    add, outage = RunStore.add, iter(range(3))

    def failing(*arguments):
        with contextlib.suppress(StopIteration):
            raise StoreError(f"down {next(outage)}")
        return add(*arguments)

    monkeypatch.setattr(RunStore, "add", failing)
    async with rig.running(joining(rig, max_attempts=1)) as client:
        for start in ("left", "right"):
            await client.send(start, start, run="r")
        assert bodies(await rig.take("out", 1)) == [["left", "right"]]
    assert rig.failures == []


@asynchronous
async def test_an_aggregate_needs_a_store(rig, monkeypatch):
    monkeypatch.delenv("TFLO_STORE", raising=False)
    with pytest.raises(AmqpError, match="needs a store"):
        await joining(rig, store=None).run()


@asynchronous
async def test_two_sources_may_use_one_message_id(rig):
    async with rig.running(joining(rig)):
        for start in ("left", "left", "right"):
            ids = {"correlation_id": "order-7", "message_id": "order-7"}
            await rig.publish("a", start, headers={"tflo-source": start}, **ids)
        assert bodies(await rig.take("out", 1)) == [["left", "right"]]
    assert rig.failures == []


@dataclass
class Item:
    id: int


@dataclass
class Priced:
    id: int
    price: float


@pytest.mark.parametrize(
    "annotation",
    [
        list[Item | Priced],
        tuple[Item, Priced],
        tuple[Item | Priced, ...],
        Annotated[Sequence[Item | Priced], "a note"],
        list[Item | Priced] | None,
    ],
    ids=["list", "pair", "tuple", "annotated", "optional"],
)
def test_the_annotation_gives_the_type_of_every_message(annotation):
    def join(parts: annotation): ...

    graph = WorkGraph()
    read = graph.aggregate([graph.start("left"), graph.start("right")], join).type.read
    assert read(b'{"id": 1}', 99) == Item(1)
    assert read(b'{"id": 1, "price": 2.5}', 99) == Priced(1, 2.5)
