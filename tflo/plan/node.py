"""The nodes of a graph, and what an operator must provide."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from tflo.native.structs import Struct
from tflo.plan.fields import Timestamp


@dataclass(frozen=True)
class Kind:
    """What a node's float stands for."""

    name: str
    choices: tuple[Any, ...] = ()
    """If there are any, the float is an index into these."""
    fields: tuple[tuple[str, "Kind"], ...] = ()
    """If there are any, the float only says whether they are there, and each is a word more."""
    container: Any = None
    """The named tuple that holds the fields."""
    is_int: bool = False
    """For a field: whether its word is an int64."""
    reader: Any = None
    """If the fields only lead to the value: an `adapters.outputs.Reader`, which makes it."""

    @classmethod
    def of_enum(cls, members: type[enum.Enum]) -> "Kind":
        """The kind whose values are an enum's members."""
        return cls(members.__name__, tuple(members))


NUMBER = Kind("number")
CONDITION = Kind("condition", (False, True))
LABEL = Kind("label")
INTERNAL = Kind("window")
"""No float: the node's operator and its readers agree on variables of their own."""
WHOLE = Kind("int", is_int=True)
TIME = Kind("time", is_int=True)
SPAN = Kind("duration", is_int=True)


@dataclass(frozen=True)
class Span:
    """A duration among a node's arguments."""

    nanoseconds: int


@dataclass(frozen=True)
class Label:
    """A constant label among a node's arguments."""

    value: str | int | bytes


@dataclass(frozen=True)
class Labels:
    """A set of labels. A kernel gets the address of their count, which their numbers follow."""

    values: tuple[str | int | bytes, ...]


Parameter: TypeAlias = "int | float | Span | Label | Labels | Op"
"""Reaches the loop as data, so changing one compiles nothing. An `Op` is its `bind`."""
Argument: TypeAlias = "Node | Parameter | bool | None"
"""A bool or None is written into the code."""


@dataclass(frozen=True)
class Storage:
    """How a snapshot treats an operator's state. Fields are named by their dotted paths."""

    rings: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The rings to save: the bytes in an entry, and how many of its first words to save."""
    derived: tuple[str, ...] = ()
    """What `Op.emit_restore` makes again. So it does the other rings, and pieces of the arena."""
    labels: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The words of a ring's entries that are labels."""
    positions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Those that are the positions of records to keep, or negative."""
    values: Mapping[str, Kind] = field(default_factory=dict)
    """The fields that hold a value or an absence, if it may be a label or an enum's member."""


class Op:
    """An operator. Equal ones with equal arguments make one node.

    It steps when an input that is an event ticks or, if there is none, on every record.
    The compiler gives its `emit` methods a `compiler.site.Site` to write code with.
    """

    name: str
    uses_time = False
    """Whether it reads the time as nanoseconds even with no `Span` among its arguments."""
    makes_events = False
    """Whether its code says when it ticks, through `Site.tick`. If not, it ticks at each step."""
    ticks_on_step = True
    """False if only its timers can make it tick."""
    timers: type[Struct] | None = None
    """What it has for timers: an `Alarm`, or a struct that starts with one."""

    watches_records = False
    """Whether it steps on every record, and also when an input that is an event ticks."""
    keeps_records = False
    """Whether it refers to whole records, which it lists in `Worker.taken`."""
    calls_python = False
    """Whether it calls users' Python functions, so that more threads would not help."""
    timestamp: Timestamp | None = None
    """Where it has been told that a record's time is."""

    @property
    def needs_clock(self) -> bool:
        """Whether its timers wait for time to pass."""
        return self.timers is not None

    def bind(self, machine: Any) -> SupportsIndex:
        """What it keeps for a whole machine, whose address its code gets as a parameter."""
        raise NotImplementedError

    @property
    def is_users(self) -> bool:
        """Whether a user's function is part of it."""
        return False

    @property
    def can_raise(self) -> bool:
        """Whether its code can raise, so that a step must be ready to be rolled back."""
        return self.is_users

    def identity(self, version: str | None) -> str:
        """What stands for it in a fingerprint. `version` stands for users' functions."""
        return self.name

    def spelling(self, arguments: Iterator[str]) -> str | None:
        """How people read it, given its arguments as text, if not as a method of the first."""
        return None

    def state(self, readers: Sequence["Node"]) -> type[Struct] | None:
        """What it keeps for each key, given the nodes that read it."""
        return None

    def storage(self, readers: Sequence["Node"]) -> Storage:
        """What a snapshot holds of that state."""
        return Storage()

    def reach(self, node: "Node") -> int:
        """For how many nanoseconds a sample matters, which a ttl must not cut short."""
        return 0

    def period(self, node: "Node") -> int:
        """The nanoseconds between its rows, if it gives them with no end while a key is idle."""
        return 0

    def emit(self, site: Any) -> None:
        """Write the code of one step."""
        raise NotImplementedError

    def emit_timer(self, site: Any) -> None:
        """Write the code for its earliest timer or, if the variable `ending` is true, a flush."""
        raise NotImplementedError

    def is_open(self, site: Any) -> str | None:
        """The code for whether a flush has something of it to close."""
        return None

    def emit_restore(self, site: Any) -> None:
        """Write the code that checks restored state, and makes what is derived from it."""


class WrittenCall(NamedTuple):
    """The call with which the user built a node. It is shown to people, and never run."""

    name: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    is_method: bool = True
    """Whether it is a method of its first argument."""
    line: str = ""
    """If the call returned a named tuple of expressions, the field that this node is."""


@dataclass(eq=False, slots=True)
class Node:
    """An operator applied to arguments."""

    op: Op
    args: tuple[Argument, ...] = field(repr=False)
    kind: Kind
    call: WrittenCall | None = field(default=None, repr=False)

    @property
    def inputs(self) -> list["Node"]:
        """The arguments that are nodes."""
        return [arg for arg in self.args if isinstance(arg, Node)]


class Expression:
    """A user's handle on a node. `tflo.Expr` adds the operators."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node
