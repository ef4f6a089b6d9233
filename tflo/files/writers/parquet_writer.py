"""Writes batches as one Parquet file, in types that hold them all."""

import base64
import functools
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tflo.files.errors import FileError
from tflo.serialization.json_writer import jsonable

_GROUP_ROWS = 1 << 16
_MOST_WAITING = 256
_PAGE_ROWS = 1 << 17
_LIMITS_PAGES = "max_rows_per_page" in inspect.signature(pq.ParquetWriter).parameters
_LONG_PAGES = {"max_rows_per_page": _PAGE_ROWS} if _LIMITS_PAGES else {}
"""Newer versions of Arrow end a page after 20,000 rows, which makes writing much slower."""
_CODED = [pa.dictionary(pa.int32(), kind) for kind in (pa.string(), pa.binary())]


def _decoded(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _shows_type(column: Any) -> bool:
    """Whether a column has a value, or a list with an item. If not, its type is only a guess."""
    if pa.types.is_large_list(column.type) and pc.list_flatten(column).length() == 0:
        return False
    return bool(column.null_count < len(column))


def _as_text(kind: Any) -> Any:
    """The type in which text, dates and UUIDs, or lists of them, can be mixed. Else None."""
    if pa.types.is_large_list(kind):
        return None if (item := _as_text(kind.value_type)) is None else pa.large_list(item)
    texts = pa.string(), pa.large_string(), pa.string_view(), pa.date32(), pa.uuid()
    return pa.string() if _decoded(kind) in texts else None


def _cast(column: Any, kind: Any) -> Any:
    if column.type != kind and column.type in (pa.uuid(), pa.large_list(pa.uuid())):
        return pa.array(jsonable(column.to_pylist()), kind)  # Arrow would give their bytes.
    return column.cast(kind)


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: Any) -> Any:
        if field.name in table.column_names and table[field.name].null_count < len(table):
            return _cast(table[field.name], field.type)
        return pa.nulls(len(table), field.type)

    return pa.table(list(map(column, schema)), schema=schema)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables with the same columns as one, in types that hold them all."""
    types = {}
    for name in tables[0].column_names:
        filled = [table[name].type for table in tables if _shows_type(table[name])]
        types[name] = functools.reduce(
            functools.partial(_common, name), filled or [tables[0][name].type]
        )
    return _gathered(tables, pa.schema(types))


def _gathered(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    try:
        return pa.concat_tables([_conformed(table, schema) for table in tables])
    except pa.ArrowException as error:
        raise FileError(f"No one type holds all the values of a column: {error}") from None


class ParquetWriter:
    """Writes one file, and writes it again if a batch needs a wider type, such as float for int."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, None
        self.schema = pa.schema([])
        self._filled: set[str] = set()
        self._waiting: list[pa.Table] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if not failure:
                self._write_waiting()
        finally:
            if self._file is not None:
                self._file.close()

    def write(self, table: pa.Table) -> None:
        """Add rows. Small batches are gathered, since each row group has a cost."""
        fields = {field.name: field.type for field in self.schema}
        for field, column in zip(table.schema, table.columns, strict=True):
            if not _shows_type(column):
                fields.setdefault(field.name, field.type)
            elif field.name in self._filled:
                fields[field.name] = _common(field.name, fields[field.name], field.type)
            else:
                fields[field.name] = field.type
                self._filled.add(field.name)
        if (schema := pa.schema(fields)) != self.schema:
            self.change_schema(schema)
        self._waiting.append(table)
        if len(self._waiting) > _MOST_WAITING:
            self._waiting = [_gathered(self._waiting, self.schema).combine_chunks()]
        if sum(map(len, self._waiting)) >= _GROUP_ROWS:
            self._write_waiting()

    def _write_waiting(self) -> None:
        if (
            self._waiting
            and self._file is not None
            and len(table := _gathered(self._waiting, self.schema))
        ):
            self._file.write_table(table)
        self._waiting = []

    def change_schema(self, schema: pa.Schema) -> None:
        """Go on in other types, to which the rows so far are cast."""
        earlier = self._path.with_name(self._path.name + ".old")
        try:
            if rewrite := self._file is not None:
                self._write_waiting()
                self._file.close()
                self._path.replace(earlier)
                self._path.touch(earlier.stat().st_mode)
            self.schema, self._file = schema, _open(self._path, schema)
            if rewrite:
                with pq.ParquetFile(earlier) as file:
                    for batch in file.iter_batches(_GROUP_ROWS):
                        self._waiting = [pa.table(batch)]
                        self._write_waiting()
        finally:
            earlier.unlink(missing_ok=True)


def _common(name: str, old: Any, new: Any) -> Any:
    if old in (new, _decoded(new)) or _decoded(old) == _decoded(new):
        return old
    if (text := _as_text(old)) is not None and text == _as_text(new):
        return text
    for day, time in ((old, new), (new, old)):
        if pa.types.is_date(day) and pa.types.is_timestamp(time):
            return time
    if pa.types.is_timestamp(old) and pa.types.is_timestamp(new):
        new = pa.timestamp(new.unit, old.tz)
    try:
        both = [pa.schema({name: _decoded(kind)}) for kind in (old, new)]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise FileError(
            f"The column {name!r} has {old} and then {new}, which do not mix."
        ) from None


def _path_of(field: Any) -> str:
    """The name by which Parquet knows a column's values."""
    return str(field.name + ".list.element" * pa.types.is_large_list(field.type))


def _open(path: Path, schema: pa.Schema) -> Any:
    """Open a file. Floats and the differences between times are not worth compressing."""
    floats = {field.name for field in schema if pa.types.is_floating(field.type)}
    times = [field.name for field in schema if pa.types.is_timestamp(field.type)]
    repetitive = [_path_of(field) for field in schema if field.name not in {*floats, *times}]
    file = pq.ParquetWriter(
        path,
        schema,
        use_dictionary=repetitive,
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        compression=dict.fromkeys(repetitive, "snappy"),
        write_statistics=times,
        write_batch_size=1 << 14,
        store_schema=False,
        **_LONG_PAGES,
    )
    # Keys are read as dictionaries for speed, but are plain text to whoever reads the result.
    plain = [f.with_type(_decoded(f.type)) if f.type in _CODED else f for f in schema]
    file.add_key_value_metadata({"ARROW:schema": base64.b64encode(pa.schema(plain).serialize())})
    return file
