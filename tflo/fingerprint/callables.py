"""What a user's callable is, as text that is the same in every process."""

import ast
import copy
import enum
import functools
import hashlib
import inspect
import operator
import re
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from tflo.fingerprint.provenance import (
    OURS,
    is_importable,
    is_library,
    name_of,
    package_of,
    public_name,
    unwrapped,
    wrapped_by,
)
from tflo.fingerprint.scopes import UNSET, Scope
from tflo.fingerprint.syntax import Definition, body_of, definition_of, literal, spell

_VARIABLE = "<variable>"
_LITERALS = (type(None), bool, int, float, complex, str, bytes, types.EllipsisType)
_PRINTABLE = (date, time, Decimal, Fraction, UUID, PurePath, ZoneInfo, timezone, range, np.dtype)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_ACCESSORS = (property, functools.cached_property, staticmethod, classmethod)
_MUTATORS = frozenset(
    {
        *("add", "append", "appendleft", "clear", "difference_update", "discard", "extend"),
        *("extendleft", "fill", "insert", "intersection_update", "move_to_end", "pop", "popitem"),
        *("popleft", "remove", "reverse", "rotate", "setdefault", "sort", "subtract", "update"),
        *("symmetric_difference_update", "__delitem__", "__setitem__"),
    }
)


class _NoSourceError(Exception):
    """Some of the user's code cannot be read."""


def identify(function: object, home: str | None = None) -> str | None:
    """A callable's normalised source and the constants that it captures, or None with no source.

    Library code counts by its name. `home` names a module whose package is the user's own even if
    it is installed like a library.

    >>> identify(operator.itemgetter("bid", "ask"))
    "operator.itemgetter('bid','ask')"
    """
    own = {package_of(home)} if home else set()
    inner = unwrapped(function)
    if isinstance(inner, types.FunctionType) and not is_importable(inner):
        own.add(package_of(inner.__globals__.get("__name__")))
    own -= {*sys.stdlib_module_names, *OURS}
    variables: set[object] = set()
    try:
        # One function may read what another changes, so the first pass only finds the variables.
        _Describer(own, variables).value(function)
        return _Describer(own, variables).value(function)
    except (_NoSourceError, RecursionError):
        return None


class _Describer:
    """Describes values, following functions to what they refer to."""

    def __init__(self, own: set[str], variables: set[object]) -> None:
        self._own = own
        # The ids of containers that the source changes, and (id, name) of what it assigns to.
        self._variables = variables
        self._seen: dict[object, tuple[int, object]] = {}
        self._open: list[int] = []

    def value(self, value: Any) -> str:
        if type(value) in _LITERALS:
            return literal(value)
        if isinstance(value, enum.Enum):
            return f"member({literal(value.name)},{self.value(value.value)})"
        if (text := _constant(value)) is not None:
            return text
        if id(value) in self._variables:
            return _VARIABLE
        # An object counts by what a call reads. Only if it is met again does the whole of it count.
        own_call = callable(value) and self._is_own(type(value).__module__)
        if own_call and not isinstance(value, type) and not self._again(value):
            return self.value(types.MethodType(type(value).__call__, value))
        if id(value) in self._open:
            return f"<outer {self._open[::-1].index(id(value))}>"
        self._open.append(id(value))
        try:
            text = self._container(value) or self._code(value) or self._instance(value)
        finally:
            self._open.pop()
        return text

    def _values(self, values: Iterable[object]) -> str:
        return ",".join(map(self.value, values))

    def _sorted(self, values: Iterable[object]) -> list[Any]:
        """Values in an order that does not depend on their hashes."""

        def text(value: object) -> str:
            if type(value) in _LITERALS:
                return literal(value)
            trial = copy.copy(self)
            trial._seen = dict(self._seen)
            return trial.value(value)

        return sorted(values, key=text)

    def _items(self, items: Mapping[Any, Any]) -> str:
        return ",".join(f"{self.value(k)}:{self.value(items[k])}" for k in self._sorted(items))

    def _container(self, value: Any) -> str | None:
        if isinstance(value, tuple):
            return f"tuple({self._values(value)}){','.join(getattr(value, '_fields', ()))}"
        if isinstance(value, list | deque | bytearray):
            return f"list({self._values(value)})"
        if isinstance(value, set | frozenset):
            return f"set({self._values(self._sorted(value))})"
        if isinstance(value, dict | types.MappingProxyType):
            if factory := getattr(value, "default_factory", None):  # Reading it adds items.
                default = factory() if factory in (int, float, str, list, set, dict) else UNSET
                items = {k: v for k, v in value.items() if not _same(v, default)}
                return f"dict({self._items(items)},{self.value(factory)})"
            return f"dict({self._items(value)})"
        if isinstance(value, slice):
            return f"slice({self._values((value.start, value.stop, value.step))})"
        if isinstance(value, types.SimpleNamespace):
            return f"object({self._items(vars(value))})"
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return f"array({self.value(value.tolist())})"
            little = value.astype(value.dtype.newbyteorder("<"))
            digest = hashlib.sha256(little.tobytes()).hexdigest()
            return f"array({little.dtype.str},{value.shape},{digest})"
        return None

    def _code(self, value: Any) -> str | None:
        if isinstance(value, types.ModuleType):
            return f"module({public_name(value.__name__)})"
        if isinstance(value, functools.partial):
            return f"partial({self._values((value.func, value.args, value.keywords))})"
        if isinstance(value, _GETTERS):
            maker, arguments = tuple[Any, ...](value.__reduce__())[:2]
            return f"{self.value(maker)}({self._values(arguments)})"
        if isinstance(value, staticmethod | classmethod):
            return self.value(value.__func__)
        if isinstance(value, property):
            return self.value(value.fget)
        if isinstance(value, functools.cached_property):
            return self.value(value.func)
        if isinstance(value, type):
            return self._class(value) if self._is_own(value.__module__) else name_of(value)
        if isinstance(value, types.FunctionType):
            if self._is_own(value.__globals__.get("__name__")):
                return self._function(value)
            wrapped = getattr(value, "__wrapped__", None)
            if wrapped is not None and self._is_own(getattr(wrapped, "__module__", None)):
                return self.value(wrapped)
            return name_of(value) if is_importable(value) else self._function(value)
        if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            return self._method(value)
        if not callable(value) or self._is_own(type(value).__module__):
            return None
        if is_importable(value) and not self._is_own(getattr(value, "__module__", None)):
            return name_of(value)
        if (inner := wrapped_by(value)) is not None:
            return self.value(inner)
        if isinstance(value, np.ufunc) or inspect.ismethoddescriptor(value):
            return name_of(value)
        raise _NoSourceError

    def _method(self, method: Any) -> str:
        owner, function = method.__self__, getattr(method, "__func__", None)
        if owner is None or isinstance(owner, types.ModuleType):
            return name_of(method)
        if isinstance(function, types.FunctionType) and self._is_own(function.__module__):
            if not hasattr(function, "__wrapped__"):
                return self._function(function, owner)
            return f"method({self._values((function, owner))})"
        if method.__name__ in _MUTATORS:
            self._variables.add(id(owner))
        return f"{self.value(owner)}.{method.__name__}"

    def _again(self, *parts: object) -> str | None:
        """A short name for code that has been described before."""
        key = tuple(map(id, parts))
        if key in self._seen:
            return f"<code {self._seen[key][0]}>"
        self._seen[key] = len(self._seen), parts
        return None

    def _class(self, kind: type) -> str:
        if issubclass(kind, enum.Enum):
            return f"enum({self._values(kind)})"
        if text := self._again(kind):
            return text
        members = {
            name: member
            for name, member in vars(kind).items()
            if (id(kind), name) not in self._variables and self._is_written(name, member)
        }
        fields = getattr(kind, "__match_args__", ())
        return f"class({self._values((kind.__bases__, fields))},{self._items(members)})"

    def _is_written(self, name: str, member: Any) -> bool:
        """Whether a class's member is the user's, and not made by Python or by a library."""
        if isinstance(member, types.FunctionType):
            own = self._is_own(member.__globals__.get("__name__"))
            return own and (not name.startswith("_") or definition_of(member) is not None)
        made = name.startswith(("__", "_abc_", "_field", "_make"))
        return not made and (not hasattr(member, "__get__") or isinstance(member, _ACCESSORS))

    def _instance(self, value: object) -> str:
        kind = type(value)
        if not self._is_own(kind.__module__):
            return f"<{name_of(kind)}>"
        state = {
            name: getattr(value, name, None)
            for name in {*getattr(value, "__dict__", ()), *_slots(kind)}
            if (id(value), name) not in self._variables
            and not isinstance(getattr(kind, name, None), functools.cached_property)
        }
        for base in filter(lambda base: self._is_own(base.__module__), kind.__mro__):
            for name, member in vars(base).items():
                if name not in ("__init__", "__post_init__") and self._is_written(name, member):
                    self._note_changes(member, value)
        return f"object({self.value(kind)},{self._items(state)})"

    def _note_changes(self, method: object, owner: object) -> None:
        if isinstance(method, types.FunctionType) and (node := definition_of(method)):
            self._find_variables(node, Scope(method, node, owner))

    def _function(self, function: types.FunctionType, owner: object = UNSET) -> str:
        if text := self._again(function, owner):
            return text
        node = definition_of(function)
        if node is None:
            raise _NoSourceError
        scope = Scope(function, node, owner)
        self._find_variables(node, scope)

        def replace(part: ast.AST) -> str | None:
            if isinstance(part, ast.Global | ast.Nonlocal):
                return type(part).__name__
            value = self._resolve(part, scope)
            if value is UNSET:
                return None
            return _VARIABLE if value is _VARIABLE else f"<{self.value(value)}>"

        parameters = copy.copy(node.args)
        parameters.defaults, parameters.kw_defaults = [], []
        parts = [spell([parameters, body_of(node)], replace), self._items(scope.defaults)]
        if owner is not UNSET and "__class__" in function.__code__.co_freevars:
            parts.append(self.value(owner))  # `super()` reaches it with no name.
        return f"function({','.join(parts)})"

    def _resolve(self, node: ast.AST, scope: Scope) -> Any:
        """The captured value that a name, or an attribute of the user's own object, stands for."""
        if isinstance(node, ast.Name):
            if node.id not in scope.captured:
                return UNSET
            place, value = scope.captured[node.id]
            return _VARIABLE if place in self._variables else value
        if not isinstance(node, ast.Attribute):
            return UNSET
        owner = self._resolve(node.value, scope)
        if owner is UNSET or owner is _VARIABLE:
            return UNSET
        if (id(owner), node.attr) in self._variables:
            return _VARIABLE
        return self._attribute(owner, node.attr)

    def _attribute(self, owner: Any, name: str) -> Any:
        """An attribute of the user's own module, class or object, found without running it."""
        if isinstance(owner, types.ModuleType):
            return vars(owner).get(name, UNSET) if self._is_own(owner.__name__) else UNSET
        if isinstance(owner, types.SimpleNamespace):
            return vars(owner).get(name, UNSET)
        kind = owner if isinstance(owner, type) else type(owner)
        if not self._is_own(kind.__module__):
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

    def _find_variables(self, node: Definition, scope: Scope) -> None:
        """Note what a function assigns to or changes in place: that is state, not a constant."""
        for part in (part for statement in body_of(node) for part in ast.walk(statement)):
            match part:
                case ast.Global(names=names) | ast.Nonlocal(names=names):
                    assigned = scope.assigned.intersection(names, scope.captured)
                    self._variables.update(scope.captured[name][0] for name in assigned)
                case ast.Attribute(ctx=ast.Store() | ast.Del()):
                    owner = self._resolve(part.value, scope)
                    if owner is UNSET:
                        self._note_container(part.value, scope)
                    elif owner is not _VARIABLE:
                        self._variables.add((id(owner), part.attr))
                case ast.Subscript(ctx=ast.Store() | ast.Del()):
                    self._note_container(part.value, scope)
                case ast.Attribute(attr=name) if name in _MUTATORS:
                    self._note_container(part.value, scope)

    def _note_container(self, node: ast.AST, scope: Scope) -> None:
        value = self._resolve(node, scope)
        if value is UNSET and isinstance(node, ast.Name):
            value = scope.defaults.get(node.id, UNSET)
        if isinstance(value, list | dict | set | deque | bytearray | np.ndarray):
            self._variables.add(id(value))
        elif value is UNSET and isinstance(node, ast.Subscript | ast.Attribute):
            self._note_container(node.value, scope)

    def _is_own(self, module: str | None) -> bool:
        return package_of(module) in self._own or not is_library(module)


def _constant(value: Any) -> str | None:
    """The text of a value that holds no other."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return f"{value.dtype.name}({value.astype(np.int64)})"
    if isinstance(value, np.generic):
        return f"{value.dtype.name}({value.item()!a})"
    if isinstance(value, timedelta):
        parts = value.days, value.seconds, value.microseconds, getattr(value, "nanoseconds", 0)
        return f"timedelta{parts}"
    if isinstance(value, datetime):
        return f"datetime({value.isoformat()},{getattr(value.tzinfo, 'key', '')})"
    if isinstance(value, re.Pattern):
        return f"pattern({value.pattern!a},{int(value.flags)})"
    if isinstance(value, _PRINTABLE):
        kind = next(kind for kind in _PRINTABLE if isinstance(value, kind))
        return f"{kind.__name__}({str(value)!a})"
    for base in (int, float, str, bytes):
        if isinstance(value, base):
            return literal(base.__getnewargs__(value)[0])  # type: ignore[arg-type]
    return None


def _same(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _slots(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [
        name
        for name, member in members
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    ]
