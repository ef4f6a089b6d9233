"""Checks the private parts of CPython and numba that tflo relies on.

Compiled code reads and writes some fields of Python objects directly, and `jit` and `cache`
override private methods of numba. A release that changed one of them would give wrong numbers or
crash the process, so tflo refuses to start on it.
"""

import ctypes
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from datetime import timedelta

import numba

# Offsets into an object, in bytes. The header ends in the type, with or without the GIL.
_HEADER = object.__basicsize__
TYPE_OFFSET = _HEADER - 8
TUPLE_HASH_OFFSET = _HEADER + 8 if sys.version_info >= (3, 14) else 0
"""Where a tuple caches its hash, or 0 if it does not."""
TIMEDELTA_OFFSET = _HEADER + 8
"""Where a timedelta has its days, seconds and microseconds, as 32-bit ints."""

# The methods of numba.core that tflo overrides or calls, and the private names that each must use.
_NUMBA_METHODS = {
    "base:BaseContext.call_internal_no_propagate": (),
    "callconv:CPUCallConv.raise_error": (),
    "codegen:JITCodeLibrary.add_ir_module": (),
    "codegen:JITCodeLibrary.add_llvm_module": ("_optimize_functions",),
    "codegen:JITCodeLibrary.finalize": ("_optimize_final_module", "_finalize_final_module"),
    "codegen:JITCodeLibrary._finalize_final_module": ("_final_module", "_finalized"),
    "codegen:JITCodeLibrary._get_module_for_linking": (),
    "compiler:Compiler.compile_extra": (),
    "compiler:Compiler.define_pipelines": (),
    "compiler:CompileResult._rebuild": (),
    "compiler:CompileResult._reduce": (),
    "registry:CPUDispatcher.compile": ("_cache", "load_overload", "save_overload"),
    "registry:CPUDispatcher.get_call_template": (),
}


def check() -> None:
    """Raise ImportError unless this Python and this numba are as tflo expects."""
    if differences := [*_layout_differences(), *_numba_differences()]:
        raise ImportError(
            f"tflo cannot run on Python {sys.version.split()[0]} with numba {numba.__version__}, "
            f"because it relies on {', and on '.join(differences)}. Upgrade tflo, or install "
            "the versions of Python and numba that its README lists."
        )


def _layout_differences() -> Iterator[str]:
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32:
        yield "a 64-bit CPython"
        return
    pair, delta = (1, 2), timedelta(-3, 5, 7)
    if _word(pair, TYPE_OFFSET) != id(tuple):
        yield "the layout of an object's header"
    # A tuple must have no field, beyond its length and its hash, that a new one needs to have set.
    if (TUPLE_HASH_OFFSET or _HEADER) + 8 != tuple.__basicsize__ or (
        TUPLE_HASH_OFFSET and hash(pair) != _word(pair, TUPLE_HASH_OFFSET)
    ):
        yield "the layout of a tuple"
    if list((ctypes.c_int32 * 3).from_address(id(delta) + TIMEDELTA_OFFSET)) != [-3, 5, 7]:
        yield "the layout of a timedelta"


def _word(value: object, offset: int) -> int:
    return ctypes.c_int64.from_address(id(value) + offset).value


def _numba_differences() -> Iterator[str]:
    for method, names in _NUMBA_METHODS.items():
        try:
            used = inspect.unwrap(pkgutil.resolve_name(f"numba.core.{method}")).__code__.co_names
        except (ImportError, AttributeError):
            used = None
        if used is None or not set(names) <= set(used):
            yield f"numba's private method {method.partition(':')[2]}"
