"""Reads and checks a package's `package.toml`."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any

from tflo.reactor.api.specs import MODES, STRATEGIES
from tflo.reactor.errors import PackageError

FILE = "package.toml"
MOST_BYTES = 2**16

_TABLES = ("package", "metadata")
_KEPT = ("graph_name", "name", "version", "description", "entry", "reaction_mode", "input_strategy")
_IGNORED = ("language", "interface", "interface_version", "extension")
"""Other fields of Cloacina's manifests. They are accepted and have no effect."""
_FLAGS = ("reset_changed",)
_CHOICES = {"reaction_mode": MODES, "input_strategy": STRATEGIES, "language": ("python",)}
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True)
class Manifest:
    """What a `package.toml` says."""

    graph_name: str
    name: str
    version: str = ""
    description: str = ""
    entry: str | None = None
    reaction_mode: str | None = None
    input_strategy: str | None = None
    reset_changed: bool | None = None


def parse(data: bytes) -> Manifest:
    """The manifest that a file holds. Raises `PackageError` if it is not valid."""
    fields = _fields(data)
    if unknown := [name for name in fields if name not in _KEPT + _FLAGS + _IGNORED]:
        raise PackageError(f"{FILE} has unknown fields {unknown}. It takes {[*_KEPT, *_FLAGS]}.")
    for name, value in fields.items():
        if name in _KEPT and not isinstance(value, str):
            raise PackageError(f"In {FILE}, {name} must be text, but is {value!r}.")
        if name in _FLAGS and not isinstance(value, bool):
            raise PackageError(f"In {FILE}, {name} must be true or false, but is {value!r}.")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise PackageError(f"In {FILE}, {name} is {value!r}. Use one of {_CHOICES[name]}.")
    if not fields.get("graph_name"):
        raise PackageError(f"{FILE} needs a graph_name: that of a graph which the code defines.")
    if not _NAME.fullmatch(fields.setdefault("name", fields["graph_name"])):
        raise PackageError(
            f"{fields['name']!r} cannot name a package. In {FILE}, give a name of up to 100 "
            "letters, digits, '_', '.' and '-', which does not start with either of the last two."
        )
    return Manifest(**{name: value for name, value in fields.items() if name not in _IGNORED})


def _fields(data: bytes) -> dict[str, Any]:
    if len(data) > MOST_BYTES:
        raise PackageError(f"{FILE} is longer than the limit of {MOST_BYTES:,} bytes.")
    try:
        fields = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise PackageError(f"{FILE} is not valid TOML: {error}") from None
    for table in [fields.pop(name) for name in _TABLES if isinstance(fields.get(name), dict)]:
        if twice := fields.keys() & table.keys():
            raise PackageError(f"{FILE} gives {min(twice)} twice.")
        fields |= table
    return fields
