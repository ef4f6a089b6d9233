"""Describes a graph as lines of text that are the same in every process, and hashes them."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence

from tflo.durations import describe
from tflo.errors import SnapshotError
from tflo.plan.fields import SOURCE_ONLY
from tflo.plan.node import Argument, Label, Labels, Node, Span
from tflo.plan.plan import Plan


def _text(value: object) -> str:
    return f"bytes({value.hex()})" if isinstance(value, bytes) else json.dumps(value)


def text_of_labels(labels: Iterable[object]) -> str:
    """A set of labels, in an order that is the same in every process."""
    return "{" + ", ".join(sorted(map(_text, labels))) + "}"


def _argument(argument: Argument, numbers: dict[Node, int]) -> str:
    if isinstance(argument, Node):
        return f"#{numbers[argument]}"
    if isinstance(argument, Span):
        return describe(argument.nanoseconds)
    if isinstance(argument, Labels):
        return text_of_labels(argument.values)
    return _text(argument.value if isinstance(argument, Label) else argument)


class Description:
    """The lines of text that describe a plan.

    Users' functions are read when the graph is compiled, before their files or constants change.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lines: list[str] | None = None
        fields = [*plan.key_fields, *([plan.timestamp.field] if plan.timestamp else [])]
        if any(callable(f.source) for f in fields) or any(n.op.is_users for n in plan.definition):
            with contextlib.suppress(SnapshotError):  # It matters only once a snapshot is wanted.
                self.lines()

    def lines(self) -> list[str]:
        """A line each for the key, the time, every node and the outputs."""
        self._lines = self._lines or _lines_of(self._plan, self._plan.options.version)
        return self._lines

    def lines_to_restore(self) -> list[str]:
        """The lines, without the functions' data if that cannot be hashed.

        Such a graph takes no snapshot, but it can restore one that holds no hash of the data.
        """
        try:
            return self.lines()
        except SnapshotError:
            return _lines_of(self._plan, SOURCE_ONLY)


def matches(saved: list[str], ours: list[str], plan: Plan) -> bool:
    """Whether a snapshot with the lines `saved` fits a plan that has the lines `ours`.

    Functions are compared by their source alone if the snapshot holds no hash of their data, or if
    it was taken before the user gave the graph a version.
    """
    if saved in (ours, without_data(ours)):
        return True
    try:
        versioned = plan.options.version is not None
        return versioned and without_data(saved) == _lines_of(plan, SOURCE_ONLY)
    except SnapshotError:
        return False


def without_data(lines: list[str]) -> list[str]:
    """The lines with only the hash of each function's source."""
    return [re.sub(r"(function\([0-9a-f]{16})\+[0-9a-f]{16}", r"\1", line) for line in lines]


def _lines_of(plan: Plan, version: str | None) -> list[str]:
    numbers = {node: n for n, node in enumerate(plan.definition)}
    key = ", ".join(field.identity(version) for field in plan.key_fields) or "none"
    time = plan.timestamp and f"{plan.timestamp.field.identity(version)} in {plan.timestamp.unit}"
    lines = [f"key: {f'[{key}]' if plan.key_is_list else key}", f"time: {time or 'none'}"]
    for node, number in numbers.items():
        arguments = ", ".join(_argument(argument, numbers) for argument in node.args)
        lines.append(f"#{number} = {node.op.identity(version)}({arguments})")
    return [*lines, "outputs: " + ", ".join(f"#{numbers[node]}" for node in plan.defined_outputs)]


def fingerprint_of(lines: Sequence[str]) -> bytes:
    """The 32-byte hash of a description's lines."""
    return hashlib.sha256("\n".join(lines).encode()).digest()


def difference(saved: list[str], ours: list[str]) -> str:
    """Describe the first few differences between two descriptions, for an error message."""
    if without_data(saved) == without_data(ours):
        return (
            "a function's source is the same, but the data that it reads from a captured object or "
            'an environment variable is not. To keep the state, pass version="1" to tflo.compile'
        )
    pairs = [pair for pair in itertools.zip_longest(saved, ours) if pair[0] != pair[1]]
    shown = (
        f"it has `{str(old)[:200]}` where this graph has `{str(new)[:200]}`"
        for old, new in pairs[:3]
    )
    return "; ".join(shown).replace("`None`", "nothing")
