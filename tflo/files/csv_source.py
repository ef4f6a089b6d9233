"""Reads CSV as columns of text, a block of lines at a time.

Arrow parses a block that has one regular row on each line. Python's `csv` parses any other block,
and finds the line at fault if there is one.
"""

import contextlib
import csv
import functools
import io
import itertools
import math
import re
import zlib
from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tflo.files import sources
from tflo.files.csv_layout import (
    MOST_TITLE_LINES,
    Layout,
    filled,
    has_values,
    headed,
    is_record,
    merged,
    rows_of,
    unheaded,
)
from tflo.files.errors import FileError
from tflo.files.input_schema import Header, folded
from tflo.files.parsers.cells import has
from tflo.files.selection import Selection, stored
from tflo.files.sources import MOST_LINE, Batch, Source, open_bytes

_MOST_BLOCK = 1 << 23
_NEAR = 20
"""How many lines from a file's start or end a bad line may be, and get advice to skip it."""
_UNDECODED = re.compile("[\udc80-\udcff]")
_ENCODING = "If the file is not UTF-8, give --encoding, such as cp1252."


def _is_regular(block: str, separator: str) -> bool:
    """Whether each quoted cell is closed on its line, and has nothing around its quotes."""
    cell = f'("([^"\n]|"")*" *| *([^" {separator}\n][^{separator}\n]*)?)'
    return '"' not in block or has(pa.array([block]), f"^({cell}[{separator}\n])*{cell}$")


class CsvSource(Source):
    """A CSV file, whose header is the line that names the graph's fields. A place is a line."""

    is_text = True

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(open_bytes(self.path), self.encoding, "surrogateescape")

    def _lines(self) -> Iterator[str]:
        with self._open() as file:
            yield from iter(functools.partial(file.readline, MOST_LINE), "")

    @property
    def _wanted(self) -> set[str]:
        return set(map(folded, (*self.schema.roles, *self.options.time_from)))

    @functools.cached_property
    def _layout(self) -> Layout:
        csv.field_size_limit(MOST_LINE)
        count = self.options.count_for(self.given, "--header-rows")
        lines = list(itertools.islice(self._lines(), MOST_TITLE_LINES + count))
        if "\0" in "".join(lines[:1]):
            raise FileError(f"{self.where(1)}: this is not text. {_ENCODING}")
        if names := self.options.value_for(self.given, "--columns"):
            layout: Layout | None = unheaded(lines, names.split(","), count)
        else:
            layout = merged(lines[:count], self._wanted) if count else headed(lines, self._wanted)
        if layout is None or not "".join(layout.titles).strip():
            raise FileError(f"{self.name} is empty: it has no header.")
        self.may_group_by_points = layout.separator == ";"
        return layout

    @functools.cached_property
    def _columns(self) -> Selection:
        return self._selection(stored(self._layout.titles), self.where(self._layout.line))

    @functools.cached_property
    def _end(self) -> float:
        """The number of the last line above the footer."""
        if not (count := self.options.count_for(self.given, "--footer")):
            return math.inf
        rows = deque(filled(self._lines(), self._layout.separator), count + 1)
        return max(rows[0][0] if len(rows) > count else 0, self._layout.line)

    def _header_advice(self) -> str:
        """The option that may help if the header lacks a field."""
        layout, lines = self._layout, list(itertools.islice(self._lines(), MOST_TITLE_LINES))
        if has_values(layout.titles):
            names = ",".join("NAME" for _ in layout.titles)
            return f" If the file has no header, give {self._spelled('--columns', names)}"
        rows = filled(lines, layout.separator)
        first = next((line for line, row in rows if line > layout.line and has_values(row)), 1)
        whole = merged(lines[: first - 1], self._wanted)
        return self._advice_above(first) if whole and not self.schema.lacking(whole.titles) else ""

    def _advice_above(self, line: int) -> str:
        option = self._spelled("--header-rows", line - 1)
        return f" If all above line {line} is the header, give {option}"

    def _spelled(self, option: str, value: object) -> str:
        return self.options.spelled(self.given, option, value)

    def advice(self, place: int, field: str | None) -> str:
        layout, start = self._layout, max(place - _NEAR, self._layout.line)
        near = list(itertools.islice(self._lines(), start, start + 3 * _NEAR))
        with contextlib.suppress(csv.Error):
            rows = [(start + line, row) for line, row in filled(near, layout.separator)]
            records = [line for line, row in rows if is_record(row, layout, self.schema)]
            if records and start == layout.line and records[0] > place:
                return self._advice_above(records[0])
            if records and records[-1] < place and len(near) < 3 * _NEAR:
                option = self._spelled("--footer", sum(line > records[-1] for line, _ in rows))
                return f" If all below line {records[-1]} is a footer, give {option}"
        return super().advice(place, field)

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
            return iter([self._columns.header])

    def _batches(self) -> Iterator[Batch]:
        with self._reading(), self._open() as file:
            line, size = self._layout.line, 4 * sources.BATCH_ROWS
            try:
                self._columns.needs()
            except FileError as error:
                raise FileError(f"{error}{self._header_advice()}", field=error.field) from None
            lines = iter(functools.partial(file.readline, MOST_LINE), "")
            list(itertools.islice(lines, line))
            while line < self._end and (block := file.read(size) + (last := next(lines, ""))):
                if len(last) == MOST_LINE:
                    where = self.where(line + block.count("\n", 0, -1) + 1)
                    raise FileError(f"{where}: the line is over 16 MiB long.")
                if self._end - line < len(block):
                    block = "".join(io.StringIO(block).readlines()[: int(self._end) - line])
                regular = self._parse_regular(block, line + 1)
                batch, count = regular or self._parse_any(block, lines, line + 1)
                line += count
                size = min(sources.BATCH_ROWS * len(block) // count, _MOST_BLOCK)
                yield batch
            yield self._parse_any("", lines, line)[0]

    def _parse_regular(self, block: str, first: int) -> tuple[Batch, int] | None:
        """The block's records and its count of lines, or None if Arrow might misread it."""
        titles, separator, _ = self._layout
        width = len(next(rows_of([block.lstrip("\n").partition("\n")[0]], separator)))
        names = list(map(str, range(width)))
        read = list(dict.fromkeys([*map(str, self._columns.needs() or [0]), *names[len(titles) :]]))
        try:
            if width not in self._layout.widths() or not _is_regular(block, separator):
                return None
            data = block.encode()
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
            kept = pc.invert(pc.match_substring_regex(lines, f"^({blank}[{separator}])*{blank}$"))
            table, places = table.filter(kept), places[np.asarray(kept)]
        return Batch(self._columns.table(lambda n: table[str(n)], len(table)), places), count

    def _parse_any(self, block: str, following: Iterator[str], first: int) -> tuple[Batch, int]:
        """The records that start in the block, and their count of lines. The last may go on."""
        (titles, separator, _), widths = self._layout, self._layout.widths()
        own = io.StringIO(block).readlines()
        lines, copies = itertools.tee(itertools.chain(own, following))
        # A strict reader notices a quote that is left open, but refuses spaces after a closed one.
        padding = re.compile(f'" +(?=[{separator}\n]|$)')
        unpadded = (padding.sub('"', line) if '" ' in line else line for line in copies)
        checks = rows_of(unpadded, separator, strict=True)
        reader, rows, places = rows_of(lines, separator), [], []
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
                raise FileError(f"{self.where(place)}: {counts}{self.advice(place, None)}")
            if not text.isascii() and _UNDECODED.search(text):
                raise FileError(f"{self.where(place)}: the bytes are not text. {_ENCODING}")
            rows.append(tuple(row))  # The garbage collector soon stops tracking a tuple.
            places.append(place)
        table = self._columns.table(
            lambda n: pa.array([row[n] or None for row in rows], pa.string()), len(rows)
        )
        return Batch(table, np.array(places, np.int64)), reader.line_num
