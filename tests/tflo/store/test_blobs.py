"""Blobs in bounded rows, and migrations between schema versions."""

import contextlib
import random

import pytest
import sqlalchemy as sa

from tflo.service.errors import StoreError
from tflo.store import blobs
from tflo.store.blobs import Blobs, blob_table, read_long_value
from tflo.store.connections import StoreConnection, version_table

TABLES = sa.MetaData()
SCHEMA = version_table("versions", TABLES)
PARTS = blob_table("parts", TABLES, sa.Column("owner", sa.Text, primary_key=True))
MINE, OTHER = {"owner": "mine"}, {"owner": "other"}


@pytest.fixture
def begin(store_url, monkeypatch):
    monkeypatch.setattr(Blobs, "row_bytes", 10)
    with contextlib.closing(StoreConnection(store_url, SCHEMA, 1)) as store:
        yield store._transaction


def test_blobs_come_back_in_order_and_replace_longer_ones(begin):
    values = [random.Random(size).randbytes(size) for size in (0, 1, 10, 11, 95)]
    with begin() as connection:
        for part, value in enumerate(values):
            Blobs(PARTS).put(connection, MINE, part, b"leftover" * 20)
            Blobs(PARTS).put(connection, MINE, part, value)
            Blobs(PARTS).put(connection, OTHER, part, b"other")
        sizes = connection.scalars(sa.select(sa.func.length(PARTS.c.data)).filter_by(**MINE)).all()
    assert (max(sizes), sum(sizes)) == (10, 117)
    assert list(Blobs(PARTS).stream(begin, MINE, 0, 5)) == values


def test_a_range_is_deleted_in_steps_and_a_missing_row_is_an_error(begin):
    parts = Blobs(PARTS)
    with begin() as connection:
        for part in range(4):
            parts.put(connection, MINE, part, bytes(100))
            parts.put(connection, OTHER, part, b"other")
        assert parts.delete_some(connection, MINE, 1, 3)
        with pytest.raises(StoreError, match=r"Part 1 .* missing or incomplete"):
            parts.get(connection, MINE, 1)
        assert parts.get(connection, MINE, 2) == bytes(100)
        while parts.delete_some(connection, MINE, 1, 3):
            pass
        assert set(connection.scalars(sa.select(PARTS.c.part).filter_by(**MINE))) == {0, 3}
        while parts.delete_some(connection, MINE, 1, None):
            pass
        assert set(connection.scalars(sa.select(PARTS.c.part).filter_by(**MINE))) == {0}
    assert list(parts.stream(begin, OTHER, 0, 4)) == [b"other"] * 4


@pytest.mark.parametrize("size", [0, 7, 8, 100])
def test_a_long_value_is_read_in_slices(begin, monkeypatch, size):
    monkeypatch.setattr(blobs, "_SLICE_BYTES", 7)
    value = random.Random(size).randbytes(size)
    with begin() as connection:
        connection.execute(PARTS.insert().values(**MINE, part=0, start=0, size=0, data=value))
        assert read_long_value(connection, PARTS.c.data, PARTS.c.owner == "mine") == value


def test_a_migration_happens_once_and_whole_or_not_at_all(store_url):
    released = version_table("versions", sa.MetaData())
    StoreConnection(store_url, released, 1).close()

    def fill(connection):
        Blobs(PARTS).put(connection, MINE, 0, b"moved")

    with pytest.raises(ZeroDivisionError):
        StoreConnection(store_url, SCHEMA, 3, {1: fill, 2: lambda _: 1 / 0})
    with contextlib.closing(StoreConnection(store_url, released, 1)) as store:
        assert not sa.inspect(store._connection).has_table("parts")
    steps = []
    for _ in range(2):
        store = StoreConnection(store_url, SCHEMA, 3, {1: fill, 2: steps.append})
        with contextlib.closing(store):
            assert list(Blobs(PARTS).stream(store._transaction, MINE, 0, 1)) == [b"moved"]
    assert len(steps) == 1
