"""Warms the fresh outputs of a migrated graph from files of earlier records."""

from collections import deque
from collections.abc import Collection, Generator, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tflo.files.errors import FileError
from tflo.files.inputs import Inputs
from tflo.files.run_inputs import RunInputs, in_order
from tflo.files.sources import Batch
from tflo.files.stepper import located
from tflo.graph import Graph
from tflo.lazy.inputs import LazyInput


class _SourceHistory(LazyInput):
    """The history of one source, as a lazy input that knows where its latest records are."""

    def __init__(self, inputs: Inputs, batches: Iterator[Batch]) -> None:
        self._inputs, self._batches = inputs, batches
        # The graph reads one batch ahead, so a record that fails is in one of the last two.
        self._recent: deque[tuple[int, NDArray[np.int64]]] = deque(maxlen=2)

    def batches(self, wanted: Collection[str] | None) -> Generator[pa.Table, None, None]:
        first_row = 0
        for table, places in self._batches:
            if len(places):
                self._recent.append((first_row, places))
            first_row += len(places)
            yield table

    def place(self, row: object) -> tuple[Inputs, int] | None:
        """The input and place of the record with this number, if it was read lately."""
        for first_row, places in self._recent:
            if isinstance(row, int) and 0 <= row - first_row < len(places):
                return self._inputs, int(places[row - first_row])
        return None


def warm_from(graph: Graph, inputs: RunInputs, sort: bool) -> None:
    """Run the history of each source through the graph's fresh operators."""
    histories = {
        name: _SourceHistory(each, in_order(each, sort)) for name, each in inputs.history.items()
    }
    main = histories[None]
    sides = {name: history for name, history in histories.items() if name is not None}
    try:
        graph.warm(main, sources=sides)
    except FileError:
        raise
    except Exception as error:
        position, source, row = (getattr(error, n, None) for n in ("position", "source", "row"))
        place = sides[source].place(row) if source in sides else main.place(position)
        raise located(error, place, sort) from error
