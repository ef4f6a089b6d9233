"""The base class of input files, and the reader of Parquet."""

import contextlib
import functools
import gzip
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tflo.errors import brief
from tflo.files.errors import FileError
from tflo.files.folders import PIPE, Partition
from tflo.files.input_schema import Header, InputSchema, folded, time_advice
from tflo.files.read_options import ReadOptions
from tflo.files.selection import Column, Selection, stored
from tflo.lazy.inputs import gathered
from tflo.runner.schema import Role

BATCH_ROWS = 1 << 17
MOST_LINE = 1 << 24
_GZIP = b"\x1f\x8b"
_NARROW_ROW = 6


class Batch(NamedTuple):
    """Some records, and the place of each: a number from which its file and line can be found."""

    table: pa.Table
    places: NDArray[np.int64]


@dataclass
class Source:
    """One input file. `given` is its name on the command line."""

    given: str
    path: Path
    schema: InputSchema
    options: ReadOptions
    encoding: str
    partition: Partition

    is_text = False
    """Whether all cells are text, as in CSV."""
    may_group_by_points = False
    """Whether 1.500 may well mean 1500."""

    @property
    def name(self) -> str:
        """What messages call the file."""
        return "standard input" if self.given == PIPE else self.given

    def headers(self) -> Iterator[Header]:
        """The file's header, unless it has none."""
        raise NotImplementedError

    def _batches(self) -> Iterator[Batch]:
        """Batches with the fields to read, under the graph's names. There is at least one."""
        raise NotImplementedError

    def batches(self) -> Iterator[Batch]:
        """The records in batches. A file that has none gives one empty batch."""
        is_empty = True
        for batch in self._batches():
            if len(batch.places):
                is_empty = False
                yield batch
        if is_empty:
            yield batch

    def scan(self, name: str) -> Iterator[pa.Array]:
        """Read a column again from the start of the file, in the batches where it is text."""
        for table, _ in self.batches():
            if table[name].type == pa.string():
                yield table[name].combine_chunks()

    def where(self, place: int) -> str:
        """A record's place, in words."""
        return f"{self.name}, line {place}"

    def advice(self, place: int, field: str | None) -> str:
        """The option that may help if a record's field cannot be read, as a sentence."""
        is_time = field == self.schema.records.time and not self.options.time_from
        return time_advice(next(self.headers()).titles) if is_time else ""

    def _selection(self, own: list[Column], where: str) -> Selection:
        values = {name: pa.scalar(value) for name, value in self.partition.items()}
        values = {n: v.cast(pa.string()) if self.is_text else v for n, v in values.items()}
        return Selection(own, values, self.options.time_from, self.schema, where)

    def estimate(self) -> int | None:
        """About how many records the file has, if that is quickly known."""
        with self.path.open("rb") as file:
            head = file.read(1 << 16)
        size = self.path.stat().st_size
        return None if head.startswith(_GZIP) else head.count(b"\n") * size // max(len(head), 1)


def open_bytes(path: Path) -> io.BufferedReader:
    """Open a file's content, which is unpacked if the file is gzip."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == _GZIP
    return cast("io.BufferedReader", gzip.open(path)) if is_gzip else path.open("rb")


def _inner(path: list[str], _count: int, structs: pa.Array) -> pa.Array:
    return pc.struct_field(structs, path)


def rows_for(width: int) -> int:
    """The length of a batch with so many columns and outputs. Long batches are faster."""
    return max(4 * BATCH_ROWS * _NARROW_ROW // max(width, _NARROW_ROW), 1)


def combined(table: pa.Table) -> list[pa.RecordBatch]:
    """A table in as few batches as its types allow."""
    try:
        return list(table.combine_chunks().to_batches())
    except pa.ArrowException:  # Together the labels overflow a narrow index, such as int8.
        return list(table.to_batches())


def _across_groups(parts: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Join batches up to so many rows. Arrow ends one at each row group if it has a dictionary."""
    return (part for table in gathered(parts, rows) for part in combined(table))


class ParquetSource(Source):
    """A Parquet file. Arrow keeps its time zones, nanoseconds and dictionaries of keys."""

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise FileError(f"{self.name} cannot be read as Parquet: {error}") from None

    def _columns(self, fields: pa.Schema) -> Selection:
        own = stored(fields.names)
        for name, (outer, *path) in self.schema.nested().items():
            if name not in fields.names and (index := fields.get_field_index(outer)) >= 0:
                with contextlib.suppress(pa.ArrowException):
                    _inner(path, 0, pa.nulls(0, fields.types[index]))
                    own.append(Column(name, (index,), functools.partial(_inner, path)))
        return self._selection(own, self.name)

    def headers(self) -> Iterator[Header]:
        with self._reading():
            return iter([self._columns(pq.read_schema(self.path)).header])

    def _batches(self) -> Iterator[Batch]:
        with self._reading():
            with pq.ParquetFile(self.path) as file:
                fields, metadata = file.schema_arrow, file.metadata
            names, selection, first = fields.names, self._columns(fields), 1
            titles = [names[index] for index in selection.needs()]
            roles = self.schema.roles.items()
            keys = {folded(name) for name, role in roles if role is Role.LABEL}
            keys -= {folded(name) for name, role in roles if role is not Role.LABEL}
            labels = [title for title in titles if folded(title) in keys]
            options = {"read_dictionary": labels, "pre_buffer": False, "buffer_size": 1 << 20}
            if any(column.physical_type == "INT96" for column in metadata.schema):
                options["coerce_int96_timestamp_unit"] = self._int96_unit(set(titles))
            with pq.ParquetFile(self.path, metadata=metadata, **options) as file:
                rows = rows_for(len(titles) + self.schema.output_count)
                parts = _across_groups(file.iter_batches(rows, columns=titles), rows)
                for part in parts if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
                    table = selection.table(lambda n, part=part: part[names[n]], len(part))  # type: ignore[misc]
                    yield Batch(table, np.arange(first, first + len(part), dtype=np.int64))
                    first += len(part)

    def _int96_unit(self, titles: set[str]) -> str:
        """The unit that holds all the INT96 times in some columns.

        Spark's 9999-12-31 wraps around in nanoseconds, and Impala's times need them.
        """
        with (
            pq.ParquetFile(self.path, pre_buffer=False) as fine,
            pq.ParquetFile(self.path, pre_buffer=False, coerce_int96_timestamp_unit="us") as wide,
        ):
            pairs = zip(fine.schema_arrow, wide.schema_arrow, strict=True)
            names = [one.name for one, other in pairs if one != other and one.name in titles]
            parts = (file.iter_batches(BATCH_ROWS, columns=names) for file in (fine, wide))
            has_nanoseconds = is_far = False
            for nanos, micros in zip(*parts, strict=True) if names else ():
                has_nanoseconds |= not nanos.equals(micros.cast(nanos.schema, safe=False))
                try:
                    micros.cast(nanos.schema)
                except pa.ArrowInvalid:
                    is_far = True
        if has_nanoseconds and is_far:
            raise FileError(
                f"{self.name}: the INT96 times in {brief(names)} have both nanoseconds and years "
                "outside 1678 to 2261, which no one type holds. Write them in microseconds."
            )
        return "ns" if has_nanoseconds else "us"

    def where(self, place: int) -> str:
        return f"{self.name}, row {place}"

    def estimate(self) -> int | None:
        try:
            return int(pq.read_metadata(self.path).num_rows)
        except (pa.ArrowException, OSError):
            return None
