"""Reactors' checkpoints, journals and fire logs, in SQLite or PostgreSQL.

A lock says whether a reactor's owner is alive. What keeps two from writing is the epoch: each claim
raises it, and each commit begins by locking the reactor's row at the epoch that it claimed.
"""

import contextlib
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from tflo.extras import require
from tflo.service.errors import OwnershipError, StoreError
from tflo.store.connections import Connection

if TYPE_CHECKING:
    import sqlalchemy as sa
else:
    sa = require("sqlalchemy", "store")

SCHEMA_VERSION = 1
_PATIENCE = 0.5
"""How many seconds a database is given to notice that an owner has died."""

Chunk = tuple[int, int, bytes]
_tables = sa.MetaData()


def _reactor() -> "sa.Column[str]":
    return sa.Column("reactor", sa.Text, primary_key=True)


def _chunks(name: str) -> "sa.Table":
    return sa.Table(
        name,
        _tables,
        _reactor(),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("stop", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


_schema = sa.Table("tflo_schema", _tables, sa.Column("version", sa.Integer, nullable=False))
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
_FENCE = (
    _owners.update()
    .where(_owners.c.reactor == _NAME, _owners.c.epoch == _NUMBER)
    .values(epoch=_owners.c.epoch)
)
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


class ReactorStore(Connection):
    """One connection to a database. Use it from one thread at a time.

    Args:
        url: A SQLAlchemy URL, or the path of a SQLite file.
    """

    def __init__(self, url: Any) -> None:
        self._epochs: dict[str, int] = {}
        self._forgotten: dict[str, int] = {}
        super().__init__(url, _schema, SCHEMA_VERSION)
        self._put = {table: self._upsert(table) for table in (_journal, _fires, _checkpoints)}

    def claim(self, reactor: str) -> Saved:
        """Become a reactor's owner, or raise OwnershipError if it has one that is alive."""
        deadline = time.monotonic() + _PATIENCE
        while reactor in self._epochs or not self._lock(reactor):
            if reactor in self._epochs or time.monotonic() > deadline:
                raise OwnershipError(
                    f"Another runtime owns the reactor {reactor!r} in the store {self._database}. "
                    "Stop that one, or use another store."
                )
            time.sleep(0.02)
        try:
            with self._transaction() as connection:
                epoch, saved = self._take_over(connection, reactor)
        except BaseException:
            self.release(reactor)
            raise
        self._epochs[reactor], self._forgotten[reactor] = epoch, 0
        return saved

    def _lock(self, reactor: str) -> bool:
        with self._transaction() as connection:
            return self._database.lock(connection, reactor)

    def _take_over(self, connection: "sa.Connection", reactor: str) -> tuple[int, Saved]:
        def of(table: "sa.Table", *names: str) -> Any:
            return sa.select(*(table.c[name] for name in names)).where(table.c.reactor == reactor)

        connection.execute(
            self._database.insert(_owners)
            .values(reactor=reactor, epoch=1)
            .on_conflict_do_update(index_elements=["reactor"], set_={"epoch": _owners.c.epoch + 1})
        )
        epoch: int = connection.execute(of(_owners, "epoch")).scalar_one()
        data, at = connection.execute(of(_checkpoints, "data", "stop")).first() or (None, 0)
        chunks = connection.execute(of(_journal, "start", "data").order_by(_journal.c.stop))
        return epoch, Saved(data, at, [(row.start, row.data) for row in chunks])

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

        A chunk is `(first, end, data)`. A checkpoint replaces the journal up to its number.
        """
        with self._transaction() as connection:
            fence = {"name": reactor, "number": self._epochs.get(reactor, 0)}
            if not connection.execute(_FENCE, fence).rowcount:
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
        """The first number and the data of the first chunks of fires that end after a position."""
        query = (
            sa.select(_fires.c.start, _fires.c.data)
            .where(_fires.c.reactor == reactor, _fires.c.stop > position)
            .order_by(_fires.c.stop)
            .limit(chunks)
        )
        with self._transaction() as connection:
            return [(row.start, row.data) for row in connection.execute(query)]

    def release(self, reactor: str) -> None:
        """Let another runtime claim a reactor. It does nothing if this one has no claim."""
        self._epochs.pop(reactor, None)
        if self._connection is not None:
            with contextlib.suppress(StoreError), self._transaction() as connection:
                self._database.unlock(connection, reactor)

    def close(self) -> None:
        """Give up every claim, and disconnect."""
        for reactor in list(self._epochs):
            self.release(reactor)
        super().close()
