"""Makes the result frame of a stepped batch."""

import functools
from collections import Counter
from typing import Any

import numpy as np

from tflo.absent import Absent
from tflo.adapters import output_words, text_types
from tflo.adapters.frames import dictionary_encoding, row_gather, time_columns
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.index_columns import Heads
from tflo.adapters.frames.kept_columns import KeptColumns
from tflo.adapters.frames.tables import Choice, Table
from tflo.engine.python_values import objects_of
from tflo.engine.state import NO_TIME, Event
from tflo.engine.values import NO_TICK, REASON_MASK, reasons_of
from tflo.execution.batches import OpenBatch
from tflo.execution.machine import Machine
from tflo.execution.merging import Stamps
from tflo.native.arrays import Floats, Ints, Slots, address, array_at
from tflo.native.jit import entry
from tflo.native.memory import ints
from tflo.native.structs import WORD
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
    is_one_column = kind.item or kind.is_lone_int or not kind.fields
    return [name] if is_one_column else [prefix + field for field, _ in kind.fields]


def titles_of(machine: Machine, reasons: bool) -> list[str]:
    """The names of a result frame's columns, in order. They are worked out once for a machine."""
    if (key := (_all_titles, reasons)) not in machine.companions:
        machine.companions[key] = _all_titles(machine.plan, reasons)
    titles: list[str] = machine.companions[key]
    return titles


def output_titles(plan: Plan, reasons: bool) -> list[str]:
    """The names of the outputs' columns, in order."""
    titles = []
    for name, node in zip(plan.shape.names, plan.outputs, strict=True):
        titles += _titles(plan, name, node.kind) + [f"{name}_absent"] * reasons
    return titles


def _all_titles(plan: Plan, reasons: bool) -> list[str]:
    titles = [*plan.key_titles, *([plan.timestamp.title] if plan.timestamp else [])]
    titles += output_titles(plan, reasons)
    counts = Counter(titles)
    if plan.timestamp and plan.timestamp.field in plan.key_fields:
        counts[plan.timestamp.title] -= 1  # The time is also a key, and one column serves both.
    title, count = counts.most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The result would have two columns named {title!r}. "
            "Return a dict from build, and give the output another name."
        )
    return titles


@entry
def _copy_leading(columns: int, counts: int, rows: int, out: int) -> None:
    for row in range(rows):
        for column in range(ints(counts)[row]):
            ints(out)[column] = ints(ints(columns)[column])[row]
        out += WORD * ints(counts)[row]


def _leading_words(columns: list[Ints], counts: Ints) -> Ints:
    """The words of each row in turn, from as many of the first columns as its count says."""
    columns = list(map(np.ascontiguousarray, columns))
    starts, out = np.array(list(map(address, columns)), np.int64), np.empty(counts.sum(), np.int64)
    _copy_leading(address(starts), address(counts), len(counts), address(out))
    return out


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
        self._items: Slots | None = None
        if batch.is_arranged:
            self._items = array_at(core.arranged.data, core.arranged.count, np.int32)
        self._count = len(pending) + (table.length if self._items is None else len(self._items))

    @functools.cached_property
    def _events(self) -> list[Ints]:
        return row_gather.event_columns(self.machine)

    @functools.cached_property
    def positions(self) -> Ints:
        """The position of each row's record. It is negative for a timer's row or a pending one."""
        batch = self.machine.core.batch
        if self._items is None:
            return self.table.position_of(np.arange(self._count))  # type: ignore[no-any-return]
        if batch.positions:
            of_items = array_at(batch.positions, batch.count)
        else:
            of_items = self.table.position_of(np.arange(batch.count))
        return row_gather.gather(self.machine, self._items, of_items, -1, [-1] * len(self._pending))

    def frame(
        self,
        keys: list[Column],
        time: Column | None,
        stamps: Stamps | None,
        reasons: bool,
        kept: KeptColumns | None,
    ) -> Any:
        """The key and time columns, the kept columns, and then the outputs'."""
        plan, table = self.machine.plan, self.table
        self._time = time
        if self._items is None:
            beside = kept.row_for_row() if kept else {}
            made = [table.passed(column) for column in (*keys, time) if column]
        else:
            # This comes first, because `Heads` overwrites the batch's positions.
            beside = kept.beside(self._items, self.positions) if kept else {}
            maker = Heads(self.machine, table, self._items, self._events, self._pending)
            made = maker.keys(keys) if keys else []
            made += [maker.times(time, stamps)] if time and stamps else []
        titles, heads = titles_of(self.machine, reasons), len(made)
        if beside:
            titles, made = [*titles[:heads], *beside, *titles[heads:]], [*made, *beside.values()]
        for index, node in enumerate(plan.outputs):
            made += self._output(index, node, reasons)
        columns = dict(zip(titles, made, strict=True))
        return table.frame(columns, keep_index=self._items is None)

    def answers(self, beside: dict[str, Any], time: Column | None, reasons: bool) -> Any:
        """Some columns of a frame of lookups, and then the outputs. No event ticks for a lookup."""
        self._time, plan = time, self.machine.plan
        made = [c for n, node in enumerate(plan.outputs) for c in self._output(n, node, reasons)]
        titles = output_titles(plan, reasons)
        return self.table.frame(beside | dict(zip(titles, made, strict=True)), keep_index=True)

    def _words(self, index: int) -> tuple[list[Ints], Ints | None]:
        """An output's words, a column for each. For an event, only at the rows also given."""
        machine, node = self.machine, self.machine.plan.outputs[index]
        first, width = machine.layout.first_words[index], 1 + len(node.kind.fields)
        is_event = machine.plan.triggers.is_event(node)
        words = [] if is_event else [c.view(np.int64) for c in self._dense[first : first + width]]
        if self._items is None and is_event:
            return list(np.empty((width, 0), np.int64)), np.empty(0, np.int64)
        if self._items is None:
            return words, None
        earlier = [
            output_words.words_of(machine, node.kind, machine.plan.shape.part(row.value, index))
            for row in self._pending
        ]
        known = np.array(earlier, np.int64).reshape(len(earlier), width)
        if is_event:
            words = self._events[_HEAD + first : _HEAD + first + width]
            if earlier:
                words = [np.concatenate(parts) for parts in zip(known.T, words, strict=True)]
            if not machine.layout.columns:
                return words, None
            return words, np.concatenate([np.arange(len(known)), self._events[0] + len(known)])
        on_timers: list[Any] = [_NO_TICK] * width
        if (start := machine.layout.timer_words.get(index)) is not None:
            on_timers = self._events[_HEAD + start : _HEAD + start + width]
        return [
            row_gather.gather(machine, self._items, word, on_timers[n], known[:, n].tolist())
            for n, word in enumerate(words)
        ], None

    def _output(self, index: int, node: Node, reasons: bool) -> list[Any]:
        """An output's columns, in the order of their titles."""
        (own, *fields), rows = self._words(index)
        if node.kind.item:
            made = [self._list_column(node, node.kind.item, own.view(np.float64), fields, rows)]
        elif fields:
            made = self._field_columns(node, own, fields, rows)
        else:
            first = self.machine.layout.first_words[index]
            is_event = self.machine.plan.triggers.is_event(node)
            gaps = is_event or self._items is not None or self._batch.has_gaps(first)
            made = [self.column(node, node.kind, own, rows, gaps)]
        if reasons:
            codes = self.spread(reasons_of(own.view(np.float64)) % REASON_MASK - 1, rows, -1)
            made.append(self.table.choices(Choice(_REASON_NAMES, codes)))
        return made

    def _field_columns(
        self, node: Node, tags: Ints, fields: list[Ints], rows: Ints | None
    ) -> list[Any]:
        """The columns of an output that has fields, which are null where the output is absent."""
        plan, kinds = self.machine.plan, [kind for _, kind in node.kind.fields]
        absent = np.flatnonzero(np.isnan(tags.view(np.float64)))
        for words, kind in zip(fields, kinds, strict=True):
            words[absent] = NO_TIME if kind.is_int else _NO_TICK
        if node.kind.reader:
            return list(node.kind.reader.columns(self, fields, rows))
        complete = plan.triggers.is_event(node) and len(plan.outputs) == 1
        return [
            self.column(node, kind, words, rows, not (kind.is_int and complete))
            for words, kind in zip(fields, kinds, strict=True)
        ]

    def _list_column(
        self, node: Node, item: Kind, lengths: Floats, fields: list[Ints], rows: Ints | None
    ) -> Any:
        """The column of an output that is a list, which is null where the output is absent."""
        counts = np.fmin(np.fmax(lengths, 0), len(fields)).astype(np.int64)
        values = _leading_words(fields, counts).view(np.float64)
        items: Floats | Choice = values
        if item is LABEL:
            items = self._labels(node, np.fmax(values, -1).astype(np.int32))
        elif item is CONDITION:
            items = Choice(item.choices, np.fmax(values, -1).astype(np.int8), bool)
        elif item.choices:
            names = [member.name for member in item.choices]
            items = Choice(names, np.fmax(values, -1).astype(np.int32))
        offsets = np.append(0, self.spread(counts, rows, 0).cumsum())
        return self.table.lists(offsets, items, self.spread(~np.isnan(lengths), rows, False))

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
        return table.choices(self._labels(node, codes))

    def _labels(self, node: Node, codes: Slots) -> Choice:
        """The labels that a node gives, from their dictionary codes."""
        distinct, codes = dictionary_encoding.distinct(codes)
        plan, table = self.machine.plan, self.table
        is_output = node in plan.outputs  # A pattern's measure is not one itself.
        node = plan.defined_outputs[plan.outputs.index(node)] if is_output else node
        source, types = field_of(node), text_types.types_of(self.machine)
        named = source is not None and not len(distinct) and table.has(Field(source))
        presumed = table.column(Field(str(source))).label_type() if named else str
        labels = objects_of(self.machine.core.labels, distinct)
        return Choice(types.restored(types.index_of(node), labels), codes, presumed)
