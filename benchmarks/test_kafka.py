"""From a topic to a keyed z-score, with checkpoints, on the tests' cluster."""

import asyncio
import functools
import json
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from math import sqrt
from pathlib import Path
from typing import Any

import confluent_kafka
import numpy as np
import pytest

import tflo
from benchmarks.answers import assert_same
from benchmarks.data import readings, window_holding, with_numeric_time
from benchmarks.race import Race
from tests.tflo.connect.kafka.brokers import cluster
from tflo.connect.kafka import Batch, KafkaShardRouter
from tflo.connect.kafka.message_batches import from_json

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


def through_bytewax(topic: Topic, sink: Sink) -> None:
    """It has tflo's decoder and a hand-written z-score, and saves no checkpoint."""
    from bytewax import operators, outputs, testing
    from bytewax.connectors.kafka import KafkaSource
    from bytewax.dataflow import Dataflow

    length = WINDOW // timedelta(microseconds=1)

    def score(state: Any, record: dict[str, Any]) -> tuple[Any, Any]:
        samples, total, squares = state or (deque(), 0.0, 0.0)
        ts, x = record["ts"], record["value"]
        samples.append((ts, x))
        total, squares = total + x, squares + x * x
        while samples[0][0] <= ts - length:
            old = samples.popleft()[1]
            total, squares = total - old, squares - old * old
        n = len(samples)
        variance = (squares - total * total / n) / (n - 1) if n > 1 else 0.0
        z = (x - total / n) / sqrt(variance) if variance > 0.0 else None
        return (samples, total, squares), (record["k"], ts, z)

    class Output(outputs.DynamicSink, outputs.StatelessSinkPartition):
        def build(self, *_: object) -> "Output":
            return self

        def write_batch(self, items: list[Any]) -> None:
            sink([row for _, row in items])

    flow = Dataflow("zscore")
    source = KafkaSource([topic.servers], [topic.name], tail=False, add_config=FETCHING)
    messages = operators.input("read", flow, source)
    keyed = operators.map("decode", messages, lambda m: (m.key.decode(), from_json(m.value)))
    operators.output("write", operators.stateful_map("score", keyed, score), Output())
    testing.run_main(flow)


def by_time(run: Callable[[Sink], object]) -> dict[str, np.ndarray]:
    rows: list[Any] = []
    run(rows.extend)
    rows.sort(key=lambda row: row[1])
    return {"z": np.array([z if isinstance(z, float) else np.nan for _, _, z in rows])}


@pytest.mark.parametrize("decode", [json.loads, from_json], ids=["json.loads", "same_decoder"])
def test_kafka_to_zscore(race: Race, topic: Topic, tmp_path: Path, decode: Any) -> None:
    """tflo's decoder is quicker than `json.loads` of bytes, which first detects the encoding."""
    ours = functools.partial(through_router, topic, tmp_path / "state.db")
    single = tflo.stream(topic.records).tflo_keyed("k", tflo.OutOfOrderPolicy.Error, zscore)
    assert_same(by_time(ours), by_time(lambda sink: sink(single)), "a single graph")
    peers = {"a consumer that only decodes": lambda: bare_consumer(topic, decode)}
    race(lambda: ours(len), peers, rows=len(topic.records), target=0.7, same_answer=False)


def test_kafka_against_bytewax(race: Race, topic: Topic, tmp_path: Path) -> None:
    pytest.importorskip("bytewax")
    ours = functools.partial(through_router, topic, tmp_path / "state.db")
    theirs = functools.partial(through_bytewax, topic)
    assert_same(by_time(ours), by_time(theirs), "Bytewax")
    peers = {"Bytewax": lambda: theirs(len)}
    race(lambda: ours(len), peers, rows=len(topic.records), target=2, same_answer=False)
