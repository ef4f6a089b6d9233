"""Partitions' checkpoints and dead letters, in SQLite or PostgreSQL.

Each claim raises a partition's epoch, and a save changes its row only at the epoch that it claimed.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tflo.connect.kafka.message_batches import DeadLetter
from tflo.service.errors import OwnershipError
from tflo.store.connections import Connection

SCHEMA_VERSION = 1
_tables = sa.MetaData()


def _names() -> list["sa.Column[str]"]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in ("consumer_group", "topic")]


_schema = sa.Table("tflo_kafka_schema", _tables, sa.Column("version", sa.Integer, nullable=False))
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
    """A partition's state. In a new one every part is None."""

    first_offset: int | None
    """Where the group started."""
    next_offset: int | None
    split: str | None
    """How the keys of a backfill were split, if it started from one."""
    snapshot: bytes | None


class PartitionStore(Connection):
    """What one group has made of one topic. Use it from one thread at a time."""

    def __init__(self, url: Any, group: str, topic: str) -> None:
        self._names = {"consumer_group": group, "topic": topic}
        super().__init__(url, _schema, SCHEMA_VERSION)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with super()._transaction() as connection:
            if connection.dialect.name == "postgresql":
                # An owner that freezes in mid-save must not keep its successor waiting for ever.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")
            yield connection

    def _ours(self, table: sa.Table, **others: object) -> Any:
        return sa.and_(*(table.c[name] == value for name, value in (self._names | others).items()))

    def claim(self, partition: int) -> tuple[int, Checkpoint]:
        """Shut out every earlier owner. Gives the new epoch, and what they saved."""
        insert = self._database.insert(_partitions)
        insert = insert.values(**self._names, partition=partition, epoch=1).on_conflict_do_update(
            index_elements=list(_partitions.primary_key), set_={"epoch": _partitions.c.epoch + 1}
        )
        query = sa.select(*_partitions.c["epoch", *Checkpoint._fields])
        with self._transaction() as connection:
            connection.execute(insert)
            row = connection.execute(
                query.where(self._ours(_partitions, partition=partition))
            ).one()
        return row[0], Checkpoint(*row[1:])

    def save(
        self, partition: int, epoch: int, checkpoint: Checkpoint, letters: Sequence[DeadLetter]
    ) -> None:
        """Write in one transaction, or raise OwnershipError if there has been a later claim."""
        update = _partitions.update().where(
            self._ours(_partitions, partition=partition, epoch=epoch)
        )
        rows = [self._names | vars(one) | {"error": _storable(one.error)} for one in letters]
        with self._transaction() as connection:
            if not connection.execute(update.values(checkpoint._asdict())).rowcount:
                raise OwnershipError(
                    f"Another process has taken over partition {partition} of "
                    f"{self._names['topic']!r}, so this one's state of it is dropped."
                )
            if rows:
                connection.execute(self._upsert(_letters), rows)

    def dead_letters(self, after: str, limit: int) -> list[DeadLetter]:
        """The first dead letters whose ids sort after some text."""
        query = sa.select(*_letters.c["id", "key", "payload", "error"]).order_by(_letters.c.id)
        query = query.where(self._ours(_letters), _letters.c.id > after).limit(limit)
        with self._transaction() as connection:
            return [DeadLetter(*row) for row in connection.execute(query)]


def _storable(text: str) -> str:
    """An error may quote a message, and a database takes neither NUL nor half a surrogate pair."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
