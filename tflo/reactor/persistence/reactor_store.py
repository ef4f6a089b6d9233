"""Reactors' checkpoints, journals and fire logs, in SQLite or PostgreSQL.

A lock shows whether a reactor's owner is alive. The epoch fence is what keeps a former owner from
writing.
"""

import contextlib
import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from tflo.service.errors import OwnershipError, StoreError
from tflo.store.connections import StoreConnection, version_table
from tflo.store.fence import EpochFence

SCHEMA_VERSION = 1
_OWNER_DEATH_SECONDS = 0.5
"""How long a database is given to notice that an owner has died."""

Chunk = tuple[int, int, bytes]
"""The entries or fires of one commit: the first one's number, the next after the last, and data."""
_tables = sa.MetaData()


def _reactor() -> sa.Column[str]:
    return sa.Column("reactor", sa.Text, primary_key=True)


def _chunks(name: str) -> sa.Table:
    return sa.Table(
        name,
        _tables,
        _reactor(),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("stop", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


_schema = version_table("tflo_schema", _tables)
_owners = sa.Table(
    "tflo_owners", _tables, _reactor(), sa.Column("epoch", sa.BigInteger, nullable=False)
)
_checkpoints = sa.Table(
    "tflo_checkpoints",
    _tables,
    _reactor(),
    sa.Column("stop", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
_journal, _fires = _chunks("tflo_journal"), _chunks("tflo_fires")

_NAME, _NUMBER = sa.bindparam("name", type_=sa.Text), sa.bindparam("number", type_=sa.BigInteger)
_TRIM_JOURNAL, _TRIM_FIRES = (
    table.delete().where(table.c.reactor == _NAME, table.c.stop <= _NUMBER)
    for table in (_journal, _fires)
)


class Saved(NamedTuple):
    """What a store holds of a reactor, besides its fires."""

    checkpoint: bytes | None
    checkpoint_at: int
    journal: list[tuple[int, bytes]]
    """Each chunk's first number and its data, in order."""


def _read(connection: sa.Connection, reactor: str) -> Saved:
    last = connection.execute(_checkpoints.select().filter_by(reactor=reactor)).first()
    rows = connection.execute(_journal.select().filter_by(reactor=reactor).order_by("stop"))
    chunks = [(row.start, row.data) for row in rows]
    return Saved(last.data, last.stop, chunks) if last else Saved(None, 0, chunks)


class ReactorStore(StoreConnection):
    """The reactors' tables in one database. Use it from one thread at a time.

    `url` is a SQLAlchemy URL, or the path of a SQLite file.
    """

    def __init__(self, url: Any) -> None:
        self._epochs: dict[str, int] = {}
        self._forgotten: dict[str, int] = {}
        super().__init__(url, _schema, SCHEMA_VERSION)
        self._fence = EpochFence(self._database, _owners)
        self._put = {t: self._database.upsert(t) for t in (_journal, _fires, _checkpoints)}

    def claim(self, reactor: str) -> Saved:
        """Become a reactor's owner, or raise OwnershipError if it has one that is alive."""
        deadline = time.monotonic() + _OWNER_DEATH_SECONDS
        while reactor in self._epochs or not self._lock(reactor):
            if reactor in self._epochs or time.monotonic() > deadline:
                raise OwnershipError(
                    f"Another runtime owns the reactor {reactor!r} in the store {self._database}. "
                    "Stop that one, or use another store."
                )
            time.sleep(0.02)
        try:
            with self._transaction() as connection:
                epoch = self._fence.claim(connection, {"reactor": reactor}).epoch
                saved = _read(connection, reactor)
        except BaseException:
            self.release(reactor)
            raise
        self._epochs[reactor], self._forgotten[reactor] = epoch, 0
        return saved

    def _lock(self, reactor: str) -> bool:
        with self._transaction() as connection:
            return self._database.lock(connection, reactor)

    def commit(
        self,
        reactor: str,
        *,
        journal: Chunk | None = None,
        fires: Chunk | None = None,
        checkpoint: tuple[int, bytes] | None = None,
        forget_fires_before: int = 0,
    ) -> None:
        """Write in one durable transaction. After a StoreError, the same call may be made again.

        A checkpoint is the number of entries that it covers, and its data. Those entries are
        deleted.
        """
        with self._transaction() as connection:
            if not self._fence.hold(connection, {"reactor": reactor}, self._epochs.get(reactor, 0)):
                raise OwnershipError(
                    f"This runtime does not own the reactor {reactor!r} in the store "
                    f"{self._database} any more."
                )
            for name in self._epochs:  # Their locks may have gone with an earlier connection.
                self._database.lock(connection, name)
            for table, chunk in ((_journal, journal), (_fires, fires)):
                if chunk:
                    start, stop, data = chunk
                    row = {"reactor": reactor, "start": start, "stop": stop, "data": data}
                    connection.execute(self._put[table], row)
            if checkpoint:
                at, data = checkpoint
                row = {"reactor": reactor, "stop": at, "data": data}
                connection.execute(self._put[_checkpoints], row)
                connection.execute(_TRIM_JOURNAL, {"name": reactor, "number": at})
            if forget_fires_before > self._forgotten[reactor] or (
                fires and fires[1] <= forget_fires_before
            ):
                connection.execute(_TRIM_FIRES, {"name": reactor, "number": forget_fires_before})
        self._forgotten[reactor] = forget_fires_before

    def fires(self, reactor: str, position: int, chunks: int = 8) -> list[tuple[int, bytes]]:
        """The first few chunks of fires that end after a position, each with its first number."""
        query = (
            sa.select(_fires.c.start, _fires.c.data)
            .where(_fires.c.reactor == reactor, _fires.c.stop > position)
            .order_by(_fires.c.stop)
            .limit(chunks)
        )
        with self._transaction() as connection:
            return [(row.start, row.data) for row in connection.execute(query)]

    def release(self, reactor: str) -> None:
        """Let another runtime claim a reactor. It does nothing if this store has no claim."""
        self._epochs.pop(reactor, None)
        if self._connection is not None:
            with contextlib.suppress(StoreError), self._transaction() as connection:
                self._database.unlock(connection, reactor)

    def close(self) -> None:
        """Give up every claim, and disconnect."""
        for reactor in list(self._epochs):
            self.release(reactor)
        super().close()
