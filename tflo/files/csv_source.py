"""CSV. DuckDB parses the rows, as text. The header is the line that names the graph's fields."""

import contextlib
import csv
import functools
import io
import itertools
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tflo.files import database
from tflo.files.cells import Cells, has
from tflo.files.errors import FileError
from tflo.files.needs import Needs, folded
from tflo.files.sources import Batch, Source, is_gzip, open_bytes

MOST_LINE = 2_000_000
_MOST_TITLE_LINES = 100
_MEGABYTES = 192  # DuckDB keeps what it has read until it reaches its limit.
_UNDECODED = re.compile("[\udc80-\udcff]")
_SEPARATORS = ",;\t|"
_ENCODING = "If the file is not UTF-8, give --encoding, such as cp1252 or utf-16."
_NEVER = "chr(1) || chr(2)"  # So that only the cells that a short row lacks are null.


class Header(NamedTuple):
    """The columns' titles, and how many records and lines there are up to the first of data."""

    titles: list[str]
    separator: str
    records: int
    lines: int

    @property
    def least(self) -> int:
        """How many cells a row must have."""
        return max(count for count, title in enumerate(self.titles, 1) if title.strip())


def _strict_rows(lines: Iterable[str], separator: str) -> Any:
    """A reader that refuses text after a closing quote, other than spaces."""
    padded = re.compile(f'" +(?=[{separator}\r\n]|$)')
    lines = (padded.sub('"', line) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _has_odd_quotes(lines: list[str], header: Header) -> bool:
    """DuckDB skips all rows after a title like `"A" B`, and keeps a quote after two spaces."""
    try:
        list(_strict_rows(lines[: header.lines], header.separator))
    except csv.Error:
        return True
    return any(re.search(f'(^|[{header.separator}])  +"', line) for line in lines)


def _keeps_quotes(cells: Cells) -> bool:
    """Whether DuckDB has kept a quote after two spaces, below the lines that were looked at."""
    return bool(pc.any(pc.starts_with(cells, "  ")).as_py()) and has(cells, '^ +"')


class CsvSource(Source):
    """A place is a record's number after the header, not counting the empty ones."""

    is_text = True

    def __init__(
        self, name: str, path: Path, needs: Needs, encoding: str | None, scratch: Path
    ) -> None:
        super().__init__(name, path, needs)
        self._encoding, self._scratch = encoding, scratch
        self._needs_copy = bool(encoding)
        csv.field_size_limit(MOST_LINE)

    def _open(self, newline: str | None = "", errors: str = "surrogateescape") -> io.TextIOWrapper:
        encoding = self._encoding or "utf-8-sig"
        return io.TextIOWrapper(open_bytes(self.path), encoding, errors, newline)

    @functools.cached_property
    def _header(self) -> Header:
        """DuckDB's sniffer is not asked, since it takes all above a ragged row for a title."""
        with self._open() as file:
            lines = list(
                itertools.islice(iter(lambda: file.readline(MOST_LINE), ""), _MOST_TITLE_LINES)
            )
        if any("\0" in line for line in lines[:1]):
            raise FileError(f"{self.name}, line 1: this is not text. {_ENCODING}")
        wanted, candidates = set(map(folded, self.needs.roles)), []
        for separator in _SEPARATORS:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            for count, row in enumerate(reader, 1):
                if filled := [title for title in row if title.strip()]:
                    found = len(wanted & set(map(folded, row)))
                    is_table = len(filled) > 1 and not row[0].startswith("sep=")
                    rank = found, is_table and not (wanted and found), -count, len(row)
                    candidates.append((rank, Header(row, separator, count, reader.line_num)))
        if not candidates:
            raise FileError(f"{self.name} is empty: it has no header.")
        header = max(candidates, key=lambda candidate: candidate[0])[1]
        self.may_group_by_points = header.separator == ";"
        self._needs_copy |= _has_odd_quotes(lines, header)
        return header

    def batches(self) -> Iterator[Batch]:
        try:
            columns = self.needs.columns(self._header.titles, self._line(self._header.lines))
            done = 0
            for table in self._tables(columns):
                yield Batch(table, np.arange(done, done := done + len(table)))
        except UnicodeError as error:
            raise FileError(f"{self.name} is not {self._encoding or 'UTF-8'}: {error}.") from None
        except (duckdb.Error, OSError, EOFError, zlib.error, csv.Error) as error:
            reason = str(error).split("Possible")[0]
            raise FileError(f"{self.name} cannot be read as CSV: {reason}") from None
        if not done:
            yield Batch(pa.table(dict.fromkeys(columns, pa.array([], pa.string()))), np.arange(0))

    def _tables(self, columns: dict[str, int]) -> Iterator[pa.Table]:
        """DuckDB's parallel reader takes only UTF-8, with one kind of line end and none in a cell.

        The rows of any other file are checked, and written again plainly for its serial reader.
        """
        header, done = self._header, 0
        if not self._needs_copy:
            with contextlib.suppress(duckdb.Error):
                for table in self._parsed(self.path, columns, 0, parallel=True):
                    if any(map(_keeps_quotes, table.columns)):
                        break
                    done += len(table)
                    yield table
                else:
                    return
        self._check_lines()
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            path = Path(folder, "copy")
            with self._open(None, "strict") as file, path.open("w", encoding="utf-8") as copy:
                lines, separator = itertools.islice(file, header.lines, None), header.separator
                rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
                csv.writer(copy, delimiter=separator, lineterminator="\n").writerows(rows)
            yield from self._parsed(path, columns, done, parallel=False)

    def _parsed(
        self, path: Path, columns: dict[str, int], done: int, parallel: bool
    ) -> Iterator[pa.Table]:
        header, compression = self._header, "gzip" if is_gzip(path) else "none"
        width = len(header.titles)
        names = [f"c{index}" for index in range(width + 1)]
        filled = " OR ".join(f"trim({name}, e' \\t') <> ''" for name in names)
        sql = f"""
            SELECT c{header.least - 1} IS NULL OR coalesce(trim(c{width}) <> '', false) AS ragged,
                {", ".join(f"nullif(c{index}, '')" for index in columns.values())}
            FROM read_csv(
                {database.quoted_path(path)}, auto_detect = false, header = false,
                skip = {header.records if parallel else 0},
                delim = {database.quoted(header.separator)},
                quote = '"', escape = '"', nullstr = {_NEVER}, null_padding = true,
                parallel = {parallel}, hive_partitioning = false, max_line_size = {MOST_LINE},
                buffer_size = {8 * MOST_LINE}, compression = '{compression}',
                columns = {dict.fromkeys(names, "VARCHAR")}
            )
            WHERE CASE WHEN c0 >= '!' THEN true ELSE {filled} END
            {f"OFFSET {done}" if done else ""}
        """
        for table in database.query(sql, self._scratch, _MEGABYTES + width // 2):
            if pc.any(table[0]).as_py():
                self._check_lines()
                raise FileError(f"{self.name}: a row has too few or too many cells.")
            yield pa.table(table.columns[1:], names=list(columns))

    def _line(self, line: int) -> str:
        return super().where(line)

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each record and its first line. DuckDB counts no lines, so an error reads them again."""
        header = self._header
        with self._open() as file:
            lines, line = itertools.islice(file, header.lines, None), header.lines + 1
            rows = (
                _strict_rows(lines, header.separator)
                if strict
                else csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
            )
            try:
                for row in rows:
                    if any(cell.strip(" \t") for cell in row):
                        yield line, row
                    line = header.lines + rows.line_num + 1
            except csv.Error as error:
                reason = f"a quote is not closed, or a cell is too long ({error})."
                raise FileError(f"{self._line(line)}: {reason}") from None

    def where(self, place: int) -> str:
        lines = (line for line, _ in itertools.islice(self._records(), place, None))
        return next(map(self._line, lines), self.name)

    def _check_lines(self) -> None:
        """Raise for the first line that is not CSV."""
        least, width = self._header.least, len(self._header.titles)
        for line, row in self._records(strict=True):
            if not least <= len(row) <= width + 1 or "".join(row[width:]).strip():
                counts = f"the row has {len(row)} cells, and the header has {width}."
                raise FileError(f"{self._line(line)}: {counts}")
            if _UNDECODED.search("".join(row)):
                raise FileError(f"{self._line(line)}: the bytes are not text. {_ENCODING}")
