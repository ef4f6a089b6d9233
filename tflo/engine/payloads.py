"""A timer's payload: the value that an operator attaches to a timer and its callback gets back.

A payload is stored in one 8-byte word, which snapshots hold. A float or a bool is stored as the
bits of a float. An int, or the value of an enum's member, is stored as it is.
"""

import enum
import numbers
from typing import Any

from numba import typeof
from numba.core import types

from tflo.absent import Absent
from tflo.native.jit import native
from tflo.native.memory import bits_of, instruction

UNDECLARED = numbers.Real
"""The payload type of a callback that does not annotate it: a float, which rounds no int."""

payload_types: dict[types.Type, Any] = {}
"""The payload type of each variant of `Timers`, by the variant's numba type."""


class PayloadTypeError(TypeError):
    """Raised during compilation when a timer is given a payload of the wrong type."""

    def __init__(self, given: types.Type) -> None:
        self.given: Any = getattr(given, "instance_class", None) or given
        super().__init__(getattr(self.given, "__name__", str(given)))


def is_int_enum(annotation: Any) -> bool:
    """Whether something is an `Enum` with int values, each of which comes back as its member.

    A combination of flags is not among its class's members, and numba reads an `IntFlag`, or an
    enum that mixes in `int`, as a plain number.
    """
    members: list[Any] = list(annotation) if isinstance(annotation, enum.EnumType) else []
    are_ints = bool(members) and all(type(member.value) is int for member in members)
    is_plain = are_ints and not isinstance(members[0], enum.Flag | Absent)
    return is_plain and isinstance(typeof(members[0]), types.EnumMember)


def numba_type_of(payload_type: Any) -> types.Type:
    """The type with which a callback receives a payload."""
    if is_int_enum(payload_type):
        return typeof(next(iter(payload_type)))
    return {bool: types.boolean, int: types.int64}.get(payload_type, types.float64)


def _accepts(payload_type: Any, given: types.Type) -> bool:
    if payload_type is int:
        return isinstance(given, types.Integer | types.Boolean | types.IntEnumMember)
    if payload_type in (float, UNDECLARED):
        return isinstance(given, types.Float | types.Integer | types.Boolean)
    return bool(given == numba_type_of(payload_type))


@native
def _float_word(payload: float) -> int:
    word: int = bits_of(payload)
    return word


@native
def _exact_float_word(payload: int) -> int:
    if int(float(payload)) != payload:
        raise ValueError(
            "A timer's payload is an int that a float cannot hold exactly. "
            "Annotate the callback's argument as payload: int."
        )
    return _float_word(payload)


@instruction
def to_word(typing_context: Any, timers: Any, payload: Any) -> Any:
    """Encode a payload for some `Timers`, whose variant says which type it must have."""
    payload_type, given = payload_types[timers], types.unliteral(payload)
    given = given.type if isinstance(given, types.Optional) else given
    if not _accepts(payload_type, given):
        raise PayloadTypeError(given)
    must_be_exact = payload_type is UNDECLARED and isinstance(given, types.Integer)
    encode = _exact_float_word if must_be_exact else _float_word

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(given, types.EnumMember):
            return args[1]
        if payload_type is int:
            return context.cast(builder, args[1], given, types.int64)
        return context.compile_internal(builder, lambda x: encode(x), types.int64(given), args[1:])  # noqa: PLW0108

    return types.int64(timers, given), emit


@instruction
def from_word(typing_context: Any, timers: Any, word: Any) -> Any:
    """Decode a payload that `to_word` encoded for the same variant of `Timers`."""
    result = numba_type_of(payload_types[timers])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if result == types.float64:
            return builder.bitcast(args[1], context.get_value_type(result))
        return context.is_true(builder, word, args[1]) if result == types.boolean else args[1]

    return result(timers, word), emit
