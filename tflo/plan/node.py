"""The nodes of a graph, and what an operator must provide."""

import enum
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from tflo.absent import Absent
from tflo.native.structs import Struct
from tflo.plan.fields import Timestamp
from tflo.plan.sources import ONLY_MAIN, Origins, stepping


@dataclass(frozen=True)
class Kind:
    """The type of a node's value. In compiled code, every value is one float."""

    name: str
    choices: tuple[Any, ...] = ()
    """For an enum or a condition, the possible values. The float is an index into them."""
    fields: tuple[tuple[str, "Kind"], ...] = ()
    """The fields of a compound value, one word each. The float then only says if it is absent."""
    container: Any = None
    """The named tuple that holds the fields, or `list`. See `list_of`."""
    is_int: bool = False
    """For a field: whether its word is an int64."""
    reader: Any = None
    """For a value such as a match, the object that builds it in Python from the fields."""

    @property
    def parts(self) -> list[str]:
        """The names of a value's words: its own, which is empty, and then each field's number."""
        return ["", *map(str, range(len(self.fields)))]

    @classmethod
    def of_enum(cls, members: type[enum.Enum]) -> "Kind":
        """The kind whose values are an enum's members."""
        return cls(members.__name__, tuple(members))

    @classmethod
    def list_of(cls, item: "Kind", room: int) -> "Kind":
        """The kind of a list of up to `room` items, which are its fields.

        Its float is the list's length. The fields beyond that are absent.
        """
        return cls("list", fields=tuple((str(n), item) for n in range(room)), container=list)

    @property
    def item(self) -> "Kind | None":
        """For a list, the kind of its items."""
        return self.fields[0][1] if self.container is list else None

    @classmethod
    def of_int(cls, field: "Kind") -> "Kind":
        """The kind of a lone time or duration. No float holds it, so it is its only field."""
        return cls(field.name, fields=(("", field),))

    @property
    def is_lone_int(self) -> bool:
        """Whether this kind was made by `of_int`."""
        return len(self.fields) == 1 and not self.fields[0][0]


NUMBER = Kind("number")
CONDITION = Kind("condition", (False, True))
LABEL = Kind("label")
INTERNAL = Kind("window")
"""The kind of a node that is no value. Its operator and its readers share their own variables."""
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
    """A set of labels. A kernel gets the address of a count, followed by the dictionary codes."""

    values: tuple[str | int | bytes, ...]


Parameter: TypeAlias = "int | float | Span | Label | Labels | Op | Table"
"""An argument that reaches a stage as data, so changing it compiles nothing. See `Op.bind`."""
Table: TypeAlias = "tuple[Parameter, ...]"
"""Parameters in a row. As a parameter itself, it is their address."""
Argument: TypeAlias = "Node | Parameter | bool | None"
"""An argument of a node. A bool or None is written into the generated code."""


@dataclass(frozen=True)
class Storage:
    """How a snapshot treats an operator's state. Fields are named by their dotted paths."""

    rings: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The rings to save: the bytes in an entry, and how many of its first words to save."""
    derived: tuple[str, ...] = ()
    """The fields that `Op.emit_restore` rebuilds. It also rebuilds the rings that are not saved."""
    labels: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The words of a ring's entries that are labels."""
    positions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The words of a ring's entries that are positions of retained records, or are negative."""
    values: Mapping[str, Kind] = field(default_factory=dict)
    """The kind of each field that holds a value or an absence, such as a label."""
    optional: tuple[str, ...] = ()
    """The fields that a snapshot may lack. They then have their initial values."""


class Cycle(NamedTuple):
    """A state that, after `2 * length` samples, depends on earlier ones only by their count."""

    length: int
    """Counts that differ by a multiple of this give the same results."""
    ring: int
    """Where in the state the ring of samples is."""
    indexes: tuple[int, ...]
    """Where the state has other indexes into that ring."""


class Op:
    """The base class of operators. Equal operators with equal arguments become one node.

    An operator steps when an input that is an event ticks or, if there is none, on every record.
    The compiler gives its `emit` methods a `compiler.site.Site` to write code with.
    """

    name: str
    uses_time = False
    """Whether the operator reads the time, even with no `Span` among its arguments."""
    makes_events = False
    """Whether the operator says when it ticks, through `Site.tick`. If not, every step ticks."""
    ticks_on_step = True
    """False if only the operator's timers can make it tick."""
    timers: type[Struct] | None = None
    """The struct of the operator's timers: an `Alarm`, or a struct that starts with one."""

    watches_records = False
    """Whether the operator steps on every record, even if one of its inputs is an event."""
    reads_ticks = False
    """Whether it matters to the operator when its last argument ticks, not only what that is."""
    hides_ticks = False
    """Whether the operator is a value even if its input is an event."""
    keeps_records = False
    """Whether the operator retains whole records, which it lists in `Worker.taken`."""
    calls_python = False
    """Whether the operator calls users' Python functions, so that more threads would not help."""
    joins_input = False
    """Whether the operator reads the state of the window that is its input, so shares its stage."""
    levels: tuple[int, ...] = ()
    """The arguments of a detector that may change while its state goes on."""
    compares_labels = False
    """Whether the operator tests its label arguments for equality, or one with its own past."""
    timestamp: Timestamp | None = None
    """The timestamp field, if the operator was given one of its own, as a pattern can be."""

    @property
    def needs_clock(self) -> bool:
        """Whether the operator's timers need the watermark to advance."""
        return self.timers is not None

    @property
    def origins(self) -> Origins:
        """The sources whose records the operator reads by itself, and not through its inputs."""
        return ONLY_MAIN if self.watches_records else frozenset()

    @property
    def extra_sources(self) -> Origins:
        """The side sources whose records step the operator and its readers, as main records do."""
        return frozenset()

    @property
    def is_pointwise(self) -> bool:
        """Whether the operator's result depends on nothing but its arguments."""
        return False

    @property
    def passes_absence(self) -> bool:
        """Whether the operator is pointwise, and absent whenever one of its inputs is."""
        return False

    @property
    def needs_calendar(self) -> bool:
        """Whether the operator reads local days or parts of the time, and was given no zone."""
        return False

    def in_zone(self, zone: str) -> "Op":
        """The operator as it is in a graph whose calendar is that of this zone."""
        return self

    def idle_inputs(self, node: "Node") -> list["Node"] | None:
        """If the result changes as time passes, the inputs that it reads when it takes no sample.

        None means that another source's record reads the result as last computed.
        """
        return None

    def before_any(self, node: "Node") -> Absent | float:
        """What another source's record reads as the result before the operator's first step."""
        return Absent.WarmingUp

    def incomplete_until(self, node: "Node", since: int) -> int:
        """The last time at which the result may lack samples, if those up to `since` are unknown.

        Until then, an operator that a migration has started afresh holds its results back.
        """
        return since

    def warms_by_key(self, node: "Node") -> bool:
        """Whether each key's own samples decide how long a fresh node withholds its results."""
        return False

    def emit_watch(self, site: Any) -> None:
        """Write the code that runs before the node's own in each step, even if that does not."""

    def fresh_state(self, node: "Node", since: int, order: Any) -> Mapping[str, Any]:
        """The words, by their columns' names, that a migration gives each key for a fresh node.

        `order` is the number of a step that each key may count as its own, as an int or an array.
        """
        return {}

    def bind(self, machine: Any) -> SupportsIndex:
        """Create the operator's data for a whole machine. Its code is passed the address."""
        raise NotImplementedError

    @property
    def is_users(self) -> bool:
        """Whether the operator contains a user's function."""
        return False

    @property
    def can_raise(self) -> bool:
        """Whether the operator's code can raise, so that a step must be ready to be rolled back."""
        return self.is_users

    def identity(self, version: str | None) -> str:
        """The operator's text in a fingerprint. `version` replaces the source of functions."""
        return self.name

    def spelling(self, arguments: Iterator[str]) -> str | None:
        """The operator's text in a formula, given that of its arguments. None means `name(...)`."""
        return None

    def state(self, readers: Sequence["Node"]) -> type[Struct] | None:
        """The struct of the operator's state for each key, given the nodes that read it."""
        return None

    def storage(self, readers: Sequence["Node"]) -> Storage:
        """Which parts of the operator's state a snapshot holds."""
        return Storage()

    def truth_labels(self, node: "Node") -> Iterator["Node"]:
        """The labels that the operator uses as conditions."""
        return iter(node.inputs if self.name == "label_truth" else ())

    def comparisons(self, node: "Node") -> Iterator[tuple[list["Node"], Collection[Any]]]:
        """For each test of labels for equality, the nodes and the constants that it compares."""
        if self.compares_labels:
            constants = [arg.value for arg in node.args if isinstance(arg, Label)]
            constants += (v for arg in node.args if isinstance(arg, Labels) for v in arg.values)
            yield node.inputs, constants

    def is_int(self, node: "Node", part: str) -> bool:
        """Whether one of the variables that the operator sets is an int, and not a float."""
        return part != "" and node.kind.fields[int(part)][1].is_int

    def cycle(self, node: "Node", readers: Sequence["Node"]) -> "Cycle | None":
        """If the node's state depends only on its latest samples and their count, how it does."""
        return None

    def has_block_form(self, node: "Node", readers: Sequence["Node"]) -> bool:
        """Whether the node has a quicker way to step many rows of one key."""
        return False

    def block_form(self, group: Any) -> Any:
        """That way: the `compiler.program.Call` that takes the place of a `Group`'s calls."""
        raise NotImplementedError

    def reach(self, node: "Node") -> int:
        """For how many nanoseconds a sample affects the result. A ttl must be at least as long."""
        return 0

    def period(self, node: "Node") -> int:
        """The nanoseconds between rows, if the operator keeps ticking for an idle key, else 0."""
        return 0

    def emit(self, site: Any) -> None:
        """Write the code of one step."""
        raise NotImplementedError

    def emit_timer(self, site: Any) -> None:
        """Write the code that fires the earliest timer, or that flushes if `ending` is true."""
        raise NotImplementedError

    def steps_first(self, site: Any) -> str:
        """The code for whether a timer's pass steps the node before its own timer of that time."""
        return "False"

    def is_open(self, site: Any) -> str | None:
        """The code that tests whether the operator has a window that a flush must close."""
        return None

    def emit_restore(self, site: Any) -> None:
        """Write the code that checks restored state, and rebuilds the fields derived from it."""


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
    resets: tuple["Node", ...] = field(default=(), repr=False)
    """The signals that start the node afresh. The operator knows nothing of them."""
    origins: Origins = field(init=False, repr=False)
    """The sources beneath the node."""
    extra_sources: Origins = field(init=False, repr=False)
    """The `Op.extra_sources` of the node and of those beneath it."""

    def __post_init__(self) -> None:
        self.origins, self.extra_sources = self.op.origins, self.op.extra_sources
        for source in self.inputs:
            if source.origins is not self.origins:
                self.origins = self.origins | source.origins if self.origins else source.origins
            if source.extra_sources:
                self.extra_sources |= source.extra_sources
            if source.kind is INTERNAL:  # A statistic starts afresh with its window.
                self.resets = self.resets or source.resets

    @property
    def is_main(self) -> bool:
        """Whether the node steps on the main records, and not on a side source's."""
        return self.origins is ONLY_MAIN or stepping(self.origins) is ONLY_MAIN

    @property
    def inputs(self) -> list["Node"]:
        """The arguments that are nodes."""
        return [arg for arg in self.args if isinstance(arg, Node)]

    @property
    def dependencies(self) -> list["Node"]:
        """The nodes that must run before this one: its inputs, and the signals that reset it."""
        return [*self.inputs, *self.resets]

    def rewired(self, new: Mapping["Node", "Node"], op: Op | None = None) -> "Node":
        """A copy that depends on the `new` form of each dependency, and may have another `op`."""
        args = tuple(new[arg] if isinstance(arg, Node) else arg for arg in self.args)
        resets = tuple(dict.fromkeys(new[signal] for signal in self.resets))
        return Node(op or self.op, args, self.kind, resets=resets)


class Expression:
    """A user's handle on a node. `tflo.Expr` adds the operators."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node
