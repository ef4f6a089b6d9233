"""The checkpoints and dead letters of Kafka partitions, in SQLite or PostgreSQL."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tflo.connect.kafka.message_batches import DeadLetter
from tflo.service.errors import OwnershipError
from tflo.store.connections import StoreConnection, version_table
from tflo.store.fence import EpochFence

SCHEMA_VERSION = 1
_tables = sa.MetaData()


def _names() -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in ("consumer_group", "topic")]


_schema = version_table("tflo_kafka_schema", _tables)
_partitions = sa.Table(
    "tflo_kafka_partitions",
    _tables,
    *_names(),
    sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("first_offset", sa.BigInteger),
    sa.Column("next_offset", sa.BigInteger),
    sa.Column("split", sa.Text),
    sa.Column("snapshot", sa.LargeBinary),
)
_letters = sa.Table(
    "tflo_kafka_dead_letters",
    _tables,
    *_names(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("key", sa.LargeBinary),
    sa.Column("payload", sa.LargeBinary),
    sa.Column("error", sa.Text, nullable=False),
)


class Checkpoint(NamedTuple):
    """A partition's saved state. For a new partition every field is None."""

    first_offset: int | None
    """The offset at which the group began to read the partition."""
    next_offset: int | None
    split: str | None
    """How the keys of a backfill were split, if the partition started from one."""
    snapshot: bytes | None


class PartitionStore(StoreConnection):
    """The saved state of one consumer group on one topic. Use it from one thread at a time."""

    def __init__(self, url: Any, group: str, topic: str) -> None:
        self._names = {"consumer_group": group, "topic": topic}
        super().__init__(url, _schema, SCHEMA_VERSION)
        self._fence = EpochFence(self._database, _partitions)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with super()._transaction() as connection:
            if connection.dialect.name == "postgresql":
                # An owner that freezes in mid-save must not keep its successor waiting for ever.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")
            yield connection

    def claim(self, partition: int) -> tuple[int, Checkpoint]:
        """Fence out every earlier owner. Returns the new epoch, and the last checkpoint."""
        with self._transaction() as connection:
            row = self._fence.claim(connection, {**self._names, "partition": partition})
        return row.epoch, Checkpoint(row.first_offset, row.next_offset, row.split, row.snapshot)

    def save(
        self, partition: int, epoch: int, checkpoint: Checkpoint, letters: Sequence[DeadLetter]
    ) -> None:
        """Write in one transaction, or raise OwnershipError if there has been a later claim."""
        key = {**self._names, "partition": partition}
        rows = [self._names | vars(one) | {"error": _storable(one.error)} for one in letters]
        with self._transaction() as connection:
            if not self._fence.hold(connection, key, epoch, **checkpoint._asdict()):
                raise OwnershipError(
                    f"Another process has taken over partition {partition} of "
                    f"{self._names['topic']!r}, so this one's state of it is dropped."
                )
            if rows:
                connection.execute(self._database.upsert(_letters), rows)

    def dead_letters(self, after: str, limit: int) -> list[DeadLetter]:
        """The first dead letters whose ids sort after some text."""
        query = sa.select(*_letters.c["id", "key", "payload", "error"]).order_by(_letters.c.id)
        query = query.filter_by(**self._names).where(_letters.c.id > after).limit(limit)
        with self._transaction() as connection:
            return [DeadLetter(*row) for row in connection.execute(query)]


def _storable(text: str) -> str:
    """Escape NUL and lone surrogates, which an error may quote and a database refuses."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
