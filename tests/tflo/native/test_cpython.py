"""Objects that compiled code makes or reads behave as those of the interpreter do."""

import sys

from tflo.native import cpython as py
from tflo.native.jit import entry


@entry
def _pair_of_bools(first: int, second: int) -> object:
    pair = py.new_tuple(py.TUPLE(), 2)
    py.set_tuple_item(pair, 0, py.new_bool(first))
    py.set_tuple_item(pair, 1, py.new_bool(second))
    return py.result(pair)


@entry
def _lookup(dictionary: object, key: object) -> object:
    value = py.new_dict_item(py.reference(dictionary), py.reference(key))
    return py.result(value or py.hold(py.NONE()))


def test_a_new_tuple_has_the_right_items_and_hash():
    pair = _pair_of_bools(2**32, 0)
    assert (repr(pair), hash(pair)) == ("(True, False)", hash((True, False)))


def test_a_dict_item_is_one_new_reference():
    record = {"x": []}
    before = sys.getrefcount(record["x"])
    value = _lookup(record, "x")
    after = sys.getrefcount(record["x"])
    assert (value, after - before) == ([], 1)
    assert _lookup(record, "y") is None
