"""`@operator`: a plain function as an operator, with state and timers for each key."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar, overload

from numba.core.errors import NumbaError

from tflo.compiler import return_types
from tflo.compiler.return_types import Nanoseconds, Returns, Truth
from tflo.compiler.site import Site
from tflo.durations import nanoseconds
from tflo.engine import restore_checks, timers
from tflo.engine.timers import Alarm, IntTimers, Timers
from tflo.engine.values import from_result
from tflo.native.jit import float_attributes, identity_of, native
from tflo.native.structs import Struct, define, numba_type
from tflo.plan.arguments import number_argument, whole_number
from tflo.plan.fields import identity_of_callable
from tflo.plan.node import CONDITION, NUMBER, Argument, Expression, Kind, Node, Op, Span, Storage

E = TypeVar("E", bound=Expression)
F = TypeVar("F", bound=Callable[..., Any])

State: TypeAlias = Any
"""The `state` argument of a kernel: an attribute for each entry of `state=`."""
Maybe: TypeAlias = Annotated[float, "may be absent"]
"""An argument that the kernel gets even when it is absent, as a NaN."""

_SUPPLIED = ("state", "ts", "timers", "alarm")


class _Function:
    """A kernel's step or its callback."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"An operator is made from a plain function, but got {function!r}.")
        self.source = function
        self.compiled: Any = native(function)
        self.signature = inspect.signature(function, eval_str=True)
        self.names = list(self.signature.parameters)
        self.float_fields: set[str] = set()

    def returns(self, argument_types: Mapping[str, Any]) -> Returns:
        annotation = self.signature.return_annotation
        if identity_of(self.source):
            return return_types.declared(annotation)
        try:
            signature = tuple(numba_type(argument_types[name]) for name in self.names)
            self.compiled.compile(signature)
            kind, optional = return_types.inferred(
                self.compiled.overloads[signature].signature.return_type
            )
            self.float_fields = float_attributes(self.compiled, signature)
        except (NumbaError, TypeError) as error:
            raise TypeError(f"{self.source.__name__} cannot be compiled: {error}") from None
        return CONDITION if kind is NUMBER and annotation in (bool, Truth) else kind, optional

    def call(self, site: Site, values: Mapping[str, str]) -> str:
        return f"{site.use(self.compiled)}({', '.join(values[name] for name in self.names)})"


class Kernel(Op):
    """An operator made from a function. Call it with expressions to get an expression."""

    def __init__(
        self, function: Callable[..., Any], state: Mapping[str, Any], version: str | None
    ) -> None:
        self._step = _Function(function)
        self._callback: _Function | None = None
        self._version = version
        self._storage = Storage()
        self._holders: dict[tuple[str, Kind], Kernel] = {}
        self.name, self.__doc__ = function.__name__, function.__doc__
        own = [p for p in self._step.signature.parameters.values() if p.name not in _SUPPLIED]
        if not own or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in own):
            raise TypeError(f"{self.name} must name its inputs, and have at least one.")
        self._signature = self._step.signature.replace(parameters=own)
        for name, value in state.items():
            if type(value) not in (int, float, bool) or not name[:1].isalpha():
                raise TypeError(
                    f"State is ints, floats and bools under plain names, not {name}={value!r}."
                )
        self._state = define("State", {name: type(v) for name, v in state.items()}, state)

    def on_timer(self, function: F) -> F:
        """Name the function that is called when one of this operator's timers fires."""
        callback = _Function(function)
        unknown = set(callback.names) - {*_SUPPLIED, "payload", *self._signature.parameters}
        if unknown or self._callback or "_returns" in vars(self):
            problem = f"has no argument {min(unknown)!r} to pass on" if unknown else "is complete"
            raise TypeError(f"{self.name} cannot take this callback: it {problem}.")
        self._callback = callback
        return function

    @functools.cached_property
    def _returns(self) -> tuple[Returns, Returns]:
        """What the step and the callback return. This settles the operator's nature."""
        names = {*self._step.names, *(self._callback.names if self._callback else ())}
        if len(names & {"alarm", "timers"}) != (self._callback is not None):
            raise TypeError(
                f"To have timers, {self.name} needs one of the arguments timers and alarm, "
                f"and a callback under @{self.name}.on_timer."
            )
        payload = self._callback and self._callback.signature.parameters.get("payload")
        if payload and "alarm" in names:
            raise TypeError(f"The alarm of {self.name} has no payload. Use timers, or state.")
        whole = bool(payload and payload.annotation in (int, Nanoseconds, return_types.Time))
        if self._callback:
            self.timers = Alarm if "alarm" in names else IntTimers if whole else Timers
        self.uses_time = "ts" in names or self._callback is not None
        types: dict[str, Any] = {name: self._type_of(name) for name in self._signature.parameters}
        types |= {"state": self._state, "ts": int, "timers": self.timers, "alarm": Alarm}
        step, timer = self._compile(types | {"payload": int if whole else float})
        if len({step[0], timer[0]} - {None}) != 1:
            problem = "different kinds of result" if step[0] else "nothing"
            raise TypeError(f"{self.name} and its callback, if it has one, return {problem}.")
        self.makes_events, self.ticks_on_step = step[1] or timer[0] is not None, step[0] is not None
        return step, timer

    def _compile(self, types: dict[str, Any]) -> tuple[Returns, Returns]:
        step = self._step.returns(types)
        timer = self._callback.returns(types) if self._callback else (None, True)
        # State that starts as 0 and then holds a float is a float, as it would be in Python.
        fields = self._state._annotations_
        floats = self._step.float_fields | (
            self._callback.float_fields if self._callback else set()
        )
        widened = {
            name: float if kind is int and name in floats else kind for name, kind in fields.items()
        }
        if widened == fields:
            return step, timer
        self._state = define("State", widened, self._state._initial_)
        return self._compile(types | {"state": self._state})

    @property
    def is_pointwise(self) -> bool:
        """Whether its result depends on nothing but its arguments."""
        return not (self._state._annotations_ or self.uses_time or self.makes_events)

    def _type_of(self, name: str) -> type:
        annotation = self._signature.parameters[name].annotation
        return int if annotation in (int, Nanoseconds) else bool if annotation is bool else float

    def __call__(self, first: E, *args: object, **keywords: object) -> E:
        bound = self._signature.bind(first, *args, **keywords)
        bound.apply_defaults()
        arguments = {name: self._argument(name, value) for name, value in bound.arguments.items()}
        for name in self._callback.names if self._callback else ():
            if isinstance(arguments.get(name), Node):
                raise TypeError(
                    f"The callback of {self.name} reads {name}, so it must be a constant."
                )
        return type(first)(self.node(*arguments.values()))

    def node(self, *args: Argument, kind: Kind | None = None) -> Node:
        """The node for arguments that the caller has checked."""
        (on_step, _), (on_timer, _) = self._returns
        return Node(self, args, kind or on_step or on_timer or NUMBER)

    def passing(self, x: Node, *args: Argument, held: str = "") -> Node:
        """As `node`, for a kernel that gives values of `x`. It keeps one in the field `held`."""
        kernel = self
        if held and x.kind is not NUMBER:
            holder = copy.copy(self)
            holder._storage = Storage(values={held: x.kind})
            kernel = self._holders.setdefault((held, x.kind), holder)
        return kernel.node(x, *args, kind=x.kind)

    def _argument(self, name: str, value: object) -> Argument:
        annotation = self._signature.parameters[name].annotation
        if annotation == Nanoseconds:
            return Span(nanoseconds(value, name, zero=True))
        if annotation is int:
            return whole_number(value, name)
        if annotation is bool and isinstance(value, bool):
            return value
        return number_argument(value, self.name)

    @property
    def is_users(self) -> bool:
        return identity_of(self._step.source) is None

    def identity(self, version: str | None) -> str:
        if not self.is_users:
            return self.name
        functions = [f.source for f in (self._step, self._callback) if f]
        code = [identity_of_callable(f, self._version or version) for f in functions]
        kinds = [kind.name if kind else None for kind, _ in self._returns]
        return f"operator({', '.join(code)}, state={self._state._initial_}, gives={kinds})"

    def state(self, readers: Sequence[Node]) -> type[Struct] | None:
        return self._state

    def storage(self, readers: Sequence[Node]) -> Storage:
        return self._storage

    def _values(self, site: Site, function: _Function) -> dict[str, str]:
        values = {"state": site.state, "ts": "ts", "timers": site.timers, "alarm": site.timers}
        for name, arg in zip(self._signature.parameters, site.node.args, strict=True):
            if name in function.names:
                values[name] = site.argument(arg)
                if self._type_of(name) is bool and not isinstance(arg, bool):
                    values[name] += " != 0"
        return values

    def emit(self, site: Site) -> None:
        call = self._step.call(site, self._values(site, self._step))
        guarded = [
            site.variable(arg)
            for parameter, arg in zip(
                self._signature.parameters.values(), site.node.args, strict=True
            )
            if isinstance(arg, Node) and parameter.annotation != Maybe
        ]
        kind = self._returns[0][0]
        if kind and not kind.fields and not self.makes_events:
            guards = "".join(f"{x} if unlikely({x} != {x}) else " for x in guarded)
            site.line(f"{site.result} = {guards}{_as_value(site, call, kind)}")
            return
        if not self.makes_events:
            site.line(f"{site.result} = {''.join(f'{x} if {x} != {x} else ' for x in guarded)}0.0")
        with site.when(" and ".join(f"{x} == {x}" for x in guarded) or "True"):
            self._take(site, call, self._returns[0])

    def emit_timer(self, site: Site) -> None:
        assert self._callback is not None
        if self.timers is Alarm:
            site.line(f"{site.use(timers.disarm)}({site.timers})")
        else:
            take = timers.take_int if self.timers is IntTimers else timers.take_float
            site.line(f"payload{site.number} = {site.use(take)}({site.timers})")
        values = self._values(site, self._callback)
        values |= {"ts": "worker.ts", "payload": f"payload{site.number}"}
        self._take(site, self._callback.call(site, values), self._returns[1])

    def _take(self, site: Site, call: str, returns: Returns) -> None:
        """Write a call, and the code that makes its result the node's."""
        kind, optional = returns
        result = site.temporary()
        site.line(f"{result} = {call}")
        if kind is None:
            return
        with site.when(f"{result} is not None" if optional else "True"):
            value = f"{site.use(return_types.present)}({result})"
            for index, (_, field) in enumerate(kind.fields):
                site.line(f"{site.result}_{index} = {_as_value(site, f'{value}[{index}]', field)}")
            if self.makes_events:
                site.tick("0.0" if kind.fields else _as_value(site, value, kind))

    def emit_restore(self, site: Site) -> None:
        if self.timers not in (None, Alarm):
            site.line(f"{site.use(restore_checks.timers)}({site.timers}, core.steps)")


def _as_value(site: Site, code: str, kind: Kind) -> str:
    if kind.is_int:
        return f"{code} + 0"
    from_enum = kind.choices and kind is not CONDITION
    return f"{site.use(return_types.index_of if from_enum else from_result)}({code})"


@overload
def operator(function: Callable[..., Any], /) -> Kernel: ...
@overload
def operator(
    *, state: Mapping[str, Any] | None = None, version: str | None = None
) -> Callable[[Callable[..., Any]], Kernel]: ...
def operator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    state: Mapping[str, Any] | None = None,
    version: str | None = None,
) -> Any:
    """Turn a plain function into an operator, which is compiled into the loop.

    >>> import math, tflo
    >>> @tflo.operator(state={"peak": -math.inf})
    ... def drawdown(state, x: float) -> float:
    ...     state.peak = max(state.peak, x)
    ...     return state.peak - x
    >>> list(tflo.stream([{"x": 5}, {"x": 3}]).tflo(lambda t: t.prop("x").pipe(drawdown)))
    [0.0, 2.0]

    The arguments named `state`, `ts`, `timers` and `alarm` are supplied. If the function can return
    None, the operator is an event. `version` stands for the source in a fingerprint.
    """
    if function is None:
        return lambda function: Kernel(function, state or {}, version)
    return Kernel(function, {}, None)
