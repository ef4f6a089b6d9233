"""Finds a CSV file's separator and header, and says which option other lines around it need.

DuckDB's sniffer is not used, since it takes all that is above a ragged row for a title.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tflo.files.input_schema import InputSchema, folded, matches
from tflo.runner.schema import Role

MOST_TITLE_LINES = 100
_SEPARATORS = ",;\t|"


class Layout(NamedTuple):
    """The columns' titles and separator, and the number of the line on which the titles end."""

    titles: list[str]
    separator: str
    line: int

    def widths(self) -> range:
        """How many cells a row may have. It may omit untitled cells, or end in a separator."""
        least = max(count for count, title in enumerate(self.titles, 1) if title.strip())
        return range(least, len(self.titles) + 2)


def rows_of(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """A reader of the `csv` module."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def filled(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that have any text, each with the number of its last line."""
    rows = rows_of(lines, separator)
    return ((rows.line_num, row) for row in rows if "".join(row).strip())


def headed(lines: Sequence[str], wanted: set[str]) -> Layout | None:
    """The layout whose header is the first row that has the most of some folded names."""
    candidates = []
    for separator in _SEPARATORS:
        for line, row in filled(lines, separator):
            found = len(wanted & set(map(folded, row)))
            is_table = sum(map(bool, map(str.strip, row))) > 1 and not row[0].startswith("sep=")
            rank = found, is_table and not found, -line, len(row)
            candidates.append((rank, Layout(row, separator, line)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def merged(lines: Sequence[str], wanted: set[str]) -> Layout | None:
    """The layout of a header that fills some lines. Any of a column's cells, or all, name it."""
    if (best := headed(lines, wanted)) is None:
        return None
    rows = [row for line, row in filled(lines, best.separator) if len(row) > 1 or line >= best.line]
    titles, own = [], set(map(folded, best.titles))
    for title, *cells in itertools.zip_longest(best.titles, *rows, fillvalue=""):
        below = cells[cells.index(title) :]
        wholes = [" ".join(filter(None, each)) for each in (below, cells)]
        named = (each for each in (*wholes, *cells) if folded(each) in wanted - own)
        is_plain = title and (folded(title) in wanted or best.titles.count(title) == 1)
        titles.append(next(named, title if is_plain else wholes[0]))
    return Layout(titles, best.separator, len(lines))


def unheaded(lines: Sequence[str], titles: list[str], line: int) -> Layout:
    """The layout of a file whose columns have given names, and whose records follow a line."""

    def fitting(separator: str) -> tuple[int, int]:
        widths = [len(row) for _, row in filled(lines[line:], separator)]
        return sum(width >= len(titles) for width in widths), widths.count(len(titles))

    # A comma comes last, since it may be a decimal mark.
    layout = Layout(titles, max(reversed(_SEPARATORS), key=fitting), line)
    end, first = next(filled(lines[line:], layout.separator), (0, []))
    has_header = list(map(folded, first)) == list(map(folded, titles))
    return layout._replace(line=line + end) if has_header else layout


def has_values(row: Sequence[str]) -> bool:
    """Whether any cell is a number, a date or a time, as none of a header is."""
    return any(re.fullmatch(r"\W*\d[\d\W]*|.*\d[-/:]\d.*", cell) for cell in row)


def is_record(row: Sequence[str], layout: Layout, schema: InputSchema) -> bool:
    """Whether a row has a record's width, and a digit in its time or else in one of its numbers."""
    numbers = [name for name, role in schema.roles.items() if role is Role.NUMBER]
    names = [schema.records.time] if schema.records.time else numbers
    if len(row) not in layout.widths():
        return False
    cells = [row[index] for name in names for index in matches(name, layout.titles)]
    return (
        any(re.match(r"(?i)\W*([a-z]{3,9}\W+){0,2}\d", c) for c in cells)
        if cells
        else has_values(row)
    )
