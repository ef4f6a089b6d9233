"""Makes one WebAssembly module of an image and some routines, with LLVM alone.

There is no linker for WebAssembly in llvmlite, so the routines are linked as LLVM's IR. The one
object file that results is a valid module already, whose relocations hold their final values.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils, serialize, types

from tflo.errors import ExportError
from tflo.export import runtime
from tflo.export.image import Image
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
_DOUBLE, _INT, _INT32, _BYTE = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(8)
_POINTER = _BYTE.as_pointer()
_LIBRARY = {
    "PyMem_RawRealloc": (runtime.reallocate, _POINTER, [_POINTER, _INT]),
    "PyMem_RawFree": (runtime.free, ir.VoidType(), [_POINTER]),
    "memcmp": (runtime.compare, _INT32, [_POINTER, _POINTER, _INT]),
    "fused_multiply_add": (runtime.fused_multiply_add, _DOUBLE, [_DOUBLE] * 3),
}
_CUSTOM, _IMPORTS, _DATA = 0, 2, 11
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


def _error_text(found: re.Match[str]) -> str:
    """Replace numba's pickle of an exception, which this process has made, by its text."""
    pickled = re.sub(
        r"\\(\\|..)", lambda code: code[1] if code[1] == "\\" else chr(int(code[1], 16)), found[2]
    )
    kind, arguments, _ = serialize.loads(pickled.encode("latin-1"))
    text = f"{kind.__name__}: {' '.join(map(str, arguments))}\0".encode()
    return f'{found[1]} [{len(text)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in text) + '"'


def _for_wasm(text: str, exports: Sequence[str]) -> str:
    """Linked IR with plain error messages, the exports marked, and inlining left to LLVM."""
    text = re.sub(
        r'(?m)^(@\S*\.const\.pickledata\S* = \w+ constant) \[\d+ x i8\] c"(.*)"',
        lambda found: found[0] if ".sha1" in found[1] else _error_text(found),
        text,
    )
    text = text.replace("@memcmp(", "@compare_bytes(")
    text = re.sub(r"ptr @\S*\.const\.pickledata\S*\.sha1[^,]*", "ptr null", text)
    text = re.sub(r"(?m)^(attributes .*?)\b(alwaysinline|noinline)\b", r"\1nounwind", text)
    text = re.sub(r"(?m)^(define .*\))( #\d+)?", r"\1\2 minsize optsize", text)
    for name in exports:
        text = re.sub(
            rf"(?m)^(define double @export_{name}\(.*) {{$",
            rf'\1 "wasm-export-name"="{name}" {{',
            text,
        )
    return text


def _number(data: bytes, at: int) -> tuple[int, int]:
    """The LEB128 number at a place, and the place after it."""
    end = next(index for index in range(at, len(data)) if data[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[at:end])), end


def section(name: str, content: bytes) -> bytes:
    """A custom section, which can be added to the end of a module."""
    body = bytes([len(name)]) + name.encode() + content
    return bytes([_CUSTOM, *(len(body) >> 7 * n & 0x7F | 0x80 * (n < 4) for n in range(5))]) + body


def _sections(code: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each section's kind, all its bytes, and its content."""
    at = 8
    while at < len(code):
        size, start = _number(code, at + 1)
        yield code[at], code[at : start + size], code[start : start + size]
        at = start + size


def _data_size(content: bytes, image: Image) -> int:
    """Where the last data segment ends. The first must be the image."""
    count, at = _number(content, 0)
    for index in range(count):
        start, at = _number(content, at + 2)
        size, at = _number(content, at + 1)
        if index == 0 and (start, size) != (0, len(image.data)):
            raise ExportError(
                "This version of LLVM lays out data in a way that tflo does not know."
            )
        at += size
    return start + size


def _check_imports(content: bytes) -> None:
    names = (
        content[found.end() : found.end() + found[1][0]].decode()
        for found in re.finditer(rb"\x03env(.)", content, re.DOTALL)
    )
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
    target = binding.Target.from_triple(_TRIPLE)
    machine = target.create_target_machine(features=_FEATURES, reloc="static", codemodel="default")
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
    module = binding.parse_assembly(_for_wasm(str(module), [each.__name__ for each in exports]))
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name == "image" or value.name.startswith("export_")):
            value.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = binding.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    manager.add_merge_functions_pass()
    manager.run(module, passes)
    code = machine.emit_object(module)
    sections = [each for each in _sections(code) if each[0] != _CUSTOM]
    contents = {kind: content for kind, _, content in sections}
    _check_imports(contents[_IMPORTS])
    size = _data_size(contents[_DATA], image)
    return Module(code[:8] + b"".join(whole for _, whole, _ in sections), size)
