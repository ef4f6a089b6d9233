"""Finds the names and texts that a graph's functions and policies refer to.

A function is given a whole record, so the plan does not say which fields it reads. But the
function's compiled code does list its attribute names and constants, and leads to the helper
functions and the data that it uses, in whichever module they are.
"""

import dis
import gc
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from tflo.fingerprint.provenance import OURS, is_library, package_of
from tflo.plan.node import Expression
from tflo.plan.plan import Plan
from tflo_cep.operator import Matcher

_ModuleTest = Callable[[str | None], bool]
_HOLDERS = {*OURS, *sys.stdlib_module_names}
"""The packages whose instances, such as sets and partials, may hold a user's code or data."""
_QUOTED = re.compile(r"""(?<=["'])[\w.-]+(?=["'])""")  # as in the text of a policy


class Mentions(NamedTuple):
    """What one function or policy refers to, with all that it calls."""

    names: set[str]
    """Everything that may be the name of a field."""
    texts: set[str]
    """Its text constants, and the texts in the data that it uses."""
    compared: set[str]
    """The text constants that its code compares something with."""


def mentions_of(plan: Plan, home: str | None) -> list[Mentions]:
    """The mentions of each function or policy that is given records.

    The code of libraries is not followed, except in the package of the module `home`.
    """

    def is_own(module: str | None) -> bool:
        return package_of(module) == package_of(home) or not is_library(module)

    fields = [*plan.key_fields, *(source.field for source in plan.inputs)]
    timestamps = plan.timestamp, *(source.timestamp for source in plan.sources)
    fields += (timestamp.field for timestamp in timestamps if timestamp)
    roots: list[Any] = [plan.options.on_late, *(field.source for field in fields)]
    for node in plan.definition:
        if isinstance(node.op, Matcher):
            roots += [node.op.pattern.emitter, *(step.condition for step in node.op.pattern.steps)]
    return [_mentions(list(_reachable(root, is_own))) for root in roots if callable(root)]


def _mentions(values: list[object]) -> Mentions:
    codes = [value for value in values if isinstance(value, CodeType)]
    texts = {value for value in values if isinstance(value, str)}
    names = {name for code in codes for name in code.co_names + code.co_varnames}
    operands = [
        first.argval
        for code in codes
        for first, second in itertools.pairwise(dis.get_instructions(code))
        if first.opname == "LOAD_CONST" and second.opname in ("COMPARE_OP", "CONTAINS_OP")
    ]
    compared = {value for value in _reachable(operands) if isinstance(value, str)}
    prose = "\n".join(texts)
    names |= {*texts, *re.findall(r"\w+", prose)}
    return Mentions(names, {*texts, *_QUOTED.findall(prose)}, compared)


def _reachable(root: object, is_own: _ModuleTest = lambda _: False) -> Iterator[object]:
    seen, stack = {id(root): root}, [root]
    while stack:
        yield (value := stack.pop())
        for part in _parts(value, is_own):
            if id(part) not in seen and not isinstance(part, int | float):
                seen[id(part)] = part
                stack.append(part)


def _parts(value: Any, is_own: _ModuleTest) -> Iterable[object]:
    """The objects that a value refers to."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, CodeType):
        return value.co_consts
    if isinstance(value, FunctionType):
        captured: list[object] = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        return captured + (_code_and_globals(value, is_own) if is_own(value.__module__) else [])
    if isinstance(value, str | ModuleType | Expression):
        return ()
    module = (value if isinstance(value, type) else type(value)).__module__
    is_holder = not isinstance(value, type) and package_of(module) in _HOLDERS
    return gc.get_referents(value) if is_holder or is_own(module) else ()


def _code_and_globals(function: FunctionType, is_own: _ModuleTest) -> list[object]:
    """A function's code, and what its names stand for in its module and those that it uses."""
    codes = (value for value in _reachable(function.__code__) if isinstance(value, CodeType))
    names = {name for code in codes for name in code.co_names}
    found = [function.__code__, *map(function.__globals__.get, names)]
    found += map(sys.modules.get, names)  # A function may import a module itself.
    searched = set()
    for each in found:  # The list grows, so that submodules are searched too.
        if isinstance(each, ModuleType) and is_own(each.__name__) and each not in searched:
            searched.add(each)
            found += map(vars(each).get, names)
    return found
