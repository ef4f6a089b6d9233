"""The fields that a graph reads, what it takes each for, and their columns in a file."""

import enum
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tflo.files.errors import FileError, brief
from tflo.plan.inputs import field_of
from tflo.plan.node import LABEL, Label, Labels, Node
from tflo.plan.plan import Plan
from tflo.serialization import codec
from tflo_cep.operator import Matcher
from tflo_ops import pointwise

_QUOTED_VALUE = re.compile(r"""(?<=["'])(?:-?\d+(?:\.\d+)?|true|false)(?=\\?["'])""", re.IGNORECASE)


class Role(enum.Enum):
    """What a graph takes a field for."""

    LABEL = enum.auto()
    NUMBER = enum.auto()
    TIME = enum.auto()


def folded(name: str) -> str:
    """What is the same in all spellings of a column's name.

    >>> folded(" Sensor ID") == folded("sensor_id")
    True
    """
    return re.sub(r"[\s_-]+", "", name).casefold()


class Needs:
    """What a plan reads. `source` is the job's text, which hints at what its functions read."""

    def __init__(self, plan: Plan, source: str) -> None:
        self.plan, self._source = plan, source
        self._words = set(re.findall(r"\w+", source))
        uses = [(field, Role.LABEL) for field in plan.key_fields]
        uses += [(i.field, Role.LABEL if i.kind is LABEL else Role.NUMBER) for i in plan.inputs]
        uses += [(plan.timestamp.field, Role.TIME)] if plan.timestamp else []
        named = [(field.source, role) for field, role in uses if isinstance(field.source, str)]
        self.roles = dict(sorted(named, key=lambda use: use[1].value))
        self.whole = len(named) < len(uses) or plan.keeps_records or bool(plan.options.on_late)
        """Whether users' code sees whole records."""
        self.label_types: dict[str, tuple[type, str]] = {}
        """The type that a key or label must have to equal anything, and the reason."""
        self.mixed: dict[str, str] = {}
        """The fields that text cannot stand for, and the reason."""
        for name, role in named:
            if role is Role.LABEL and self.roles[name] is Role.NUMBER:
                self.roles[name] = Role.LABEL
                self._expect(name, {int}, "the graph reads it as a number and as a key or label")
        self._follow_comparisons()

    def _expect(self, name: str, kinds: set[type], reason: str) -> None:
        if len(kinds) > 1:
            self.mixed[name] = reason
        elif kinds:
            self.label_types[name] = (kinds.pop(), reason)

    def _follow_comparisons(self) -> None:
        constants: dict[str | None, set[Any]] = defaultdict(set)
        for node, values in _compared(self.plan):
            constants[field_of(node)].update(values)
        for node in self.plan.nodes:
            if node.op == pointwise.same_label and len(node.inputs) == 2:
                left, right = map(field_of, node.inputs)
                constants[left] = constants[right] = constants[left] | constants[right]
        for name, values in constants.items():
            kinds = {type(v) for v in values if not isinstance(v, str) and str(v) not in values}
            if name is not None and kinds:
                kinds = set(map(type, values))
                reason = f"the graph compares it with {brief(sorted(values, key=repr))}"
                self._expect(name, {int} if kinds == {int, bool} else kinds, reason)

    def follow_state(self, content: dict[str, Any]) -> None:
        """Read keys and labels as the types that a snapshot's have, or they would never meet."""
        saved = content["keys"]
        keys: Any = (
            (0,) * bool(saved["ints"]) if isinstance(saved, dict) else codec.unpack_keys(saved)
        )
        for index, field in enumerate(self.plan.key_fields):
            if isinstance(field.source, str):
                kinds = {type(key[index] if self.plan.key_is_list else key) for key in keys}
                self._expect(field.source, kinds, f"the state's keys are {_names(kinds)}")
        own = {a.value for node in self.plan.nodes for a in node.args if isinstance(a, Label)}
        kinds = {type(each) for each in codec.unpack_keys(content["labels"]) if each not in own}
        labels = {i.field.source for i in self.plan.inputs if i.kind is LABEL}
        kinds -= {self.label_types[name][0] for name in self.label_types if name in labels}
        unknown = [n for n in labels if isinstance(n, str) and n not in self.label_types]
        reason = f"the state has labels that are {_names(kinds)}"
        if len(labels) == len(unknown) == 1:
            self._expect(unknown[0], kinds, reason)
        elif kinds - {str} and not any(map(callable, labels)):
            self.mixed |= dict.fromkeys(unknown, reason)

    def columns(self, header: Sequence[str], where: str) -> dict[str, int]:
        """The index in a header of each field to read."""
        found = {name: _find(name, header, where) for name in self.roles}
        if not self.whole:
            return found
        for index, title in enumerate(header):
            if index not in found.values() and title.strip():
                found.setdefault(self.spelling(title), index)
        return found

    def spelling(self, title: str) -> str:
        """The name by which the job's functions know a column."""
        if (name := title.strip()) in self._words:
            return name
        words = [word for word in self._words if folded(word) == folded(title)]
        return words[0] if len(words) == 1 and words[0] not in self.roles else name

    def quoted_beside(self, name: str) -> list[str]:
        """The numbers and bools that the job has in quotes, on lines that name a field."""
        lines = re.findall(rf"^.*\b{re.escape(name)}\b.*$", self._source, re.MULTILINE)
        return _QUOTED_VALUE.findall("\n".join(lines))


def _names(kinds: set[type]) -> str:
    return " and ".join(sorted(kind.__name__ for kind in kinds))


def _compared(plan: Plan) -> Iterator[tuple[Node, Any]]:
    """Each label that is tested against constants, and those."""
    for node in plan.nodes:
        if isinstance(node.op, Matcher):
            for tests in node.op.conditions.memberships.values():
                yield from ((test.field, test.labels) for test in tests.values())
            labels = [value for value in node.op.conditions.values if value.kind is LABEL]
            for _, values in _compared(node.op.formulas) if node.op.formulas else ():
                if not all(isinstance(value, str) for value in values):
                    yield from ((label, values) for label in labels)
        elif node.op in (pointwise.same_label, pointwise.label_in):
            for argument in node.args:
                if isinstance(argument, Label | Labels):
                    values = argument.values if isinstance(argument, Labels) else [argument.value]
                    yield node.inputs[0], values


def _find(name: str, header: Sequence[str], where: str) -> int:
    exact = [index for index, title in enumerate(header) if title == name]
    matches = exact or [n for n, title in enumerate(header) if folded(title) == folded(name)]
    if not matches:
        raise FileError(f"{where}: there is no field {name!r}, only {brief(list(header))}.")
    if len(matches) > 1:
        titles = brief([header[index] for index in matches])
        raise FileError(f"{where}: the field {name!r} could be any of {titles}. Rename one.")
    return matches[0]
