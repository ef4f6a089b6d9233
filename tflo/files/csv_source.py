"""Reads CSV as columns of text, a block of lines at a time.

Arrow parses a block that has one regular row on each line. Python's `csv` parses any other block,
and finds the line at fault if there is one.
"""

import contextlib
import csv
import functools
import io
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tflo.files import sources
from tflo.files.errors import FileError
from tflo.files.input_schema import Header, folded
from tflo.files.parsers.cells import has
from tflo.files.sources import MOST_LINE, Batch, Source, open_bytes

_MOST_TITLE_LINES, _MOST_BLOCK = 100, 1 << 23
_UNDECODED = re.compile("[\udc80-\udcff]")
_ENCODING = "If the file is not UTF-8, give --encoding, such as cp1252 or utf-16."


class Layout(NamedTuple):
    """The columns' titles and separator, and the number of the line on which the titles end."""

    titles: list[str]
    separator: str
    line: int

    def widths(self) -> range:
        """How many cells a row may have. It may omit untitled cells, or end in a separator."""
        least = max(count for count, title in enumerate(self.titles, 1) if title.strip())
        return range(least, len(self.titles) + 2)


def _rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _for_arrow(block: str, separator: str) -> bytes | None:
    """Encode a block for Arrow, if each quoted cell is closed on its line and ends at its quote."""

    def is_made_of(quoted: str) -> bool:
        cell = f'({quoted} *| *([^" {separator}\n][^{separator}\n]*)?)'
        return has(pa.array([block]), f"^({cell}[{separator}\n])*{cell}$")

    if '"' not in block or is_made_of('"([^"\n]|"")*"'):
        return block.encode()
    if is_made_of(' ?"[^"\n]*"'):  # Arrow would keep a quote that follows a space.
        unpadded = block.lstrip(" ").replace('\n "', '\n"')
        return unpadded.replace(f'{separator} "', f'{separator}"').encode()
    return None


class CsvSource(Source):
    """A CSV file, whose header is the line that names the graph's fields. A place is a line."""

    is_text = True

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(open_bytes(self.path), self.encoding, "surrogateescape")

    @functools.cached_property
    def _layout(self) -> Layout:
        """DuckDB's sniffer is not used, since it takes all above a ragged row for a title."""
        csv.field_size_limit(MOST_LINE)
        with self._open() as file:
            lines = [file.readline(MOST_LINE) for _ in range(_MOST_TITLE_LINES)]
        if "\0" in lines[0]:
            raise FileError(f"{self.where(1)}: this is not text. {_ENCODING}")
        wanted, candidates = set(map(folded, self.schema.roles)), []
        for separator in ",;\t|":
            rows = _rows(lines, separator)
            for count, row in enumerate(rows):
                if filled := [title for title in row if title.strip()]:
                    found = len(wanted & set(map(folded, row)))
                    is_table = len(filled) > 1 and not row[0].startswith("sep=")
                    rank = found, is_table and not found, -count, len(row)
                    candidates.append((rank, Layout(row, separator, rows.line_num)))
        if not candidates:
            raise FileError(f"{self.name} is empty: it has no header.")
        layout = max(candidates, key=lambda candidate: candidate[0])[1]
        self.may_group_by_points = layout.separator == ";"
        return layout

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise FileError(f"{self.name} is not {self.encoding}: {error}.") from None
        except (OSError, EOFError, zlib.error, csv.Error) as error:
            raise FileError(f"{self.name} cannot be read as CSV: {error}") from None

    def headers(self) -> Iterator[Header]:
        with self._reading():
            return iter([Header(self._layout.titles, self.where(self._layout.line))])

    def _batches(self) -> Iterator[Batch]:
        with self._reading():
            line, size = self._layout.line, 4 * sources.BATCH_ROWS
            columns = self.schema.columns(self._layout.titles, self.where(line))
            with self._open() as file:
                lines = iter(functools.partial(file.readline, MOST_LINE), "")
                list(itertools.islice(lines, line))
                while block := file.read(size) + (last := next(lines, "")):
                    if len(last) == MOST_LINE:
                        where = self.where(line + block.count("\n", 0, -1) + 1)
                        raise FileError(f"{where}: the line is over 16 MiB long.")
                    regular = self._parse_regular(block, line + 1, columns)
                    batch, count = regular or self._parse_any(block, lines, line + 1, columns)
                    line += count
                    size = min(sources.BATCH_ROWS * len(block) // count, _MOST_BLOCK)
                    yield batch
                yield self._parse_any("", lines, line, columns)[0]

    def _parse_regular(
        self, block: str, first: int, columns: dict[str, int]
    ) -> tuple[Batch, int] | None:
        """The block's records and its count of lines, or None if Arrow might misread it."""
        titles, separator, _ = self._layout
        width = len(next(_rows([block.lstrip("\n").partition("\n")[0]], separator)))
        names = list(map(str, range(width)))
        read = list(dict.fromkeys([*map(str, columns.values()), *names[len(titles) :]]))
        try:
            if width not in self._layout.widths() or not (data := _for_arrow(block, separator)):
                return None
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(read, pa.string()),
                    include_columns=read,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except (UnicodeError, pa.ArrowException):
            return None
        if width > len(titles) and table[names[-1]].null_count < len(table):
            return None
        count, places = len(table), np.arange(first, first + len(table), dtype=np.int64)
        if not pc.all(pc.greater_equal(table[0], "!"), skip_nulls=False).as_py():
            lines = pc.split_pattern(pa.array([block]), "\n").values[:count]
            blank = '([ \t]*|"[ \t]*")'
            filled = pc.invert(pc.match_substring_regex(lines, f"^({blank}[{separator}])*{blank}$"))
            table, places = table.filter(filled), places[np.asarray(filled)]
        return Batch(pa.table({n: table[str(i)] for n, i in columns.items()}), places), count

    def _parse_any(
        self, block: str, following: Iterator[str], first: int, columns: dict[str, int]
    ) -> tuple[Batch, int]:
        """The records that start in the block, and their count of lines. The last may go on."""
        (titles, separator, _), widths = self._layout, self._layout.widths()
        own = io.StringIO(block).readlines()
        lines, copies = itertools.tee(itertools.chain(own, following))
        # A strict reader notices a quote that is left open, but refuses spaces after a closed one.
        padding = re.compile(f'" +(?=[{separator}\n]|$)')
        unpadded = (padding.sub('"', line) if '" ' in line else line for line in copies)
        checks = _rows(unpadded, separator, strict=True)
        reader, rows, places = _rows(lines, separator), [], []
        while reader.line_num < len(own):
            place = first + reader.line_num
            try:
                _, row = next(checks), next(reader)
            except csv.Error as error:
                reason = f"a quote is not closed, or a cell is too long ({error})."
                raise FileError(f"{self.where(place)}: {reason}") from None
            if not (text := "".join(row)).strip(" \t"):
                continue
            if len(row) not in widths or (len(row) > len(titles) and row[-1].strip()):
                counts = f"the row has {len(row)} cells, and the header has {len(titles)}."
                raise FileError(f"{self.where(place)}: {counts}")
            if not text.isascii() and _UNDECODED.search(text):
                raise FileError(f"{self.where(place)}: the bytes are not text. {_ENCODING}")
            rows.append(tuple(row))  # The garbage collector soon stops tracking a tuple.
            places.append(place)
        cells = {
            n: pa.array([row[i] or None for row in rows], pa.string()) for n, i in columns.items()
        }
        return Batch(pa.table(cells), np.array(places, np.int64)), reader.line_num
