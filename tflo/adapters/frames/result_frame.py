"""Makes the result frame of a stepped batch."""

from collections import Counter
from typing import Any

import numpy as np

from tflo.absent import Absent
from tflo.adapters import output_words
from tflo.adapters.frames import dictionary_encoding, row_gather, time_columns
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.index_columns import Heads
from tflo.adapters.frames.tables import Choice, Table
from tflo.engine.python_values import objects_of
from tflo.engine.state import NO_TIME, Event
from tflo.engine.values import NO_TICK, REASON_MASK, reasons_of
from tflo.execution.batches import OpenBatch, Stamps
from tflo.execution.machine import Machine
from tflo.native.arrays import Floats, Ints, Slots, array_at
from tflo.plan.fields import Field
from tflo.plan.inputs import field_of
from tflo.plan.node import CONDITION, LABEL, SPAN, TIME, Kind, Node
from tflo.plan.plan import Plan
from tflo.rows import Row

_REASON_NAMES = [member.name for member in Absent]
_NO_TICK = np.float64(NO_TICK).view(np.int64)
_HEAD = len(Event._annotations_)


def _titles(plan: Plan, name: str, kind: Kind) -> list[str]:
    prefix = f"{name}_" if plan.shape.container else ""
    if kind.reader:
        return list(kind.reader.titles(name, prefix))
    return [prefix + field for field, _ in kind.fields] or [name]


def check_titles(plan: Plan, reasons: bool) -> None:
    """Refuse a graph whose result frame would repeat a name."""
    titles = list(plan.key_titles)
    for name, node in zip(plan.shape.names, plan.outputs, strict=True):
        titles += _titles(plan, name, node.kind) + [f"{name}_absent"] * reasons
    if plan.timestamp and plan.timestamp.field not in plan.key_fields:
        titles.append(plan.timestamp.title)
    if len(set(titles)) < len(titles):
        title, _ = Counter(titles).most_common(1)[0]
        raise ValueError(
            f"The result would have two columns named {title!r}. "
            "Return a dict from build, and give the output another name."
        )


class Result:
    """The rows of a batch, after any that were pending.

    `items` has for each new row its item, or ~n for the n-th event; None if they match one to one.
    """

    def __init__(
        self,
        machine: Machine,
        batch: OpenBatch,
        table: Table,
        dense: list[Floats],
        pending: list[Row],
    ) -> None:
        core = machine.core
        self.machine, self._batch, self.table = machine, batch, table
        self._dense, self._pending = dense, pending
        self._events = row_gather.event_columns(machine)
        self._items: Slots | None = None
        if pending or not machine.plan.row_for_row:
            self._items = array_at(core.arranged.data, core.arranged.count, np.int32)
        self._count = len(pending) + (table.length if self._items is None else len(self._items))

    def frame(
        self, keys: list[Column], time: Column | None, stamps: Stamps | None, reasons: bool
    ) -> Any:
        """The key and time columns, and then the outputs'."""
        plan, table = self.machine.plan, self.table
        self._time = time
        if self._items is None:
            heads = [table.passed(column) for column in (*keys, time) if column]
        else:
            maker = Heads(self.machine, table, self._items, self._events, self._pending)
            heads = maker.keys(keys) if keys else []
            heads += [maker.times(time, stamps)] if time and stamps else []
        titles = [*plan.key_titles, *([plan.timestamp.title] if plan.timestamp else [])]
        columns = dict(zip(titles, heads, strict=True))
        for index, name in enumerate(plan.shape.names):
            columns |= self._output(index, name, reasons)
        return table.frame(columns, keep_index=self._items is None)

    def _words(self, index: int) -> tuple[list[Ints], Ints | None]:
        """An output's words, a column for each. For an event, only at the rows also given."""
        machine, node = self.machine, self.machine.plan.outputs[index]
        first, width = machine.layout.first_words[index], 1 + len(node.kind.fields)
        earlier = [
            output_words.words_of(machine, node.kind, machine.plan.shape.part(row.value, index))
            for row in self._pending
        ]
        known = np.array(earlier, np.int64).reshape(len(earlier), width)
        if machine.plan.triggers.is_event(node):
            words = self._events[_HEAD + first : _HEAD + first + width]
            if earlier:
                words = [np.concatenate(parts) for parts in zip(known.T, words, strict=True)]
            if not machine.layout.columns:
                return words, None
            return words, np.concatenate([np.arange(len(known)), self._events[0] + len(known)])
        words = [column.view(np.int64) for column in self._dense[first : first + width]]
        if self._items is not None:
            words = [
                row_gather.gather(machine, self._items, word, _NO_TICK, known[:, n].tolist())
                for n, word in enumerate(words)
            ]
        return words, None

    def _output(self, index: int, name: str, reasons: bool) -> dict[str, Any]:
        plan, node = self.machine.plan, self.machine.plan.outputs[index]
        (own, *fields), rows = self._words(index)
        tags = own.view(np.float64)
        gaps = self._items is not None or self._batch.has_gaps(
            self.machine.layout.first_words[index]
        )
        made = [] if fields else [self.column(node, node.kind, own, rows, gaps)]
        complete = plan.triggers.is_event(node) and len(plan.outputs) == 1
        absent = np.flatnonzero(np.isnan(tags)) if fields else None
        for words, (_, kind) in zip(fields, node.kind.fields, strict=True):
            words[absent] = NO_TIME if kind.is_int else _NO_TICK
            if not node.kind.reader:
                made.append(self.column(node, kind, words, rows, not (kind.is_int and complete)))
        if node.kind.reader:
            made = node.kind.reader.columns(self, fields, rows)
        columns = dict(zip(_titles(plan, name, node.kind), made, strict=True))
        if reasons:
            codes = self.spread(reasons_of(tags) % REASON_MASK - 1, rows, -1)
            columns[f"{name}_absent"] = self.table.choices(Choice(_REASON_NAMES, codes))
        return columns

    def spread(self, values: Any, rows: Ints | None, filler: Any) -> Any:
        """A value for every row, given those of some."""
        if rows is None:
            return values
        whole = np.full(self._count, filler, values.dtype)
        whole[rows] = values
        return whole

    def column(self, node: Node, kind: Kind, words: Ints, rows: Ints | None, gaps: bool) -> Any:
        """The result column for one word of a node. `gaps` asks for a type that can hold null."""
        table, values = self.table, words.view(np.float64)
        if kind.is_int:
            words, style = self.spread(words, rows, NO_TIME), output_words.style_of(self.machine)
            if kind is TIME and self._time:
                return time_columns.times_like(table, self._time, style, words, 1, gaps)
            if kind is SPAN and self._time:
                return time_columns.spans_like(table, self._time, style, words, gaps)
            return table.wholes(words, words == NO_TIME if gaps or NO_TIME in words else None)
        if not kind.choices and kind is not LABEL:
            return table.numbers(self.spread(values, rows, np.nan), gaps)
        narrow = np.int8 if 0 < len(kind.choices) < 128 else np.int32
        codes = self.spread(np.fmax(values, -1).astype(narrow), rows, -1)
        if kind is CONDITION:
            return table.conditions(codes)
        if kind.choices:
            return table.members([member.name for member in kind.choices], codes)
        distinct, codes = dictionary_encoding.distinct(codes)
        source = field_of(node)
        named = source is not None and not len(distinct)
        presumed = table.column(Field(str(source))).label_type() if named else str
        return table.choices(
            Choice(objects_of(self.machine.core.labels, distinct), codes, presumed)
        )
