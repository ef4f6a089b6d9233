"""Lays out a port and its guard in memory. Each host then adds how it reads and writes values."""

import abc
import ctypes
import functools
from typing import Any

import numpy as np

from tflo.adapters.records import guarded_step
from tflo.adapters.records.field_reader import FieldReader, KeyReader
from tflo.adapters.records.guarded_step import Guard
from tflo.adapters.records.record_reader import Port
from tflo.adapters.records.row_writer import OutputWriter, RowMaker
from tflo.adapters.source_rules import SourceRules
from tflo.engine.lookups import MASK_BITS
from tflo.engine.savepoints import Recovery, Savepoint
from tflo.engine.state import NO_TIME
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.merging import fillers_of
from tflo.native.arena import owned
from tflo.native.jit import Routine
from tflo.native.structs import WORD
from tflo.plan.inputs import Input
from tflo.plan.node import Kind

VALUE_OFFSET: int = vars(FieldReader)["value"].offset
_routine = functools.cache(lambda function: Routine(function, stored=True))


class PortWiring(abc.ABC):
    """Owns the `Port` of one source, and the arrays that it points to."""

    def __init__(self, machine: Machine, number: int) -> None:
        """`number` is that of a side source, or 0 for the main records."""
        self._machine, self._rules = machine, SourceRules(machine.plan, number)
        self._port = port = owned(Port, self)
        self.arrays: list[Any] = [port]
        port.core, port.is_timed = ctypes.addressof(machine.core), bool(machine.plan.timestamp)
        port.time.value = port.time.second = NO_TIME
        self._connect_inputs()
        self._connect_outputs()

    @abc.abstractmethod
    def _input_reader(self, index: int, source: Input) -> FieldReader:
        """The reader of one of the graph's inputs."""

    @abc.abstractmethod
    def _key_reader(self, keyspace: Keyspace) -> KeyReader:
        """The reader of a scope's key."""

    @abc.abstractmethod
    def _writer(self, kind: Kind, name: object = None) -> OutputWriter:
        """The writer of an output, or of one of its fields."""

    def _output_writer(self, index: int) -> OutputWriter:
        plan = self._machine.plan
        return self._writer(plan.outputs[index].kind, plan.shape.names[index])

    def _array(self, kind: Any, items: list[Any]) -> Any:
        self.arrays.append((kind * len(items))(*items))
        return self.arrays[-1]

    def _connect_inputs(self) -> None:
        machine, port, rules = self._machine, self._port, self._rules
        port.source, port.slot = rules.number, rules.slot
        port.null_slot, port.foreign_slot = rules.null_slot, rules.foreign_slot
        if rules.reads_key:
            port.key = self._key_reader(machine)
        fields = machine.plan.inputs
        readers = self._array(FieldReader, [self._input_reader(n, fields[n]) for n in rules.inputs])
        scopes = {len(fields) + n: machine.scopes[n] for n in rules.scopes}
        keyed = {n: each for n, each in scopes.items() if each.core.keyed}
        keys = self._array(KeyReader, list(map(self._key_reader, keyed.values())))
        port.readers, port.reader_count = ctypes.addressof(readers), len(readers)
        port.scope_keys, port.scope_key_count = ctypes.addressof(keys), len(keys)
        self._readers, self._scope_keys = readers, list(zip(keyed.values(), keys, strict=True))

        # A scope with no key has the one slot 0.
        words = [0 if n in scopes else word for n, word in enumerate(fillers_of(machine))]
        constants = ctypes.addressof(self._array(ctypes.c_int64, words))
        columns = [constants + WORD * n for n in range(len(words))]
        for column, reader in zip(rules.inputs, readers, strict=True):
            reader.column, columns[column] = column, ctypes.addressof(reader) + VALUE_OFFSET
        for column, key in zip(keyed, keys, strict=True):
            key.whole.column, columns[column] = column, ctypes.addressof(key)
        port.inputs = ctypes.addressof(self._array(ctypes.c_int64, columns))
        words = [0] * (len(columns) // MASK_BITS + 1)
        port.left_out = ctypes.addressof(self._array(ctypes.c_int64, words))

    def _connect_outputs(self) -> None:
        machine, plan, maker = self._machine, self._machine.plan, self._port.maker
        writers = []
        for index, (node, first) in enumerate(
            zip(plan.outputs, machine.layout.first_words, strict=True)
        ):
            writer = self._output_writer(index)
            writer.first_word, writer.is_event = first, plan.triggers.is_event(node)
            writer.culprit = machine.layout.culprits.get(node, -1)
            writers.append(writer)
        maker.writers = ctypes.addressof(self._array(OutputWriter, writers))
        on_timers = self._array(OutputWriter, writers)
        for index, first in machine.layout.timer_words.items():
            on_timers[index].is_event, on_timers[index].first_word = True, first
        maker.timer_writers, maker.count = ctypes.addressof(on_timers), len(writers)


class GuardWiring:
    """Owns the `Guard` of a graph that can raise, and its savepoints."""

    def __init__(self, machine: Machine, maker: RowMaker) -> None:
        self._machine = machine
        self.guard = guard = owned(Guard, self)
        guard.fire_timer = _routine(guarded_step.fire_timer).address
        guard.step_items = _routine(guarded_step.step_items).address
        guard.maker, guard.timer_point = ctypes.addressof(maker), self._savepoint(machine)
        self.recoveries = [self._recovery(keyspace) for keyspace in machine.keyspaces]
        guard.recoveries = machine.table(tuple(map(ctypes.addressof, self.recoveries)))

    def _savepoint(self, keyspace: Keyspace) -> int:
        return self._machine.keep(
            np.zeros(ctypes.sizeof(Savepoint) + keyspace.layout.size, np.uint8)
        )

    def _recovery(self, keyspace: Keyspace) -> Recovery:
        recovery, schema, keep = owned(Recovery, self), keyspace.schema, self._machine.keep
        rings = [word for queue in schema.queues.values() for word in (queue.offset, queue.stride)]
        recovery.rings = keep(np.array([len(schema.queues), *rings], np.int64))
        recovery.kept = keep(schema.kept_by_rollback)
        recovery.record_point = self._savepoint(keyspace)
        return recovery

    def prepare(self) -> None:
        """Compile the routines that a rollback needs, if that has not been done."""
        for keyspace, recovery in zip(self._machine.keyspaces, self.recoveries, strict=True):
            recovery.revive = recovery.revive or keyspace.revivals()
