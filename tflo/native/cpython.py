"""The part of CPython's C API that compiled code calls. An object is passed as its address.

A function named `new_*` or marked "new" returns a new reference, which the caller must give to
`drop` or to a function that steals it. A null result means that an exception is set. A borrowed
reference is safe only while no other thread can change its container.
"""

import sysconfig
from typing import Any

from llvmlite import ir
from numba.core import types

from tflo.native.compatibility import TUPLE_HASH_OFFSET, TYPE_OFFSET
from tflo.native.host import raise_what_is_set
from tflo.native.jit import native, rarely
from tflo.native.memory import (
    external,
    external_address,
    instruction,
    int32s,
    ints,
    prefetch,
    spill,
    stack_word,
)
from tflo.native.structs import OBJECT, WORD

NONE = external_address("_Py_NoneStruct")
TRUE = external_address("_Py_TrueStruct")
_FALSE = external_address("_Py_FalseStruct")
BOOL = external_address("PyBool_Type")
BYTES = external_address("PyBytes_Type")
DICT = external_address("PyDict_Type")
FLOAT = external_address("PyFloat_Type")
INT = external_address("PyLong_Type")
STR = external_address("PyUnicode_Type")
TUPLE = external_address("PyTuple_Type")

_TABLE_OFFSET = dict.__basicsize__ - 16
"""A dict ends with the addresses of its table and of its values. A wrong one would only be slow."""
_hold = external("Py_IncRef", "v:p")
drop = external("Py_DecRef", "v:p")  # accepts null
is_tracked = external("PyObject_GC_IsTracked", "i:p")
untrack = external("PyObject_GC_UnTrack", "v:p")
clear_error = external("PyErr_Clear", "v:")
error_is_set = external("PyErr_Occurred", "p:")
_fetch_error = external("PyErr_Fetch", "v:ppp")
_normalise_error = external("PyErr_NormalizeException", "v:ppp")
_restore_error = external("PyErr_Restore", "v:ppp")
_error_matches = external("PyErr_ExceptionMatches", "i:p")
_EXCEPTION = external_address("PyExc_Exception")  # numba binds this name to the class itself

_call_object = external("PyObject_CallObject", "p:pp")  # new
take_lock = external("PyGILState_Ensure", "i:")
give_lock = external("PyGILState_Release", "v:i")
is_true = external("PyObject_IsTrue", "i:p")
call = external("PyObject_CallOneArg", "p:pp")  # new
attribute = external("PyObject_GetAttr", "p:pp")  # new
item = external("PyObject_GetItem", "p:pp")  # new
subtract = external("PyNumber_Subtract", "p:pp")  # new
dict_item = external("PyDict_GetItemWithError", "p:pp")  # borrowed
_dict_item_reference = external("PyDict_GetItemRef", "i:ppp")  # since Python 3.13
dict_size = external("PyDict_Size", "l:p")
list_item = external("PyList_GetItem", "p:pl")  # borrowed
list_size = external("PyList_Size", "l:p")
tuple_item = external("PyTuple_GetItem", "p:pl")  # borrowed
tuple_size = external("PyTuple_Size", "l:p")
set_attribute = external("PyObject_GenericSetAttr", "i:ppp")
set_dict_item = external("PyDict_SetItem", "i:ppp")
set_list_item = external("PyList_SetItem", "i:plp")  # steals
set_tuple_item = external("PyTuple_SetItem", "i:plp")  # steals

as_float = external("PyFloat_AsDouble", "d:p")
_as_int = external("PyLong_AsLongLongAndOverflow", "l:pp")
_as_utf8 = external("PyUnicode_AsUTF8AndSize", "p:pp")
as_bytes = external("PyBytes_AsString", "p:p")
bytes_size = external("PyBytes_Size", "l:p")

new_bytes = external("PyBytes_FromStringAndSize", "p:pl")
new_dict_copy = external("PyDict_Copy", "p:p")
new_dict = external("PyDict_New", "p:")
new_digits = external("PyNumber_ToBase", "p:pi")
new_list = external("PyList_New", "p:l")
new_float = external("PyFloat_FromDouble", "p:d")
new_int = external("PyLong_FromLongLong", "p:l")
new_int_from_digits = external("PyLong_FromUnicodeObject", "p:pi")
new_str = external("PyUnicode_FromStringAndSize", "p:pl")
new_instance = external("PyType_GenericAlloc", "p:pl")

_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


@instruction
def reference(typing: Any, value: Any) -> Any:
    """The address of an entry's `object` argument."""
    signature = types.int64(OBJECT)
    return signature, lambda c, builder, _, args: builder.ptrtoint(args[0], ir.IntType(64))


@instruction
def result(typing: Any, address: Any) -> Any:
    """A new reference, or null, as an entry returns it to Python."""
    pointer = ir.IntType(8).as_pointer()
    return OBJECT(types.int64), lambda c, b, _, args: b.inttoptr(args[0], pointer)


@native
def hold(address: int) -> int:
    """A new reference to an object, or null for null."""
    _hold(address)
    return address


@native
def expect_lookup(address: int) -> None:
    """If an object is a dict, prefetch the start of its table."""
    if address and type_of(address) == DICT():
        for place in (0, 64, 128):
            prefetch(ints(address + _TABLE_OFFSET)[0] + place)


@native
def type_of(address: int) -> int:
    """The exact type of an object."""
    return int(ints(address + TYPE_OFFSET)[0])


@native
def new_bool(value: int) -> int:
    """True or False. CPython's own function takes a C long, whose size depends on the platform."""
    return hold(TRUE() if value else _FALSE())


@native
def new_dict_item(dictionary: int, key: int) -> int:
    """The value of a key, or null, in a dict that another thread may be changing."""
    if _FREE_THREADED:
        value = stack_word()
        _dict_item_reference(dictionary, key, value)
        return int(ints(value)[0])
    return hold(dict_item(dictionary, key))


@native
def new_tuple(kind: int, size: int) -> int:
    """A tuple, or an instance of a subclass, whose items are still to be set."""
    address: int = new_instance(kind, size)
    if TUPLE_HASH_OFFSET and address:
        ints(address + TUPLE_HASH_OFFSET)[0] = -1  # The hash is not known yet.
    return address


@native
def call_with(function: int, argument: int) -> int:
    """Call a function and return a new reference. It steals the argument, which may be null."""
    answer: int = call(function, argument) if argument else 0
    drop(argument)
    return answer


@native
def call_with_two(function: int, first: int, second: int) -> int:
    """Call a function as `call_with` does, with two arguments."""
    arguments, answer = new_tuple(TUPLE(), 2), 0
    if arguments:
        set_tuple_item(arguments, 0, first)
        set_tuple_item(arguments, 1, second)
        answer = _call_object(function, arguments) if first and second else 0
        drop(arguments)
    return answer


@native
def as_int(address: int) -> tuple[int, bool]:
    """An int's value, and whether that fits in 64 bits."""
    overflow = stack_word()
    return _as_int(address, overflow), int32s(overflow)[0] == 0


@native
def as_utf8(address: int) -> tuple[int, int]:
    """The address of a str's UTF-8 bytes, or null, and their count."""
    size = stack_word()
    return _as_utf8(address, size), ints(size)[0]


@native
def is_interrupted() -> bool:
    """Whether an exception such as KeyboardInterrupt is set, which must not be cleared."""
    return bool(error_is_set() != 0 and _error_matches(_EXCEPTION()) == 0)


@native
def call_with_ints(function: int, a: int, b: int, c: int) -> int:
    """Call a function with three ints, and return a new reference or null."""
    arguments, answer = new_tuple(TUPLE(), 3), 0
    if arguments:
        set_tuple_item(arguments, 0, new_int(a))
        set_tuple_item(arguments, 1, new_int(b))
        set_tuple_item(arguments, 2, new_int(c))
        answer = 0 if error_is_set() else _call_object(function, arguments)
        drop(arguments)
    return answer


@rarely
def call_back(function: int, a: int, b: int, c: int) -> int:
    """Call a Python function with three ints from any thread, and return its int or raise."""
    lock = take_lock()
    answer = call_with_ints(function, a, b, c)
    number = as_int(answer)[0] if answer else 0
    drop(answer)
    give_lock(lock)
    if not answer:
        raise_what_is_set()
    return number


@rarely
def annotate_error(function: int, a: int, b: int) -> None:
    """Call `function(a, b, 0)(error)` with the exception that is set, which then stays set."""
    parts = spill((0, 0, 0))
    _fetch_error(parts, parts + WORD, parts + 2 * WORD)
    _normalise_error(parts, parts + WORD, parts + 2 * WORD)
    adder = call_with_ints(function, a, b, 0)
    drop(call(adder, ints(parts)[1]) if adder else 0)
    drop(adder)
    _restore_error(ints(parts)[0], ints(parts)[1], ints(parts)[2])
