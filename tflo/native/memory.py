"""Raw memory and raw calls, for compiled code only. An address is an int."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from tflo.native.host import IS_WASM
from tflo.native.structs import WORD

_INT = ir.IntType(64)
_INT32 = ir.IntType(32)
_BYTES = ir.IntType(8).as_pointer()


def instruction(define: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Turn a function from argument types to (signature, code emitter) into a compiled one."""
    return extending.intrinsic(define)  # type: ignore[no-any-return]


@instruction
def view(typing: Any, kind: Any, address: Any) -> Any:
    """The struct of class `kind` at an address."""
    signature = kind.instance_type(kind, types.int64)
    return signature, lambda context, builder, _, args: builder.inttoptr(args[1], _BYTES)


@instruction
def address_of(typing: Any, struct: Any) -> Any:
    """Where a struct is."""
    return types.int64(struct), lambda context, builder, _, args: builder.ptrtoint(args[0], _INT)


@instruction
def local_copy(typing: Any, struct: Any) -> Any:
    """A copy on the stack. If its address goes nowhere, its fields live in registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = struct.words()
        copy = cgutils.alloca_once(builder, words)
        builder.store(builder.load(builder.bitcast(args[0], words.as_pointer())), copy)
        return builder.bitcast(copy, _BYTES)

    return struct(struct), emit


@instruction
def stack_word(typing: Any) -> Any:
    """The address of 8 bytes that last until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, _INT), _INT)

    return types.int64(), emit


@instruction
def spill(typing: Any, values: Any) -> Any:
    """The address of a copy of a tuple of words, which lasts until the caller returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = cgutils.alloca_once(builder, args[0].type)
        builder.store(args[0], place)
        return builder.ptrtoint(place, _INT)

    return types.int64(values), emit


def _array_of(element: Any) -> Callable[..., Any]:
    def array(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), emit

    return instruction(array)


floats = _array_of(types.float64)
ints = _array_of(types.int64)
int32s = _array_of(types.int32)
octets = _array_of(types.uint8)


@instruction
def load(typing: Any, address: Any, like: Any) -> Any:
    """The value at an address of any alignment, of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return like(types.int64, like), emit


@instruction
def store(typing: Any, address: Any, value: Any) -> Any:
    """Write a value at an address of any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(types.int64, value), emit


@instruction
def swap_if(typing: Any, address: Any, expected: Any, value: Any) -> Any:
    """Atomically write a word if it holds what is expected. The result is what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.inttoptr(args[0], _INT.as_pointer())
        return builder.extract_value(builder.cmpxchg(place, *args[1:], "seq_cst"), 0)

    return types.int64(types.int64, types.int64, types.int64), emit


@instruction
def publish(typing: Any, address: Any, value: Any) -> Any:
    """Atomically write a word. A thread that sees it also sees all that was written before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], builder.inttoptr(args[0], _INT.as_pointer()), "release", WORD)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


@instruction
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy bytes between two places that may overlap."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = (builder.inttoptr(address, _BYTES) for address in args[:2])
        cgutils.raw_memmove(builder, *places, args[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit


def _prefetcher(writes: bool) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        hints = _INT32(int(writes)), _INT32(3), _INT32(1)
        if not IS_WASM:
            builder.call(function, [builder.inttoptr(args[0], _BYTES), *hints])
        return context.get_dummy_value()

    return instruction(lambda typing, address: (types.none(types.int64), emit))


prefetch = _prefetcher(writes=False)
"""Start to fetch the cache line of an address, which need not be valid."""
prefetch_to_write = _prefetcher(writes=True)
"""The same, and take the line from any other core that has it."""


@instruction
def unlikely(typing: Any, condition: Any) -> Any:
    """`condition`, with a hint that keeps the code which it guards out of the way."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bit = args[0].type
        kind = ir.FunctionType(bit, [bit, bit])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(function, [args[0], bit(0)])

    return types.boolean(types.boolean), emit


@instruction
def keep_branch(typing: Any) -> Any:
    """Keep the enclosing `if` a branch. LLVM would compute both sides, and wait to select one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.sideeffect"), [])
        return context.get_dummy_value()

    return types.none(), emit


@instruction
def pick(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """The float `a` if a condition is true and else `b`, with no branch to mispredict."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(args[0], *(builder.bitcast(x, _INT) for x in args[1:]))
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return builder.bitcast(chosen, ir.DoubleType())

    return types.float64(types.boolean, types.float64, types.float64), emit


@instruction
def bits_of(typing: Any, number: Any) -> Any:
    """The bits of a float, as an int."""
    return types.int64(types.float64), lambda c, builder, _, args: builder.bitcast(args[0], _INT)


@instruction
def float_of(typing: Any, bits: Any) -> Any:
    """The float that has these bits."""
    signature = types.float64(types.int64)
    return signature, lambda c, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@instruction
def bit_length(typing: Any, number: Any) -> Any:
    """As `int.bit_length`, for a number that is not negative."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_INT(64), builder.ctlz(args[0], cgutils.false_bit))

    return types.int64(types.int64), emit


@instruction
def mix(typing: Any, a: Any, b: Any) -> Any:
    """The two halves of the 128-bit product, folded into one: the step of a fast hash."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if IS_WASM:  # It has no such product. No hash is stored, so that of the top halves will do.
            tops = builder.mul(*(builder.lshr(each, _INT(32)) for each in args))
            product = builder.mul(*args)
            return builder.xor(builder.xor(product, builder.lshr(product, _INT(32))), tops)
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), _INT)

    return types.int64(types.int64, types.int64), emit


@instruction
def call(typing: Any, address: Any, args: Any) -> Any:
    """Call the `Routine` at an address. What it raises is raised here."""
    kinds = [types.unliteral(kind) for kind in args]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, kinds)
        if IS_WASM:  # A routine's address is that of a place in the module's table of them.
            function = builder.load(builder.inttoptr(values[0], kind.as_pointer().as_pointer()))
        else:
            function = builder.inttoptr(values[0], kind.as_pointer())
        arguments = cgutils.unpack_tuple(builder, values[1])
        status, _ = convention.call_function(builder, function, types.none, kinds, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, args), emit


_C_TYPES = {"p": _BYTES, "l": _INT, "i": _INT32, "d": ir.DoubleType(), "v": ir.VoidType()}


def external(name: str, declaration: str) -> Callable[..., Any]:
    """A function of this process. "p:pl" declares one that maps (pointer, int64) to a pointer.

    The other letters are `i` for a C int, `d` for a double and `v` for no result.
    """
    result, parameters = declaration.split(":")
    kind = ir.FunctionType(_C_TYPES[result], [_C_TYPES[letter] for letter in parameters])

    def number(letter: str) -> Any:
        return types.float64 if letter == "d" else types.int64

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow = {"p": builder.inttoptr, "i": builder.trunc}
        widen = {"p": builder.ptrtoint, "i": builder.sext}
        arguments = [
            narrow[letter](value, _C_TYPES[letter]) if letter in narrow else value
            for letter, value in zip(
                parameters, cgutils.unpack_tuple(builder, values[0]), strict=True
            )
        ]
        value = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
        if result == "v":
            return _INT(0)
        return widen[result](value, _INT) if result in widen else value

    def function(typing: Any, *args: Any) -> Any:
        return number(result)(types.StarArgTuple.from_types(list(map(number, parameters)))), emit

    return instruction(function)


def external_address(name: str) -> Callable[..., Any]:
    """A function that gives the address of one of this process's C variables."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        variable = context.get_c_value(builder, ir.IntType(8), name, dllimport=True)
        return builder.ptrtoint(variable, _INT)

    return instruction(lambda typing: (types.int64(), emit))
