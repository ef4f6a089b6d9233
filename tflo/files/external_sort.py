"""Sorts the input by time with DuckDB, which spills to disk what does not fit in memory."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from tflo.files.errors import FileError
from tflo.files.queries import literal, query
from tflo.files.sources import Batch
from tflo.files.writers.parquet_writer import ParquetWriter


def _carried(kind: Any) -> Any:
    """The type in which a column goes through DuckDB, which must give it back unchanged."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit)
    if kind == pa.uuid():
        return kind.storage_type
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return pa.int64() if pa.types.is_duration(kind) else kind


def _without_wide_decimals(kind: Any) -> Any:
    """A type with text for each decimal of over 38 digits, which DuckDB would read as a float."""
    if pa.types.is_decimal(kind) and kind.precision > 38:
        return pa.string()
    if pa.types.is_map(kind):
        return pa.map_(*map(_without_wide_decimals, (kind.key_type, kind.item_type)))
    fields = map(kind.field, range(kind.num_fields))
    inner = [field.with_type(_without_wide_decimals(field.type)) for field in fields]
    if all(field == kind.field(index) for index, field in enumerate(inner)):
        return kind
    return pa.struct(inner) if pa.types.is_struct(kind) else pa.large_list(inner[0])


def sorted_by(time: str, batches: Iterable[Batch], scratch: Path) -> Iterator[Batch]:
    """The records in order of time. Those with equal times keep their order."""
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
            try:
                writer.write(pa.table(columns))
            except FileError as error:  # It knows the column only by its alias.
                titles = {repr(alias): repr(name) for name, alias in names.items()}
                pieces = re.split(r"('c\d+')", str(error), maxsplit=1)
                raise FileError("".join(titles.get(piece, piece) for piece in pieces)) from None
        schema = writer.schema  # Only now is it known how wide the files' common types are.
        exact = pa.schema(field.with_type(_without_wide_decimals(field.type)) for field in schema)
        if exact != schema:
            writer.change_schema(exact)
    order = '"time"' if exact.field("time") == schema.field("time") else '"time"::DECIMAL(38, 18)'
    sql = f"FROM read_parquet({literal(path)}, hive_partitioning = false) ORDER BY {order}, place"
    for table in query(sql, scratch, f"The input cannot be sorted in {tempfile.gettempdir()}"):
        columns = {}
        for name, alias in names.items():
            kind, own = schema.field(alias).type, types[alias]
            columns[name] = column = table[alias].cast(kind)
            if pa.types.is_timestamp(own):
                columns[name] = column.cast(pa.timestamp(kind.unit, own.tz))
            elif pa.types.is_duration(own) or own == pa.uuid():
                columns[name] = column.cast(own)
        yield (batch := Batch(pa.table(columns), table["place"].to_numpy()))
    if not len(batch.places):
        yield batch
