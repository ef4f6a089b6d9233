"""Makes one WebAssembly module of an image and some routines, with LLVM alone.

There is no linker for WebAssembly in llvmlite, so the routines are linked as LLVM's IR. The one
object file that results is a valid module already, whose relocations hold their final values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils, types

from tflo.errors import ExportError
from tflo.export import rewriting, runtime
from tflo.export.fixed_fields import with_fixed_fields
from tflo.export.image import Image
from tflo.export.object_file import ObjectFile
from tflo.native.host import IMPORT_PREFIX, call_import
from tflo.native.jit import Routine

MATH = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "exp"),
    *("expm1", "hypot", "log", "log10", "log1p", "log2", "pow", "sin", "sinh", "tan", "tanh"),
    *("exp2", "exp10", "fmod", "fmin", "fmax", "ldexp", "round"),
)
"""The functions of the C library that the wrapper supplies."""
_LINKED = ("__linear_memory", "__stack_pointer", "__indirect_function_table")
_TRIPLE = "wasm32-unknown-unknown"
_FEATURES = "+bulk-memory,+nontrapping-fptoint,+sign-ext"
"""Not +multivalue, with which LLVM miscompiles a function that returns one of two tuples."""
_OPTIONS = ("-disable-lsr", "-enable-pre=false", "-enable-load-pre=false")
"""These passes add variables and copy code, to save work that an engine's compiler saves too."""
_DOUBLE, _INT, _INT32, _BYTE = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(8)
_POINTER = _BYTE.as_pointer()
_LIBRARY = {
    "PyMem_RawRealloc": (runtime.reallocate, _POINTER, [_POINTER, _INT]),
    "PyMem_RawFree": (runtime.free, ir.VoidType(), [_POINTER]),
    "memcmp": (runtime.compare, _INT32, [_POINTER, _POINTER, _INT]),
    "fused_multiply_add": (runtime.fused_multiply_add, _DOUBLE, [_DOUBLE] * 3),
}
_routine = functools.cache(lambda function: Routine(function, stored=True))


class Module(NamedTuple):
    """A module with no custom section, and the size of its data."""

    code: bytes
    data_size: int


def _converted(builder: Any, value: Any, kind: Any) -> Any:
    """A number or pointer as another kind of those."""
    if value.type == kind:
        return value
    if isinstance(value.type, ir.PointerType):
        value = builder.ptrtoint(value, _INT)
    elif value.type == _DOUBLE:
        value = builder.fptosi(value, _INT)
    value = builder.zext(value, _INT)
    if isinstance(kind, ir.PointerType):
        return builder.inttoptr(value, kind)
    return builder.sitofp(value, kind) if kind == _DOUBLE else builder.trunc(value, kind)


def _declared(module: Any, routine: Routine) -> Any:
    result = routine.result
    kind = result.target_context.call_conv.get_function_type(
        result.signature.return_type, result.signature.args
    )
    return cgutils.get_or_insert_function(module, kind, result.fndesc.mangled_name)


def _define(module: Any, name: str, routine: Routine, returns: Any, parameters: list[Any]) -> None:
    """Add a function that calls a routine as C would. One that raises gives NaN."""
    context, signature = routine.result.target_context, routine.result.signature
    function = ir.Function(module, ir.FunctionType(returns, parameters), name)
    builder = ir.IRBuilder(function.append_basic_block())
    arguments = [
        _converted(builder, value, context.get_value_type(kind))
        for value, kind in zip(function.args, signature.args, strict=True)
    ]
    status, result = context.call_conv.call_function(
        builder, _declared(module, routine), signature.return_type, signature.args, arguments
    )
    if returns == _DOUBLE:
        with builder.if_then(status.is_error):
            with builder.if_then(status.is_user_exc):
                call_import(builder, "raised", [status.excinfoptr])
            builder.ret(_DOUBLE(float("nan")))
    if returns == ir.VoidType():
        builder.ret_void()
    else:
        is_none = signature.return_type == types.none
        builder.ret(_DOUBLE(0) if is_none else _converted(builder, result, returns))


def _add_image(module: Any, image: Image) -> None:
    """Add the image as the first variable, so that it is at address 0."""
    parts, done = [], 0
    for place, routine in [*sorted(image.routines.items()), (len(image.data), None)]:
        parts.append(ir.ArrayType(_BYTE, place - done)(image.data[done:place]))
        parts += [_declared(module, routine)] if routine else []
        done = place + 4
    value = ir.LiteralStructType([part.type for part in parts], packed=True)(parts)
    variable = ir.GlobalVariable(module, value.type, "image")
    variable.initializer, variable.align = value, 8


def _linked(image: Image, exports: Sequence[Callable[..., Any]]) -> Any:
    """One LLVM module with the image, the exports, and all that they call."""
    main, routines = ir.Module(), list(image.routines.values())
    _add_image(main, image)
    for function in exports:
        routines.append(routine := _routine(function))
        parameters = [_DOUBLE] * len(routine.result.signature.args)
        _define(main, f"export_{function.__name__}", routine, _DOUBLE, parameters)
    for name, (body, returns, parameters) in _LIBRARY.items():
        routines.append(routine := _routine(body))
        _define(main, name, routine, returns, parameters)
    module = binding.parse_assembly(str(main))
    for routine in routines:
        library = routine.result.library._get_module_for_linking()
        module.triple, module.data_layout = library.triple, library.data_layout
        module.link_in(library, preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name == "image" or value.name.startswith("export_")):
            value.linkage = "internal"
    return module


def _pass_builder(machine: Any) -> Any:
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    return binding.create_pass_builder(machine, options)


def _optimise(module: Any, machine: Any) -> None:
    for option in _OPTIONS:
        binding.set_option("tflo", option)
    for _ in range(2):  # Inlining gives the second round more constant arguments.
        passes = _pass_builder(machine)
        manager = passes.getModulePassManager()
        manager.add_merge_functions_pass()
        manager.run(module, passes)


def _check_imports(names: list[str]) -> None:
    unknown = [n for n in names if not (n in (*MATH, *_LINKED) or n.startswith(IMPORT_PREFIX))]
    if unknown:
        raise ExportError(
            f"A compiled function of the graph calls {', '.join(unknown)}, which WebAssembly "
            "does not have. Write it with arithmetic and the usual functions of math."
        )


def link(image: Image, exports: Sequence[Callable[..., Any]]) -> Module:
    """The module whose memory starts with an image, and which exports some functions."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(
        features=_FEATURES, reloc="static", codemodel="default"
    )
    module = _linked(image, exports)
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    # LLVM would take a function named memcmp for the C library's, and call bcmp in its place.
    text = rewriting.with_plain_errors(str(module).replace("@memcmp(", "@compare_bytes("))
    text = with_fixed_fields(text, image, _pass_builder(machine))
    text = rewriting.marked_for_size(text)
    _optimise(module := binding.parse_assembly(text), machine)
    compiled = ObjectFile(machine.emit_object(module))
    _check_imports(compiled.imports())
    segments = list(compiled.segments())
    if segments[0] != (0, len(image.data)):
        raise ExportError("This version of LLVM lays out data in a way that tflo does not know.")
    return Module(compiled.module(), sum(segments[-1]))
