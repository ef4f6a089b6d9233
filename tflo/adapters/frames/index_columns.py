"""The key and time columns of a result that does not match its input row for row."""

from typing import Any

import numpy as np

from tflo.adapters import output_words, text_types, times
from tflo.adapters.frames import dictionary_encoding, row_gather, time_columns
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.tables import Table
from tflo.engine.python_values import ints_of, objects_of, plain
from tflo.execution.machine import Machine
from tflo.execution.merging import Stamps
from tflo.native.arrays import Ints, Slots, address, array_at
from tflo.rows import Row


class Heads:
    """Each new row is of a row of the frame, or is the n-th *other*, for which its pick is ~n.

    The others are the events, and then the records that were buffered before this frame.
    """

    def __init__(
        self, machine: Machine, table: Table, items: Slots, events: list[Ints], pending: list[Row]
    ) -> None:
        self._machine, self._table, self._items, self._pending = machine, table, items, pending
        # Without timers, each event is in the row of its record.
        count = len(events[0]) if machine.plan.has_timers else 0
        self._times, self._slots, positions = (column[:count] for column in events[1:4])
        self._picks, self._sources = items, table.rows_of(positions)
        if machine.core.buffers or machine.core.batch.side_records:
            self._trace_items()

    def _trace_items(self) -> None:
        """Find the frame's row for each item, as the items are not just the frame's rows."""
        batch, items = self._machine.core.batch, self._items
        rows = array_at(batch.positions, batch.count)
        is_main, rows = rows >= 0, self._table.rows_of(rows, out=rows)
        old = np.flatnonzero((rows < 0) & is_main)
        rows[old] = ~(len(self._times) + np.arange(len(old)))
        self._picks = np.empty_like(items)
        row_gather.look_up(address(items), len(items), address(rows), address(self._picks))
        self._times = np.append(self._times, array_at(batch.times, batch.count)[old])
        self._slots = np.append(self._slots, array_at(batch.slots, batch.count, np.int32)[old])
        self._sources = np.append(self._sources, np.full(len(old), -1))

    def _gather(self, column: Ints | None, others: Ints, first: list[int]) -> Ints:
        return row_gather.gather(self._machine, self._picks, column, others, first)

    def _rows(self, others: Ints) -> Ints:
        """Indexes into the frame's rows, followed by the pending ones, followed by more."""
        return self._gather(
            None, others, [self._table.length + n for n in range(len(self._pending))]
        )

    def keys(self, keys: list[Column]) -> list[Any]:
        """The key columns. A key is taken from a row of the frame that has it, if there is one."""
        table, sources = self._table, self._sources
        outside = np.flatnonzero(sources < 0)
        distinct, codes = dictionary_encoding.distinct(np.maximum(self._slots[outside], -1))
        known = self._machine.core.keys
        ids = keys[0].ids() if table.length and not self._pending else None
        if (
            ids is not None
            and (others := ints_of(known, distinct)) is not None
            and not self._machine.plan.key_is_list
        ):
            found = ids[np.maximum(sources, 0)]
            found[outside] = np.append(others, 0)[codes]
            return [table.wholes(self._gather(ids, found, []), None)]
        sources[outside] = np.where(codes < 0, 0, table.length + len(self._pending) + codes)
        more: list[Any] = [plain(row.key, tuples=True) for row in self._pending]
        more += objects_of(known, distinct)
        more = text_types.types_of(self._machine).restored(text_types.KEY, more)
        if self._machine.plan.key_is_list:
            rows = self._rows(sources)
            return [
                table.picked(column, [key and key[n] for key in more], rows)
                for n, column in enumerate(keys)
            ]
        return [table.picked(keys[0], more, self._rows(sources))]

    def times(self, time: Column, stamps: Stamps) -> Any:
        """The time column."""
        machine, table, style = self._machine, self._table, output_words.style_of(self._machine)
        earlier = [row.ts for row in self._pending]
        if not machine.core.buffers and not time_columns.is_exact(time, style):
            # The records' own times, which may not come back the same from nanoseconds.
            timers = ~self._items[self._items < 0]
            places = np.zeros(len(self._times), np.int64)
            places[timers] = table.length + len(earlier) + np.arange(len(timers))
            return table.picked(time, earlier + style.many(self._times[timers]), self._rows(places))
        (values, scale, _), others = stamps, self._times // stamps.scale
        if scale > 1 and (earlier or (others * scale != self._times).any()):
            values, scale, others = values * scale, 1, self._times
        known = [times.nanoseconds_of(ts, style.scale, style.zone) for ts in earlier]
        return time_columns.times_like(
            table, time, style, self._gather(values, others, known), scale
        )
