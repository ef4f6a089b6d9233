"""Gives each label a dictionary code for compiled code, and forgets those no longer needed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflo.compiler.layout import Layout
from tflo.engine import dictionaries
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import codes_of
from tflo.engine.state import Core
from tflo.execution import references
from tflo.native.arrays import Floats, address, rows_at
from tflo.native.jit import entry, native
from tflo.native.memory import octets
from tflo.native.structs import WORD
from tflo.plan.node import LABEL
from tflo.plan.plan import Plan
from tflo.plan.scope import Scope

_SPARE = 1 << 14
_FIRST = (False, True, 0, 1)


@native
def canonical(label: float) -> float:
    """The same for labels that Python calls equal: 0.0 for False and 0, 1.0 for True and 1."""
    return label - 2.0 if 2.0 <= label < 4.0 else label


@native
def is_crowded(core: Core) -> bool:
    """Whether enough labels have been added to pay for a look at all the state."""
    work = core.blocks.count + core.buffered.count + core.label_references
    return core.labels.fresh.count > _SPARE + work


@entry
def _is_crowded(core: Core) -> bool:
    return is_crowded(core)


@entry
def _forget_others(table: Dictionary, needed: int) -> None:
    for code in range(table.entries.count):
        if not octets(needed)[code]:
            dictionaries.remove(table, code)
    table.fresh.count = 0


def _held_by(core: Core, plan: Scope, layout: Layout) -> list[Any]:
    blocks = rows_at(core.blocks.data, core.blocks.count, layout.size).view(np.float64)
    held = [f"h{layout.numbers[node]}" for node in plan.triggers.held if node.kind is LABEL]
    for node, number in layout.numbers.items():
        values = node.op.storage(plan.readers[node]).values
        held += [f"n{number}.{path}" for path, kind in values.items() if kind is LABEL]
    return [
        *(blocks[:, layout.offset_of(name) // WORD] for name in held),
        references.in_rings(core, plan, layout, "labels").view(np.float64)[:, 1],
    ]


class LabelTable:
    """The owner of a graph's labels. The constants come first, and stay."""

    def __init__(self, plan: Plan, keyspaces: list[tuple[Core, Scope, Layout]]) -> None:
        """The last of `keyspaces` is that of the graph's own key."""
        self._core = core = keyspaces[-1][0]
        self._plan, self._keyspaces = plan, keyspaces
        self._constants = 0
        if any(node.kind is LABEL for node in plan.definition):
            dictionaries.seed(core.labels)
            self._add(_FIRST)

    def _add(self, values: Iterable[object]) -> NDArray[np.int32]:
        codes = codes_of(self._core.labels, list(values), tuples=False)
        self._constants = max(self._constants, int(codes.max(initial=0)) + 1)
        return codes

    def constant(self, value: object) -> int:
        """The dictionary code of a label that the graph names."""
        return int(self._add([value])[0])

    def constant_set(self, values: Iterable[object]) -> Floats:
        """The count of some labels, then their canonical dictionary codes in order."""
        codes = np.unique(self._add(bool(v) if v in _FIRST else v for v in values))
        return np.array([len(codes), *codes], np.float64)

    def _in_state(self) -> list[Any]:
        """Each column of labels that the buffer and the keys' state hold."""
        waiting = references.in_buffer(self._core)[2].view(np.float64)
        inputs = enumerate(self._plan.inputs, 1)
        columns = [waiting[:, column] for column, source in inputs if source.kind is LABEL]
        return columns + [column for each in self._keyspaces for column in _held_by(*each)]

    def collect(self) -> None:
        """If many labels have been added, forget those that nothing refers to."""
        if self._constants and _is_crowded(self._core):
            needed = np.zeros(self._core.labels.entries.count, np.bool_)
            needed[: self._constants] = True
            columns = self._in_state()
            self._core.label_references = sum(map(len, columns))
            for column in columns:
                needed[column[~np.isnan(column)].astype(np.int64)] = True
            _forget_others(self._core.labels, address(needed))
