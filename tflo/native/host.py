"""The two hosts of compiled code: CPython, and JavaScript for a graph exported to WebAssembly.

A process compiles for one of them. `tflo export` starts one with `TFLO_TARGET=wasm`.
"""

import inspect
import os
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from tflo.native.structs import StructType, numba_type

F = TypeVar("F")

TARGET_VARIABLE = "TFLO_TARGET"
IS_WASM = os.environ.get(TARGET_VARIABLE) == "wasm"
IMPORT_PREFIX = "host_"
_DOUBLE = ir.DoubleType()


def hosted(function: F) -> F:
    """Mark a compiled function that calls CPython. In WebAssembly, JavaScript takes its place.

    That gets each argument as a number, and a struct as its address. It cannot raise through
    compiled code, so it keeps its error and returns 0, as a function of CPython's C API does.
    """
    if not IS_WASM:
        return function
    source = cast(Any, function).py_func
    returns = inspect.signature(source).return_annotation or int

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = [
            builder.uitofp(builder.ptrtoint(value, ir.IntType(32)), _DOUBLE)
            if isinstance(kind, StructType)
            else context.cast(builder, value, kind, types.float64)
            for kind, value in zip(
                signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True
            )
        ]
        result = call_import(builder, source.__name__.lstrip("_"), numbers)
        return context.cast(builder, result, types.float64, signature.return_type)

    def imported(typing: Any, *args: Any) -> Any:
        kinds = types.StarArgTuple.from_types(list(map(types.unliteral, args)))
        return numba_type(returns)(kinds), emit

    return cast(F, extending.intrinsic(imported))


def call_import(builder: Any, name: str, values: list[Any]) -> Any:
    """Emit a call of a JavaScript function."""
    kind = ir.FunctionType(_DOUBLE, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, IMPORT_PREFIX + name)
    return builder.call(function, values)


def _raise_what_is_set(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.if_then(ir.IntType(1)(1)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), emit


raise_what_is_set: Any = extending.intrinsic(_raise_what_is_set)
"""Leave compiled code with the exception that the host has set."""
