"""Operations on columns of text that the parsers of numbers, dates and labels share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tflo.files.errors import CellError

Cells: TypeAlias = Any
"""An Arrow array."""
Scan: TypeAlias = Callable[[], Iterator[Cells]]
"""Reads a column's text again, from the start of its file."""

_BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-"]
_BLANKS += ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]  # a spreadsheet's errors


def cast(cells: Cells, kind: Any) -> Cells | None:
    """Cast the cells to an Arrow type, or give None if any cell is not of that type."""
    with contextlib.suppress(pa.ArrowInvalid):
        cells[:8].cast(kind)  # Arrow goes on after a failure, and each one is slow.
        return cells.cast(kind)
    return None


def tidied(cells: Cells) -> Cells:
    """Trim numbers or times, put them in lower case, and make words such as N/A null."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(cells, pa.array(_BLANKS)), None, cells)


def has(cells: Cells, pattern: str) -> bool:
    """Whether any cell matches a regular expression."""
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def refuse(wrong: Cells, reason: str) -> None:
    """Raise a `CellError` for the first row at which `wrong` is true."""
    if (row := pc.index(wrong, True).as_py()) >= 0:
        raise CellError(row, reason)


def require(cells: Cells, pattern: str, reason: str) -> None:
    """Raise a `CellError` for the first cell that does not match a regular expression."""
    refuse(pc.invert(pc.match_substring_regex(cells, pattern)), reason)
