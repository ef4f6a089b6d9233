"""What a file of any format gives, and Parquet's way of giving it."""

import gzip
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tflo.files import database
from tflo.files.errors import FileError
from tflo.files.needs import Needs, Role
from tflo.native.arrays import Ints

GZIP = b"\x1f\x8b"
_NARROW = 6
_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Spelling:
    """What the user has said of the input."""

    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    text: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()


class Batch(NamedTuple):
    """Some records, and for each a number from which its line can be found."""

    table: pa.Table
    places: Ints


class Source:
    """One file. `name` is what messages call it."""

    is_text = False
    """Whether its cells have no types."""
    may_group_by_points = False

    def __init__(self, name: str, path: Path, needs: Needs) -> None:
        self.name, self.path, self.needs = name, path, needs

    def batches(self) -> Iterator[Batch]:
        """The fields to read, under the graph's names, in at least one batch."""
        raise NotImplementedError

    def scan(self, name: str) -> Iterator[pa.Array]:
        """A column again from the start, where it is text."""
        for table, _ in self.batches():
            if table[name].type == pa.string():
                yield table[name].combine_chunks()

    def where(self, place: int) -> str:
        """A record's place, in words."""
        return f"{self.name}, line {place}"

    def estimate(self) -> int | None:
        """About how many records it has, if that is quickly known."""
        with self.path.open("rb") as file:
            head = file.read(_SAMPLE)
        size = self.path.stat().st_size
        return None if head.startswith(GZIP) else head.count(b"\n") * size // max(len(head), 1)


def is_gzip(path: Path) -> bool:
    """Whether a file is compressed."""
    with path.open("rb") as file:
        return file.read(2) == GZIP


def open_bytes(path: Path) -> io.BufferedReader:
    """A file's content, unpacked."""
    return cast("io.BufferedReader", gzip.open(path)) if is_gzip(path) else path.open("rb")


class ParquetSource(Source):
    """Read by Arrow, which keeps time zones, nanoseconds and the dictionaries of keys."""

    def batches(self) -> Iterator[Batch]:
        try:
            yield from self._batches()
        except (pa.ArrowException, OSError) as error:
            raise FileError(f"{self.name} cannot be read as Parquet: {error}") from None

    def _batches(self) -> Iterator[Batch]:
        schema, done = pq.read_schema(self.path), 0
        titles = {
            n: schema.names[i] for n, i in self.needs.columns(schema.names, self.name).items()
        }
        labels = [titles[name] for name, role in self.needs.roles.items() if role is Role.LABEL]
        options = {"read_dictionary": labels, "pre_buffer": False, "buffer_size": 1 << 20}
        with pq.ParquetFile(self.path, **options) as file:
            # Long batches are faster, and narrow rows leave room for them.
            width = max(len(titles) + len(self.needs.plan.outputs), _NARROW)
            rows = max(4 * database.BATCH_ROWS * _NARROW // width, 1)
            parts = file.iter_batches(rows, columns=[*titles.values()])
            for part in parts if file.metadata.num_rows else [schema.empty_table()]:
                table = pa.table({name: part[title] for name, title in titles.items()})
                yield Batch(table, np.arange(done + 1, (done := done + len(part)) + 1))

    def where(self, place: int) -> str:
        return f"{self.name}, row {place}"

    def estimate(self) -> int | None:
        try:
            return int(pq.read_metadata(self.path).num_rows)
        except (pa.ArrowException, OSError):
            return None
