"""Kafka: a source, a sink, and shards that follow a consumer group. They need the extra [kafka]."""

from tflo.connect.kafka.errors import KafkaError, OffsetError, PartitionerError
from tflo.connect.kafka.message_batches import Batch, DeadLetter
from tflo.connect.kafka.router import KafkaShardRouter
from tflo.connect.kafka.sink import KafkaSink
from tflo.connect.kafka.source import KafkaSource

__all__ = [
    "Batch",
    "DeadLetter",
    "KafkaError",
    "KafkaShardRouter",
    "KafkaSink",
    "KafkaSource",
    "OffsetError",
    "PartitionerError",
]
