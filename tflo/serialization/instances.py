"""Takes instances of classes apart into their fields, and puts them together again.

The classes are dataclasses, named tuples, enums and pydantic models. Reading a value never imports
a user's module, and runs no validator or `__post_init__`.
"""

import dataclasses
import enum
import functools
import sys
from typing import Any

import numpy as np

from tflo.absent import Absent
from tflo.rows import Record
from tflo.serialization.stored_names import loaded_module, stored_module

MATCH = ("tflo_cep.matches", "Match")
"""The stored name of a pattern's match, whose class is in a layer above this one."""

_encoded: dict[tuple[str, str], type] = {}
"""The latest class of each name that has been taken apart. Local classes are found only here."""


class _Orphan(Record):
    """The fields of an instance whose class is gone. It may have been a key, so it has a hash."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(vars(self).items()))


def _stored_name(kind: type) -> tuple[str, str]:
    return stored_module(kind.__module__), kind.__qualname__


@functools.lru_cache(1024)
def _shape(kind: Any) -> tuple[str, list[str]] | None:
    """What sort of class it is and its fields' names, or None if it has no fields."""
    if issubclass(kind, enum.Enum):
        return None if kind is Absent else ("enum", ["name", "value"])
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "tuple", list(kind._fields)
    if dataclasses.is_dataclass(kind):
        return "dataclass", [field.name for field in dataclasses.fields(kind)]
    pydantic = sys.modules.get("pydantic.main")
    is_model = pydantic is not None and issubclass(kind, pydantic.BaseModel)
    return ("model", list(kind.model_fields)) if is_model else None


@functools.lru_cache(1024)
def _register(kind: Any) -> tuple[str, str, str, list[str]] | None:
    """Remember a class that has fields. Returns its stored name, followed by its shape."""
    if not (shape := _shape(kind)):
        return None
    _encoded[_stored_name(kind)] = kind
    return *_stored_name(kind), *shape


def parts_of(value: Any) -> list[Any] | None:
    """The module, the class's name, the fields' names and then each field, if it has fields."""
    kind: Any = type(value)
    if not (known := _register(kind)):
        return None
    module, name, sort, names = known
    if sort == "tuple":
        return [module, name, names, *value]
    if sort == "model" and value.model_extra:
        fields = dict(value)
        return [module, name, list(fields), *fields.values()]
    if sort == "dataclass" and len(getattr(value, "__dict__", ())) > len(names):
        # Keep the attributes that `__post_init__` has added.
        names = names + [n for n in vars(value) if n not in names and not n.startswith("__")]
    if sort == "enum" and type(value.value) not in (int, str):
        names = ["name"]
    return [module, name, names, *[getattr(value, field) for field in names]]


def loaded_class(module: str, name: str) -> Any:
    """What now has this stored name, or None."""
    found: Any = loaded_module(module)
    for part in name.split("."):  # With getattr, a module could import more.
        found = getattr(found, "__dict__", {}).get(part)
    return found


def instance(module: str, name: str, fields: dict[str, Any]) -> Any:
    """An instance of the latest class of that name that fits, or else a Record of the fields."""
    for kind in (loaded_class(module, name), _encoded.get((module, name))):
        if isinstance(kind, type) and (shape := _shape(kind)):
            try:
                return _construct(kind, *shape, fields)
            except (KeyError, TypeError, ValueError):
                continue
    return _Orphan(fields)


def _construct(kind: Any, sort: str, names: list[str], fields: dict[str, Any]) -> Any:
    """Make an instance without its constructor. A field that is missing takes its default."""
    if sort == "enum":
        return kind[fields["name"]] if fields["name"] in kind.__members__ else kind(fields["value"])
    if sort == "tuple":
        known = kind._field_defaults | fields
        return tuple.__new__(kind, [known[name] for name in names])
    if sort == "model":
        if any(f.is_required() and n not in fields for n, f in kind.model_fields.items()):
            raise KeyError("A field is missing.")
        return kind.model_construct(**fields)
    made = object.__new__(kind)
    getattr(made, "__dict__", {}).update(fields)
    for field in dataclasses.fields(kind):
        if field.name not in fields and field.default is not dataclasses.MISSING:
            value = field.default
        elif field.name not in fields and field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            value = fields[field.name]
        object.__setattr__(made, field.name, value)
    return made


def is_match(value: object) -> bool:
    """Whether the value is a pattern's `Match`."""
    return _stored_name(type(value)) == MATCH


def plain_scalar(value: object) -> object:
    """A NumPy scalar, or an instance of a scalar's subclass, as the plain type. Otherwise None."""
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else None


def safe_repr(value: object) -> str:
    """The value's repr, or its type's name if the repr raises."""
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__qualname__}>"
