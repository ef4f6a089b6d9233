"""Finds the values that a function captures, and which of them it changes.

A captured value is a global, a closure cell, a default or an attribute of the user's own object.
A *variable* is a captured name, attribute or container that the user's source changes.
"""

import ast
import contextlib
import dis
import enum
import functools
import inspect
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tflo.fingerprint.provenance import is_library, package_of
from tflo.fingerprint.syntax import Definition, body_of

UNSET: Any = object()
MUTATORS = frozenset(
    {
        *("add", "append", "appendleft", "clear", "difference_update", "discard", "extend"),
        *("extendleft", "fill", "insert", "intersection_update", "move_to_end", "pop", "popitem"),
        *("popleft", "remove", "reverse", "rotate", "setdefault", "sort", "subtract", "update"),
        *("symmetric_difference_update", "__delitem__", "__setitem__"),
    }
)


class Variable(NamedTuple):
    """A name in `holder` and its present value. With no name, it is the container itself."""

    holder: object
    name: str
    value: Any


class Scope:
    """The values that a function's names have before it runs. `owner` is a method's `self`."""

    def __init__(self, function: types.FunctionType, node: Definition, owner: object) -> None:
        code, space = function.__code__, function.__globals__
        steps = list(_instructions(code))
        self.assigned = {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        self.captured: dict[str, tuple[object, object]] = {  # Each name's holder and value.
            s.argval: (space, space.get(s.argval, UNSET))
            for s in steps
            if s.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
        }
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.captured[name] = cell, UNSET
            with contextlib.suppress(ValueError):  # The cell is empty.
                self.captured[name] = cell, cell.cell_contents
        positional = [a.arg for a in (*node.args.posonlyargs, *node.args.args)]
        if owner is not UNSET and positional:
            self.captured[positional[0]] = None, owner
        given = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
        self.defaults = {**dict(given), **(function.__kwdefaults__ or {})}


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


class Resolver:
    """Resolves expressions to captured values without running the user's code."""

    def __init__(self, own: set[str]) -> None:
        self.own = own
        """The packages that are the user's own even if they are installed."""
        self.variables: set[tuple[int, str]] = set()
        """The id of each variable's holder, and its name."""
        self.changed_objects: set[int] = set()
        """The ids of objects other than built-in containers that the source changes in place."""

    def is_own(self, module: str | None) -> bool:
        """Whether a module is the user's own, and not a library."""
        return package_of(module) in self.own or not is_library(module)

    def is_variable(self, holder: object, name: str = "") -> bool:
        """Whether the source that has been searched assigns to a name, or changes a container."""
        return (id(holder), name) in self.variables

    def resolve(self, node: ast.AST, scope: Scope) -> Any:
        """The captured value or the `Variable` that an expression stands for, or else UNSET."""
        if isinstance(node, ast.Name) and node.id in scope.captured:
            name, (holder, value) = node.id, scope.captured[node.id]
        elif isinstance(node, ast.Attribute):
            name, holder = node.attr, self.resolve(node.value, scope)
            if holder is UNSET or isinstance(holder, Variable):
                return UNSET
            value = self._attribute(holder, name)
            if value is UNSET and self.is_variable(holder, name):
                value = inspect.getattr_static(holder, name, UNSET)
        else:
            return UNSET
        return Variable(holder, name, value) if self.is_variable(holder, name) else value

    def _attribute(self, owner: Any, name: str) -> Any:
        """An attribute of the user's own module, class or object."""
        if isinstance(owner, types.ModuleType):
            return vars(owner).get(name, UNSET) if self.is_own(owner.__name__) else UNSET
        if isinstance(owner, types.SimpleNamespace):
            return vars(owner).get(name, UNSET)
        kind = owner if isinstance(owner, type) else type(owner)
        if not self.is_own(kind.__module__):
            return UNSET
        if issubclass(kind, enum.Enum):
            return kind.__members__.get(name, UNSET) if owner is kind else UNSET
        shared = inspect.getattr_static(kind, name, UNSET)
        if owner is not kind and isinstance(shared, property | functools.cached_property):
            getter = shared.fget if isinstance(shared, property) else shared.func
            return types.MethodType(getter, owner) if getter else UNSET
        found = inspect.getattr_static(owner, name, UNSET)
        if found is shared and hasattr(found, "__get__"):
            plain = (types.FunctionType, classmethod, staticmethod, types.MemberDescriptorType)
            return getattr(owner, name, UNSET) if isinstance(found, plain) else UNSET
        return found

    def find_variables(self, node: Definition, scope: Scope) -> None:
        """Record what a function assigns to or changes in place."""
        for part in (part for statement in body_of(node) for part in ast.walk(statement)):
            match part:
                case ast.Global(names=names) | ast.Nonlocal(names=names):
                    assigned = scope.assigned.intersection(names, scope.captured)
                    self.variables.update((id(scope.captured[name][0]), name) for name in assigned)
                case ast.Attribute(ctx=ast.Store() | ast.Del()):
                    owner = self.resolve(part.value, scope)
                    if owner is UNSET:
                        self._note_container(part.value, scope)
                    elif not isinstance(owner, Variable):
                        self.variables.add((id(owner), part.attr))
                case ast.Subscript(ctx=ast.Store() | ast.Del()):
                    self._note_container(part.value, scope)
                case ast.Attribute(attr=name) if name in MUTATORS:
                    self._note_container(part.value, scope)

    def _note_container(self, node: ast.AST, scope: Scope) -> None:
        value = self.resolve(node, scope)
        if value is UNSET and isinstance(node, ast.Name):
            value = scope.defaults.get(node.id, UNSET)
        if isinstance(value, list | dict | set | deque | bytearray | np.ndarray):
            self.variables.add((id(value), ""))
        elif value is UNSET and isinstance(node, ast.Subscript | ast.Attribute):
            self._note_container(node.value, scope)
        elif value is not UNSET and not isinstance(value, Variable):
            self.changed_objects.add(id(value))
