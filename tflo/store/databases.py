"""What differs between SQLite and PostgreSQL: connecting, and locks that die with their owner."""

import abc
import hashlib
import os
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tflo.extras import require
from tflo.service.errors import StoreError

_BUSY_SECONDS = 30


class Database(abc.ABC):
    """A database, and the locks that one store holds in it."""

    engine: sa.Engine
    errors: tuple[type[Exception], ...] = (sa.exc.SQLAlchemyError, sqlite3.Error, OSError)

    def __init__(self, url: sa.URL) -> None:
        self._url = url

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def failure(self, error: Exception) -> StoreError:
        """A StoreError for an error of the driver, with any password removed."""
        reason = " ".join(str(getattr(error, "orig", None) or error).split())
        secrets = [v for k, v in self._url.query.items() if "password" in k]
        for secret in filter(None, [self._url.password, *secrets]):
            reason = reason.replace(str(secret), "***")
        return StoreError(f"The store {self} failed: {reason}")

    def upsert(self, table: sa.Table, **changes: Any) -> Any:
        """An insert that makes `changes` to a row that exists. By default it replaces the row."""
        insert = (sqlite if self.engine.name == "sqlite" else postgresql).insert(table)
        replaced = {c.name: insert.excluded[c.name] for c in table.c if not c.primary_key}
        return insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_=changes or replaced
        )

    @abc.abstractmethod
    def exclude_others(self, connection: sa.Connection) -> None:
        """Make other connections that call this wait, until this transaction ends."""

    @abc.abstractmethod
    def lock(self, connection: sa.Connection, name: str) -> bool:
        """Take the lock of this name if it is free. Returns whether this store now holds it."""

    @abc.abstractmethod
    def unlock(self, connection: sa.Connection, name: str) -> None:
        """Release the lock of this name, if this store holds it."""

    @abc.abstractmethod
    def on_disconnect(self) -> None:
        """Forget the locks, which go with the connection."""


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()[:8]


class SQLite(Database):
    """A SQLite file. A lock is an open transaction on an empty database of its own.

    Unlike the system's file locks, that works alike on every platform and within one process.
    """

    def __init__(self, url: sa.URL) -> None:
        super().__init__(url)
        self._locks: dict[str, sqlite3.Connection] = {}
        options = {"check_same_thread": False, "timeout": _BUSY_SECONDS}
        self.engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        sa.event.listen(self.engine, "connect", self._configure)

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL").close()
                break
            except sqlite3.OperationalError as error:  # This pragma does not wait for others.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.execute("PRAGMA synchronous = FULL").close()
        self._file: str = connection.execute("PRAGMA database_list").fetchall()[0][2]

    def exclude_others(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def lock(self, connection: sa.Connection, name: str) -> bool:
        if name in self._locks or not self._file:  # No other store can reach one in memory.
            return True
        folder = Path(f"{Path(self._file).resolve()}-locks")
        folder.mkdir(exist_ok=True)
        lock = sqlite3.connect(
            folder / _digest(name).hex(), 0, isolation_level=None, check_same_thread=False
        )
        try:
            lock.execute("PRAGMA journal_mode = OFF").close()
            lock.execute("BEGIN EXCLUSIVE").close()
        except sqlite3.Error as error:
            lock.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        self._locks[name] = lock
        return True

    def unlock(self, connection: sa.Connection, name: str) -> None:
        if lock := self._locks.pop(name, None):
            lock.close()

    def on_disconnect(self) -> None:
        while self._locks:
            self._locks.popitem()[1].close()


class PostgreSQL(Database):
    """A PostgreSQL database. A lock is an advisory lock of the session."""

    def __init__(self, url: sa.URL) -> None:
        super().__init__(url)
        if "+" not in url.drivername or url.drivername.endswith("+psycopg"):
            require("psycopg", "postgres")
            url = url.set(drivername="postgresql+psycopg")
        self._locks: dict[str, int] = {}
        defaults = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        self.engine = sa.create_engine(
            url,
            poolclass=sa.NullPool,
            isolation_level="READ COMMITTED",
            connect_args={k: v for k, v in defaults.items() if k not in url.query},
        )
        sa.event.listen(self.engine, "connect", self._configure)

    def _configure(self, connection: Any, _: object) -> None:
        with connection.cursor() as cursor:
            # The server frees the locks of a machine that has vanished in about half a minute.
            cursor.execute("SET tcp_keepalives_idle = 10")
            cursor.execute("SET tcp_keepalives_interval = 5")
            cursor.execute("SET tcp_keepalives_count = 4")
            cursor.execute("SELECT current_schema(), current_setting('synchronous_commit')")
            self._schema, synchronous = cursor.fetchone()
            if synchronous == "off":
                cursor.execute("SET synchronous_commit = on")
        connection.commit()

    def _key(self, name: str) -> int:
        return int.from_bytes(_digest(f"tflo\0{self._schema}\0{name}"), signed=True)

    def _call(self, connection: sa.Connection, function: str, key: int) -> Any:
        return connection.scalar(sa.select(getattr(sa.func, function)(sa.cast(key, sa.BigInteger))))

    def exclude_others(self, connection: sa.Connection) -> None:
        self._call(connection, "pg_advisory_xact_lock", self._key("\0tables"))

    def lock(self, connection: sa.Connection, name: str) -> bool:
        if name not in self._locks:
            key = self._key(name)
            if self._call(connection, "pg_try_advisory_lock", key):
                self._locks[name] = key
        return name in self._locks

    def unlock(self, connection: sa.Connection, name: str) -> None:
        if name in self._locks:
            self._call(connection, "pg_advisory_unlock", self._locks.pop(name))

    def on_disconnect(self) -> None:
        self._locks.clear()


def database_at(location: Any) -> Database:
    """The database at a URL, or the SQLite file at a path. It is not connected to yet."""
    if isinstance(location, os.PathLike) or (isinstance(location, str) and "://" not in location):
        if "password=" in str(location) or not str(location):
            raise StoreError("A store is a URL, such as postgresql://host/database, or a file.")
        location = sa.URL.create("sqlite", database=os.fspath(location))
    try:
        url = sa.make_url(location)
        kind = url.get_backend_name()
        if "@" in (url.host or ""):
            raise ValueError
        if kind == "sqlite":
            return SQLite(url)
        if kind in ("postgresql", "postgres"):
            return PostgreSQL(url)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError(
            "The store's URL cannot be used. Write sqlite:///state.db or "
            "postgresql://user:password@host/database, with any @ in the password as %40."
        ) from None
    raise StoreError(f"A store is SQLite or PostgreSQL, but this one is {kind!r}.")
