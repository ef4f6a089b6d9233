"""Arithmetic that works alike on one float and on a vector of eight, for compiled code.

A function that uses only these operations can be compiled for either, and gives each element of a
vector the same bits as it gives a float. LLVM splits a vector to fit the processor.
"""

# mypy: allow-untyped-decorators

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, imputils, types
from numba.core.typing import templates

from tflo.native.host import IS_WASM
from tflo.native.memory import instruction
from tflo.native.structs import WORD

WIDTH = 8
VECTOR_SIZE = WIDTH * WORD
_DOUBLE, _INT, _INT32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_DOUBLES, _INDEXES = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(_INT32, WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_FLOATS, _BOOLS = _VectorType("floats8"), _VectorType("bools8")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES if kind == _FLOATS else _BITS)


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _INT32(0))
    return builder.shuffle_vector(one, one, _INDEXES([0] * WIDTH))


def _alike(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Some numbers as floats or, if any is a vector, all as vectors."""
    made = []
    for kind, value in zip(kinds, values, strict=True):
        number = value if kind == _FLOATS else context.cast(builder, value, kind, types.float64)
        made.append(_repeated(builder, number) if kind != _FLOATS and _FLOATS in kinds else number)
    return made


def _intrinsic(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    name = f"llvm.{name}.{'f64' if args[0].type == _DOUBLE else f'v{WIDTH}f64'}"
    if IS_WASM and name == "llvm.fmuladd.f64":  # It has no such instruction, and would round twice.
        name = "fused_multiply_add"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _operation(build: Callable[..., Any], *kinds: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_alike(context, builder, signature.args, args))

    return (_FLOATS if _FLOATS in kinds else types.float64)(*kinds), emit


def _overload(function: Any, build: Callable[..., Any], result: Any = _FLOATS) -> None:
    @templates.infer_global(function)
    class _Template(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, keywords: Any) -> Any:
            return result(*args) if _FLOATS in args else None

    mixed = [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]
    for kinds in [(_VectorType,)] if function is abs else mixed:
        imputils.lower_builtin(function, *kinds)(_operation(build)[1])


_overload(operator.add, ir.IRBuilder.fadd)
_overload(operator.iadd, ir.IRBuilder.fadd)
_overload(operator.sub, ir.IRBuilder.fsub)
_overload(operator.mul, ir.IRBuilder.fmul)
_overload(abs, lambda builder, x: _intrinsic(builder, "fabs", x))
_overload(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _BOOLS)
_overload(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _BOOLS)


@instruction
def lesser(typing: Any, a: Any, b: Any) -> Any:
    """`min` for floats that are not NaN, as one instruction."""
    return _operation(lambda ir_, x, y: ir_.select(ir_.fcmp_ordered("<", x, y), x, y), a, b)


@instruction
def greater(typing: Any, a: Any, b: Any) -> Any:
    """`max` for floats that are not NaN, as one instruction."""
    return _operation(lambda ir_, x, y: ir_.select(ir_.fcmp_ordered(">", x, y), x, y), a, b)


@instruction
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    return _operation(lambda builder, *args: _intrinsic(builder, "fmuladd", *args), a, b, c)


@instruction
def only_if(typing: Any, condition: Any, x: Any) -> Any:
    """x if the condition holds, else 0. It has no branch, for conditions that are unpredictable."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(_INT, WIDTH) if x == _FLOATS else _INT
        kept = builder.and_(builder.bitcast(args[1], words), builder.sext(args[0], words))
        return builder.bitcast(kept, args[1].type)

    return (x(_BOOLS, x) if x == _FLOATS else types.float64(types.boolean, types.float64)), emit


@instruction
def vectors(typing: Any, numbers: Any) -> Any:
    """For a tuple of floats, a tuple of vectors that each repeat one."""
    result = types.UniTuple(_FLOATS, len(numbers))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_repeated(builder, part) for part in cgutils.unpack_tuple(builder, args[0])]
        return context.make_tuple(builder, result, parts)

    return result(numbers), emit


@instruction
def transpose(
    typing: Any, source: Any, step: Any, target: Any, pitch: Any, count: Any, zero: Any
) -> Any:
    """Copy 8 by 8 floats, so that rows become columns. Each row that is written has `count`.

    The rows are `step` bytes apart in the source, and `pitch` bytes in the target. `zero` is added
    to each float: 0.0 turns a negative zero positive, and -0.0 changes nothing.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(start: Any, distance: Any, index: int) -> Any:
            place = builder.add(start, builder.mul(distance, _INT(index)))
            return builder.inttoptr(place, _DOUBLES.as_pointer())

        rows = [builder.load(row(args[0], args[1], index), align=WORD) for index in range(WIDTH)]
        rows = [builder.fadd(values, _repeated(builder, args[5])) for values in rows]
        for bit in (1, 2, 4):  # Each round exchanges one bit of the row's and the column's index.
            low = [n if not n & bit else WIDTH + n - bit for n in range(WIDTH)]
            masks = _INDEXES(low), _INDEXES([n + bit for n in low])
            rows = [
                builder.shuffle_vector(rows[n & ~bit], rows[n | bit], masks[n & bit > 0])
                for n in range(WIDTH)
            ]
        columns = ir.VectorType(_INT, WIDTH)(list(range(WIDTH)))
        mask = builder.icmp_signed("<", columns, _repeated(builder, args[4]))
        kind = ir.FunctionType(ir.VoidType(), [_DOUBLES, _DOUBLES.as_pointer(), _INT32, _BITS])
        name = f"llvm.masked.store.v{WIDTH}f64.p0"
        masked_store = cgutils.get_or_insert_function(builder.module, kind, name)
        for index, values in enumerate(rows):
            builder.call(masked_store, [values, row(args[2], args[3], index), _INT32(WORD), mask])
        return context.get_dummy_value()

    return types.none(*[types.int64] * 5, types.float64), emit
