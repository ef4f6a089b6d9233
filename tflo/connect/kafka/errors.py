"""The errors of the Kafka connector."""

from tflo.errors import TfloError


class KafkaError(TfloError, RuntimeError):
    """The client or the cluster refused something."""


class OutageError(KafkaError):
    """The cluster cannot serve the topic now, but may later."""


class OffsetError(KafkaError):
    """The offset to go on from is not in its partition, so messages would be skipped."""


class PartitionerError(KafkaError):
    """A backfill's keys were split over the partitions in another way than the messages are."""
