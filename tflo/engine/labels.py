"""Labels: in the loop, each is its number in a table that forgets those no longer needed."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tflo.engine import symbols
from tflo.engine.objects import numbers_of
from tflo.engine.symbols import Symbols
from tflo.native.jit import entry, native

SPARE_LABELS = 1 << 14
"""How many labels are added between two collections."""
_FIRST = (False, True, 0, 1)


@native
def canonical(label: float) -> float:
    """The same for labels that Python calls equal: 0.0 for False and 0, 1.0 for True and 1."""
    return label - 2.0 if 2.0 <= label < 4.0 else label


@entry
def _forget_from(table: Symbols, first: int) -> None:
    for number in range(first, table.symbols.count):
        symbols.remove(table, number)
    table.fresh.count = 0


class LabelTable:
    """The owner of a graph's labels. The constants come first, and stay."""

    def __init__(self, table: Symbols, used: bool) -> None:
        self.table = table
        self._sets: list[NDArray[np.float64]] = []
        self._constants = 0
        if used:
            symbols.seed(table)
            self._add(_FIRST)

    def _add(self, values: Iterable[object]) -> NDArray[np.int32]:
        numbers = numbers_of(self.table, list(values), tuples=False)
        self._constants = self.table.count
        return numbers

    def constant(self, value: object) -> int:
        """The number of a label that the graph names."""
        return int(self._add([value])[0])

    def constant_set(self, values: Iterable[object]) -> NDArray[np.float64]:
        """The count of some labels, then their canonical numbers in order."""
        numbers = np.unique(self._add(bool(v) if v in _FIRST else v for v in values))
        self._sets.append(np.array([len(numbers), *numbers], np.float64))
        return self._sets[-1]

    def collect(self, _: object = None) -> None:
        """If many labels have been added, forget those that nothing refers to."""
        if self.table.fresh.count > SPARE_LABELS:
            _forget_from(self.table, self._constants)
