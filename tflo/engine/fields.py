"""What a graph reads from each record."""

import dis
import functools
import hashlib
import json
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tflo.engine.callables import identify
from tflo.engine.node import CONDITION, INTERNAL, LABEL, Kind, Node, Op
from tflo.engine.values import from_input
from tflo.errors import SnapshotError

if TYPE_CHECKING:
    from tflo.engine.site import Site


@dataclass(frozen=True)
class Field:
    """A field by its name, or a function of the record."""

    source: str | Callable[[Any], Any]
    version: str | None = None
    reads: tuple[str, ...] | None = None
    """The only fields that the function needs, if they are known."""

    @classmethod
    def of(cls, source: object, role: str, version: str | None = None) -> "Field":
        """The field that a user gave for `role`. A function that only reads one is its name."""
        if isinstance(source, str):
            return cls(str.__str__(source))
        if not callable(source):
            raise TypeError(f"{role} must be a field's name or a function, but is {source!r}.")
        name = _field_read_by(source.__code__) if isinstance(source, types.FunctionType) else None
        return cls(source, version) if name is None else cls(name)

    def identity(self, version: str | None) -> str:
        """What stands for it in a fingerprint."""
        if isinstance(self.source, str):
            return json.dumps(self.source)
        return identity_of_callable(self.source, self.version or version)

    def __str__(self) -> str:
        if isinstance(self.source, str):
            return f"field {self.source!r}"
        return f"function {getattr(self.source, '__name__', self.source)}"


def identity_of_callable(function: Callable[..., Any], version: str | None) -> str:
    """What stands for a user's function in a fingerprint: its version, or else its source."""
    if version is not None:
        return f"function(version={json.dumps(str(version))})"
    source = identify(function, home=getattr(function, "__module__", None))
    if source is None:
        raise SnapshotError(
            f"The function {getattr(function, '__name__', function)} has no source to tell it by. "
            'Give tflo.compile a version="1", and change that whenever the function changes.'
        )
    return f"function({hashlib.sha256(source.encode()).hexdigest()[:16]})"


def _shape(code: types.CodeType) -> tuple[list[str], list[Any]]:
    """The operations of a function, and the names and constants that they load."""
    steps = list(dis.get_instructions(code))
    loaded = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_CONST")]
    return [s.argrepr if s.opname == "BINARY_OP" else s.opname for s in steps], loaded


_READERS = [_shape(reader.__code__)[0] for reader in (lambda e: e.name, lambda e: e["name"])]


@functools.lru_cache(maxsize=256)
def _field_read_by(code: types.CodeType) -> str | None:
    operations, loaded = _shape(code)
    if code.co_argcount == 1 and operations in _READERS and isinstance(loaded[0], str):
        return loaded[0]
    return None


@dataclass(frozen=True)
class Input(Op):
    """Reads a number, a label or a policy's verdict from each record."""

    field: Field
    kind: Kind

    @property
    def name(self) -> str:  # type: ignore[override]
        return {LABEL: "field", CONDITION: "policy"}.get(self.kind, "prop")

    @property
    def is_users(self) -> bool:
        return callable(self.field.source)

    def identity(self, version: str | None) -> str:
        return f"{self.name}[{self.field.identity(version)}]"

    def emit(self, site: "Site") -> None:
        site.line(f"{site.result} = {site.use(from_input)}({site.column()})")


def field_of(label: Node) -> str | None:
    """The name of the first field that a label node passes on, if it passes on any."""
    while not isinstance(label.op, Input):
        sources = [source for source in label.inputs if source.kind in (LABEL, INTERNAL)]
        if not sources:
            return None
        label = sources[0]
    return label.op.field.source if isinstance(label.op.field.source, str) else None
