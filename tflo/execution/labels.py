"""Gives each label a dictionary code for compiled code, and forgets those no longer needed."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tflo.compiler.layout import Layout
from tflo.engine import dictionaries
from tflo.engine.python_values import codes_of
from tflo.engine.state import Core, block, scope_at
from tflo.native import ring
from tflo.native.arrays import Floats, Ints, address
from tflo.native.jit import entry, native, rarely
from tflo.native.memory import floats, ints, octets, view
from tflo.native.ring import Ring
from tflo.native.structs import WORD, Struct
from tflo.native.vector import reserve
from tflo.plan.node import LABEL
from tflo.plan.plan import Plan
from tflo.plan.scope import Scope

_SPARE = 1 << 14
_FIRST = (False, True, 0, 1)
_BUFFER = -1


class Place(Struct):
    """Where each key of a scope, or each buffered record, may hold a label."""

    scope: int  # its index, or `_BUFFER`
    offset: int  # of the label in a block or, if there is a stride, of the ring that has it
    stride: int
    within: int  # its offset in a ring's entry, or in a buffered record's row


@native
def canonical(label: float) -> float:
    """The same for labels that Python calls equal: 0.0 for False and 0, 1.0 for True and 1."""
    return label - 2.0 if 2.0 <= label < 4.0 else label


@native
def is_crowded(core: Core) -> bool:
    """Whether enough labels have been added to pay for a look at all the state."""
    work = core.blocks.count + core.buffered.count + core.label_references
    return core.labels.fresh.count > _SPARE + work


@native
def _mark(core: Core, needed: int, place: int) -> None:
    label = floats(place)[0]
    core.label_references += 1
    if label == label:
        octets(needed)[int(label)] = 1


@rarely
def forget_unused(root: Core, constants: int, places: int) -> None:
    """Forget the labels that nothing refers to. `LabelTable.places` says where any may be."""
    table, root.label_references = root.labels, 0
    reserve(root.worker.rows, table.entries.count)
    needed, rows = root.worker.rows.data, root.buffered.rows
    for code in range(table.entries.count):
        octets(needed)[code] = code < constants
    for number in range(ints(places)[0]):
        place = view(Place, places + WORD)[number]
        if place.scope == _BUFFER:
            for row in range(rows.count):
                _mark(root, needed, rows.data + row * place.stride + place.within)
            continue
        core = scope_at(root, place.scope)
        for slot in range(core.blocks.count):
            start = block(core, slot) + place.offset
            if not place.stride:
                _mark(root, needed, start)
                continue
            entries = view(Ring, start)
            for index in range(entries.head, entries.end):
                _mark(root, needed, ring.place(entries, index, place.stride) + place.within)
    for code in range(table.entries.count):
        if not octets(needed)[code]:
            dictionaries.remove(table, code)
    table.fresh.count = 0


@entry
def _is_crowded(core: Core) -> bool:
    return is_crowded(core)


@entry
def _forget_unused(core: Core, constants: int, places: int) -> None:
    forget_unused(core, constants, places)


def _places_in(plan: Scope, layout: Layout) -> Iterator[tuple[int, int, int]]:
    """The offset, stride and `within` of each `Place` in a scope's blocks."""
    for node, number in layout.numbers.items():
        if node.kind is LABEL and node in plan.triggers.held:
            yield layout.offset_of(f"h{number}"), 0, 0
        storage = node.op.storage(plan.readers[node])
        for path in (path for path, kind in storage.values.items() if kind is LABEL):
            yield layout.offset_of(f"n{number}.{path}"), 0, 0
        for path, words in storage.labels.items():
            offset, stride = layout.offset_of(f"n{number}.{path}"), storage.rings[path][0]
            yield from ((offset, stride, WORD * word) for word in words)


class LabelTable:
    """The owner of a graph's labels. The constants come first, and stay."""

    def __init__(self, plan: Plan, keyspaces: list[tuple[Core, Scope, Layout]]) -> None:
        """The last of `keyspaces` is that of the graph's own key."""
        self._core = core = keyspaces[-1][0]
        self._plan, self._keyspaces = plan, keyspaces
        self.constants = 0
        """How many there are."""
        if any(node.kind is LABEL for node in plan.definition):
            dictionaries.seed(core.labels)
            self._add(_FIRST)

    def _add(self, values: Iterable[object]) -> NDArray[np.int32]:
        codes = codes_of(self._core.labels, list(values), tuples=False)
        self.constants = max(self.constants, int(codes.max(initial=0)) + 1)
        return codes

    def constant(self, value: object) -> int:
        """The dictionary code of a label that the graph names."""
        return int(self._add([value])[0])

    def constant_set(self, values: Iterable[object]) -> Floats:
        """The count of some labels, then their canonical dictionary codes in order."""
        codes = np.unique(self._add(bool(v) if v in _FIRST else v for v in values))
        return np.array([len(codes), *codes], np.float64)

    @functools.cached_property
    def places(self) -> Ints:
        """How many places hold labels, and then the words of a `Place` for each."""
        row_size = WORD * (1 + self._core.input_count)
        inputs = enumerate(self._plan.inputs, 1)
        found = [(_BUFFER, 0, row_size, WORD * n) for n, one in inputs if one.kind is LABEL]
        for scope, (_, plan, layout) in enumerate(self._keyspaces):
            found += ((scope, *place) for place in _places_in(plan, layout))
        return np.array([len(found), *itertools.chain(*found)], np.int64)

    def collect(self) -> None:
        """If many labels have been added, forget those that nothing refers to."""
        if self.constants and _is_crowded(self._core):
            _forget_unused(self._core, self.constants, address(self.places))
