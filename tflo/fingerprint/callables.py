"""Describes a user's callable as text that is the same in every process.

There are two descriptions. The *source* has the normalised code and the constants that it
captures. Released snapshots hold its hash, so its text must never change. The *data* adds what
the code reads from library objects, environment variables and its own variables.
"""

import argparse
import ast
import copy
import enum
import functools
import hashlib
import inspect
import operator
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from tflo.fingerprint import plain_data, syntax
from tflo.fingerprint.provenance import (
    OURS,
    is_importable,
    name_of,
    package_of,
    public_name,
    unwrapped,
    wrapped_by,
)
from tflo.fingerprint.scopes import MUTATORS, UNSET, Resolver, Scope, Variable
from tflo.fingerprint.syntax import definition_of, literal

_VARIABLE = "<variable>"
_NEVER_OWN = {"dateutil", "numpy", "pandas", "polars", "pyarrow", "scipy"}
_LITERALS = (type(None), bool, int, float, complex, str, bytes, types.EllipsisType)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_PYDANTIC_SLOTS = ("__pydantic_extra__", "__pydantic_private__")
_ACCESSORS = (property, functools.cached_property, staticmethod, classmethod)


class _NoSourceError(Exception):
    """Some of the user's code cannot be read."""


def identify(function: object, home: str | None = None, *, with_data: bool = False) -> str | None:
    """The description of a callable's source, or None if the source cannot be read.

    Library code counts by its name. `home` names a module whose package is the user's own even if
    it is installed like a library. `with_data` adds the description of the data as a second line,
    if it says more than the first, or raises `NotPlainDataError`.

    >>> identify(operator.itemgetter("bid", "ask"))
    "operator.itemgetter('bid','ask')"
    """
    own = {package_of(home)} if home else set()
    inner = unwrapped(function)
    if isinstance(inner, types.FunctionType) and not is_importable(inner):
        own.add(package_of(inner.__globals__.get("__name__")))
    resolver = Resolver(own - {*sys.stdlib_module_names, *OURS})
    source = _source(function, resolver)
    resolver.own -= _NEVER_OWN  # In the source they are excluded only if they cannot be read.
    source = source or _source(function, resolver)
    if source is None or not with_data:
        return source
    try:
        data = _Describer(resolver, with_data=True).value(function)
    except plain_data.NotPlainDataError:
        raise
    except Exception as error:  # Reading a library's object runs that library's code.
        raise plain_data.NotPlainDataError(f"an object that cannot be read ({error!r})") from error
    return source if data == source else f"{source}\n{data}"


def _source(function: object, resolver: Resolver) -> str | None:
    try:
        text = _Describer(resolver, with_data=False).value(function)
        if resolver.variables:  # One function may read a variable that a later one changes.
            text = _Describer(resolver, with_data=False).value(function)
    except Exception:  # Whatever the cause, a graph that takes no snapshot must still compile.
        return None
    return text


class _Describer:
    """Describes values as text, and follows functions to the values that they capture."""

    def __init__(self, resolver: Resolver, with_data: bool) -> None:
        self._resolver, self._is_own = resolver, resolver.is_own
        self._with_data = with_data
        self._is_read = with_data  # False within a value that a function only writes to.
        self._lookups = 0.0  # In how many levels of containers the function only looks keys up.
        self._seen: dict[object, tuple[int, object]] = {}
        self._open: list[object] = []  # The values being described, which a cycle leads back to.

    def _copy(self, is_read: bool, lookups: float = 0) -> Self:
        other = copy.copy(self)
        other._is_read, other._lookups = is_read and self._with_data, lookups
        return other

    def value(self, value: Any) -> str:
        if type(value) in _LITERALS:
            return literal(value)
        if isinstance(value, enum.Enum):
            return f"member({literal(value.name)},{self.value(value.value)}){self._extras(value)}"
        if (text := plain_data.constant_text(value)) is not None:
            return text + self._extras(value)
        if isinstance(value, Variable):
            return self._variable(value, lambda fresh: fresh.value(value.value))
        if self._resolver.is_variable(value):
            return self._variable(Variable(value, "", value), lambda fresh: fresh._compound(value))
        if self._is_read and plain_data.is_environment(value):
            raise plain_data.NotPlainDataError("environment variables whose names are not constant")
        return self._compound(value)

    def _variable(self, variable: Variable, describe: Callable[[Self], str]) -> str:
        """A variable counts only if it is read, and then by its initial value."""
        place = id(variable.holder), variable.name
        if not self._is_read or place in self._open:
            return _VARIABLE
        fresh = copy.copy(self)
        fresh._seen = {}
        fresh._open = [*(outer for outer in self._open if isinstance(outer, tuple)), place]
        return plain_data.initial_text(variable, lambda: digest(describe(fresh)))

    def _compound(self, value: Any) -> str:
        # A callable object counts by what a call reads, and as a whole only if it is met again.
        own_call = callable(value) and self._is_own(type(value).__module__)
        if own_call and not isinstance(value, type) and not self._again(value):
            return self.value(types.MethodType(type(value).__call__, value))
        if id(value) in self._open:
            return f"<outer {self._open[::-1].index(id(value))}>"
        self._open.append(id(value))
        inside = self._copy(self._is_read, self._lookups - 1) if self._lookups > 0 else self
        if text := inside._container(value):
            text += self._order(value) + self._extras(value)
        else:  # A lookup in the user's own object runs code that may see any order.
            whole = self._copy(self._is_read) if self._is_own(type(value).__module__) else self
            text = whole._code(value) or whole._instance(value)
        self._open.pop()
        return text

    def _order(self, value: object) -> str:
        """The order of a dict's keys, if the function can see it.

        Lookups cannot, and a table that was built from a set has another order in each process.
        """
        is_dict = isinstance(value, dict | types.MappingProxyType)
        if not (self._is_read and is_dict and self._lookups <= 0):
            return ""
        keys = list(_entries(value))
        return f"order({self._values(keys)})" if len(keys) > 1 else ""

    def _extras(self, value: object) -> str:
        """What the user's enum, or subclass of a built-in type, adds to its plain value."""
        kind = type(value)
        if not (self._is_read and self._is_own(kind.__module__)):
            return ""
        describer = self._copy(is_read=True)
        if not issubclass(kind, enum.Enum):
            return describer._instance(value)
        methods = {}
        for base in reversed(kind.__mro__):
            for name, member in vars(base).items():
                function = getattr(member, "fget", None) or getattr(member, "__func__", member)
                if isinstance(function, types.FunctionType) and self._is_written(name, function):
                    methods[name] = function
        return f"methods({describer._items(methods)})" if methods else ""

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
            if factory := getattr(value, "default_factory", None):
                return f"dict({self._items(_entries(value))},{self.value(factory)})"
            return f"dict({self._items(value)})"
        if isinstance(value, slice):
            return f"slice({self._values((value.start, value.stop, value.step))})"
        if isinstance(value, types.SimpleNamespace):
            return f"object({self._items(vars(value))})"
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return f"array({self.value(value.tolist())})"
            little = value.astype(value.dtype.newbyteorder("<"))
            content = hashlib.sha256(little.tobytes()).hexdigest()
            return f"array({little.dtype.str},{value.shape},{content})"
        return None

    def _code(self, value: Any) -> str | None:
        if isinstance(value, types.ModuleType):
            if self._is_read and self._is_own(value.__name__):
                raise plain_data.NotPlainDataError(f"the module {value.__name__} as a whole")
            return f"module({public_name(value.__name__)})"
        if isinstance(value, functools.partial):
            return f"partial({self._values((value.func, value.args, value.keywords))})"
        if isinstance(value, _GETTERS):
            maker, arguments = tuple[Any, ...](value.__reduce__())[:2]
            return f"{self.value(maker)}({self._values(arguments)})"
        if isinstance(value, staticmethod | classmethod):
            return self.value(value.__func__)
        if isinstance(value, functools.singledispatchmethod) and self._with_data:
            return self._items(value.dispatcher.registry)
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
                overloads = getattr(value, "registry", None) if self._is_read else None
                return self.value(wrapped) + (self._items(overloads) if overloads else "")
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
        if method.__name__ in MUTATORS:
            self._resolver.variables.add((id(owner), ""))
        # Some functions of libraries, such as `isoparse`, are methods of a hidden instance.
        module = sys.modules.get(getattr(method, "__module__", ""))
        is_function = getattr(module, method.__name__, None) is method
        is_lookup = method.__name__ in ("get", "__getitem__", "__contains__")
        describer = self._copy(self._is_read and not is_function, lookups=int(is_lookup))
        return f"{describer.value(owner)}.{method.__name__}"

    def _again(self, *parts: object) -> str | None:
        """A reference to code that was described before. Other code is recorded, and gives None."""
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
            if not self._resolver.is_variable(kind, name) and self._is_written(name, member)
        }
        fields = getattr(kind, "__match_args__", ())
        return f"class({self._values((kind.__bases__, fields))},{self._items(members)})"

    def _is_written(self, name: str, member: Any) -> bool:
        """Whether a class's member is the user's, and not made by Python or by a library."""
        if isinstance(member, types.FunctionType):
            own = self._is_own(member.__globals__.get("__name__"))
            return own and (not name.startswith("_") or definition_of(member) is not None)
        if isinstance(member, functools.singledispatchmethod):
            return self._with_data
        made = name.startswith(("__", "_abc_", "_field", "_make"))
        return not made and (not hasattr(member, "__get__") or isinstance(member, _ACCESSORS))

    def _instance(self, value: object) -> str:
        kind = type(value)
        if not self._is_own(kind.__module__):
            if self._is_read and id(value) in self._resolver.changed_objects:
                return self._variable(Variable(value, "", value), lambda fresh: fresh._data(value))
            return self._data(value)
        state = {}
        has_slots = self._is_read and hasattr(kind, _PYDANTIC_SLOTS[0])
        hidden = [name for name in _PYDANTIC_SLOTS if has_slots and getattr(value, name, None)]
        for name in {*getattr(value, "__dict__", ()), *_slots(kind), *hidden}:
            if isinstance(getattr(kind, name, None), functools.cached_property):
                continue
            if not self._resolver.is_variable(value, name):
                state[name] = getattr(value, name, None)
            elif self._is_read:
                state[name] = Variable(value, name, getattr(value, name, None))
        for base in filter(lambda base: self._is_own(base.__module__), kind.__mro__):
            for name, member in vars(base).items():
                if name not in ("__init__", "__post_init__") and self._is_written(name, member):
                    self._note_changes(member, value)
        return f"object({self.value(kind)},{self._items(state)})"

    def _data(self, value: object) -> str:
        """A library's object, which counts by its contents if it is read and else by its class."""
        contents = plain_data.contents_of(value) if self._is_read else None
        return f"<{name_of(type(value))}>" if contents is None else f"data({self.value(contents)})"

    def _note_changes(self, method: object, owner: object) -> None:
        if isinstance(method, types.FunctionType) and (node := definition_of(method)):
            self._resolver.find_variables(node, Scope(method, node, owner))

    def _function(self, function: types.FunctionType, owner: object = UNSET) -> str:
        if text := self._again(function, owner):
            return text
        node = definition_of(function)
        if node is None:
            raise _NoSourceError
        scope = Scope(function, node, owner)
        self._resolver.find_variables(node, scope)
        reader, depths = self._copy(is_read=True), syntax.lookup_depths(node)
        written, keys = syntax.only_written(node), syntax.lookup_keys(node)

        def replace(part: ast.AST) -> str | None:
            if isinstance(part, ast.Global | ast.Nonlocal):
                return type(part).__name__
            describer = self._copy(part not in written, depths.get(part, 0))
            if self._with_data and syntax.reaches_any_global(part):
                raise plain_data.NotPlainDataError("global variables through globals, eval or exec")
            value = self._resolver.resolve(part, scope)
            if describer._is_read:
                value = self._narrowed(part, value, keys.get(part), scope)
            if isinstance(value, Variable):
                return describer.value(value)
            return None if value is UNSET else f"<{describer.value(value)}>"

        parameters = copy.copy(node.args)
        parameters.defaults, parameters.kw_defaults = [], []
        code = syntax.spell([parameters, syntax.body_of(node)], replace)
        parts = [code, reader._items(scope.defaults)]
        if owner is not UNSET and "__class__" in function.__code__.co_freevars:
            parts.append(reader.value(owner))  # `super()` reaches the owner without naming it.
        return f"function({','.join(parts)})"

    def _narrowed(self, node: ast.AST, value: Any, key: ast.AST | None, scope: Scope) -> Any:
        """The one command-line option or environment variable that `node` reads, or else `value`.

        The other options and environment variables may differ from run to run.
        """
        resolve = self._resolver.resolve
        if value is UNSET and isinstance(node, ast.Attribute):
            owner = resolve(node.value, scope)
            if owner is UNSET:  # It may be a local import, or a library's attribute.
                owner = {"os": os, "os.path": os.path}.get(ast.unparse(node.value), UNSET)
            if isinstance(owner, argparse.Namespace | types.FunctionType):
                value = vars(owner).get(node.attr, UNSET)
                if value is not UNSET and id(owner) in self._resolver.changed_objects:
                    return Variable(owner, node.attr, value)
            elif isinstance(owner, types.ModuleType):
                found = vars(owner).get(node.attr)
                value = found if found is sys.argv or plain_data.is_environment(found) else UNSET
        if key and plain_data.is_environment(value):
            name = key.value if isinstance(key, ast.Constant) else resolve(key, scope)
            if isinstance(name, str | bytes):
                return "environment", plain_data.environment_value(value, name)
        return value


def digest(text: str) -> str:
    """A short hash of a description."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _entries(table: Any) -> Mapping[Any, Any]:
    """A dict's items, without those that reading a `defaultdict` adds."""
    factory = getattr(table, "default_factory", None)
    default = factory() if factory in (int, float, str, list, set, dict) else UNSET
    return {k: v for k, v in table.items() if not (type(v) is type(default) and v == default)}


def _slots(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [
        name
        for name, member in members
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    ]
