"""Converts Python keys and labels to dictionary codes, and back."""

import math
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from tflo.engine import dictionaries
from tflo.engine.dictionaries import NO_CODE, PART_HEADER, Dictionary
from tflo.native import cpython as py
from tflo.native.arrays import rows_at
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import int32s, ints, load, octets, stack_word
from tflo.native.structs import WORD

EXACT_UP_TO = 2**53
"""A float64 holds every whole number up to this one, and only some beyond it."""
UNUSUAL = -2
"""What `intern_object` returns for an object that `plain` must convert first."""
_ROUNDED_ID = "so large a float may be a rounded id. Keep the column as ints or as text"


@rarely
def _intern_scalar(table: Dictionary, value: int, part: bool) -> int:
    kind, address, digits = py.type_of(value), stack_word(), 0
    if kind == py.STR():
        kind = dictionaries.STR
        address, size = py.as_utf8(value)
    elif kind == py.INT():
        kind, size = dictionaries.INT, 8
        ints(address)[0], fits = py.as_int(value)
        if not fits:
            kind, digits = dictionaries.BIG_INT, py.new_digits(value, 16)
            address, size = py.as_utf8(digits) if digits else (0, 0)
    elif kind == py.BYTES():
        kind, address, size = dictionaries.BYTES, py.as_bytes(value), py.bytes_size(value)
    elif kind == py.BOOL():
        ints(address)[0] = value == py.TRUE()
        kind, size = dictionaries.BOOL, 1
    else:
        return NO_CODE if value == py.NONE() else UNUSUAL
    if not address:
        py.clear_error()
        return UNUSUAL
    code = 0
    if part:
        dictionaries.add_part(table, kind, address, size)
    else:
        code = dictionaries.intern(table, kind, address, size)
    py.drop(digits)
    return code


@native
def intern_object(table: Dictionary, value: int, tuples: bool) -> int:
    """The code of an object, which is added if it is new. None has the code `NO_CODE`."""
    if not tuples or py.type_of(value) != py.TUPLE():
        return _intern_scalar(table, value, False)
    table.scratch.count = worst = 0
    for index in range(py.tuple_size(value)):
        part = py.tuple_item(value, index)
        worst = min(worst, _intern_scalar(table, part, True))
    return worst or dictionaries.intern_parts(table)


@rarely
def _new_scalar(kind: int, address: int, size: int) -> int:
    value: int
    if kind == dictionaries.INT:
        value = py.new_int(load(address, 0))
    elif kind == dictionaries.BYTES:
        value = py.new_bytes(address, size)
    elif kind == dictionaries.BOOL:
        value = py.new_bool(octets(address)[0])
    elif kind == 0:
        value = py.hold(py.NONE())
    else:
        value = py.new_str(address, size)
        if kind == dictionaries.BIG_INT and value:
            digits, value = value, py.new_int_from_digits(value, 16)
            py.drop(digits)
    return value


@rarely
def new_object(table: Dictionary, code: int) -> int:
    """A new reference to the Python value of a code, or null if an exception is set."""
    if code < 0:
        return py.hold(py.NONE())
    kind, start, size = dictionaries.content(table, code)
    if kind != dictionaries.TUPLE:
        return _new_scalar(kind, start, size)
    count, at = 0, start
    while at < start + size:
        count, at = count + 1, at + PART_HEADER + load(at + 1, 0)
    parts, at = py.new_tuple(py.TUPLE(), count), start
    for index in range(count if parts else 0):
        part = _new_scalar(octets(at)[0] + 0, at + PART_HEADER, load(at + 1, 0))
        if not part:
            py.drop(parts)
            return 0
        py.set_tuple_item(parts, index, part)
        at += PART_HEADER + load(at + 1, 0)
    return parts


@entry
def _intern_list(table: Dictionary, values: object, codes: int, tuples: bool) -> None:
    for index in range(py.list_size(py.reference(values))):
        value = py.list_item(py.reference(values), index)
        int32s(codes)[index] = intern_object(table, value, tuples)


@entry
def _fill_list(table: Dictionary, values: object, codes: int) -> object:
    for index in range(py.list_size(py.reference(values))):
        value = new_object(table, int32s(codes)[index] + 0)
        if not value:
            return py.result(0)
        py.set_list_item(py.reference(values), index, value)
    return py.result(py.hold(py.reference(values)))


@entry
def object_of(table: Dictionary, code: int) -> object:
    """The Python value of one code."""
    return py.result(new_object(table, code))


def codes_of(table: Dictionary, values: list[object], tuples: bool) -> NDArray[np.int32]:
    """The code of each value, as `intern_object` returns it."""
    codes = np.empty(len(values), np.int32)
    _intern_list(table, values, codes.ctypes.data, tuples)
    return codes


def objects_of(table: Dictionary, codes: NDArray[np.integer]) -> list[object]:
    """The Python value of each code. A negative code gives None."""
    packed = np.ascontiguousarray(codes, np.int32)
    values: list[object] = _fill_list(table, [None] * len(packed), packed.ctypes.data)
    return values


def ints_of(table: Dictionary, codes: NDArray[np.integer]) -> NDArray[np.int64] | None:
    """The values of some codes as an array, or None unless all are ints that fit in 64 bits."""
    low, high = rows_at(table.entries.data, table.entries.count, 2 * WORD).T
    return low[codes] if (high[codes] == dictionaries.INT_TAG).all() else None


@entry
def code_of(table: Dictionary, value: object) -> int:
    """The code of a plain value, or a negative number if the dictionary does not have it."""
    table.is_frozen = True
    code = intern_object(table, py.reference(value), True)
    table.is_frozen = False
    return code


def plain(value: object, tuples: bool = False) -> object:
    """A key or label as exactly a str, int, bool, bytes, None or, if allowed, a tuple of them.

    A date or a UUID becomes its usual text. Anything else raises a TypeError or ValueError that
    says what is expected.
    """
    if isinstance(value, UUID):
        return UUID.__str__(value)
    if isinstance(value, np.floating) and exact_limit(value.dtype) <= abs(value) < math.inf:
        raise ValueError(_ROUNDED_ID)
    if is_day(value):
        return date.isoformat(value) if isinstance(value, date) else str(value)
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if isinstance(value, str):
        str.encode(value)  # A lone surrogate raises here.
        return str.__str__(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, float) and EXACT_UP_TO <= abs(value) < math.inf:
        raise ValueError(_ROUNDED_ID)
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)  # pandas turns a column of ints into floats when one is missing
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return int(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if tuples and isinstance(value, tuple | list):
        return tuple(plain(part) for part in value)
    if is_missing(value):
        return None
    is_time = isinstance(value, datetime | np.datetime64)
    hint = ". For a time's day, give its date, as with .dt.date or .date()" if is_time else ""
    raise TypeError(
        f"a key is a str, int, bytes, date or UUID, or a tuple of them{hint}"
        if tuples
        else f"a label, or a part of a key, is a str, int, bool, bytes, date or UUID{hint}"
    )


def is_same(given: object, key: object) -> bool:
    """Whether a field's value is a certain key, or a certain part of one."""
    try:
        return plain(given, tuples=True) == plain(key, tuples=True)
    except (TypeError, ValueError):
        return False


def exact_limit(dtype: np.dtype[Any]) -> int:
    """`EXACT_UP_TO` for a type of float that may be narrower than float64."""
    return min(2 << np.finfo(dtype).nmant, EXACT_UP_TO)


def is_day(value: object) -> bool:
    """Whether a value is a date of Python or NumPy, with no time of day."""
    if isinstance(value, np.datetime64):
        return value.dtype == np.dtype("M8[D]") and not np.isnat(value)
    return isinstance(value, date) and not isinstance(value, datetime)


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, or a null of NumPy or pandas."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")
