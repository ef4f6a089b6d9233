"""Catching exceptions in compiled code. The caller must hold the interpreter's lock."""

from typing import Any

from numba.core import cgutils, types

from tflo.native import cpython as py
from tflo.native.host import IS_WASM, call_import
from tflo.native.jit import rarely
from tflo.native.memory import external, instruction, ints, spill
from tflo.native.structs import WORD

_fetch = external("PyErr_Fetch", "v:ppp")
_normalise = external("PyErr_NormalizeException", "v:ppp")
_set_traceback = external("PyException_SetTraceback", "i:pp")


@instruction
def succeeds(typing: Any, function: Any, args: Any) -> Any:
    """Call a compiled function. If it raises, set that as the host's exception and give False."""
    inner = function.get_call_type(typing, args.types, {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = function.dispatcher.overloads[inner.args]
        context.add_linking_libs([callee.library])
        arguments = cgutils.unpack_tuple(builder, values[1])
        status, _ = context.call_internal_no_propagate(builder, callee.fndesc, inner, arguments)
        with cgutils.if_unlikely(builder, status.is_user_exc if IS_WASM else status.is_error):
            if IS_WASM:
                call_import(builder, "raised", [status.excinfoptr])
            else:
                context.call_conv.raise_error(builder, context.get_python_api(builder), status)
        return builder.not_(status.is_error)

    return types.boolean(function, args), emit


@rarely
def caught() -> int:
    """Clear the exception that is set, and give a new reference to it."""
    parts = spill((0, 0, 0))
    _fetch(parts, parts + WORD, parts + 2 * WORD)
    _normalise(parts, parts + WORD, parts + 2 * WORD)
    kind, error, traceback = ints(parts)[0], ints(parts)[1], ints(parts)[2]
    if traceback:
        _set_traceback(error, traceback)
    py.drop(kind)
    py.drop(traceback)
    return int(error)
