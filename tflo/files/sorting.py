"""A stable sort by time, which spills to disk."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tflo.files import database
from tflo.files.errors import FileError
from tflo.files.parquet_writer import ParquetWriter
from tflo.files.sources import Batch


def _carried(kind: Any) -> Any:
    """A type that DuckDB gives back as it got it."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit)
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return pa.int64() if pa.types.is_duration(kind) else kind


def sorted_by(time: str, batches: Iterable[Batch], scratch: Path) -> Iterator[Batch]:
    """The records in order of time, and then of place."""
    path, names, types = scratch / "unsorted.parquet", {time: "time"}, {}
    with ParquetWriter(path) as writer:
        for batch in batches:
            columns = {"place": batch.places}
            for field, column in zip(batch.table.schema, batch.table.columns, strict=True):
                # Users' names stay out of the query, which would not tell `a` from `A` either.
                alias = names.setdefault(field.name, f"c{len(names)}")
                columns[alias] = column.cast(_carried(field.type))
                if column.null_count < len(column) or alias not in types:
                    types[alias] = field.type
            writer.write(pa.table(columns))
    source = f"read_parquet({database.quoted_path(path)}, hive_partitioning = false)"
    try:
        for table in database.query(f'FROM {source} ORDER BY "time", place', scratch):
            columns = {}
            for name, alias in names.items():
                kind, own = writer.schema.field(alias).type, types[alias]
                columns[name] = column = table[alias].cast(kind)
                if pa.types.is_timestamp(own):
                    columns[name] = column.cast(pa.timestamp(kind.unit, own.tz))
                elif pa.types.is_duration(own):
                    columns[name] = column.cast(own)
            yield (batch := Batch(pa.table(columns), table["place"].to_numpy()))
    except duckdb.Error as error:
        raise FileError(f"The input cannot be sorted in {scratch.parent}: {error}") from None
    if not len(batch.places):
        yield batch
