"""Opens the files of one input, and reads them as one stream of typed batches."""

import itertools
import json
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tflo.files.csv_source import CsvSource
from tflo.files.errors import FileError
from tflo.files.folders import PIPE, Partition, partitions
from tflo.files.input_schema import Header, InputSchema, matches
from tflo.files.json_source import JsonSource, SpreadJsonSource, chunks_of
from tflo.files.parsers.conversion import Converter, guess_types
from tflo.files.parsers.time_kinds import TimeKind
from tflo.files.read_options import ReadOptions
from tflo.files.short_batches import joining_short
from tflo.files.sources import Batch, ParquetSource, Source, open_bytes

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_PLACE_BITS = 40
_JSON = re.compile(r'\s*(\{|\[\s*[]["{])')  # A title may start with a bracket too.
_SPREAD = re.compile(r"\s*(\[\s*[]{]|\{\s*\n)")
"""JSON whose records are in an array, or take several lines each."""


def format_of(path: Path) -> str | None:
    """The format that a file's name stands for."""
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


class Inputs:
    """One input's files, one after another. A place has its file's number in the upper bits."""

    def __init__(
        self, names: Sequence[str], schema: InputSchema, options: ReadOptions, scratch: Path
    ) -> None:
        self.schema, self._options = schema, options
        self.scratch = Path(tempfile.mkdtemp(dir=scratch))
        """A folder for this input's temporary files."""
        self.is_live = False
        """Whether reading may wait for a writer, so that nothing may be read ahead."""
        self._found: set[str] = set()
        self._sources: list[Source] = []
        for name, partition in zip(names, partitions(names), strict=True):
            self._sources.append(self._open(name, partition))

    def _open(self, name: str, partition: Partition) -> Source:
        path, chunks = Path(name), None
        if name == PIPE or not path.is_file():
            pipe: Any = sys.stdin.buffer if name == PIPE else path.open("rb")
            head, rest = b"", chunks_of(pipe)
            while not head.lstrip(b"\xef\xbb\xbf \t\r\n") and (more := next(rest, b"")):
                head += more
            chunks, path = itertools.chain([head], rest), self.scratch / str(len(self._sources))
            text = head.decode("utf-8-sig", "replace").lstrip()
            if text[:1] not in ("{", "") or _SPREAD.match(text):
                with path.open("wb") as copy:  # Any line of CSV may settle how the first is read.
                    copy.writelines(chunks)
                chunks = None
        head = head if chunks else _head_of(path, name)
        encoding = self._options.encoding or json.detect_encoding(head)
        common = name, path, self.schema, self._options, encoding, partition
        kind, text = format_of(path), head.decode(encoding, "replace")
        self.is_live |= bool(chunks)
        if kind == "parquet" or (not kind and head.startswith(b"PAR1")):
            return ParquetSource(*common)
        if (
            chunks
            or kind == "jsonl"
            or path.suffix.lower() == ".json"
            or (not kind and _JSON.match(text))
        ):
            return (SpreadJsonSource if _SPREAD.match(text) else JsonSource)(
                *common, self._has, chunks
            )
        return CsvSource(*common)

    def _has(self, name: str) -> bool:
        """Whether any file has a field. JSON may leave one out in all lines of another."""
        if name not in self._found and any(matches(name, each.titles) for each in self.headers()):
            self._found.add(name)
        return name in self._found

    def estimate(self) -> int | None:
        """About how many records there are, if that is quickly known."""
        counts = [source.estimate() for source in self._sources]
        return None if None in counts else sum(filter(None, counts))

    def headers(self) -> Iterator[Header]:
        """The headers of all the files. JSON Lines is read through for them."""
        return (header for source in self._sources for header in source.headers())

    def batches(self, sorts: bool = False) -> Iterator[Batch]:
        """All records, with the types that the graph reads. `sorts` says they will be sorted."""
        batches = self._converted(sorts)
        return batches if self.is_live else joining_short(batches, self.schema.output_count)

    def _converted(self, sorts: bool) -> Iterator[Batch]:
        time_kind = TimeKind(self.schema.records, sorts)
        guessed = guess_types(self._sources, self.schema, self._options)
        # The first batch settles the keys' types, so it must have records if any file has.
        empty, has_records = None, False
        for number, source in enumerate(self._sources):
            convert = Converter(source, self._options, guessed, time_kind)
            for batch in source.batches():
                converted = Batch(convert(batch), batch.places + (number << _PLACE_BITS))
                if has_records := has_records or len(batch.places) > 0:
                    yield converted
                empty = None if has_records else empty or converted
        if empty:
            yield empty

    def where(self, place: int) -> str:
        """A record's file and line."""
        number, own = divmod(place, 1 << _PLACE_BITS)
        return self._sources[number].where(own)

    def advice(self, place: int) -> str:
        """The option that may help if a line is no record, as a sentence."""
        number, own = divmod(place, 1 << _PLACE_BITS)
        return self._sources[number].advice(own, None)


def _head_of(path: Path, name: str) -> bytes:
    try:
        with open_bytes(path) as file:
            return file.read(1 << 12)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"{name} cannot be read: {error}") from None
