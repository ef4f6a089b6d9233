"""`map` and `scan`: a user's function, called in Python or compiled."""

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import types
from numba.core.errors import NumbaError

from tflo.absent import Absent, encode
from tflo.adapters.plain_numbers import plain_number
from tflo.adapters.record_errors import locate
from tflo.compiler import return_types
from tflo.compiler.site import Site
from tflo.engine import python_values
from tflo.engine.state import NO_RECORD, Core
from tflo.engine.values import from_result
from tflo.execution.machine import Machine
from tflo.native import cpython as py
from tflo.native.host import hosted, raise_what_is_set
from tflo.native.jit import native, rarely
from tflo.native.memory import floats, stack_word, view
from tflo.native.structs import Struct, define
from tflo.plan.arguments import number_argument
from tflo.plan.fields import identity_of_callable
from tflo.plan.node import CONDITION, LABEL, NUMBER, Expression, Node, Op

_FUNCTION, _CONVERT, _PLACE = range(3)


@hosted
@native
def _call_function(
    core: Core,
    bound: int,
    position: int,
    scans: bool,
    is_label: bool,
    state: float,
    x: float,
    out: int,
) -> bool:
    """Write the function's result at `out`. False means that it raised."""
    lock, function = py.take_lock(), py.tuple_item(bound, _FUNCTION)
    sample = (
        python_values.new_object(view(Core, core.root).labels, int(x))
        if is_label
        else py.new_float(x)
    )
    if scans:
        answer = py.call_with_two(function, py.new_float(state), sample)
    else:
        answer = py.call_with(function, sample)
    if answer and py.type_of(answer) != py.FLOAT():
        answer = py.call_with(py.tuple_item(bound, _CONVERT), answer)
    floats(out)[0] = py.as_float(answer) if answer else 0.0
    py.drop(answer)
    if not answer:
        py.annotate_error(py.tuple_item(bound, _PLACE), position, 0)
    py.give_lock(lock)
    return answer != 0


@rarely
def _call_python(
    core: Core, bound: int, position: int, scans: bool, is_label: bool, state: float, x: float
) -> float:
    out = stack_word()
    if not _call_function(core, bound, position, scans, is_label, state, x, out):
        raise_what_is_set()
    return float(floats(out)[0])


@native
def _as_condition(x: float) -> float:
    return x if x != x else 1.0 * (x != 0)


def _is_rounded_id(result: object) -> bool:
    """Whether a result is a 64-bit int that a float would change. A larger one is a quantity."""
    is_whole = isinstance(result, numbers.Integral)
    return is_whole and abs(whole := int(result)) < 2**64 and float(whole) != whole  # type: ignore[call-overload]


class _Bound:
    """What `_call_python` needs, as a tuple."""

    def __init__(self, function: Callable[..., Any], name: str, reads_labels: bool) -> None:
        def convert(result: object) -> float:
            if isinstance(result, Absent):
                return encode(result)
            try:
                number = plain_number(result)
            except TypeError:
                raise TypeError(f"{name} needs a number, but got {result!r}.") from None
            if reads_labels and _is_rounded_id(result):
                raise ValueError(
                    f"The function of {name} returned {result}, which a float64 cannot hold "
                    "exactly. Use the field itself for an id, or return a float to allow rounding."
                )
            is_missing = number is None and not isinstance(result, numbers.Real)
            return encode(Absent.Missing) if is_missing else float(result)  # type: ignore[arg-type]

        def place(position: int, *_: int) -> Callable[[BaseException], object]:
            where = f"the record at position {position}" if position >= 0 else "a timer"
            where = "a side record or a lookup" if position < NO_RECORD else where
            return functools.partial(annotate, f"the function of {name}, on {where}", position)

        self._parts = function, convert, place

    def __index__(self) -> int:
        return id(self._parts)


@functools.lru_cache(maxsize=256)
def _compiled(function: Callable[..., Any], arity: int) -> Any:
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain):  # such as math.sin, which numba can call but not compile
        plain = (lambda x: function(x), lambda state, x: function(state, x))[arity - 1]  # noqa: PLW0108
        plain.__module__ = "builtins"  # What is in tflo's own modules is cached on disk by name.
    compiled: Any = native(plain)
    signature = (types.float64,) * arity
    try:
        compiled.compile(signature)
        kind, _ = return_types.inferred(compiled.overloads[signature].signature.return_type)
    except (NumbaError, TypeError) as error:
        raise TypeError(f"{function!r} cannot be compiled. Leave out jit=True. {error}") from None
    if kind not in (NUMBER, CONDITION):
        raise TypeError(f"{function!r} must return a number. For more, use @tflo.operator.")
    return compiled


@dataclass(frozen=True, eq=False)
class Call(Op):
    """`function(x)` or, if there is an `initial`, `function(the last result, x)`."""

    function: Callable[..., Any]
    initial: float | None
    compiled: Any
    version: str | None
    reads_labels: bool

    @property
    def name(self) -> str:  # type: ignore[override]
        return "map" if self.initial is None else "scan"

    @property
    def calls_python(self) -> bool:  # type: ignore[override]
        return self.compiled is None

    @property
    def is_users(self) -> bool:
        return True

    @property
    def is_pointwise(self) -> bool:
        return self.initial is None

    def identity(self, version: str | None) -> str:
        code = identity_of_callable(self.function, self.version or version)
        return f"{self.name}[{code}]" + (f" from {self.initial}" if self.name == "scan" else "")

    def bind(self, machine: Machine) -> _Bound:
        return _Bound(self.function, self.name, self.reads_labels)

    def state(self, readers: Sequence[Node]) -> type[Struct] | None:
        scans = self.initial is not None
        return define("Scan", {"last": float}, {"last": self.initial}) if scans else None

    def emit(self, site: Site) -> None:
        (source,), scans = site.node.inputs, self.initial is not None
        x, last, result = site.variable(source), f"{site.state}.last", site.result
        if self.compiled:
            call = f"{site.use(self.compiled)}({f'{last}, ' * scans}{x})"
        else:
            place = f"core, {site.argument(self)}, {'position' if site.on_record else -1}"
            given = f"{scans}, {source.kind is LABEL}, {last if scans else 0.0}, {x}"
            call = f"{site.use(_call_python)}({place}, {given})"
        site.line(f"{result} = {x}")
        takes = f"{x} == {x}"
        if scans and site.idle != "False":
            takes += f" and not ({site.idle})"
            held = f"{site.use(_as_condition)}({last})" if site.node.kind is CONDITION else last
            site.line(f"if {site.idle}: {result} = {held}")
        with site.when(takes):
            site.line(f"{(answer := site.temporary())} = {call}")
            value = f"{site.use(from_result)}({site.use(return_types.present)}({answer}))"
            site.line(f"{result} = Absent.Missing if {answer} is None else {value}")
            if site.node.kind is CONDITION:
                site.line(f"{result} = {site.use(_as_condition)}({result})")
            if scans:
                site.line(f"if {result} == {result}: {last} = {result}")


def annotate(source: str, position: int, error: BaseException) -> None:
    """Note on a user's exception what raised it. The position is negative for a timer."""
    locate(error, position=position if position >= 0 else None).add_note(f"Raised by {source}.")


def call(
    x: Expression, function: object, initial: tuple[object, ...], jit: bool, version: str | None
) -> Node:
    """The node for `map`, which has no `initial`, or for `scan`."""
    name = "scan" if initial else "map"
    if not callable(function):
        raise TypeError(f"{name} needs a function, but got {function!r}.")
    if initial and not isinstance(initial[0], numbers.Real):
        raise TypeError(
            f"scan's state is one number, not {initial[0]!r}. For more, use @tflo.operator."
        )
    start: Any = number_argument(initial[0], "scan") if initial else None
    source = x.node if x.node.kind is LABEL and not jit else number_argument(x, name)
    compiled = _compiled(function, 1 + len(initial)) if jit else None
    returns = getattr(function, "__annotations__", {}).get("return")
    kind = CONDITION if returns in (bool, "bool") else NUMBER
    return Node(Call(function, start, compiled, version, x.node.kind is LABEL), (source,), kind)
