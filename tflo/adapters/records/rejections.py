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
from tflo.engine.savepoints import Recovery, Savepoint
from tflo.engine.state import NO_TIME, SOURCE_BITS
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.native.arena import owned
from tflo.native.arrays import array_at
from tflo.native.jit import Routine
from tflo.plan.node import LABEL
from tflo.plan.sources import Source
from tflo.rows import EXITS, Rejection

_routine = functools.cache(lambda function: Routine(function, stored=True))


class Rejecter:
    """Owns a `Guard`, and raises each rejection or queues it in `machine.rejections`."""

    def __init__(self, machine: Machine, maker: RowMaker, is_main: bool) -> None:
        self._machine = machine
        self.guard = guard = owned(Guard, self)
        guard.fire_timer = _routine(guarded_step.fire_timer).address
        guard.step_items = _routine(guarded_step.step_items).address
        guard.maker, guard.timer_point = ctypes.addressof(maker), self._savepoint(machine)
        self._recoveries = [self._recovery(keyspace) for keyspace in machine.keyspaces]
        guard.recoveries = machine.table(tuple(map(ctypes.addressof, self._recoveries)))
        self._reject = functools.partial(Rejecter._reporter, weakref.proxy(self))
        guard.rejections, guard.reject = id(machine.rejections), id(self._reject)
        if machine.plan.keeps_records and is_main:
            store = record_store_of(machine)
            self._keep = store.keep
            guard.keep, guard.store = id(self._keep), ctypes.addressof(store.view)

    def _savepoint(self, keyspace: Keyspace) -> int:
        return self._machine.keep(
            np.zeros(ctypes.sizeof(Savepoint) + keyspace.layout.size, np.uint8)
        )

    def _recovery(self, keyspace: Keyspace) -> Recovery:
        recovery, schema, keep = owned(Recovery, self), keyspace.schema, self._machine.keep
        rings = [word for queue in schema.queues.values() for word in (queue.offset, queue.stride)]
        recovery.rings = keep(np.array([len(schema.queues), *rings], np.int64))
        recovery.kept, recovery.record_point = (
            keep(schema.kept_by_rollback),
            self._savepoint(keyspace),
        )
        return recovery

    def prepare(self) -> None:
        """Compile the routines that a rollback needs, if that has not been done."""
        for keyspace, recovery in zip(self._machine.keyspaces, self._recoveries, strict=True):
            recovery.revive = recovery.revive or keyspace.revivals()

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
