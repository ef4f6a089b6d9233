"""The records that users' functions see, and the rows that come out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple


class Row(NamedTuple):
    """One result."""

    key: Any
    """The key, or None in a graph that has none."""
    ts: Any
    """The time, of the kind that came in."""
    value: Any
    """What `build` returned, filled in."""


class Record(Mapping[str, Any]):
    """A read-only record, with attribute and item access."""

    __slots__ = ("__dict__",)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, fields: Mapping[str, Any]) -> None:
        # As the instance's own attributes, fields are quick and win over methods such as `items`.
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Record is read-only.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("A Record is read-only.")

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __eq__(self, other: object) -> bool:
        return vars(self) == (vars(other) if isinstance(other, Record) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (dict(vars(self)),)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Record({vars(self)!r})"


@dataclass(frozen=True)
class Tick:
    """In a source of records, moves the clock to `ts` as `graph.advance` does."""

    ts: Any
