"""Sets up the guarded step of a graph that can raise, and reports what that step rejects."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tflo.adapters import output_words, record_errors
from tflo.adapters.record_store import record_store_of
from tflo.adapters.records.guarded_step import TIMER
from tflo.adapters.records.row_writer import RowMaker
from tflo.adapters.records.wiring import GuardWiring
from tflo.engine.python_values import object_of
from tflo.engine.state import NO_TIME, SOURCE_BITS
from tflo.execution.machine import Machine
from tflo.native.arrays import array_at
from tflo.plan.node import LABEL
from tflo.plan.sources import Source
from tflo.rows import EXITS, SKIPPED, Rejection


class Rejecter(GuardWiring):
    """Raises each rejection, or queues it in `machine.rejections`."""

    def __init__(self, machine: Machine, maker: RowMaker, is_main: bool) -> None:
        super().__init__(machine, maker)
        guard = self.guard
        guard.skipped = id(SKIPPED)
        self._reject = functools.partial(Rejecter._reporter, weakref.proxy(self))
        guard.rejections, guard.reject = id(machine.rejections), id(self._reject)
        if machine.plan.keeps_records and is_main:
            store = record_store_of(machine)
            self._keep = store.keep
            guard.keep, guard.store = id(self._keep), ctypes.addressof(store.view)

    def _reporter(self, slot: int, item: int, reported: int) -> Callable[[BaseException], None]:
        self.prepare()
        # The timers that fired for a rejected record will fire, and raise, again.
        del self._machine.rejections[reported:]
        return functools.partial(self._report, slot, item)

    def _report(self, slot: int, item: int, error: BaseException) -> None:
        machine, core = self._machine, self._machine.core
        key = object_of(core.keys, slot) if core.keyed and slot >= 0 else None
        if item != TIMER and not core.buffers:
            if self.guard.keep:
                record_store_of(machine).drop(slot, core.records)
            raise record_errors.locate(error, position=core.records, key=key)
        if isinstance(error, EXITS):
            raise error
        ns = core.worker.ts if item == TIMER else self._word(core.batch.times, item)
        ts = (
            output_words.style_of(machine)(ns) if machine.plan.timestamp and ns != NO_TIME else None
        )
        whose = f" of the key {key!r}" if key is not None else ""
        if item == TIMER:
            position, fields = None, None
            note = f"The timer{whose} for the time {ts} was skipped."
        elif (position := self._word(core.batch.positions, item)) < 0:
            source = machine.plan.sources[position % (1 << SOURCE_BITS) - 1]
            position, fields = None, self._fields(item, key, ts, source)
            note = f"The record{whose} of the {source} was rejected."
        else:
            fields = self._fields(item, key, ts, None)
            note = f"The buffered record{whose} at position {position} was rejected."
        with contextlib.suppress(AttributeError):  # A frozen dataclass takes no note.
            error.add_note(note)
        record_errors.locate(error, position=position, key=key)
        machine.rejections.append(Rejection(error, key, ts, position, fields))

    def _word(self, column: int, item: int) -> int:
        return int(array_at(column, item + 1)[item])

    def _fields(self, item: int, key: Any, ts: object, origin: Source | None) -> dict[str, Any]:
        """The fields that the buffer held of a record: those that the graph reads by name."""
        plan, core = self._machine.plan, self._machine.core
        parts = () if key is None else key if plan.key_is_list else [key]
        fields = dict(zip(plan.key_fields, parts, strict=False))
        for index, scope in enumerate(self._machine.scopes, len(plan.inputs)):
            slot, names = (
                self._word(self._word(core.batch.inputs, index), item),
                scope.plan.key_fields,
            )
            if slot >= 0 and names:
                parts = object_of(scope.core.keys, slot)
                fields |= zip(names, parts if scope.plan.key_is_list else [parts], strict=True)
        for index, source in enumerate(plan.inputs):
            if source.origin != origin:
                continue
            column = array_at(self._word(core.batch.inputs, index), item + 1, np.float64)
            value = column[item].item()
            if value == value and source.kind is LABEL:
                value = object_of(core.labels, int(value))
            fields.setdefault(source.field, value if value == value else None)
        timestamp = origin.timestamp if origin else plan.timestamp
        fields |= {timestamp.field: ts} if timestamp else {}
        return {f.source: value for f, value in fields.items() if isinstance(f.source, str)}
