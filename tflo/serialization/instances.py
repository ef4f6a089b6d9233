"""Takes instances of users' classes apart, and puts them together again without importing."""

import dataclasses
import enum
import functools
import sys
from typing import Any

from tflo.absent import Absent
from tflo.rows import Record
from tflo.serialization.stored_names import loaded_module, stored_module

_encoded: dict[tuple[str, str], type] = {}
"""The latest class of each name that has been taken apart. Some cannot be reached by name."""


class _Orphan(Record):
    """The fields of an instance whose class is gone. It may have been a key, so it has a hash."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(vars(self).items()))


def _is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


@functools.lru_cache(1024)
def _shape(kind: Any) -> tuple[str, list[str]] | None:
    """What sort of class it is, and its fields' names."""
    if issubclass(kind, enum.Enum):
        return None if kind is Absent else ("enum", ["name", "value"])
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "tuple", list(kind._fields)
    if dataclasses.is_dataclass(kind):
        return "dataclass", [field.name for field in dataclasses.fields(kind)]
    return ("model", list(kind.model_fields)) if _is_model(kind) else None


@functools.lru_cache(1024)
def _noted(kind: Any) -> tuple[str, list[str]] | None:
    if shape := _shape(kind):
        _encoded[stored_module(kind.__module__), kind.__qualname__] = kind
    return shape


def parts_of(value: Any) -> list[Any] | None:
    """The module, the class's name, the fields' names and then each field, if it has fields."""
    kind: Any = type(value)
    shape = _noted(kind)
    if shape is None:
        return None
    sort, names = shape
    if sort == "tuple":
        return [stored_module(kind.__module__), kind.__qualname__, names, *value]
    if sort == "model" and value.model_extra:
        fields = dict(value)
        return [stored_module(kind.__module__), kind.__qualname__, list(fields), *fields.values()]
    if sort == "dataclass" and len(getattr(value, "__dict__", ())) > len(names):
        # What `__post_init__` has worked out.
        names = names + [n for n in vars(value) if n not in names and not n.startswith("__")]
    if sort == "enum" and type(value.value) not in (int, str):
        return [stored_module(kind.__module__), kind.__qualname__, ["name"], value.name]
    return [
        stored_module(kind.__module__),
        kind.__qualname__,
        names,
        *[getattr(value, name) for name in names],
    ]


def instance(module: str, name: str, fields: dict[str, Any]) -> Any:
    """An instance of the latest class of that name that fits, or else a Record of the fields."""
    loaded: Any = loaded_module(module)
    for part in name.split("."):  # Not getattr, by which a module may import more.
        loaded = getattr(loaded, "__dict__", {}).get(part)
    for kind in (loaded, _encoded.get((module, name))):
        if isinstance(kind, type) and (shape := _shape(kind)):
            try:
                return _made(kind, *shape, fields)
            except (KeyError, TypeError, ValueError):
                continue
    return _Orphan(fields)


def _made(kind: Any, sort: str, names: list[str], fields: dict[str, Any]) -> Any:
    """Validators and `__post_init__` have had their say once, and do not run again."""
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
