"""Compiled code that reads a Python record's fields into a batch of one.

It handles the built-in types. Any other value goes to a Python function that converts it or raises.
A result of null or False means that an exception is set.
"""

import math
from datetime import timezone

import numpy as np

from tflo.adapters import look_alikes, times
from tflo.adapters.local_times import LocalTimes
from tflo.calendars import wall_times, zones
from tflo.engine.dictionaries import Dictionary, has_look_alikes
from tflo.engine.python_values import EXACT_UP_TO, UNUSUAL, intern_object
from tflo.engine.state import NO_KEY, NO_TIME, Core, block
from tflo.native import cpython as py
from tflo.native.arrays import address
from tflo.native.compatibility import TIMEDELTA_OFFSET
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, int32s, ints, prefetch, unlikely, view
from tflo.native.structs import WORD, Struct
from tflo.native.vector import LINE

MAPPING, ATTRIBUTES = range(2)
FAILED = -5
"""Returned instead of a dictionary code when an exception is set."""


class FieldReader(Struct):
    """How to read one field. The first four members are Python objects."""

    name: int  # null if a function gives the value
    function: int  # the user's function or, with a name, the fallback for a failed lookup
    make_plain: int  # converts a value of an unusual type, or raises
    check_label: int
    doubtful: int  # the address of the `look_alikes` bits of the labels that must be checked
    text_type: int  # for a key or label, the address of its word in `text_types`
    left_out: int  # in a peek, the object that stands for a field which the record lacks
    column: int  # which of the batch's columns it is
    is_label: bool
    value: float


class KeyReader(Struct):
    """How to read the key of one scope."""

    slot: int  # first, so that the struct's address is that of a column of one slot
    core: int
    whole: FieldReader
    parts: int  # if the key is a list of fields, a `FieldReader` for each
    part_count: int
    check: int  # a Python function that raises if the key looks like another


class TimeReader(Struct):
    """How to read a record's time. The members after `limit` are Python objects."""

    value: int  # first, so that the struct's address is that of a column of one time
    second: int  # the other instant of an undecided local time, also as a column
    reader: FieldReader
    zone: int  # the address of the table of naive times' zone, or null for UTC
    ties: bool  # whether `ambiguous` is "distinct"
    may_be_naive: bool  # false if the time in hand is known to be a number or to carry a zone
    scale: int
    limit: int
    datetime: int
    tzinfo: int
    epoch: int
    naive_epoch: int
    refuse_number: int
    fixed_offset: int  # the class of such zones
    is_naive: int  # `times.is_naive`
    naive_flag: int  # the list of `naive_times.flag_of`
    accepted: int  # null if times may carry any zone, or else `LocalTimes.accepted`


@native
def fetch(reader: FieldReader, record: int, access: int) -> int:
    """A new reference to a field's value, or null."""
    if reader.name:
        if py.type_of(record) == py.DICT():
            value: int = py.new_dict_item(record, reader.name)
        elif access == MAPPING:
            value = py.item(record, reader.name)
        else:
            value = py.attribute(record, reader.name)
        if not unlikely(value == 0):
            return value
        if py.is_interrupted():
            return 0
        py.clear_error()
        if reader.left_out and py.type_of(record) == py.DICT():
            return py.hold(reader.left_out)
    return int(py.call(reader.function, record))


@native
def read_number(reader: FieldReader, value: int) -> bool:
    """Set `reader.value`. The reference to `value` is stolen."""
    kind = py.type_of(value)
    if unlikely(kind != py.FLOAT() and kind != py.NONE()):
        if kind == py.INT():
            whole, fits = py.as_int(value)
            if fits and -EXACT_UP_TO <= whole <= EXACT_UP_TO:
                reader.value = whole
                py.drop(value)
                return True
        value = py.call_with(reader.make_plain, value)
        if not value:
            return False
    reader.value = math.nan if value == py.NONE() else py.as_float(value)
    py.drop(value)
    return True


@native
def read_code(reader: FieldReader, table: Dictionary, value: int, tuples: bool) -> tuple[int, int]:
    """The code of a key or label, and a reference to its plain value that replaces `value`."""
    code = intern_object(table, value, tuples)
    if unlikely(code == UNUSUAL):
        value = py.call_with(reader.make_plain, value)
        code = intern_object(table, value, tuples) if value else FAILED
    elif code >= 0:
        ints(reader.text_type)[0] = 0
    return code, value


@rarely
def _fetch_parts(key: KeyReader, record: int, access: int) -> int:
    parts = py.new_tuple(py.TUPLE(), key.part_count)
    for index in range(key.part_count if parts else 0):
        part = fetch(view(FieldReader, key.parts)[index], record, access)
        if part in (0, key.whole.left_out):
            py.drop(parts)
            return part
        py.set_tuple_item(parts, index, part)
    return parts


@native
def read_key(key: KeyReader, record: int, access: int) -> int:
    """Set `key.slot`, and give a new reference to the key, to `left_out`, or null."""
    core, reader = view(Core, key.core), key.whole
    value = _fetch_parts(key, record, access) if key.parts else fetch(reader, record, access)
    if unlikely(value in (0, reader.left_out)):
        key.slot = NO_KEY
        return value
    key.slot, value = read_code(reader, core.keys, value, True)
    is_doubtful = core.keys.fresh.count and has_look_alikes(core.keys) and key.slot >= 0
    if unlikely(bool(is_doubtful)):
        answer = py.call(key.check, value)
        py.drop(answer or value)
        return value if answer else 0
    for place in range(0, min(core.block_size, 4 * LINE), LINE):
        prefetch(block(core, key.slot) + place)
    return value


@native
def read_label(reader: FieldReader, table: Dictionary, value: int) -> bool:
    """Set `reader.value` to a label's code. The reference to `value` is stolen."""
    code, value = read_code(reader, table, value, False)
    reader.value = code if code >= 0 else math.nan
    if code >= 0 and unlikely(ints(reader.doubtful)[0] & look_alikes.bit_of(table, code) != 0):
        value = py.call_with(reader.check_label, value)
    py.drop(value)
    return value != 0


@rarely
def _from_datetime(time: TimeReader, value: int) -> int:
    zone = py.attribute(value, time.tzinfo)
    since = py.subtract(value, time.naive_epoch if zone == py.NONE() else time.epoch)
    is_naive = zone == py.NONE()
    time.may_be_naive = is_naive
    is_doubtful = time.accepted != 0 and not is_naive and zone != py.list_item(time.accepted, 0)
    is_doubtful = is_doubtful and py.type_of(zone) != time.fixed_offset
    py.drop(zone)
    if not since or is_doubtful:
        py.drop(since)
        py.clear_error()
        return times.UNUSABLE
    parts = int32s(since + TIMEDELTA_OFFSET)
    microseconds = (np.int64(parts[0]) * 86400 + parts[1]) * 1_000_000 + parts[2]
    py.drop(since)
    ns = times.from_int(microseconds, 1000, times.LATEST // 1000)
    if time.zone and is_naive and ns != times.UNUSABLE:
        first, second = wall_times.instants_of(time.zone, ns, False)
        return (
            first if first == second and -times.LATEST <= first <= times.LATEST else times.UNUSABLE
        )
    return ns


@native
def _from_plain(time: TimeReader, value: int) -> int:
    kind = py.type_of(value)
    if kind == py.INT():
        number, fits = py.as_int(value)
        if fits:
            return times.from_int(number, time.scale, time.limit)
    elif kind == py.FLOAT():
        return times.from_float(py.as_float(value), time.scale, time.limit)
    elif kind == time.datetime:
        return _from_datetime(time, value)
    return NO_TIME if value == py.NONE() else times.UNUSABLE


@rarely
def _from_unusual(time: TimeReader, value: int) -> int:
    plain = py.call(time.reader.make_plain, value)
    if not plain:
        return times.UNUSABLE
    if py.type_of(plain) == py.TUPLE():
        ns, _ = py.as_int(py.tuple_item(plain, 0))
        time.may_be_naive = True
        if py.tuple_size(plain) > 1:
            time.second, _ = py.as_int(py.tuple_item(plain, 1))
    else:
        ns = _from_plain(time, plain)
    py.drop(plain)
    if ns == times.UNUSABLE:
        py.drop(py.call(time.refuse_number, value))
    return ns


@native
def read_time(time: TimeReader, value: int) -> bool:
    """Set `time.value` to the nanoseconds of a Python time."""
    time.may_be_naive = False
    time.value, time.second = _from_plain(time, value), NO_TIME
    if unlikely(time.value == times.UNUSABLE):
        time.value = _from_unusual(time, value)
    return time.value != times.UNUSABLE


@native
def note_naive(time: TimeReader, value: int) -> bool:
    """Set the graph's flag if the time in hand, which it has taken, carries no zone."""
    if not unlikely(time.may_be_naive and py.list_item(time.naive_flag, 0) != py.TRUE()):
        return True
    answer: int = py.call(time.is_naive, value)
    if answer:
        py.set_list_item(time.naive_flag, 0, answer)
    return answer != 0


@native
def seconds_of(time: TimeReader) -> int:
    """The column of second instants that admission needs for the time in hand, or null."""
    return address_of(time) + WORD if time.second != NO_TIME else 0


def follow_zone(time: TimeReader, local: LocalTimes) -> None:
    """Let a reader go by a graph's zone. The caller keeps `local` alive."""
    time.zone = address(zones.table_of(local.zone)) if local.zone else 0
    time.second, time.ties, time.fixed_offset = NO_TIME, local.is_distinct, id(timezone)
    time.accepted = id(local.accepted) if local.assumes_utc else 0
