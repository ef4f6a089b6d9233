"""A graph as lines of text that are the same in every process, and their hash."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence

from tflo.durations import describe
from tflo.errors import SnapshotError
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
    """A plan's lines. Users' functions are read at once, before their files or constants change."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lines: list[str] | None = None
        fields = [*plan.key_fields, *([plan.timestamp.field] if plan.timestamp else [])]
        if any(callable(f.source) for f in fields) or any(n.op.is_users for n in plan.nodes):
            with contextlib.suppress(SnapshotError):  # It matters only once a snapshot is wanted.
                self.lines()

    def lines(self) -> list[str]:
        """The key, the time, each node, and the outputs."""
        self._lines = self._lines or _lines_of(self._plan)
        return self._lines


def _lines_of(plan: Plan) -> list[str]:
    version, numbers = plan.options.version, {node: n for n, node in enumerate(plan.nodes)}
    key = ", ".join(field.identity(version) for field in plan.key_fields) or "none"
    time = plan.timestamp and f"{plan.timestamp.field.identity(version)} in {plan.timestamp.unit}"
    lines = [f"key: {f'[{key}]' if plan.key_is_list else key}", f"time: {time or 'none'}"]
    for node, number in numbers.items():
        arguments = ", ".join(_argument(argument, numbers) for argument in node.args)
        lines.append(f"#{number} = {node.op.identity(version)}({arguments})")
    return [*lines, "outputs: " + ", ".join(f"#{numbers[node]}" for node in plan.outputs)]


def fingerprint_of(lines: Sequence[str]) -> bytes:
    """32 bytes that stand for the lines."""
    return hashlib.sha256("\n".join(lines).encode()).digest()


def difference(saved: Sequence[object], ours: Sequence[str]) -> str:
    """The first lines that differ, in words."""
    pairs = [pair for pair in itertools.zip_longest(saved, ours) if pair[0] != pair[1]]
    shown = (
        f"it has `{str(old)[:200]}` where this graph has `{str(new)[:200]}`"
        for old, new in pairs[:3]
    )
    return "; ".join(shown).replace("`None`", "nothing")
