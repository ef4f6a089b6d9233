"""Writes the keys that have changed since the last checkpoint, as parts for a service's store.

The parts form a log, in which a key's latest entry counts. When the log has grown too long, each
checkpoint also writes some unchanged keys. Once that *sweep* has passed all keys, the parts from
before its start are no longer needed. So no checkpoint pauses for longer than its changes take.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tflo.engine.changes import CHANGED, SAVED
from tflo.execution import references
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.stats import stats_of
from tflo.native.arrays import array_at
from tflo.snapshots import envelope, parts, transfer
from tflo.snapshots.envelope import Content

Put = Callable[[int, bytes], object]
_SPARE_PARTS = 250
_SPARE_KEYS = 1000
_KEY_BYTES = 32


class Stored(NamedTuple):
    """The parts that a checkpoint needs."""

    first: int
    end: int
    keys: int
    """How many entries of keys they have."""
    size: int
    """Their bytes."""
    swept_size: int
    """The bytes that they had when a sweep last ended."""


class _Sweep(NamedTuple):
    log: Stored
    """The parts since it began."""
    scope: int
    slot: int


class Increments:
    """The log of one machine's checkpoints."""

    def __init__(self, machine: Machine, part_bytes: int) -> None:
        self._machine, self._part_bytes = machine, part_bytes
        self._sweep: _Sweep | None = None
        self._is_first = True
        self._last = self._log = Stored(*machine.stored)

    def write(self, put: Put) -> Stored:
        """Put the new parts. If `put` raises, nothing has changed.

        The caller holds the machine as `PEEKING`. Other threads may peek between two parts.
        """
        machine = self._machine
        self._log = before = Stored(*machine.stored)
        sweep = self._sweep if before == self._last else None
        is_whole = not all(keyspace.core.changes.are_noted for keyspace in machine.keyspaces)
        # A restart abandons a sweep. So that frequent ones cannot let the log grow for ever, the
        # first checkpoint is whole if the log, which has only just been read, is far too long.
        is_whole |= self._is_first and self._is_long(before, 4)
        if is_whole or (sweep is None and self._is_long(before, 2)):
            sweep = _Sweep(Stored(before.end, before.end, 0, 0, 0), 0, 0)
        for scope, keyspace in enumerate(() if is_whole else machine.keyspaces):
            for part, count in self._changes(scope, keyspace):
                self._put(put, part, count)
        if sweep:
            budget = max(self._log.size - before.size, self._part_bytes // 16, 1)
            place = self._sweep_on(put, sweep, None if is_whole else budget)
            since = (
                old + now - then
                for old, now, then in zip(sweep.log, self._log, before, strict=True)
            )
            log = Stored(*since)
            sweep = _Sweep(log, *place) if place else None
            self._log = self._log if place else log._replace(swept_size=log.size)
        for keyspace in machine.keyspaces:
            keyspace.core.changes.are_noted = not is_whole
            transfer.mark_saved(keyspace.core)
        machine.stored = self._last = self._log
        self._sweep, self._is_first = sweep, False
        return self._log

    def _is_long(self, log: Stored, factor: int) -> bool:
        """Whether the log has so many times the keys, bytes or parts that it needs."""
        keys = sum(keyspace.count_keys() for keyspace in self._machine.keyspaces)
        # New keys make it longer without waste. Their share of it counts, up to their memory.
        share = min(log.size * keys // max(log.keys, 1), stats_of(self._machine).bytes)
        needed = max(log.swept_size, share)
        return (
            log.keys > factor * keys + _SPARE_KEYS
            or log.size > factor * needed + self._part_bytes // 16
            or log.end - log.first > factor * (_SPARE_PARTS + 32 * needed // self._part_bytes)
        )

    def _put(self, put: Put, part: Content, keys: int) -> None:
        log = self._log
        with self._machine.lent():  # The part is a copy.
            put(log.end, data := envelope.seal({"number": log.end}, 1, [part]))
        self._log = log._replace(end=log.end + 1, keys=log.keys + keys, size=log.size + len(data))

    def _changes(self, scope: int, keyspace: Keyspace) -> Iterator[tuple[Content, int]]:
        """The parts for a scope's removed keys and then its changed ones, with their counts."""
        core, changes = keyspace.core, keyspace.core.changes
        marks = array_at(changes.marks.data, changes.marks.count, np.uint8)
        slots = np.unique(array_at(changes.changed.data, changes.changed.count, np.int32))
        slots = slots[marks[slots] & CHANGED > 0].astype(np.int64)
        if core.buffers and self._machine.plan.options.clock == "key":  # They have own watermarks.
            waiting = references.in_buffer(core)[2][:, 0]
            slots = np.union1d(slots, waiting[waiting >= 0])
        has_state = parts.have_state(keyspace, slots)
        idle = slots[~has_state]
        removed = np.unique(array_at(changes.removed_codes.data, changes.removed_codes.count))
        step = max(self._part_bytes // _KEY_BYTES, 1)
        for keys, codes in ((changes.removed, removed), (core.keys, idle[marks[idle] & SAVED > 0])):
            for some in (codes[start : start + step] for start in range(0, len(codes), step)):
                part = {"scope": scope, "keys": parts.keys_of(keyspace, keys, some)}
                yield part | {"removed": True}, len(some)
        for run in parts.split(keyspace, slots[has_state], self._part_bytes):
            yield parts.part_of(self._machine, scope, run), len(run)

    def _sweep_on(self, put: Put, sweep: _Sweep, budget: int | None) -> tuple[int, int] | None:
        """Put about `budget` bytes of keys, or all. Give the next scope and slot, if any."""
        machine, limit = self._machine, budget and self._log.size + budget
        size = min(self._part_bytes, budget or self._part_bytes)
        for scope, keyspace in list(enumerate(machine.keyspaces))[sweep.scope :]:
            for slots in parts.slots_with_state(keyspace, sweep.slot * (scope == sweep.scope)):
                for run in parts.split(keyspace, slots, size):
                    if limit and self._log.size >= limit:
                        return scope, int(run[0])
                    self._put(put, parts.part_of(machine, scope, run), len(run))
        return None
