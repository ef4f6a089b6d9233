"""Writes batches as CSV or JSON Lines."""

from collections.abc import Callable
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from tflo.files.parsers.cells import Cells
from tflo.serialization.json_writer import jsonable, to_json

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMERAL = r"^-\d+(\.\d+)?$"
_ROWS_AT_ONCE = 1 << 15
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def _joined(*parts: Any) -> Cells:
    return pc.binary_join_element_wise(*parts, "")


def _json(value: object) -> str:
    return to_json(value, readable=True)


def _text(value: object) -> str:
    return value if isinstance(value, str) else _json(value)


def _each(function: Callable[[Any], Any], cells: Cells) -> Cells:
    return pa.array([v if v is None else function(v) for v in cells.to_pylist()], pa.string())


def _bare(cells: Cells, as_json: bool = False) -> Cells | None:
    """Write numbers, bools and durations, which need no quotes. Give None for any other type."""
    kind = cells.type
    if pa.types.is_duration(kind):
        return _bare(
            pc.divide(cells.cast(pa.int64()).cast("f8", safe=False), _PER_SECOND[kind.unit])
        )
    if pa.types.is_floating(kind):
        is_written = pc.is_finite(cells) if as_json else pc.invert(pc.is_nan(cells))
        text = pc.if_else(is_written, cells, None).cast(pa.string())
        return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined(text, ".0"), text)
    is_bare = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind)
    return cells.cast(pa.string()) if is_bare else None


def _moments(cells: Cells) -> Cells:
    """Write times in ISO 8601, with no more digits than each needs."""
    if pa.types.is_date(cells.type):
        return cells.cast(pa.string())
    if cells.type.tz == "UTC":  # Arrow is much slower with a zone.
        return _joined(_moments(cells.cast(pa.timestamp(cells.type.unit))), "Z")
    text = pc.replace_substring(cells.cast(pa.string()), " ", "T")
    if cells.type.tz:
        text = pc.replace_substring_regex(text, r"([+-]\d\d)(\d\d)$", r"\1:\2")
        return pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*?)0+)([+-])", r"\1\2")
    return text if cells.type.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _as_csv(texts: Cells) -> Cells:
    """Quote text so that a spreadsheet never runs it, whichever separator it splits at."""
    runs = pc.and_not(*(pc.match_substring_regex(texts, each) for each in (_FORMULA, _NUMERAL)))
    texts = pc.if_else(runs, _joined("'", texts), texts)
    quoted = _joined('"', pc.replace_substring(texts, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(texts, '^$|[",;\t\r\n]'), quoted, texts)


def _cells(cells: Cells, as_json: bool) -> Cells:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _cells(cells.dictionary_decode(), as_json)
    if (bare := _bare(cells, as_json)) is not None:
        return bare
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _joined('"', _moments(cells), '"') if as_json else _moments(cells)
    if pa.types.is_nested(kind) or isinstance(kind, pa.ExtensionType):
        return _each(_json, cells) if as_json else _as_csv(_each(_text, cells))
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        cells = _each(lambda value: str(jsonable(value)), cells)
    distinct = cells.cast(pa.string()).dictionary_encode()
    texts = _each(_json, distinct.dictionary) if as_json else _as_csv(distinct.dictionary)
    return texts.take(distinct.indices)


class TextWriter:
    """Writes to a stream, and flushes each batch so that a reader never waits for the next."""

    def __init__(self, stream: IO[bytes], kind: str) -> None:
        self._stream, self._as_json = stream, kind == "jsonl"
        self._separator = "\t" if kind == "tsv" else ","
        self._started = self._as_json

    def write(self, table: pa.Table) -> None:
        """Add rows, after the header if they are the first."""
        if not self._started:
            titles = _as_csv(pa.array(table.column_names)).to_pylist()
            self._stream.write(f"{self._separator.join(titles)}\n".encode())
            self._started = True
        for start in range(0, len(table), _ROWS_AT_ONCE):
            lines = self._lines(table.slice(start, _ROWS_AT_ONCE))
            whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")
            self._stream.write(whole[0].as_buffer())
        self._stream.flush()

    def _lines(self, table: pa.Table) -> Cells:
        parts: list[Any] = []
        nothing = "null" if self._as_json else '""' if table.num_columns == 1 else ""
        for name, column in zip(table.column_names, table.columns, strict=True):
            if self._as_json:
                parts.append(f"{', ' if parts else '{'}{_json(name)}: ")
            elif parts:
                parts.append(self._separator)
            parts.append(_cells(column.combine_chunks(), self._as_json).fill_null(nothing))
        return _joined(*parts, "}\n" if self._as_json else "\n")
