"""The nodes of a graph, and what an operator must provide."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from tflo.native.structs import Struct

if TYPE_CHECKING:
    from tflo.engine.codegen import Site


@dataclass(frozen=True)
class Kind:
    """What a node's float stands for."""

    name: str
    choices: tuple[object, ...] = ()
    """If there are any, the float is an index into these."""


NUMBER = Kind("number")
CONDITION = Kind("condition", (False, True))
LABEL = Kind("label")
INTERNAL = Kind("window")
"""No float: the node's operator and its readers agree on variables of their own."""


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


Parameter: TypeAlias = int | float | Span | Label | Labels
"""Reaches the loop as data, so changing one compiles nothing."""
Argument: TypeAlias = "Node | Parameter | bool | None"
"""A bool or None is written into the code."""


class Op:
    """An operator. Equal ones with equal arguments make one node."""

    name: str
    uses_time = False
    """Whether it reads the time as nanoseconds even with no `Span` among its arguments."""

    def state(self, readers: Sequence["Node"]) -> type[Struct] | None:
        """What it keeps for each key, given the nodes that read it."""
        return None

    def emit(self, site: "Site") -> None:
        """Write the code of one step."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Node:
    """An operator applied to arguments."""

    op: Op
    args: tuple[Argument, ...] = field(repr=False)
    kind: Kind

    @property
    def inputs(self) -> list["Node"]:
        """The arguments that are nodes."""
        return [arg for arg in self.args if isinstance(arg, Node)]


class Expression:
    """A user's handle on a node. `tflo.Expr` adds the operators."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node
