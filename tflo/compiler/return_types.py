"""Works out the kind of a kernel's result, and converts the result to the loop's values."""

import enum
import typing
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba.core import types

from tflo.engine.values import Value
from tflo.native.memory import instruction
from tflo.plan.node import CONDITION, NUMBER, SPAN, TIME, WHOLE, Kind

Nanoseconds: TypeAlias = Annotated[int, "a duration"]
"""An argument that the caller gives as a duration, or a field that comes out as one."""
Time: TypeAlias = Annotated[int, "a time"]
"""A field that comes out as a time of the kind that came in."""
Truth: TypeAlias = Annotated[Value, "a condition"]
"""A result that is 0.0 for false, 1.0 for true, or absent."""

Returns = tuple[Kind | None, bool]
"""The kind of a function's result (None if it returns nothing), and whether it can return None."""


def _record(container: Any, inferred: list[Kind]) -> Kind:
    hints = typing.get_type_hints(container, include_extras=True)
    times = {Time: TIME, Nanoseconds: SPAN}
    kinds = [
        times.get(hints.get(name), WHOLE) if kind is WHOLE else kind  # type: ignore[arg-type]
        for name, kind in zip(container._fields, inferred, strict=True)
    ]
    if any(kind.fields for kind in kinds):
        raise TypeError(f"the fields of {container.__name__} cannot have fields themselves")
    fields = tuple(zip(container._fields, kinds, strict=True))
    return Kind(container.__name__, fields=fields, container=container)


def _of_annotation(annotation: Any) -> Kind:
    if annotation in (bool, Truth):
        return CONDITION
    if annotation in (int, Time, Nanoseconds):
        return WHOLE
    if isinstance(annotation, enum.EnumType):
        return Kind.of_enum(annotation)  # type: ignore[arg-type]
    if hasattr(annotation, "_fields"):
        hints = typing.get_type_hints(annotation, include_extras=True)
        return _record(annotation, [_of_annotation(hint) for hint in hints.values()])
    return NUMBER


def declared(annotation: Any) -> Returns:
    """Read what a function returns from its annotation, without compiling the function."""
    if annotation is None:
        return None, True
    options = typing.get_args(annotation)
    optional = type(None) in options
    kind = _of_annotation(options[0] if optional else annotation)
    return NUMBER if kind is WHOLE else kind, optional


def _of_type(kind: Any) -> Kind:
    if isinstance(kind, types.Boolean):
        return CONDITION
    if isinstance(kind, types.EnumMember) and isinstance(kind.dtype, types.Integer):
        return Kind.of_enum(kind.instance_class)
    if isinstance(kind, types.Integer | types.Float):
        return WHOLE if isinstance(kind, types.Integer) else NUMBER
    if isinstance(kind, types.BaseNamedTuple):
        return _record(kind.instance_class, [_of_type(part) for part in kind])
    raise TypeError(
        f"it returns {kind}, and an operator returns a number, a bool, a member of an enum of "
        "ints, a named tuple of those, or None"
    )


def inferred(kind: Any) -> Returns:
    """Read what a function returns from the type that numba inferred."""
    if kind == types.none:
        return None, True
    optional = isinstance(kind, types.Optional)
    result = _of_type(kind.type if optional else kind)
    return NUMBER if result is WHOLE else result, optional


@instruction
def present(typing_context: Any, result: Any) -> Any:
    """Unwrap an optional result that is known not to be None."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_helper(builder, result, args[0]).data if optional else args[0]

    optional = isinstance(result, types.Optional)
    return (result.type if optional else result)(result), emit


@instruction
def index_of(typing_context: Any, member: Any) -> Any:
    """The position of a member in its enum, as a float."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = ir.DoubleType()(0)
        for number, candidate in enumerate(member.instance_class):
            same = builder.icmp_signed("==", args[0], args[0].type(candidate.value))
            index = builder.select(same, ir.DoubleType()(number), index)
        return index

    return types.float64(member), emit
