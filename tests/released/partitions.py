"""The Kafka job whose tables are kept here, and the run that wrote them. Neither may change."""

import json

import confluent_kafka

import tflo
from tflo.connect.kafka import KafkaShardRouter

TOPIC, PARTITIONS = "readings", 4
HOMES = {"a": 1, "b": 2}


def sums(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").sum("100s")


def home(key, count):
    return HOMES[key]


def reading(key, ts):
    return key, json.dumps({"key": key, "ts": ts, "x": 1.0}).encode()


WRITTEN = [reading("a", 1), reading("b", 1), ("a", b"{"), reading("a", 2), ("b", None)]


def cluster_with(messages):
    """A mock cluster, which lives as long as the producer that is returned, and its address."""
    producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics().brokers.values()
    assert len(producer.list_topics(TOPIC).topics[TOPIC].partitions) == PARTITIONS
    for key, payload in messages:
        producer.produce(TOPIC, payload, key, HOMES[key])
    assert producer.flush(30) == 0
    return producer, f"{broker.host}:{broker.port}"


def router(path, servers):
    backfill = tflo.compile(sums, key="key")
    backfill.push({"key": "a", "ts": 0, "x": 10.0})
    return KafkaShardRouter(
        sums,
        key="key",
        topic=TOPIC,
        group="sums",
        store=path,
        servers=servers,
        start=backfill.snapshot(),
        partitioner=home,
    )


async def read(job, count):
    """The rows, by id, of the next `count` messages."""
    rows, letters = {}, []

    async def sink(batch):
        rows.update(batch)
        letters.extend(batch.dead_letters)
        if len(rows) + len(letters) >= count:
            job.stop()

    await job.run(sink)
    return rows


async def write(path):
    """Leaves two partitions with state and a dead letter each, and two that have no messages."""
    _producer, servers = cluster_with(WRITTEN)
    await read(router(path, servers), len(WRITTEN))
