"""The graph, the records and the running router that the tests share."""

import asyncio
import contextlib
import random

import sqlalchemy as sa

import tflo
from tests.tflo.reactor.live import until
from tflo.connect.kafka import KafkaShardRouter
from tflo.store.databases import database_at

KEYS = [f"sensor-{n}" for n in range(16)]


def build(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return {"mean": x.mean("50s"), "silent": x.silence("30s")}


def readings(count):
    """One a second. Sixteen keys often leave one silent, so there are timers' rows."""
    rng = random.Random(1)
    return [{"k": rng.choice(KEYS), "ts": n, "x": rng.random()} for n in range(count)]


def closing_time(count):
    """Records that bring every partition's clock to one time, as a single graph's is."""
    return [{"k": key, "ts": count + 1000, "x": 0.0} for key in KEYS]


def single(records, graph=None):
    graph = graph or tflo.compile(build, key="k")
    return [row for record in records for row in graph.push(record)]


def ordered(rows):
    return sorted(rows, key=lambda row: (row[0], row[1], bool(row[2]["silent"])))


class Outputs:
    """A sink that checks that a repeated id has the same row."""

    def __init__(self):
        self.by_id, self.count, self.letters = {}, 0, []

    async def __call__(self, batch):
        self.letters += batch.dead_letters
        for name, row in batch:
            self.count += 1
            assert self.by_id.setdefault(name, row) == row

    async def equal(self, rows):
        await until(lambda: len(self.by_id) >= len(rows))
        assert ordered(self.by_id.values()) == ordered(rows)


def router_on(brokers, topic, store, graph=build, **options):
    options = {"group": topic, "config": brokers.config, "key": "k", **options}
    return KafkaShardRouter(graph, topic=topic, store=store, **options)


def select(store, query):
    engine = database_at(store).engine
    with engine.connect() as connection:
        rows = connection.execute(sa.text(query)).all()
    engine.dispose()
    return rows


@contextlib.asynccontextmanager
async def running(router, sink):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(router.run(sink))
        yield router
        router.stop()
