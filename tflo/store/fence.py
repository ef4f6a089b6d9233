"""Keeps a former owner from overwriting what its successor has saved."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from tflo.store.databases import Database


class EpochFence:
    """Fences the rows of a table that has a column `epoch`.

    Each claim of a row raises its epoch. A transaction that writes for the owner begins by
    updating the row at the epoch that it claimed, which fails once there has been a later claim.
    A claim does not read the columns named in `unread`, which may be too long to read whole.
    """

    def __init__(self, database: Database, table: sa.Table, unread: Collection[str] = ()) -> None:
        is_row = [column == sa.bindparam(f"own_{column.name}") for column in table.primary_key]
        self._claim = database.upsert(table, epoch=table.c.epoch + 1)
        self._read = sa.select(*(c for c in table.c if c.name not in unread)).where(*is_row)
        is_owned = table.c.epoch == sa.bindparam("own_epoch")
        self._hold = table.update().where(*is_row, is_owned).values(epoch=table.c.epoch)

    def claim(self, connection: sa.Connection, key: Mapping[str, Any]) -> sa.Row[Any]:
        """Take over the row with this primary key, making it if need be. Returns the row."""
        connection.execute(self._claim, {**key, "epoch": 1})
        return connection.execute(self._read, _own(key)).one()

    def hold(
        self, connection: sa.Connection, key: Mapping[str, Any], epoch: int, **values: Any
    ) -> bool:
        """Lock a row for this transaction and set its `values`. False if the claim has ended."""
        parameters = {**_own(key), "own_epoch": epoch, **values}
        return bool(connection.execute(self._hold, parameters).rowcount)


def _own(key: Mapping[str, Any]) -> dict[str, Any]:
    """SQLAlchemy reserves a column's own name for the value that an update gives it."""
    return {f"own_{name}": value for name, value in key.items()}
