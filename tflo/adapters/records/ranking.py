"""Compiled code that reads a record's time before its turn, and ranks it among those that wait."""

from tflo.adapters.records.field_reader import FieldReader, fetch, read_time
from tflo.adapters.records.record_reader import Port, call_hook
from tflo.engine.state import NO_KEY, NO_TIME
from tflo.native import cpython as py
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import address_of, external, local_copy, unlikely, view
from tflo.native.structs import Struct

_insert = external("PyList_Insert", "i:plp")


class Ranker(Struct):
    """How to rank the records of one source. The members after `place` are Python objects."""

    port: int
    second: int  # the other instant of the time last read, if that is an undecided local time
    place: int  # the source's, among those with equal times
    name: int
    waiting: int  # the graph's list of `NextRecord`, in order of rank
    next_record: int  # that class
    is_missing: int


@native
def _has_key(port: Port, record: int, is_missing: int) -> bool:
    """False if the record lacks a key that it needs, or an exception is set."""
    key = port.key
    readers = view(FieldReader, key.parts or address_of(key.whole))
    for index in range(max(key.part_count, 1) if key.core and port.null_slot == NO_KEY else 0):
        value = fetch(readers[index], record, port.access)
        if value and py.type_of(value) in (py.STR(), py.INT()):
            py.drop(value)
            continue
        answer = py.call_with(is_missing, value) if value else 0
        is_present = answer != 0 and py.is_true(answer) == 0
        py.drop(answer)
        if not is_present:
            return False
    return True


@rarely
def _read(ranker: Ranker, record: int) -> int:
    """The nanoseconds of a record or tick, or `NO_TIME` if the graph will refuse or skip it.

    The graph reads the record again at its turn, so only an interrupt is left set as an exception.
    """
    port, kind, value = view(Port, ranker.port), py.type_of(record), 0
    time, is_tick = local_copy(port.time), kind == port.tick_type
    is_new = not is_tick and kind != py.DICT() and kind != port.record_type
    is_readable = time.reader.function and (not is_new or call_hook(port.learn_type, record))
    if is_readable and (is_tick or _has_key(port, record, ranker.is_missing)):
        value = fetch(port.tick if is_tick else time.reader, record, port.access)
    is_read = value != 0 and read_time(time, value)
    py.drop(value)
    if unlikely(not is_read) and py.error_is_set() and not py.is_interrupted():
        py.clear_error()
    ranker.second = time.second if is_read else NO_TIME
    return time.value if is_read else NO_TIME


@entry
def time_of(ranker: Ranker, record: object) -> object:
    """A record's time, as `_read` gives it."""
    time = _read(ranker, py.reference(record))
    return py.result(0 if py.error_is_set() else py.new_int(time))


@native
def _rank_at(waiting: int, index: int) -> tuple[int, int]:
    rank = py.tuple_item(py.list_item(waiting, index), 0)
    return py.as_int(py.tuple_item(rank, 0))[0], py.as_int(py.tuple_item(rank, 1))[0]


@entry
def hold(ranker: Ranker, reads: bool, time: int, record: object) -> object:
    """Let a record wait for its turn. If it `reads`, that goes by its own time and not `time`."""
    time = _read(ranker, py.reference(record)) if reads else time
    if py.error_is_set():
        return py.result(0)
    rank, held = py.new_tuple(py.TUPLE(), 2), py.new_tuple(ranker.next_record, 3)
    at = py.list_size(ranker.waiting)
    for index in range(at):  # It must not overtake a record of its own source.
        other, place = _rank_at(ranker.waiting, index)
        time = max(time, other) if place == ranker.place else time
    while at and _rank_at(ranker.waiting, at - 1) > (time, ranker.place):
        at -= 1
    if rank and held:
        py.set_tuple_item(rank, 0, py.new_int(time))
        py.set_tuple_item(rank, 1, py.new_int(ranker.place))
        py.set_tuple_item(held, 0, py.hold(rank))
        py.set_tuple_item(held, 1, py.hold(ranker.name))
        py.set_tuple_item(held, 2, py.hold(py.reference(record)))
    is_held = not py.error_is_set() and _insert(ranker.waiting, at, held) == 0
    py.drop(rank)
    py.drop(held)
    return py.result(py.hold(py.NONE()) if is_held else 0)
