"""Numbers whole columns of keys or labels in compiled code, reading Arrow's buffers in place."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.engine import dictionaries
from tflo.engine.dictionaries import NO_CODE, UNKNOWN, Dictionary
from tflo.execution.threads import slices, split
from tflo.native.arena import owned
from tflo.native.arrays import Floats, Slots, address, addresses
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import floats, int32s, ints, local_copy, octets, unlikely
from tflo.native.structs import Struct

_SAMPLE = 1 << 14
_CACHED_ENTRIES = 1 << 13
# Arrow's format strings: the kind of symbol, and the bytes for each row in the second buffer.
_VIEW = 16
_TEXT_FORMATS = {
    "u": (dictionaries.STR, 4),
    "U": (dictionaries.STR, 8),
    "vu": (dictionaries.STR, _VIEW),
    "z": (dictionaries.BYTES, 4),
    "Z": (dictionaries.BYTES, 8),
    "vz": (dictionaries.BYTES, _VIEW),
}
_INDEX_FORMATS = dict(
    zip("cCsSiIlL", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], strict=True)
)


class _Layout(Struct):
    """Where a column's symbols are, in Arrow's terms."""

    kind: int
    width: int
    buffers: int
    offset: int
    out: int


@native
def _bytes(column: _Layout, index: int) -> tuple[int, int]:
    """The address and size of a row's symbol. The address is null if the row is."""
    buffers, width, row = ints(column.buffers), column.width, column.offset + index
    at = buffers[1] + width * row
    if column.kind == dictionaries.INT:
        return at, 8
    if buffers[0] and not octets(buffers[0])[row >> 3] >> (row & 7) & 1:
        return 0, 0
    if width == _VIEW:
        size, buffer, offset = int32s(at)[0], int32s(at)[2], int32s(at)[3]
        return (at + 4 if size <= 12 else buffers[2 + buffer] + offset), size + 0
    first, end = (ints(at)[0], ints(at)[1]) if width == 8 else (int32s(at)[0], int32s(at)[1])
    return (buffers[2] + first if end > first else at), end - first


@native
def _look_ahead(table: Dictionary, column: _Layout, index: int, stop: int) -> None:
    if table.count > _CACHED_ENTRIES:
        text, size = _bytes(column, min(index + 12, stop - 1))
        dictionaries.expect(table, column.kind, text, size)


@native
def _find_rows(table: Dictionary, column: _Layout, start: int, stop: int) -> int:
    unknown = 0
    for index in range(start, stop):
        _look_ahead(table, column, index, stop)
        text, size = _bytes(column, index)
        number = dictionaries.find(table, column.kind, text, size) if text else NO_CODE
        int32s(column.out)[index] = number
        unknown += number == UNKNOWN
    return unknown


@parallel_entry
def _find(shared: Dictionary, layout: _Layout, start: int, stop: int) -> int:
    """Number the rows whose symbols are known. Give how many are not."""
    table, column = local_copy(shared), local_copy(layout)
    if column.kind == dictionaries.INT:  # Under this branch, the code for text folds away.
        column.kind, column.width = dictionaries.INT, 8
        return _find_rows(table, column, start, stop)
    return _find_rows(table, column, start, stop)


@parallel_entry
def _add_unknown(table: Dictionary, column: _Layout, start: int, stop: int) -> None:
    for index in range(start, stop):
        if unlikely(int32s(column.out)[index] == UNKNOWN):
            _look_ahead(table, column, index, stop)
            text, size = _bytes(column, index)
            number = dictionaries.intern(table, column.kind, text, size) if text else NO_CODE
            int32s(column.out)[index] = number


def _encode(table: Dictionary, column: _Layout, count: int, threads: int) -> Slots:
    """Add symbols one by one while many are new. Then threads look up the rest."""
    out = np.empty(count, np.int32)
    column.out, done = address(out), 0
    for start, done in slices(0, count, _SAMPLE):
        known, out[start:done] = table.count, UNKNOWN
        _add_unknown(table, column, start, done)
        if table.count - known < _SAMPLE // 8:
            break
    incomplete, look_up = [], _find.compiled()

    def find(start: int, stop: int) -> None:
        if look_up(table, column, start, stop):
            incomplete.append((start, stop))

    split(find, threads, done, count)
    for start, stop in sorted(incomplete):
        _add_unknown(table, column, start, stop)
    return out


@parallel_entry
def _encode_tuples(
    table: Dictionary, parts: Dictionary, columns: int, width: int, count: int, out: int
) -> None:
    for row in range(count):
        table.scratch.count = least = 0
        for column in range(width):
            number = int32s(ints(columns)[column])[row] + 0
            least = min(least, number)
            if number >= 0:
                kind, text, size = dictionaries.content(parts, number)
                dictionaries.add_part(table, kind, text, size)
        int32s(out)[row] = NO_CODE if least < 0 else dictionaries.intern_parts(table)


def of_ints(table: Dictionary, values: np.ndarray[Any, Any], threads: int) -> Slots:
    """The numbers of a column of ints that fit in int64."""
    values = np.ascontiguousarray(values, np.int64)
    buffers = np.array([0, address(values)], np.int64)
    return _encode(table, _Layout(dictionaries.INT, 8, address(buffers)), len(values), threads)


def of_tuples(
    table: Dictionary, parts: Dictionary, columns: Sequence[Slots], threads: int
) -> Slots:
    """The numbers of the rows of several columns, which hold numbers from the table `parts`.

    A tuple takes long to look up, so in a long frame the rows are first told apart as ints.
    """
    groups = None
    if len(columns) > 1 and len(columns[0]) >= _SAMPLE:
        groups = columns[0]
        for column in columns[1:]:
            pairs = np.stack([groups, column], axis=1)
            dictionaries.seed(known := owned(Dictionary, pairs))
            groups = of_ints(known, pairs.view(np.int64).ravel(), threads)
        rows = np.zeros(known.count, np.int64)
        rows[groups] = np.arange(len(groups))
        columns = [column[rows] for column in columns]
    out, places = np.empty_like(columns[0]), addresses(columns)
    _encode_tuples(table, parts, address(places), len(columns), len(out), address(out))
    return out if groups is None else of_codes(out, groups)


def of_codes(numbers: Slots, codes: np.ndarray[Any, Any]) -> Slots:
    """The numbers of a categorical column, given those of its categories. A code of -1 is null."""
    return np.append(numbers, np.int32(NO_CODE)).take(codes)


@parallel_entry
def _to_floats(numbers: int, out: int, start: int, stop: int) -> None:
    for index in range(start, stop):
        number = int32s(numbers)[index]
        floats(out)[index] = number if number >= 0 else np.nan


def as_values(numbers: Slots, threads: int) -> Floats:
    """Labels' numbers as the loop reads them."""
    out = np.empty(len(numbers))
    split(
        functools.partial(_to_floats.compiled(), address(numbers), address(out)),
        threads,
        0,
        len(out),
    )
    return out


@parallel_entry
def _digest(table: Dictionary, out: int) -> None:
    for number in range(table.entries.count):
        code, text, size = dictionaries.content(table, number)
        for index in range(size):
            code = (code ^ octets(text)[index]) * 16777619 & 0x7FFFFFFF  # after FNV-1a
        int32s(out)[number] = code


def digests(table: Dictionary) -> Slots:
    """A hash for each number of a table. Unlike the table's own, it is the same in every table."""
    out = np.empty(table.entries.count, np.int32)
    _digest(table, address(out))
    return out


def distinct(numbers: np.ndarray[Any, Any]) -> tuple[Slots, Slots]:
    """The distinct symbols among some numbers, and each one's index there; -1 for no symbol."""
    top = int(numbers.max(initial=0))
    if top > 8 * len(numbers):
        used, codes = np.unique(numbers, return_inverse=True)
        return used[used >= 0], (codes - (used < 0).sum()).astype(np.int32)
    seen = np.zeros(top + 2, np.bool_)
    seen[numbers] = True
    used = np.flatnonzero(seen[:-1]).astype(np.int32)
    return used, of_codes(np.cumsum(seen[:-1], dtype=np.int32) - 1, numbers)


def of_arrow(table: Dictionary, column: object, threads: int) -> Slots | None:
    """The numbers of an Arrow column of text, plain or categorical. None for any other type."""
    import nanoarrow

    stream = nanoarrow.c_array_stream(column)
    schema = stream.get_schema()
    if (schema.dictionary or schema).format not in _TEXT_FORMATS:
        return None
    pieces = [_of_chunk(table, chunk, threads) for chunk in stream if chunk.length]
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.int32), *pieces])


def _of_chunk(table: Dictionary, chunk: Any, threads: int) -> Slots:
    start, stop = chunk.offset, chunk.offset + chunk.length
    if chunk.dictionary is not None:
        layout = chunk.view()
        codes = np.frombuffer(layout.buffer(1), _INDEX_FORMATS[chunk.schema.format])[start:stop]
        if chunk.null_count and chunk.buffers[0]:
            valid = np.unpackbits(np.frombuffer(layout.buffer(0), np.uint8), bitorder="little")
            codes = np.where(valid[start:stop], codes.astype(np.int64), -1)
        return of_codes(_of_chunk(table, chunk.dictionary, threads), codes)
    buffers = np.array(chunk.buffers, np.int64)
    layout = _Layout(*_TEXT_FORMATS[chunk.schema.format], address(buffers), start)
    return _encode(table, layout, chunk.length, threads)
