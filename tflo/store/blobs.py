"""Keeps blobs of any size as rows of bounded size.

SQLite refuses a value above 10^9 bytes, and PostgreSQL takes one above 512 MiB but cannot return
it. So a blob is cut into rows, and is found by its owner's key and a part number.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import sqlalchemy as sa

from tflo.service.errors import StoreError

Owner = Mapping[str, Any]
"""The value of each of a blob table's owner columns."""
Transaction = Callable[[], AbstractContextManager[sa.Connection]]
_ROWS_PER_DELETION = 8
_SLICE_BYTES = 64 << 20
"""A database reads a value from its start for each slice, so slices are much larger than rows."""


def blob_table(name: str, tables: sa.MetaData, *owner: sa.Column[Any]) -> sa.Table:
    """The table for `Blobs`. The `owner` columns must have `primary_key=True`."""
    table = sa.Table(
        name,
        tables,
        *owner,
        sa.Column("part", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    # PostgreSQL's compression is several times slower than its disk.
    uncompressed = sa.DDL("ALTER TABLE %(fullname)s ALTER COLUMN data SET STORAGE EXTERNAL")  # type: ignore[no-untyped-call]
    sa.event.listen(table, "after_create", uncompressed.execute_if(dialect="postgresql"))
    return table


class Blobs:
    """The blobs in one `blob_table`. Each row has its `start` in the blob, and the blob's `size`.

    The caller supplies the transactions, and so also fences the writes.
    """

    row_bytes = 4 << 20
    """The most data that one row holds. Rows of any earlier setting can still be read."""

    def __init__(self, table: sa.Table) -> None:
        self._table = table

    def _parts(self, owner: Owner, first: int, end: int | None) -> sa.ColumnElement[bool]:
        columns = self._table.c
        below = [] if end is None else [columns.part < end]
        return sa.and_(*(columns[n] == v for n, v in owner.items()), columns.part >= first, *below)

    def put(self, connection: sa.Connection, owner: Owner, part: int, data: bytes) -> None:
        """Write a blob, in place of any that has this owner and part number."""
        connection.execute(self._table.delete().where(self._parts(owner, part, part + 1)))
        row = {**owner, "part": part, "size": len(data)}
        for start in range(0, len(data) or 1, self.row_bytes):
            piece = data[start : start + self.row_bytes]
            connection.execute(self._table.insert(), {**row, "start": start, "data": piece})

    def get(self, connection: sa.Connection, owner: Owner, part: int) -> bytes:
        """Read one blob, a row at a time. It raises StoreError if a row is missing."""
        columns = self._table.c
        query = sa.select(columns.size, columns.data).where(self._parts(owner, part, part + 1))
        pieces, start = [], 0
        while row := connection.execute(query.where(columns.start == start)).first():
            pieces.append(row.data)
            start += len(row.data)
            if start == row.size:
                return b"".join(pieces)
            if not row.data:
                break
        raise StoreError(
            f"Part {part} of {dict(owner)} in the table {self._table.name} is missing or "
            "incomplete. Either another process has taken it over, or the store is damaged."
        )

    def stream(self, begin: Transaction, owner: Owner, first: int, end: int) -> Iterator[bytes]:
        """Yield the blobs `first <= part < end` in order, reading each in a transaction."""
        for part in range(first, end):
            with begin() as connection:
                data = self.get(connection, owner, part)
            yield data

    def delete_some(
        self, connection: sa.Connection, owner: Owner, first: int, end: int | None
    ) -> bool:
        """Delete a few rows of the blobs `first <= part < end`. Returns whether more may be left.

        An `end` of None means no limit. To delete them all, call it in one transaction after
        another until it returns False.
        """
        place, in_range = (self._table.c.part, self._table.c.start), self._parts(owner, first, end)
        some = sa.select(*place).where(in_range).order_by(*place).limit(_ROWS_PER_DELETION)
        deletion = self._table.delete().where(in_range, sa.tuple_(*place).in_(some))
        return connection.execute(deletion).rowcount == _ROWS_PER_DELETION


def read_long_value(
    connection: sa.Connection, column: sa.Column[bytes], *where: sa.ColumnElement[bool]
) -> bytes:
    """Read one row's value in slices, since it may be too long for the database to return whole.

    Migrations use it, for what a released schema kept in a single row. NULL gives no bytes.
    """
    size = connection.scalar(sa.select(sa.func.length(column)).where(*where)) or 0
    slices = (
        sa.func.substr(column, start + 1, _SLICE_BYTES, type_=sa.LargeBinary)
        for start in range(0, size, _SLICE_BYTES)
    )
    return b"".join(connection.execute(sa.select(s).where(*where)).scalar_one() for s in slices)
