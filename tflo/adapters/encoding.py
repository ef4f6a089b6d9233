"""Numbers whole columns of keys or labels in compiled code, reading Arrow's buffers in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.engine import symbols
from tflo.engine.machine import Slots, address, addresses
from tflo.engine.symbols import NO_SYMBOL, Symbols
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import int32s, ints, octets

# Arrow's format strings: the kind of symbol, and the bytes for each row in the second buffer.
_VIEW = 16
_TEXT_FORMATS = {
    "u": (symbols.STR, 4),
    "U": (symbols.STR, 8),
    "vu": (symbols.STR, _VIEW),
    "z": (symbols.BYTES, 4),
    "Z": (symbols.BYTES, 8),
    "vz": (symbols.BYTES, _VIEW),
}
_INDEX_FORMATS = dict(
    zip("cCsSiIlL", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], strict=True)
)


@parallel_entry
def _encode_ints(table: Symbols, values: int, count: int, out: int) -> None:
    for index in range(count):
        int32s(out)[index] = symbols.intern(table, symbols.INT, values + 8 * index, 8)


@native
def _text(buffers: int, width: int, row: int) -> tuple[int, int]:
    at = ints(buffers)[1] + width * row
    if width == _VIEW:
        size, buffer, offset = int32s(at)[0], int32s(at)[2], int32s(at)[3]
        return (at + 4 if size <= 12 else ints(buffers)[2 + buffer] + offset), size + 0
    if width == 8:
        return ints(buffers)[2] + ints(at)[0], ints(at)[1] - ints(at)[0]
    return ints(buffers)[2] + int32s(at)[0], int32s(at)[1] - int32s(at)[0]


@parallel_entry
def _encode_text(
    table: Symbols, kind: int, width: int, buffers: int, offset: int, count: int, out: int
) -> None:
    valid = ints(buffers)[0]
    for row in range(offset, offset + count):
        if valid and not octets(valid)[row >> 3] >> (row & 7) & 1:
            int32s(out)[row - offset] = NO_SYMBOL
        else:
            text, size = _text(buffers, width, row)
            int32s(out)[row - offset] = symbols.intern(table, kind, text, size)


@parallel_entry
def _encode_tuples(
    table: Symbols, parts: Symbols, columns: int, width: int, count: int, out: int
) -> None:
    for row in range(count):
        table.scratch.count = least = 0
        for column in range(width):
            number = int32s(ints(columns)[column])[row] + 0
            least = min(least, number)
            if number >= 0:
                kind, text, size = symbols.content(parts, number)
                symbols.add_part(table, kind, text, size)
        int32s(out)[row] = NO_SYMBOL if least < 0 else symbols.intern_parts(table)


def of_ints(table: Symbols, values: np.ndarray[Any, Any]) -> Slots:
    """The numbers of a column of ints that fit in int64."""
    values = np.ascontiguousarray(values, np.int64)
    out = np.empty(len(values), np.int32)
    _encode_ints(table, address(values), len(out), address(out))
    return out


def of_tuples(table: Symbols, parts: Symbols, columns: Sequence[Slots]) -> Slots:
    """The numbers of the rows of several columns, which hold numbers from the table `parts`."""
    out, places = np.empty_like(columns[0]), addresses(columns)
    _encode_tuples(table, parts, address(places), len(columns), len(out), address(out))
    return out


def of_codes(numbers: Slots, codes: np.ndarray[Any, Any]) -> Slots:
    """The numbers of a categorical column, given those of its categories. A code of -1 is null."""
    return np.append(numbers, np.int32(NO_SYMBOL)).take(codes)


def of_arrow(table: Symbols, column: object) -> Slots | None:
    """The numbers of an Arrow column of text, plain or categorical. None for any other type."""
    import nanoarrow

    stream = nanoarrow.c_array_stream(column)
    schema = stream.get_schema()
    if (schema.dictionary or schema).format not in _TEXT_FORMATS:
        return None
    pieces = [_of_chunk(table, chunk) for chunk in stream if chunk.length]
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.int32), *pieces])


def _of_chunk(table: Symbols, chunk: Any) -> Slots:
    start, stop = chunk.offset, chunk.offset + chunk.length
    if chunk.dictionary is not None:
        layout = chunk.view()
        codes = np.frombuffer(layout.buffer(1), _INDEX_FORMATS[chunk.schema.format])[start:stop]
        if chunk.null_count and chunk.buffers[0]:
            valid = np.unpackbits(np.frombuffer(layout.buffer(0), np.uint8), bitorder="little")
            codes = np.where(valid[start:stop], codes.astype(np.int64), -1)
        return of_codes(_of_chunk(table, chunk.dictionary), codes)
    out, buffers = np.empty(chunk.length, np.int32), np.array(chunk.buffers, np.int64)
    kind, width = _TEXT_FORMATS[chunk.schema.format]
    _encode_text(table, kind, width, address(buffers), start, len(out), address(out))
    return out
