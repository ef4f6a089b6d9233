"""Joins the batches of small files, since each batch costs a call of the graph."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tflo.files import sources
from tflo.files.errors import FileError
from tflo.files.sources import Batch

_BYTES = 16 << 20
_SHORT = 0.25
"""A batch that is fuller than this is not worth copying."""


def joining_short(batches: Iterator[Batch], output_count: int) -> Iterator[Batch]:
    """The same records, with each run of short batches that have the same columns as one."""
    waiting: list[Batch] = []
    fullness = 0.0
    try:
        for batch in batches:
            table = batch.table
            rows = min(sources.rows_for(table.num_columns + output_count), sources.BATCH_ROWS)
            share = max(len(table) / rows, table.get_total_buffer_size() / _BYTES)
            is_short = len(table) > 0 and share < _SHORT
            if waiting and not (is_short and table.schema == waiting[0].table.schema):
                yield from _joined(waiting)
                waiting, fullness = [], 0.0
            waiting.append(batch)
            if (fullness := fullness + share) >= 1 or not is_short:
                yield from _joined(waiting)
                waiting, fullness = [], 0.0
    except FileError:
        yield from _joined(waiting)  # If the graph refuses one of these, that is the first fault.
        raise
    yield from _joined(waiting)


def _joined(batches: list[Batch]) -> Iterator[Batch]:
    if len(batches) < 2:
        yield from batches
        return
    tables, places = zip(*batches, strict=True)
    rest = np.concatenate(places)
    for part in sources.combined(pa.concat_tables(tables)):
        yield Batch(pa.table(part), rest[: len(part)])
        rest = rest[len(part) :]
