"""`@operator`: a plain function as an operator with state for each key."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from tflo.engine.durations import nanoseconds
from tflo.engine.node import (
    CONDITION,
    NUMBER,
    Argument,
    Expression,
    Kind,
    Node,
    Op,
    Span,
)
from tflo.engine.values import Value, from_result
from tflo.native.jit import native
from tflo.native.structs import Struct, define

if TYPE_CHECKING:
    from tflo.engine.codegen import Site

E = TypeVar("E", bound=Expression)

State: TypeAlias = Any
"""The `state` argument of a kernel: an attribute for each entry of `state=`."""
Nanoseconds: TypeAlias = Annotated[int, "a duration"]
"""An argument that the caller gives as a duration."""
Maybe: TypeAlias = Annotated[float, "may be absent"]
"""An argument that the kernel gets even when it is absent, as a NaN."""
Truth: TypeAlias = Annotated[Value, "a condition"]
"""A result that is 0.0 for false, 1.0 for true, or absent."""

_SUPPLIED = ("state", "ts")


def number_argument(value: object, name: str) -> Argument:
    """An expression or a constant, where a number belongs."""
    if isinstance(value, Expression):
        if value.node.kind not in (NUMBER, CONDITION):
            raise TypeError(f"{name} needs a number, but got a {value.node.kind.name}.")
        return value.node
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} needs a number or an expression, but got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} needs a finite number, but got {value!r}.")
    return float(value)


def whole_number(value: object, name: str, least: int = -(2**62)) -> int:
    """A parameter that must be an int."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, but is {value!r}.")
    if not least <= int(value) <= 2**62:
        need = f"at least {least}" if int(value) < least else "at most 2**62"
        raise ValueError(f"{name} must be {need}, but is {value!r}.")
    return int(value)


class Kernel(Op):
    """An operator made from a function. Call it with expressions to get an expression."""

    def __init__(self, function: Callable[..., Any], state: Mapping[str, Any] | None) -> None:
        self.name = function.__name__
        self.__doc__ = function.__doc__
        self.function = function
        self._compiled = native(function)
        signature = inspect.signature(function, eval_str=True)
        self._names = list(signature.parameters)
        own = [p for p in signature.parameters.values() if p.name not in _SUPPLIED]
        self._signature = signature.replace(parameters=own)
        self._kind = CONDITION if signature.return_annotation in (bool, Truth) else NUMBER
        self.uses_time = "ts" in self._names
        self._state = None
        if state:
            self._state = define("State", {name: type(v) for name, v in state.items()}, state)

    def __call__(self, first: E, *args: object, **keywords: object) -> E:
        bound = self._signature.bind(first, *args, **keywords)
        bound.apply_defaults()
        arguments = [self._argument(name, value) for name, value in bound.arguments.items()]
        return type(first)(self.node(*arguments))

    def node(self, *args: Argument, kind: Kind | None = None) -> Node:
        """The node for arguments that the caller has checked."""
        return Node(self, args, kind or self._kind)

    def _argument(self, name: str, value: object) -> Argument:
        annotation = self._signature.parameters[name].annotation
        if annotation == Nanoseconds:
            return Span(nanoseconds(value, name, zero=True))
        if annotation is int:
            return whole_number(value, name)
        return number_argument(value, self.name)

    def state(self, readers: Sequence[Node]) -> type[Struct] | None:
        return self._state

    def emit(self, site: "Site") -> None:
        values = {"state": site.state, "ts": "ts"}
        guards = ""
        for parameter, arg in zip(self._signature.parameters.values(), site.node.args, strict=True):
            value = values[parameter.name] = site.argument(arg)
            if isinstance(arg, Node) and parameter.annotation != Maybe:
                guards += f"{value} if unlikely({value} != {value}) else "
        call = f"{site.use(self._compiled)}({', '.join(values[name] for name in self._names)})"
        site.line(f"{site.result} = {guards}{site.use(from_result)}({call})")


def operator(*, state: Mapping[str, Any] | None = None) -> Callable[[Callable[..., Any]], Kernel]:
    """Turn a function into an operator, which keeps `state` for each key."""
    return lambda function: Kernel(function, state)
