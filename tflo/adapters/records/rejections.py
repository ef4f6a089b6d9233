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
from tflo.adapters.records import guarded_step
from tflo.adapters.records.guarded_step import TIMER, Guard
from tflo.adapters.records.row_writer import RowMaker
from tflo.engine.python_values import object_of
from tflo.engine.savepoints import Savepoint
from tflo.execution.machine import Machine
from tflo.execution.state_schema import Schema
from tflo.native.arena import owned
from tflo.native.arrays import array_at
from tflo.native.jit import Routine
from tflo.plan.node import LABEL
from tflo.rows import EXITS, Rejection

_routine = functools.cache(lambda function: Routine(function, stored=True))


class Rejecter:
    """Owns a `Guard`, and raises each rejection or queues it in `machine.rejections`."""

    def __init__(self, machine: Machine, maker: RowMaker) -> None:
        self._machine, schema = machine, Schema(machine)
        self.guard = guard = owned(Guard, self)
        guard.fire_timer = _routine(guarded_step.fire_timer).address
        guard.step_items = _routine(guarded_step.step_items).address
        guard.maker = ctypes.addressof(maker)
        size = ctypes.sizeof(Savepoint) + machine.layout.size
        guard.record_point, guard.timer_point = (
            machine.keep(np.zeros(size, np.uint8)) for _ in range(2)
        )
        rings = [word for queue in schema.queues.values() for word in (queue.offset, queue.stride)]
        guard.recovery.rings = machine.keep(np.array([len(schema.queues), *rings], np.int64))
        guard.recovery.kept = machine.keep(schema.kept_by_rollback)
        self._reject = functools.partial(Rejecter._reporter, weakref.proxy(self))
        guard.rejections, guard.reject = id(machine.rejections), id(self._reject)
        if machine.plan.keeps_records:
            store = record_store_of(machine)
            self._keep = store.keep
            guard.keep, guard.store = id(self._keep), ctypes.addressof(store.view)

    def prepare(self) -> None:
        """Compile the routine that a rollback needs, if that has not been done."""
        if not self.guard.recovery.revive:
            self.guard.recovery.revive = self._machine.revivals()

    def _reporter(self, slot: int, item: int, reported: int) -> Callable[[BaseException], None]:
        self.prepare()
        # The timers that fired for a rejected record will fire, and raise, again.
        del self._machine.rejections[reported:]
        return functools.partial(self._report, slot, item)

    def _report(self, slot: int, item: int, error: BaseException) -> None:
        machine, core = self._machine, self._machine.core
        key = object_of(core.keys, slot) if core.keyed else None
        if item != TIMER and not core.buffers:
            if machine.plan.keeps_records:
                record_store_of(machine).drop(slot, core.records)
            raise record_errors.locate(error, position=core.records, key=key)
        if isinstance(error, EXITS):
            raise error
        ns = core.worker.ts if item == TIMER else self._word(core.batch.times, item)
        ts = output_words.style_of(machine)(ns) if machine.plan.timestamp else None
        whose = f" of the key {key!r}" if core.keyed else ""
        if item == TIMER:
            position, fields = None, None
            note = f"The timer{whose} for the time {ts} was skipped."
        else:
            position, fields = self._word(core.batch.positions, item), self._fields(item, key, ts)
            note = f"The buffered record{whose} at position {position} was rejected."
        with contextlib.suppress(AttributeError):  # A frozen dataclass takes no note.
            error.add_note(note)
        record_errors.locate(error, position=position, key=key)
        machine.rejections.append(Rejection(error, key, ts, position, fields))

    def _word(self, column: int, item: int) -> int:
        return int(array_at(column, item + 1)[item])

    def _fields(self, item: int, key: Any, ts: object) -> dict[str, Any]:
        """The fields that the buffer held of a record: those that the graph reads by name."""
        plan, core = self._machine.plan, self._machine.core
        fields = dict(zip(plan.key_fields, key if plan.key_is_list else [key], strict=False))
        for index, source in enumerate(plan.inputs):
            column = array_at(self._word(core.batch.inputs, index), item + 1, np.float64)
            value = column[item].item()
            if value == value and source.kind is LABEL:
                value = object_of(core.labels, int(value))
            fields.setdefault(source.field, value if value == value else None)
        fields |= {plan.timestamp.field: ts} if plan.timestamp else {}
        return {f.source: value for f, value in fields.items() if isinstance(f.source, str)}
