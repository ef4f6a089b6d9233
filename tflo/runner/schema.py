"""The fields that a graph reads, the types that it expects in them, and the columns it gives."""

import enum
import reprlib
from typing import NamedTuple

from tflo.adapters import times
from tflo.plan.fields import Field
from tflo.plan.inputs import compared_labels, field_of
from tflo.plan.node import LABEL, NUMBER, Label, Node, Span
from tflo.plan.plan import Plan
from tflo_cep.operator import Matcher


class Role(enum.Enum):
    """How a graph uses a field. A key counts as a label."""

    LABEL = enum.auto()
    NUMBER = enum.auto()
    TIME = enum.auto()


class LabelType(NamedTuple):
    """The types that a key or label must have to equal anything, and the reason, for messages."""

    types: set[type]
    reason: str


class Schema:
    """Describes a plan's input and output. In place of a field's name, None is a function."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.keys = [_name(field) for field in plan.key_fields]
        self.key_is_list = plan.key_is_list
        self.labels = {_name(source.field) for source in plan.inputs if source.kind is LABEL}
        self.time = _name(plan.timestamp.field) if plan.timestamp else None
        self.time_unit = times.scale_of(plan)
        """The nanoseconds in the unit of numeric times. It is 0 if the graph needs no unit, and
        negative if it needs one and has none."""
        self.outputs = {
            name: field_of(node) if node.kind is LABEL else None
            for name, node in zip(plan.shape.names, plan.outputs, strict=True)
        }
        """Each output's name, with the label field whose values it passes on, if any."""
        self.row_for_row = plan.row_for_row
        self.drops_late = plan.options.policy.name != "Error"

        # A later use of a field overrides an earlier one.
        uses = [(field, Role.LABEL) for field in plan.key_fields]
        uses += [(i.field, Role.LABEL if i.kind is LABEL else Role.NUMBER) for i in plan.inputs]
        uses.sort(key=lambda use: use[1] is Role.LABEL)
        uses += [(plan.timestamp.field, Role.TIME)] if plan.timestamp else []
        self.roles = {name: role for field, role in uses if (name := _name(field)) is not None}
        """The fields that the graph reads by name."""
        self._numbers = {_name(field) for field, role in uses if role is Role.NUMBER}

        self.exact = {_name(i.field) for i in plan.inputs if i.kind is NUMBER and not i.rounds}
        """The numbers that must not be rounded if they are whole."""

        keeps_records = plan.keeps_records or bool(plan.options.on_late)
        self.passes_records = keeps_records or any(callable(field.source) for field, _ in uses)
        """Whether a user's function or a policy is given whole records."""
        names = {name for field, _ in uses for name in field.reads or [_name(field)]}
        self.columns = None if keeps_records or None in names else names
        """All the fields that the graph or its policies may read, or None if it may be any."""

    def label_types(self) -> dict[str, LabelType]:
        """The keys and labels that the graph would never match if they were all text."""
        reason = "the graph reads it as a number and as a key or label"
        found = {
            name: LabelType({int}, reason)
            for name, role in self.roles.items()
            if role is Role.LABEL and name in self._numbers
        }
        compared = compared_labels(self._plan.nodes)
        for source, (own, fields) in compared.items():
            name, values = _name(source.field), own.union(*(compared[f].constants for f in fields))
            if name is not None and any(str(value) not in values for value in values):
                types = set(map(type, values))
                reason = f"the graph compares it with {reprlib.repr(sorted(values, key=repr))}"
                found[name] = LabelType({int} if types == {int, bool} else types, reason)
        return found

    def constants(self) -> set[object]:
        """The labels that are written in the graph itself."""
        arguments = (argument for node in self._plan.nodes for argument in node.args)
        return {argument.value for argument in arguments if isinstance(argument, Label)}

    def fires_between(self, step_ns: int) -> bool:
        """Whether a built-in timer can fire between two times that are multiples of `step_ns`."""
        spans = (span for node in self._plan.nodes if node.op.timers for span in _spans(node))
        return any(span % step_ns for span in spans)


def _name(field: Field) -> str | None:
    return field.source if isinstance(field.source, str) else None


def _spans(node: Node) -> list[int]:
    if isinstance(node.op, Matcher):
        return [node.op.pattern.limit, *(step.within for step in node.op.pattern.steps)]
    return [arg.nanoseconds for arg in node.args if isinstance(arg, Span)]
