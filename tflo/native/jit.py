"""The decorators that compile functions with numba.

`native` and `rarely` are for functions that only compiled code calls, and `entry` for those that
Python calls. The private methods of numba that are overridden here are checked in `compatibility`.
"""

import ctypes
import gc
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

from llvmlite import binding
from numba.core import codegen, compiler, ir, registry, typed_passes, types

from tflo.native import cache
from tflo.native.compile_notice import CompileNotice
from tflo.native.host import IS_WASM
from tflo.native.structs import numba_type

F = TypeVar("F", bound=Callable[..., Any])

OWN_PACKAGES = ("tflo", "tflo_ops", "tflo_cep")
# No allocator and no fastmath. Division by zero gives infinity, which the engine makes an Absent.
_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def identity_of(function: Any) -> tuple[str, ...] | None:
    """The key of one of tflo's functions in the disk cache, or None for a user's function."""
    package = (function.__module__ or "").partition(".")[0]
    # A doctest's function has its module's name, but not its file.
    source = getattr(getattr(function, "py_func", function), "__code__", None)
    if package not in OWN_PACKAGES or (source and source.co_filename.startswith("<doctest")):
        return None
    return function.__module__, function.__qualname__, cache.source_digest(package)


class _Dispatcher(registry.CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, keywords: Any) -> Any:
        # numba would compile the function again for each constant that a caller passes.
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)


class _PartLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code of a function that only compiled code calls.

    numba would optimise it and make machine code of it, and again within each caller, all the way
    up. Here only the outermost function is optimised, which halves the first compilation's time.
    """

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if (
                function.blocks
                and not function.linkage
                and "alwaysinline" not in function.attributes
            ):
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # Callers link in the code. numba itself needs only the variables, which it writes to.
        variables = self._get_module_for_linking().global_variables
        shared = (str(each) for each in variables if each.linkage == binding.Linkage.common)
        self._final_module = binding.parse_assembly("\n".join(shared))
        super()._finalize_final_module()


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    """Compiles a function that is not in the cache. numba lets one thread compile at a time."""

    library_class = codegen.JITCodeLibrary
    _notice = CompileNotice()
    _is_running = False

    def define_pipelines(self) -> Any:
        name = self.state.func_id.func_qualname
        self.state.library = self.library_class(self.state.targetctx.codegen(), name)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        # This pass fuses expressions of whole arrays, which need the allocator that is left out.
        pipeline.passes = [p for p in pipeline.passes if p[0] is not typed_passes.NopythonRewrites]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        if _Compiler._is_running:  # A function is compiled while its caller is.
            return super().compile_extra(function)
        # Most of the objects that numba makes live to the end, so a collection would find little.
        collects = gc.isenabled()
        try:
            _Compiler._is_running = True
            gc.disable()
            with self._notice.waiting():
                return super().compile_extra(function)
        finally:
            _Compiler._is_running = False
            if collects:
                gc.enable()


class _PartCompiler(_Compiler):
    library_class = _PartLibrary


def _dispatcher(function: Any, stored: bool = True, part: bool = False, **options: bool) -> Any:
    pipeline = _PartCompiler if part else _Compiler
    dispatcher = _Dispatcher(function, {}, {**_OPTIONS, **options}, pipeline)
    identity = identity_of(function) if stored else None
    dispatcher._cache = cache.DiskCache(identity) if identity else cache.MemoryOnly()
    return dispatcher


def native(function: F) -> F:
    """Compile a function, and inline it in each compiled function that calls it."""
    return cast(F, _dispatcher(function, part=True, forceinline=True, no_cpython_wrapper=True))


def rarely(function: F) -> F:
    """Compile a function that is seldom called, and keep it out of its callers' loops."""
    return cast(F, _dispatcher(function, part=True, forceinline=False, no_cpython_wrapper=True))


def named(name: str) -> Callable[[F], F]:
    """Compile a closure like `native`, under a unique name: numba confuses equal names."""

    def decorate(function: F) -> F:
        function.__qualname__ += f"_{name}"
        return native(function)

    return decorate


def float_attributes(function: Any, signature: tuple[Any, ...]) -> set[str]:
    """The attributes to which a function that has just been compiled assigns a float."""
    typed = function.overloads[signature].type_annotation
    stores = (store for block in typed.blocks.values() for store in block.find_insts(ir.SetAttr))
    return {s.attr for s in stores if isinstance(typed.typemap[s.value.name], types.Float)}


class Entry:
    """A compiled function that Python calls, with the types that its annotations name.

    A struct is passed as itself or as its address, and an `object` as a borrowed reference.
    """

    def __init__(self, function: Callable[..., Any], release_gil: bool) -> None:
        self.function = function
        self._release_gil = release_gil
        self._compiled: Callable[..., Any] | None = None

    def compiled(self) -> Callable[..., Any]:
        """The machine code itself, compiled or loaded at first use."""
        if self._compiled is None:
            self._dispatcher = _dispatcher(self.function, nogil=self._release_gil)
            self._compiled = self._dispatcher.compile(_signature(self.function))
        return self._compiled

    def __call__(self, *args: Any) -> Any:
        return (self._compiled or self.compiled())(*args)


def _signature(function: Callable[..., Any]) -> tuple[Any, ...]:
    return tuple(numba_type(p.annotation) for p in inspect.signature(function).parameters.values())


def entry(function: Callable[..., Any]) -> Entry:
    """Make a compiled function callable from Python. It holds the GIL."""
    return Entry(function, release_gil=False)


def parallel_entry(function: Callable[..., Any]) -> Entry:
    """Make a compiled function callable from Python. It releases the GIL while it runs."""
    return Entry(function, release_gil=True)


class Routine:
    """A generated function, compiled now, that compiled code calls by its `address`.

    For WebAssembly it has no machine code, and the export replaces its address.
    """

    for_export: ClassVar[dict[int, "Routine"]] = {}
    """In a process that compiles for WebAssembly, each routine by its address."""

    def __init__(self, function: Callable[..., Any], stored: bool) -> None:
        self._dispatcher = _dispatcher(function, stored, IS_WASM, no_cpython_wrapper=True)
        signature = _signature(function)
        self._dispatcher.compile(signature)
        self.result = result = self._dispatcher.overloads[signature]
        self.address: int
        if IS_WASM:
            self._place = ctypes.c_int64()
            self.address = ctypes.addressof(self._place)
            Routine.for_export[self.address] = self
        else:
            self.address = result.library.get_pointer_to_function(result.fndesc.mangled_name)


def _leave_as_it_is(library: Any, module: Any = None) -> None:
    pass


if IS_WASM:
    # numba's passes would turn the places of fields into offsets that assume 64-bit pointers.
    codegen.CPUCodeLibrary._optimize_functions = _leave_as_it_is
    codegen.CPUCodeLibrary._optimize_final_module = _leave_as_it_is
