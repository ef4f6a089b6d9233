"""From a topic to a keyed z-score, with checkpoints, on the tests' cluster."""

import asyncio
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import confluent_kafka
import numpy as np
import pytest

import tflo
from benchmarks.data import readings, window_holding, with_numeric_time
from benchmarks.race import Race
from tests.tflo.connect.kafka.brokers import cluster
from tflo.connect.kafka import Batch, KafkaShardRouter
from tflo.connect.kafka.batches import from_json

pytestmark = pytest.mark.headline
KEYS, PARTITIONS = 1000, 8
WINDOW = window_holding(100, KEYS)
# The peers get the settings that tflo gives its own consumer.
FETCHING = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
Sink = Callable[[list[Any]], object]


@dataclass
class Topic:
    servers: str
    name: str
    records: list[dict[str, Any]]


@pytest.fixture
def topic(scaled: Callable[[int], int]) -> Iterator[Topic]:
    """The mock keeps 5 MB of each partition, which limits the length."""
    frame = with_numeric_time(readings(scaled(400_000), KEYS, key_type="str"))
    records = frame.rename({"key": "k"}).to_dicts()
    with cluster() as brokers:
        name = brokers.topic(PARTITIONS)
        room = {"queue.buffering.max.messages": len(records), "compression.type": "lz4"}
        brokers.send(name, records, **room)
        yield Topic(brokers.servers, name, records)


def zscore(t: tflo.Builder) -> tflo.Expr:
    t.timestamp("ts", unit="us")
    return t.prop("value").zscore(WINDOW)


def through_router(topic: Topic, store: Path, sink: Sink) -> None:
    """On the clock are joining the group, a checkpoint a second, the last one, and leaving."""
    left = len(topic.records)
    router = KafkaShardRouter(
        zscore,
        key="k",
        topic=topic.name,
        group=uuid.uuid4().hex,
        store=store,
        servers=topic.servers,
        checkpoint_every="1s",
    )

    async def take(batch: Batch) -> None:
        nonlocal left
        sink(batch.rows)
        left -= len(batch.rows)
        if not left:
            router.stop()

    asyncio.run(router.run(take))


def bare_consumer(topic: Topic, decode: Callable[[bytes], Any]) -> None:
    group = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
    consumer = confluent_kafka.Consumer({"bootstrap.servers": topic.servers, **group, **FETCHING})
    consumer.subscribe([topic.name])
    left = len(topic.records)
    while left:
        messages = consumer.consume(min(left, 2000), 0.1)
        for message in messages:
            decode(message.value())
        left -= len(messages)
    consumer.close()


def by_time(run: Callable[[Sink], object]) -> np.ndarray:
    rows: list[Any] = []
    run(rows.extend)
    rows.sort(key=lambda row: row[1])
    return np.array([value if isinstance(value, float) else np.nan for _, _, value in rows])


def test_kafka_to_zscore(race: Race, topic: Topic, tmp_path: Path) -> None:
    store = tmp_path / "state.db"
    single = tflo.stream(topic.records).tflo_keyed("k", tflo.OutOfOrderPolicy.Error, zscore)
    np.testing.assert_array_equal(
        by_time(lambda sink: through_router(topic, store, sink)), by_time(lambda sink: sink(single))
    )
    race(
        lambda: through_router(topic, store, len),
        {"a consumer that only decodes": lambda: bare_consumer(topic, from_json)},
        rows=len(topic.records),
        target=0.7,
        same_answer=False,
    )
